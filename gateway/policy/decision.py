"""What is allowed. `decide` has every check, in order, and docs/design/allowed.md says it in words.

Live calls, approvals, edits, retries, `explain` and `replay` all call it, each with the snapshot
that it has gathered. Outside it, a call is stopped only in these ways:

- Before: the request has no valid credential, is no well-formed MCP, is too large or too frequent,
  or has a foreign Host or Origin. The tool does not exist. The database is away, or one of the
  agent's stored mandates no longer matches its signature.
- While it waits: a person rejects it. It expires, since its time is up, its mandate or agent was
  revoked, or its tool's `pin` has changed. A restore leaves it to a person. A yes, an edit or a
  reopening does not count if it comes from none of the `deciders`, or names an outdated version.
  Its agent withdraws it. A proposal cannot be reopened once its text is erased, or its tool no
  longer `has_mode_of` it.
- After: a connector that is down, or whose server is, gets no ticket. The authority checks the
  mandate's numbers again (`hap.tickets.authorize`). The connector may refuse, be busy, or fail. An
  approved call that provably did not go is decided and tried again, a few times. A call that may
  have run goes again only while its connector remembers its key, and no person took over.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

from gateway.errors import Check, Code, Refusal
from gateway.hap.windows import DAY
from gateway.identity.agents import Status, ThreadKey
from gateway.mandates.file_format import Rules
from gateway.mandates.signed import Mandate, Parties
from gateway.policy.attachments import UNFETCHED, reach_refusal
from gateway.policy.mandates import content_hash, governing, mandate_checks, tool_checks
from gateway.policy.reads import oldest_readable
from gateway.policy.rules import keeps_to_the_thread, minds_the_thread, needs_the_message
from gateway.policy.snapshot import UNREAD, Arguments, ParsedCall, Snapshot, Stage
from gateway.policy.threads import key_refusal, message_refusal
from gateway.policy.tools import KEY, Tool, unreachable
from gateway.store.calls.call import Leak

_ALREADY_SENT = Check(
    "arguments",
    "fail",
    "The very same content went out before the gateway was restored from a backup. Do not send "
    "it again.",
    Code.ALREADY_SENT,
)
_MAY_HAVE_GONE = Check(
    "restore",
    "ask",
    "The gateway was restored from a backup, and cannot tell whether this went out before with "
    "an earlier copy of its documents. Look among the sent mail.",
    Code.PROPOSAL_REQUIRED,
)


class Decision(NamedTuple):
    verdict: Literal["allow", "review", "refuse", "repeat"]
    """`review` needs a person. A `repeat` gets an earlier call's answer, and nothing runs."""
    mandate: Mandate | None
    checks: tuple[Check, ...]
    """What the mandate's checks said. Empty if the call did not get that far."""
    stop: Refusal | None = None
    """The cause of a refusal that does not come from a mandate."""
    oldest: float | None = None
    """Where an allowed read's window starts. `reads.within_window` holds its result to that."""
    leaks: tuple[Leak, ...] = ()
    """What `other_customers` objects to."""

    def refusal(self) -> Refusal:
        return self.stop or self.checks[-1].refusal()


