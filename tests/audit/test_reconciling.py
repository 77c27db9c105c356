import copy
import json

import pytest

from gateway.audit.reconciling import Reconciliation, Record
from gateway.audit.sealing import stored_entries
from tests.audit.books import export_of
from tests.stack import Stack

TOOLS = {tool: tool for tool in ("send_message", "load_simulation", "clear_simulation")}


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    """A trial that was cleared, and a second one with two mails."""
    stack = Stack(tmp_path_factory.mktemp("reconciling")).start()
    stack.load()
    agent = stack.agent(bounds={"setup_daily_max": 1})
    assert agent.send().status == agent.call("clear_simulation").status == "ok"
    stack.load()
    agent.send(to=["Ana Müller <Ana@example.com>"], cc=["bo@example.com"], body="Grüße \r\n")
    agent.send()
    stack.record, stack.entries = stack.export(), list(stored_entries(stack.database))
    yield stack
    stack.close()


def reconcile(office, record, entries=None):
    return Reconciliation(Record.model_validate(record), TOOLS, entries or office.entries)


def command(stack, *options):
    (stack.folder / "record.json").write_text(json.dumps(stack.export()), encoding="utf-16")
    return stack.run("audit", "reconcile", "record.json", *options)


def test_an_honest_record_with_a_clear_agrees_with_the_database_and_with_an_export(office):
    export_of(office)
    for options in ((), ("--export", "audit.jsonl")):
        ran = command(office, "--json", *options)
        report = json.loads(ran.stdout)
        assert (ran.returncode, report["discrepancies"]) == (0, [])
        assert (report["matched"], report["cleared"]) == (4, 2)


def test_the_original_connector_s_record_agrees_too(office):
    record = {key: office.record[key] for key in ("exported_at", "sent", "changes", "refusals")}
    result = reconcile(office, record)
    assert (result.findings, result.tally["cleared"]) == ([], 2)


def forged_mail(record):
    record["sent"].append(record["sent"][0] | {"id": "other", "receipt_id": None})


def invented_ticket(record):
    record["changes"].append(record["changes"][1] | {"receipt_id": "invented"})


def other_text(record):
    record["sent"][0]["body"] += "P.S."


def other_recipient(record):
    record["sent"][1]["cc_json"] = '["stranger@elsewhere.example"]'


def other_tool(record):
    record["changes"][1]["tool"] = "clear_simulation"
    record["changes"][1]["at"] = "2999-01-01T00:00:00Z"


def second_use(record):
    record["sent"].append(record["sent"][0] | {"id": "other"})


def deleted_mail(record):
    del record["sent"][0]


def every_trace_deleted(record):
    for table in ("sent", "changes", "spent_tickets"):
        del record[table][-1]
    record["exported_at"] = "2999-01-01T00:00:00Z"


def clear_without_a_ticket(record):
    clear = record["changes"][0] | {"receipt_id": None, "at": record["exported_at"]}
    record["sent"], record["changes"] = [], [*record["changes"][:2], clear]


@pytest.mark.parametrize(
    ("tamper", "kinds"),
    [
        (forged_mail, ["no_ticket"]),
        (invented_ticket, ["no_ticket"]),
        (other_text, ["wrong_content"]),
        (other_recipient, ["wrong_content"]),
        (other_tool, ["wrong_content"]),
        (second_use, ["used_twice"]),
        (deleted_mail, ["missing"]),
        (every_trace_deleted, ["missing"]),
        (clear_without_a_ticket, ["no_ticket", "missing", "missing"]),
    ],
)
def test_each_kind_of_discrepancy_is_found(office, tamper, kinds):
    tamper(record := copy.deepcopy(office.record))
    assert [finding.kind for finding in reconcile(office, record).findings] == kinds


def test_a_mail_that_the_gateway_called_failed_is_found(office):
    entries = copy.deepcopy(office.entries)
    entries[-1]["data"]["state"] = "failed"
    assert [f.kind for f in reconcile(office, office.record, entries).findings] == ["ran_unnoticed"]


def test_a_send_that_only_a_person_could_settle_is_no_finding(office):
    record, ticket_id = copy.deepcopy(office.record), office.entries[-1]["data"]["ticket_id"]
    for key in ("sent", "changes"):
        record[key] = [row for row in record[key] if row["ticket_id"] != ticket_id]
    next(t for t in record["spent_tickets"] if t["ticket_id"] == ticket_id)["state"] = "unknown"
    result = reconcile(office, record)
    assert (result.findings, result.tally["settled_by_a_person"]) == ([], 1)


def test_tickets_of_other_connectors_and_of_later_times_are_not_held_against_it(office):
    ticket = next(entry for entry in reversed(office.entries) if "ticket" in entry)
    others = [{"id": "a", "action": "crm__send_message"}, {"id": "b", "timestamp": 2**40}]
    entries = office.entries + [ticket | {"ticket": ticket["ticket"] | other} for other in others]
    result = reconcile(office, office.record, entries)
    assert (result.findings, result.tally["after_the_record"]) == ([], 1)


def test_a_ticket_for_what_the_connector_refused_is_shown_with_its_reason(stack):
    refused = stack.agent().send(in_reply_to="no-such-message")
    ran = command(stack)
    assert ran.returncode == 1 and refused.json["error"] in ran.stdout
    assert f"never_happened  {refused.hap['ticket_id']}" in ran.stdout
    assert command(stack, "--allow-failed").returncode == 0


@pytest.mark.parametrize("content", ["", "[]", '{"sent": 1}', '{"a": 1, "a": 2}'])
def test_a_file_that_is_no_record_is_refused(office, content):
    (office.folder / "other.json").write_text(content)
    ran = office.run("audit", "reconcile", "other.json")
    assert ran.returncode == 1 and ran.stderr.endswith("Make one with `email-mcp export`.\n")


@pytest.mark.parametrize(
    "changed", [{"mode": "live"}, {"exported_at": "2020-01-01T00:00:00Z", "spent_tickets": []}]
)
def test_a_record_that_can_match_no_ticket_does_not_pass_for_all(office, changed):
    record = office.record | {"sent": [], "changes": []} | changed
    (office.folder / "empty.json").write_text(json.dumps(record))
    ran = office.run("audit", "reconcile", "empty.json", "--all", "--json")
    found = json.loads(ran.stdout)
    assert (ran.returncode, found["discrepancies"], [*found["unmatched"]]) == (1, [], ["email"])
    assert "NOT RECONCILED: no ticket of email" in ran.stderr
    assert "agree" not in office.run("audit", "reconcile", "empty.json").stdout
