"""What an agent may do under all of its mandates. Any one suffices, so the widest wins."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gateway.catalog.catalog import Catalog
from gateway.catalog.manifests import Manifest, ToolRule
from gateway.hap.mandates import Mode
from gateway.hap.profiles import Kind
from gateway.hap.scope import items, takes_a_pattern
from gateway.hap.windows import Window
from gateway.mandates.breadth import wider_in
from gateway.mandates.drafts import Draft
from gateway.mandates.words import Line, connector_name
from gateway.upstream.listings import Listing

_VERBS = {"file": "Close or file", "setup": "Load or clear test data"}
"""Action types whose names say little to a person."""
_SENDERS = "allowed_senders"
"""The scope field of the hosted email profile whose addresses are not recipients."""


class Held(NamedTuple):
    """A mandate in force, or a draft that is about to be."""

    terms: Draft
    counted_for: str
    """Mandates with the same value, under one profile, share their counts."""
    title: str


def powers(
    held: Sequence[Held], manifests: Sequence[Manifest], listings: Mapping[str, Listing]
) -> Iterator[tuple[str, str, bool]]:
    """For each group of connectors: their names, what may be done there, and if that has no end."""
    groups: dict[tuple[int, ...], list[Manifest]] = defaultdict(list)
    for manifest in manifests:
        if covering := tuple(n for n, each in enumerate(held) if _covers(each.terms, manifest)):
            groups[covering].append(manifest)
    for covering, group in groups.items():
        theirs = [held[n] for n in covering]
        said = [*_reads(theirs, group), *_changes(theirs, group)] or [("Nothing.", False)]
        said += _keeping_apart(held, theirs, group)
        names = ", ".join(connector_name(each, listings) for each in group)
        yield names, "\n".join(text for text, _ in said), any(is_open for _, is_open in said)


def _keeping_apart(
    held: Sequence[Held], theirs: Sequence[Held], manifests: Sequence[Manifest]
) -> Iterator[tuple[str, bool]]:
    """`theirs` are those of the agent's mandates that cover these connectors."""
    if any(each.terms.file.rules.one_thread for each in held):
        yield "All of that only with the key of a wake-up.", False
    if all(each.terms.file.rules.other_customers == "allow" for each in held):
        return
    if unwatched := [each.id for each in manifests if each.hides_whose_it_reads]:
        yield f"other_customers does not see what is read at {', '.join(unwatched)}.", True
    files = [each.terms.file for each in theirs if any(_changes([each], manifests))]
    if any(
        f.rules.other_customers == "allow" and f.commitment_mode is not Mode.REVIEW for f in files
    ):
        yield "Other customers' details can go out here, under a mandate without that rule.", True


def defeats(own: Draft, others: Sequence[Held], agents: str, catalog: Catalog) -> Iterator[Line]:
    """A warning for each of the `others` that allows what `own` does not, at the same connector."""
    for other in others:
        shared = [each for each in own.manifests(catalog) if _covers(other.terms, each)]
        if shared and (ways := wider_in(other.terms, own, shared)):
            text = (
                f"{other.title} allows {agents} more at {', '.join(each.id for each in shared)}: "
                f"{'; '.join(ways)}. Any one mandate suffices, so that defeats the tighter terms "
                "here until it is replaced or revoked."
            )
            yield Line("Defeated", text, True)


def _covers(draft: Draft, manifest: Manifest) -> bool:
    return draft.covers(manifest) and draft.profile.answers_to(manifest.profile)


def _usable(draft: Draft, manifests: Sequence[Manifest]) -> list[tuple[str, ToolRule]]:
    return [
        (name, rule)
        for manifest in manifests
        for name, rule in manifest.under(draft.profile).tools.items()
        if rule.permission != "deny"
        and (not rule.bound_field or draft.bounds.get(rule.bound_field) == rule.required_value)
    ]


def _reads(held: Sequence[Held], manifests: Sequence[Manifest]) -> Iterator[tuple[str, bool]]:
    windows: list[float] = []
    without_window: dict[str, None] = {}
    for draft in (each.terms for each in held):
        for name, rule in _usable(draft, manifests):
            read = rule.read
            if rule.is_change or (read and draft.bounds.get(read.count_bound or "") == 0):
                continue
            if not read or not read.age_bound:
                without_window[name] = None
            elif (days := draft.bounds.get(read.age_bound)) is not None:
                windows.append(float(days))
    if windows:
        others = f", and whatever {' or '.join(without_window)} gives" if without_window else ""
        yield f"Read: what is up to {max(windows):g} days old{others}.", False
    elif without_window:
        yield "Read: what is of any age.", False


def _changes(held: Sequence[Held], manifests: Sequence[Manifest]) -> Iterator[tuple[str, bool]]:
    alone: dict[str, list[Held]] = defaultdict(list)
    asking: dict[str, list[Held]] = defaultdict(list)
    for each in held:
        rules = [rule for _, rule in _usable(each.terms, manifests) if rule.is_change]
        for action in filter(each.terms.allows, dict.fromkeys(r.action_type for r in rules)):
            is_free = any(r.action_type == action and r.permission == "allow" for r in rules)
            mode = each.terms.file.commitment_mode
            if is_free and mode is not Mode.REVIEW:
                alone[action].append(each)
            if not is_free or mode is not Mode.AUTOMATIC:
                asking[action].append(each)
    for action in dict.fromkeys((*alone, *asking)):
        for theirs, by_itself in ((alone[action], True), (asking[action], False)):
            if theirs:
                count, reach = _how_many(theirs, action, by_itself), _to_whom(theirs, action)
                who = "without a person" if by_itself else "with a person's yes"
                parts = filter(None, (count or "any number", reach))
                is_open = by_itself and (not count or reach == "to anyone")
                yield (
                    f"{_VERBS.get(action, action.capitalize())}, {who}: {', '.join(parts)}.",
                    is_open,
                )


def _how_many(held: Sequence[Held], action: str, by_itself: bool) -> str:
    """Mandates that share their counts allow the most of them. The others add up."""
    said = []
    for window in Window:
        most: dict[tuple[str, str], float] = defaultdict(float)
        for each in held:
            draft, caps = each.terms, each.terms.file.above_cap_caps if by_itself else {}
            limits = (
                float(values.get(name, math.inf))
                for name, bound in draft.profile.bounds.items()
                if bound.kind is Kind.COUNT and bound.window is window and bound.governs(action)
                for values in (draft.bounds, caps)
            )
            shared = each.counted_for, draft.profile.id
            most[shared] = max(most[shared], min(limits, default=math.inf))
        if (total := sum(most.values())) < math.inf:
            said.append(f"up to {total:,.0f} {window.words}")
    return " and ".join(said)


def _to_whom(held: Sequence[Held], action: str) -> str:
    ways = []
    for draft in (each.terms for each in held):
        fields = [
            field
            for field in draft.profile.scope.values()
            if action in field.required_for and field.name != _SENDERS
        ]
        if not any(field.format in ("email", "domain") for field in fields):
            return ""
        values = [(field, draft.scope[field.name]) for field in fields if field.name in draft.scope]
        listed = " and only ".join(
            f"what matches {value}" if takes_a_pattern(field) else ", ".join(items(value))
            for field, value in values
        )
        rules = draft.file.rules
        if rules.reply_only:
            senders = " or ".join(("whoever wrote in", *rules.also_allowed))
            ways.append(f"to {senders}, within {listed}" if listed else f"to {senders}")
        elif listed:
            ways.append(f"to {listed}")
        else:
            return "to anyone"
    return ", or ".join(dict.fromkeys(ways))
