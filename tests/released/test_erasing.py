"""A customer of an earlier release is found and erased, though no server has run since."""

import json

from tests.processes import Process
from tests.released.test_stored import release, upgraded
from tests.remains import holding

__all__ = ["release", "upgraded"]


def test_a_customer_is_found_and_erased_in_what_a_release_stored(upgraded):
    def gateway(*argv):
        return json.loads(upgraded.command("hap-gateway", *argv, "--json"))

    def reconciled():
        (upgraded.folder / "record.json").write_text(upgraded.command("email-mcp", "export"))
        argv = ["hap-gateway", "audit", "reconcile", "record.json", "--json"]
        found = json.loads(Process(argv, upgraded.env, cwd=upgraded.folder).wait().stdout)
        (upgraded.folder / "record.json").unlink()
        return found

    record = json.loads(upgraded.command("email-mcp", "export"))
    address = json.loads(record["sent"][0]["to_json"])[0]
    hers = {call["call_id"] for call in upgraded.listed() if address in str(call["arguments"])}
    found = {call["call_id"] for call in gateway("calls", "list", "--address", address)}
    assert found and hers - found <= {
        c["call_id"] for c in upgraded.listed() if "load" in c["tool"]
    }

    before = reconciled()
    argv = ["hap-gateway", "erase", address, "--as", "olga", "--yes", "--json"]
    report = json.loads(Process(argv, upgraded.env, cwd=upgraded.folder).wait().stdout)
    left = {call["call_id"] for call in upgraded.listed() if address in str(call)}
    assert left == set(report["under_way"]) and report["connectors"][0]["messages"]
    assert not holding(upgraded.env, address) and reconciled() == before
