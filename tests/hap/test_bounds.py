from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.hap import bounds
from gateway.hap.profiles import parse_profile
from gateway.hap.windows import UNUSED, Totals, Window
from tests.catalog.documents import payments_profile

PROFILE = parse_profile(payments_profile())
CENTS = st.integers(0, 3000)


def results(checks):
    return {check.name: check.result for check in checks}


@given(st.integers(0, 5000), st.lists(CENTS, max_size=20))
def test_a_sum_admits_exactly_the_amounts_that_fit_to_the_cent(limit, amounts):
    limits, used, spent = {"amount_daily_max": limit / 100}, Totals(), 0
    for cents in amounts:
        context, usage = {"amount": cents / 100}, UNUSED | {Window.DAILY: used}
        [check] = bounds.cumulative_checks(PROFILE, limits, "charge", context, usage)
        assert (check.result == "pass") == (spent + cents <= limit)
        if check.result == "pass":
            used, spent = used + bounds.consumption(PROFILE, context), spent + cents
    assert Fraction(used.sum("amount")) == Fraction(spent, 100)


@given(st.integers(0, 5), st.integers(0, 5), st.sampled_from(["charge", "refund"]))
def test_a_count_holds_only_its_own_action_types_in_its_own_window(limit, count, action):
    usage = dict.fromkeys(Window, Totals(99)) | {Window.WEEKLY: Totals(count)}
    found = results(
        bounds.cumulative_checks(PROFILE, {"count_weekly_max": limit}, action, {}, usage)
    )
    expected = {"count_weekly_max": "pass" if count < limit else "fail"}
    assert found == (expected if action == "charge" else {})


@given(CENTS, CENTS, CENTS)
def test_above_a_cap_a_person_is_asked_and_above_the_bound_no_one_is(limit, cap, amount):
    context = {"amount": amount}
    held = bounds.per_transaction_checks(PROFILE, {"amount_max": limit}, "charge", context)
    capped = bounds.cap_checks(PROFILE, {"amount_max": cap}, "charge", context, UNUSED)
    assert results(held) == {"amount_max": "pass" if amount <= limit else "fail"}
    assert results(capped) == {"amount_max": "pass" if amount <= cap else "ask"}


@pytest.mark.parametrize("value", [-1, -0.01, "5", "", True, float("nan"), float("inf"), 2**53])
def test_what_cannot_be_counted_is_refused_as_a_value_and_as_a_bound(value):
    checks = bounds.per_transaction_checks(PROFILE, {}, "charge", {"amount": value})
    assert set(results(checks).values()) == {"fail"}
    [problem] = bounds.bounds_problems(PROFILE, {"amount_max": value})
    assert (problem.path, problem.code) == ("bounds.amount_max", "BOUNDS_INVALID_VALUE")


@pytest.mark.parametrize(
    ("limits", "mapped", "capped", "expected"),
    [
        ({"amount_max": 5}, ["amount"], [], {"amount_max": "fail"}),
        ({"amount_daily_max": 5}, ["amount"], [], {"amount_daily_max": "fail"}),
        ({}, ["amount"], ["amount_max"], {"amount_max": "fail"}),
        ({}, ["amount"], [], {}),
        ({"amount_max": 5}, [], [], {}),
    ],
)
def test_a_limited_or_capped_value_cannot_be_left_out(limits, mapped, capped, expected):
    checks = bounds.per_transaction_checks(PROFILE, limits, "charge", {}, mapped, capped)
    assert results(checks) == expected
