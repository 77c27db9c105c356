"""Step 9 of a call's way: what a connector's answer proves, and what becomes of the call then.

A change is taken not to have run only on proof: the request never left, the connector voided its
ticket, or the manifest says that this connector's errors mean it.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gateway.catalog.manifests import ReadRule
from gateway.errors import Code, Refusal
from gateway.gate import proposals
from gateway.hap.canonical import Json
from gateway.hap.windows import DAY
from gateway.identity.agents import Status, agent_by_id
from gateway.mandates.signed import Mandate, mandate_by_id
from gateway.policy.reads import payload, within_window
from gateway.store.calls import guards, records
from gateway.store.calls.call import Call, Outcome, State, because, with_state
from gateway.store.database import Transaction
from gateway.upstream.addresses import one_line
from gateway.upstream.messages import member, retry_after
from gateway.upstream.replies import Answered, NotRun, Reply, TurnedDown

PAUSES = (2, 10, 30, 45)
"""Seconds between the tries of an approved call. Each try has a ticket, which counts, so they are
few. An outage that the connector reports uses none of them."""
NOT_COUNTED = Outcome("Nothing came while it waited, so it was not counted.")


class AttemptResult(NamedTuple):
    """How one attempt to forward a call ended."""

    call: Call
    """As it was when the attempt began."""
    state: State
    code: Code | None = None
    outcome: Outcome = Outcome()
    setup: bool = False
    """Whether it loaded or cleared test data."""
    may_pass: bool = False
    """For a failure: whether its cause may go away by itself."""


def attempt_result(
    call: Call, reply: Reply, *, setup: bool, may_wait: bool, believe_errors: bool = False
) -> AttemptResult:
    """With `believe_errors`, an error that reads as "it did not run" is proof of that."""
    if isinstance(reply, NotRun):
        return _not_run(call, reply, may_wait=may_wait)
    if isinstance(reply, Answered) and not reply.result.get("isError"):
        return AttemptResult(call, State.EXECUTED, None, Outcome(result=reply.result), setup)
    if isinstance(reply, Answered):
        said = Outcome(
            _sentence("the connector gave an error", words_of(reply.result)), result=reply.result
        )
    else:
        said = Outcome(_sentence(reply.reason, reply.words))
    if not reads_as_not_run(reply):
        return AttemptResult(call, State.UNKNOWN, Code.OUTCOME_UNKNOWN, Outcome(said.message))
    if not believe_errors:
        # An agent is there to hear of its own call's error. One that was approved may not be.
        state = State.UNKNOWN if call.proposed_at else State.ERRORED
        return AttemptResult(call, state, Code.OUTCOME_UNKNOWN, said)
    if isinstance(reply, TurnedDown) and reply.error_code is None:
        return AttemptResult(call, State.FAILED, Code.CONNECTOR_UNAVAILABLE, said, may_pass=True)
    if isinstance(reply, Answered) and (wait := retry_after(reply.result)) is not None:
        said = replace(said, retry_after=math.ceil(wait))
        return AttemptResult(call, State.FAILED, Code.CONNECTOR_REFUSED, said, may_pass=True)
    return AttemptResult(call, State.FAILED, Code.CONNECTOR_REFUSED, said)


def reads_as_not_run(reply: Reply) -> bool:
    """Whether it is an error that a careful connector gives only before it acts."""
    if isinstance(reply, Answered):
        says_unknown = member(reply.result, "_meta", "hap", "outcome") == "unknown"
        return bool(reply.result.get("isError")) and not says_unknown
    return isinstance(reply, TurnedDown)


def _not_run(call: Call, reply: NotRun, *, may_wait: bool) -> AttemptResult:
    if reply.retry_after is None:
        why = Outcome(_sentence(reply.reason))
        return AttemptResult(call, State.FAILED, Code.CONNECTOR_UNAVAILABLE, why, may_pass=True)
    busy = Outcome("The connector's budget is used up for now.", None, math.ceil(reply.retry_after))
    state = State.DELAYED if may_wait and reply.retry_after <= DAY else State.FAILED
    return AttemptResult(call, state, Code.CONNECTOR_BUSY, busy, may_pass=True)


def _sentence(reason: str, words: str = "") -> str:
    start = f"{reason[:1].upper()}{reason[1:].rstrip('.')}"
    return f"{start}: “{words}”" if words else f"{start}."


def words_of(result: Json) -> str:
    """The start of an error result's text. The mailbox wraps its own in {"error": …}."""
    with suppress(ValueError):
        if isinstance(error := member(payload(result), "error"), str):
            return one_line(error)
    texts = (member(block, "text") for block in result.get("content", ()))
    return one_line(next((text for text in texts if isinstance(text, str)), ""))


