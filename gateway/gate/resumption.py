"""Taking up a stored call whose time has come. Whatever waited is checked again, under the lock."""

from dataclasses import replace
from typing import NamedTuple

from gateway.authority.tickets import stored_ticket
from gateway.errors import Code, Refusal
from gateway.gate import proposals
from gateway.gate.admission import issue_ticket
from gateway.gate.arguments import parse_approved
from gateway.gate.snapshots import take_snapshot
from gateway.gate.toolbox import Toolbox
from gateway.hap.tickets import Ticket
from gateway.identity.agents import agent_by_id
from gateway.mandates.signed import Mandate, mandate_by_id
from gateway.policy.decision import decide, is_paused
from gateway.policy.mandates import check_ahead
from gateway.policy.snapshot import Arguments, ParsedCall, Stage
from gateway.policy.tools import Tool
from gateway.settings import Settings
from gateway.store.calls import records, texts
from gateway.store.calls.call import (
    WAITING,
    AnsweredMessage,
    Call,
    Outcome,
    State,
    ThreadState,
    because,
)
from gateway.store.calls.records import save_transition
from gateway.store.clock import SMALLEST_STEP
from gateway.store.database import Transaction

MARGIN_SECONDS = 120
"""A repeat must arrive while the connector still remembers its key."""
REACHING_OUT = (State.APPROVED, State.DELAYED, State.UNKNOWN)
"""Taking up a call in these states may send it."""


class Resumed(NamedTuple):
    """An executing call is to be forwarded, and an unknown one to be settled."""

    call: Call
    tool: Tool
    ticket: Ticket
    was: State


def due_calls(tx: Transaction, toolbox: Toolbox) -> list[tuple[str, State, str]]:
    """(id, state, connector), oldest first, without those that can only go on waiting."""
    found = []
    for row in records.summaries(tx, due=True):
        state, listing = State(row.state), toolbox.listings.get(row.connector)
        down = listing and not (listing.healthy if state is State.APPROVED else listing.up)
        paused = is_paused(agent_by_id(tx, row.agent_id).status, held=tx.held)
        waits = down if state == State.UNKNOWN else down or paused
        if (
            state is State.PENDING
            and row.proposed_at > tx.ago(row.expires_at - row.proposed_at) + 1
        ):
            continue  # only a step of the clock has made it so old
        if state in (State.PENDING, State.EXECUTING) or not waits:
            found.append((row.id, state, row.connector))
    return found


class ReadAhead(NamedTuple):
    """A call with its large text, which was read, hashed and scanned before the lock."""

    call: Call | None = None
    parsed: ParsedCall | None = None
    thread: ThreadState | None = None
    """That of the message which the call answers, as it is now."""


def read_ahead(call: Call, mandate: Mandate, tool: Tool | None, settings: Settings) -> ReadAhead:
    if tool is None or call.state not in WAITING:
        return ReadAhead(call)
    parsed = parse_approved(tool, call.request, settings.max_recipients)
    if not parsed.problem:
        check_ahead(mandate, parsed)
    return ReadAhead(call, parsed)


def take_up(
    tx: Transaction,
    call_id: str,
    was: State,
    toolbox: Toolbox,
    settings: Settings,
    ahead: ReadAhead = ReadAhead(),  # noqa: B008
) -> Resumed | None:
    """None where nothing is left to do, as when another process was quicker."""
    call = records.find(tx, call_id, text=False)
    if call is None or call.state is not was or call.due_at is None or call.due_at > tx.now:
        return None
    if was in REACHING_OUT:
        call = texts.with_text(tx, call, ahead.call)
    tool, lease = toolbox.as_pinned(call.tool, call.pin), tx.now + settings.lease_seconds
    if was is State.PENDING:
        proposals.expire(tx, call, "No one decided in time.")
    elif was is State.EXECUTING:
        why = Outcome("The gateway stopped while the call was under way.")
        save_transition(
            tx, call, State.UNKNOWN, code=Code.OUTCOME_UNKNOWN, outcome=why, due_at=tx.now
        )
    elif was is State.UNKNOWN:
        records.extend_lease(tx, [call.id], lease if tool and call.ticket_id else None)
        if tool and call.ticket_id:
            return Resumed(call, tool, stored_ticket(tx, call.ticket_id), was)
    elif is_paused(agent_by_id(tx, call.agent_id).status, held=tx.held):
        return None
    elif was is State.DELAYED:
        return _retry(tx, call, tool, lease, ahead.thread)
    elif tool is None:
        proposals.expire(tx, call, proposals.CONNECTOR_CHANGED)
    elif still_approved := recheck_approved(tx, call, tool, settings, *ahead[1:]).arguments:
        mandate = mandate_by_id(tx, str(call.mandate_id))
        try:
            ticket = issue_ticket(
                tx, mandate, tool, still_approved, call.id, approved=True, agent_id=call.agent_id
            )
        except Refusal as refusal:  # the authority's own check
            save_transition(tx, call, State.REFUSED, **because(refusal))
            return None
        call = save_transition(tx, call, State.EXECUTING, ticket_id=ticket["id"], due_at=lease)
        return Resumed(call, tool, ticket, was)
    return None


