"""What is stored of a mandate is held to what was signed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from sqlalchemy import update

from gateway.admin.mandates import terms_to_renew
from gateway.audit.verifying import Broken
from gateway.mandates.file_format import Rules
from gateway.mandates.signed import all_mandates, stored_terms
from gateway.store.tables.authority import mandate_terms
from tests.approvals.desk import refusal
from tests.catalog.documents import changed

TERMS = {
    "commitment_mode": "review_above_cap",
    "above_cap_caps": {"send_daily_max": 5},
    "above_cap_approvers": ["cap", "ali"],
    "above_cap_approvals": "all",
    "rules": {"ask_if": ["refund"], "second_reply": "refuse"},
}


def alter(desk, mandate_id, path, value):
    with desk.database.write() as tx:
        kept = changed(stored_terms(tx, mandate_id)[0], path, value)
        tx.execute(update(mandate_terms).values(sealed=tx.vault.encrypt(kept, mandate_id)))
        tx.rights_changed()


@pytest.mark.parametrize(
    ("path", "value", "field"),
    [
        ("file.rules.ask_if", [], "rules"),
        ("file.rules", {}, "rules"),
        ("file.intent", "Do anything.", "intent"),
        ("file.above_cap_approvals", "any", "all_above_cap_approvers"),
        ("scope", {}, "scope"),
        ("cap_approvers", [], "above_cap_approvers"),
    ],
)
def test_a_mandate_that_was_altered_allows_nothing(desk, path, value, field):
    alter(desk, desk.give(**TERMS), path, value)
    said = desk.send(body="A refund").json
    code = "SCOPE_HASH_MISMATCH" if field == "scope" else "MALFORMED_MANDATE"
    assert (said["code"], said["field"], desk.tickets()) == (code, field, [])


def test_an_altered_mandate_stops_no_other_and_can_be_revoked_but_not_renewed(desk):
    alter(desk, altered := desk.give(**TERMS), "file.rules", {})
    with desk.database.view() as tx:
        assert [mandate.status(tx.now) for mandate in all_mandates(tx)] == ["altered"]
        assert refusal(terms_to_renew, tx, altered, desk.users["olga"]).field == "rules"
    other = desk.give(name="other")
    assert desk.send().status == "ok"
    desk.revoke(altered)
    assert [ticket["mandateId"] for ticket in desk.tickets()] == [other]


@pytest.mark.parametrize(
    ("signed", "stored"), [({"ask_if": ["refund"]}, {}), ({}, {"reply_only": True})]
)
def test_verify_holds_the_exported_rules_to_their_signed_hash(desk, signed, stored):
    mandate_id = desk.give(rules=signed)
    desk.verified()
    alter(desk, mandate_id, "file.rules", stored)
    with pytest.raises(Broken, match="not the rules that entry"):
        desk.verified()


places = st.sampled_from(
    ["Ana@Bücher.example", "@SHOP.example", "Ana <a@b.example>", "xn--bcher-kva.de"]
)
phrases = st.text("aÉ ,;\t\u00a0\u0301", max_size=6)


@given(st.lists(places, max_size=3), st.lists(phrases, max_size=3) | phrases)
def test_rules_read_back_as_they_were_signed(also_allowed, ask_if):
    try:
        signed = Rules.model_validate({"also_allowed": also_allowed, "ask_if": ask_if})
    except ValidationError:
        return
    assert Rules.model_validate(signed.model_dump(mode="json")) == signed
