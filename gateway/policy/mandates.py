"""The checks under one mandate, in order. Each one passes, fails, or asks for a person."""

from collections.abc import Iterator, Sequence

from gateway.errors import Code, Refusal
from gateway.hap import bounds, content, tickets
from gateway.hap.checks import Check
from gateway.hap.profiles import Kind
from gateway.hap.scope import scope_checks
from gateway.mandates.signed import Mandate
from gateway.policy.reads import oldest_readable
from gateway.policy.rules import rule_checks
from gateway.policy.snapshot import Arguments, ParsedCall, Snapshot, Stage
from gateway.policy.tools import REVIEW, Tool


def governing(mandates: Sequence[Mandate], tool: Tool) -> list[Mandate]:
    """Those under the profile of the tool's manifest. For a read, the widest window is first."""
    found = [m for m in mandates if m.grant.profile.answers_to(tool.manifest.profile)]
    return sorted(found, key=lambda mandate: oldest_readable(mandate, tool.rule.read, 0) or 0)


def mandate_checks(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Iterator[Check]:
    """The caller stops at the first failure, so a later check may assume the earlier ones."""
    rule, grant = call.tool.rule, mandate.grant
    yield from tickets.standing_checks(grant, mandate.revoked_at is not None, int(snapshot.now))
    if snapshot.stage is Stage.RETRY:
        return  # its ticket shows that it passed the rest, and has been counted
    if rule.bound_field:
        value = grant.bounds.get(rule.bound_field, "not set")
        detail = f"{rule.bound_field} is {value}"
        if value == rule.required_value:
            yield Check(rule.bound_field, "pass", f"{detail}.")
        else:
            detail += f", and this tool needs {rule.required_value}. Ask the mandate's owner."
            yield Check(rule.bound_field, "fail", detail, Code.ACCESS_DENIED)
    yield from (_change_checks if rule.is_change else _read_checks)(mandate, call, snapshot)


def _change_checks(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Iterator[Check]:
    grant, rule, context = mandate.grant, call.tool.rule, call.arguments.context
    profile, action = grant.profile, rule.action_type
    mapped = {feed.field for feeds in rule.execution_mapping.values() for feed in feeds}
    yield from tickets.action_type_checks(profile, action)
    yield from bounds.per_transaction_checks(
        profile, grant.bounds, action, context, mapped, grant.caps
    )
    yield from scope_checks(profile, mandate.terms.scope, action, context)
    try:
        if snapshot.known_hash and snapshot.known_hash[0] == profile.binding:
            yield Check("content", "pass", snapshot.known_hash[1])
        elif binds := content_hash(mandate, call.tool, call.arguments):
            yield Check("content", "pass", binds)
    except Refusal as error:
        yield Check(error.field or "content", "fail", error.message, error.code)
    if not rule.is_setup:  # loading or clearing test data answers no one
        yield from rule_checks(mandate, call, snapshot)
    usage = snapshot.usage(mandate)
    yield from bounds.cumulative_checks(profile, grant.bounds, action, context, usage)
    yield from tickets.mode_checks(grant, action, context, usage)
    if rule.permission == "ask":
        detail = "A person approves every call of this tool."
        yield Check("permission", "ask", detail, Code.PROPOSAL_REQUIRED)
    if call.arguments.review_reason:
        yield Check(REVIEW, "ask", "The agent asked for a person.", Code.PROPOSAL_REQUIRED)


def _read_checks(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Iterator[Check]:
    read, limits = call.tool.rule.read, mandate.grant.bounds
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
            yield bounds.cumulative_check(bound, limits, {}, snapshot.usage(mandate))


def content_hash(mandate: Mandate, tool: Tool, arguments: Arguments) -> str | None:
    """What the ticket will bind. None where the profile binds nothing of this action type."""
    binding = mandate.grant.profile.binding
    if binding is None or not binding.covers(tool.rule.action_type):
        return None
    if binding not in arguments.hashes:
        hashed = content.content_hash(binding, arguments.values, tool.rule.content_field)
        arguments.hashes[binding] = hashed
    return arguments.hashes[binding]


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
