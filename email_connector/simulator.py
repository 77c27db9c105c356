"""The simulated mailbox. Sending stores a row, and nothing leaves the database."""

import asyncio
import base64
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.message import Message as Parsed
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from email_connector import arguments as checked
from email_connector import filing, finishing, packages, reads
from email_connector.addresses import Address
from email_connector.arguments import FIRST_PART, Arguments
from email_connector.database import Database
from email_connector.engines import Row, Transaction
from email_connector.errors import Refused, Uncertain
from email_connector.files import File
from email_connector.finishing import Ending, Finisher
from email_connector.index import Arrival, Index
from email_connector.ledger import Effect, Ledger, Permit
from email_connector.mail import reader, reading
from email_connector.mail.kinds import kind_of
from email_connector.mailboxes import IndexedMailbox
from email_connector.messages import Attachment, Links, Message, compact, timestamp
from email_connector.packages import Case, Letter

LARGEST_FILE = 50_000_000

_CLEARED = ("messages", "reference_replies", "simulation_load", "changes", "refusals")
_OFFICE = Address("Office", "office@company.com")
_LEDGER = Ledger("simulation")
_PART, _PAUSE_SECONDS = 1_000_000, 0.02
_POSITIONS = count(time.time_ns())


class Simulator(IndexedMailbox):
    poll_seconds = 0.25

    def __init__(self, database: Database, finisher: Finisher | None = None) -> None:
        super().__init__(database, finisher)
        self.name = ""
        self._changes: dict[str, Callable[[Transaction, Arguments, Permit], Effect]] = {
            "send_message": partial(_send, self.finisher),
            "hand_over": partial(_hand_over, self.finisher),
            "close_message": _close,
            "load_simulation": _load,
            "clear_simulation": _clear,
        }
        if database.read_now(_not_indexed):
            database.write_now(_index_older_rows)

    async def change(self, permit: Permit, arguments: Arguments) -> dict[str, Any]:
        """The effect, its record and the spending of its ticket are one transaction."""
        act, id = self._changes[str(permit.tool)], str(uuid.uuid4())
        if files := checked.files(arguments):
            act = partial(_send, self.finisher, id=id)
        try:
            await self._store_attached(id, files)
            effect: Effect = await self._database.write(
                lambda tx: _LEDGER.act(tx, permit, lambda: act(tx, arguments, permit))
            )
        except Refused:
            if files:
                sql = "DELETE FROM simulated_files WHERE id = ?"
                with suppress(Refused, Uncertain):
                    await self._database.write(lambda tx: tx.run(sql, id))
            raise
        return effect.result

    async def _store_attached(self, id: str, files: Sequence[File]) -> None:
        """Ahead of their mail, and in parts, so that no other change waits for all of a file."""
        for number, file in enumerate(files, FIRST_PART):
            for start in range(0, len(file.base64) or 1, _PART):
                name, text = f"{number}+{start:09}", file.base64[start : start + _PART]
                await self._database.write(partial(_store_packed, id=id, packed={name: text}))
                await asyncio.sleep(_PAUSE_SECONDS if len(text) == _PART else 0)

    def deliver(self, parsed: Parsed, folder: str, authserv_id: str = "") -> str:
        """A mail arrives, or a colleague's copy is filed. It is in no export. Gives its id."""
        message = reader.read_message(parsed, str(uuid.uuid4()), folder, timestamp(), authserv_id)
        files = {file.section: file for file in reading.files(parsed)}
        contents = {each.id: files[each.id].content() for each in message.attachments}

        def job(transaction: Transaction) -> str:
            _store_apart(transaction, message)
            _store_files(transaction, message.id, contents)
            _index_of(transaction).add(transaction, [Arrival(message, next(_POSITIONS))])
            return message.id

        return self._database.write_now(job)

    async def investigate(self, ticket_id: str) -> None:
        """A simulated change is never left in doubt."""

    async def close(self) -> None:
        """Only the database is open, and that is the connector's."""

    def _index(self, transaction: Transaction) -> Index:
        return _index_of(transaction)

    async def _content(self, row: Row, attachment: Attachment) -> bytes:
        sql = "SELECT * FROM simulated_files WHERE id = ? AND (attachment = ? OR attachment LIKE ?)"
        wanted = row["id"], attachment.id, f"{attachment.id}+%"
        if parts := await self._database.read(lambda tx: tx.rows(sql, *wanted)):
            parts.sort(key=lambda part: part["attachment"])
            return base64.b64decode("".join(part["base64"] for part in parts))
        raise checked.unknown_message(row["id"])


