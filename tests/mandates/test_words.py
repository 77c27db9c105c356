from gateway.catalog.catalog import load_catalog
from gateway.mandates.drafts import parse_draft
from gateway.mandates.words import plain_words
from tests.catalog.documents import (
    PAYMENTS_MANIFEST,
    changed,
    payments_mandate,
    payments_profile,
    saved,
    shipped,
)
from tests.stack import mandate_file


def words(document, folder=None):
    """By the key in the file, or else by the label. A warning starts with "!"."""
    catalog = load_catalog(folder)
    return {
        line.label.rstrip(")").rpartition("(")[2]: "!" * line.warning + line.text
        for line in plain_words(parse_draft(document, catalog), catalog, "olga")
    }


def test_the_example_says_each_limit_and_rule():
    said = words(shipped("example.mandate.json"))
    assert (said["Lasts"], said["send_daily_max"]) == ("30 days", "at most 50 in 24 hours")
    assert (said["setup_daily_max"], said["read_max_age_days"]) == ("none", "at most 30 days")
    assert said["Replies only"] == "to the sender of the message that is answered"
    assert "'refund'" in said["Asks a person if"]
    assert not [text for text in said.values() if text.startswith("!")]


def test_a_whole_number_written_with_a_point_is_said_without():
    assert words(mandate_file(["a"], {"recipient_max": 3.0}))["recipient_max"] == "at most 3"


def test_each_missing_limit_is_said_aloud():
    said = words(
        mandate_file(["a"], {"read_max_age_days": None}, scope=None, unrestricted_scope=True)
    )
    assert (said["read_daily_max"], said["allowed_domains"]) == ("!no limit", "!no limit: anyone")
    assert said["read_max_age_days"].startswith("!not set, so the tools that need it are refused")


def test_a_limit_that_is_weaker_than_it_looks_says_so(tmp_path):
    saved(tmp_path / "p.profile.json", payments_profile())
    saved(tmp_path / "p.manifest.json", PAYMENTS_MANIFEST)
    said = words(changed(payments_mandate(), "scope.regions", ["eu"]), tmp_path)
    assert said["amount_monthly_max"] == "at most 1000 in the month, for charge, refund together"
    assert said["regions"] == "!eu, but no tool gives this value: no limit"
    assert (said["currency"], said["account"]) == ("only EUR", "!no limit")

    saved(
        tmp_path / "p.manifest.json",
        changed(PAYMENTS_MANIFEST, "tools.charge.executionMapping", {}),
    )
    assert words(payments_mandate(), tmp_path)["amount_max"].endswith(
        "gives its amount, so those are refused"
    )
