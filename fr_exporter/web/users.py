"""Checks basic authentication against bcrypt hashes."""

import base64
import hashlib
from collections.abc import Mapping

_BCRYPT_BYTES = 72  # htpasswd hashes no more of a password, and the library refuses more
_REMEMBERED = 256


class Users:
    def __init__(self, hashes: Mapping[str, str]) -> None:
        self._hashes = {name.encode(errors="replace"): value.encode() for name, value in hashes.items()}
        self._accepted: set[bytes] = set()

    def remembers(self, header: str) -> bool:
        """Whether this header has been accepted before. bcrypt is slow on purpose, so a scraper pays for it only
        once."""
        return _digest(header) in self._accepted

    def accepts(self, header: str) -> bool:
        import bcrypt

        scheme, _, encoded = header.partition(" ")
        try:
            name, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
        except ValueError:
            return False
        if scheme.lower() != "basic" or not colon:
            return False
        # An unknown name takes as long as a known one, so that timing does not list the users.
        hashed = self._hashes.get(name) or next(iter(self._hashes.values()))
        if not bcrypt.checkpw(password[:_BCRYPT_BYTES], hashed) or name not in self._hashes:
            return False
        if len(self._accepted) >= _REMEMBERED:
            self._accepted.clear()
        self._accepted.add(_digest(header))
        return True


def _digest(header: str) -> bytes:
    return hashlib.sha256(header.encode()).digest()
