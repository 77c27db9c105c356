"""The mailbox's own record, as `email-mcp export` prints it, and the tickets beside it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, AliasChoices, BaseModel, Field, ValidationError
from pydantic import Json as JsonText

from gateway.audit.verifying import binds
from gateway.catalog.documents import unique_keys
from gateway.errors import Code, Refusal, json_path
from gateway.hap.canonical import Json
from gateway.hap.tickets import Ticket

Moment = Annotated[datetime, AfterValidator(lambda at: at.replace(tzinfo=at.tzinfo or UTC))]
_SEND, _HAND_OVER, _CLEAR = "send_message", "hand_over", "clear_simulation"
_NOT_RUN = ("failed", "approved", "pending")
"""An approved call that never ran is tried again, or goes back to its approver."""


class _Row(BaseModel):
    # The original connector knows only the first name.
    ticket_id: str | None = Field(validation_alias=AliasChoices("receipt_id", "ticket_id"))


class Erased(BaseModel):
    """What the mailbox keeps in place of a text that an erasure or its retention has removed."""

    content_hashes: list[str]

    def was_bound_by(self, ticket: Ticket) -> bool:
        return ticket.get("contentHash") in self.content_hashes


class File(BaseModel):
    filename: str
    sha256: str


class Mail(_Row):
    id: str
    to_json: JsonText[list[str]]
    cc_json: JsonText[list[str]] | None = None
    subject: str
    body: str
    in_reply_to: str | None = None
    erased: Erased | None = None
    attachments: list[File] = []

    def is_bound_by(self, ticket: Ticket) -> bool:
        if self.attachments and "attachments" not in ticket.get("contentBinding", {}).get(
            "fields", ()
        ):
            return False
        if self.erased is None:
            return "contentHash" in ticket and binds(ticket, self.arguments)
        is_blank = not (
            self.to_json or self.cc_json or self.subject or self.body or self.attachments
        )
        return is_blank and self.erased.was_bound_by(ticket)

    @property
    def arguments(self) -> dict[str, Any]:
        given: Json = {"to": self.to_json, "cc": self.cc_json, "in_reply_to": self.in_reply_to}
        given |= {"attachments": [file.model_dump() for file in self.attachments] or None}
        optional = {name: value for name, value in given.items() if value is not None}
        return optional | {"subject": self.subject, "body": self.body}

    def hands_over(self, asked: dict[str, Any]) -> bool:
        """Whether it is the forward that these arguments ask for."""
        envelope = self.to_json, self.cc_json or [], self.in_reply_to
        starts_right = self.body.startswith(f"{asked.get('note')}\n")
        return (
            starts_right
            and not self.attachments
            and envelope == (asked.get("to"), [], asked.get("id"))
        )


class Change(_Row):
    at: Moment
    tool: str
    document_id: str | None = None


class Refused(_Row):
    message: str


class Filing(_Row):
    """A closing or a hand-over."""

    tool: str
    arguments: dict[str, Any]
    erased: Erased | None = None

    def is_bound_by(self, ticket: Ticket) -> bool:
        if self.erased is None:
            return "contentHash" in ticket and binds(ticket, self.arguments)
        return not self.arguments and self.erased.was_bound_by(ticket)


class Spent(_Row):
    at: Moment
    mode: str
    tool: str | None = None
    state: str
    ticket: dict[str, Any] | None = None


class AddedMailbox(BaseModel):
    name: str
    instance: str = Field(min_length=1)


class Record(BaseModel):
    mailbox: AddedMailbox | None = None
    mode: str = "simulation"
    exported_at: Moment
    sent: list[Mail]
    changes: list[Change]
    refusals: list[Refused]
    spent_tickets: list[Spent] = []
    filings: list[Filing] = []


def read_record(path: Path) -> Record:
    try:
        return Record.model_validate(json.loads(path.read_bytes(), object_pairs_hook=unique_keys))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{json_path(first['loc']) or 'the whole'}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    message = f"{path} is not a mailbox's record ({cause}). Make one with `email-mcp export`."
    raise Refusal(Code.INVALID_FILE, message, "record")


class Kind(StrEnum):
    NO_TICKET = auto()
    WRONG_CONTENT = auto()
    WRONG_MAILBOX = auto()
    USED_TWICE = auto()
    NEVER_HAPPENED = auto()
    """The gateway says so too: a ticket was issued, and the call failed."""
    MISSING = auto()
    """The gateway says that it ran, and the mailbox does not have it."""
    RAN_UNNOTICED = auto()
    """The gateway says that it failed, and the mailbox has it."""
    UNSETTLED = auto()


class Discrepancy(NamedTuple):
    kind: Kind
    ticket_id: str | None
    detail: str


@dataclass(slots=True)
class _Issued:
    tool: str
    timestamp: int
    state: str | None = None
    """The last outcome under this ticket."""


class Reconciliation:
    """`tools` maps the names that agents use to this connector's own."""

    def __init__(self, record: Record, tools: Mapping[str, str], entries: Iterable[Json]) -> None:
        self._record, self._tools = record, tools
        self._mail: dict[str | None, list[Mail]] = defaultdict(list)
        self._changes: dict[str | None, list[Change]] = defaultdict(list)
        for mail in record.sent:
            self._mail[mail.ticket_id].append(mail)
        for change in record.changes:
            self._changes[change.ticket_id].append(change)
        self._spent = {spent.ticket_id: spent for spent in record.spent_tickets}
        self._filings = {filing.ticket_id: filing for filing in record.filings}
        self._reasons = {each.ticket_id: each.message for each in reversed(record.refusals)}
        self._issued: dict[str | None, _Issued] = {}
        self.findings: list[Discrepancy] = []
        self.tally = dict.fromkeys(
            ("matched", "cleared", "other_mode", "after_the_record", "settled_by_a_person"), 0
        )
        for entry in entries:
            self._read(entry)
        # A clear leaves its own row. One without a ticket excuses nothing.
        self._cleared_at = max(
            (
                change.at.timestamp()
                for change in record.changes
                if (issued := self._issued.get(change.ticket_id))
                and change.tool == issued.tool == _CLEAR
            ),
            default=float("-inf"),
        )
        self.findings += self._without_ticket()
        for ticket_id, each in self._issued.items():
            self._judge(ticket_id, each)

    def _read(self, entry: Json) -> None:
        if entry["kind"] in ("outcome", "proposal"):
            if issued := self._issued.get(entry["data"]["ticket_id"]):
                issued.state = entry["data"]["state"]
        elif entry["kind"] == "ticket" and entry["ticket"]:
            self._note(entry["ticket"], None)
        elif entry["kind"] == "ticket_recovered":
            self._note(entry["data"]["ticket"], "recovered")

    def _note(self, ticket: Ticket, state: str | None) -> None:
        if (tool := self._tools.get(ticket["action"])) is None:
            return
        self._issued[ticket["id"]] = _Issued(tool, ticket["timestamp"], state)
        filing = self._filings.get(ticket["id"])
        if filing and not (filing.tool == tool and filing.is_bound_by(ticket)):
            detail = f"The {filing.tool} does not have the arguments of its ticket."
            self.findings.append(Discrepancy(Kind.WRONG_CONTENT, ticket["id"], detail))
        for mail in self._mail.get(ticket["id"], ()):
            if filing and tool == _HAND_OVER:
                fits = (
                    mail.is_bound_by(ticket) if mail.erased else mail.hands_over(filing.arguments)
                )
            else:
                fits = tool == _SEND and mail.is_bound_by(ticket)
            if not fits:
                detail = f"Mail {mail.id} is not the text, or the recipients, of its ticket."
                self.findings.append(Discrepancy(Kind.WRONG_CONTENT, ticket["id"], detail))

    def _without_ticket(self) -> Iterator[Discrepancy]:
        mail_ids = {mail.id for mail in self._record.sent}
        done = [(mail.ticket_id, f"Mail {mail.id}") for mail in self._record.sent]
        done += [
            (change.ticket_id, f"A {change.tool} at {change.at:%Y-%m-%d %H:%M:%S}")
            for change in self._record.changes
            if change.document_id not in mail_ids or change.ticket_id not in self._mail
        ]
        done += [
            (ticket_id, f"A {spent.tool} at {spent.at:%Y-%m-%d %H:%M:%S}")
            for ticket_id, spent in self._spent.items()
            if spent.state != "void" and not (ticket_id in self._mail or ticket_id in self._changes)
        ]
        for ticket_id, what in done:
            if ticket_id not in self._issued:
                lacks = "names a ticket that is not in the log" if ticket_id else "has no ticket"
                yield Discrepancy(Kind.NO_TICKET, ticket_id, f"{what} {lacks}.")

    def _judge(self, ticket_id: str | None, issued: _Issued) -> None:
        verdict = self._verdict(ticket_id, issued)
        if isinstance(verdict, str):
            self.tally[verdict] += 1
        else:
            self.findings.append(Discrepancy(verdict[0], ticket_id, verdict[1]))

    def _verdict(self, ticket_id: str | None, issued: _Issued) -> str | tuple[Kind, str]:
        mails, changes = self._mail.get(ticket_id, ()), self._changes.get(ticket_id, ())
        spent = self._spent.get(ticket_id)
        ran = bool(mails or changes or (spent and spent.state == "executed"))
        if ran and issued.state in _NOT_RUN:
            return Kind.RAN_UNNOTICED, "The gateway says that it failed, but it ran."
        if (uses := max(len(mails), len(changes))) > 1:
            return Kind.USED_TWICE, f"The ticket was used {uses} times."
        if changes and changes[0].tool != issued.tool:
            detail = f"A ticket for {issued.tool} was used for {changes[0].tool}."
            return Kind.WRONG_CONTENT, detail
        if mails or (changes and issued.tool not in (_SEND, _HAND_OVER)):
            return "matched"
        if spent and spent.mode != self._record.mode:
            return "other_mode"
        # The original connector keeps no spent tickets, so its clear takes every trace.
        at = spent.at.timestamp() if spent else issued.timestamp
        if at <= self._cleared_at and not changes and (ran or not self._spent):
            return "cleared"
        if not spent and issued.timestamp >= int(self._record.exported_at.timestamp()):
            return "after_the_record"
        if spent and spent.state == "unknown" and issued.state in ("executed", "failed"):
            return "settled_by_a_person"
        return self._absence(ticket_id, issued, ran)

    def _absence(self, ticket_id: str | None, issued: _Issued, ran: bool) -> tuple[Kind, str]:
        spent = self._spent.get(ticket_id)
        if ran:
            return Kind.MISSING, f"The connector ran this {issued.tool}, and no longer has it."
        if ticket_id in self._reasons:
            reason = f"The connector refused it: {self._reasons[ticket_id]}"
        elif spent and spent.state == "void":
            reason = "The connector voided the ticket, unspent."
        elif spent:
            return Kind.UNSETTLED, "The connector cannot tell whether it went. Settle the call."
        else:
            reason = "The connector never saw the ticket."
        if issued.state == "executed":
            return Kind.MISSING, f"The gateway says that this {issued.tool} ran. {reason}"
        if issued.state in _NOT_RUN or spent:
            return Kind.NEVER_HAPPENED, f"This {issued.tool} did not happen. {reason}"
        return Kind.UNSETTLED, f"This {issued.tool} has no outcome yet. {reason}"
