"""Scope: whom and what a mandate reaches (HAP, "Scope Schema"). Only the gatekeeper sees it."""

import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache

from gateway.errors import Check, Code, Problem, nearest, quote
from gateway.hap.canonical import Values, as_text, piles_up_accents
from gateway.hap.patterns import matches, pattern_problem
from gateway.hap.profiles import Profile, ScopeField

KINDS = ("enum", "subset", "pattern")
Scope = Mapping[str, str]


def items(text: str) -> list[str]:
    return [item for part in text.split(",") if (item := part.strip())]


def takes_a_pattern(field: ScopeField) -> bool:
    """Whether the owner's value is a regular expression, and not a list."""
    return field.kinds == ("pattern",) and field.pattern is None


def scope_problems(profile: Profile, scope: Scope) -> Iterator[Problem]:
    for name, value in scope.items():
        if field := profile.scope.get(name):
            messages = list(_value_problems(field, value))
        else:
            messages = [f"is not in the scope of {profile.id}. {nearest(name, profile.scope)}"]
        yield from (Problem(f"scope.{name}", text, Code.SCOPE_INVALID_VALUE) for text in messages)
    for name, field in profile.scope.items():
        if field.required and name not in scope:
            message = f"is missing, and {profile.id} requires it. Add it."
            yield Problem(f"scope.{name}", message, Code.SCOPE_INVALID_VALUE)


def _value_problems(field: ScopeField, value: str) -> Iterator[str]:
    if "\n" in value or "\r" in value:
        yield "holds a line break. Separate values with commas, or give a list."
    elif not items(value) and field.names_sources:
        yield "is empty. List what is allowed, or leave it out to allow nothing."
    elif field.names_sources and not all(":" in each for each in items(value)):
        yield "must give each source as connector:kind, such as erp:invoice."
    elif not items(value):
        yield "is empty, which HAP reads as 'anyone'. List what is allowed, or leave it out."
    elif takes_a_pattern(field):
        if problem := pattern_problem(value):
            yield problem
    else:
        for item in items(value):
            if field.values and item not in field.values:
                yield f"cannot hold {quote(item)}. {nearest(item, field.values)}"
            elif field.pattern and not matches(field.pattern, item):
                yield f"{quote(item)} does not match the profile's pattern {field.pattern!r}."


def scope_checks(
    profile: Profile, scope: Scope, action_type: str, context: Values
) -> Iterator[Check]:
    for name, field in profile.scope.items():
        allowed = scope.get(name, "")
        if not (allowed or field.pattern or field.unset_allows_nothing):
            continue  # it allows anything
        value = as_text(context.get(name, ""))
        # A value such as "," is an empty list, but no empty choice.
        if not (items(value) if "subset" in field.kinds else value):
            if allowed and action_type in field.required_for:
                detail = f"The call gives no value for {name}, so it cannot be checked. Give one."
                yield Check(name, "fail", detail, Code.BOUND_EXCEEDED)
        elif outside := _outside(field, allowed, value):
            # HAP keeps scope from the agent: name what it sent, never what is allowed.
            detail = (
                f"{quote(outside[0])} is outside the mandate's {name}. Leave it out, or ask the "
                "mandate's owner to allow it."
            )
            yield Check(name, "fail", detail, Code.BOUND_EXCEEDED)
        elif allowed:
            yield Check(name, "pass", f"{quote(value, 200)} is within {name}.")


def _outside(field: ScopeField, allowed: str, value: str) -> list[str]:
    """The parts of a call's value that the scope does not allow.

    Left unset, a subset or a pattern allows anything and an enum nothing, as in hap-core.
    """
    parts = items(value) if "subset" in field.kinds else [value]
    if not allowed and field.unset_allows_nothing:
        return parts
    if takes_a_pattern(field):
        return [value] if allowed and not matches(allowed, value) else []
    outside = [part for part in parts if field.pattern and not matches(field.pattern, part)]
    if "enum" in field.kinds or (allowed and "subset" not in field.kinds):
        choices = set(items(allowed))
        outside += [part for part in parts if part not in choices]
    elif allowed:
        outside += [part for part in parts if _fold(part) not in _folded(allowed)]
    return outside


def _fold(item: str) -> str:
    return (item if piles_up_accents(item) else unicodedata.normalize("NFKC", item)).lower()


@lru_cache(maxsize=4096)
def _folded(allowed: str) -> frozenset[str]:
    return frozenset(map(_fold, items(allowed)))
