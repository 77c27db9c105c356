"""The working tools on a real mailbox."""

import asyncio
import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from email_connector import arguments as checked
from email_connector import filing, finishing
from email_connector.arguments import Arguments
from email_connector.customers import Customer
from email_connector.database import Database
from email_connector.engines import Row, Transaction
from email_connector.errors import Refused, TextExpired, TryLater, Uncertain
from email_connector.finishing import Finisher
from email_connector.index import CLOCK_SLACK, Index
from email_connector.ledger import SENDING_TOOLS, Effect, Permit
from email_connector.live import downloads, erased, outbox
from email_connector.live.account import Account
from email_connector.live.failures import ServerFailure
from email_connector.live.health import ServerHealth
from email_connector.live.imap import Session, Sessions
from email_connector.live.mirror import Mirror
from email_connector.live.sending import PATIENCE_SECONDS, Sender
from email_connector.live.smtp import Submission
from email_connector.mail import reading
from email_connector.mailboxes import BOUNCE_DAYS, IndexedMailbox, Reading
from email_connector.messages import Attachment, timestamp

T = TypeVar("T")

COPY_SECONDS = 30
"""A read that needs more mail than can be copied in this time is asked to come again."""
ERASURE_SECONDS = 10
"""How long an erasure copies the customer's mail. The next one goes on where it stopped."""


