"""The checks under one mandate, in order. Each one passes, fails, or asks for a person."""

from collections.abc import Iterator, Sequence

from gateway.errors import Check, Code, Refusal
from gateway.hap import bounds, content, tickets
from gateway.hap.mandates import Mode
from gateway.hap.profiles import Kind
from gateway.hap.scope import scope_checks
from gateway.hap.windows import UNUSED
from gateway.mandates.signed import Mandate
from gateway.policy.attachments import file_checks, source_checks
from gateway.policy.reads import oldest_readable
from gateway.policy.rules import OVERTAKEN, phrase_check, rule_checks
from gateway.policy.snapshot import Arguments, CheckedAhead, ParsedCall, Snapshot, Stage
from gateway.policy.tools import REVIEW, Tool
from gateway.store.calls.call import as_bound


def governs(mandate: Mandate, tool: Tool) -> bool:
    """Whether it covers the tool's connector, and the tool exists under its profile."""
    return mandate.terms.covers(tool.manifest) and tool.exists_under(mandate.grant.profile)


def governing(mandates: Sequence[Mandate], tool: Tool) -> list[Mandate]:
    """For a read, the one with the widest window is first."""
    found = [mandate for mandate in mandates if governs(mandate, tool)]
    if len(found) > 1:
        found.sort(key=lambda mandate: oldest_readable(mandate, tool.rule.read, 0) or 0)
    return found


def mandate_checks(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Iterator[Check]:
    """The caller stops at the first failure, so a later check may assume the earlier ones."""
    yield from _standing_checks(mandate, snapshot.now)
    if snapshot.stage is Stage.RETRY:
        if snapshot.is_overtaken:
            yield OVERTAKEN
        return  # its ticket shows that it passed the rest, and has been counted
    yield from _access_checks(mandate, call.tool)
    is_change = call.tool.rule.is_change
    yield from (_change_checks if is_change else _read_checks)(mandate, call, snapshot)


def tool_checks(mandate: Mandate, tool: Tool, now: float) -> Iterator[Check]:
    """Those of `mandate_checks` by which no call of the tool can pass, whatever its arguments."""
    rule, grant = tool.rule, mandate.grant
    yield from _standing_checks(mandate, now)
    yield from _access_checks(mandate, tool)
    if rule.is_change:
        yield from tickets.action_type_checks(grant.profile, rule.action_type)
    counts_reads = rule.read.count_bound if rule.read else None
    for name, bound in grant.profile.bounds.items():
        counts = bound.governs(rule.action_type) if rule.is_change else name == counts_reads
        if counts and bound.kind is Kind.COUNT and grant.bounds.get(name) == 0:
            yield bounds.cumulative_check(bound, grant.bounds, {}, UNUSED)


def _standing_checks(mandate: Mandate, now: float) -> Iterator[Check]:
    yield from tickets.standing_checks(mandate.grant, mandate.revoked_at is not None, int(now))
    if flaw := mandate.alteration:
        yield Check(mandate.altered[0], "fail", flaw.message, flaw.code)
    if mandate.teams and (why := mandate.why_suspended()):
        detail = f"The mandate is suspended, since {why}. Ask a lead for a new one."
        yield Check("mandate", "fail", detail, Code.MANDATE_SUSPENDED)


def _access_checks(mandate: Mandate, tool: Tool) -> Iterator[Check]:
    if field := tool.rule.bound_field:
        value, needed = mandate.grant.bounds.get(field, "not set"), tool.rule.required_value
        detail = f"{field} is {value}"
        if value == needed:
            yield Check(field, "pass", f"{detail}.")
        else:
            detail += f", and this tool needs {needed}. Ask the mandate's owner."
            yield Check(field, "fail", detail, Code.ACCESS_DENIED)


def check_ahead(mandate: Mandate, call: ParsedCall) -> bool:
    """Hash and scan a change, so that deciding it takes no longer for a long one.

    Gives whether it may need a person. Erring there costs only time.
    """
    checks = []
    for check in _argument_checks(mandate, call):
        checks.append(check)
        if check.result == "fail":
            break
    rules, arguments = mandate.terms.file.rules, call.arguments
    phrases = phrase_check(rules, arguments.values) if rules.ask_if else None
    arguments.checked[mandate.id] = CheckedAhead(mandate, checks, phrases)
    return bool(
        mandate.grant.mode is not Mode.AUTOMATIC
        or mandate.grant.caps
        or call.tool.rule.permission == "ask"
        or arguments.review_reason
        or arguments.files
        or (rules.second_reply == "ask" and arguments.answers is not None)
        or rules.replies_per_sender_daily
        or rules.other_customers == "ask"
        or (phrases and phrases.result == "ask")
    )


def passed_ahead(call: ParsedCall) -> bool:
    """Whether `check_ahead` has found a mandate under which no check of the arguments fails."""
    found = call.arguments.checked.values()
    return any(all(check.result != "fail" for check in each.arguments) for each in found)


def _checked_ahead(mandate: Mandate, call: ParsedCall) -> CheckedAhead | None:
    """A mandate is loaded again after any change of rights, most likely with the same terms."""
    ahead = call.arguments.checked.get(mandate.id)
    same = ahead and (ahead.mandate is mandate or ahead.mandate.terms == mandate.terms)
    return ahead if same else None


def _argument_checks(
    mandate: Mandate, call: ParsedCall, known_hash: tuple[content.Binding, str] | None = None
) -> Iterator[Check]:
    grant, rule, context = mandate.grant, call.tool.rule, call.arguments.context
    profile, action = grant.profile, rule.action_type
    mapped = call.tool.fed
    yield from tickets.action_type_checks(profile, action)
    arguments = call.arguments.values
    yield from bounds.unmapped_checks(profile, grant.limited, action, mapped, arguments)
    yield from bounds.per_transaction_checks(
        profile, grant.bounds, action, context, mapped, grant.caps
    )
    yield from scope_checks(profile, mandate.terms.scope, action, context)
    yield from source_checks(mandate, call)
    try:
        if known_hash and known_hash[0] == profile.binding:
            yield Check("content", "pass", known_hash[1])
        elif binds := content_hash(mandate, call.tool, call.arguments):
            yield Check("content", "pass", binds)
    except Refusal as error:
        yield Check(error.field or "content", "fail", error.message, error.code)


def _change_checks(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Iterator[Check]:
    grant, rule, context = mandate.grant, call.tool.rule, call.arguments.context
    profile, action = grant.profile, rule.action_type
    ahead = _checked_ahead(mandate, call)
    yield from ahead.arguments if ahead else _argument_checks(mandate, call, snapshot.known_hash)
    if not rule.is_setup:  # loading or clearing test data answers no one
        yield from rule_checks(mandate, call, snapshot, ahead.phrases if ahead else None)
    if call.arguments.files:
        yield from file_checks(mandate, call, snapshot)
    usage, others = snapshot.usage(mandate), snapshot.other_usage(mandate)
    yield from bounds.cumulative_checks(profile, grant.bounds, action, context, usage, others)
    yield from tickets.mode_checks(grant, action, context, usage, others)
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
    if (hashed := arguments.hashes.get(binding)) is None:
        bound = as_bound(arguments.values, arguments.files)
        hashed = content.content_hash(binding, bound, tool.rule.content_field)
        arguments.hashes[binding] = hashed
    return hashed


def could_allow(mandate: Mandate, tool: Tool, now: float) -> bool:
    """Whether some call of the tool could pass, and so whether the agent is shown it."""
    checks = tool_checks(mandate, tool, now)
    return governs(mandate, tool) and all(check.result != "fail" for check in checks)
