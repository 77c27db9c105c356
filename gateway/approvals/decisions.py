"""Approving, editing, rejecting and reopening proposals. The first decision wins.

Where a mandate asks for every cap approver, a yes only counts toward that, and one no ends it.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gateway.approvals.edits import ending_grows, surprise_in
from gateway.approvals.views import CallView, verdicts, view, view_proposal
from gateway.errors import Code, Refusal
from gateway.gate import proposals
from gateway.gate.arguments import parse_version
from gateway.gate.documents import Documents, Order
from gateway.gate.look_ups import LookUpOutage, look_up, thread_now
from gateway.gate.memory import gather_evidence
from gateway.gate.resumption import read_ahead, recheck_approved, with_thread
from gateway.gate.snapshots import (
    address_digests,
    answers_digest,
    fingerprint,
    message_id_of,
    take_snapshot,
)
from gateway.gate.toolbox import LiveTools
from gateway.hap.canonical import Json
from gateway.identity.agents import Status
from gateway.identity.users import User
from gateway.mandates.signed import Mandate, mandate_by_id, mandates_of
from gateway.policy.customers import Evidence, is_watched
from gateway.policy.decision import decide, may_approve, missing_approvers, needs_look_up
from gateway.policy.mandates import check_ahead, governing, passed_ahead
from gateway.policy.snapshot import ParsedCall, Stage
from gateway.settings import Settings
from gateway.store.calls import files, guards, records, remarks, texts
from gateway.store.calls.call import AnsweredMessage, Call, Changes, Outcome, State, ThreadState
from gateway.store.calls.remarks import Remark
from gateway.store.database import Database, Transaction
from gateway.waking.again import after_rejection

MAX_REASON_LENGTH = 2000
LOOK_SECONDS = 10


class Decider(NamedTuple):
    user: User | None
    """None only where the approval webhook names no one. The operator answers for it."""
    channel: str
    """terminal, console or webhook."""


def may_decide(seen: CallView, user: User | None) -> bool:
    if user:
        return any(user.id == decider.id for decider in seen.deciders)
    mandate = seen.mandate
    return mandate is not None and may_approve(mandate.parties, None, above_cap=seen.call.above_cap)


def may_reopen(seen: CallView, user: User | None) -> bool:
    """Not only its deciders, who may be gone. It is decided afresh, under today's mandates."""
    if user is None or may_decide(seen, user):
        return may_decide(seen, user)
    in_charge = seen.team.leads if seen.team else [seen.mandate and seen.mandate.parties.owner]
    return user.id in in_charge or (user.admin and not seen.deciders)


def require_decider(seen: CallView, by: Decider) -> None:
    if may_decide(seen, by.user):
        return
    names = " or ".join(user.name for user in seen.deciders) or "a user who was removed"
    message = f"Only {names} may decide on this call. Ask them."
    if seen.team and by.user and not (by.user.admin or by.user.id in seen.team.members):
        message = f"This call belongs to the team {seen.team.name}. Ask one of its leads."
    elif not seen.deciders and seen.mandate and (why := seen.mandate.why_suspended()):
        message = f"No one may decide on this call, since {why}. Ask a lead for a new mandate."
    raise Refusal(Code.NOT_PERMITTED, message, "user")


def record_verdict(tx: Transaction, call: Call, verdict: str, by: Decider) -> None:
    records.add_verdict(tx, call, verdict, by.user.id if by.user else None, by.channel)


class _Version(NamedTuple):
    """A proposal's arguments, or an edit of them, read against today's tool."""

    parsed: ParsedCall
    message: AnsweredMessage | None
    evidence: Evidence | None = None


