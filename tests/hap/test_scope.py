from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import Code
from gateway.hap.canonical import canonical_string
from gateway.hap.profiles import parse_profile
from gateway.hap.scope import scope_checks, scope_problems
from tests.catalog.documents import payments_profile, shipped

PROFILE = parse_profile(payments_profile())
REGIONS = st.sets(st.sampled_from(["eu", "eu.west", "west", "us", "usa"]), min_size=1)


def failures(scope, context, profile=PROFILE, action="charge"):
    return [c for c in scope_checks(profile, scope, action, context) if c.result == "fail"]


@given(REGIONS, REGIONS, st.sampled_from([str.upper, str.lower]), st.sampled_from([",", " , "]))
def test_a_subset_passes_only_if_each_whole_item_is_allowed(allowed, asked, case, comma):
    scope, context = {"regions": ",".join(sorted(allowed))}, comma.join(map(case, sorted(asked)))
    assert (not failures(scope, {"regions": context})) == (asked <= allowed)


@given(st.sampled_from(["EUR", "USD", "eur", "EU", "EUR,USD", " EUR", ",", " ", 2**60, 1.5]))
def test_an_enum_passes_one_exact_choice_and_none_where_it_is_unset(value):
    assert (not failures({"currency": "EUR,USD"}, {"currency": value})) == (value in ("EUR", "USD"))
    assert failures({}, {"currency": value})


@pytest.mark.parametrize(
    ("value", "passes"),
    [
        ("DE12", True),
        ("FR1", True),
        ("DE12x", False),
        ("xFR1", False),
        ("DE1\n", False),
        (",", False),
    ],
)
def test_a_pattern_must_match_the_whole_value(value, passes):
    assert (not failures({"account": r"DE\d{1,4}|FR\d"}, {"account": value})) == passes


def test_a_refusal_names_what_was_sent_and_never_what_is_allowed():
    [failure] = failures({"regions": "secret"}, {"regions": "eu"})
    assert "'eu'" in failure.detail and "secret" not in failure.detail
    assert (failure.name, failure.code) == ("regions", Code.BOUND_EXCEEDED)


@pytest.mark.parametrize("context", [{}, {"allowed_domains": ""}, {"allowed_domains": " , "}])
def test_a_value_that_the_action_requires_cannot_be_left_out(context):
    email, scope = parse_profile(shipped("email.profile.json")), {"allowed_domains": "a.example"}
    assert failures(scope, context, email, "send")
    assert not failures(scope, context, email, "setup")


@pytest.mark.parametrize(
    ("scope", "said"),
    [
        ({"currency": "EURO"}, "Did you mean 'EUR'?"),
        ({"region": "eu"}, "Did you mean 'regions'?"),
        ({"regions": " , "}, "reads as 'anyone'"),
        ({"regions": "eu\nus"}, "line break"),
        ({"account": "(?=a)"}, "RE2"),
    ],
)
def test_a_wrong_scope_is_refused_with_the_way_out(scope, said):
    [problem] = scope_problems(PROFILE, scope)
    assert said in problem.message


@given(
    st.dictionaries(
        st.sampled_from("abc"), st.text(st.characters(codec="utf-8", exclude_characters="\r\n"))
    )
)
def test_the_canonical_string_can_be_read_back_so_no_two_scopes_share_one(scope):
    text = canonical_string(scope, "abc", Code.SCOPE_INVALID_VALUE)
    pairs = (line.split("=") for line in text.split("\n") if line)
    assert text.isascii() and {key: unquote(value) for key, value in pairs} == scope


def test_a_pile_of_accents_is_outside_the_scope_without_being_sorted():
    assert failures({"regions": "eu"}, {"regions": "eu" + "\u0301\u0316" * 500_000})
