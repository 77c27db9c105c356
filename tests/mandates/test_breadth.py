import pytest

from gateway.catalog.catalog import load_catalog
from gateway.mandates.breadth import covers
from gateway.mandates.drafts import parse_draft
from tests.stack import mandate_file

CATALOG = load_catalog(None)
CAPPED = {"commitment_mode": "review_above_cap", "above_cap_approvers": "ana"}


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        ({"agents": ["a", "b"]}, {"agents": ["A"]}),
        ({}, {"bounds": {"send_daily_max": 5}}),
        ({}, {"bounds": {"read_daily_max": 5}}),
        ({}, {"bounds": {"read_max_age_days": None}}),
        ({}, {"bounds": {"read_access": "none"}}),
        ({"scope": {"allowed_domains": "example.com, b.example"}}, {}),
        ({"scope": None, "unrestricted_scope": True}, {}),
        ({}, {"commitment_mode": "review"}),
        ({}, CAPPED | {"above_cap_caps": {"send_daily_max": 5}}),
        ({}, {"rules": {"reply_only": True}}),
        ({"rules": {"second_reply": "ask"}}, {"rules": {"second_reply": "refuse"}}),
        ({"rules": {"ask_if": "Refund"}}, {"rules": {"ask_if": "refund, lawyer"}}),
    ],
)
def test_the_wider_mandate_covers_the_narrower_and_not_the_other_way(wide, narrow):
    wide, narrow = (
        parse_draft(mandate_file(**{"agents": ["a"]} | t), CATALOG) for t in (wide, narrow)
    )
    manifests = CATALOG.manifests_of(wide.profile)
    assert covers(wide, narrow, manifests) and not covers(narrow, wide, manifests)
