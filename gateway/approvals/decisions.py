"""Approving, editing, rejecting and reopening proposals. The first decision wins."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.approvals.deciders import Decider, record_verdict, require_decider
from gateway.approvals.views import CallView, verdicts, view, view_proposal
from gateway.gate import guards, proposals, records
from gateway.gate.admission import unreachable
from gateway.gate.arguments import Arguments, read_arguments
from gateway.gate.decision import needs_look_up
from gateway.gate.gate import Gate
from gateway.gate.judging import judge
from gateway.gate.lookups import look_up
from gateway.gate.records import Call, Facts, Json, Outcome
from gateway.gate.resumption import recheck_approved
from gateway.gate.states import State
from gateway.gate.tools import Tool
from gateway.hap.errors import Code, Refusal
from gateway.identity.agents import Status
from gateway.mandates.signed import Mandate, mandates_of
from gateway.store.transactions import Transaction

MAX_REASON_LENGTH = 2000


class _Version(NamedTuple):
    """A call's arguments, read afresh."""

    tool: Tool
    arguments: Arguments
    facts: Facts | None


async def approve(
    gate: Gate,
    proposal_id: str,
    by: Decider,
    *,
    version: str | None = None,
    arguments: Json | None = None,
) -> CallView:
    """`version` is the one that the person saw; `arguments` are all of them, after an edit.

    A server then issues the ticket and sends. An edit that fails a check changes nothing.
    """
    seen = await gate.database.look(lambda tx: _undecided(tx, proposal_id, by, version))
    edit = None
    if arguments is not None and arguments != seen.call.request.arguments:
        assert seen.mandate
        edit = await _read_version(gate, seen.call, arguments, [seen.mandate], afresh=False)
    tool = gate.toolbox.tools.get(seen.call.tool)

    def work(tx: Transaction) -> CallView:
        call = _undecided(tx, proposal_id, by, version or seen.call.request.version).call
        if tool and tool.listing.up and tool.pin != call.pin:
            return view(tx, proposals.expire(tx, call, proposals.CONNECTOR_CHANGED))
        if edit:
            call = _edit(tx, call, edit)
            require_decider(view(tx, call), by)
        record_verdict(tx, call, "approve", by)
        call = records.move(tx, call, State.APPROVED, due_at=tx.now)
        if tool and tool.definition:
            call = recheck_approved(tx, call, tool, gate.settings).call
        return view(tx, call)

    decided = await gate.database.run(work)
    if (call := decided.call).state is not State.APPROVED:
        message = f"Nothing is sent, and the proposal is now {call.state}. {call.outcome.message}"
        raise Refusal(call.code or Code.PROPOSAL_MISMATCH, message, call.outcome.field)
    return decided


def reject(
    tx: Transaction, proposal_id: str, by: Decider, reason: str = "", version: str | None = None
) -> CallView:
    if len(reason) > MAX_REASON_LENGTH:
        message = f"The reason is longer than {MAX_REASON_LENGTH} characters. Shorten it."
        raise Refusal(Code.INVALID_INPUT, message, "reason")
    call = _undecided(tx, proposal_id, by, version).call
    record_verdict(tx, call, "reject", by)
    why = Outcome(reason.strip())
    return view(
        tx, records.move(tx, call, State.REJECTED, code=Code.PROPOSAL_REJECTED, outcome=why)
    )


async def reopen(gate: Gate, proposal_id: str, by: Decider) -> CallView:
    """Put a lapsed proposal before its approvers again, under today's mandates."""

    def lapsed(tx: Transaction) -> tuple[Call, Sequence[Mandate]]:
        seen = view_proposal(tx, proposal_id)
        require_decider(seen, by)
        call = seen.call
        if call.state not in (State.EXPIRED, State.REFUSED) and not _overdue(call, tx.now):
            message = f"The proposal is {call.state}. Only one that has expired can be reopened."
            raise Refusal(Code.ALREADY_DECIDED, message, "proposal_id")
        if seen.agent.status is Status.REVOKED or call.request.arguments is None:
            message = "Its agent was revoked, or its text was erased. Answer by hand."
            raise Refusal(Code.NOT_PERMITTED, message, "proposal_id")
        return call, mandates_of(tx, call.agent_id)

    call, mandates = await gate.database.look(lapsed)
    fresh = await _read_version(gate, call, call.request.arguments or {}, mandates, afresh=True)

    def work(tx: Transaction) -> CallView:
        call, mandates = lapsed(tx)
        if call.state is State.PENDING:
            call = proposals.expire(tx, call, "No one decided in time.")
        proposals.require_room(tx, call.agent_id, gate.settings.max_open_proposals)
        changes = _checked(tx, call, fresh, mandates)
        record_verdict(tx, call, "reopen", by)
        return view(tx, records.move(tx, call, State.PENDING, **changes))

    return await gate.database.run(work)


