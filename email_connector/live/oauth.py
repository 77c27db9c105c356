"""OAuth access tokens for XOAUTH2: kept in a file, and renewed as they run out."""

import json
import os
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.httpx_client import OAuth2Client

from email_connector.errors import SetupError
from email_connector.live.credentials import Attempt, is_loopback
from email_connector.live.failures import ServerFailure, SignInRefused, quoted
from email_connector.live.providers import Provider, provider_at

_MARGIN_SECONDS = 60


@dataclass(frozen=True)
class Registration:
    client_id: str
    client_secret: str = field(repr=False)
    authorize_url: str
    token_url: str
    scope: str
    provider: Provider

    @classmethod
    def read(cls, value: Callable[[str], str], imap_host: str) -> "Registration":
        provider = provider_at(imap_host) or Provider()
        tenant = quote(value("EMAIL_OAUTH_TENANT") or "organizations", safe="")

        def endpoint(setting: str, default: str) -> str:
            url = value(setting) or default.format(tenant=tenant)
            if not _is_safe(url):
                raise SetupError(f"Set {setting} to the https:// address that your provider gives.")
            return url

        return cls(
            value("EMAIL_OAUTH_CLIENT_ID"),
            value("EMAIL_OAUTH_CLIENT_SECRET"),
            endpoint("EMAIL_OAUTH_AUTHORIZE_URL", provider.authorize_url),
            endpoint("EMAIL_OAUTH_TOKEN_URL", provider.token_url),
            value("EMAIL_OAUTH_SCOPE") or provider.scope,
            provider,
        )


def _is_safe(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname or "", parts.port
    except ValueError:
        return False
    return bool(host) and (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host))
    )


class OAuth:
    is_token = True

    def __init__(
        self,
        registration: Registration,
        user: str,
        file: Path,
        tls: ssl.SSLContext,
        person: str = "",
        mailbox: str = "",
        servers: Sequence[str] = (),
    ) -> None:
        """For a shared mailbox, the `person` who signs in is another than its `user`.

        An added `mailbox` names its `servers`, since they can be changed in the console.
        """
        self.registration = registration
        self.user = person or user
        self.file = file
        self._tls = tls
        self._renewing = threading.Lock()
        # After a change of settings, the old tokens must not be shown to the new servers.
        self._owner = [registration.token_url, registration.client_id, user, *servers]
        self.servers = servers
        self.option = f" --mailbox {mailbox}" if mailbox else ""
        """What each `email-mcp` command needs for this mailbox."""
        self._log_in = f"The operator must run `email-mcp login{self.option}`."

    def sign_in(self, setting: str, attempt: Attempt) -> None:
        token = self._access_token()
        if attempt(token) is None:
            return
        token = self._access_token(rejected=token)
        if (refusal := attempt(token)) is not None:
            raise SignInRefused(
                f"The server in {setting} refused a new OAuth token ({refusal.replace(token, '…')})"
                ". Check that the user may use this protocol, and is the one who signed in with "
                "`email-mcp login`. For a shared mailbox, EMAIL_SMTP_URL names that person, and "
                "EMAIL_IMAP_URL the mailbox."
            )

    @contextmanager
    def client(self, redirect_uri: str | None = None) -> Iterator[Any]:
        registration = self.registration
        try:
            with OAuth2Client(
                registration.client_id,
                registration.client_secret or None,
                "client_secret_post" if registration.client_secret else "none",
                scope=registration.scope or None,
                redirect_uri=redirect_uri,
                code_challenge_method="S256",
                verify=self._tls,
                timeout=15,
            ) as client:
                yield client
        except AuthlibBaseError as error:
            if error.error in ("temporarily_unavailable", "server_error"):
                raise ServerFailure(f"The OAuth server said: {error.error}. Try later.") from None
            message = f"The OAuth server said: {quoted(str(error))}. {self._log_in}"
            raise SignInRefused(message) from None
        except (httpx2.HTTPError, ValueError) as error:
            cause = quoted(str(error).partition("\n")[0]) or type(error).__name__
            raise ServerFailure(f"The OAuth server failed ({cause}). Try later.") from None

    def keep(self, token: Mapping[str, Any]) -> None:
        if not token.get("access_token") or not token.get("refresh_token"):
            raise SignInRefused(
                "The OAuth server gave no lasting sign-in (no refresh token). Add its scope for "
                "that, often offline_access, to EMAIL_OAUTH_SCOPE."
            )
        kept = {name: token.get(name) for name in ("access_token", "refresh_token", "expires_at")}
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self.file.parent, delete=False) as draft:
                json.dump(kept | {"owner": self._owner}, draft)
                draft.flush()
                os.fsync(draft.fileno())
            Path(draft.name).replace(self.file)
        except OSError as error:
            message = f"The sign-in cannot be saved in HAP_DATA_DIR: {error.strerror}."
            raise ServerFailure(message) from None

    def _access_token(self, rejected: str | None = None) -> str:
        with self._renewing:
            token = self._kept()  # read each time, so that a new login needs no restart
            is_over = (token["expires_at"] or float("inf")) < time.time() + _MARGIN_SECONDS
            if is_over or token["access_token"] == rejected:
                with self.client() as client:
                    token = client.refresh_token(
                        self.registration.token_url, token["refresh_token"]
                    )
                self.keep(token)
            return str(token["access_token"])

    def _kept(self) -> dict[str, Any]:
        try:
            token = json.loads(self.file.read_bytes())
        except (OSError, ValueError):
            token = None
        if not isinstance(token, dict) or token.get("owner") != self._owner:
            raise SignInRefused(f"No one has signed in to this mailbox yet. {self._log_in}")
        return token
