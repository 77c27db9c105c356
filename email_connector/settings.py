"""Settings, from the environment. docs/reference/simulator.md lists them."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from email_connector import addresses
from email_connector.errors import SetupError

Mode = Literal["simulation", "live"]

_MAILBOX_SETTINGS = ("EMAIL_IMAP_URL", "EMAIL_SMTP_URL", "EMAIL_FROM")


@dataclass(frozen=True)
class Settings:
    mode: Mode
    data_dir: Path
    trusted_issuers: str
    names_a_mailbox: bool
    database_url: str = field(repr=False)
    token: str = field(repr=False)
    authserv_id: str = ""
    address: str = ""
    """The mailbox's own, without a name. Empty if EMAIL_FROM holds none."""
    retention_days: float | None = None
    name: str = ""
    instance: str = ""
    """These two are empty for the first mailbox. added.py sets them for an added one."""

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "Settings":
        def value(name: str) -> str:
            return environment.get(name, "").strip()

        mode = value("EMAIL_MODE").lower()
        if mode not in ("", "simulation", "live"):
            given = environment["EMAIL_MODE"]
            raise SetupError(f'EMAIL_MODE must be "simulation" or "live", not {given!r}.')
        if not re.fullmatch("[0-9a-f]{0,32}", instance := value("EMAIL_MAILBOX_INSTANCE")):
            raise SetupError("Unset EMAIL_MAILBOX_INSTANCE. Choose a mailbox with --mailbox NAME.")
        sender = addresses.parse(value("EMAIL_FROM"))
        return cls(
            mode="live" if mode == "live" else "simulation",
            data_dir=Path(value("HAP_DATA_DIR") or "~/.hap").expanduser(),
            trusted_issuers=value("HAP_TRUSTED_ISSUERS"),
            names_a_mailbox=any(map(value, _MAILBOX_SETTINGS)),
            database_url=value("DATABASE_URL"),
            token=value("EMAIL_MCP_TOKEN"),
            authserv_id=value("EMAIL_AUTHSERV_ID").rstrip(";").lower(),
            address=sender.email if sender else "",
            retention_days=_days(value("HAP_RETENTION_DAYS")),
            name=value("EMAIL_MAILBOX_NAME"),
            instance=instance,
        )


def _days(text: str) -> float | None:
    with suppress(ValueError):
        if not text or 0 < float(text) < math.inf:
            return float(text) if text else None
    raise SetupError(f"HAP_RETENTION_DAYS must be a number above 0, not {text!r}.")