def decide(call: ParsedCall, snapshot: Snapshot) -> Decision:
    """The first check that fails ends it."""
    tool, stage = call.tool, snapshot.stage

    # 1. The tool is neither denied nor changed.
    if stage is not Stage.WHAT_IF and (stop := tool.unusable):
        return _stopped(stop)

    # The caller's key reaches the tool. Under `one_thread` a standing key reaches none.
    is_the_agents = stage in (Stage.ARRIVAL, Stage.WHAT_IF)
    caller = snapshot.agent_id, snapshot.thread_key, snapshot.mandates, snapshot.now
    if is_the_agents and (stop := key_refusal(tool, *caller)):
        return _stopped(stop)

    # 2. Its arguments could be read. An agent that may not use the tool at all is told only that,
    # so its arguments need no more reading than finds a duplicate.
    skimmed_duplicate = call.problem is UNREAD and snapshot.duplicate_of
    if stage is not Stage.WHAT_IF and call.problem and not skimmed_duplicate:
        standing = snapshot.agent_status, snapshot.mandates, snapshot.now
        away = turned_away(tool, *standing, held=snapshot.held) if stage is Stage.ARRIVAL else None
        return away or _stopped(call.problem)

    # With a thread's key, the message and the documents that they name are in its reach.
    if stage is Stage.ARRIVAL and (stop := message_refusal(call, snapshot)):
        return _stopped(stop)
    if is_the_agents and (stop := reach_refusal(call, snapshot)):
        return _stopped(stop)

    # 3. The call is no duplicate. One that is gets the first call's answer, even if its agent is
    # now paused or at a limit. An approved call is not asked again: it holds its own guards.
    if stage is not Stage.WHAT_IF and snapshot.duplicate_of:
        stop = duplicate_refusal(stage, snapshot.duplicate_of, key_reused=snapshot.key_reused)
        return _stopped(stop) if stop else Decision("repeat", None, ())

    # 4. The agent is not paused, and changes are not held. People can still decide meanwhile,
    # and what they approve waits.
    stop = pause_refusal(snapshot.agent_status, held=snapshot.held and tool.rule.is_change)
    if stop and stage in (Stage.ARRIVAL, Stage.RETRY):
        return _stopped(stop)

    # 5. The message that the call answers was looked up, if a mandate needs it.
    missing = stage in (Stage.ARRIVAL, Stage.EDIT, Stage.REOPENING) and snapshot.message is None
    is_held = keeps_to_the_thread(call, snapshot.thread_key)
    if missing and any(
        is_held or needs_the_message(r, tool) for r in _rules_for(call, snapshot.mandates)
    ):
        return _stopped(_not_looked_up() if call.reachable else unreachable(tool))

    # 6. A mandate allows it, alone or with a person's yes. mandates.py and rules.py have these.
    if stage is Stage.RETRY:
        return _under(snapshot.mandates[0], call, snapshot)  # the one that its ticket names
    decision = _best_mandate(call, snapshot)
    if decision.mandate is None or decision.verdict == "refuse":
        return decision
    mandate = decision.mandate

    # The documents that it attaches were fetched. Only a call that gets this far has that done,
    # and it is then decided again. attachments.py has the checks on them.
    if call.arguments.references and not call.arguments.files:
        return _stopped(call.fetch_problem or UNFETCHED)

    # 7. The same content did not go out in the time that a restore has lost.
    if _sent_before_restore(mandate, call, snapshot):
        return Decision("refuse", mandate, (*decision.checks, _ALREADY_SENT))
    if _may_have_gone_with_other_files(call, snapshot):
        decision = decision._replace(verdict="review", checks=(*decision.checks, _MAY_HAVE_GONE))

    # 8. A yes answers every check that asked. Above a cap, only a cap approver's yes does,
    # or that of each of them, if the mandate asks for all. No yes covers a colleague's reply that
    # its giver had not seen.
    if stage is Stage.APPROVAL:
        if snapshot.is_overtaken:
            return decision._replace(verdict="review")
        above_cap = any(check.code is Code.APPROVAL_REQUIRED for check in decision.checks)
        if above_cap and not may_approve(mandate.parties, snapshot.approver, above_cap=True):
            return decision
        if above_cap and missing_approvers(mandate, snapshot.yeses):
            return decision
        return decision._replace(verdict="allow")

    # 9. There is room for one more proposal, if the call becomes one.
    proposed = stage is Stage.REOPENING or (stage is Stage.ARRIVAL and decision.verdict == "review")
    if proposed and (stop := room_refusal(snapshot.open_proposals(), snapshot.max_open_proposals)):
        return decision._replace(verdict="refuse", stop=stop)

    # 10. A read sees nothing from before the mandate's read window.
    if tool.rule.read:
        return decision._replace(oldest=oldest_readable(mandate, tool.rule.read, snapshot.now))
    return decision


def turned_away(
    tool: Tool, agent_status: Status, mandates: Sequence[Mandate], now: float, *, held: bool
) -> Decision | None:
    """What checks 4 and 6 say of every call of the tool. None if some call could pass them."""
    if stop := pause_refusal(agent_status, held=held and tool.rule.is_change):
        return _stopped(stop)
    refusals = []
    for mandate in governing(mandates, tool):
        refusals.append(_by_checks(mandate, tool_checks(mandate, tool, now)))
        if refusals[-1].verdict != "refuse":
            return None
    return _furthest(refusals, tool)


def duplicate_refusal(stage: Stage, other_id: str, *, key_reused: bool) -> Refusal | None:
    """None for an agent's repeat. A person may not edit or reopen a call into a duplicate."""
    if key_reused:
        message = f"That {KEY} was used with other arguments. Leave it out, or use a new one."
        return Refusal(Code.IDEMPOTENCY_MISMATCH, message, KEY)
    message = f"Call {other_id} has the very same arguments. Change these, or decide that one."
    refusal = Refusal(Code.IDEMPOTENCY_MISMATCH, message, "arguments")
    return None if stage is Stage.ARRIVAL else refusal


def pause_refusal(agent_status: Status, *, held: bool) -> Refusal | None:
    if agent_status is not Status.ACTIVE:
        message = f"A person has {agent_status} this agent. Stop, until they resume it."
        return Refusal(Code.AGENT_PAUSED, message)
    if held:
        message = "The gateway was restored from a backup. Wait until an operator resumes it."
        return Refusal(Code.GATEWAY_HELD, message)
    return None


def is_paused(agent_status: Status, *, held: bool) -> bool:
    """Meanwhile an approved call gets no ticket, and a delayed one is not forwarded. Both wait."""
    return held or agent_status is Status.PAUSED


