import csv
import io
import json

import pytest

from gateway.audit.exporting import spreadsheet_rows
from gateway.audit.verifying import Broken
from tests.audit.books import export_of, verified
from tests.stack import Stack

SECRETS = ("ana@example.com", "example.com", "Geheim", "Answer questions", "Too rude")


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    """One mail sent at once, one after an edit, and one rejected."""
    stack = Stack(tmp_path_factory.mktemp("exporting")).start()
    stack.agent("helpdesk", "admin").send(body="Geheim ü 1")
    careful = stack.agent("careful", "admin", commitment_mode="review")
    first, second = (careful.send(body=f"Geheim {n}").json["proposal_id"] for n in (2, 3))
    stack.json("approvals", "approve", first, "--as", "admin", "--yes", "--set", "body=Geheim 4")
    stack.json("approvals", "reject", second, "--as", "admin", "--reason", "Too rude")
    assert careful.check(first).status == "ok"
    yield stack
    stack.close()


def test_an_export_has_every_step_and_no_text_or_address(office):
    lines = export_of(office)
    kinds = {line["kind"] for line in lines}
    assert {"user_added", "agent_added", "mandate_signed", "mandate_revoked", "key_started"} < kinds
    assert {"proposal", "decision", "ticket", "outcome"} < kinds
    assert [line["ticket"] for line in lines if "ticket" in line] == office.json("tickets", "list")
    assert office.json("audit", "verify", "audit.jsonl")["tickets"] == 2
    for text in (json.dumps(lines), office.run("audit", "export", "--csv").stdout):
        assert not [secret for secret in SECRETS if secret in text]


def test_content_comes_beside_the_same_chain(office):
    plain, lines = export_of(office), export_of(office, "--with-content")
    assert [line for line in lines if "n" in line] == [line for line in plain if "n" in line]
    content = [line for line in lines if line["kind"] == "content"]
    assert {c["arguments"]["body"] for c in content if "arguments" in c} == {
        *("Geheim ü 1", "Geheim 3", "Geheim 4")
    }
    assert content[-1]["original_arguments"]["body"] == "Geheim 2"
    assert content[0]["scope"] == {"allowed_domains": "example.com"}
    assert office.json("audit", "verify", "audit.jsonl")["valid"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Geheim \\u00fc 1", "not the text that the ticket"),
        ("Answer questions", "not the intent"),
        ("Geheim 3", "content or a signed line was altered"),
    ],
)
def test_content_that_was_changed_fails(office, text, cause):
    lines = [
        json.dumps(line).replace(text, "Other") for line in export_of(office, "--with-content")
    ]
    with pytest.raises(Broken, match=cause):
        verified(lines)


def test_the_spreadsheet_names_people_and_agents(office):
    text = office.run("audit", "export", "--csv", "--with-content").stdout
    assert text.startswith("\ufeffentry,time,kind,")
    table = list(csv.DictReader(io.StringIO(text[1:])))
    decisions = [(row["user"], row["state"]) for row in table if row["kind"] == "decision"]
    assert decisions == [("admin", "approve"), ("admin", "reject")]
    outcomes = {(row["agent"], row["state"]) for row in table if row["kind"] == "outcome"}
    assert outcomes == {("helpdesk", "executed"), ("careful", "executed"), ("careful", "rejected")}
    assert any("Geheim ü 1" in row["details"] for row in table)


@pytest.mark.parametrize("tool", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1"])
def test_no_cell_is_a_formula(tool):
    entry = {"n": 1, "at": 0, "kind": "outcome", "data": {"tool": tool}}
    assert f"'{tool}" in list(spreadsheet_rows([json.dumps(entry)]))[1]


def test_a_semicolon_in_a_mail_starts_no_cell():
    entry = {"n": 1, "at": 0, "kind": "proposal", "data": {"body": "x;=1+1;"}}
    details = list(spreadsheet_rows([json.dumps(entry)]))[1][-1]
    assert ";" not in details and json.loads(details) == entry["data"]
