"""Going through the past with a draft in force, one moment at a time.

What the draft does not touch happens as it was recorded. Where the cause of a difference is not
plain, the policy is also asked with the mandates of that time. If those do not give the recorded
decision either, the draft is not blamed for the difference.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from gateway.errors import Code
from gateway.gate.outcomes import NOT_COUNTED
from gateway.gate.snapshots import fingerprint
from gateway.gate.toolbox import Toolbox
from gateway.hap.bounds import consumption
from gateway.mandates.signed import Mandate
from gateway.policy.decision import Decision, decide
from gateway.policy.mandates import governing
from gateway.policy.reads import oldest_readable, too_old
from gateway.policy.rules import counted_recipients
from gateway.policy.snapshot import Arguments, ParsedCall, Snapshot, Stage
from gateway.policy.tools import Tool
from gateway.replay.details import PastReads
from gateway.replay.judge import Judge
from gateway.replay.ledgers import EarlierAnswers, Ledger, answers_until, bucket_key
from gateway.replay.look_ups import LateLookUps, NotJudgeable
from gateway.replay.mandates import ReducedMandate, ReplayMandates, held_at, reduced
from gateway.store.calls.call import OPEN, TICKETED, State
from gateway.store.calls.timeline import ONE, Arrival, Moment, RecordedCall, StateChange
from gateway.store.vault import Vault

# A call's fate with the draft: it is refused, or its effect is in the ledger already, or else the
# fate is the id of the mandate under which it waits.
_REFUSED, _ACCOUNTED_FOR = "refused", "ended"
# Refusals of an approved call that no mandate gave, and so no draft can change.
_OF_THE_TOOL = (Code.TOOL_CHANGED, Code.TOOL_DENIED, Code.INVALID_ARGUMENTS, Code.INVALID_ADDRESS)
# Refusals of a read that was made and counted, for what its result held.
_WITHHELD = (Code.OUTSIDE_READ_WINDOW, Code.OUTSIDE_THREAD, Code.OTHER_CUSTOMER)
_OTHER_CAUSE = (
    "The mandates of that time do not give the recorded decision either. The manifest may "
    "have changed since, or an upgrade has corrected a check."
)


@dataclass(frozen=True, slots=True)
class ChangedCall:
    """A call whose decision would change, or that cannot be judged."""

    call_id: str
    at: float
    agent: str
    tool: str
    stage: str
    """arrival or approval: a proposal is checked a second time when a person has approved it."""
    was: str
    """allow, review or refuse; or repeat, for a duplicate that got an earlier call's answer."""
    would: str | None
    """None where it cannot be judged."""
    reason: str
    code: Code | None = None
    field: str | None = None