def needs_look_up(
    mandates: Sequence[Mandate], tool: Tool, arguments: Arguments, key: ThreadKey | None = None
) -> bool:
    call = ParsedCall(tool, arguments)
    return any(
        needs_the_message(r, tool) or minds_the_thread(r, tool) or keeps_to_the_thread(call, key)
        for r in _rules_for(call, mandates)
    )


def _rules_for(call: ParsedCall, mandates: Sequence[Mandate]) -> list[Rules]:
    """Those that may have a say on the message that the call answers."""
    own = governing(mandates, call.tool) if call.arguments.answers is not None else ()
    return [
        mandate.terms.file.rules
        for mandate in own
        if not (mandate.revoked_at or mandate.suspended_by)
    ]


def deciders(parties: Parties, *, above_cap: bool) -> tuple[str, ...]:
    """The users who may decide. Above a cap, HAP admits only the signed list."""
    usual = parties.owner, *parties.approvers, *parties.members
    named = parties.cap_approvers if above_cap else usual
    return tuple(user_id for user_id in named if user_id not in parties.barred)


def may_approve(parties: Parties, user_id: str | None, *, above_cap: bool) -> bool:
    """None is the approval webhook where it names no one, and so is on no signed list."""
    return not above_cap if user_id is None else user_id in deciders(parties, above_cap=above_cap)


def missing_approvers(mandate: Mandate, yeses: Collection[str]) -> list[str]:
    """Whose yes a call above a cap still needs, where the mandate asks for that of all."""
    needed = mandate.parties.cap_approvers if mandate.needs_every_cap_approver else ()
    return [user_id for user_id in needed if user_id not in yeses]


def room_refusal(open_proposals: int, limit: int) -> Refusal | None:
    message = f"{limit} proposals of this agent are open already. Wait until some are decided."
    return Refusal(Code.TOO_MANY_PROPOSALS, message) if open_proposals >= limit else None


def _best_mandate(call: ParsedCall, snapshot: Snapshot) -> Decision:
    """Any one mandate suffices, and one that needs no person wins.

    If all of them refuse, the agent is told of the one under which the call got furthest.
    """
    decisions = []
    for mandate in governing(snapshot.mandates, call.tool):
        decisions.append(_under(mandate, call, snapshot))
        if decisions[-1].verdict == "allow":
            return decisions[-1]
    reviews = [decision for decision in decisions if decision.verdict == "review"]
    if not reviews:
        return _furthest(decisions, call.tool)
    # The approver sees another customer's details, whichever mandate's rule has found them.
    return reviews[0]._replace(leaks=next((each.leaks for each in decisions if each.leaks), ()))


def _furthest(refusals: Sequence[Decision], tool: Tool) -> Decision:
    if refusals:
        return max(refusals, key=lambda decision: len(decision.checks))
    under = f", under {' or '.join(tool.rule.only_under)}" if tool.rule.only_under else ""
    detail = f"You have no mandate for {tool.name}. Ask a person to give you one{under}."
    return Decision("refuse", None, (Check("mandate", "fail", detail, Code.MANDATE_NOT_FOUND),))


def _under(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Decision:
    decision = _by_checks(mandate, mandate_checks(mandate, call, snapshot))
    if any(check.code is Code.OTHER_CUSTOMER for check in decision.checks):
        return decision._replace(leaks=tuple(snapshot.leaks(mandate)))
    return decision


def _by_checks(mandate: Mandate, results: Iterable[Check]) -> Decision:
    """A check that fails refuses the call, also after one that asked for a person."""
    checks, asks = [], False
    for check in results:
        checks.append(check)
        if check.result == "fail":
            return Decision("refuse", mandate, tuple(checks))
        asks |= check.result == "ask"
    return Decision("review" if asks else "allow", mandate, tuple(checks))


def _sent_before_restore(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> bool:
    if not (snapshot.sent_before_restore and call.tool.rule.is_change):
        return False
    hashed = content_hash(mandate, call.tool, call.arguments)
    return snapshot.now < snapshot.sent_before_restore.get(hashed or "", 0) + DAY


def _may_have_gone_with_other_files(call: ParsedCall, snapshot: Snapshot) -> bool:
    """A lost ticket has only a hash, and a source may make a document anew each time."""
    return any(file.answers is None for file in call.arguments.files) and any(
        snapshot.now < at + DAY for at in snapshot.sent_before_restore.values()
    )


def _stopped(stop: Refusal) -> Decision:
    return Decision("refuse", None, (), stop)


def _not_looked_up() -> Refusal:
    """The look-up met an outage. Or, rarely, a mandate was signed or a pause ended meanwhile."""
    message = "The message that the call answers could not be looked up just now. Try again later."
    return Refusal(Code.CONNECTOR_UNAVAILABLE, message, None, 5)