def _overdue(call: Call, now: float) -> bool:
    return call.state is State.PENDING and call.expires_at is not None and call.expires_at <= now


def _undecided(tx: Transaction, proposal_id: str, by: Decider, version: str | None) -> CallView:
    seen = view_proposal(tx, proposal_id)
    require_decider(seen, by)
    call = seen.call
    if call.state is State.EXPIRED or _overdue(call, tx.now):
        why = call.outcome.message if call.state is State.EXPIRED else "No one decided in time."
        message = f"The proposal has expired. {why} Reopen it, to have it checked afresh."
        raise Refusal(Code.PROPOSAL_EXPIRED, message, "proposal_id")
    if call.state is not State.PENDING:
        last = verdicts(tx, call.id)[-1:]
        who = "".join(f" ({v.verdict}, by {v.by or 'the webhook'})" for v in last)
        message = f"The proposal was decided already{who}, and is now {call.state}."
        raise Refusal(Code.ALREADY_DECIDED, message, "proposal_id")
    if version is not None and version != call.request.version:
        message = "The proposal is not the version that you saw. Look at it again."
        raise Refusal(Code.PROPOSAL_MISMATCH, message, "version")
    return seen


async def _read_version(
    gate: Gate, call: Call, values: Json, mandates: Sequence[Mandate], *, afresh: bool
) -> _Version:
    if call.connector:
        await gate.connectors.ready(call.connector)
    tool = gate.toolbox.find(call.tool)
    if tool.withheld or tool.definition is None:
        raise tool.withheld or unreachable(tool)
    if tool.pin != call.pin:
        message = f"{proposals.CONNECTOR_CHANGED} Have the agent make it again."
        raise Refusal(Code.TOOL_CHANGED, message, "proposal_id")
    arguments = read_arguments(tool, values, gate.settings.max_recipients)
    request = call.request
    arguments = replace(arguments, key=request.key, review_reason=request.review_reason)
    facts = request.facts
    if afresh or guards.answers_digest(gate.database.vault, tool, arguments) != call.answers:
        wanted = needs_look_up(mandates, tool, arguments)
        facts = await look_up(gate.connectors, tool, arguments.values) if wanted else None
    return _Version(tool, arguments, facts)


def _edit(tx: Transaction, call: Call, edit: _Version) -> Call:
    mandate = view(tx, call).mandate
    assert mandate
    original = call.request.arguments if call.request.original is None else call.request.original
    kept = replace(call, request=replace(call.request, original=original))
    return records.move(tx, call, State.PENDING, **_checked(tx, kept, edit, [mandate]))


def _checked(tx: Transaction, call: Call, version: _Version, mandates: Sequence[Mandate]) -> Json:
    """Check from the start, and claim each version, so that a repeat of none is sent."""
    tool, arguments, facts = version
    decision = judge(tx, mandates, tool, arguments, facts, call_id=call.id)
    if decision.mandate is None or decision.verdict == "refuse":
        raise decision.refusal()
    request = replace(call.request, arguments=arguments.values, facts=facts, checks=decision.checks)
    versions = [replace(arguments, values=v) for v in (request.original, request.arguments) if v]
    marks = [guards.fingerprint(tx.vault, call.agent_id, tool, v) for v in versions or [arguments]]
    guards.reclaim(tx, [mark for mark in marks if mark], call.id)
    answers = guards.answers_digest(tx.vault, tool, arguments)
    return proposals.proposed(tx.now, decision.mandate, request) | {"answers": answers}
