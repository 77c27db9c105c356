"""The live mailbox's settings. docs/reference/live-mail.md lists them."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from email_connector import addresses
from email_connector.addresses import Address
from email_connector.errors import SetupError
from email_connector.live.composing import wire_address
from email_connector.live.credentials import Credentials, Password, is_loopback
from email_connector.live.providers import provider_at
from email_connector.settings import Settings

_PORTS = {"imap": 143, "imaps": 993, "smtp": 587, "smtps": 465}


@dataclass(frozen=True)
class Server:
    setting: str
    host: str
    port: int
    user: str
    path: str
    starts_with_tls: bool

    @classmethod
    def read(cls, setting: str, url: str, protocol: str) -> "Server":
        # No message repeats the URL, in case it holds a password.
        form = f"Write it as {protocol}s://user@host, or {protocol}://user@host for STARTTLS."
        if not url:
            raise SetupError(f"{setting} is not set. {form}")
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise SetupError(f"{setting} has a host or port that cannot be read. {form}") from None
        if parts.scheme not in (protocol, protocol + "s") or not host or parts.query:
            raise SetupError(f"{setting} is not an {protocol.upper()} address. {form}")
        if parts.password is not None:
            raise SetupError(f"{setting} holds a password. Move it to EMAIL_PASSWORD.")
        user, path = unquote(parts.username or ""), unquote(parts.path.strip("/"))
        return cls(setting, host, port or _PORTS[parts.scheme], user, path, parts.scheme[-1] == "s")

    @property
    def needs_tls(self) -> bool:
        return not is_loopback(self.host)

    def __str__(self) -> str:
        return f"{self.user}@{self.host}:{self.port}".removeprefix("@")


@dataclass(frozen=True)
class Account:
    imap: Server
    smtp: Server
    sender: Address
    imap_credentials: Credentials
    smtp_credentials: Credentials
    sent_folder: str
    server_files_sent: bool
    tls: ssl.SSLContext
    authserv_id: str = ""

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "Account":
        def value(name: str) -> str:
            return environment.get(name, "").strip()

        imap = Server.read("EMAIL_IMAP_URL", value("EMAIL_IMAP_URL"), "imap")
        smtp = Server.read("EMAIL_SMTP_URL", value("EMAIL_SMTP_URL"), "smtp")
        if not imap.user:
            raise SetupError("EMAIL_IMAP_URL names no user. Write it as imaps://user@host.")
        sender = addresses.parse(value("EMAIL_FROM"))
        if sender is None or wire_address(sender.email) is None:
            raise SetupError("EMAIL_FROM must be one address, such as Support <help@example.com>.")
        copy = value("EMAIL_SENT_COPY").lower()
        if copy not in ("", "connector", "server"):
            raise SetupError(f'EMAIL_SENT_COPY must be "connector" or "server", not {copy!r}.')
        tls, settings = _tls(value("EMAIL_CA_FILE")), Settings.read(environment)
        for_imap: Credentials
        for_smtp: Credentials
        if value("EMAIL_OAUTH_CLIENT_ID"):
            from email_connector.live.oauth import OAuth, Registration

            registration = Registration.read(value, imap.host)
            file = settings.data_dir / "email-token.json"
            servers = [str(imap), str(smtp)] if settings.name else []
            for_imap = for_smtp = OAuth(
                registration, imap.user, file, tls, smtp.user, settings.name, servers
            )
        elif password := environment.get("EMAIL_PASSWORD", "").rstrip("\r\n"):
            for_imap = Password("EMAIL_PASSWORD", password)
            other = environment.get("EMAIL_SMTP_PASSWORD", "").rstrip("\r\n")
            for_smtp = Password("EMAIL_SMTP_PASSWORD", other) if other else for_imap
        else:
            raise SetupError("Set EMAIL_PASSWORD, or EMAIL_OAUTH_CLIENT_ID to sign in with OAuth.")
        # Google and Microsoft file what is sent in the mailbox of whoever signed in to send it.
        provider = provider_at(smtp.host)
        files_sent = (
            bool(provider) and provider == provider_at(imap.host) and smtp.user == imap.user
        )
        return cls(
            imap,
            smtp,
            sender,
            for_imap,
            for_smtp,
            value("EMAIL_SENT_FOLDER"),
            copy == "server" if copy else files_sent,
            tls,
            settings.authserv_id,
        )


def _tls(authorities: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if authorities:
        try:
            context.load_verify_locations(authorities)
        except OSError as error:
            message = f"EMAIL_CA_FILE is not a readable file of PEM certificates: {error.strerror}"
            raise SetupError(message) from None
    return context
