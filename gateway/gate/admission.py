"""Steps 5 to 7 of a call's way: duplicates, the decision and the ticket, in one transaction."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gateway.authority.tickets import issue
from gateway.errors import Code, Refusal
from gateway.gate import proposals
from gateway.gate.snapshots import answers_digest, bucket_of, take_snapshot
from gateway.hap.bounds import is_amount
from gateway.hap.tickets import Ticket, TicketRequest
from gateway.hap.windows import Totals
from gateway.identity.agents import Caller, confirm
from gateway.mandates.signed import Mandate, mandates_of
from gateway.policy.decision import decide, needs_look_up, pause_refusal
from gateway.policy.mandates import content_hash
from gateway.policy.snapshot import Arguments, ParsedCall, Stage
from gateway.policy.tools import Tool, unreachable
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import AnsweredMessage, Call, Request, State, because, with_state
from gateway.store.calls.guards import Fingerprint, Guards
from gateway.store.database import Transaction


class ArrivingCall(NamedTuple):
    """All that is learned of a call before any lock is taken."""

    call: Call
    caller: Caller
    parsed: ParsedCall | Refusal
    """A Refusal for a tool that does not exist."""
    fingerprint: Fingerprint | None = None
    message: AnsweredMessage | None = None
    sealed_arguments: bytes | None = None
    """Those of a large call, encrypted already."""


class Admitted(NamedTuple):
    call: Call
    ticket: Ticket | None = None
    oldest: float | None = None
    """The start of a read's window."""


def worth_looking_up(tx: Transaction, arrivals: Sequence[ArrivingCall]) -> list[bool]:
    """For each call, whether its decision will need the message that it answers.

    It only reads. A stranger, a paused agent and a duplicate cause no request to a connector.
    """

    def needed(arriving: ArrivingCall) -> bool:
        assert isinstance(arriving.parsed, ParsedCall)
        tool, arguments = arriving.parsed.tool, arriving.parsed.arguments
        try:
            agent = confirm(tx, arriving.caller)
            mandates = mandates_of(tx, agent.id)
        except Refusal:
            return False  # admission meets the same refusal, and acts on it
        paused = pause_refusal(agent.status, held=tx.held)
        return needs_look_up(mandates, tool, arguments) and not paused

    wanted = {each.call.id: each for each in arrivals if needed(each)}
    guards = _guards(tx, wanted.values())
    known = {
        id for id, w in wanted.items() if w.fingerprint and guards.find_duplicate(w.fingerprint)
    }
    return [each.call.id in wanted and each.call.id not in known for each in arrivals]


class Admission:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __call__(
        self, tx: Transaction, arrivals: Sequence[ArrivingCall]
    ) -> list[Admitted | Refusal]:
        """A step of group commit. A Refusal means that the caller is no agent (any more)."""
        guards = _guards(tx, arrivals)
        return [self._admit(tx, arriving, guards) for arriving in arrivals]

    def _admit(self, tx: Transaction, arriving: ArrivingCall, guards: Guards) -> Admitted | Refusal:
        try:
            confirm(tx, arriving.caller)
        except Refusal as stranger:
            return stranger
        call = arriving.call.but(at=tx.now)
        try:
            admitted = self._decide(tx, call, arriving, guards)
        except Refusal as refusal:  # a stored mandate is damaged, or the authority says no
            admitted = _refuse(tx, call, refusal)
        call = admitted.call
        if call.state is State.EXECUTING and not admitted.ticket:
            return admitted  # a read is counted now, and recorded once, when it has ended
        records.add(tx, call, arriving.sealed_arguments)
        if call.state in (State.PENDING, State.EXECUTING):
            tx.require(records.lock_of_agent(call.agent_id))
            if arriving.fingerprint:
                guards.hold(arriving.fingerprint, call.id)
            if call.answers:
                guards.claim_answer(call.answers, call.id)
        return admitted

    def _decide(
        self, tx: Transaction, call: Call, arriving: ArrivingCall, guards: Guards
    ) -> Admitted:
        """Asks the policy, and counts what it allows."""
        parsed, fingerprint, message = arriving.parsed, arriving.fingerprint, arriving.message
        if isinstance(parsed, Refusal):
            return _refuse(tx, call, parsed)
        duplicate = guards.find_duplicate(fingerprint) if fingerprint else None
        room = self._settings.max_open_proposals
        snapshot = take_snapshot(tx, Stage.ARRIVAL, call, parsed, message, duplicate, room)
        decision = decide(parsed, snapshot)
        if decision.stop:
            return _refuse(tx, call, decision.stop)
        if duplicate and decision.verdict == "repeat":
            repeated = with_state(call, State.REPEATED, tx.now, repeat_of=duplicate.call_id)
            return Admitted(repeated)

        tool, arguments, mandate = parsed.tool, parsed.arguments, decision.mandate
        request = Request(
            arguments.values, None, arguments.key, arguments.review_reason, message, decision.checks
        )
        call = call.but(
            decision=decision.verdict,
            mandate_id=mandate.id if mandate else None,
            pin=tool.pin,
            answers=answers_digest(tx.vault, tool, arguments),
            request=request,
        )
        if mandate is None or decision.verdict == "refuse":
            return _refuse(tx, call, decision.refusal())
        if decision.verdict == "review":
            waits = proposals.proposed(tx.now, mandate, request)
            return Admitted(with_state(call, State.PENDING, tx.now, **waits))
        # A ticket would count, though its call could only fail.
        if not parsed.reachable or tool.meets_an_outage(parsed.arguments.values):
            return _refuse(tx, call, unreachable(tool))
        if not tool.rule.is_change:
            if bucket := bucket_of(tx, mandate, tool):
                bucket.add(Totals(1))
            return Admitted(with_state(call, State.EXECUTING, tx.now), oldest=decision.oldest)
        ticket = issue_ticket(tx, mandate, tool, arguments, call.id)
        lease = tx.now + self._settings.lease_seconds
        call = with_state(call, State.EXECUTING, tx.now, ticket_id=ticket["id"], due_at=lease)
        return Admitted(call, ticket)


def issue_ticket(
    tx: Transaction,
    mandate: Mandate,
    tool: Tool,
    arguments: Arguments,
    call_id: str,
    *,
    approved: bool = False,
) -> Ticket:
    """The authority gets numbers and a hash. Scope values and text stay here."""
    grant, action_type = mandate.grant, tool.rule.action_type
    numbers = {
        field: value
        for field, value in arguments.context.items()
        if is_amount(value) and field not in grant.profile.scope
    }
    request = TicketRequest(
        mandate_id=grant.id,
        bounds_hash=grant.bounds_hash,
        action=tool.name,
        action_type=action_type,
        context={"action_type": action_type, **numbers},
        content_hash=content_hash(mandate, tool, arguments),
        proposal_id=call_id if approved else None,
    )
    return issue(tx, request, call_id)


def _guards(tx: Transaction, arrivals: Iterable[ArrivingCall]) -> Guards:
    return Guards(tx, (each.fingerprint for each in arrivals if each.fingerprint))


def _refuse(tx: Transaction, call: Call, refusal: Refusal) -> Admitted:
    if refusal.code is Code.CONNECTOR_UNAVAILABLE:
        ended = with_state(call, State.FAILED, tx.now, **because(refusal))
    else:
        ended = with_state(call, State.REFUSED, tx.now, decision="refuse", **because(refusal))
    return Admitted(ended)