class Approvals:
    """The two decisions that need the policy's answer. A rejection needs none."""

    def __init__(self, settings: Settings, database: Database, tools: LiveTools) -> None:
        self._settings, self._database, self._tools = settings, database, tools
        self._documents = Documents(settings, database, tools.connectors)

    async def approve(
        self,
        proposal_id: str,
        by: Decider,
        *,
        version: str | None = None,
        arguments: Json | None = None,
        proposed_at: float | None = None,
        replies_seen: Collection[str] = (),
        objection: Callable[[Transaction, CallView], Refusal | None] = lambda *_: None,
    ) -> CallView:
        """`version` is the one that the person saw; `arguments` are all of them, after an edit.
        With `proposed_at`, a yes given before the proposal was reopened or came back is refused.
        `replies_seen` are the colleagues' replies in the thread that the person was shown.
        `objection` is asked under the lock, before anything is changed.

        A server then issues the ticket and sends. An edit that fails a check changes nothing.
        A proposal that still needs someone else's yes stays pending.
        """
        seen = await self._database.read_async(lambda tx: undecided(tx, proposal_id, by, version))
        edit, saw = None, seen.call.request.version
        if arguments is not None and arguments != seen.call.request.arguments:
            assert seen.mandate
            edit = await self._read_version(Stage.EDIT, seen.call, arguments, [seen.mandate])
        tool, parsed = self._tools.current.tools.get(seen.call.tool), edit and edit.parsed
        if seen.call.request.text_apart and seen.mandate and not edit:
            read = seen.call, seen.mandate, tool, self._settings
            parsed = (await asyncio.to_thread(read_ahead, *read)).parsed
        same_message = not edit or edit.message is seen.call.request.facts
        thread = await self._thread_now(seen) if same_message else None
        has_new_ending = edit is not None and await ending_grows(
            self._tools.connectors, seen, edit.parsed
        )

        def work(tx: Transaction) -> CallView | Refusal:
            waiting = undecided(tx, proposal_id, by, saw, proposed_at, text=False)
            if refusal := objection(tx, waiting):
                raise refusal
            call = waiting.call
            _require_not_suspended(mandate_by_id(tx, str(call.mandate_id)))
            call = texts.with_text(tx, call, seen.call)
            unreadable = edit and edit.parsed.problem  # the policy refuses it, and says why
            if tool and tool.listing.up and tool.pin != call.pin and not unreadable:
                raise _changed()
            if edit:
                shown, call = call.request, self._edit(tx, call, edit)
                if unseen := surprise_in(call.request, shown, has_new_ending=has_new_ending):
                    return unseen
                if call.above_cap:  # an edit that raises a call above a cap changes who decides
                    require_decider(view(tx, call), by)
            call = _say_yes(tx, _having_seen(tx, call, thread, replies_seen), by)
            if call.state is State.PENDING:
                return view(tx, call)
            if tool and tool.definition:
                call = recheck_approved(tx, call, tool, self._settings, parsed, thread).call
            if call.state is State.APPROVED:
                return view(tx, call)
            message = (
                f"Nothing is sent, and the proposal is now {call.state}. {call.outcome.message}"
            )
            return Refusal(call.code or Code.PROPOSAL_MISMATCH, message, call.outcome.field)

        try:
            decided = await self._database.write_async(work)
        except Refusal:  # nothing was saved
            fetched = edit.parsed.arguments.files if edit else ()
            await files.drop(
                self._database, [f for f in fetched if f not in seen.call.request.files]
            )
            raise
        if isinstance(decided, Refusal):  # raised only now, so that the new state is stored
            raise decided
        return decided

    async def reopen(self, proposal_id: str, by: Decider) -> CallView:
        """Put a lapsed proposal before its approvers again, under today's mandates."""
        call, mandates = await self._database.read_async(lambda tx: _lapsed(tx, proposal_id, by))
        known, request = call, call.request
        fresh = await self._read_version(Stage.REOPENING, call, request.arguments or {}, mandates)
        gone = fresh.message and fresh.message.problem and fresh.parsed.tool.pin == call.pin
        if gone and await self._database.read_async(lambda tx: records.has_had_a_yes(tx, call.id)):
            # An approved reply goes although a colleague has archived what it answers.
            thread = fresh.message.thread if fresh.message else None
            fresh = fresh._replace(message=with_thread(request.facts or fresh.message, thread))

        def work(tx: Transaction) -> CallView:
            call, _ = _lapsed(tx, proposal_id, by, known)
            if call.request.version != request.version:
                raise _not_as_seen()
            if call.state is State.PENDING:
                call = proposals.expire(tx, call, "No one decided in time.")
            # Since it lapsed, the agent may have made either version again.
            versions = [
                v for v in (request.original, fresh.parsed.arguments.values) if v is not None
            ]
            changes = self._propose(tx, Stage.REOPENING, call, fresh, versions)
            changes["outcome"] = Outcome("A person reopened it.")
            record_verdict(tx, call, "reopen", by)
            return view(tx, records.save_transition(tx, call, State.PENDING, **changes))

        return await self._database.write_async(work)

    async def _thread_now(self, seen: CallView) -> ThreadState | None:
        """If it cannot be had, the yes still counts: the thread is looked at before the ticket."""
        call, tool = seen.call, self._tools.current.as_pinned(seen.call.tool, seen.call.pin)
        with suppress(LookUpOutage, TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                if tool and seen.mandate:
                    return await thread_now(self._tools.connectors, tool, call, seen.mandate)
        return None

    async def _read_version(
        self, stage: Stage, call: Call, values: Json, mandates: Sequence[Mandate]
    ) -> _Version:
        parsed, message, _ = await self._looked_up(stage, call, values, mandates)
        gathering = self._database, self._tools.connectors, call.agent_id, parsed, message, mandates
        return _Version(parsed, message, await gather_evidence(*gathering))

    async def _looked_up(
        self, stage: Stage, call: Call, values: Json, mandates: Sequence[Mandate]
    ) -> _Version:
        connectors = self._tools.connectors
        await connectors.ready(call.connector or "")
        tool = self._tools.current.find(call.tool)
        if not tool.unusable and not tool.has_mode_of(call.pin):
            why = "The connector has changed between simulation and live. Answer by hand."
            raise Refusal(Code.TOOL_CHANGED, why, "proposal_id")
        if not tool.unusable and tool.pin != call.pin and stage is Stage.EDIT:
            raise _changed()

        def checked(parsed: ParsedCall) -> ParsedCall:
            for mandate in () if parsed.problem else governing(mandates, tool):
                check_ahead(mandate, parsed)
            return parsed

        read = tool, values, call.request, self._settings.max_recipients
        parsed = await asyncio.to_thread(lambda: checked(parse_version(*read)))
        if parsed.arguments.references and passed_ahead(parsed):
            with_text = any(is_watched(m.terms.file.rules, tool) for m in mandates)
            order = Order(parsed, call.agent_id, call.id, with_text)
            fetched = await self._documents.fetch(order, call.request.files)
            if fetched.problem:
                raise fetched.problem
            parsed = await asyncio.to_thread(checked, fetched.put_into(parsed))
        answers = answers_digest(self._database.vault, tool, parsed.arguments)
        if stage is Stage.EDIT and answers == call.answers:
            return _Version(parsed, call.request.facts)
        if not needs_look_up(mandates, tool, parsed.arguments):
            return _Version(parsed, None)
        message = await look_up(connectors, tool, parsed.arguments.values)
        if message and stage is Stage.EDIT:
            # The editor has not seen this other thread, so their yes covers no reply in it.
            message = with_thread(message, message.thread._replace(by_colleagues=()))
        return _Version(parsed, message)

    def _edit(self, tx: Transaction, call: Call, edit: _Version) -> Call:
        request, values = call.request, edit.parsed.arguments.values
        if values == request.arguments and not edit.parsed.problem:
            return call
        original = request.arguments if request.original is None else request.original
        undone = values == original  # the call has held that version's guards from the start
        its_files = request.files if request.original is None else request.original_files
        asks = tuple(check.detail for check in request.checks if check.result == "ask")
        request = replace(
            request,
            original=None if undone else original,
            original_files=its_files,
            original_asks=() if undone else request.original_asks or asks,
        )
        kept = call.but(request=request)
        changes = self._propose(tx, Stage.EDIT, kept, edit, [] if undone else [values])
        return records.save_transition(tx, call, State.PENDING, **changes)

    def _propose(
        self, tx: Transaction, stage: Stage, call: Call, version: _Version, guarded: Sequence[Json]
    ) -> Changes:
        """Ask the policy. Gives the changes that make this version the proposal.

        From now on the call also holds the duplicate guards of the `guarded` arguments.
        """
        tool, arguments, message = version.parsed.tool, version.parsed.arguments, version.message
        each = (replace(arguments, values=values) for values in guarded)
        prints = [p for one in each if (p := fingerprint(tx.vault, call.agent_id, tool, one))]
        on_purpose = stage is Stage.REOPENING and arguments.key is not None
        rival = guards.find_rival(tx, prints, call.id, on_purpose=on_purpose)
        room = self._settings.max_open_proposals
        snapshot = take_snapshot(
            tx, stage, call, version.parsed, message, rival, room, version.evidence
        )
        decision = decide(version.parsed, snapshot)
        if decision.mandate is None or decision.verdict == "refuse":
            raise decision.refusal()
        guards.hold_versions(tx, prints, call.id)
        for digest in address_digests(tx.vault, decision.mandate, version.parsed):
            guards.Guards(tx, ()).claim_answer(digest, call.id)
        request = replace(
            call.request,
            arguments=arguments.values,
            facts=message,
            checks=decision.checks,
            leaks=decision.leaks,
            files=arguments.files,
        )
        changes = proposals.proposed(tx.now, decision.mandate, request)
        return changes | {"answers": answers_digest(tx.vault, tool, arguments), "pin": tool.pin}


def _require_not_suspended(mandate: Mandate) -> None:
    if why := mandate.why_suspended():
        message = (
            f"Its mandate is suspended, since {why}. The proposal waits, and can be approved once "
            f"a lead has signed {mandate.name!r} again."
        )
        raise Refusal(Code.MANDATE_SUSPENDED, message, "proposal_id")


def _having_seen(
    tx: Transaction, call: Call, thread: ThreadState | None, replies: Collection[str]
) -> Call:
    """A yes covers the colleagues' replies that its giver saw."""
    facts = call.request.facts or AnsweredMessage()
    known = facts.thread.by_colleagues
    new = [
        id
        for id in (thread.by_colleagues if thread else replies)
        if id in replies and id not in known
    ]
    if not new:
        return call
    facts = facts.with_details(thread=facts.thread._replace(by_colleagues=(*known, *new)))
    return records.save_request(tx, call.but(request=replace(call.request, facts=facts)))


def _say_yes(tx: Transaction, call: Call, by: Decider) -> Call:
    mandate, request = mandate_by_id(tx, str(call.mandate_id)), call.request
    if by.user and by.user.id in request.yeses:
        message = f"You have said yes already. It waits for {view(tx, call).waits_for}."
        raise Refusal(Code.ALREADY_DECIDED, message, "proposal_id")
    record_verdict(tx, call, "approve", by)
    if by.user and mandate.needs_every_cap_approver:
        request = replace(request, yeses=(*request.yeses, by.user.id))
    if call.above_cap and missing_approvers(mandate, request.yeses):
        return records.save_request(tx, call.but(request=request))
    request = replace(request, failed_tries=0) if request.failed_tries else request
    return records.save_transition(tx, call, State.APPROVED, request=request, due_at=tx.now)


def reject(
    tx: Transaction,
    proposal_id: str,
    by: Decider,
    reason: str = "",
    version: str | None = None,
    proposed_at: float | None = None,
    *,
    leave: bool = False,
) -> CallView:
    """With `leave`, the message that it answers is a person's, and no longer the agent's work.

    Otherwise a reason wakes the agent again, so that it can mend its reply.
    """
    if len(reason) > MAX_REASON_LENGTH:
        message = f"The reason is longer than {MAX_REASON_LENGTH} characters. Shorten it."
        raise Refusal(Code.INVALID_INPUT, message, "reason")
    call = undecided(tx, proposal_id, by, version, proposed_at, text=False).call
    if leave and (message_id := message_id_of(tx.vault, call)) is None:
        message = "The proposal answers no message, so there is none to leave. Just reject it."
        raise Refusal(Code.INVALID_INPUT, message, "leave")
    record_verdict(tx, call, "reject", by)
    if leave:
        remarks.add(tx, call.id, Remark.LEFT, by.user.id if by.user else None, message_id)
    why = Outcome(reason.strip())
    after_rejection(tx, call, wakes=bool(why.message) and not leave)
    return view(
        tx,
        records.save_transition(tx, call, State.REJECTED, code=Code.PROPOSAL_REJECTED, outcome=why),
    )


def undecided(
    tx: Transaction,
    proposal_id: str,
    by: Decider,
    version: str | None = None,
    proposed_at: float | None = None,
    *,
    text: bool = True,
) -> CallView:
    """The proposal, if it waits for this decider, and is still what they saw."""
    seen = view_proposal(tx, proposal_id, text=text)
    require_decider(seen, by)
    call = seen.call
    if call.lapsed(tx.now) and call.state in (State.PENDING, State.EXPIRED):
        why = call.outcome.message if call.state is State.EXPIRED else "No one decided in time."
        message = f"The proposal has expired. {why} Reopen it, to have it checked afresh."
        raise Refusal(Code.PROPOSAL_EXPIRED, message, "proposal_id")
    if call.state is State.WITHDRAWN:
        message = "The agent has withdrawn this proposal. Nothing is sent."
        raise Refusal(Code.PROPOSAL_WITHDRAWN, message, "proposal_id")
    if call.state is not State.PENDING:
        last = verdicts(tx, call.id)[-1:]
        who = "".join(f" ({v.verdict}, by {v.by or 'the webhook'})" for v in last)
        message = f"The proposal was decided already{who}, and is now {call.state}."
        raise Refusal(Code.ALREADY_DECIDED, message, "proposal_id")
    if version not in (None, call.request.version) or proposed_at not in (None, call.proposed_at):
        raise _not_as_seen()
    return seen


def _lapsed(
    tx: Transaction, proposal_id: str, by: Decider, known: Call | None = None
) -> tuple[Call, Sequence[Mandate]]:
    """The proposal, if this decider can reopen it, and the mandates that its agent has now."""
    seen = view_proposal(tx, proposal_id, text=False)
    if not may_reopen(seen, by.user):
        require_decider(seen, by)
    call = texts.with_text(tx, seen.call, known)
    if not call.lapsed(tx.now):
        message = f"The proposal is {call.state}. Only one that expired or failed can be reopened."
        raise Refusal(Code.ALREADY_DECIDED, message, "proposal_id")
    if seen.agent.status is Status.REVOKED or call.request.arguments is None:
        message = "Its agent was revoked, or its text was erased. Answer by hand."
        raise Refusal(Code.NOT_PERMITTED, message, "proposal_id")
    return call, mandates_of(tx, call.agent_id)


def _not_as_seen() -> Refusal:
    message = "The proposal is not the version that you saw. Look at it again."
    return Refusal(Code.PROPOSAL_MISMATCH, message, "version")


def _changed() -> Refusal:
    """The proposal is left for a server to expire, since a command may have other manifests."""
    message = (
        f"{proposals.CONNECTOR_CHANGED} Reopen the proposal once it has expired. If nothing "
        "changed, give this command the gateway's HAP_PROFILES_DIR."
    )
    return Refusal(Code.TOOL_CHANGED, message, "proposal_id")