def record_attempts(tx: Transaction, attempts: Sequence[AttemptResult]) -> list[Call]:
    """A step of group commit. Gives each call as it now stands."""
    stored = ((each.call.id, tx.look_up(records.STANDING(each.call.id))) for each in attempts)
    standings = {id: (State(state), ticket_id) for id, rows in stored for state, ticket_id in rows}
    ended = []
    for attempt in attempts:
        call = attempt.call
        state, ticket_id = standings.get(call.id, (State.NEW, None))
        # Once a lease has run out, another attempt may be under way: only success still counts.
        # It also corrects a person who has settled the call as not sent.
        late_success = attempt.state is State.EXECUTED and state in (State.UNKNOWN, State.FAILED)
        if ticket_id == call.ticket_id and (state is call.state or late_success):
            call = _end(tx, replace(call, state=state) if late_success else call, attempt)
            standings[call.id] = call.state, call.ticket_id
        else:
            call = records.find(tx, call.id, text=False) or call
        ended.append(call)
    return ended


def _end(tx: Transaction, call: Call, attempt: AttemptResult) -> Call:
    state, outcome = attempt.state, attempt.outcome
    if state is State.FAILED and call.proposed_at and call.mandate_id:
        mandate = mandate_by_id(tx, call.mandate_id)
        agent = agent_by_id(tx, call.agent_id)
        if mandate.status(tx.now) == "active" and agent.status is not Status.REVOKED:
            return _keep_approved_call(tx, call, attempt, mandate)
    due_at = None
    if state in (State.DELAYED, State.UNKNOWN):
        due_at = tx.now + (outcome.retry_after or 0)
    call = records.save_transition(
        tx, call, state, code=attempt.code, outcome=outcome, due_at=due_at
    )
    if attempt.setup and call.connector and call.pin:
        guards.free_settled(tx, call.connector, call.pin)
    return call


def _keep_approved_call(
    tx: Transaction, call: Call, attempt: AttemptResult, mandate: Mandate
) -> Call:
    """It provably did not go. It is tried under a new ticket, or goes back to its approver."""
    tries, wait = call.request.failed_tries + 1, attempt.outcome.retry_after or 0
    request, cause = replace(call.request, failed_tries=tries), attempt.outcome.message
    if attempt.may_pass and tries <= len(PAUSES) and wait <= DAY:
        return records.save_transition(
            tx,
            call,
            State.APPROVED,
            code=attempt.code,
            outcome=Outcome(f"It did not go, and will be tried again. {cause}"),
            request=request,
            ticket_id=None,
            due_at=tx.now + max(PAUSES[tries - 1], wait),
        )
    why = f"It was approved, but did not go{f' in {tries} tries' * (tries > 1)}. {cause}"
    again = proposals.proposed(tx.now, mandate, request, why)
    return records.save_transition(tx, call, State.PENDING, **again)


def end_read(
    call: Call,
    reply: Reply,
    rule: ReadRule | None,
    oldest: float | None,
    narrow: Callable[[Json], Json] | None = None,
) -> tuple[Call, Json | None]:
    """The ended call, and the result that the agent may see. A read's result is never stored."""
    if not isinstance(reply, Answered):
        attempt = attempt_result(call, reply, setup=False, may_wait=False, believe_errors=True)
        code = Code.CONNECTOR_UNAVAILABLE if attempt.code is Code.OUTCOME_UNKNOWN else attempt.code
        return with_state(call, State.FAILED, call.at, code=code, outcome=attempt.outcome), None
    result = reply.result
    if result.get("isError"):
        return with_state(call, State.FAILED, call.at, code=Code.CONNECTOR_REFUSED), result
    try:
        if rule and oldest is not None:
            result = within_window(result, rule, oldest)
        result = narrow(result) if narrow else result
    except Refusal as refusal:
        return withheld(call, refusal), None
    return with_state(call, State.EXECUTED, call.at), result


def withheld(read: Call, refusal: Refusal) -> Call:
    """The read was made, and counted, but the agent does not get its result."""
    return with_state(read, State.REFUSED, read.at, decision="refuse", **because(refusal))


def waited_in_vain(call: Call) -> Call:
    return with_state(call, State.EXECUTED, call.at, outcome=NOT_COUNTED)


def record_reads(tx: Transaction, reads: Sequence[Call]) -> list[Call]:
    """A step of group commit."""
    return [records.add(tx, call) for call in reads]
