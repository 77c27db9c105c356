"""What proves to a mail server who is signing in."""

import ipaddress
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from email_connector.live.failures import SignInRefused

Attempt = Callable[[str], str | None]
"""Offers a secret to a server, and returns the server's words if it refuses."""


def is_loopback(host: str) -> bool:
    """Only to such a host may a secret travel without TLS."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Credentials(Protocol):
    @property
    def is_token(self) -> bool: ...

    def sign_in(self, setting: str, attempt: Attempt) -> None:
        """Raises ServerFailure."""


@dataclass(frozen=True)
class Password:
    setting: str
    secret: str = field(repr=False)
    is_token = False

    def sign_in(self, setting: str, attempt: Attempt) -> None:
        if (refusal := attempt(self.secret)) is not None:
            raise SignInRefused(
                f"The server in {setting} refused the sign-in ({refusal.replace(self.secret, '…')})"
                f". Check the user and {self.setting}; some hosts need an app password or OAuth."
            )