def read_mail_file(path: Path) -> Parsed:
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise Refused(f"{path} has over {LARGEST_FILE // 10**6} MB. Choose a smaller mail.")
        parsed = reading.parse(path.read_bytes().lstrip())
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}.") from None
    if "From" not in parsed:
        raise Refused(f"{path} has no From header. Give a mail that was saved as an .eml file.")
    return parsed


def _company(transaction: Transaction) -> Address:
    load = transaction.row("SELECT name, email FROM simulation_load")
    return packages.company(**load) if load else _OFFICE


def _index_of(transaction: Transaction) -> Index:
    return Index("", _company(transaction).email)


def _not_indexed(transaction: Transaction) -> list[Row]:
    """What an earlier release, or the original connector, has stored."""
    indexed = "SELECT 1 FROM mail_index WHERE mail_index.id = messages.id AND mailbox = ''"
    unknown = f"SELECT rowid, messages.* FROM messages WHERE NOT EXISTS ({indexed})"
    unknown += " AND id NOT IN (SELECT id FROM blanked)"
    return transaction.rows(f"{unknown} ORDER BY received_at, messages.rowid")


def _index_older_rows(transaction: Transaction) -> None:
    arrivals = []
    for row in _not_indexed(transaction):
        message = Message.from_row(row)
        if message.folder == "inbox":
            message = replace(message, kind=kind_of(_headers(message.sender, message.subject)))
        arrivals.append(Arrival(message, row["rowid"], row["receipt_id"]))
    _index_of(transaction).add(transaction, arrivals)


def _store_apart(transaction: Transaction, message: Message) -> None:
    """For what is neither a case's request nor the agent's mail, which `messages` is for."""
    transaction.insert("mail_texts", {"id": message.id, "mailbox": "", "body": message.body})


def _store_files(transaction: Transaction, id: str, contents: Mapping[str, bytes]) -> None:
    _store_packed(transaction, id, {a: base64.b64encode(b).decode() for a, b in contents.items()})


def _store_packed(transaction: Transaction, id: str, packed: Mapping[str, str]) -> None:
    rows = [{"id": id, "attachment": name, "base64": text} for name, text in packed.items()]
    transaction.insert_all("simulated_files", rows)


def _send(
    finisher: Finisher, transaction: Transaction, arguments: Arguments, permit: Permit, id: str = ""
) -> Effect:
    """`id` is the one under which its files have been stored."""
    draft, company = checked.draft(arguments), _company(transaction)
    index = Index("", company.email)
    if draft.in_reply_to is not None and not index.row(transaction, draft.in_reply_to):
        raise checked.unknown_original(draft.in_reply_to)
    message = replace(draft.sent_by(company), id=id) if id else draft.sent_by(company)
    ending = finisher.ending(transaction, index, [*draft.to, *draft.cc], draft.in_reply_to)
    finishing.record(transaction, message.id, ending, draft.files)
    return _store_sent(transaction, index, message, permit)


def _hand_over(
    finisher: Finisher, transaction: Transaction, arguments: Arguments, permit: Permit
) -> Effect:
    asked, index = checked.hand_over(arguments), _index_of(transaction)
    (original,) = reads.whole(transaction, index, [filing.received(transaction, index, asked.id)])
    filing.record(transaction, _LEDGER, permit, asked._asdict())
    forward = filing.forward_of(original, asked, _company(transaction))
    finishing.record(transaction, forward.id, Ending(finisher.signature), ())
    return _store_sent(transaction, index, forward, permit)


def _store_sent(transaction: Transaction, index: Index, message: Message, permit: Permit) -> Effect:
    message_id = f"<{permit.ticket_id or message.id}@{index.own_address.partition('@')[2]}>"
    message = replace(message, links=message.links._replace(message_id=message_id))
    transaction.insert("messages", message.row() | {"receipt_id": permit.ticket_id})
    arrival = Arrival(message, next(_POSITIONS), permit.ticket_id or message.id)
    sent = index.add_own(transaction, arrival)
    return Effect(sent.id, sent.subject, sent.in_full())


def _close(transaction: Transaction, arguments: Arguments, permit: Permit) -> Effect:
    return filing.close(transaction, _index_of(transaction), _LEDGER, permit, arguments)


