"""Settings, from the environment. `make docs` copies their docstrings into the reference."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    PositiveFloat,
    PositiveInt,
    SecretStr,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from gateway.errors import Code, Refusal

MEGABYTE = 1024 * 1024


def _web_address(text: str) -> str:
    HttpUrl(text)
    return text.strip()


def _origin(text: str) -> str:
    url = HttpUrl(text)
    if url.path not in (None, "/") or url.query or url.username:
        raise ValueError("give only the scheme, host and port, as in https://gateway.example.com")
    return str(url).rstrip("/")


def _database(text: str) -> str:
    if text and not text.startswith(("postgres://", "postgresql://")):
        raise ValueError("it must start with postgresql:// or postgres://; unset it to use SQLite")
    return text


def _folder(path: Path) -> Path:
    try:
        return path.expanduser().absolute()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is no user's home; give the whole path") from None


WebAddress = Annotated[str, AfterValidator(_web_address)]
Folder = Annotated[Path, AfterValidator(_folder)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HAP_",
        env_ignore_empty=True,
        validate_by_name=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        frozen=True,
    )

    data_dir: Folder = Path("~/.hap")
    """The folder for `gateway.db`, `email.db`, `data.key`, `issuers.txt`, `connectors.env`, the
    added mailboxes' files, and a `reserve` of disk space."""
    database_url: Annotated[str, AfterValidator(_database)] = Field(
        "", validation_alias="DATABASE_URL", repr=False
    )
    """A `postgresql://` or `postgres://` URL, which may name several hosts. Unset, the database is
    SQLite. See deployment.md#failover."""
    data_key: SecretStr | None = None
    """The key of everything that is stored encrypted. Unset, the file `data.key` holds it."""
    profiles_dir: Folder | None = None
    """A folder whose `**/*.profile.json` and `**/*.manifest.json` are added to the shipped ones.
    One with the id of a shipped file replaces it."""
    publish_issuers_to: Folder | None = None
    """The file to which the public signing keys are written, for connectors. Unset, it is
    `issuers.txt`."""
    connectors_env: Folder | None = None
    """A file of `NAME=value` lines for `${NAME}` in manifests. A variable in the environment
    overrides it. Unset, it is `connectors.env`."""
    publish_mailboxes_to: Folder | None = Field(None, validation_alias="HAP_MAILBOXES_FILE")
    """The file that lists the added mailboxes, for the programs that run them. Unset, it is
    `mailboxes.json`."""
    mailboxes_host: str = Field("127.0.0.1", pattern=r"^[A-Za-z0-9._:-]+$")
    """The host on which the gateway reaches the added mailboxes."""
    public_url: Annotated[str, AfterValidator(_origin)] | None = None
    """The address that agents and people use. Unset, it is the one that the gateway listens on."""
    allowed_hosts: str = ""
    """More host names that requests may use, with commas between them."""
    allowed_origins: str = ""
    """The origins of clients in web pages, with commas between them. See
    clients.md#from-a-web-page."""
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda v: v.strip().lower())
    ] = "info"
    """`debug`, `info`, `warning` or `error`."""
    metrics_token: SecretStr | None = None
    """The bearer token that opens `/metrics`. See deployment.md#watching-it."""
    retention_days: PositiveFloat | None = None
    """After how many days stored text is erased, in the gateway and in a live mailbox. Unset, it is
    kept. See erasing.md#erase-old-text."""
    details_days: float = Field(30, gt=0, le=3650)
    """How long the rule `other_customers` remembers a detail after it was last read."""

    notify_url: WebAddress | None = Field(None, repr=False)
    """The incoming webhook of a chat, which is told when a person is needed. See
    approvals.md#being-told."""
    approval_url: WebAddress | None = Field(None, validation_alias="APPROVAL_URL")
    """Your service that decides on proposals. See approvals.md#the-approval-webhook."""
    approval_secret: SecretStr | None = Field(None, validation_alias="APPROVAL_SECRET")
    """The bearer token that the gateway sends to that service."""
    approval_poll_seconds: PositiveFloat = Field(5, validation_alias="APPROVAL_POLL_SECONDS")
    """How often the gateway asks that service for its decision."""

    oidc_issuer: WebAddress | None = None
    """Your OpenID Connect provider, for signing in to the console. It must be `https`, except on
    loopback. See console.md."""
    oidc_client_id: str | None = None
    """The id of the client that you registered with that provider."""
    oidc_client_secret: SecretStr | None = None
    """That client's secret, if it has one. PKCE is always used."""
    oidc_trust_email: bool = False
    """`true` accepts an address that comes with neither `email_verified` nor `xms_edov`. Set it
    only if people cannot choose their own address at the provider."""
    oidc_hosted_domains: str = ""
    """For Google: your Workspace's domains, with commas between them. The token's `hd` must be one
    of them."""
    session_hours: PositiveFloat = 12
    """How long a console session lasts."""
    stay_signed_in_days: int = Field(30, ge=0, le=365)
    """How long it lasts if its user chooses to stay signed in. 0 takes that choice away."""
    connector_client_secret: SecretStr | None = None
    """The secret that goes with `connector login --client-id`. See
    connectors.md#signing-in-with-oauth."""
    access_token_seconds: PositiveInt = 3600
    """How long an agent's OAuth access token lasts."""
    refresh_grace_seconds: int = Field(3600, ge=1, le=86_400)
    """How long a spent refresh token still works, up to a day. See
    clients.md#two-windows-with-one-sign-in."""
    client_document_hosts: str = "public"
    """Where clients' metadata documents may be fetched from. `none` turns them off. See
    clients.md#a-client-with-a-metadata-document."""
    thread_key_seconds: int = Field(900, ge=1, le=86_400)
    """How long the key that a wake-up brings lasts, up to a day."""

    lease_seconds: PositiveFloat = 6
    """How soon after a process has died another one takes over its calls."""
    connector_timeout: PositiveFloat = 50
    """The seconds that a connector has to answer. After that a read fails, and a change's outcome
    is unknown."""
    body_timeout: PositiveFloat = 30
    """The seconds for which a request's body may stall. It may take ten times that in all. A slower
    one gets HTTP 408."""
    max_request_bytes: PositiveInt = 16 * MEGABYTE
    """A larger request gets HTTP 413, and the rest of it is not read."""
    max_result_bytes: PositiveInt = 32 * MEGABYTE
    """If a connector's result is larger, a read fails, and a change's outcome is unknown."""
    max_json_depth: int = Field(64, ge=8, le=128)
    """A request that is nested more deeply gets HTTP 400."""
    max_json_values: int = Field(1_000_000, ge=10_000)
    """A request with more JSON values gets HTTP 413."""
    max_recipients: PositiveInt = 1000
    """A call with more recipients gets `INVALID_ARGUMENTS`."""
    max_open_proposals: PositiveInt = 100
    """For each agent. One more gets `TOO_MANY_PROPOSALS`."""
    agent_calls_per_second: PositiveFloat = 500
    """For each agent, also as a burst. More get HTTP 429, with `Retry-After`."""
    agent_calls_in_flight: PositiveInt = 512
    """How many calls one agent may have under way. More get HTTP 429."""
    max_calls_in_flight: PositiveInt = 2048
    """The same, for all agents together."""
    refused_calls_per_day: PositiveInt = 10_000
    """How many of an agent's refused calls are stored in a day."""
    refused_bytes_per_day: PositiveInt = 8 * MEGABYTE
    """How much of those calls' arguments is stored in a day."""
    failed_sign_ins_per_minute: PositiveInt = 60
    """For each network address. Further failures get HTTP 429, but a right key still works."""
    registrations_per_hour: PositiveInt = 60
    """How many OAuth clients may register from one network address (in IPv6, one /48). All
    addresses together may register 50 times that. More get HTTP 429."""

    @property
    def details_seconds(self) -> float:
        """How long `other_customers` remembers a detail after it was last read."""
        return min(self.details_days, self.retention_days or self.details_days) * 86_400

    @property
    def issuers_file(self) -> Path:
        """Where the public signing keys are published, for connectors to trust."""
        return self.publish_issuers_to or self.data_dir / "issuers.txt"

    @property
    def connectors_file(self) -> Path:
        """Where `up` leaves its simulator's address, so that other commands can reach it."""
        return self.connectors_env or self.data_dir / "connectors.env"

    @property
    def mailboxes_file(self) -> Path:
        """Where the added mailboxes are published, for the programs that run them."""
        return self.publish_mailboxes_to or self.data_dir / "mailboxes.json"

    @property
    def mailbox_secrets_file(self) -> Path:
        """Where the added mailboxes' passwords may be kept, in place of the environment."""
        return self.data_dir / "mailboxes.env"

    def connector_environment(self) -> Mapping[str, str]:
        """The values for `${NAME}` in a manifest."""
        saved = dotenv_values(self.connectors_file, interpolate=False)
        return {name: value for name, value in saved.items() if value} | dict(os.environ)


SETTING_NAMES = frozenset(
    str(field.validation_alias or f"HAP_{name.upper()}")
    for name, field in Settings.model_fields.items()
)


def require_usable_webhook(settings: Settings) -> None:
    """Asked before a server starts, and by the doctor."""
    if settings.approval_url is None:
        return
    secret = settings.approval_secret.get_secret_value().strip() if settings.approval_secret else ""
    if not secret:
        message = "APPROVAL_URL is set, but APPROVAL_SECRET is not. Set it to the service's secret."
    elif not (secret.isascii() and secret.isprintable()):
        message = "APPROVAL_SECRET goes into an HTTP header. Use only printable ASCII characters."
    elif urlsplit(settings.approval_url).username is not None:
        message = "APPROVAL_URL holds a user name, which would replace APPROVAL_SECRET. Remove it."
    else:
        return
    raise Refusal(Code.INVALID_INPUT, message)
