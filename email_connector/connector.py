"""What the connector answers, whichever transport asks and whichever mailbox is behind it."""

import asyncio
import base64
import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, runtime_checkable

from pydantic_core import to_json

from email_connector import arguments as checked
from email_connector import erasing, fetching, files, reads, tickets
from email_connector.arguments import Arguments, Query, echo
from email_connector.database import Database
from email_connector.engines import Transaction
from email_connector.errors import Refused, SetupError, TryLater, Uncertain
from email_connector.files import Documents
from email_connector.finishing import Finisher
from email_connector.ledger import SENDING_TOOLS, Ledger, Permit
from email_connector.mailboxes import IndexedMailbox, Opened
from email_connector.settings import Mode, Settings
from email_connector.simulator import Simulator
from email_connector.tickets import Issuers
from email_connector.tools import TOOLS, tools_with

Result = dict[str, Any]
"""In MCP's wire form."""

RETRY_SECONDS = 5
_LONG_BODY = 16_384
_LONGEST_TICKET_ID = 200
_MOST_LEFT_OUT = 20_000
_NAMES = {tool["name"] for tool in TOOLS}
_READS = {tool["name"] for tool in TOOLS if tool.get("annotations", {}).get("readOnlyHint")}


class Mailbox(Protocol):
    name: str
    """Tells this mailbox from another that uses the same database."""

    async def list_messages(self, query: Query) -> list[dict[str, Any]]: ...

    async def get_message(self, id: str) -> dict[str, Any] | None: ...

    async def change(self, permit: Permit, arguments: Arguments) -> dict[str, Any]:
        """Spend the ticket and act, or record the refusal and raise it."""

    async def investigate(self, ticket_id: str) -> None:
        """Learn what became of a change that was cut short, and finish what it left undone."""

    async def close(self) -> None: ...


@runtime_checkable
class OnServers(Protocol):
    """What a mailbox also has if it works with mail servers, which can fail or be slow."""

    async def may_be_sending(self, ticket_id: str) -> bool:
        """For a ticket that is spent and in doubt: whether any process may still be at work."""

    async def outages(self, *, afresh: bool) -> dict[str, str]:
        """Why no "read" or no "change" can succeed now. Only `afresh` waits for the servers."""

    def untried(self) -> list[str]:
        """Of "read" and "change", those whose server has not been tried since the start."""


