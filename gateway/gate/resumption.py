"""Taking up a stored call whose time has come. Whatever waited is checked again, under the lock."""

from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import select

from gateway.authority.issuing import stored_ticket
from gateway.errors import Code, Refusal
from gateway.gate import proposals, records
from gateway.gate.arguments import Arguments, read_arguments
from gateway.gate.judging import issue_ticket, judge, standstill
from gateway.gate.records import Call, Outcome, because
from gateway.gate.states import State
from gateway.gate.tools import Tool, Toolbox
from gateway.hap.checks import first_failure
from gateway.hap.tickets import Ticket, standing_checks
from gateway.identity.agents import Status, agent_by_id
from gateway.mandates.signed import mandate_by_id
from gateway.settings import Settings
from gateway.store.tables.calls import calls, decisions
from gateway.store.transactions import Transaction


class Resumed(NamedTuple):
    """An executing call is to be forwarded, and an unknown one to be settled."""

    call: Call
    tool: Tool
    ticket: Ticket
    was: State


def due_calls(tx: Transaction, toolbox: Toolbox) -> list[tuple[str, State, str]]:
    """(id, state, connector), oldest first, without those that can only go on waiting."""
    due = select(calls.c.seq, calls.c.id, calls.c.state, calls.c.connector, calls.c.agent_id).where(
        calls.c.open.is_not(None), calls.c.due_at <= tx.now
    )
    found = []
    for row in sorted(tx.execute(due), key=lambda row: row.seq):
        state, listing = State(row.state), toolbox.listings.get(row.connector)
        down = listing is not None and not listing.up
        paused = tx.held or agent_by_id(tx, row.agent_id).status is Status.PAUSED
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
        records.move(tx, call, State.UNKNOWN, code=Code.OUTCOME_UNKNOWN, outcome=why, due_at=tx.now)
    elif was is State.UNKNOWN:
        records.extend_lease(tx, [call.id], lease if tool and call.ticket_id else None)
        if tool and call.ticket_id:
            return Resumed(call, tool, stored_ticket(tx, call.ticket_id), was)
    elif tx.held or agent_by_id(tx, call.agent_id).status is Status.PAUSED:
        return None
    elif was is State.DELAYED:
        return _retry(tx, call, tool, lease)
    elif tool is None:
        proposals.expire(tx, call, proposals.CONNECTOR_CHANGED)
    elif cleared := recheck_approved(tx, call, tool, settings).arguments:
        mandate = mandate_by_id(tx, str(call.mandate_id))
        ticket = issue_ticket(tx, mandate, tool, cleared, call.id, approved=True)
        call = records.move(tx, call, State.EXECUTING, ticket_id=ticket["id"], due_at=lease)
        return Resumed(call, tool, ticket, was)
    return None


class Rechecked(NamedTuple):
    call: Call
    arguments: Arguments | None = None
    """Set if the call is still approved."""


def recheck_approved(tx: Transaction, call: Call, tool: Tool, settings: Settings) -> Rechecked:
    """A yes resumes at the decision: a call that fails a check cannot be approved through."""
    mandate, request = mandate_by_id(tx, str(call.mandate_id)), call.request
    try:
        if tool.withheld:
            raise tool.withheld
        arguments = read_arguments(tool, request.arguments, settings.max_recipients)
        if arguments.values != request.arguments:
            raise Refusal(Code.TOOL_CHANGED, "The tool's schema has changed. Make the call again.")
        arguments = replace(arguments, review_reason=request.review_reason)
        decision = judge(
            tx, [mandate], tool, arguments, request.facts, call_id=call.id, approved=True
        )
        request = replace(request, checks=decision.checks)
        if decision.verdict == "refuse":
            raise decision.refusal()
    except Refusal as refusal:
        return Rechecked(records.move(tx, call, State.REFUSED, request=request, **because(refusal)))
    if replace(call, request=request).above_cap and not _cap_approver_agreed(tx, call):
        again = proposals.proposed(tx.now, mandate, request)
        why = Outcome("It was approved, but is now above a cap, on which others decide.")
        return Rechecked(records.move(tx, call, State.PENDING, **again, outcome=why))
    return Rechecked(call, arguments)


def _cap_approver_agreed(tx: Transaction, call: Call) -> bool:
    last = select(decisions.c.user_id).where(decisions.c.call_id == call.id)
    approver = tx.execute(last.order_by(decisions.c.seq.desc()).limit(1)).scalar()
    return approver in mandate_by_id(tx, str(call.mandate_id)).parties.cap_approvers


def late_objection(tx: Transaction, call: Call, tool: Tool) -> Refusal | None:
    """Why a ticket that was issued a while ago may no longer be used."""
    mandate = mandate_by_id(tx, str(call.mandate_id))
    revoked = mandate.revoked_at is not None
    failure = first_failure(standing_checks(mandate.grant, revoked, int(tx.now)))
    stop = standstill(tx, agent_by_id(tx, call.agent_id), change=True)
    return stop or tool.withheld or (failure.refusal() if failure else None)


def _retry(tx: Transaction, call: Call, tool: Tool | None, lease: float) -> Resumed | None:
    if tool is None:
        why = Outcome(f"{proposals.CONNECTOR_CHANGED} Make the call again.")
        records.move(tx, call, State.FAILED, code=Code.TOOL_CHANGED, outcome=why)
        return None
    if objection := late_objection(tx, call, tool):
        records.move(tx, call, State.FAILED, **because(objection))
        return None
    ticket = stored_ticket(tx, str(call.ticket_id))
    call = records.move(tx, call, State.EXECUTING, due_at=lease)
    return Resumed(call, tool, ticket, State.DELAYED)
