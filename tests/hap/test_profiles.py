import random

import pytest

from gateway.errors import Invalid
from gateway.hap.profiles import parse_profile
from tests.catalog.documents import changed, damaged, payments_profile, shipped


def problems(document):
    with pytest.raises(Invalid) as refusal:
        parse_profile(document)
    return {problem.path: problem.message for problem in refusal.value.problems}


def test_faults_of_shape_and_of_sense_are_reported_together():
    document = shipped("email.profile.json") | {"descripton": "x"}
    document = changed(document, "boundsSchema.fields.send_daily_max.appliesTo", ["snd"])
    document = changed(document, "boundsSchema.fields.setup_daily_max.boundType.window", "dayly")
    document = changed(document, "ttl.default", 10**9)

    assert problems(document) == {
        "descripton": "is not a known key. Did you mean 'description'?",
        "boundsSchema.fields.setup_daily_max.boundType.window": (
            "cannot be 'dayly'. Did you mean 'daily'?"
        ),
        "ttl.default": "is longer than ttl.max. Shorten it.",
        "boundsSchema.fields.send_daily_max.appliesTo": (
            "'snd' is not declared. Did you mean 'send'?"
        ),
    }


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("id", "no-version"),
        ("id", "a@1\n"),
        ("boundsSchema.keyOrder", ["profile"]),
        ("scopeSchema.keyOrder", ["currency", "regions", "account", "more"]),
        ("boundsSchema.fields.amount_max.boundType.window", "daily"),
        ("boundsSchema.fields.amount_max.type", "string"),
        ("scopeSchema.fields.account.constraint.pattern", "("),
        ("contextSchema", {"keyOrder": [], "fields": {}}),
    ],
)
def test_a_fault_is_named_by_its_path(path, value):
    assert set(problems(changed(payments_profile(), path, value))) == {path}


def test_a_damaged_profile_is_read_or_refused_and_never_crashes():
    refused = 0
    for document in damaged(shipped("email.profile.json"), random.Random(1), 150):
        try:
            parse_profile(document)
        except Invalid:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("path", "value"),
    [
        *(
            ("commitment_modes", each)
            for each in ([], "review", ["manual"], ["review_above_cap"], [[]])
        ),
        *(("boundsSchema.fields.amount_max.maximum", each) for each in ("5", -1, True)),
        ("boundsSchema.fields.access.maximum", 5),
    ],
)
def test_malformed_modes_and_maxima_are_refused(path, value):
    assert all(each.startswith(path) for each in problems(changed(payments_profile(), path, value)))
