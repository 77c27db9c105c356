"""Adding, changing and removing mailboxes, which is for admins.

Where `by` is None, an operator acts at a terminal. An admin in the console may do less:
see mailbox_settings.py.
"""

import random
import re
import secrets
import shlex
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import delete

from gateway.admin.accounts import require_admin
from gateway.admin.going_live import Holder, holder, mandates_over, real_senders
from gateway.admin.mailbox_settings import Changes, with_changes
from gateway.catalog.catalog import Catalog
from gateway.catalog.mailboxes import FROM, Mailbox, current_mailboxes, mailbox_named, save_mailbox
from gateway.errors import Code, Refusal, quote
from gateway.gate import proposals
from gateway.identity.oauth.clients import LOOPBACK
from gateway.identity.users import User
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import OPEN, WAITING
from gateway.store.database import Transaction
from gateway.store.tables.connectors import connector_listings
from gateway.upstream.mailbox_processes import is_free

# No double underscore, which ends the mailbox's part of a tool's name.
_NAME = re.compile(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
_LONGEST_NAME = 40
_PORTS = range(20_000, 32_000)
"""Below those that the system gives to outgoing connections, so that a chosen one stays free."""


class Edit(NamedTuple):
    before: Mailbox
    after: Mailbox
    senders: list[Holder]
    """If it goes live, or to other servers: the mandates that will send real mail through them."""

    @property
    def goes_live(self) -> bool:
        return self.after.is_live and self.after.servers != self.before.servers


class Removal(NamedTuple):
    mailbox: Mailbox
    mandates: list[Holder]
    expired: int
    """Its proposals that were waiting."""
    unsettled: int
    """Its calls that are on their way, or whose outcome is not known."""


def add_mailbox(
    tx: Transaction, catalog: Catalog, name: str, changes: Changes, by: User | None = None
) -> Mailbox:
    require_admin(by)
    name, others = name.strip(), current_mailboxes(tx)
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        message = (
            f"{quote(name)} cannot start a tool's name. Use up to {_LONGEST_NAME} letters and "
            "digits, with a single - or _ between words, such as billing."
        )
        raise Refusal(Code.INVALID_INPUT, message, "name")
    blank = Mailbox(name, secrets.token_hex(8), token=secrets.token_urlsafe(32))
    if name.lower() in (each.name.lower() for each in others):
        message = f"There is a mailbox {name} already. Edit that one, or choose another name."
        raise Refusal(Code.INVALID_INPUT, message, "name")
    if clash := catalog.clash(blank):
        message = f"{clash.file} has {clash.what} already. Choose another name."
        raise Refusal(Code.INVALID_INPUT, message, "name")
    mailbox = with_changes(blank, changes, in_console=by is not None)
    mailbox = replace(mailbox, port=mailbox.port or _unused_port(others))
    _forget_listing(tx, name)
    _save(tx, mailbox, "mailbox_added", by)
    return mailbox


def plan_edit(
    tx: Transaction, catalog: Catalog, name: str, changes: Changes, by: User | None = None
) -> Edit:
    """What `edit_mailbox` would do. It changes nothing."""
    require_admin(by)
    before, catalog = mailbox_named(tx, name), _up_to_date(tx, catalog)
    after = with_changes(before, changes, in_console=by is not None)
    moves = before.has_been_live and after.address != before.address
    if moves and (held := mandates_over(tx, catalog, before.name)):
        message = (
            f"{before.name} has been live as {before.address}, and mandates cover it "
            f"({', '.join(each.name for each in held)}). Another address is another mailbox. Add "
            "one, or revoke those mandates first."
        )
        raise Refusal(Code.INVALID_INPUT, message, FROM)
    edit = Edit(before, after, [])
    return edit._replace(senders=real_senders(tx, catalog, before.name)) if edit.goes_live else edit


def edit_mailbox(
    tx: Transaction, catalog: Catalog, name: str, changes: Changes, by: User | None = None
) -> Edit:
    """It stays the same mailbox, under the same mandates."""
    edit = plan_edit(tx, catalog, name, changes, by)
    before, after = edit.before, edit.after
    if after != before:
        old, new = ({**m.settings, **m.secrets, "port": m.port} for m in (before, after))
        changed = sorted(key for key in old | new if old.get(key) != new.get(key))
        _save(tx, after, "mailbox_changed", by, changed=changed)
    if (after.servers, after.port) != (before.servers, before.port):
        _expire_proposals(tx, after, proposals.CONNECTOR_CHANGED)
    return edit


def remove_mailbox(tx: Transaction, catalog: Catalog, name: str, by: User | None = None) -> Removal:
    """Its records stay. The mandates over it stay too, for whatever else they cover."""
    require_admin(by)
    mailbox = mailbox_named(tx, name)
    held = [holder(tx, each) for each in mandates_over(tx, _up_to_date(tx, catalog), mailbox.name)]
    expired = _expire_proposals(tx, mailbox, "Its mailbox was removed.")
    unsettled = sum(call.connector == mailbox.name for call in records.summaries(tx, OPEN))
    removed = replace(mailbox, removed=True, token="")
    _forget_listing(tx, mailbox.name)
    _save(tx, removed, "mailbox_removed", by)
    return Removal(removed, held, expired, unsettled)


def records_place(settings: Settings, mailbox: Mailbox) -> str:
    """Where `email-mcp` keeps the mailbox's records."""
    folder, schema = f"mailboxes/{mailbox.full_name}", f"mailbox_{mailbox.instance}"
    if settings.mailboxes_host not in LOOPBACK:
        place = f"{folder} in the data directory of the host {settings.mailboxes_host}"
        return f"{place}, or the schema {schema} if that host uses Postgres"
    if settings.database_url:
        return f"the Postgres schema {schema}"
    return str(settings.data_dir / folder)


def secrets_place(settings: Settings) -> str:
    """Where an operator puts the `secret_lines`."""
    if settings.mailboxes_host in LOOPBACK:
        return str(settings.mailbox_secrets_file)
    return f"the {settings.mailbox_secrets_file.name} of the host {settings.mailboxes_host}"


def secret_lines(mailbox: Mailbox) -> list[str]:
    """What an operator has to set for it, as the lines of an environment file."""
    lines = []
    for secret in mailbox.secrets.values():
        lines.append(f"{secret.variable}='…'")
        if secret.only_for:
            lines.append(f"{secret.consent_variable}={shlex.quote(secret.only_for)}")
    return list(dict.fromkeys(lines))


def _up_to_date(tx: Transaction, catalog: Catalog) -> Catalog:
    """A server's catalog lags behind the database for a moment."""
    return catalog.with_mailboxes(current_mailboxes(tx), "localhost")


def _unused_port(others: list[Mailbox]) -> int:
    """Chosen at random, so that two gateways on one machine do not want the same."""
    taken = {each.port for each in others}
    candidates = (port for port in random.sample(_PORTS, 200) if port not in taken)
    if port := next((port for port in candidates if is_free("127.0.0.1", port)), None):
        return port
    raise Refusal(Code.INVALID_INPUT, "No free port was found. Choose one with --port.", "port")


def _save(tx: Transaction, mailbox: Mailbox, event: str, by: User | None, **more: object) -> None:
    """The log gets the names of settings, and no value: it never holds an address."""
    for other in current_mailboxes(tx):
        if other.port == mailbox.port and other.instance != mailbox.instance:
            message = f"The mailbox {other.name} has the port {other.port}. Choose another."
            raise Refusal(Code.INVALID_INPUT, message, "port")
    save_mailbox(tx, mailbox)
    about = {"connector": mailbox.name, "instance": mailbox.instance, "mode": mailbox.mode}
    tx.record(event, **about, **more, by=by and by.id)


def _expire_proposals(tx: Transaction, mailbox: Mailbox, why: str) -> int:
    ids = [call.id for call in records.summaries(tx, WAITING) if call.connector == mailbox.name]
    proposals.expire_all(tx, records.find_all(tx, ids, text=False), why)
    return len(ids)


def _forget_listing(tx: Transaction, name: str) -> None:
    """So that what one mailbox last said of itself is not taken for the next one of its name."""
    tx.execute(delete(connector_listings).where(connector_listings.c.id == name))