def _load(transaction: Transaction, arguments: Arguments, permit: Permit) -> Effect:
    if transaction.row("SELECT 1 FROM simulation_load UNION ALL SELECT 1 FROM messages LIMIT 1"):
        raise Refused(
            "Test data is already loaded, and a simulation can only be created, never changed. "
            "Use clear_simulation first."
        )
    package = packages.parse(arguments.get("package"))
    company = packages.company(package.name, package.email)
    now, cases = datetime.now(UTC), package.cases
    arrivals, inbox = [], []
    for position, case in enumerate(cases):
        arrived = now - timedelta(seconds=(len(cases) - position) * 3600 / (len(cases) + 1))
        thread = list(_thread(case, company, arrived.replace(microsecond=0)))
        for message, letter in zip(thread, case.letters, strict=True):
            contents = zip(message.attachments, letter.files, strict=True)
            _store_files(transaction, message.id, {a.id: file.content for a, file in contents})
            arrivals.append(Arrival(message, next(_POSITIONS)))
        for message in thread[:-1]:
            _store_apart(transaction, message)
        inbox.append(thread[-1].row() | {"case_id": case.id})
    transaction.insert_all("messages", inbox)
    Index("", company.email).add(transaction, arrivals)
    _store_for_the_report(transaction, cases)
    result = {"name": package.name, "cases_loaded": len(cases), "package_sha256": package.sha256}
    load = {"id": "default", "loaded_at": timestamp(now), "email": package.email}
    transaction.insert("simulation_load", result | load)
    return Effect(package.sha256, f"{package.name}: {len(cases)} cases loaded", result)


def _thread(case: Case, company: Address, arrived: datetime) -> Iterator[Message]:
    """The request comes at `arrived`, and each earlier message ten minutes before the next."""
    request, previous = case.letters[-1], None
    references: list[str] = []
    customer = request.reply_to or request.sender
    for position, letter in enumerate(case.letters, 1 - len(case.letters)):
        id, at = str(uuid.uuid4()), timestamp(arrived + timedelta(minutes=10 * position))
        is_ours = letter is not request and _is_from(letter, company)
        attachments = [
            Attachment(str(number), file.filename, file.content_type, len(file.content))
            for number, file in enumerate(letter.files, 2)
        ]
        yield Message(
            id,
            "sent" if is_ours else "inbox",
            letter.sender,
            [customer.email if is_ours else letter.to or company.email],
            [],
            letter.subject,
            reader.with_note(letter.body, attachments),
            at,
            previous,
            kind=letter.kind or kind_of(_headers(letter.sender, letter.subject)),
            reply_to=letter.reply_to,
            sender_check=letter.sender_check,
            attachments=attachments,
            links=Links(message_id := f"<{id}@mail.invalid>", list(references)),
        )
        references.append(message_id)
        previous = id


def _is_from(letter: Letter, company: Address) -> bool:
    domains = {each.email.lower().rpartition("@")[2] for each in (letter.sender, company)}
    return len(domains) == 1 and letter.reply_to is None


def _headers(sender: Address, subject: str) -> Parsed:
    headers = Parsed()
    headers["From"], headers["Subject"] = f"<{sender.email}>", subject[:200]
    return headers


def _store_for_the_report(transaction: Transaction, cases: Sequence[Case]) -> None:
    tables: dict[str, list[Row]] = {
        "reference_replies": [
            {"case_id": case.id, "subject": case.reply_subject, "body": case.reply_body}
            for case in cases
            if case.reply_body
        ],
        "case_notes": [{"case_id": case.id, "notes": case.notes} for case in cases if case.notes],
        "case_details": [
            {"case_id": case.id, "expect": case.expect, "reply_to": to.email if to else None}
            for case in cases
            if (to := case.letters[-1].reply_to) or case.expect != "reply"
        ],
    }
    for table, rows in tables.items():
        transaction.run(f"DELETE FROM {table}")  # the original connector's clear leaves ours
        transaction.insert_all(table, rows)


def _clear(transaction: Transaction, arguments: Arguments, permit: Permit) -> Effect:
    transaction.engine.drop_backup()
    trial = "SELECT id FROM messages UNION SELECT id FROM filings WHERE mode = 'simulation'"
    for table in ("blanked", "finishings"):
        transaction.run(f"DELETE FROM {table} WHERE id IN ({trial})")
    deleted = {table: transaction.run(f"DELETE FROM {table}") for table in _CLEARED}
    for table in ("case_notes", "case_details", "simulated_files"):
        transaction.run(f"DELETE FROM {table}")
    for table in ("mail_index", "mail_texts"):
        transaction.run(f"DELETE FROM {table} WHERE mailbox = ''")
    transaction.run("DELETE FROM filings WHERE mode = 'simulation'")
    record = {"at": timestamp(), "receipt_id": permit.ticket_id, "deleted": compact(deleted)}
    transaction.insert("clears", record)
    return Effect(None, "cleared", {"cleared": True, "deleted": deleted})
