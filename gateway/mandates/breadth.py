"""Whether one mandate allows all that another does. Any one suffices, so the wider one wins."""

import math
from collections.abc import Iterator, Sequence

from gateway.catalog.manifests import Manifest
from gateway.hap.mandates import Mode
from gateway.hap.profiles import Kind
from gateway.hap.scope import items, takes_a_pattern
from gateway.identity.users import handle
from gateway.mandates.characters import folded
from gateway.mandates.drafts import Draft
from gateway.mandates.file_format import Rules

_STRICTNESS = ("allow", "ask", "refuse")


def covers(wide: Draft, narrow: Draft, manifests: Sequence[Manifest]) -> bool:
    """False where that cannot be told, as for two different patterns."""
    return (
        wide.profile.id == narrow.profile.id
        and set(map(handle, narrow.file.agents)) <= set(map(handle, wide.file.agents))
        and all(map(wide.covers, filter(narrow.covers, manifests)))
        and not any(_wider_bounds(narrow, wide, manifests))
        and not any(_wider_scope(narrow, wide))
        and _rules_cover(wide.file.rules, narrow.file.rules, manifests)
        and _asks_no_more(wide, narrow)
        and _watches_no_more(wide.file.rules, narrow.file.rules)
        and narrow.file.rules.one_thread <= wide.file.rules.one_thread
    )


def wider_in(other: Draft, own: Draft, manifests: Sequence[Manifest]) -> list[str]:
    """In words, each way in which the other mandate allows something that `own` does not."""
    rules = [rule for each in manifests for rule in each.under(other.profile).tools.values()]
    changes = any(rule.is_change and other.allows(rule.action_type) for rule in rules)
    found = []
    if changes and not _asks_no_more(own, other):
        is_review = own.file.commitment_mode is Mode.REVIEW
        found.append("changes go without a person" if is_review else "it asks a person less often")
    of_reads = {name for r in rules if r.read for name in (r.read.age_bound, r.read.count_bound)}
    reads = any(
        not r.is_change
        and (not r.bound_field or other.bounds.get(r.bound_field) == r.required_value)
        for r in rules
    )
    for name in _wider_bounds(other, own, manifests):
        if other.profile.bounds[name].kind is Kind.ENUM or (reads if name in of_reads else changes):
            found.append(f"{name} is {other.bounds.get(name, 'not limited')}")
    for name in _wider_scope(other, own) if changes else ():
        found.append(f"{name} is {other.scope.get(name, 'not limited')}")
    if changes and not _rules_cover(own.file.rules, other.file.rules, manifests):
        found.append("its rules on replies are looser")
    if changes and not _watches_no_more(own.file.rules, other.file.rules):
        found.append("it lets more of other customers' details through")
    return found


def _wider_bounds(other: Draft, own: Draft, manifests: Sequence[Manifest]) -> Iterator[str]:
    rules = [rule for manifest in manifests for rule in manifest.tools.values()]
    opening = {(rule.bound_field, rule.required_value) for rule in rules}
    windows = {rule.read.age_bound for rule in rules if rule.read}
    for name, bound in other.profile.bounds.items():
        if name not in own.profile.bounds:
            continue
        if bound.kind is Kind.ENUM:
            value = other.bounds.get(name)
            if value != own.bounds.get(name) and (not rules or (name, value) in opening):
                yield name
        else:
            unset = -1 if name in windows else math.inf
            if float(own.bounds.get(name, unset)) < float(other.bounds.get(name, unset)):
                yield name


def _wider_scope(other: Draft, own: Draft) -> Iterator[str]:
    for name, field in own.profile.scope.items():
        outer, inner = own.scope.get(name), other.scope.get(name)
        if field.unset_allows_nothing:
            outer, inner = outer or "", inner or ""
        if outer in (None, inner):
            continue
        if inner is None or takes_a_pattern(field) or set(items(inner)) - set(items(outer or "")):
            yield name


def admits_all_of(wide: Rules, narrow: Rules) -> bool:
    """Under reply_only. A relay both admits one address and shuts out another."""
    same_relays = set(narrow.relays) == set(wide.relays)
    also = set(narrow.also_allowed) <= set(wide.also_allowed)
    return same_relays and also and narrow.reply_all <= wide.reply_all


def _rules_cover(wide: Rules, narrow: Rules, manifests: Sequence[Manifest]) -> bool:
    forwards = any(rule.effect == "forward" for each in manifests for rule in each.tools.values())
    return (
        (not wide.reply_only or (narrow.reply_only and admits_all_of(wide, narrow)))
        and (not forwards or set(narrow.also_allowed) <= set(wide.also_allowed))
        and _STRICTNESS.index(wide.second_reply) <= _STRICTNESS.index(narrow.second_reply)
    )


def _watches_no_more(wide: Rules, narrow: Rules) -> bool:
    if wide.other_customers == "allow":
        return True
    exempt = [{*rules.own_details, *rules.also_allowed} for rules in (narrow, wide)]
    strictness = [_STRICTNESS.index(rules.other_customers) for rules in (wide, narrow)]
    return strictness[0] <= strictness[1] and exempt[0] <= exempt[1]


def _most_replies(rules: Rules) -> float:
    return rules.replies_per_sender_daily or math.inf


def _asks_no_more(wide: Draft, narrow: Draft) -> bool:
    outer, inner = wide.file, narrow.file
    if inner.commitment_mode is Mode.REVIEW:
        return True
    caps = inner.above_cap_caps
    return (
        outer.commitment_mode is not Mode.REVIEW
        and all(caps.get(name, math.inf) <= cap for name, cap in outer.above_cap_caps.items())
        and _most_replies(outer.rules) >= _most_replies(inner.rules)
        and set(map(folded, outer.rules.ask_if)) <= set(map(folded, inner.rules.ask_if))
    )
