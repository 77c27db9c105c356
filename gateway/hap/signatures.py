"""Ed25519 signatures over JCS bytes, by issuers named with `did:key`."""

import base64
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import base58
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gateway.errors import Code, Refusal
from gateway.hap.canonical import jcs

_DID_PREFIX = "did:key:z"
_ED25519_MULTICODEC = b"\xed\x01"
# Unpadded base64url of 64 bytes. The last letter's spare bits are zero, so it has one spelling.
_SIGNATURE = re.compile(r"[A-Za-z0-9_-]{85}[AQgw]")


class Signer:
    def __init__(self, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        public = self._key.public_key().public_bytes_raw()
        self.did = _DID_PREFIX + base58.b58encode(_ED25519_MULTICODEC + public).decode()

    def sign(self, payload: Mapping[str, Any]) -> str:
        return base64.urlsafe_b64encode(self._key.sign(jcs(payload))).rstrip(b"=").decode()


def handover(retired: str, successor: str) -> dict[str, str]:
    """What a key signs as it retires."""
    return {"kind": "key_handover", "retired": retired, "issuer": successor}


@lru_cache(maxsize=64)
def public_key(did: str) -> Ed25519PublicKey:
    """The key that a DID carries. Raises ValueError for a DID that carries none."""
    raw = base58.b58decode(did.removeprefix(_DID_PREFIX))
    if not did.startswith(_DID_PREFIX) or not raw.startswith(_ED25519_MULTICODEC):
        raise ValueError("not an Ed25519 did:key")
    return Ed25519PublicKey.from_public_bytes(raw.removeprefix(_ED25519_MULTICODEC))


def verify(payload: Mapping[str, Any], signature: str, did: str) -> None:
    try:
        if not _SIGNATURE.fullmatch(signature):
            raise InvalidSignature
        public_key(did).verify(base64.urlsafe_b64decode(signature + "=="), jcs(payload))
    except (InvalidSignature, ValueError):
        message = "The signature is not the issuer's, or what it signs was changed."
        raise Refusal(Code.INVALID_SIGNATURE, message, "signature") from None
