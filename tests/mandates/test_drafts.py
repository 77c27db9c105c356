"""The mandate file."""

import random
from dataclasses import replace

import pytest

from gateway.catalog.catalog import load_catalog
from gateway.errors import Invalid
from gateway.mandates.drafts import parse_draft
from gateway.mandates.words import plain_words
from tests.catalog.documents import changed, damaged, payments_mandate, payments_profile, saved
from tests.stack import mandate_file

CATALOG = load_catalog(None)


def draft(catalog=CATALOG, **terms):
    return parse_draft(mandate_file(terms.pop("agents", ["helpdesk"]), **terms), catalog)


def problems(**terms):
    with pytest.raises(Invalid) as refusal:
        draft(**terms)
    return {problem.path: problem.message for problem in refusal.value.problems}


@pytest.mark.parametrize(
    "typed",
    [
        {"scope": {"allowed_domains": " Example.COM ;@example.com, "}},
        {"commitment_mode": " Automatic"},
        {"ttl": 2_592_000},
        {"ttl": "720 H"},
        {"ttl": "30 days"},
        {"bounds": {"read_access": "Unlimited", "recipient_max": "3", "send_daily_max": 1e3}},
        {"agents": "helpdesk,"},
        {"intent": "Answer questions about orders.\r\n"},
    ],
)
def test_a_file_as_people_type_it_is_signed_as_the_clean_one(typed):
    assert draft(**typed).request("did:x", ()) == draft().request("did:x", ())
    assert draft(**typed).file.agents == ("helpdesk",)


@pytest.mark.parametrize(
    ("terms", "path", "said"),
    [
        ({"scop": {}}, "scop", "Did you mean 'scope'?"),
        ({"bounds": {"read_dayly_max": 5}}, "bounds.read_dayly_max", "'read_daily_max'?"),
        ({"bounds": {"send_daily_max": None}}, "bounds.send_daily_max", "is missing"),
        ({"bounds": {"send_daily_max": "1,000"}}, "bounds.send_daily_max", "must be a number"),
        ({"profile": "email@0.7", "bounds": {}, "agents": []}, "agents", "must not be empty"),
        ({"ttl": "400d"}, "ttl", "365 days"),
        ({"ttl": "1 month"}, "ttl", "no duration"),
        ({"name": "a\u202eb"}, "name", "invisible"),
        ({"scope": None}, "scope", "could send to anyone"),
        ({"scope": {"allowed_domains": []}}, "scope.allowed_domains", "is empty"),
        ({"scope": {"allowed_domains": "*.a.example"}}, "scope.allowed_domains", "wildcards"),
        (
            {"scope": {"allowed_domains": "a.example", "allowed_recipients": "x@b.example"}},
            "scope.allowed_recipients",
            "shut out by allowed_domains",
        ),
        ({"commitment_mode": "review_above_cap"}, "above_cap_caps", "is missing"),
        ({"above_cap_caps": {"send_daily_max": 1}}, "above_cap_caps", "only works with"),
        ({"rules": {"also_allowed": "a.example"}}, "rules.also_allowed", "reply_only"),
        (
            {"rules": {"reply_only": True}, "bounds": {"read_max_age_days": None}},
            "bounds.read_max_age_days",
            "no message is recent enough",
        ),
    ],
)
def test_a_fault_is_named_by_its_path_with_the_way_out(terms, path, said):
    assert said in problems(**terms)[path]


@pytest.mark.parametrize(
    "terms",
    [
        {"unrestricted_scope": True},
        {"rules": {"reply_only": True}},
        {"bounds": {"send_daily_max": 0}},
    ],
)
def test_no_scope_is_needed_where_that_is_said_or_nothing_could_go_to_anyone(terms):
    assert draft(scope=None, **terms).scope == {}


def test_all_faults_are_reported_at_once_and_none_is_made_up():
    found = problems(
        intent=None,
        commitment_mode="review_abov_cap",
        above_cap_caps={"send_daily_max": 5},
        bounds={"recipient_max": -1},
        scope={"allowed_domain": "a.example"},
    )
    assert set(found) == {
        "intent",
        "commitment_mode",
        "bounds.recipient_max",
        "scope.allowed_domain",
    }


def test_a_rule_that_no_manifest_can_enforce_is_refused():
    found = problems(catalog=replace(CATALOG, manifests={}), rules={"second_reply": "ask"})
    assert "cannot be enforced" in found["rules.second_reply"]


def test_a_damaged_file_is_read_or_refused_and_never_crashes():
    whole = mandate_file(
        ["helpdesk"],
        commitment_mode="review_above_cap",
        above_cap_caps={"send_daily_max": 5},
        above_cap_approvers=["ana"],
        rules={"reply_only": True, "ask_if": ["refund"], "also_allowed": ["a.example"]},
    )
    refused = 0
    for document in damaged(whole, random.Random(3), 500):
        try:
            sound = parse_draft(document, CATALOG)
        except Invalid as refusal:
            refused += bool(refusal.problems)
        else:
            assert sound.request("did:x", ()) and plain_words(sound, CATALOG, "ana")
    assert refused > 400


def signing_problems(folder, profile, mandate):
    saved(folder / "p.profile.json", profile)
    try:
        parse_draft(mandate, load_catalog(folder))
    except Invalid as error:
        return [(problem.path, problem.code) for problem in error.problems]
    return []


@pytest.mark.parametrize(
    ("listed", "allowed"),
    [
        (["review"], {"review"}),
        (["automatic"], {"automatic", "review_above_cap"}),
        (["review", "review_above_cap"], {"review"}),
    ],
)
def test_a_profile_says_which_modes_a_mandate_may_have(tmp_path, listed, allowed):
    profile = changed(payments_profile(), "scopeSchema.fields.regions.valuesFrom", "profiles")
    caps = {"above_cap_caps": {"amount_max": 5}, "above_cap_approvers": ["cap"]}
    for mode in ("review", "automatic", "review_above_cap"):
        mandate = payments_mandate() | {"commitment_mode": mode} | (caps if "cap" in mode else {})
        refused = [("commitment_mode", "COMMITMENT_MODE_NOT_ALLOWED")] * (mode not in allowed)
        assert (
            signing_problems(tmp_path, profile | {"commitment_modes": listed}, mandate) == refused
        )


@pytest.mark.parametrize(
    ("bounds", "fits"),
    [
        ({"amount_daily_max": 366}, True),
        ({"amount_daily_max": 366.01}, False),
        ({"amount_daily_max": "367"}, False),
        ({}, False),
    ],
)
def test_a_bound_is_set_and_stays_within_the_profiles_maximum(tmp_path, bounds, fits):
    profile = changed(payments_profile(), "boundsSchema.fields.amount_daily_max.maximum", 366)
    refused = [] if fits else [("bounds.amount_daily_max", "BOUNDS_INVALID_VALUE")]
    assert signing_problems(tmp_path, profile, payments_mandate(**bounds)) == refused