class Connector:
    def __init__(
        self,
        mode: Mode,
        database: Database,
        mailbox: Mailbox | None,
        issuers: Issuers | None,
        address: str = "",
        documents: Documents | None = None,
    ) -> None:
        self._documents = documents or Documents()
        self.mode, self._address = mode, address
        self._database = database
        self._mailbox = mailbox
        self._servers = mailbox if isinstance(mailbox, OnServers) else None
        self._indexed = mailbox if isinstance(mailbox, IndexedMailbox) else None
        self._tools = tools_with(self._indexed.finisher.advice if self._indexed else "")
        self._issuers = issuers
        self._ledger = Ledger(mode)
        self._stop_retention: Callable[[], None] | None = None
        # The database is part of the name: another one would not know which tickets are spent.
        name = f"{database.identity} {mode} {mailbox.name if mailbox else ''}"
        self.target = hashlib.sha256(name.encode()).hexdigest()[:32]

    @classmethod
    def open(cls, environment: Mapping[str, str]) -> "Connector":
        settings = Settings.read(environment)
        connector = cls._with_mailbox(settings, environment)
        if settings.retention_days:
            connector._start_retention(settings.retention_days)
        return connector

    @classmethod
    def _with_mailbox(cls, settings: Settings, environment: Mapping[str, str]) -> "Connector":
        issuers = Issuers(settings.trusted_issuers) if settings.trusted_issuers else None
        finisher = Finisher.read(environment)
        own = settings.address, Documents(environment.get("EMAIL_DOCUMENTS_DIR", "").strip())
        if settings.mode == "simulation":
            database = Database.open(settings, create=True)
            return cls("simulation", database, Simulator(database, finisher), issuers, *own)
        if not settings.names_a_mailbox:
            return cls("live", Database.open(settings, create=True), None, issuers)
        if issuers is None:
            raise SetupError(
                "Live mode sends real mail, so it needs HAP_TRUSTED_ISSUERS: the gateway's "
                "did:key, or @ and the path of its issuers.txt."
            )
        from email_connector.live.account import Account
        from email_connector.live.mailbox import LiveMailbox

        account = Account.read(environment)
        database = Database.open(settings, create=True)
        return cls("live", database, LiveMailbox(account, database, finisher), issuers, *own)

    def _start_retention(self, days: float) -> None:
        """In simulation mode too, since the database may hold live mail from before."""
        from email_connector.live.mailbox import LiveMailbox
        from email_connector.live.retention import Retention

        index = self._mailbox.index if isinstance(self._mailbox, LiveMailbox) else None
        self._stop_retention = Retention(self._database, days, index).close

    async def close(self) -> None:
        if self._stop_retention:
            await asyncio.to_thread(self._stop_retention)
        if self._mailbox:
            await self._mailbox.close()
        self._database.close()

    def list_tools(self) -> Result:
        named = {"address": self._address} if self._address else {}
        return {
            "tools": self._tools,
            "_meta": {"hap": {"mode": self.mode, "target": self.target} | named},
        }

    async def list_tools_and_health(self) -> Result:
        listed, outages = self.list_tools(), await self.outages()
        health = {"outages": outages, "untried": self._servers and self._servers.untried()}
        listed["_meta"]["hap"] |= {key: value for key, value in health.items() if value}
        return listed

    async def outages(self, *, afresh: bool = False) -> dict[str, str]:
        return await self._servers.outages(afresh=afresh) if self._servers else {}

    async def call_tool(self, tool: str, arguments: Arguments, hap: object = None) -> Result:
        """`hap` is the request's `_meta.hap`."""
        try:
            return _result(await self._call(tool, arguments, hap if isinstance(hap, dict) else {}))
        except TryLater as refusal:
            later = {"isError": True, "_meta": {"hap": {"retry_after": RETRY_SECONDS}}}
            return _result({"error": str(refusal)}) | later
        except Refused as refusal:
            return _result({"error": str(refusal)}) | {"isError": True}
        except Uncertain as doubt:
            unknown = {"isError": True, "_meta": {"hap": {"outcome": "unknown"}}}
            return _result({"error": str(doubt)}) | unknown

    async def settle(self, ticket: object, target: object) -> Result:
        """Say what became of a ticket. One that is unspent is voided, so the answer stays true.

        Raises Refused for a ticket that is not authentic.
        """
        signed, ticket_id = self._presented(ticket, "hap/settle")
        is_here = self._is_meant(target, ticket_id if signed else None)

        def job(transaction: Transaction) -> Result:
            state = self._ledger.state(transaction, ticket_id)
            if state == "executed":
                result = self._ledger.result(transaction, ticket_id)
                return {"outcome": state, "result": _result(result)}
            if state is None and is_here:
                self._ledger.spend(transaction, Permit(None, ticket_id, signed), "void")
                return {"outcome": "void"}
            # Another mailbox may have spent a ticket that this one has never seen, or has refused.
            return {"outcome": state if state and is_here else "unknown"}

        try:
            answer = await self._database.write(job)
            if answer["outcome"] != "void" and self._mailbox and is_here:
                await self._mailbox.investigate(ticket_id)
                answer = await self._database.write(job)
        except (Refused, Uncertain):
            return {"outcome": "unknown"}
        return answer

    async def take_back(self, ticket: object, target: object) -> bool:
        """A person has reopened what this ticket closed or handed over, or found its mail unsent.

        Gives whether this mailbox has such a message. Raises Refused.
        """
        _, ticket_id = self._presented(ticket, "hap/take_back")
        if self._indexed is None or target not in (None, self.target):
            return False
        return await self._indexed.take_back(ticket_id)

    async def erase(self, order: object) -> Result:
        """Erase one customer, or only say what that would erase. Raises Refused or Uncertain."""
        asked = erasing.read_order(order, self._issuers, self.target)
        own = {self._address.lower(), await self._indexed.own_address() if self._indexed else ""}
        if not own.isdisjoint(asked.customer.spellings):
            if asked.only_shows:
                return {"messages": 0, "own_address": True}
            raise Refused("That is the mailbox's own address. Give a customer's.")
        has_all = not self._indexed or await self._indexed.copy_mail_of(asked.customer)
        run = self._database.read if asked.only_shows else self._database.write
        answer: Result = await run(lambda tx: erasing.carry_out(tx, asked, has_all=has_all))
        wipe = partial(self._database.wipe_remains, thoroughly=True)
        if not (asked.only_shows or await asyncio.to_thread(wipe)):
            raise Uncertain(
                "The mail is deleted, but remains of it may be in the database's files, since a "
                "long read is going on or the disk is full."
            )
        return answer

    async def preview(self, tool: object, arguments: Arguments) -> str:
        """What would stand under the text of such a call. Raises Refused or Uncertain."""
        if self._indexed is None or tool not in SENDING_TOOLS:
            return ""
        to, cc = checked.recipients(arguments)
        answers = arguments.get("in_reply_to") if tool == "send_message" else None
        id = answers if isinstance(answers, str) and answers.isprintable() else None
        return (await self._indexed.ending([*to, *cc], id)).text

    async def undelivered(self) -> list[str]:
        """The ids of the tickets whose mail has come back lately."""
        return await self._indexed.undelivered() if self._indexed else []

    def _is_meant(self, target: object, signed_id: str | None) -> bool:
        """Whether the caller, and the ticket itself, mean this mailbox."""
        return target in (None, self.target) and tickets.is_for(signed_id or "", self.target)

    def _presented(self, ticket: object, method: str) -> tuple[tickets.Ticket | None, str]:
        signed = tickets.authentic(ticket, self._issuers) if self._issuers else None
        ticket_id = _ticket_id(ticket.get("id") if isinstance(ticket, dict) else None)
        if ticket_id is None:
            raise Refused(f"{method} needs `ticket`, with its id.")
        return signed, ticket_id

    async def may_still_act(self, ticket_id: str, target: object) -> bool:
        """After `settle` has said unknown: False only if that is this connector's last word."""
        if target not in (None, self.target):
            return False
        try:
            # Asked in this order, since a send may end between the two questions.
            if self._servers and await self._servers.may_be_sending(ticket_id):
                return True
            return (
                await self._database.read(lambda tx: self._ledger.state(tx, ticket_id)) != "unknown"
            )
        except (Refused, Uncertain):
            return True

    async def _call(self, tool: str, arguments: Arguments, hap: Mapping[str, Any]) -> Any:
        if tool not in _NAMES and tool != fetching.TOOL:
            raise Refused(f"Unknown tool: {echo(tool)}")
        if self._mailbox is None:
            raise TryLater(
                "The connector is in live mode, and no mailbox is set up. The operator must set "
                "EMAIL_IMAP_URL, EMAIL_SMTP_URL and EMAIL_FROM."
            )
        if tool == "list_documents":
            return await asyncio.to_thread(self._documents.listed)
        if tool == fetching.TOOL and self._indexed:
            with_text = hap.get("with_text") is True
            return await fetching.fetch(self._documents, self._indexed, arguments, with_text)
        if tool in _READS or tool == fetching.TOOL:
            return await self._read(self._mailbox, tool, arguments, hap)
        given = arguments.get("attachments") if tool == "send_message" else None
        arguments = {name: value for name, value in arguments.items() if name != "attachments"}
        if attached := await asyncio.to_thread(files.read_files, given) if given else []:
            arguments["attachments"] = [file.bound for file in attached]
        permit = await self._permit(tool, arguments, hap)
        return await self._mailbox.change(permit, arguments | {"attachments": attached})

    async def _read(
        self, mailbox: Mailbox, tool: str, arguments: Arguments, hap: Mapping[str, Any]
    ) -> Any:
        indexed, oldest = self._indexed, checked.moment(hap.get("oldest"), "_meta.hap.oldest")
        if tool == "list_messages":
            query = replace(checked.query(arguments), oldest=oldest, leave_out=_left_out(hap))
            return await mailbox.list_messages(replace(query, only=_thread(hap)))
        id, span = checked.message_id(arguments), checked.span(arguments)
        if tool == "get_message":
            if indexed and hap.get("look_up"):
                message = await indexed.look_up(id, oldest)
            else:
                message = await (
                    indexed.get_message(id, oldest) if indexed else mailbox.get_message(id)
                )
            if not message:
                raise checked.unknown_message(id)
            return reads.spanned(message, "body", span) if "body" in message else message
        if indexed is None:
            raise Refused(f"This mailbox has no {tool}.")
        if tool == "get_thread":
            return await indexed.get_thread(id, oldest, arguments.get("before"))
        return await indexed.get_attachment(id, checked.attachment_id(arguments), oldest, span)

    async def _permit(self, tool: str, arguments: Arguments, hap: Mapping[str, Any]) -> Permit:
        claimed = arguments.get("ticket_id")
        ticket_id, ticket = _ticket_id(claimed), None
        try:
            if self._issuers:
                ticket = tickets.authentic(hap.get("ticket"), self._issuers)
                signed_id = _ticket_id(ticket.get("id"))
                if signed_id is None or claimed not in (None, signed_id):
                    raise Refused("ticket_id is not the id of the signed ticket.")
                ticket_id = signed_id
                check = partial(tickets.check_covers, ticket, tool, arguments, time.time())
                is_short = tool == "send_message" and len(str(arguments.get("body"))) < _LONG_BODY
                if is_short:
                    check()
                else:  # hashing may take seconds, which other calls must not wait for
                    await asyncio.to_thread(check)
            elif claimed and isinstance(claimed, str) and ticket_id is None:
                raise Refused(f"ticket_id must be at most {_LONGEST_TICKET_ID} plain characters.")
            if not self._is_meant(hap.get("target"), ticket_id if ticket else None):
                raise Refused(
                    "This call was meant for another mailbox than the one that is now connected. "
                    "Nothing was done. Read the inbox again before repeating it."
                )
        except Refused as refusal:
            # Whoever sent this has shown no right to the ticket, so it is not voided.
            unproven, error = Permit(tool, ticket_id), refusal
            await self._database.write(lambda tx: self._ledger.refuse(tx, unproven, error))
            raise
        return Permit(tool, ticket_id, ticket)


