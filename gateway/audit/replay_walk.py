"""Walking through the past with a draft in force, one moment at a time.

What the draft does not touch happens as it was recorded. Where the cause of a difference is not
plain, the mandates of that time are asked the same way. If they do not give the recorded decision
either, the difference is not put down to the draft.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gateway.audit.replay_cast import Cast, held
from gateway.audit.replay_facts import LateFacts, NotJudgeable
from gateway.audit.replay_history import ONE, Arrival, Recorded, Spent, Turn
from gateway.audit.replay_residue import Residue, residue
from gateway.audit.replay_worlds import EarlierAnswers, World, answers_until, bucket_of
from gateway.errors import Code, Refusal
from gateway.gate import guards
from gateway.gate.arguments import Arguments, recorded_arguments
from gateway.gate.decision import Case, Decision, decide, governing, needs_look_up, oldest_readable
from gateway.gate.records import Facts
from gateway.gate.states import OPEN, TICKETED, State
from gateway.gate.tools import Tool, Toolbox
from gateway.hap.bounds import consumption
from gateway.hap.checks import Check
from gateway.hap.content import Binding
from gateway.hap.windows import Usage
from gateway.mandates.signed import Mandate
from gateway.store.vault import Vault

# A call's fate under the draft, where that is not to wait under the mandate with some id.
_REFUSED, _ENDED = "refused", "ended"
_NO_ARGUMENTS = Arguments({}, {}, (), None)
_OF_THE_TOOL = (Code.TOOL_CHANGED, Code.TOOL_DENIED, Code.INVALID_ARGUMENTS, Code.INVALID_ADDRESS)
_OTHER_CAUSE = (
    "The mandates of that time do not give the recorded decision either. The manifest may "
    "have changed since."
)


@dataclass(frozen=True, slots=True)
class Finding:
    """A call whose decision would change, or that cannot be judged."""

    call_id: str
    at: float
    agent: str
    tool: str
    stage: Literal["arrival", "approval"]
    """A proposal is checked a second time when a person has approved it."""
    was: str
    """allow, review or refuse; or repeat, for a twin that got an earlier call's answer."""
    would: str | None
    """None where it cannot be judged."""
    reason: str
    code: Code | None = None
    field: str | None = None


