"""The working tools on a real mailbox."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from email_connector.arguments import Arguments, Query
from email_connector.database import Database
from email_connector.errors import Refused, Uncertain
from email_connector.ledger import Permit
from email_connector.live import composing, fetching, listing, outbox
from email_connector.live.account import Account
from email_connector.live.failures import ServerFailure
from email_connector.live.fetching import Stored
from email_connector.live.health import ServerHealth
from email_connector.live.imap import NoSuchFolder, Session, Sessions
from email_connector.live.sending import Sender
from email_connector.live.smtp import Submission
from email_connector.messages import Message

ORIGINALS_SEARCHED = 1000


class LiveMailbox:
    """Mail that this connector sent keeps the id that `send_message` gave it, copy or no copy."""

    def __init__(self, account: Account, database: Database) -> None:
        self.name = f"{account.imap}/{account.imap.path} {account.smtp} {account.sender.email}"
        self._database = database
        self._imap = Sessions(account)
        self._replies = listing.SentReplies()
        self._sender = Sender(account, database, self._imap)

        def try_smtp(sign_in: bool) -> None:
            with closing(Submission(account)) as submission:
                submission.open(sign_in=sign_in)

        self._servers = {
            "read": ServerHealth(lambda _: self._imap.run_now(lambda imap: imap.open("inbox"))),
            "change": ServerHealth(try_smtp),
        }

    async def list_messages(self, query: Query) -> list[dict[str, Any]]:
        def answered_here(ids: list[str]) -> set[str]:
            return self._database.read_now(lambda tx: outbox.answered(tx, ids))

        def job(imap: Session) -> tuple[list[Stored], list[Message]]:
            folder, uids = listing.page(imap, query, self._replies, answered_here)
            found = fetching.messages(imap, folder, uids, whole=False)
            return found, self._as_known(found)

        with self._noting_failures("read"):
            found, messages = await self._imap.run(job)
        await self._keep_threads(found)
        return [message.in_brief() for message in messages]

    async def get_message(self, id: str) -> dict[str, Any] | None:
        def job(imap: Session) -> Stored | None:
            place = imap.locate(id)
            for stored in (
                fetching.messages(imap, place[0], [place[1]], whole=True) if place else ()
            ):
                original = self._original(imap, stored)
                return replace(stored, message=replace(stored.message, in_reply_to=original))
            return None

        if own := await self._database.read(lambda tx: outbox.sent(tx, id)):
            return Message.from_row(own).in_full()
        with self._noting_failures("read"):
            found = await self._imap.run(job)
        await self._keep_threads([found] if found else [])
        return found.message.in_full() if found else None

    async def change(self, permit: Permit, arguments: Arguments) -> dict[str, Any]:
        if permit.tool != "send_message":
            refusal = Refused(f"{permit.tool} is refused in live mode: this mailbox is real.")
            await self._database.write(lambda tx: outbox.LEDGER.refuse(tx, permit, refusal))
            raise refusal
        with self._noting_failures("read", "change"):  # a reply needs both servers
            return (await self._sender.send(permit, arguments)).in_full()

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

    @contextmanager
    def _noting_failures(self, *kinds: str) -> Iterator[None]:
        try:
            yield
        except ServerFailure:
            for kind in kinds:
                self._servers[kind].doubt()
            raise

    async def _keep_threads(self, found: Sequence[Stored]) -> None:
        """A read does not fail over this. A later reply would be refused, with the reason."""
        threads = {each.message.id: each.thread for each in found}
        with suppress(Refused, Uncertain):
            if new := await self._database.read(
                lambda tx: outbox.without_thread(tx, list(threads))
            ):
                unknown = {id: threads[id] for id in new}
                await self._database.write(lambda tx: outbox.keep_threads(tx, unknown))

    def _as_known(self, found: list[Stored]) -> list[Message]:
        # Anyone can write that header in mail to the inbox.
        tickets = [each.ticket_id if each.message.folder == "sent" else "" for each in found]
        claimed = list(filter(None, tickets))
        own = self._database.read_now(lambda tx: outbox.by_ticket(tx, claimed)) if claimed else {}
        return [own.get(ticket, each.message) for ticket, each in zip(tickets, found, strict=True)]

    def _original(self, imap: Session, reply: Stored) -> str | None:
        """The id of the message that `reply` answers, if that is among the newer ones."""
        if not reply.answers or not composing.is_message_id(reply.answers):
            return None
        for kind in ("sent", "inbox") if reply.message.folder == "inbox" else ("inbox", "sent"):
            try:
                folder = imap.open(kind)
            except NoSuchFolder:
                continue
            uids = imap.with_header(folder, "Message-ID", reply.answers, ORIGINALS_SEARCHED)[:1]
            for message in self._as_known(fetching.messages(imap, folder, uids, whole=False)):
                return message.id
        return None
