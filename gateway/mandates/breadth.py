"""Whether one mandate allows all that another does. Any one suffices, so the wider one wins."""

import math
from collections.abc import Sequence

from gateway.catalog.manifests import Manifest
from gateway.hap.mandates import Mode
from gateway.hap.profiles import Kind
from gateway.hap.scope import items, takes_a_pattern
from gateway.identity.users import handle
from gateway.mandates.characters import folded
from gateway.mandates.drafts import Draft, Rules

_STRICTNESS = ("allow", "ask", "refuse")


def covers(wide: Draft, narrow: Draft, manifests: Sequence[Manifest]) -> bool:
    """False where that cannot be told, as for two different patterns."""
    return (
        wide.profile.id == narrow.profile.id
        and set(map(handle, narrow.file.agents)) <= set(map(handle, wide.file.agents))
        and _bounds_cover(wide, narrow, manifests)
        and _scope_covers(wide, narrow)
        and _rules_cover(wide.file.rules, narrow.file.rules, manifests)
        and _asks_no_more(wide, narrow)
    )


def _bounds_cover(wide: Draft, narrow: Draft, manifests: Sequence[Manifest]) -> bool:
    rules = [rule for manifest in manifests for rule in manifest.tools.values()]
    opening = {(rule.bound_field, rule.required_value) for rule in rules}
    windows = {rule.read.age_bound for rule in rules if rule.read}
    for name, bound in wide.profile.bounds.items():
        if bound.kind is Kind.ENUM:
            value = narrow.bounds.get(name)
            if value != wide.bounds.get(name) and (not rules or (name, value) in opening):
                return False
        else:
            unset = -1 if name in windows else math.inf
            if float(wide.bounds.get(name, unset)) < float(narrow.bounds.get(name, unset)):
                return False
    return True


def _scope_covers(wide: Draft, narrow: Draft) -> bool:
    for name, field in wide.profile.scope.items():
        outer, inner = wide.scope.get(name), narrow.scope.get(name)
        if field.unset_allows_nothing:
            outer, inner = outer or "", inner or ""
        if outer in (None, inner):
            continue
        if inner is None or takes_a_pattern(field) or set(items(inner)) - set(items(outer or "")):
            return False
    return True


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
