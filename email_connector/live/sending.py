"""One real send, at most once, and what follows it in the mailbox."""

import asyncio
import base64
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from imapclient import ANSWERED, SEEN

from email_connector import arguments as checked
from email_connector import filing, finishing, reads
from email_connector.arguments import Arguments
from email_connector.database import Database
from email_connector.details import message_in
from email_connector.engines import Row, Transaction
from email_connector.errors import Refused, TryLater, Uncertain
from email_connector.files import File
from email_connector.finishing import Ending
from email_connector.index import Arrival, Index
from email_connector.ledger import Permit
from email_connector.live import composing, downloads, outbox
from email_connector.live.account import Account
from email_connector.live.composing import Outgoing
from email_connector.live.failures import ServerFailure
from email_connector.live.imap import Session, Sessions
from email_connector.live.mirror import Mirror
from email_connector.live.smtp import ACCEPT_SECONDS, Submission
from email_connector.mail import reader, reading
from email_connector.mail.reader import TICKET_HEADER
from email_connector.mail.threads import Role, recipients_of
from email_connector.messages import Attachment, Message

T = TypeVar("T")

SMTP_CONNECTIONS = 3
PATIENCE_SECONDS = 3
"""How long an answer waits for work that can as well end after it."""

HAND_OVER_SECONDS = 60
"""From spending a ticket to the message's last line. A process that is later gives the send up."""
LONGEST_SEND_SECONDS = HAND_OVER_SECONDS + ACCEPT_SECONDS
LARGEST_FORWARD = 25_000_000

log = logging.getLogger(__name__)


class _Ready(NamedTuple):
    message: Message
    outgoing: Outgoing