class Walk:
    def __init__(
        self,
        cast: Cast,
        toolbox: Toolbox,
        vault: Vault,
        facts: LateFacts,
        past: World,
        drafted: World,
        earlier: EarlierAnswers,
    ) -> None:
        self._cast, self._tools, self._vault, self._facts = cast, toolbox.tools, vault, facts
        self._past, self._drafted, self._earlier = past, drafted, earlier
        self._signed = {tenure.mandate.id: tenure.mandate for tenure in cast.past}
        self._standing_in = {tenure.mandate.id: tenure.mandate for tenure in cast.drafted}
        both = [*self._signed.values(), *self._standing_in.values()]
        self.minds_answers = any(m.terms.file.rules.second_reply != "allow" for m in both)
        differing = [
            mandate.grant.profile
            for mandate in both
            if self._signed.get(mandate.id) is not self._standing_in.get(mandate.id)
        ]
        self._touched = {
            name
            for name, tool in self._tools.items()
            if any(profile.answers_to(tool.manifest.profile) for profile in differing)
        }
        self._residues = {
            id: residue(self._signed[id], mandate)
            for id, mandate in self._standing_in.items()
            if id in self._signed
        }
        self._guarding = False

    def arrive(self, arrival: Arrival, *, judged: bool) -> Finding | None:
        """A call that is not `judged` only uses up what it did."""
        call, finding, followed = arrival.call, None, False
        tool = self._tools.get(call.tool)
        was = _first_decision(call)
        if judged and was and (tool is None or tool.name in self._touched):
            try:
                if tool is None:
                    raise NotJudgeable("No manifest or connector has this tool any more.")
                finding, followed = self._arrive(arrival, tool, was)
            except NotJudgeable as missing:
                finding = self._finding(call, call.at, "arrival", was, str(missing))
        for world in (self._past,) if followed else (self._past, self._drafted):
            self._as_recorded(world, arrival, tool)
        if tool and tool.rule.is_setup and call.state == State.EXECUTED:
            self._drafted.free_guards(call.connector)
        return finding

    def _arrive(self, arrival: Arrival, tool: Tool, was: str) -> tuple[Finding | None, bool]:
        """Also says whether the call's effect under the draft has been noted."""
        call, world = arrival.call, self._drafted
        if was == "repeat" and world.fate(call.repeat_of) != _REFUSED:
            return None, False
        mandates = held(self._cast.drafted, call.agent_id, call.at)
        if was == "allow" and (left := self._residue(call, tool, mandates)):
            if left.needs_arguments:
                mandates = [left.mandate]
            elif not self._guarding:
                finding, followed = self._by_counts(arrival, tool, left.mandate)
                if followed:
                    return finding, True
        arguments = self._arguments(call, tool, approved=False)
        mark = self._guarding and guards.fingerprint(self._vault, call.agent_id, tool, arguments)
        if mark and world.has_twin(mark, call.at):
            world.set_fate(call.id, _ENDED)
            return None, True
        case = self._case(world, call, tool, arguments, call.at, approved=False)
        decision = self._decide(mandates, call, case)
        if not tool.rule.is_change:
            return self._read(arrival, case, decision, was), True
        verdict = decision.verdict
        crowded_out = call.code == Code.TOO_MANY_PROPOSALS and not call.proposed_at
        if verdict == "refuse" and was in ("refuse", "repeat"):
            return None, True
        if verdict == "review" and crowded_out:
            return None, True
        if verdict == was:
            self._as_before(arrival, decision, case)
            return None, True
        if was != "repeat" and not self._tightened(call, tool, decision):
            then = self._case(self._past, call, tool, arguments, call.at, approved=False)
            before = self._decide(held(self._cast.past, call.agent_id, call.at), call, then)
            if before.verdict != ("review" if crowded_out else was):
                raise NotJudgeable(_OTHER_CAUSE)
        if verdict == "refuse":
            world.set_fate(call.id, _REFUSED)
        else:
            self._goes(call, was, decision, case)
        return self._change(call, call.at, "arrival", was, verdict, decision), True

    def _residue(self, call: Recorded, tool: Tool, mandates: Sequence[Mandate]) -> Residue | None:
        """Only where one mandate decides, on a change whose tool is mapped as it was."""
        own = governing(mandates, tool) if mandates[1:] else mandates
        if (
            tool.rule.is_change
            and call.pin == tool.pin
            and [m.id for m in own] == [call.mandate_id]
        ):
            return self._residues.get(own[0].id)
        return None

    def _by_counts(
        self, arrival: Arrival, tool: Tool, left: Mandate
    ) -> tuple[Finding | None, bool]:
        """Without opening the call. Where more is needed, nothing is noted."""
        call, world, binding = arrival.call, self._drafted, left.grant.profile.binding
        answered = False
        if self.minds_answers and call.answers:
            answered = world.is_answered(call.answers, call.id, call.at, proposals=True)
        usage = world.usage(bucket_of(left, tool), call.at)
        unopened = Arguments({}, {}, (), call.answers)
        hashed = (binding, "as recorded") if binding else None
        case = Case(tool, unopened, int(call.at), lambda _: usage, None, answered, hashed)
        decision = decide([left], case)
        if decision.verdict == "allow":
            self._as_before(arrival, decision, case)
            return None, True
        if not self._tightened(call, tool, decision._replace(mandate=self._standing_in[left.id])):
            return None, False
        world.set_fate(call.id, _REFUSED)
        return self._change(call, call.at, "arrival", "allow", "refuse", decision), True

    def _tightened(self, call: Recorded, tool: Tool, decision: Decision) -> bool:
        """Whether the call fails on a bound or scope that the draft itself changes."""
        signed, drafted = self._signed.get(call.mandate_id or ""), decision.mandate
        if not (signed and drafted and decision.verdict == "refuse" and call.pin == tool.pin):
            return False
        name, old, new = decision.checks[-1].name, signed.terms, drafted.terms
        differs = old.bounds.get(name) != new.bounds.get(name)
        return signed.id == drafted.id and (differs or old.scope.get(name) != new.scope.get(name))

    def _as_before(self, arrival: Arrival, decision: Decision, case: Case) -> None:
        call, mandate = arrival.call, decision.mandate
        assert mandate
        if arrival.spent:
            self._spend(mandate, case)
        if call.proposed_at:
            self._drafted.set_fate(call.id, mandate.id)
        self._note_answer(self._drafted, arrival)

    def _goes(self, call: Recorded, was: str, decision: Decision, case: Case) -> None:
        """No person ever saw a proposal that only the draft makes: it is taken as approved."""
        world, tool = self._drafted, case.tool
        assert decision.mandate
        self._spend(decision.mandate, case)
        if call.proposed_at:
            world.set_fate(call.id, _ENDED)
        if self.minds_answers and (digest := self._answers(call, tool, case.arguments)):
            world.answer(digest, call.id, ticketed=True)
        unguarded = was != "allow" or call.state == State.FAILED
        if unguarded and (
            mark := guards.fingerprint(self._vault, call.agent_id, tool, case.arguments)
        ):
            world.claim(mark, call.connector, call.at)
            self._guarding = True

    def _read(self, arrival: Arrival, case: Case, decision: Decision, was: str) -> Finding | None:
        """A read is counted before its fetch, and held to the read window after it."""
        call, mandate = arrival.call, decision.mandate
        fetched = was == "allow" or call.code == Code.OUTSIDE_READ_WINDOW
        if (decision.verdict == "allow") != fetched:
            past, tool = self._past, case.tool
            then = self._case(past, call, tool, case.arguments, call.at, approved=False)
            before = decide(held(self._cast.past, call.agent_id, call.at), then)
            if (before.verdict == "allow") != fetched:
                raise NotJudgeable(_OTHER_CAUSE)
        if mandate and decision.verdict == "allow":
            if not fetched or _read_counted(call):
                self._drafted.spend(bucket_of(mandate, case.tool), call.at, ONE)
            try:
                if too_old := self._too_old(call, case.tool, mandate, fetched=fetched):
                    decision = Decision("refuse", mandate, (too_old,))
            except NotJudgeable as missing:
                return self._finding(call, call.at, "arrival", was, str(missing))
        if decision.verdict == was:
            return None
        return self._change(call, call.at, "arrival", was, decision.verdict, decision)

    def _too_old(
        self, call: Recorded, tool: Tool, mandate: Mandate, *, fetched: bool
    ) -> Check | None:
        read = tool.rule.read
        oldest = oldest_readable(mandate, read, call.at)
        if oldest is None or read is None or call.state == State.FAILED:
            return None
        signed = self._signed.get(call.mandate_id or "")
        then = oldest_readable(signed, read, call.at) if signed and fetched else None
        old = call.code == Code.OUTSIDE_READ_WINDOW
        if then is None or (oldest < then if old else oldest > then):
            rules = tool.manifest.tools.values()
            # Only a read of one item is refused for its age. A list just gets shorter.
            if old or any(r.answers and r.answers.tool == tool.upstream_name for r in rules):
                if call.request.arguments is None:
                    raise NotJudgeable("Its arguments were erased.")
                old = self._facts.date_of_read(tool, call.request.arguments) < oldest
        detail = f"That is older than {read.age_bound} allows."
        return Check(str(read.age_bound), "fail", detail, Code.OUTSIDE_READ_WINDOW) if old else None

    def turn(self, turn: Turn) -> Finding | None:
        call, finding = turn.call, None
        fate = self._drafted.fate(call.id)
        followed = fate in (_REFUSED, _ENDED)
        if fate and not followed:
            if turn.state is State.PENDING and turn.mandate_id in self._standing_in:
                self._drafted.set_fate(call.id, str(turn.mandate_id))  # it may have been reopened
            elif turn.spent or (turn.state is State.REFUSED and turn.code not in _OF_THE_TOOL):
                was = "allow" if turn.spent else "refuse"
                try:
                    finding, followed = self._approved(turn, self._standing_in[fate], was), True
                except NotJudgeable as missing:
                    finding = self._finding(call, turn.at, "approval", was, str(missing))
        for world in (self._past,) if followed else (self._past, self._drafted):
            _spend_as_recorded(world, turn.at, turn.spent)
            self._note_turn(world, call, turn.state, turn.at)
        return finding

    def _approved(self, turn: Turn, mandate: Mandate, was: str) -> Finding | None:
        call, world, tool = turn.call, self._drafted, self._tools[turn.call.tool]
        arguments = self._arguments(call, tool, approved=True)
        case = self._case(world, call, tool, arguments, turn.at, approved=True)
        decision = self._decide([mandate], call, case)
        would = "refuse" if decision.verdict == "refuse" else "allow"
        if would != was:
            signed = self._signed.get(turn.mandate_id or call.mandate_id or "")
            then = self._case(self._past, call, tool, arguments, turn.at, approved=True)
            before = self._decide([signed] if signed else [], call, then)
            if (before.verdict == "refuse") != (was == "refuse"):
                raise NotJudgeable(_OTHER_CAUSE)
            world.set_fate(call.id, _ENDED)
        if would == "allow":
            self._spend(mandate, case)
        self._note_turn(
            world, call, State.EXECUTING if would == "allow" else State.REFUSED, turn.at
        )
        if would == was:
            return None
        return self._change(call, turn.at, "approval", was, would, decision)

    def _arguments(self, call: Recorded, tool: Tool, *, approved: bool) -> Arguments:
        if not tool.rule.is_change:
            return _NO_ARGUMENTS
        request = call.request
        values = request.arguments if approved or request.original is None else request.original
        if values is None:
            raise NotJudgeable("Its text was erased.")
        try:
            return recorded_arguments(tool, values, request.key, request.review_reason)
        except Refusal:
            raise NotJudgeable("Today's manifest cannot read its arguments.") from None

    def _answers(self, call: Recorded, tool: Tool, arguments: Arguments) -> str | None:
        """The recorded digest also tells a trial's message from a live one."""
        if call.answers and call.request.original is None:
            return call.answers
        return guards.answers_digest(self._vault, tool, arguments)

    def _case(
        self,
        world: World,
        call: Recorded,
        tool: Tool,
        given: Arguments,
        at: float,
        *,
        approved: bool,
    ) -> Case:
        answered = False
        if (
            self.minds_answers
            and given.answers is not None
            and (digest := self._answers(call, tool, given))
        ):
            if digest != call.answers:
                self._earlier.recall([digest])
            answered = world.is_answered(digest, call.id, at, proposals=not approved)

        def usage(mandate: Mandate) -> Usage:
            return world.usage(bucket_of(mandate, tool), at)

        if not tool.rule.is_change:
            return Case(tool, given, int(at), usage)
        # An edit may have turned the call to another message, and the facts with it.
        answers = tool.rule.answers
        turned = answers and not approved and answers.argument in call.request.edited
        facts = None if turned else call.request.facts
        return Case(tool, given, int(at), usage, facts, answered, self._hashed(call, tool))

    def _hashed(self, call: Recorded, tool: Tool) -> tuple[Binding, str] | None:
        mandate, request = self._signed.get(call.mandate_id or ""), call.request
        binding = mandate.grant.profile.binding if mandate else None
        if binding and call.pin == tool.pin and request.original is None:
            for name, result, detail, _ in request.checks:
                if name == "content" and result == "pass":
                    return binding, detail
        return None

    def _decide(self, mandates: Sequence[Mandate], call: Recorded, case: Case) -> Decision:
        tool, arguments = case.tool, case.arguments
        if case.facts or not needs_look_up(mandates, tool, arguments):
            return decide(mandates, case)
        # The message is fetched only if its sender can make a difference.
        blind = decide(mandates, case)
        senders = {address.bare for _, address in arguments.recipients}
        hopes = (replace(case, facts=Facts(sender, case.now)) for sender in senders)
        if all(decide(mandates, hope).verdict == blind.verdict for hope in hopes):
            # Its reason, too, must not be that the message was not looked up.
            return decide(mandates, replace(case, facts=Facts(min(senders, default=""), case.now)))
        if self._answers(call, tool, arguments) != guards.answers_digest(
            self._vault, tool, arguments
        ):
            raise NotJudgeable("The message has to be looked up, and was in another mailbox.")
        facts = self._facts.of_answered(tool, arguments.values)
        return decide(mandates, replace(case, facts=facts))

    def _spend(self, mandate: Mandate, case: Case) -> None:
        profile = mandate.grant.profile
        consumed = consumption(profile, case.arguments.context) if profile.summed_fields else ONE
        self._drafted.spend(bucket_of(mandate, case.tool), case.now, consumed)

    def _as_recorded(self, world: World, arrival: Arrival, tool: Tool | None) -> None:
        call = arrival.call
        if call.kind == "change":
            _spend_as_recorded(world, call.at, arrival.spent)
            self._note_answer(world, arrival)
        elif tool and _read_counted(call) and (mandate := self._signed.get(call.mandate_id or "")):
            world.spend(bucket_of(mandate, tool), call.at, ONE)

    def _note_answer(self, world: World, arrival: Arrival) -> None:
        call = arrival.call
        if not (self.minds_answers and call.answers):
            return
        if call.proposed_at:
            world.answer(call.answers, call.id, ticketed=False)
        elif arrival.spent:
            until = answers_until(call.state, call.settled_at)
            world.answer(call.answers, call.id, ticketed=True, until=until)

    def _note_turn(self, world: World, call: Recorded, state: State, at: float) -> None:
        if self.minds_answers and call.answers:
            until = math.inf if state in OPEN or state in TICKETED else at
            world.answer(call.answers, call.id, ticketed=state in TICKETED, until=until)

    def _finding(
        self,
        call: Recorded,
        at: float,
        stage: Literal["arrival", "approval"],
        was: str,
        reason: str,
    ) -> Finding:
        agent = self._cast.agents[call.agent_id]
        return Finding(call.id, at, agent, call.tool, stage, was, None, reason)

    def _change(
        self,
        call: Recorded,
        at: float,
        stage: Literal["arrival", "approval"],
        was: str,
        would: str,
        decision: Decision,
    ) -> Finding:
        agent = self._cast.agents[call.agent_id]
        wanted = {"refuse": "fail", "review": "ask"}.get(would)
        why = next((check for check in decision.checks if check.result == wanted), None)
        cause = (why.detail, why.code, why.name) if why else ("It passes every check.",)
        return Finding(call.id, at, agent, call.tool, stage, was, would, *cause)


def _first_decision(call: Recorded) -> str | None:
    """None for a call that was stopped before any mandate was asked, as by a pause."""
    if call.state == State.REPEATED:
        return "repeat"
    return call.decision if call.pin or call.code == Code.TOO_MANY_PROPOSALS else None


def _read_counted(call: Recorded) -> bool:
    # Only the gate's own word that a connector is down, given before counting, says when to retry.
    never_tried = call.code == Code.CONNECTOR_UNAVAILABLE and call.outcome.retry_after
    return call.code == Code.OUTSIDE_READ_WINDOW or (call.decision == "allow" and not never_tried)


def _spend_as_recorded(world: World, at: float, spent: Spent | None) -> None:
    if spent:
        world.spend((True, spent.bucket), at, spent.consumed)
