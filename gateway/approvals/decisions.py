"""Approving, editing, rejecting and reopening proposals. The first decision wins."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.approvals.deciders import Decider, record_verdict, require_decider
from gateway.approvals.views import CallView, verdicts, view, view_proposal
from gateway.errors import Code, Refusal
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
    proposed_at: float | None = None,
) -> CallView:
    """`version` is the one that the person saw; `arguments` are all of them, after an edit.
    With `proposed_at`, a yes given before the proposal was reopened or came back does not count.

    A server then issues the ticket and sends. An edit that fails a check changes nothing.
    """
    seen = await gate.database.read_async(lambda tx: undecided(tx, proposal_id, by, version))
    edit = None
    if arguments is not None and arguments != seen.call.request.arguments:
        assert seen.mandate
        edit = await _read_version(gate, seen.call, arguments, [seen.mandate], afresh=False)
    tool = gate.toolbox.tools.get(seen.call.tool)

    def work(tx: Transaction) -> CallView:
        call = undecided(tx, proposal_id, by, seen.call.request.version, proposed_at).call
        if tool and tool.listing.up and tool.pin != call.pin:
            raise _changed()
        if edit:
            call = _edit(tx, call, edit)
            if call.above_cap:  # whoever may approve the larger call may also make it smaller
                require_decider(view(tx, call), by)
        record_verdict(tx, call, "approve", by)
        call = records.move(tx, call, State.APPROVED, due_at=tx.now)
        if tool and tool.definition:
            call = recheck_approved(tx, call, tool, gate.settings).call
        return view(tx, call)

    decided = await gate.database.write_async(work)
    if (call := decided.call).state is not State.APPROVED:
        message = f"Nothing is sent, and the proposal is now {call.state}. {call.outcome.message}"
        raise Refusal(call.code or Code.PROPOSAL_MISMATCH, message, call.outcome.field)
    return decided


def reject(
    tx: Transaction,
    proposal_id: str,
    by: Decider,
    reason: str = "",
    version: str | None = None,
    proposed_at: float | None = None,
) -> CallView:
    if len(reason) > MAX_REASON_LENGTH:
        message = f"The reason is longer than {MAX_REASON_LENGTH} characters. Shorten it."
        raise Refusal(Code.INVALID_INPUT, message, "reason")
    call = undecided(tx, proposal_id, by, version, proposed_at).call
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

    call, mandates = await gate.database.read_async(lapsed)
    version = call.request.version
    fresh = await _read_version(gate, call, call.request.arguments or {}, mandates, afresh=True)

    def work(tx: Transaction) -> CallView:
        call, mandates = lapsed(tx)
        if call.request.version != version:
            raise _not_as_seen()
        if call.state is State.PENDING:
            call = proposals.expire(tx, call, "No one decided in time.")
        proposals.require_room(tx, call.agent_id, gate.settings.max_open_proposals)
        changes = _checked(tx, call, fresh, mandates)
        # The agent may have made either version again since.
        versions = [v for v in (call.request.original, fresh.arguments.values) if v is not None]
        _claim(tx, call, fresh, versions, on_purpose=fresh.arguments.key is not None)
        record_verdict(tx, call, "reopen", by)
        why = Outcome("A person reopened it.")
        return view(tx, records.move(tx, call, State.PENDING, **changes, outcome=why))

    return await gate.database.write_async(work)


def _overdue(call: Call, now: float) -> bool:
    return call.state is State.PENDING and call.expires_at is not None and call.expires_at <= now


def undecided(
    tx: Transaction,
    proposal_id: str,
    by: Decider,
    version: str | None = None,
    proposed_at: float | None = None,
) -> CallView:
    """The proposal, if it waits for this decider, and is still what they saw."""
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
    if version not in (None, call.request.version) or proposed_at not in (None, call.proposed_at):
        raise _not_as_seen()
    return seen


def _not_as_seen() -> Refusal:
    message = "The proposal is not the version that you saw. Look at it again."
    return Refusal(Code.PROPOSAL_MISMATCH, message, "version")


def _changed() -> Refusal:
    """Only a server expires a proposal for this: a command may have been given other files."""
    message = (
        f"{proposals.CONNECTOR_CHANGED} Reopen the proposal once it has expired. If nothing "
        "changed, give this command the gateway's HAP_PROFILES_DIR."
    )
    return Refusal(Code.TOOL_CHANGED, message, "proposal_id")


async def _read_version(
    gate: Gate, call: Call, values: Json, mandates: Sequence[Mandate], *, afresh: bool
) -> _Version:
    if call.connector:
        await gate.connectors.ready(call.connector)
    tool = gate.toolbox.find(call.tool)
    if tool.withheld or tool.definition is None:
        raise tool.withheld or unreachable(tool)
    if not tool.has_mode_of(call.pin):
        message = "The connector has changed between simulation and live. Answer by hand."
        raise Refusal(Code.TOOL_CHANGED, message, "proposal_id")
    if tool.pin != call.pin and not afresh:
        raise _changed()
    arguments = read_arguments(tool, values, gate.settings.max_recipients)
    request = call.request
    arguments = replace(arguments, key=request.key, review_reason=request.review_reason)
    facts = request.facts
    if afresh or guards.answers_digest(gate.database.vault, tool, arguments) != call.answers:
        wanted = needs_look_up(mandates, tool, arguments)
        facts = await look_up(gate.connectors, tool, arguments.values) if wanted else None
    return _Version(tool, arguments, facts)


def _edit(tx: Transaction, call: Call, edit: _Version) -> Call:
    """The earlier versions keep their guards, so that a repeat of none is sent."""
    mandate, request = view(tx, call).mandate, call.request
    assert mandate
    if edit.arguments.values == request.arguments:
        return call
    original = request.arguments if request.original is None else request.original
    undone = edit.arguments.values == original
    kept = replace(call, request=replace(request, original=None if undone else original))
    changes = _checked(tx, kept, edit, [mandate])
    if not undone:
        _claim(tx, call, edit, [edit.arguments.values])
    return records.move(tx, call, State.PENDING, **changes)


def _checked(tx: Transaction, call: Call, version: _Version, mandates: Sequence[Mandate]) -> Json:
    """Check from the start. Gives the changes that make this version the proposal."""
    tool, arguments, facts = version
    decision = judge(tx, mandates, tool, arguments, facts, call_id=call.id)
    if decision.mandate is None or decision.verdict == "refuse":
        raise decision.refusal()
    request = replace(call.request, arguments=arguments.values, facts=facts, checks=decision.checks)
    answers = guards.answers_digest(tx.vault, tool, arguments)
    changes = proposals.proposed(tx.now, decision.mandate, request)
    return changes | {"answers": answers, "pin": tool.pin}


def _claim(
    tx: Transaction, call: Call, read: _Version, values: Sequence[Json], *, on_purpose: bool = False
) -> None:
    versions = (replace(read.arguments, values=each) for each in values)
    marks = (guards.fingerprint(tx.vault, call.agent_id, read.tool, each) for each in versions)
    guards.reclaim(tx, [mark for mark in marks if mark], call.id, on_purpose=on_purpose)
