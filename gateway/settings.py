"""Settings, from the environment. docs/reference/calls.md lists them."""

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
    database_url: Annotated[str, AfterValidator(_database)] = Field(
        "", validation_alias="DATABASE_URL", repr=False
    )
    data_key: SecretStr | None = None
    profiles_dir: Folder | None = None
    publish_issuers_to: Folder | None = None
    connectors_env: Folder | None = None
    publish_mailboxes_to: Folder | None = Field(None, validation_alias="HAP_MAILBOXES_FILE")
    mailboxes_host: str = Field("127.0.0.1", pattern=r"^[A-Za-z0-9._:-]+$")
    public_url: Annotated[str, AfterValidator(_origin)] | None = None
    allowed_hosts: str = ""
    allowed_origins: str = ""
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(lambda v: v.strip().lower())
    ] = "info"
    metrics_token: SecretStr | None = None
    retention_days: PositiveFloat | None = None
    details_days: float = Field(30, gt=0, le=3650)

    notify_url: WebAddress | None = Field(None, repr=False)
    approval_url: WebAddress | None = Field(None, validation_alias="APPROVAL_URL")
    approval_secret: SecretStr | None = Field(None, validation_alias="APPROVAL_SECRET")
    approval_poll_seconds: PositiveFloat = Field(5, validation_alias="APPROVAL_POLL_SECONDS")

    oidc_issuer: WebAddress | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_trust_email: bool = False
    oidc_hosted_domains: str = ""
    session_hours: PositiveFloat = 12
    stay_signed_in_days: int = Field(30, ge=0, le=365)
    connector_client_secret: SecretStr | None = None
    access_token_seconds: PositiveInt = 3600
    refresh_grace_seconds: int = Field(3600, ge=1, le=86_400)
    client_document_hosts: str = "public"
    thread_key_seconds: int = Field(900, ge=1, le=86_400)

    lease_seconds: PositiveFloat = 6
    connector_timeout: PositiveFloat = 50
    body_timeout: PositiveFloat = 30
    max_request_bytes: PositiveInt = 16 * MEGABYTE
    max_result_bytes: PositiveInt = 32 * MEGABYTE
    max_json_depth: int = Field(64, ge=8, le=128)
    max_json_values: int = Field(1_000_000, ge=10_000)
    max_recipients: PositiveInt = 1000
    max_open_proposals: PositiveInt = 100
    agent_calls_per_second: PositiveFloat = 500
    agent_calls_in_flight: PositiveInt = 512
    max_calls_in_flight: PositiveInt = 2048
    refused_calls_per_day: PositiveInt = 10_000
    refused_bytes_per_day: PositiveInt = 8 * MEGABYTE
    failed_sign_ins_per_minute: PositiveInt = 60
    registrations_per_hour: PositiveInt = 60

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
