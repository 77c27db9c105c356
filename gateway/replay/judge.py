"""Putting a recorded call to the policy again, from what was kept of it.

Nothing here spends from a ledger. What follows from a decision is for `replayer.py`.
"""

import math
from collections.abc import Sequence

from gateway.errors import Refusal
from gateway.gate.arguments import recorded_arguments, with_known_files
from gateway.gate.snapshots import answers_digest, sibling_digests
from gateway.hap.content import Binding
from gateway.identity.agents import ThreadKey
from gateway.mandates.signed import Mandate
from gateway.policy.attachments import UNFETCHED
from gateway.policy.customers import RULE, finds_the_same, leaks_in
from gateway.policy.decision import Decision, decide, needs_look_up
from gateway.policy.snapshot import Arguments, ParsedCall, Snapshot, Stage
from gateway.policy.tools import Tool
from gateway.replay.details import PastReads
from gateway.replay.ledgers import EarlierAnswers, Ledger, bucket_key
from gateway.replay.look_ups import LateLookUps, NotJudgeable
from gateway.replay.mandates import ReplayMandates, held_at
from gateway.store.calls.call import AnsweredMessage, Leak
from gateway.store.calls.timeline import Arrival, Moment, RecordedCall, StateChange
from gateway.store.vault import Vault


class Judge:
    def __init__(
        self,
        mandates: ReplayMandates,
        vault: Vault,
        look_ups: LateLookUps,
        past: Ledger,
        earlier: EarlierAnswers,
        reads: PastReads | None = None,
    ) -> None:
        self._reads = reads
        self._mandates, self._vault, self._look_ups = mandates, vault, look_ups
        self._past, self._earlier = past, earlier
        self._signed = {period.mandate.id: period.mandate for period in mandates.past}

    def arguments(self, call: RecordedCall, tool: Tool, *, approved: bool) -> Arguments:
        if not tool.rule.is_change:
            return ParsedCall(tool).arguments
        request = call.request
        values = request.arguments if approved or request.original is None else request.original
        if values is None:
            raise NotJudgeable(f"Its text was {'not kept' if call.sealed_request else 'erased'}.")
        try:
            recorded = recorded_arguments(tool, values, request.key, request.review_reason)
        except Refusal:
            raise NotJudgeable("Today's manifest cannot read its arguments.") from None
        return with_known_files(
            recorded, request.files if values is request.arguments else request.original_files
        )

    def answers(self, call: RecordedCall, tool: Tool, arguments: Arguments) -> str | None:
        """The recorded digest also tells a trial's message from a live one."""
        if call.answers and call.request.original is None:
            return call.answers
        return answers_digest(self._vault, tool, arguments)

    def addressee(self, tool: Tool, address: str) -> str:
        return self._vault.digest(tool.connector, address)

    def verdict_then(self, arrival: Arrival, parsed: ParsedCall) -> str:
        """With the mandates and the counts of that time, and without the draft."""
        mandates = held_at(self._mandates.past, arrival.call.agent_id, arrival.at)
        return self.decide(self._past, mandates, arrival, parsed).verdict

    def decide(
        self, ledger: Ledger, mandates: Sequence[Mandate], moment: Moment, parsed: ParsedCall
    ) -> Decision:
        """Ask the policy, with a snapshot of the ledger at that moment."""
        call, at, approved = moment.call, moment.at, isinstance(moment, StateChange)
        tool, arguments = parsed.tool, parsed.arguments
        key = _key_of(call, tool)

        def with_message(message: AnsweredMessage | None) -> Decision:
            own = str(self.answers(call, tool, arguments))
            digests = [own, *sibling_digests(self._vault, tool, message)]

            def is_answered(ledger: Ledger = ledger) -> bool:
                self._earlier.recall(digest for digest in digests if digest != call.answers)
                return any(
                    ledger.is_answered(d, call.id, at, proposals=not approved) for d in digests
                )

            if message and message.thread.is_answered and is_answered(self._past):
                # Whether an agent's answer goes with the draft too is for the ledger to say.
                thread = message.thread._replace(is_answered=bool(message.thread.by_colleagues))
                message = message.with_details(thread=thread)
            snapshot = Snapshot(
                Stage.WHAT_IF,
                at,
                mandates,
                lambda mandate: ledger.usage(bucket_key(mandate, tool), at),
                message,
                is_answered,
                known_hash=self._known_hash(call, tool) if tool.rule.is_change else None,
                other_usage=lambda mandate: ledger.other_usage(mandate, tool, at),
                mails_to=lambda address: ledger.mails_to(self.addressee(tool, address), at),
                agent_id=call.agent_id,
                thread_key=key,
                leaks=lambda mandate: self._leaks(mandate, moment, parsed, message),
            )
            if (decision := decide(parsed, snapshot)).stop is UNFETCHED:
                raise NotJudgeable("It depends on its attachments, which were not fetched then.")
            return decision

        if not needs_look_up(mandates, tool, arguments, key):
            return with_message(None)
        # What was recorded is about the last version, and an edit may have changed the message.
        changed = tool.rule.answers and tool.rule.answers.argument in call.request.edited
        if call.request.facts and (approved or not changed):
            return with_message(call.request.facts)
        # The message is fetched only if its sender can make a difference.
        senders = {address.bare for _, address in arguments.recipients}
        without = with_message(None).verdict
        if all(with_message(AnsweredMessage(sender, at)).verdict == without for sender in senders):
            # A made-up message stands in, so that the reason given is not "was not looked up".
            return with_message(AnsweredMessage(min(senders, default=""), at))
        if self.answers(call, tool, arguments) != answers_digest(self._vault, tool, arguments):
            raise NotJudgeable("The message has to be looked up, and was in another mailbox.")
        return with_message(self._look_ups.of_answered(tool, arguments.values))

    def _leaks(
        self, mandate: Mandate, moment: Moment, parsed: ParsedCall, message: AnsweredMessage | None
    ) -> Sequence[Leak]:
        """What was found then, if the same was looked for in the same text."""
        call, rules = moment.call, mandate.terms.file.rules
        request, signed = call.request, self._signed.get(call.mandate_id or "")
        is_that_text = request.original is None or isinstance(moment, StateChange)
        was_checked = is_that_text and any(check.name == RULE for check in request.checks)
        if was_checked and signed and finds_the_same(signed.terms.file.rules, rules):
            return request.leaks
        if self._reads is None:
            raise NotJudgeable("What its agent had read is not known.")
        evidence = self._reads.evidence(call.agent_id, parsed, message, moment.at)
        return leaks_in(rules, parsed, message, evidence)

    def _known_hash(self, call: RecordedCall, tool: Tool) -> tuple[Binding, str] | None:
        mandate, request = self._signed.get(call.mandate_id or ""), call.request
        binding = mandate.grant.profile.binding if mandate else None
        if binding and call.pin == tool.pin and request.original is None:
            for name, result, detail, _ in request.checks:
                if name == "content" and result == "pass":
                    return binding, detail
        return None


def _key_of(call: RecordedCall, tool: Tool) -> ThreadKey | None:
    """Only its connector is recorded. A call that reached a mandate had kept to its thread."""
    if call.thread is None:
        return None
    return ThreadKey(call.thread.partition(":")[0], tool.listing.target, "", None, math.inf, None)
