"""Attachments under HAP's published email@0.12."""

import json

import pytest

from gateway.catalog.catalog import load_catalog
from gateway.gate.arguments import parse_call
from gateway.gate.toolbox import Toolbox
from gateway.hap.mandates import Grant
from gateway.hap.windows import UNUSED
from gateway.mandates.drafts import parse_draft
from gateway.mandates.signed import Mandate, Parties
from gateway.mandates.words import plain_words
from gateway.policy.decision import decide
from gateway.policy.snapshot import Snapshot, Stage
from gateway.upstream.listings import Listing
from tests.catalog.documents import saved, shipped
from tests.conftest import ROOT
from tests.gate.email_tools import send_tool
from tests.stack import BOUNDS, mail, mandate_file

SOURCES = "allowed_attachment_sources"
INVOICE, PAYSLIP = (
    {"connector": c, "kind": k, "id": "1"} for c, k in [("erp", "invoice"), ("hr", "payslip")]
)


def draft_and_tool(folder, shared, allowed, mapped=True):
    saved(
        folder / "e.profile.json",
        json.loads((shared / "data/hap/profiles/email/0.12.profile.json").read_bytes()),
    )
    manifest = shipped("email.manifest.json")
    if mapped:
        feed = {"field": SOURCES, "transform": "join_sources"}
        manifest["tools"]["send_message"]["executionMapping"]["attachments"] = feed
    saved(folder / "email.manifest.json", manifest)
    catalog = load_catalog(folder)
    scope = {"allowed_domains": "example.com"} | ({SOURCES: allowed} if allowed else {})
    draft = parse_draft(mandate_file(["bot"], BOUNDS, profile="email@0.12", scope=scope), catalog)
    listing = Listing("email", True, tools=(send_tool(attachments={"type": "array"}).definition,))
    return draft, Toolbox(catalog, {"email": listing}).find("send_message"), catalog


@pytest.mark.parametrize(
    ("allowed", "mapped", "attachments", "verdict"),
    [
        (None, True, [INVOICE], "refuse"),
        (None, False, [INVOICE], "refuse"),
        (None, True, [","], "refuse"),
        ("erp:invoice", True, [{"connector": "erp:invoice,erp", "kind": "invoice"}], "refuse"),
        ("erp:invoice", True, [INVOICE, {}], "refuse"),
        (None, True, [], "allow"),
        (None, False, None, "allow"),
        ("erp:invoice", True, [INVOICE], "allow"),
        ("erp:invoice", True, [INVOICE, PAYSLIP], "refuse"),
        ("erp:invoice", False, [PAYSLIP], "refuse"),
    ],
)
def test_only_an_attachment_of_a_listed_source_goes(
    tmp_path, shared, allowed, mapped, attachments, verdict
):
    draft, tool, _ = draft_and_tool(tmp_path, shared, allowed, mapped)
    grant = Grant("id", draft.profile, draft.bounds, "", draft.file.commitment_mode, {}, 0, 9)
    mandate = Mandate(grant, draft, Parties("olga", ("bot",)), {})
    call = parse_call(tool, mail(attachments=attachments), 10)
    decision = decide(call, Snapshot(Stage.ARRIVAL, 1, [mandate], lambda _: UNUSED))
    assert decision.verdict == verdict
    assert verdict == "allow" or decision.refusal().field == SOURCES


def test_the_signer_is_told_that_unset_allows_none(tmp_path, shared):
    draft, _, catalog = draft_and_tool(tmp_path, shared, None)
    assert [e.text for e in plain_words(draft, catalog, "olga") if SOURCES in e.label] == ["none"]


def test_the_protocol_package_names_no_field_of_email():
    assert not [
        p.name for p in (ROOT / "gateway/hap").glob("*.py") if "attachment" in p.read_text()
    ]
