"""The mailboxes that were added beside the first one.

They are stored in the database, so that replicas and backups have them. `email-mcp` cannot read
that database, so they are also published in a file, as the signing keys are.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import insert, select, update

from gateway.catalog.manifests import HttpEndpoint, Manifest
from gateway.errors import Code, Refusal, nearest, quote
from gateway.store.database import Database, Transaction
from gateway.store.files import write_file
from gateway.store.tables.connectors import mailboxes

FIRST = "email"
"""The id of the first mailbox's manifest, which maps the tools of the added ones too."""
FROM, IMAP, SMTP = "EMAIL_FROM", "EMAIL_IMAP_URL", "EMAIL_SMTP_URL"
PASSWORD = "EMAIL_PASSWORD"


class Secret(NamedTuple):
    """Where a secret setting's value is. The gateway never stores the value."""

    variable: str
    only_for: str | None = None
    """Set when the variable or the servers were chosen in the console. The secret is then used
    only if whoever set the variable has also set `consent_variable` to these servers."""

    @property
    def needs_consent(self) -> bool:
        return self.only_for is not None

    @property
    def consent_variable(self) -> str:
        return f"{self.variable}_FOR"


@dataclass(frozen=True)
class Mailbox:
    name: str
    instance: str
    """Random. It tells this mailbox from any other that had, or will have, the same name."""
    port: int = 0
    token: str = field(default="", repr=False)
    """The bearer token that the gateway shows to this mailbox's `email-mcp`."""
    address: str | None = None
    """The bare address in its EMAIL_FROM."""
    settings: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, Secret] = field(default_factory=dict)
    has_been_live: bool = False
    removed: bool = False

    @property
    def is_live(self) -> bool:
        return IMAP in self.settings

    @property
    def mode(self) -> str:
        return "live" if self.is_live else "simulation"

    @property
    def servers(self) -> str:
        return " ".join(self.settings[name] for name in (IMAP, SMTP) if name in self.settings)

    @property
    def full_name(self) -> str:
        """The name of its records' folder. `email-mcp --mailbox` takes it, also after removal."""
        return f"{self.name}.{self.instance}"

    @property
    def variables(self) -> set[str]:
        """The environment variables that it reads."""
        secrets = self.secrets.values()
        return {s.variable for s in secrets} | {s.consent_variable for s in secrets if s.only_for}

    def manifest(self, first: Manifest, host: str) -> Manifest:
        url = f"http://{f'[{host}]' if ':' in host else host}:{self.port}/mcp"
        own = {
            "id": self.name,
            "name": f"Mailbox {self.name}",
            "prefix": None,
            "mcp": HttpEndpoint(url=url, headers={"Authorization": f"Bearer {self.token}"}),
            "instance": self.instance,
            "address": self.address,
        }
        return first.model_copy(update=own)


def _document(mailbox: Mailbox) -> dict[str, Any]:
    """What is stored, and what `email_connector/added.py` reads."""
    return {
        "name": mailbox.name,
        "instance": mailbox.instance,
        "port": mailbox.port,
        "token": mailbox.token,
        "address": mailbox.address,
        "mode": mailbox.mode,
        "settings": dict(mailbox.settings),
        "secrets": {
            setting: {"variable": secret.variable, "only_for": secret.only_for}
            for setting, secret in mailbox.secrets.items()
        },
        "has_been_live": mailbox.has_been_live,
        "removed": mailbox.removed,
    }


def _from_document(document: Mapping[str, Any]) -> Mailbox:
    return Mailbox(
        name=document["name"],
        instance=document["instance"],
        port=document["port"],
        token=document["token"],
        address=document["address"],
        settings=document["settings"],
        secrets={
            setting: Secret(secret["variable"], secret["only_for"])
            for setting, secret in document["secrets"].items()
        },
        has_been_live=document["has_been_live"],
        removed=document["removed"],
    )


def all_mailboxes(tx: Transaction) -> Sequence[Mailbox]:
    """Oldest first, with the removed ones."""

    def load() -> tuple[Mailbox, ...]:
        rows = tx.execute(select(mailboxes).order_by(mailboxes.c.added_at, mailboxes.c.instance))
        return tuple(_from_document(tx.vault.decrypt(row.sealed, row.instance)) for row in rows)

    return tx.cached("mailboxes", load)


def current_mailboxes(tx: Transaction) -> list[Mailbox]:
    return [mailbox for mailbox in all_mailboxes(tx) if not mailbox.removed]


def mailbox_named(tx: Transaction, name: str) -> Mailbox:
    by_name = {mailbox.name: mailbox for mailbox in current_mailboxes(tx)}
    if name.strip() in by_name:
        return by_name[name.strip()]
    message = f"No added mailbox is called {quote(name)}. {nearest(name, by_name)}"
    if name.strip() == FIRST:
        message = f"{FIRST} is the first mailbox. Change it with the EMAIL_… environment variables."
    raise Refusal(Code.NOT_FOUND, message, "name")


def save_mailbox(tx: Transaction, mailbox: Mailbox) -> None:
    row = {"sealed": tx.vault.encrypt(_document(mailbox), mailbox.instance)}
    if not tx.execute(update(mailboxes).filter_by(instance=mailbox.instance), row).rowcount:
        tx.execute(insert(mailboxes), row | {"instance": mailbox.instance, "added_at": tx.now})
    tx.rights_changed()


def publish_mailboxes(database: Database, file: Path) -> None:
    """Brings the file up to date. A gateway that never had an added mailbox writes none."""

    def text(tx: Transaction) -> str:
        return json.dumps({"mailboxes": list(map(_document, all_mailboxes(tx)))}, indent=2) + "\n"

    with database.view() as tx:
        if file.read_text("latin-1") == text(tx) if file.exists() else not all_mailboxes(tx):
            return
    with database.write() as tx:  # under the lock, so that an older list never replaces a newer
        write_file(file, text(tx))


def published_mailboxes(file: Path) -> list[Mailbox]:
    """Those that are not removed, for a program that works without the database."""
    try:
        found = list(map(_from_document, json.loads(file.read_bytes())["mailboxes"]))
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError, AttributeError):
        message = f"{file} is damaged. `hap-gateway mailbox list` writes it again."
        raise Refusal(Code.INVALID_FILE, message, "HAP_MAILBOXES_FILE") from None
    return [mailbox for mailbox in found if not mailbox.removed]
