"""The decision: a pure function. The live path, `explain` and `replay` all call it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gateway.catalog.manifests import ReadRule
from gateway.errors import Code, Refusal
from gateway.gate.arguments import Arguments
from gateway.gate.records import Facts
from gateway.gate.tools import REVIEW, Tool
from gateway.hap import bounds, content, tickets
from gateway.hap.checks import Check
from gateway.hap.profiles import Kind
from gateway.hap.scope import scope_checks
from gateway.hap.windows import DAY, Usage
from gateway.mandates.signed import Mandate


@dataclass(frozen=True, slots=True)
class Case:
    """Everything that a decision rests on, besides the mandates."""

    tool: Tool
    arguments: Arguments
    now: int
    usage: Callable[[Mandate], Usage]
    """What the mandate's bucket for this tool holds, before this call."""
    facts: Facts | None = None
    answered: bool = False
    """Whether another call answers the same thing."""
    hashed: tuple[content.Binding, str] | None = None
    """The arguments' content hash under one binding, where a record has it already."""


class Decision(NamedTuple):
    verdict: Literal["allow", "review", "refuse"]
    mandate: Mandate | None
    checks: tuple[Check, ...]

    def refusal(self) -> Refusal:
        return self.checks[-1].refusal()


def decide(mandates: Sequence[Mandate], case: Case) -> Decision:
    """Any one mandate suffices, automatic before review. Of refusals, the nearest miss is told."""
    decisions = []
    for mandate in governing(mandates, case.tool):
        decisions.append(_decide_under(mandate, case))
        if decisions[-1].verdict == "allow":
            return decisions[-1]
    if not decisions:
        detail = f"You have no mandate for {case.tool.name}. Ask a person to give you one."
        return Decision("refuse", None, (Check("mandate", "fail", detail, Code.MANDATE_NOT_FOUND),))
    reviews = [decision for decision in decisions if decision.verdict == "review"]
    return reviews[0] if reviews else max(decisions, key=lambda decision: len(decision.checks))


def governing(mandates: Sequence[Mandate], tool: Tool) -> list[Mandate]:
    """For a read, the widest window comes first."""
    found = [m for m in mandates if m.grant.profile.answers_to(tool.manifest.profile)]
    return sorted(found, key=lambda mandate: oldest_readable(mandate, tool.rule.read, 0) or 0)


def could_allow(mandate: Mandate, tool: Tool, now: float) -> bool:
    """Whether some call of the tool could pass, and so whether the agent is shown it."""
    rule, limits, profile = tool.rule, mandate.grant.bounds, mandate.grant.profile
    if mandate.status(now) != "active" or not profile.answers_to(tool.manifest.profile):
        return False
    if rule.bound_field and limits.get(rule.bound_field) != rule.required_value:
        return False
    if rule.is_change:
        return rule.action_type in profile.action_types and mandate.terms.allows(rule.action_type)
    return not (rule.read and rule.read.count_bound and limits.get(rule.read.count_bound) == 0)


def needs_look_up(mandates: Sequence[Mandate], tool: Tool, arguments: Arguments) -> bool:
    return arguments.answers is not None and any(
        mandate.terms.file.rules.reply_only and mandate.revoked_at is None
        for mandate in governing(mandates, tool)
    )


def oldest_readable(mandate: Mandate, read: ReadRule | None, now: float) -> float | None:
    """None where the tool has no read window. With no window set, nothing is recent enough."""
    if read is None or read.age_bound is None:
        return None
    days = mandate.grant.bounds.get(read.age_bound)
    return now - days * DAY if bounds.is_amount(days) else float("inf")


def content_hash(mandate: Mandate, tool: Tool, arguments: Arguments) -> str | None:
    binding = mandate.grant.profile.binding
    if binding is None or not binding.covers(tool.rule.action_type):
        return None
    if binding not in arguments.hashes:
        hashed = content.content_hash(binding, arguments.values, tool.rule.content_field)
        arguments.hashes[binding] = hashed
    return arguments.hashes[binding]


def _decide_under(mandate: Mandate, case: Case) -> Decision:
    checks = []
    for check in _checks(mandate, case):
        checks.append(check)
        if check.result == "fail":
            return Decision("refuse", mandate, tuple(checks))
    asks = any(check.result == "ask" for check in checks)
    return Decision("review" if asks else "allow", mandate, tuple(checks))


