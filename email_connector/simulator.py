"""The simulated mailbox. Sending stores a row, and nothing leaves the database."""

import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

from email_connector import arguments as checked
from email_connector import packages
from email_connector.addresses import Address
from email_connector.arguments import Arguments, Query
from email_connector.database import Database
from email_connector.engines import Transaction
from email_connector.errors import Refused
from email_connector.ledger import Effect, Ledger, Permit
from email_connector.messages import Message, compact, snippet, timestamp

_CLEARED = ("messages", "reference_replies", "simulation_load", "changes", "refusals")
_OFFICE = Address("Office", "office@company.com")
_PREVIEW = 2000


class Simulator:
    def __init__(self, database: Database) -> None:
        self.name = ""
        self._database = database
        self._ledger = Ledger("simulation")

    async def list_messages(self, query: Query) -> list[dict[str, Any]]:
        return await self._database.read(lambda transaction: _list(transaction, query))

    async def get_message(self, id: str) -> dict[str, Any] | None:
        sql = "SELECT * FROM messages WHERE id = ?"
        row = await self._database.read(lambda transaction: transaction.row(sql, id))
        return Message.from_row(row).in_full() if row else None

    async def change(self, permit: Permit, arguments: Arguments) -> dict[str, Any]:
        """The effect, its record and the spending of its ticket are one transaction."""
        act = _CHANGES[str(permit.tool)]

        def job(transaction: Transaction) -> Effect | Exception:
            if spent := self._ledger.refuse_if_spent(transaction, permit):
                return spent
            try:
                effect = act(transaction, arguments, permit.ticket_id)
            except Refused as refusal:  # each change refuses before its first write
                return self._ledger.refuse(transaction, permit, refusal)
            self._ledger.spend(transaction, permit, "executed", effect)
            self._ledger.note_change(transaction, permit, effect)
            return effect

        effect: Effect = await self._database.write(job)
        return effect.result

    async def investigate(self, ticket_id: str) -> None:
        """A simulated change is never left in doubt."""

    async def close(self) -> None:
        """Only the database is open, and that is the connector's."""


def _list(transaction: Transaction, query: Query) -> list[dict[str, Any]]:
    unanswered = (
        "AND NOT EXISTS (SELECT 1 FROM messages reply WHERE reply.in_reply_to = messages.id)"
    )
    rows = transaction.rows(
        "SELECT id, folder, from_name, from_email, to_json, cc_json, subject, received_at,"
        f" in_reply_to, substr(body, 1, {_PREVIEW}) AS body"
        f" FROM messages WHERE folder = ? {unanswered if query.unanswered else ''}"
        " ORDER BY received_at DESC, rowid DESC LIMIT ? OFFSET ?",
        query.folder,
        query.limit,
        query.offset,
    )
    for row in rows:
        if len(row["body"]) == _PREVIEW and not snippet(row["body"]).endswith("…"):
            row |= transaction.rows("SELECT body FROM messages WHERE id = ?", row["id"])[0]
    return [Message.from_row(row).in_brief() for row in rows]


def _send(transaction: Transaction, arguments: Arguments, ticket_id: str | None) -> Effect:
    draft = checked.draft(arguments)
    original = draft.in_reply_to
    if original is not None and not transaction.row(
        "SELECT 1 FROM messages WHERE id = ?", original
    ):
        raise checked.unknown_original(original)
    load = transaction.row("SELECT name, email FROM simulation_load")
    message = draft.sent_by(packages.company(**load) if load else _OFFICE)
    transaction.insert("messages", message.row() | {"receipt_id": ticket_id})
    return Effect(message.id, message.subject, message.in_full())


def _load(transaction: Transaction, arguments: Arguments, ticket_id: str | None) -> Effect:
    if transaction.row("SELECT 1 FROM simulation_load UNION ALL SELECT 1 FROM messages LIMIT 1"):
        raise Refused(
            "Test data is already loaded, and a simulation can only be created, never changed. "
            "Use clear_simulation first."
        )
    package = packages.parse(arguments.get("package"))
    company = packages.company(package.name, package.email)
    now, count = datetime.now(UTC), len(package.cases)
    inbox, replies, notes = [], [], []
    for index, case in enumerate(package.cases):
        arrived = now - timedelta(seconds=(count - index) * 3600 / (count + 1))
        message = Message(
            str(uuid.uuid4()),
            "inbox",
            case.sender,
            [company.email],
            [],
            case.subject,
            case.body,
            timestamp(arrived.replace(microsecond=0)),
        )
        inbox.append(message.row() | {"case_id": case.id})
        replies.append({"case_id": case.id, "subject": case.reply_subject, "body": case.reply_body})
        if case.notes:
            notes.append({"case_id": case.id, "notes": case.notes})
    transaction.insert_all("messages", inbox)
    transaction.insert_all("reference_replies", replies)
    transaction.run("DELETE FROM case_notes")  # the original connector's clear leaves them
    transaction.insert_all("case_notes", notes)
    result = {"name": package.name, "cases_loaded": count, "package_sha256": package.sha256}
    load = {"id": "default", "loaded_at": timestamp(now), "email": package.email}
    transaction.insert("simulation_load", result | load)
    return Effect(package.sha256, f"{package.name}: {count} cases loaded", result)


def _clear(transaction: Transaction, arguments: Arguments, ticket_id: str | None) -> Effect:
    transaction.engine.drop_backup()
    deleted = {table: transaction.run(f"DELETE FROM {table}") for table in _CLEARED}
    transaction.run("DELETE FROM case_notes")
    record = {"at": timestamp(), "receipt_id": ticket_id, "deleted": compact(deleted)}
    transaction.insert("clears", record)
    return Effect(None, "cleared", {"cleared": True, "deleted": deleted})


_CHANGES = {"send_message": _send, "load_simulation": _load, "clear_simulation": _clear}
