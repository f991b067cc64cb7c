"""Admits those who know the password: a person by basic authentication, and a hub by its signature."""

import base64
import secrets

from nacl.signing import VerifyKey

from fr_exporter.view import keys

WITHOUT_PASSWORD = ("/metrics", "/runbook")  # they hold no stack, path or exception's text


class PasswordCheck:
    def __init__(self, public_key: VerifyKey, password: str = "", *, private_metrics: bool = False) -> None:
        self._public_key, self._password = public_key, password
        self.open_paths = ("/runbook",) if private_metrics else WITHOUT_PASSWORD
        self.challenge = secrets.token_hex(16)  # so that an earlier pod with this address holds no valid signature

    def proof_headers(self, own_address: keys.Address) -> tuple[tuple[str, str], ...]:
        return ((keys.PROOF_HEADER, keys.proof(self._password, own_address)),) if self._password else ()

    def accepts(self, header: str, own_address: keys.Address) -> bool:
        scheme, _, encoded = header.partition(" ")
        try:
            given = base64.b64decode(encoded.strip(), validate=True)
        except ValueError:
            return False
        if scheme == keys.SCHEME:
            return keys.is_signed(self._public_key, given, self.challenge, own_address)
        password = given.partition(b":")[2].decode(errors="replace")  # with any user name
        return scheme.lower() == "basic" and keys.private_key(password).verify_key == self._public_key
