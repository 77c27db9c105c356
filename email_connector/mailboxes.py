"""The reading tools, which work alike on every mailbox that keeps an index."""

import asyncio
import mimetypes
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from email_connector import arguments as checked
from email_connector import files, filing, finishing, reads
from email_connector.arguments import Query, Span, echo
from email_connector.customers import Customer
from email_connector.database import Database
from email_connector.details import message_in
from email_connector.engines import Row, Transaction
from email_connector.errors import Refused
from email_connector.finishing import Ending, Finisher
from email_connector.index import Index
from email_connector.mail import attachments
from email_connector.messages import Attachment, timestamp
from email_connector.reads import Json

T = TypeVar("T")
Reading = Callable[[Transaction, Index], T]

ATTACHMENT_CHARACTERS = 20_000
BOUNCE_DAYS = 14
"""For this long after a mail went, a person is told if it comes back."""
_PDFS_AT_ONCE = 2


class Opened(NamedTuple):
    about: Json
    picture: bytes | None = None


class Received(NamedTuple):
    """A file of a message, to be sent on."""

    filename: str
    content_type: str
    content: bytes
    about: Json
    """Its message, and who has that."""


class IndexedMailbox(ABC):
    """`oldest` is where the caller's read window starts, or empty. Nothing older is shown."""

    poll_seconds: float

    def __init__(self, database: Database, finisher: Finisher | None = None) -> None:
        self._database, self.finisher = database, finisher or Finisher()
        self._readers = asyncio.Semaphore(_PDFS_AT_ONCE)

    @abstractmethod
    def _index(self, transaction: Transaction) -> Index: ...

    @abstractmethod
    async def _content(self, row: Row, attachment: Attachment) -> bytes: ...

    async def _catch_up(self, since: str, *, age: float = 0, with_sent: bool = False) -> None:
        """Learn what has changed. A look that began at most `age` seconds ago will do."""
        return

    async def _fetch(self, id: str) -> None:
        """Put one message in the index, if the mailbox has it."""
        return

    async def _complete(self, job: Reading[tuple[T, str]]) -> T:
        """The job gives its answer, and the place from which the index must lack nothing."""
        return (await self._read(job))[0]

    async def _read(self, job: Reading[T]) -> T:
        return await self._database.read(lambda tx: job(tx, self._index(tx)))

    async def list_messages(self, query: Query) -> list[dict[str, Any]]:
        deadline, age = monotonic() + query.wait_seconds, 0.0
        needs_sent = query.unanswered or query.folder == "sent"
        while True:
            await self._catch_up(max(query.since, query.oldest), age=age, with_sent=needs_sent)
            found = await self._complete(lambda tx, index: reads.page(tx, index, query))
            if found or (left := deadline - monotonic()) <= 0:
                return found
            await asyncio.sleep(age := min(left, self.poll_seconds))

    async def get_message(self, id: str, oldest: str = "") -> dict[str, Any] | None:
        row = await self._row(id)
        if row is None or not row["is_listed"]:
            return None

        def job(transaction: Transaction, index: Index) -> Json:
            message = reads.in_full(transaction, index, row)
            is_ours = row["folder"] == "sent"
            return finishing.as_it_went(transaction, message, oldest) if is_ours else message

        return _too_old(row, oldest) or await self._read(job)

    async def look_up(self, id: str, oldest: str) -> Json | None:
        """For the gateway, which holds a message to the read window itself."""
        if (row := await self._row(id)) is None:
            return None
        since = max(row["received_at"], oldest)
        await self._catch_up(since, age=self.poll_seconds)

        def job(transaction: Transaction, index: Index) -> tuple[Json | None, str]:
            now = index.row(transaction, id)
            return now and reads.for_the_gateway(transaction, index, now), since

        return await self._complete(job)

    async def get_thread(self, id: str, oldest: str, before: str | None) -> list[Json]:
        def job(transaction: Transaction, index: Index) -> tuple[list[Json], str]:
            row = index.row(transaction, id)  # its thread may change as older mail is read
            return reads.thread_of(transaction, index, row, oldest, before) if row else [], oldest

        if await self._row(id) is None:
            raise checked.unknown_message(id)
        await self._catch_up(oldest, age=self.poll_seconds)
        return await self._complete(job)

    async def get_attachment(self, id: str, wanted: str, oldest: str, span: Span) -> Opened:
        row = await self._row(id)
        if row is None or not row["is_listed"]:
            raise checked.unknown_message(id)
        if stub := _too_old(row, oldest):
            return Opened(stub)
        attachment = _attachment(row, wanted)
        format = attachments.require_openable(attachment)
        content = await self._content(row, attachment)
        attachment = attachment._replace(bytes=len(content))
        attachments.require_openable(attachment)
        about = attachment.shown(id) | {"content_type": attachments.media_type(attachment)}
        about |= {"id": id, "attachment": about["id"], "received_at": row["received_at"]}
        if format == "picture":
            return Opened(
                about | {"content_type": attachments.picture_type(attachment, content)}, content
            )
        text = await self.words_in(attachment, content)
        span = span._replace(max_characters=span.max_characters or ATTACHMENT_CHARACTERS)
        return Opened(reads.spanned(about | {"text": text}, "text", span))

    async def words_in(self, attachment: Attachment, content: bytes) -> str:
        async with self._readers:
            return await asyncio.to_thread(attachments.words_in, attachment, content)

    async def file_in_thread(self, wanted: str, answers: str) -> Received:
        """By its id or, if it is in the message that the mail `answers`, by its name."""
        holder, is_an_id, _ = wanted.rpartition("/")
        answered = await self._row(answers)
        row = await self._row(holder) if is_an_id else answered
        if not (
            answered and row and row["is_listed"] and row["thread_id"] == answered["thread_id"]
        ):
            raise Refused(
                "It is no attachment of the thread that the mail answers. Give the id of one."
            )
        attachment = _attachment(row, wanted)
        files.require_room(attachment.bytes)
        content, content_type = await self._content(row, attachment), attachment.content_type
        files.require_room(len(content))
        name = attachment.filename or f"attachment{mimetypes.guess_extension(content_type) or ''}"
        if content_type.startswith("message/"):  # only its words are at hand
            name, content_type = (
                f"{attachment.filename or 'message'}.txt",
                "text/plain; charset=utf-8",
            )
        elif attachment.charset and content_type.startswith("text/"):
            content_type += f"; charset={attachment.charset}"
        name = name if ".." in name else re.sub(r"[/\\]", "-", name)  # as in "Invoice 12/2026.pdf"
        if flaw := files.flaw_in(name):
            raise Refused(f"Its name {flaw}. Leave it out, or hand the message over.")
        (message,) = await self._read(lambda tx, index: reads.whole(tx, index, [row]))
        about = {
            "message": message.in_full() | {"body": ""},
            "people": finishing.people_on(message),
        }
        return Received(name, content_type, content, about)

    async def ending(self, recipients: Sequence[str], answers: str | None) -> Ending:
        """What a mail would get now."""
        if not (answers and self.finisher.quotes and await self._row(answers)):
            return Ending(self.finisher.signature)
        return await self._read(lambda tx, ix: self.finisher.ending(tx, ix, recipients, answers))

    async def take_back(self, ticket_id: str) -> bool:
        return await self._database.write(
            lambda tx: filing.take_back(tx, self._index(tx), ticket_id)
        )

    async def undelivered(self) -> list[str]:
        since = timestamp(datetime.now(UTC) - timedelta(BOUNCE_DAYS))
        return await self._read(lambda tx, index: reads.undelivered(tx, index, since))

    async def own_address(self) -> str:
        return await self._read(lambda _, index: index.own_address)

    async def copy_mail_of(self, customer: Customer) -> bool:
        """Before an erasure. Gives whether the index now has all of the customer's mail."""
        return True

    async def _row(self, id: str) -> Row | None:
        def job(transaction: Transaction, index: Index) -> Row | None:
            row = index.row(transaction, id)
            reads.require_text([row] if row else [])
            return row

        await self._catch_up(timestamp())
        if row := await self._read(job):
            return row
        await self._fetch(id)
        return await self._read(job)


def _too_old(row: Row, oldest: str) -> Json | None:
    """Only its date, by which the gateway then refuses the call in its own words."""
    is_old = row["received_at"] < oldest
    return {"id": row["id"], "received_at": row["received_at"]} if is_old else None


def _attachment(row: Row, wanted: str) -> Attachment:
    """By its id. Models also give its name."""
    listed, part = message_in(row).attachments, wanted.removeprefix(f"{row['id']}/")
    found = [a for a in listed if a.id == part] or [a for a in listed if a.filename == wanted]
    if len(found) != 1:
        ids = f"Its attachments have the ids {', '.join(a.shown(row['id'])['id'] for a in listed)}."
        raise Refused(f"Unknown attachment: {echo(wanted)}. {ids if listed else 'It has none.'}")
    return found[0]