class LiveMailbox(IndexedMailbox):
    """Mail that this connector sent keeps the id that `send_message` gave it, copy or no copy."""

    poll_seconds = 2

    def __init__(
        self, account: Account, database: Database, finisher: Finisher | None = None
    ) -> None:
        super().__init__(database, finisher)
        self.name = f"{account.imap}/{account.imap.path} {account.smtp} {account.sender.email}"
        inbox = f"{account.imap.user}\n{account.imap.host}\n{account.imap.path}"
        self._own = Index(hashlib.sha256(inbox.encode()).hexdigest()[:16], account.sender.email)
        self._imap = Sessions(account)
        self._mirror = Mirror(database, self._own, account.authserv_id)
        self._sender = Sender(account, database, self._imap, self._own, self._row, self.ending)
        self._turn = asyncio.Lock()
        self._looked_at = -math.inf
        self._failure: tuple[float, TryLater] | None = None

        def try_smtp(sign_in: bool) -> None:
            with closing(Submission(account)) as submission:
                submission.open(sign_in=sign_in)

        self._servers = {
            "read": ServerHealth(lambda _: self._imap.run_now(lambda imap: imap.open("inbox"))),
            "change": ServerHealth(try_smtp),
        }

    @property
    def index(self) -> Index:
        return self._own

    async def get_message(self, id: str, oldest: str = "") -> dict[str, Any] | None:
        """What this connector sent can be read without the server."""

        def own(transaction: Transaction) -> dict[str, Any] | None:
            sent = outbox.sent_message(transaction, self._own, id)
            if sent is None or sent.received_at < oldest:
                return None
            return finishing.as_it_went(transaction, sent.in_full(), oldest)

        return await self._database.read(own) or await super().get_message(id, oldest)

    async def change(self, permit: Permit, arguments: Arguments) -> dict[str, Any]:
        if permit.tool in SENDING_TOOLS:
            with self._noting_failures("read", "change"):  # a reply needs both servers
                sent = await self._sender.send(permit, arguments)
            if permit.tool == "hand_over":
                await self._show_colleagues()
            return sent.in_full()
        try:
            if permit.tool != "close_message":
                raise Refused(f"{permit.tool} is refused in live mode: this mailbox is real.")
            await self._row(checked.message_id(arguments))
        except Refused as refusal:
            why = refusal
            await self._database.write(lambda tx: outbox.LEDGER.refuse(tx, permit, why))
            raise

        def close(tx: Transaction) -> Effect | Exception:
            ledger = outbox.LEDGER
            return ledger.act(
                tx, permit, lambda: filing.close(tx, self._own, ledger, permit, arguments)
            )

        effect: Effect = await self._database.write(close)
        await self._show_colleagues()
        return effect.result

    async def take_back(self, ticket_id: str) -> bool:
        found = await super().take_back(ticket_id)
        await self._show_colleagues()
        return found

    async def undelivered(self) -> list[str]:
        """A bounce has to be noticed also while no agent is reading."""
        since = timestamp(datetime.now(UTC) - timedelta(BOUNCE_DAYS))
        if first := await self._read(lambda tx, index: outbox.first_sent(tx, index, since)):
            await self._catch_up(first[:19], age=self.poll_seconds)
            await self._complete(lambda *_: (None, first[:19]))
        return await super().undelivered()

    async def copy_mail_of(self, customer: Customer) -> bool:
        """Only what is copied can be counted, and told from what the customer writes later."""
        since = timestamp(datetime.now(UTC) - 2 * CLOCK_SLACK)
        found: dict[str, None] = {}

        def search(imap: Session) -> None:
            found.update(dict.fromkeys(erased.on_the_server(imap, customer)))

        def lacking(transaction: Transaction, index: Index) -> list[str]:
            rows = index.rows(transaction, "location, folder, reader", "location", found)
            # An inbox row with no reader stands for a message that the server would not give.
            copied = {row["location"] for row in rows if row["reader"] or row["folder"] == "sent"}
            return [location for location in found if location not in copied]

        try:
            async with asyncio.timeout(ERASURE_SECONDS):
                await self._catch_up(since)
                await self._complete(lambda *_: (None, since))
                await self._in_turn(search)
                for location in await self._read(lacking):
                    await self._in_turn(partial(self._mirror.copy_one, id=location))
                return not await self._read(lacking)
        except (Refused, TimeoutError):
            return False

    async def investigate(self, ticket_id: str) -> None:
        await self._sender.investigate(ticket_id)

    async def may_be_sending(self, ticket_id: str) -> bool:
        return await self._sender.may_be_sending(ticket_id)

    async def outages(self, *, afresh: bool) -> dict[str, str]:
        problems = await asyncio.gather(*(s.problem(afresh=afresh) for s in self._servers.values()))
        return {kind: said for kind, said in zip(self._servers, problems, strict=True) if said}

    def untried(self) -> list[str]:
        return [kind for kind, server in self._servers.items() if not server.tried]

    async def close(self) -> None:
        await self._sender.finish()
        self._imap.close()

    def _index(self, transaction: Transaction) -> Index:
        return self._own

    async def _read(self, job: Reading[T]) -> T:
        """Text that has expired is fetched again, as far as the job needs it."""

        def trying(transaction: Transaction) -> T | Exception:
            try:
                return job(transaction, self._own)
            except TextExpired as expired:
                return expired

        deadline = monotonic() + COPY_SECONDS
        while True:
            try:
                return await self._database.read(trying)
            except TextExpired as expired:
                if monotonic() > deadline:
                    raise
                await self._in_turn(partial(self._mirror.recall, ids=expired.ids))

    async def _catch_up(self, since: str, *, age: float = 0, with_sent: bool = False) -> None:
        asked = monotonic() - age

        def look(imap: Session) -> None:
            """Those who ask together share one look."""
            if self._looked_at < asked or not self._mirror.reaches(since):
                began = monotonic()
                self._mirror.look(imap, since)
                self._looked_at = began

        if self._looked_at < asked or not self._mirror.reaches(since):
            await self._in_turn(look)
        if with_sent and self._mirror.lacks_sent:
            raise ServerFailure(str(self._mirror.lacks_sent))

    async def _fetch(self, id: str) -> None:
        def copy(imap: Session) -> None:
            self._mirror.copy_more(imap)  # it is most likely new, and so is what it answers
            self._mirror.copy_one(imap, id)

        await self._in_turn(copy)

    async def _complete(self, job: Reading[tuple[T, str]]) -> T:
        deadline = monotonic() + COPY_SECONDS
        while True:
            frontier = self._mirror.frontier
            answer, reaches = await self._read(job)
            if not frontier or frontier < reaches:
                return answer
            if monotonic() > deadline:
                raise TryLater(
                    f"The mailbox is still being read: up to {self._mirror.left} messages are "
                    "left. Make the call again."
                )
            await self._in_turn(self._mirror.copy_more)

    async def _content(self, row: Row, attachment: Attachment) -> bytes:
        def job(imap: Session) -> bytes:
            if place := imap.locate(row["location"] or ""):
                (listed,) = downloads.listed(imap, [place[1]])
                parsed = downloads.one(imap, listed, [attachment.id])
                for file in () if parsed is None else reading.files(parsed):
                    if file.section == attachment.id and reading.WHOLE_SIZE not in file.part:
                        return file.content()
            raise TryLater("The mail server did not give this attachment. Try again later.")

        with self._noting_failures("read"):
            return await self._imap.run(job)

    async def _in_turn(self, job: Callable[[Session], None]) -> None:
        """One at a time, so that waiting takes no connection. A failure fails all who waited."""
        asked = monotonic()
        async with self._turn:
            if self._failure and self._failure[0] > asked:
                raise type(self._failure[1])(str(self._failure[1]))
            try:
                with self._noting_failures("read"):
                    await self._imap.run(job)
            except ServerFailure as failure:
                self._failure = monotonic(), failure
                raise
            except Uncertain:  # only the copy is in doubt, and the next look mends that
                raise TryLater("The mailbox's database is unavailable. Try later.") from None

    async def _show_colleagues(self) -> None:
        """The change is made and recorded. Flags that cannot be set now stay due."""
        with suppress(Refused, TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._catch_up(timestamp())

    @contextmanager
    def _noting_failures(self, *kinds: str) -> Iterator[None]:
        try:
            yield
        except ServerFailure:
            for kind in kinds:
                self._servers[kind].doubt()
            raise
