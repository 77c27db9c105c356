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
from gateway.mandates.signed import mandate_by_id
from gateway.policy.decision import decide, is_paused
from gateway.policy.snapshot import Arguments, ParsedCall, Stage
from gateway.policy.tools import Tool
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import WAITING, Call, Outcome, State, because
from gateway.store.calls.records import save_transition
from gateway.store.database import Transaction

MARGIN_SECONDS = 120
"""A repeat must arrive while the connector still remembers its key."""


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
        if state in (State.PENDING, State.EXECUTING) or not waits:
            found.append((row.id, state, row.connector))
    return found


def take_up(
    tx: Transaction, call_id: str, was: State, toolbox: Toolbox, settings: Settings
) -> Resumed | None:
    """None where nothing is left to do, as when another process was quicker."""
    call = records.find(tx, call_id)
    if call is None or call.state is not was or call.due_at is None or call.due_at > tx.now:
        return None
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
        return _retry(tx, call, tool, lease)
    elif tool is None:
        proposals.expire(tx, call, proposals.CONNECTOR_CHANGED)
    elif still_approved := recheck_approved(tx, call, tool, settings).arguments:
        mandate = mandate_by_id(tx, str(call.mandate_id))
        try:
            ticket = issue_ticket(tx, mandate, tool, still_approved, call.id, approved=True)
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


def recheck_approved(tx: Transaction, call: Call, tool: Tool, settings: Settings) -> Rechecked:
    """A yes does not override the policy. A call that no longer passes is refused, or goes back."""
    parsed = parse_approved(tool, call.request, settings.max_recipients)
    snapshot = take_snapshot(tx, Stage.APPROVAL, call, parsed, call.request.facts)
    decision = decide(parsed, snapshot)
    if decision.verdict == "allow":
        return Rechecked(call, parsed.arguments)
    request = replace(call.request, checks=decision.checks or call.request.checks)
    if decision.mandate and decision.verdict == "review":
        why = "It was approved, but is now above a cap, on which others decide."
        again = proposals.proposed(tx.now, decision.mandate, request, why)
        return Rechecked(save_transition(tx, call, State.PENDING, **again))
    why_not = because(decision.refusal())
    return Rechecked(save_transition(tx, call, State.REFUSED, request=request, **why_not))


def late_objection(tx: Transaction, call: Call, tool: Tool) -> Refusal | None:
    """Why a ticket that was issued a while ago may no longer be used."""
    parsed = ParsedCall(tool)
    decision = decide(parsed, take_snapshot(tx, Stage.RETRY, call, parsed, None))
    return None if decision.verdict == "allow" else decision.refusal()


def _retry(tx: Transaction, call: Call, tool: Tool | None, lease: float) -> Resumed | None:
    if tool is None:
        why = Outcome(f"{proposals.CONNECTOR_CHANGED} Make the call again.")
        save_transition(tx, call, State.FAILED, code=Code.TOOL_CHANGED, outcome=why)
        return None
    if objection := late_objection(tx, call, tool):
        save_transition(tx, call, State.FAILED, **because(objection))
        return None
    ticket = stored_ticket(tx, str(call.ticket_id))
    call = save_transition(tx, call, State.EXECUTING, due_at=lease)
    return Resumed(call, tool, ticket, State.DELAYED)


def key_is_remembered(tool: Tool, age: float) -> bool:
    kept = tool.rule.idempotency.seconds if tool.rule.idempotency else 0
    return age < kept - min(MARGIN_SECONDS, kept / 2)


def take_up_errored(
    tx: Transaction, call_id: str, tool: Tool, settings: Settings
) -> Resumed | None:
    """An agent has repeated a call. If that errored, it may go again while its key is known."""
    call = records.find(tx, call_id)
    if call is None or call.state is not State.ERRORED or call.pin != tool.pin:
        return None
    ticket = stored_ticket(tx, str(call.ticket_id))
    safe = call.request.arguments is not None and key_is_remembered(
        tool, tx.now - ticket["timestamp"]
    )
    if not safe or late_objection(tx, call, tool):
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
