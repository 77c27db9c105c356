"""Attachments under HAP's published email@0.12."""

import json

import pytest

from email_connector.tools import TOOLS
from gateway.catalog.catalog import load_catalog
from gateway.catalog.manifests import parse_manifest
from gateway.errors import Invalid
from gateway.gate.arguments import parse_call, with_known_files
from gateway.gate.toolbox import Toolbox
from gateway.hap.mandates import Grant
from gateway.hap.windows import UNUSED
from gateway.mandates.drafts import parse_draft
from gateway.mandates.signed import Mandate, Parties
from gateway.mandates.words import plain_words
from gateway.policy.decision import decide
from gateway.policy.snapshot import Snapshot, Stage
from gateway.store.calls.call import AttachedFile, Reference
from gateway.upstream.listings import Listing
from tests.catalog.documents import saved, shipped
from tests.conftest import ROOT
from tests.gate.email_tools import send_tool
from tests.stack import BOUNDS, mail, mandate_file

SOURCES = "allowed_attachment_sources"
INVOICE, PAYSLIP = (
    {"connector": c, "kind": k, "id": "1"} for c, k in [("erp", "invoice"), ("hr", "payslip")]
)
FILE = AttachedFile(Reference(**INVOICE), "id", "a.pdf", "application/pdf", 1, "00")
ERP = {
    "id": "erp",
    "profile": "email",
    "mcp": {"url": "http://127.0.0.1:1/mcp"},
    "tools": {},
    "documents": {"invoice": {"tool": "get_invoice", "forAnyone": True}},
}


def draft_and_tool(folder, shared, allowed, mapped=True):
    saved(
        folder / "e.profile.json",
        json.loads((shared / "data/hap/profiles/email/0.12.profile.json").read_bytes()),
    )
    manifest = shipped("email.manifest.json")
    if not mapped:
        del manifest["tools"]["send_message"]["executionMapping"]["attachments"]
    saved(folder / "erp.manifest.json", ERP)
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
        ("erp:invoice", True, [INVOICE | {"connector": "erp:invoice,erp"}], "refuse"),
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
    call = call._replace(arguments=with_known_files(call.arguments, [FILE]))
    decision = decide(call, Snapshot(Stage.ARRIVAL, 1, [mandate], lambda _: UNUSED))
    assert decision.verdict == verdict
    assert verdict == "allow" or decision.refusal().field == SOURCES


def test_the_signer_is_told_that_unset_allows_none(tmp_path, shared):
    draft, _, catalog = draft_and_tool(tmp_path, shared, None)
    assert [e.text for e in plain_words(draft, catalog, "olga") if SOURCES in e.label] == ["none"]


def test_a_connector_of_another_profile_is_a_source_only_if_it_is_named(tmp_path):
    saved(tmp_path / "erp.manifest.json", ERP | {"profile": "hosted-email"})
    catalog, scope = (
        load_catalog(tmp_path),
        {"allowed_domains": "a.example", SOURCES: "erp: invoice"},
    )

    def summary(**more):
        file = mandate_file(["bot"], profile="hap-gateway/email@1.1", scope=scope, **more)
        return {
            line.label: line.text for line in plain_words(parse_draft(file, catalog), catalog, "o")
        }

    assert summary()["Nothing can be attached from"].startswith("erp:invoice: no connector")
    named = summary(connectors=["email", "erp"])
    assert (
        named["Connectors"].startswith("email, erp;")
        and "Nothing can be attached from" not in named
    )


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ({"tool": "get"}, "needs either ownerPaths"),
        ({"tool": "get", "forAnyone": True, "ownerPaths": ["email"]}, "needs either ownerPaths"),
        ({"tool": "send_message", "forAnyone": True}, "a fetch gets no ticket"),
        ({"tool": "get", "ownerPaths": ["email"], "listTool": "list_documents"}, "other people's"),
        ({"tool": "get", "forAnyone": True, "messagePath": "message"}, "needs ownerPaths"),
    ],
)
def test_a_manifest_must_say_whose_a_document_is_and_fetch_it_with_no_change(kind, said):
    with pytest.raises(Invalid, match=said):
        parse_manifest(shipped("email.manifest.json") | {"documents": {"label": kind}})


def test_a_manifest_from_before_attachments_gives_an_agent_no_way_to_carry_a_file(tmp_path):
    manifest = shipped("email.manifest.json")
    del manifest["tools"]["send_message"]["executionMapping"]["attachments"]
    saved(tmp_path / "email.manifest.json", manifest)
    listings = {"email": Listing("email", True, tools=tuple(TOOLS), target="a mailbox")}
    old, new = (Toolbox(load_catalog(f), listings).find("send_message") for f in (tmp_path, None))
    carried = [{"filename": "a.txt", "contentBase64": "YQ=="}]
    assert "is not an argument" in parse_call(old, mail(attachments=carried), 10).problem.message
    assert old.pin == new.pin


def test_the_protocol_package_names_no_field_of_email():
    assert not [
        p.name for p in (ROOT / "gateway/hap").glob("*.py") if "attachment" in p.read_text()
    ]
