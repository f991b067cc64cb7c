"""Derives a key pair from the password, so that a sidecar can check the password without holding it.

The hub never sends the password, since any pod can label itself a sidecar. It signs the sidecar's challenge together
with the address that it called, so the signature opens no other sidecar.
"""

import base64
import hashlib
import hmac

from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

CHALLENGE_HEADER = "Fr-Exporter-Challenge"
PROOF_HEADER = "Fr-Exporter-Proof"
SCHEME = "Signature"
SHORTEST_PASSWORD = 20  # anyone who has the public key can try passwords offline

Address = tuple[str, int]


def private_key(password: str) -> SigningKey:
    """The chart derives the same key in _access.tpl. Its seed is text, because Helm cannot decode hexadecimal."""
    return SigningKey(hashlib.sha256(password.encode(errors="replace")).hexdigest()[:32].encode())


def public_key(password: str) -> str:
    return base64.b64encode(bytes(private_key(password).verify_key)).decode()


def parse_public_key(text: str) -> VerifyKey:
    """Raises ValueError unless the text is 32 bytes in base64."""
    return VerifyKey(base64.b64decode(text, validate=True))


def sign(key: SigningKey, challenge: str, sidecar: Address) -> str:
    """The value of the Authorization header that answers a challenge."""
    return f"{SCHEME} {base64.b64encode(key.sign(_message(challenge, sidecar)).signature).decode()}"


def is_signed(key: VerifyKey, signature: bytes, challenge: str, sidecar: Address) -> bool:
    try:
        key.verify(_message(challenge, sidecar), signature)
    except (BadSignatureError, ValueError):
        return False
    return True


def proof(password: str, sidecar: Address) -> str:
    """What a sidecar that holds the password tells a hub that it has admitted. It is no signature, because a hub signs
    whatever challenge it is given."""
    return hmac.digest(password.encode(errors="replace"), _message("sidecar", sidecar), "sha256").hex()


def _message(challenge: str, sidecar: Address) -> bytes:
    return f"{sidecar[0]} {sidecar[1]} {challenge}".encode(errors="replace")