def _ticket_id(value: object) -> str | None:
    if isinstance(value, str) and 0 < len(value) <= _LONGEST_TICKET_ID and value.isprintable():
        return value
    return None


def _left_out(hap: Mapping[str, Any]) -> set[str]:
    ids = hap.get("leave_out")
    listed = ids[:_MOST_LEFT_OUT] if isinstance(ids, list) else []
    return {id for id in listed if isinstance(id, str) and id.isprintable()}


def _thread(hap: Mapping[str, Any]) -> tuple[str, str] | None:
    if not isinstance(thread := hap.get("thread"), dict):
        return None
    thread_id, message_id = (str(thread.get(k) or "").replace("\0", "") for k in ("id", "message"))
    return thread_id, message_id


def _result(value: object) -> Result:
    if isinstance(value, fetching.Fetched):
        file = {
            "uri": "file:document",
            "mimeType": value.about["contentType"],
            "blob": value.base64,
        }
        return {
            "content": [*_result(value.about)["content"], {"type": "resource", "resource": file}]
        }
    if isinstance(value, Opened):
        result = _result(value.about)
        if value.picture is not None:
            data, media_type = base64.b64encode(value.picture).decode(), value.about["content_type"]
            result["content"].append({"type": "image", "data": data, "mimeType": media_type})
        return result
    return {"content": [{"type": "text", "text": to_json(value, indent=2).decode()}]}