class Replayer:
    def __init__(
        self,
        mandates: ReplayMandates,
        toolbox: Toolbox,
        vault: Vault,
        look_ups: LateLookUps,
        past: Ledger,
        drafted: Ledger,
        earlier: EarlierAnswers,
        reads: PastReads | None = None,
    ) -> None:
        self._reads = reads
        self._mandates, self._tools = mandates, toolbox.tools
        self._vault, self._look_ups = vault, look_ups
        self._past, self._drafted = past, drafted
        self._judge = Judge(mandates, vault, look_ups, past, earlier, reads)
        self._signed = {period.mandate.id: period.mandate for period in mandates.past}
        self._with_draft = {period.mandate.id: period.mandate for period in mandates.drafted}
        both = [*self._signed.values(), *self._with_draft.values()]
        self.minds_answers = any(m.terms.file.rules.second_reply != "allow" for m in both)
        differing = [
            mandate
            for mandate in both
            if self._signed.get(mandate.id) is not self._with_draft.get(mandate.id)
        ]
        # These two rules have a say on every tool of an agent, under whichever mandate.
        rules = [mandate.terms.file.rules for mandate in differing]
        self._minds_keys = any(each.one_thread or each.thread_key_connectors for each in rules)
        self._touched = {
            name
            for name, tool in self._tools.items()
            if self._minds_keys or any(tool.exists_under(m.grant.profile) for m in differing)
        }
        self._reduced = {
            id: reduced(self._signed[id], mandate)
            for id, mandate in self._with_draft.items()
            if id in self._signed
        }
        self._draft_adds_sends = False
        """Whether the draft lets a call go that did not, so that there can be new duplicates."""

    def arrive(self, arrival: Arrival, *, judged: bool) -> ChangedCall | None:
        """A call that is not `judged` still uses up what it used up then."""
        call, finding, in_ledger = arrival.call, None, False
        tool = self._tools.get(call.tool)
        was = _first_decision(call)
        if judged and was and (tool is None or tool.name in self._touched):
            try:
                if tool is None:
                    raise NotJudgeable("No manifest or connector has this tool any more.")
                finding, in_ledger = self._arrive(arrival, tool, was)
            except NotJudgeable as missing:
                finding = self._finding(arrival, was, missing)
        for ledger in (self._past,) if in_ledger else (self._past, self._drafted):
            self._as_recorded(ledger, arrival, tool)
        if tool and tool.rule.is_setup and call.state == State.EXECUTED:
            self._drafted.free_guards(call.connector)
        if self._reads and tool and call.agent_id in self._mandates.agents:
            self._reads.note(call, tool)
        return finding

    def _arrive(self, arrival: Arrival, tool: Tool, was: str) -> tuple[ChangedCall | None, bool]:
        """Also says whether the call's effect with the draft is in that ledger now."""
        call, ledger = arrival.call, self._drafted
        if was == "repeat" and ledger.fate(call.repeat_of) != _REFUSED:
            return None, False
        mandates = held_at(self._mandates.drafted, call.agent_id, call.at)
        if was == "allow" and (remains := self._reduced_for(call, tool, mandates)):
            if remains.needs_arguments:
                mandates = [remains.mandate]
            elif not self._draft_adds_sends:
                finding, in_ledger = self._judge_by_counts(arrival, tool, remains.mandate)
                if in_ledger:
                    return finding, True
        arguments = self._judge.arguments(call, tool, approved=False)
        digests = self._draft_adds_sends and fingerprint(
            self._vault, call.agent_id, tool, arguments
        )
        if digests and ledger.has_duplicate(digests, call.at):
            ledger.set_fate(call.id, _ACCOUNTED_FOR)
            return None, True
        parsed = ParsedCall(tool, arguments)
        decision = self._judge.decide(ledger, mandates, arrival, parsed)
        if not tool.rule.is_change:
            return self._read(arrival, parsed, decision, was), True
        verdict = decision.verdict
        no_room = call.code == Code.TOO_MANY_PROPOSALS and not call.proposed_at
        if verdict == "refuse" and was in ("refuse", "repeat"):
            return None, True
        if verdict == "review" and no_room:
            return None, True
        if verdict == was:
            self._as_before(arrival, decision, parsed)
            return None, True
        by_the_draft = was == "repeat" or self._fails_on_changed_limit(call, tool, decision)
        if not by_the_draft and self._judge.verdict_then(arrival, parsed) != (
            "review" if no_room else was
        ):
            raise NotJudgeable(_OTHER_CAUSE)
        if verdict == "refuse":
            ledger.set_fate(call.id, _REFUSED)
        else:
            self._goes_now(call, was, decision, parsed)
        return self._finding(arrival, was, decision), True

    def _reduced_for(
        self, call: RecordedCall, tool: Tool, mandates: Sequence[Mandate]
    ) -> ReducedMandate | None:
        """Only where one mandate decides, on a change whose tool is mapped as it was."""
        if self._minds_keys or call.thread:
            return None
        own = governing(mandates, tool) if mandates[1:] else mandates
        alone = [mandate.id for mandate in own] == [call.mandate_id]
        as_before = (
            tool.rule.is_change and call.pin == tool.pin and tool.rule.effect in (None, "reply")
        )
        return self._reduced.get(own[0].id) if alone and as_before else None

    def _judge_by_counts(
        self, arrival: Arrival, tool: Tool, mandate: Mandate
    ) -> tuple[ChangedCall | None, bool]:
        """Without decrypting the call. If that does not settle it, the ledger stays as it is."""
        call, ledger, binding = arrival.call, self._drafted, mandate.grant.profile.binding
        parsed, answers = ParsedCall(tool, Arguments({}, {}, (), call.answers)), call.answers or ""
        snapshot = Snapshot(
            Stage.WHAT_IF,
            call.at,
            [mandate],
            lambda _: ledger.usage(bucket_key(mandate, tool), call.at),
            is_answered=partial(ledger.is_answered, answers, call.id, call.at, proposals=True),
            known_hash=(binding, "as recorded") if binding else None,
            other_usage=lambda _: ledger.other_usage(mandate, tool, call.at),
        )
        decision = decide(parsed, snapshot)
        if decision.verdict == "allow":
            self._as_before(arrival, decision, parsed)
            return None, True
        if not self._fails_on_changed_limit(
            call, tool, decision._replace(mandate=self._with_draft[mandate.id])
        ):
            return None, False
        ledger.set_fate(call.id, _REFUSED)
        return self._finding(arrival, "allow", decision), True

    def _fails_on_changed_limit(self, call: RecordedCall, tool: Tool, decision: Decision) -> bool:
        """Whether the call fails on a bound or scope that the draft itself changes."""
        signed, drafted = self._signed.get(call.mandate_id or ""), decision.mandate
        if not (signed and drafted and decision.verdict == "refuse" and call.pin == tool.pin):
            return False
        name, old, new = decision.checks[-1].name, signed.terms, drafted.terms
        differs = old.bounds.get(name) != new.bounds.get(name)
        return signed.id == drafted.id and (differs or old.scope.get(name) != new.scope.get(name))

    def _as_before(self, arrival: Arrival, decision: Decision, parsed: ParsedCall) -> None:
        call, mandate = arrival.call, decision.mandate
        assert mandate
        if arrival.spent:
            self._spend(mandate, parsed, call.at)
        if call.proposed_at:
            self._drafted.set_fate(call.id, mandate.id)
        self._note_answer(self._drafted, arrival)

    def _goes_now(
        self, call: RecordedCall, was: str, decision: Decision, parsed: ParsedCall
    ) -> None:
        """The draft lets the call go. A proposal that only the draft makes counts as approved."""
        ledger, tool, arguments = self._drafted, parsed.tool, parsed.arguments
        assert decision.mandate
        self._spend(decision.mandate, parsed, call.at)
        if call.proposed_at:
            ledger.set_fate(call.id, _ACCOUNTED_FOR)
        if self.minds_answers and (digest := self._judge.answers(call, tool, arguments)):
            ledger.answer(digest, call.id, ticketed=True)
        unguarded = was != "allow" or call.state == State.FAILED
        if unguarded and (digests := fingerprint(self._vault, call.agent_id, tool, arguments)):
            ledger.hold(digests, call.connector, call.at)
            self._draft_adds_sends = True

    def _read(
        self, arrival: Arrival, parsed: ParsedCall, decision: Decision, was: str
    ) -> ChangedCall | None:
        """A read is counted before its fetch, and held to the read window after it."""
        call, tool, mandate = arrival.call, parsed.tool, decision.mandate
        fetched = was == "allow" or call.code in _WITHHELD
        differs = (decision.verdict == "allow") != fetched
        if differs and (self._judge.verdict_then(arrival, parsed) == "allow") != fetched:
            raise NotJudgeable(_OTHER_CAUSE)
        if mandate and decision.verdict == "allow":
            if not fetched or _read_counted(call):
                self._drafted.spend(bucket_key(mandate, tool), call.at, ONE)
            try:
                if tool.rule.read and self._too_old(call, tool, decision.oldest, fetched=fetched):
                    decision = Decision("refuse", mandate, (too_old(tool.rule.read),))
            except NotJudgeable as missing:
                return self._finding(arrival, was, missing)
            if call.code in _WITHHELD[1:]:
                return None
        return None if decision.verdict == was else self._finding(arrival, was, decision)

    def _too_old(
        self, call: RecordedCall, tool: Tool, oldest: float | None, *, fetched: bool
    ) -> bool:
        """Whether what was read lies before `oldest`. It is fetched again only if need be."""
        if oldest is None or call.state == State.FAILED:
            return False
        signed = self._signed.get(call.mandate_id or "")
        then = oldest_readable(signed, tool.rule.read, call.at) if signed and fetched else None
        old = call.code == Code.OUTSIDE_READ_WINDOW
        # A wider window matters to a read that was too old, and a narrower one to any other.
        if then is None or (oldest < then if old else oldest > then):
            rules = tool.manifest.tools.values()
            # Only a read of one item is refused for its age. A list just gets shorter.
            if old or any(r.answers and r.answers.tool == tool.upstream_name for r in rules):
                if call.request.arguments is None:
                    raise NotJudgeable("Its arguments were erased.")
                old = self._look_ups.date_of_read(tool, call.request.arguments) < oldest
        return old

    def change_state(self, change: StateChange) -> ChangedCall | None:
        call, finding = change.call, None
        fate = self._drafted.fate(call.id)
        in_ledger = fate in (_REFUSED, _ACCOUNTED_FOR)
        if fate and not in_ledger:
            refused = change.state is State.REFUSED and change.code not in _OF_THE_TOOL
            if change.state is State.PENDING and change.mandate_id in self._with_draft:
                self._drafted.set_fate(call.id, str(change.mandate_id))  # it may have been reopened
            elif change.spent or refused:
                was = "allow" if change.spent else "refuse"
                try:
                    finding, in_ledger = self._approved(change, self._with_draft[fate], was), True
                except NotJudgeable as missing:
                    finding = self._finding(change, was, missing)
        for ledger in (self._past,) if in_ledger else (self._past, self._drafted):
            self._spend_as_recorded(ledger, change)
            self._note_state(ledger, call, change.state, change.at)
        return finding

    def _approved(self, change: StateChange, mandate: Mandate, was: str) -> ChangedCall | None:
        call, ledger, tool = change.call, self._drafted, self._tools[change.call.tool]
        parsed = ParsedCall(tool, self._judge.arguments(call, tool, approved=True))
        decision = self._judge.decide(ledger, [mandate], change, parsed)
        if decision.verdict == "review":  # a person has said yes
            decision = decision._replace(verdict="allow")
        would = decision.verdict
        if would != was:
            signed = self._signed.get(change.mandate_id or call.mandate_id or "")
            then = [signed] if signed else []
            before = self._judge.decide(self._past, then, change, parsed)
            if (before.verdict == "refuse") != (was == "refuse"):
                raise NotJudgeable(_OTHER_CAUSE)
            ledger.set_fate(call.id, _ACCOUNTED_FOR)
        if would == "allow":
            self._spend(mandate, parsed, change.at)
        state = State.EXECUTING if would == "allow" else State.REFUSED
        self._note_state(ledger, call, state, change.at)
        return None if would == was else self._finding(change, was, decision)

    def _spend(self, mandate: Mandate, parsed: ParsedCall, at: float) -> None:
        profile = mandate.grant.profile
        consumed = consumption(profile, parsed.arguments.context) if profile.summed_fields else ONE
        self._drafted.spend(bucket_key(mandate, parsed.tool), at, consumed)
        self._note_mail(self._drafted, mandate, parsed, at)

    def _note_mail(self, ledger: Ledger, mandate: Mandate, parsed: ParsedCall, at: float) -> None:
        for address in counted_recipients(mandate.terms.file.rules, parsed):
            ledger.mail(self._judge.addressee(parsed.tool, address), at)

    def _spend_as_recorded(self, ledger: Ledger, moment: Moment) -> None:
        call, spent = moment.call, moment.spent
        if spent is None:
            return
        ledger.spend((True, spent.bucket), moment.at, spent.consumed)
        mandate, tool = self._signed.get(call.mandate_id or ""), self._tools.get(call.tool)
        if mandate and tool and mandate.terms.file.rules.replies_per_sender_daily:
            with suppress(NotJudgeable):
                parsed = ParsedCall(tool, self._judge.arguments(call, tool, approved=True))
                self._note_mail(ledger, mandate, parsed, moment.at)

    def _as_recorded(self, ledger: Ledger, arrival: Arrival, tool: Tool | None) -> None:
        call = arrival.call
        if call.kind == "change":
            self._spend_as_recorded(ledger, arrival)
            self._note_answer(ledger, arrival)
        elif tool and _read_counted(call) and (mandate := self._signed.get(call.mandate_id or "")):
            ledger.spend(bucket_key(mandate, tool), call.at, ONE)

    def _note_answer(self, ledger: Ledger, arrival: Arrival) -> None:
        call = arrival.call
        if not (self.minds_answers and call.answers):
            return
        if call.proposed_at:
            ledger.answer(call.answers, call.id, ticketed=False)
        elif arrival.spent:
            until = answers_until(call.state, call.settled_at)
            ledger.answer(call.answers, call.id, ticketed=True, until=until)

    def _note_state(self, ledger: Ledger, call: RecordedCall, state: State, at: float) -> None:
        if self.minds_answers and call.answers:
            until = math.inf if state in OPEN or state in TICKETED else at
            ledger.answer(call.answers, call.id, ticketed=state in TICKETED, until=until)

    def _finding(self, moment: Moment, was: str, why: Decision | NotJudgeable) -> ChangedCall:
        call, stage = moment.call, "arrival" if isinstance(moment, Arrival) else "approval"
        which = call.id, moment.at, self._mandates.agents[call.agent_id], call.tool, stage, was
        if isinstance(why, NotJudgeable):
            return ChangedCall(*which, None, str(why))
        if stop := why.stop:
            return ChangedCall(*which, why.verdict, stop.message, stop.code, stop.field)
        wanted = {"refuse": "fail", "review": "ask"}.get(why.verdict)
        check = next((check for check in why.checks if check.result == wanted), None)
        cause = (check.detail, check.code, check.name) if check else ("It passes every check.",)
        return ChangedCall(*which, why.verdict, *cause)


def _first_decision(call: RecordedCall) -> str | None:
    """None for a call that was stopped before any mandate was asked, as by a pause."""
    if call.state == State.REPEATED:
        return "repeat"
    return call.decision if call.pin or call.code == Code.TOO_MANY_PROPOSALS else None


def _read_counted(call: RecordedCall) -> bool:
    if call.pin is None and call.code == Code.OUTSIDE_THREAD:
        return False
    if call.state == State.EXECUTED and call.outcome.message.startswith(NOT_COUNTED.message):
        return False
    # A read that found its connector down was not counted. Only such a one has a retry_after.
    never_tried = call.code == Code.CONNECTOR_UNAVAILABLE and call.outcome.retry_after
    return call.code in _WITHHELD or (call.decision == "allow" and not never_tried)
