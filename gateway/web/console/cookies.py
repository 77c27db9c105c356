"""The console's cookies."""

import base64
import time
from typing import Any

from cryptography.exceptions import InvalidTag
from starlette.requests import Request
from starlette.responses import Response

from gateway.store.vault import Vault


class Cookies:
    """One request's cookies, and the changes to them that its response will carry."""

    def __init__(self, request: Request, vault: Vault, url: str) -> None:
        self._sent, self._vault = request.cookies, vault
        self._secure = url.startswith("https:")
        # __Host- keeps a sibling domain from planting one. Browsers share cookies between ports,
        # so the name also tells two gateways on one host apart.
        self._prefix = f"{'__Host-' if self._secure else ''}hap_{vault.fingerprint[:6]}_"
        self._changes: dict[str, tuple[str, float | None]] = {}

    def get(self, name: str) -> str:
        changed = self._changes.get(name)
        return changed[0] if changed else self._sent.get(self._prefix + name, "")

    def set(self, name: str, value: str, seconds: float | None = None) -> None:
        self._changes[name] = value, seconds

    def drop(self, name: str) -> None:
        if self.get(name):
            self.set(name, "", 0)

    def keep(self, name: str, value: Any, seconds: float) -> None:
        """A JSON value for a later request, which the browser can neither read nor alter."""
        sealed = self._vault.encrypt([time.time() + seconds, value], f"cookie {name}")
        self.set(name, base64.urlsafe_b64encode(sealed).decode().rstrip("="), seconds)

    def take(self, name: str) -> Any:
        """What `keep` kept, once."""
        value = self.peek(name)
        self.drop(name)
        return value

    def peek(self, name: str) -> Any:
        """What `keep` kept. None if nothing was, or too long ago."""
        try:
            sealed = base64.urlsafe_b64decode(self.get(name) + "==")
            until, value = self._vault.decrypt(sealed, f"cookie {name}")
        except (InvalidTag, ValueError):
            return None
        return value if until > time.time() else None

    def write(self, response: Response) -> None:
        for name, (value, seconds) in self._changes.items():
            age = None if seconds is None else round(seconds)
            response.set_cookie(
                self._prefix + name, value, age, secure=self._secure, httponly=True, samesite="lax"
            )
