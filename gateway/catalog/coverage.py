"""Which of a profile's limits its manifests leave without effect."""

from collections.abc import Iterator, Sequence

from gateway.catalog.manifests import Manifest, ToolRule
from gateway.hap.profiles import Bound, Kind, Profile


def fed_by(rule: ToolRule) -> set[str]:
    """The fields of the execution context that a tool gives."""
    mapped = (feed.field for feeds in rule.execution_mapping.values() for feed in feeds)
    return {*mapped, *rule.static_execution} if rule.is_change else set()


def unfed(profile: Profile, manifests: Sequence[Manifest]) -> Iterator[str]:
    """The bounds and scope fields that no tool is held to. None, while there is no tool."""
    rules = [
        rule for each in manifests for rule in each.tools.values() if rule.permission != "deny"
    ]
    if rules:
        for name, bound in profile.bounds.items():
            if not any(_is_held_to(rule, bound) for rule in rules):
                yield name
        yield from (name for name in profile.scope if not any(name in fed_by(r) for r in rules))


def _is_held_to(rule: ToolRule, bound: Bound) -> bool:
    if bound.kind is Kind.ENUM:
        return rule.bound_field == bound.name
    if not rule.is_change:
        return rule.read is not None and bound.name in (rule.read.age_bound, rule.read.count_bound)
    return bound.governs(rule.action_type) and (bound.of is None or bound.of in fed_by(rule))
