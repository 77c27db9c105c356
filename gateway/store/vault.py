"""Encryption at rest, under one data key that never enters the database."""

import hashlib
import hmac
import json
import os
import secrets
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store.files import write_file

KEY_FILE = "data.key"
_FORMAT = b"\x01"


class Vault:
    def __init__(self, key: str) -> None:
        if len(key) < 32:
            message = f"The data key (HAP_DATA_KEY, or {KEY_FILE}) needs 32 characters or more."
            raise Refusal(Code.INVALID_INPUT, message, "HAP_DATA_KEY")
        keys = HKDF(SHA256(), 64, None, b"hap-gateway data key").derive(key.encode())
        self._cipher, self._digest_key = AESGCMSIV(keys[:32]), keys[32:]
        self._number_key = HKDF(SHA256(), 32, None, b"hap-gateway numbers").derive(key.encode())
        self.numbering = lru_cache(maxsize=1024)(self._numbering)
        self.fingerprint = self.digest("fingerprint")

    def encrypt(self, value: Any, place: str) -> bytes:
        """Encrypt a JSON value. Decrypting needs the same `place`, so rows cannot be swapped."""
        return self.encrypt_bytes(json.dumps(value).encode(), place)

    def decrypt(self, sealed: bytes, place: str) -> Any:
        return json.loads(self.decrypt_bytes(sealed, place))

    def encrypt_bytes(self, plain: bytes | memoryview, place: str) -> bytes:
        nonce = os.urandom(12)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, plain, place.encode())

    def decrypt_bytes(self, sealed: bytes, place: str) -> bytes:
        return self._cipher.decrypt(sealed[1:13], memoryview(sealed)[13:], place.encode())

    def digest(self, *parts: str | None) -> str:
        """A keyed hash, for finding a row by something that must not be guessable from it."""
        return hmac.digest(self._digest_key, json.dumps(parts).encode(), "sha256")[:20].hex()

    def _numbering(self, *purpose: str) -> Callable[[str], int]:
        """Gives a keyed hash of 63 bits, for where one call needs dozens."""
        start = hashlib.blake2b(json.dumps(purpose).encode(), key=self._number_key, digest_size=8)

        def number(text: str) -> int:
            hashed = start.copy()
            hashed.update(text.encode(errors="surrogatepass"))
            return int.from_bytes(hashed.digest()) >> 1

        return number


def load_vault(settings: Settings, *, may_create: bool) -> Vault:
    if settings.data_key:
        return Vault(settings.data_key.get_secret_value())
    path = settings.data_dir / KEY_FILE
    if not path.exists():
        if not may_create:
            raise Refusal(
                Code.GATEWAY_UNAVAILABLE,
                f"The database is encrypted with a key that is not at {path}. Put that file "
                "back, or set HAP_DATA_KEY to its content.",
            )
        write_file(path, secrets.token_urlsafe(32) + "\n", replace=False)
    return Vault(path.read_text(encoding="utf-8-sig").strip())