def _checks(mandate: Mandate, case: Case) -> Iterator[Check]:
    """In order, and stopped at the first failure: a later check may assume the earlier ones."""
    rule, grant = case.tool.rule, mandate.grant
    yield from tickets.standing_checks(grant, mandate.revoked_at is not None, case.now)
    if rule.bound_field:
        value = grant.bounds.get(rule.bound_field, "not set")
        detail = f"{rule.bound_field} is {value}"
        if value == rule.required_value:
            yield Check(rule.bound_field, "pass", f"{detail}.")
        else:
            detail += f", and this tool needs {rule.required_value}. Ask the mandate's owner."
            yield Check(rule.bound_field, "fail", detail, Code.ACCESS_DENIED)
    yield from _change_checks(mandate, case) if rule.is_change else _read_checks(mandate, case)


def _read_checks(mandate: Mandate, case: Case) -> Iterator[Check]:
    read, limits = case.tool.rule.read, mandate.grant.bounds
    if read and read.age_bound:
        if (days := limits.get(read.age_bound)) is None:
            detail = (
                f"{read.age_bound} is not set, so nothing may be read. Ask the mandate's owner."
            )
            yield Check(read.age_bound, "fail", detail, Code.READ_WINDOW_UNSET)
        yield Check(read.age_bound, "pass", f"What is older than {days} days is left out.")
    if read and read.count_bound and read.count_bound in limits:
        bound = mandate.grant.profile.bounds[read.count_bound]
        if bound.kind is Kind.COUNT:
            yield bounds.cumulative_check(bound, limits, {}, case.usage(mandate))


def _change_checks(mandate: Mandate, case: Case) -> Iterator[Check]:
    grant, rule, context = mandate.grant, case.tool.rule, case.arguments.context
    profile, action = grant.profile, rule.action_type
    mapped = {feed.field for feeds in rule.execution_mapping.values() for feed in feeds}
    yield from tickets.action_type_checks(profile, action)
    yield from bounds.per_transaction_checks(
        profile, grant.bounds, action, context, mapped, grant.caps
    )
    yield from scope_checks(profile, mandate.terms.scope, action, context)
    try:
        if case.hashed and case.hashed[0] == profile.binding:
            yield Check("content", "pass", case.hashed[1])
        elif binds := content_hash(mandate, case.tool, case.arguments):
            yield Check("content", "pass", binds)
    except Refusal as error:
        yield Check(error.field or "content", "fail", error.message, error.code)
    if not rule.is_setup:
        yield from _rule_checks(mandate, case)
    usage = case.usage(mandate)
    yield from bounds.cumulative_checks(profile, grant.bounds, action, context, usage)
    yield from tickets.mode_checks(grant, action, context, usage)
    if rule.permission == "ask":
        detail = "A person approves every call of this tool."
        yield Check("permission", "ask", detail, Code.PROPOSAL_REQUIRED)
    if case.arguments.review_reason:
        yield Check(REVIEW, "ask", "The agent asked for a person.", Code.PROPOSAL_REQUIRED)


def _rule_checks(mandate: Mandate, case: Case) -> Iterator[Check]:
    rules, arguments = mandate.terms.file.rules, case.arguments
    if rules.reply_only:
        yield from _reply_checks(mandate, case)
    if rules.second_reply != "allow" and arguments.answers is not None:
        yield from rules.second_reply_checks(case.answered)
    if rules.ask_if:
        yield from rules.phrase_checks(arguments.values)


def _reply_checks(mandate: Mandate, case: Case) -> Iterator[Check]:
    tool, arguments, answers = case.tool, case.arguments, case.tool.rule.answers
    scope = mandate.grant.profile.scope.values()
    if not arguments.recipients:
        if tool.address_arguments or any(tool.rule.action_type in f.required_for for f in scope):
            detail = "The call names no recipient, so it is no reply. Write to the sender."
            yield Check("reply_only", "fail", detail, Code.NOT_A_REPLY)
        return
    sender = None
    if answers and arguments.answers is not None:
        facts = case.facts or Facts(problem="was not looked up. Make the call again.")
        oldest = oldest_readable(mandate, tool.manifest.tools[answers.tool].read, case.now)
        problem, sender = facts.problem, facts.sender
        if not problem and oldest is not None and (facts.date is None or facts.date < oldest):
            problem = "is older than the mandate's read window. Leave it to a person."
        if problem:
            detail = f"The message in {answers.argument} {problem}"
            yield Check("reply_only", "fail", detail, Code.NOT_A_REPLY)
    yield from mandate.terms.file.rules.reply_checks(
        arguments.recipients, sender, answers.argument if answers else None
    )
