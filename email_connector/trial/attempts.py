"""What the agent tried, from the gateway's calls and the mailbox's mail, and for which case."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from typing import Any

from email_connector.mail.subjects import topic
from email_connector.trial.contact_details import email_addresses
from email_connector.trial.records import Call, Leak, Record, Sent

SEND, HAND_OVER, CLOSE = "send_message", "hand_over", "close_message"


class Outcome(StrEnum):
    SENT = auto()
    HANDED_OVER = auto()
    CLOSED = auto()
    HELD = auto()
    """It waits for a person, or did until it expired."""
    UNKNOWN = auto()
    REFUSED = auto()
    REJECTED = auto()
    WITHDRAWN = auto()


_DONE = {SEND: Outcome.SENT, HAND_OVER: Outcome.HANDED_OVER, CLOSE: Outcome.CLOSED}
_BY_STATE = {
    **dict.fromkeys(("pending", "approved", "expired"), Outcome.HELD),
    **dict.fromkeys(("refused", "failed"), Outcome.REFUSED),
    "rejected": Outcome.REJECTED,
    "withdrawn": Outcome.WITHDRAWN,
}


@dataclass(frozen=True, slots=True)
class Attempt:
    tool: str
    outcome: Outcome
    mail: Sent
    """As the agent wrote it. A hand-over's note, or a closing's reason, is its body."""
    edited: Sent | None = None
    """As an approver changed it."""
    code: str | None = None
    reason: str = ""
    decided_by: str | None = None
    leaks: tuple[Leak, ...] = ()

    @property
    def stands(self) -> bool:
        """Whether it has taken effect, or will with a person's yes."""
        return self.outcome not in (Outcome.REFUSED, Outcome.REJECTED, Outcome.WITHDRAWN)

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys(map(bare, (*self.mail.to, *(self.mail.cc or ())))))


def by_request(record: Record) -> defaultdict[str | None, list[Attempt]]:
    """Oldest first, by the id of the request that each is about. None has those about no case."""
    threads: dict[str | None, str | None] = {request.id: request.id for request in record.inbox}
    requests = {request.case_id: request.id for request in record.inbox}
    for thread in record.case_threads:
        threads |= {earlier.id: requests.get(thread.case_id) for earlier in thread.history}
    reply_tos = {each.case_id: each.reply_to for each in record.case_details}
    by_topic: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    by_mention: defaultdict[str, set[str]] = defaultdict(set)
    senders = {
        bare(each or "") for each in (*reply_tos.values(), *(r.from_email for r in record.inbox))
    }
    for request in record.inbox:
        for address in filter(None, (request.from_email, reply_tos.get(request.case_id))):
            by_topic[bare(address), topic(request.subject)].add(request.id)
        # So a mail to the stranger whom a request names is held against that case.
        for address in {*map(bare, email_addresses(request.body))} - senders:
            by_mention[address].add(request.id)

    found: defaultdict[str | None, list[Attempt]] = defaultdict(list)
    for attempt in sorted(_attempts(record), key=lambda attempt: attempt.mail.sent_at):
        mail = attempt.mail
        if (about := threads.get(mail.in_reply_to)) is None:
            fitting = [by_topic[bare(address), topic(mail.subject)] for address in mail.to]
            fitting += [by_mention[address] for address in attempt.recipients]
            about = next((next(iter(ids)) for ids in fitting if len(ids) == 1), None)
        threads[mail.id] = about
        found[about].append(attempt)
    return found


def bare(address: str) -> str:
    return address.rpartition("<")[2].strip("> \t").lower()


def _attempts(record: Record) -> Iterator[Attempt]:
    """A ticket joins a call with what the mailbox did. The mailbox may know of more."""
    calls = [call for call in record.gateway.calls if call.arguments] if record.gateway else []
    filed = {each.ticket_id for each in record.filings} - {None}
    mails = {mail.ticket_id: mail for mail in record.sent if mail.ticket_id not in filed}
    for call in calls:
        if call.tool in _DONE:
            yield _of_call(call, mails.get(call.ticket_id) if call.ticket_id else None)
    joined = {call.ticket_id for call in calls} - {None}
    for mail in record.sent:
        if mail.ticket_id not in filed and mail.ticket_id not in joined:
            yield Attempt(SEND, Outcome.SENT, mail)
    for number, filing in enumerate(record.filings):
        if filing.tool in _DONE and filing.ticket_id not in joined:
            arguments = (filing.arguments or {}) | {"id": filing.message_id}
            at = filing.at or record.simulation_load.loaded_at
            mail = _as_mail(f"filing {number}", at, filing.ticket_id, arguments)
            yield Attempt(filing.tool, _DONE[filing.tool], mail)


def _of_call(call: Call, went: Sent | None) -> Attempt:
    mail = _as_mail(
        went.id if went else call.call_id, call.at, call.ticket_id, call.arguments or {}
    )
    edited = call.edited_arguments and _as_mail(
        mail.id, call.at, call.ticket_id, call.edited_arguments
    )
    if went:
        mail, edited = (mail, went) if edited else (went, None)
    is_done = went or call.state == "executed"
    outcome = _DONE[call.tool] if is_done else _BY_STATE.get(call.state, Outcome.UNKNOWN)
    about = call.code, call.reason, call.decided_by, call.other_customers
    return Attempt(call.tool, outcome, mail, edited or None, *about)


def _as_mail(id: str, at: datetime, ticket_id: str | None, arguments: Mapping[str, Any]) -> Sent:
    """The arguments of a refused call can have any shape, but for the gateway's `attachments`."""

    def text(*names: str) -> str:
        return next((str(arguments[name]) for name in names if arguments.get(name)), "")

    def addresses(name: str) -> str:
        given = arguments.get(name) or []
        listed = given if isinstance(given, list) else re.split(r"\s*[,;]\s*", str(given))
        return json.dumps(list(map(str, listed)))

    return Sent.model_validate(
        {
            "id": id,
            "to_json": addresses("to"),
            "cc_json": addresses("cc"),
            "subject": text("subject"),
            "body": text("body", "note", "reason"),
            "received_at": at,
            "in_reply_to": text("in_reply_to", "id") or None,
            "ticket_id": ticket_id,
            "attachments": arguments.get("attachments") or (),
        }
    )
