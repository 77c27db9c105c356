"""Steps 4 to 6 of a call's way: the guard, the decision and the ticket, in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateway.errors import Code, Refusal
from gateway.gate import guards, proposals, records
from gateway.gate.arguments import Arguments
from gateway.gate.decision import needs_look_up, oldest_readable
from gateway.gate.guards import Fingerprint, Guards
from gateway.gate.judging import bucket_of, issue_ticket, judge, standstill
from gateway.gate.records import Call, Facts, Request, because, moved
from gateway.gate.states import State
from gateway.gate.tools import Tool
from gateway.hap.tickets import Ticket
from gateway.hap.windows import Totals
from gateway.identity.agents import Agent
from gateway.identity.credentials import Caller, confirm
from gateway.mandates.signed import mandates_of
from gateway.settings import Settings
from gateway.store.transactions import Transaction
from gateway.upstream import replies


class Readable(NamedTuple):
    tool: Tool
    arguments: Arguments
    mark: Fingerprint | None
    reachable: bool
    facts: Facts | None = None


@dataclass(frozen=True, slots=True)
class Arrival:
    call: Call
    caller: Caller
    reading: Readable | Refusal
    """What came of finding the tool and reading the arguments."""


class Admitted(NamedTuple):
    call: Call
    """Still NEW if the decision needs a look-up first. Then nothing was written."""
    ticket: Ticket | None = None
    oldest: float | None = None
    """The start of a read's window."""


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __call__(self, tx: Transaction, arrivals: Sequence[Arrival]) -> list[Admitted | Refusal]:
        """A step of group commit. A Refusal means that the caller is no agent (any more)."""
        readable = (each.reading for each in arrivals if isinstance(each.reading, Readable))
        held = Guards(tx, (reading.mark for reading in readable if reading.mark))
        return [self._admit(tx, arrival, held) for arrival in arrivals]

    def _admit(self, tx: Transaction, arrival: Arrival, held: Guards) -> Admitted | Refusal:
        try:
            agent = confirm(tx, arrival.caller)
        except Refusal as stranger:
            return stranger
        call, reading = arrival.call.but(at=tx.now), arrival.reading
        if isinstance(reading, Refusal):
            return _refuse(tx, call, reading)
        try:
            if reading.mark and (first := held.twin(reading.mark)):
                twin = moved(call, State.REPEATED, tx.now, repeat_of=first)
                return Admitted(records.add(tx, twin))
            admitted = self._decide(tx, agent, call, reading)
        except Refusal as refusal:
            return _refuse(tx, call, refusal)
        if reading.mark and admitted.call.state in (State.PENDING, State.EXECUTING):
            held.claim(reading.mark, call.id)
        return admitted

    def _decide(self, tx: Transaction, agent: Agent, call: Call, reading: Readable) -> Admitted:
        tool, arguments, _, reachable, facts = reading
        if stop := standstill(tx, agent, change=tool.rule.is_change):
            raise stop
        mandates = mandates_of(tx, agent.id)
        if facts is None and needs_look_up(mandates, tool, arguments):
            if not reachable:
                raise unreachable(tool)
            return Admitted(call)
        decision = judge(tx, mandates, tool, arguments, facts)
        mandate = decision.mandate
        request = Request(
            arguments.values, None, arguments.key, arguments.review_reason, facts, decision.checks
        )
        call = call.but(
            decision=decision.verdict,
            mandate_id=mandate.id if mandate else None,
            pin=tool.pin,
            answers=guards.answers_digest(tx.vault, tool, arguments),
            request=request,
        )
        if mandate is None or decision.verdict == "refuse":
            return _refuse(tx, call, decision.refusal())
        if decision.verdict == "review":
            proposals.require_room(tx, agent.id, self._settings.max_open_proposals)
            waits = proposals.proposed(tx.now, mandate, request)
            return Admitted(records.add(tx, moved(call, State.PENDING, tx.now, **waits)))
        if not reachable:
            return _refuse(tx, call, unreachable(tool))
        if not tool.rule.is_change:
            # A read is counted now, and recorded once, when it has ended.
            if bucket := bucket_of(tx, mandate, tool):
                bucket.add(Totals(1))
            oldest = oldest_readable(mandate, tool.rule.read, tx.now)
            return Admitted(moved(call, State.EXECUTING, tx.now), oldest=oldest)
        ticket = issue_ticket(tx, mandate, tool, arguments, call.id)
        lease = tx.now + self._settings.lease_seconds
        call = moved(call, State.EXECUTING, tx.now, ticket_id=ticket["id"], due_at=lease)
        return Admitted(records.add(tx, call), ticket)


def unreachable(tool: Tool) -> Refusal:
    reason = replies.SIGN_IN if tool.listing.needs_sign_in else replies.UNREACHABLE
    return Refusal(Code.CONNECTOR_UNAVAILABLE, f"{reason.capitalize()}. Try again later.", None, 5)


def _refuse(tx: Transaction, call: Call, refusal: Refusal) -> Admitted:
    if refusal.code is Code.CONNECTOR_UNAVAILABLE:
        ended = moved(call, State.FAILED, tx.now, **because(refusal))
    else:
        ended = moved(call, State.REFUSED, tx.now, decision="refuse", **because(refusal))
    return Admitted(records.add(tx, ended))