class Sender:
    def __init__(
        self,
        account: Account,
        database: Database,
        imap: Sessions,
        index: Index | None = None,
        known: Callable[[str], Awaitable[Row | None]] | None = None,
        ending: Callable[[Sequence[str], str | None], Awaitable[Ending]] | None = None,
    ) -> None:
        """`known` gives a message's row in the `index`, after a look at the server.

        `ending` gives what goes under a mail, from its recipients and what it answers.
        """
        self._ending = ending
        self._account = account
        self._database = database
        self._imap = imap
        self._index = index or Index(str(account.imap), account.sender.email)
        self._known = known or self._copied
        self._turn = asyncio.Semaphore(SMTP_CONNECTIONS)
        self._running: dict[asyncio.Task[Any], str] = {}
        self._ended_in_doubt: set[str] = set()

    async def send(self, permit: Permit, arguments: Arguments) -> Message:
        """It goes on if the caller leaves: stopping half-way would only leave a doubt."""
        ticket_id = str(permit.ticket_id)
        return await asyncio.shield(self._start(ticket_id, self._send(permit, arguments)))

    async def investigate(self, ticket_id: str) -> None:
        """A copy in Sent proves a send. Its absence proves nothing."""
        if running := [task for task, id in self._running.items() if id == ticket_id]:
            await asyncio.wait(running, timeout=PATIENCE_SECONDS)
            return
        row = await self._database.read(lambda tx: outbox.under_ticket(tx, ticket_id))
        if row is None:
            return
        message, index = await self._as_indexed(row), self._index
        if row["state"] == "unknown":
            if not await self._imap.run(lambda imap: _has_copy(imap, ticket_id, message)):
                return
            await self._database.write(lambda tx: outbox.confirm(tx, ticket_id, message, index))
        if not message.to:  # its text is gone, so there is nothing to make a copy of
            return
        tidying = self._start(ticket_id, self._tidy_late(ticket_id, message))
        await asyncio.wait([tidying], timeout=PATIENCE_SECONDS)

    async def may_be_sending(self, ticket_id: str) -> bool:
        """Of another process's send, or one from before a restart, only the age is known."""
        if ticket_id in self._running.values():
            return True
        if ticket_id in self._ended_in_doubt:
            return False
        row = await self._database.read(lambda tx: outbox.under_ticket(tx, ticket_id))
        spent_at = datetime.fromisoformat(row["at"]).timestamp() if row else 0
        return time.time() < spent_at + LONGEST_SEND_SECONDS

    async def finish(self) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=10)

    def _start(self, ticket_id: str, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running[task] = ticket_id
        task.add_done_callback(self._running.pop)
        return task

    async def _send(self, permit: Permit, arguments: Arguments) -> Message:
        ticket_id = str(permit.ticket_id)
        has_to_wait = self._turn.locked()
        async with self._turn:
            if has_to_wait:  # or a queue of sends that were given up would make each new one late
                await self._database.write(lambda tx: outbox.LEDGER.refuse_if_spent(tx, permit))
            submission = Submission(self._account)
            try:
                try:
                    drafted = await self._drafted(permit, arguments)
                    ending, files = await self._ending_of(drafted), checked.files(arguments)
                    message, outgoing = await self._compose(ticket_id, drafted, ending, files)
                    await asyncio.to_thread(submission.open)
                    await asyncio.to_thread(submission.announce, outgoing)
                except Refused as refusal:
                    why = refusal
                    await self._database.write(lambda tx: outbox.LEDGER.refuse(tx, permit, why))
                    raise
                deadline = time.time() + HAND_OVER_SECONDS
                message = await self._commit_to(permit, message, ending, arguments)
                await self._submit(submission, permit, message, outgoing, deadline)
            finally:
                await asyncio.to_thread(submission.close)
        tidying = self._start(ticket_id, self._tidy(ticket_id, message, outgoing))
        await asyncio.wait([tidying], timeout=PATIENCE_SECONDS)
        return message

    async def _drafted(self, permit: Permit, arguments: Arguments) -> Message:
        if permit.tool != "hand_over":
            return checked.draft(arguments).sent_by(self._account.sender)
        asked, index = checked.hand_over(arguments), self._index
        await self._known(asked.id)

        def original(transaction: Transaction) -> Message | Exception:
            try:
                row = filing.received(transaction, index, asked.id)
            except Refused as refusal:
                return refusal
            return reads.whole(transaction, index, [row])[0]

        found: Message = await self._database.read(original)
        return filing.forward_of(found, asked, self._account.sender)

    async def _ending_of(self, message: Message) -> Ending:
        answers = None if message.links.is_hand_over else message.in_reply_to
        return await self._ending([*message.to, *message.cc], answers) if self._ending else Ending()

    async def _compose(
        self, ticket_id: str, message: Message, ending: Ending, given: Sequence[File] = ()
    ) -> _Ready:
        """A reply stays in its thread, also if a colleague has archived what it answers."""
        thread, files = [], []
        if (id := message.in_reply_to) is not None:
            if (row := await self._known(id)) is None:
                raise checked.unknown_original(id)
            answered = message_in(row).links
            thread = [*answered.references, answered.message_id]
            files = await self._files(row) if message.links.is_hand_over else []

        def compose() -> Outgoing:
            contents = (base64.b64decode(file.base64) for file in given)
            own = list(zip(message.attachments, contents, strict=True))
            finished = replace(message, body=ending.under(message.body))
            return composing.compose(finished, ticket_id, thread, files or own)

        outgoing = await asyncio.to_thread(compose)
        own_id = composing.message_id(ticket_id, message.sender)
        links = message.links._replace(message_id=own_id, references=list(filter(None, thread)))
        return _Ready(replace(message, links=links), outgoing)

    async def _files(self, row: Row) -> list[tuple[Attachment, bytes]]:
        def job(imap: Session) -> list[tuple[Attachment, bytes]] | Refused:
            place = imap.locate(row["location"] or "")
            size = downloads.listed(imap, [place[1]])[0].size if place else 0
            if LARGEST_FORWARD < size < downloads.UNKNOWN_SIZE:
                return Refused(
                    f"The message has over {LARGEST_FORWARD // 10**6} MB, which is too much to "
                    "forward. Write to the colleague with send_message, and name the message."
                )
            if (parsed := downloads.whole(imap, place[1]) if place else None) is None:
                return TryLater("The mail server did not give the message. Try again later.")
            return [(reader.attachment_of(each), each.content()) for each in reading.files(parsed)]

        needs_none = row["reader"] and not message_in(row).attachments
        files = [] if needs_none else await self._imap.run(job)
        if isinstance(files, Refused):
            raise files
        return files

    async def _commit_to(
        self, permit: Permit, message: Message, ending: Ending, arguments: Arguments
    ) -> Message:
        """From here on the mail counts as an answer, so that no one is invited to send it again."""

        def job(transaction: Transaction) -> Message | Exception:
            if spent := outbox.commit_to(transaction, permit, message):
                return spent
            finishing.record(transaction, message.id, ending, checked.files(arguments))
            if message.links.is_hand_over:
                asked = checked.hand_over(arguments)._asdict()
                filing.record(transaction, outbox.LEDGER, permit, asked)
            arrival = Arrival(message, time.time_ns(), permit.ticket_id, is_listed=False)
            return self._index.add_own(transaction, arrival)

        committed: Message = await self._database.write(job)
        return committed

    async def _as_indexed(self, own: Row) -> Message:
        row = await self._database.read(lambda tx: self._index.row(tx, own["id"]))
        message = Message.from_row(own)
        if row is None:
            return message
        indexed = message_in(row)
        return replace(message, reply_to=indexed.reply_to, links=indexed.links)

    async def _copied(self, id: str) -> Row | None:
        mirror = Mirror(self._database, self._index, self._account.authserv_id)
        await self._imap.run(lambda imap: mirror.copy_one(imap, id))
        return await self._database.read(lambda tx: self._index.row(tx, id))

    async def _submit(
        self,
        submission: Submission,
        permit: Permit,
        message: Message,
        outgoing: Outgoing,
        deadline: float,
    ) -> None:
        ticket_id, index = str(permit.ticket_id), self._index
        try:
            await asyncio.to_thread(submission.hand_over, outgoing, deadline)
        except Refused as refusal:
            why = refusal
            await self._database.write(lambda tx: outbox.withdraw(tx, permit, message, why, index))
            raise
        except Uncertain:
            self._ended_in_doubt.add(ticket_id)
            log.warning("The mail under ticket %s may or may not have been sent.", ticket_id)
            raise
        try:
            await self._database.write(lambda tx: outbox.confirm(tx, ticket_id, message, index))
        except (Refused, Uncertain):  # the mail is out, so this must not read as a failure
            log.error("The mail under ticket %s was sent, but is recorded as unknown.", ticket_id)

    async def _tidy_late(self, ticket_id: str, message: Message) -> None:
        """After a crash, colleagues must still see in the mailbox that this was answered."""
        outgoing = None
        with suppress(Refused):
            if not await self._imap.run(lambda imap: _has_copy(imap, ticket_id, message)):
                outgoing = await self._composed_again(ticket_id, message)
        await self._tidy(ticket_id, message, outgoing)

    async def _composed_again(self, ticket_id: str, message: Message) -> Outgoing:
        """The files that came with the call were not kept, so the copy only names them."""
        stored = await self._database.read(lambda tx: finishing.recorded(tx, [message.id]))
        ending, files = stored.get(message.id, finishing.Finished())
        named = (Attachment("", each["filename"], each["content_type"], 0) for each in files)
        copy = replace(message, body=reader.with_note(message.body, named))
        return (await self._compose(ticket_id, copy, ending)).outgoing

    async def _tidy(self, ticket_id: str, message: Message, outgoing: Outgoing | None) -> None:
        def file_copy(imap: Session) -> None:
            folder = imap.open("sent")
            if outgoing and not imap.with_header(folder, TICKET_HEADER, ticket_id, newest=100):
                imap.client.append(folder.name, outgoing.data, [SEEN])

        def flag_original(imap: Session) -> None:
            if place := imap.locate(str(message.in_reply_to), writable=True):
                imap.client.add_flags([place[1]], [ANSWERED], silent=True)

        chores = {}
        if outgoing and not self._account.server_files_sent:
            chores["no copy was put in Sent"] = file_copy
        if message.in_reply_to and await self._is_reply(message):
            chores["the original was not flagged as answered"] = flag_original
        for lack, chore in chores.items():
            try:
                await self._imap.run(chore)
            except ServerFailure:
                log.warning("The mail under ticket %s was sent, but %s.", ticket_id, lack)

    async def _is_reply(self, message: Message) -> bool:
        """A note to a colleague does not answer the message."""
        with suppress(Refused, Uncertain):
            row = await self._database.read(lambda tx: self._index.row(tx, message.id))
            if row is None or row["role"] == Role.REPLY:
                return row is None or not row["mark"]
            ours = "@" + self._index.own_address.rpartition("@")[2]
            leaves_the_company = any(not each.endswith(ours) for each in recipients_of(message))
            return row["role"] == Role.NOTE and leaves_the_company
        return False


def _has_copy(imap: Session, ticket_id: str, message: Message) -> bool:
    imap.open("sent")
    since = datetime.fromisoformat(message.received_at).date() - timedelta(days=2)
    # Some servers replace the Message-ID, and some search only the usual headers.
    by_id = ["HEADER", "Message-ID", composing.message_id(ticket_id, message.sender)]
    by_ticket = ["HEADER", TICKET_HEADER, ticket_id]
    return bool(imap.client.search(["SINCE", since, "UNDRAFT", "OR", *by_id, *by_ticket]))