class Rechecked(NamedTuple):
    call: Call
    arguments: Arguments | None = None
    """Set if the call is still approved."""


def recheck_approved(
    tx: Transaction,
    call: Call,
    tool: Tool,
    settings: Settings,
    parsed: ParsedCall | None = None,
    thread: ThreadState | None = None,
) -> Rechecked:
    """A yes does not override the policy. A call that no longer passes is refused, or goes back.

    What was `parsed` before the lock is used only if it is still the call's.
    """
    if not (parsed and parsed.tool is tool and parsed.arguments.values == call.request.arguments):
        parsed = parse_approved(tool, call.request, settings.max_recipients)
    facts, is_overtaken = with_thread(call.request.facts, thread), _is_overtaken(call, thread)
    snapshot = take_snapshot(tx, Stage.APPROVAL, call, parsed, facts)
    decision = decide(parsed, snapshot._replace(is_overtaken=is_overtaken))
    if decision.verdict == "allow":
        return Rechecked(call, parsed.arguments)
    request = replace(call.request, facts=facts, checks=decision.checks or call.request.checks)
    if decision.mandate and decision.verdict == "review":
        why = "It was approved, but is now above a cap, on which others decide."
        if is_overtaken:
            why = (
                "It was approved, but a colleague has answered this thread since. Read the thread "
                "on its card, or with `hap-gateway approvals show`."
            )
        again = proposals.proposed(tx.now, decision.mandate, request, why)
        return Rechecked(save_transition(tx, call, State.PENDING, **again))
    why_not = because(decision.refusal())
    return Rechecked(save_transition(tx, call, State.REFUSED, request=request, **why_not))


def with_thread(
    facts: AnsweredMessage | None, thread: ThreadState | None
) -> AnsweredMessage | None:
    """The rest stays as it was first looked up, so an archived message can still be answered."""
    return facts if thread is None else (facts or AnsweredMessage()).with_details(thread=thread)


def _is_overtaken(call: Call, thread: ThreadState | None) -> bool:
    known = call.request.facts.thread.by_colleagues if call.request.facts else ()
    return thread is not None and not set(thread.by_colleagues) <= set(known)


def late_objection(
    tx: Transaction, call: Call, tool: Tool, thread: ThreadState | None = None
) -> Refusal | None:
    """Why a ticket that was issued a while ago may no longer be used."""
    parsed = ParsedCall(tool)
    snapshot = take_snapshot(tx, Stage.RETRY, call, parsed, None)
    decision = decide(parsed, snapshot._replace(is_overtaken=_is_overtaken(call, thread)))
    return None if decision.verdict == "allow" else decision.refusal()


def _retry(
    tx: Transaction, call: Call, tool: Tool | None, lease: float, thread: ThreadState | None
) -> Resumed | None:
    if tool is None:
        why = Outcome(f"{proposals.CONNECTOR_CHANGED} Make the call again.")
        save_transition(tx, call, State.FAILED, code=Code.TOOL_CHANGED, outcome=why)
        return None
    if objection := late_objection(tx, call, tool, thread):
        save_transition(tx, call, State.FAILED, **because(objection))
        return None
    ticket = stored_ticket(tx, str(call.ticket_id))
    call = save_transition(tx, call, State.EXECUTING, due_at=lease)
    return Resumed(call, tool, ticket, State.DELAYED)


def key_is_remembered(tool: Tool, age: float) -> bool:
    kept = tool.rule.idempotency.seconds if tool.rule.idempotency else 0
    # A ticket from the future shows that a clock has stepped, and so its age is not known.
    return -SMALLEST_STEP < age < kept - min(MARGIN_SECONDS, kept / 2)


def may_repeat(tx: Transaction, call: Call, tool: Tool) -> bool:
    """Whether a call has errored, and may go again since its key is known."""
    if call.state is not State.ERRORED or call.pin != tool.pin:
        return False
    age = tx.latest - stored_ticket(tx, str(call.ticket_id))["timestamp"]
    return key_is_remembered(tool, age) and late_objection(tx, call, tool) is None


def take_up_errored(
    tx: Transaction, call_id: str, tool: Tool, settings: Settings, known: Call | None = None
) -> Resumed | None:
    """An agent has repeated a call. `known` is that call with its text, read before the lock."""
    call = records.find(tx, call_id, text=False)
    if call is None or not may_repeat(tx, call, tool):
        return None
    call, ticket = texts.with_text(tx, call, known), stored_ticket(tx, str(call.ticket_id))
    if call.request.arguments is None:
        return None
    call = save_transition(tx, call, State.EXECUTING, due_at=tx.now + settings.lease_seconds)
    return Resumed(call, tool, ticket, State.ERRORED)


def with_a_changed_tool(tx: Transaction, toolbox: Toolbox) -> list[str]:
    """The proposals whose tool has changed or gone. A connector that is down proves nothing."""
    return [
        call.id
        for call in records.summaries(tx, WAITING)
        if (tool := toolbox.tools.get(call.tool)) is None
        or (tool.listing.up and tool.pin != call.pin)
    ]
