"""One real send, at most once, and what follows it in the mailbox."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

from imapclient import ANSWERED, SEEN

from email_connector import arguments as checked
from email_connector.arguments import Arguments
from email_connector.database import Database
from email_connector.errors import Refused, Uncertain
from email_connector.ledger import Permit
from email_connector.live import composing, fetching, outbox
from email_connector.live.account import Account
from email_connector.live.composing import TICKET_HEADER, Outgoing
from email_connector.live.failures import ServerFailure
from email_connector.live.imap import Session, Sessions
from email_connector.live.smtp import ACCEPT_SECONDS, Submission
from email_connector.messages import Message

T = TypeVar("T")

SMTP_CONNECTIONS = 3
PATIENCE_SECONDS = 3
"""How long an answer waits for work that can as well end after it."""

HAND_OVER_SECONDS = 60
"""From spending a ticket to the message's last line. A process that is later gives the send up."""
LONGEST_SEND_SECONDS = HAND_OVER_SECONDS + ACCEPT_SECONDS

log = logging.getLogger(__name__)


class Sender:
    def __init__(self, account: Account, database: Database, imap: Sessions) -> None:
        self._account = account
        self._database = database
        self._imap = imap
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
        message = Message.from_row(row)
        if row["state"] == "unknown":
            if not await self._imap.run(lambda imap: _has_copy(imap, ticket_id, message)):
                return
            await self._database.write(lambda tx: outbox.confirm(tx, ticket_id, message))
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
                    message = checked.draft(arguments).sent_by(self._account.sender)
                    outgoing = await self._compose(ticket_id, message)
                    await asyncio.to_thread(submission.open)
                    await asyncio.to_thread(submission.announce, outgoing)
                except Refused as refusal:
                    why = refusal
                    await self._database.write(lambda tx: outbox.LEDGER.refuse(tx, permit, why))
                    raise
                deadline = time.time() + HAND_OVER_SECONDS
                await self._database.write(lambda tx: outbox.commit_to(tx, permit, message))
                await self._hand_over(submission, permit, message, outgoing, deadline)
            finally:
                await asyncio.to_thread(submission.close)
        tidying = self._start(ticket_id, self._tidy(ticket_id, message, outgoing))
        await asyncio.wait([tidying], timeout=PATIENCE_SECONDS)
        return message

    async def _compose(self, ticket_id: str, message: Message) -> Outgoing:
        thread = [] if message.in_reply_to is None else await self._thread(message.in_reply_to)
        return await asyncio.to_thread(composing.compose, message, ticket_id, thread)

    async def _thread(self, id: str) -> list[str]:
        def job(imap: Session) -> list[str] | None:
            if (place := imap.locate(id)) is None:
                return None
            still_there = fetching.thread(imap, place[1])
            return still_there or self._database.read_now(lambda tx: outbox.kept_thread(tx, id))

        if own := await self._database.read(lambda tx: outbox.sent(tx, id)):
            return [composing.message_id(own["receipt_id"], Message.from_row(own).sender)]
        if (thread := await self._imap.run(job)) is None:
            raise checked.unknown_original(id)
        return thread

    async def _hand_over(
        self,
        submission: Submission,
        permit: Permit,
        message: Message,
        outgoing: Outgoing,
        deadline: float,
    ) -> None:
        ticket_id = str(permit.ticket_id)
        try:
            await asyncio.to_thread(submission.hand_over, outgoing, deadline)
        except Refused as refusal:
            why = refusal
            await self._database.write(lambda tx: outbox.withdraw(tx, permit, message, why))
            raise
        except Uncertain:
            self._ended_in_doubt.add(ticket_id)
            log.warning("The mail under ticket %s may or may not have been sent.", ticket_id)
            raise
        try:
            await self._database.write(lambda tx: outbox.confirm(tx, ticket_id, message))
        except (Refused, Uncertain):  # the mail is out, so this must not read as a failure
            log.error("The mail under ticket %s was sent, but is recorded as unknown.", ticket_id)

    async def _tidy_late(self, ticket_id: str, message: Message) -> None:
        """After a crash, colleagues must still see in the mailbox that this was answered."""
        outgoing = None
        with suppress(Refused):
            if not await self._imap.run(lambda imap: _has_copy(imap, ticket_id, message)):
                outgoing = await self._compose(ticket_id, message)
        await self._tidy(ticket_id, message, outgoing)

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
        if message.in_reply_to:
            chores["the original was not flagged as answered"] = flag_original
        for lack, chore in chores.items():
            try:
                await self._imap.run(chore)
            except ServerFailure:
                log.warning("The mail under ticket %s was sent, but %s.", ticket_id, lack)


def _has_copy(imap: Session, ticket_id: str, message: Message) -> bool:
    imap.open("sent")
    since = datetime.fromisoformat(message.received_at).date() - timedelta(days=2)
    # Some servers replace the Message-ID, and some search only the usual headers.
    by_id = ["HEADER", "Message-ID", composing.message_id(ticket_id, message.sender)]
    by_ticket = ["HEADER", TICKET_HEADER, ticket_id]
    return bool(imap.client.search(["SINCE", since, "UNDRAFT", "OR", *by_id, *by_ticket]))
