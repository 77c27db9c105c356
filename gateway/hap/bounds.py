"""Bounds: what an owner may set, and whether a call stays inside them."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any, TypeGuard

from gateway.errors import Check, Code, Problem, nearest, quote
from gateway.hap.canonical import Number, Values
from gateway.hap.profiles import Bound, Kind, Profile
from gateway.hap.windows import EXACT, NO_OTHERS, OtherUsage, Totals, Usage, exact, plain


def is_amount(value: Any) -> TypeGuard[Number]:
    """A number that can be counted and signed. A negative one would buy allowance back."""
    return type(value) in (int, float) and 0 <= value < 2**53


def bounds_problems(profile: Profile, bounds: Values) -> Iterator[Problem]:
    for name, value in bounds.items():
        path, bound = f"bounds.{name}", profile.bounds.get(name)
        if name == "profile":
            if value != profile.id:
                yield Problem(
                    path, f"must be {profile.id!r}. Leave it out.", Code.MALFORMED_MANDATE
                )
        elif bound is None:
            message = f"is not a bound of {profile.id}. {nearest(name, profile.bounds)}"
            yield Problem(path, message, Code.MALFORMED_MANDATE)
        elif bound.kind is Kind.ENUM and value not in bound.values:
            message = f"cannot be {quote(value)}. {nearest(str(value), bound.values)}"
            yield Problem(path, message, Code.BOUNDS_INVALID_VALUE)
        elif bound.kind is not Kind.ENUM and not is_amount(value):
            message = f"must be a number from 0 up, such as 1000 or 12.5, not {quote(value)}."
            yield Problem(path, message, Code.BOUNDS_INVALID_VALUE)
        elif bound.maximum is not None and is_amount(value) and value > bound.maximum:
            message = f"is {value}, and {profile.id} allows at most {bound.maximum}. Lower it."
            yield Problem(path, message, Code.BOUNDS_INVALID_VALUE)
    for name, bound in profile.bounds.items():
        if bound.required and name not in bounds:
            message = f"is missing, and {profile.id} requires it. Add it."
            yield Problem(f"bounds.{name}", message, Code.MALFORMED_MANDATE)
        elif bound.maximum is not None and name not in bounds:
            message = f"is missing, which sets no limit. Set it to at most {bound.maximum}."
            yield Problem(f"bounds.{name}", message, Code.BOUNDS_INVALID_VALUE)


def unmapped_checks(
    profile: Profile,
    limited: Collection[str],
    action_type: str,
    given: Collection[str],
    arguments: Collection[str] = (),
) -> Iterator[Check]:
    """A limited value must be given if it is summed, or if an argument has its very name.

    `limited` are the bounds that a mandate sets or caps, and `given` the fields that a tool gives.
    """
    summed = profile.summed_for(action_type) if profile.summed_fields else ()
    for bound in profile.bounds_of_values:
        unseen = bound.of not in given and (bound.of in summed or bound.of in arguments)
        if unseen and bound.name in limited and bound.governs(action_type):
            detail = (
                f"The tool's manifest maps no {bound.of}, which {bound.name} limits, so no call "
                "of it can be checked. Ask the operator to map it."
            )
            yield Check(bound.name, "fail", detail, Code.BOUND_EXCEEDED)


def per_transaction_checks(
    profile: Profile,
    bounds: Values,
    action_type: str,
    context: Values,
    mapped: Collection[str] = (),
    capped: Collection[str] = (),
) -> Iterator[Check]:
    """Also vets each value that is to be summed.

    `mapped` are the fields that the tool feeds, and `capped` the bounds that have a cap.
    """
    for bound in profile.bounds_of_values:
        assert bound.of
        value, limit = context.get(bound.of), bounds.get(bound.name)
        if value is None:
            wanted = bound.of in mapped or action_type in bound.required_for
            limited = limit is not None or bound.name in capped
            if wanted and limited and bound.governs(action_type):
                detail = f"The call gives no {bound.of}, which {bound.name} limits. Give it."
                yield Check(bound.name, "fail", detail, Code.BOUND_EXCEEDED)
        elif not is_amount(value):
            detail = f"{bound.of} must be a number from 0 up, not {quote(value)}. Correct it."
            yield Check(bound.name, "fail", detail, Code.BOUND_EXCEEDED)
        elif bound.kind is Kind.PER_TRANSACTION and is_amount(limit):
            if value <= limit:
                yield Check(bound.name, "pass", f"{bound.of} is {value}, of at most {limit}.")
            else:
                detail = f"{bound.of} is {value}, but {bound.name} is {limit}. Stay within it."
                yield Check(bound.name, "fail", detail, Code.BOUND_EXCEEDED)


def cumulative_checks(
    profile: Profile,
    bounds: Values,
    action_type: str,
    context: Values,
    usage: Usage,
    others: OtherUsage = NO_OTHERS,
) -> Iterator[Check]:
    for bound in profile.cumulative_bounds:
        if bound.name in bounds and bound.governs(action_type):
            yield cumulative_check(bound, bounds, context, together(bound, usage, others))


def together(bound: Bound, usage: Usage, others: OtherUsage) -> Usage:
    """HAP 0.8: a bound counts all the action types that it governs. `usage` is a call's own."""
    for action_type, more in others.items():
        if bound.governs(action_type):
            usage = {window: totals + more[window] for window, totals in usage.items()}
    return usage


def cumulative_check(bound: Bound, bounds: Values, context: Values, usage: Usage) -> Check:
    assert bound.window
    limit = bounds[bound.name]
    if bound.of:
        exactly = reached(bound, context, usage)
        total, within = plain(exactly), exactly <= exact(limit)
    else:  # a count needs no decimals
        total = usage[bound.window].count + 1
        within = is_amount(limit) and total <= limit
    if within:
        return Check(bound.name, "pass", f"{total} of {limit} {bound.window.words}.")
    wait = "Wait until earlier calls leave that window, or ask" if limit else "Ask"
    detail = (
        f"{bound.name} is {limit} {bound.window.words}, and this call would make it "
        f"{total}. {wait} the mandate's owner to raise the limit."
    )
    return Check(bound.name, "fail", detail, Code.CUMULATIVE_LIMIT_EXCEEDED)


def cap_checks(
    profile: Profile,
    caps: Values,
    action_type: str,
    context: Values,
    usage: Usage,
    others: OtherUsage = NO_OTHERS,
) -> Iterator[Check]:
    """HAP, "Commitment Modes": above a cap a call is not forbidden, it needs a person."""
    for name, cap in caps.items():
        bound = profile.bounds[name]
        if not bound.governs(action_type):
            continue
        value = reached(bound, context, together(bound, usage, others))
        if value > exact(cap):
            detail = f"{bound.label}: {plain(value)} is above the cap of {cap}."
            yield Check(name, "ask", detail, Code.APPROVAL_REQUIRED)
        else:
            yield Check(name, "pass", f"{plain(value)} is within the cap of {cap}.")


def used(bound: Bound, usage: Usage) -> Decimal:
    if bound.window is None:
        return Decimal(0)
    totals = usage[bound.window]
    return totals.sum(bound.of) if bound.of else Decimal(totals.count)


def reached(bound: Bound, context: Values, usage: Usage) -> Decimal:
    """The figure that the bound limits, with this call included."""
    return EXACT.add(used(bound, usage), exact(context.get(bound.of, 0)) if bound.of else 1)


def consumption(profile: Profile, context: Values) -> Totals:
    """What one ticket adds to its bucket."""
    return Totals(1, {name: exact(context.get(name, 0)) for name in profile.summed_fields})
