"""Added mailboxes behind a running gateway."""

import json
import os
import signal
import socket
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from gateway.catalog.catalog import load_catalog
from gateway.diagnostics.leftovers import leftovers
from gateway.identity.users import user_named
from gateway.mandates.signed import all_mandates
from tests.audit.books import export_of
from tests.conftest import free_port
from tests.email_connector.live.servers import PASSWORD, Office, letter
from tests.mailboxes.conftest import Company, reads, send, server_options
from tests.processes import eventually
from tests.stack import Agent
from tests.web.console.browsers import Person, words

FIRSTS_OWN = {"EMAIL_FROM": "support@example.com", "EMAIL_AUTHSERV_ID": "mx.example.com"}


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """`billing` was added before the first start, and `broken` lacks its password."""
    env = FIRSTS_OWN | {"HAP_RETENTION_DAYS": 30, "OF_BILLING": "sesame", "UNRELATED": "x"}
    with closing(Company(tmp_path_factory.mktemp("company"), **env)) as made:
        secret = "--secret", "EMAIL_SMTP_PASSWORD=OF_BILLING"
        made.billing = made.json("mailbox", "add", "billing", "--from", "b@example.com", *secret)
        servers = "--imap", "imap://x@127.0.0.1:1", "--smtp", "smtp://x@127.0.0.1:1"
        broken = "--from", "x@example.com", *servers, "--password-env", "NOT_SET"
        made.json("mailbox", "add", "broken", *broken)
        made.up("--example")
        yield made


def process_on(port):
    """The folder in /proc of the `email-mcp` that was given this port."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            words = (folder / "cmdline").read_text().split("\0")
        except OSError:
            continue
        if "email_connector" in words and str(port) in words:
            return folder
    return None


def environment_of(port):
    pairs = (process_on(port) / "environ").read_text().split("\0")
    return dict(pair.split("=", 1) for pair in pairs if pair)


def test_the_greeting_names_each_and_one_that_cannot_start_stops_no_other(company):
    greeting = company.gateway.stdout
    assert "email (support@example.com): simulated" in greeting
    assert "billing (b@example.com): simulated" in greeting
    assert "broken (x@example.com): CANNOT START. NOT_SET is not set" in greeting
    [broken] = (each for each in company.json("mailbox", "list") if each["problem"])
    for path in ("/connectors", f"/connectors/mailboxes/{broken['instance']}"):
        assert "NOT_SET is not set" in words(Person(company, "admin").get(path))
    ran = company.run("doctor", "--json")
    found = {each["subject"]: each for each in json.loads(ran.stdout)}
    assert found["connector billing"]["status"] == "ok"
    assert ran.returncode == 1 and "NOT_SET is not set" in found["connector broken"]["message"]


def test_the_example_is_given_only_the_first_mailbox(company):
    with company.database.view() as tx:
        examples = all_mandates(tx, owner=user_named(tx, "admin"))
    assert [each.terms.connectors for each in examples] == [{"email": ""}] * 2


def test_the_examples_leftovers_are_named_until_they_are_cleared(company):
    def found():
        with company.database.view() as tx:
            return " ".join(leftovers(tx, load_catalog(None), "email"))

    careless = company.agent(
        name="careless", connectors=["email"], scope=None, unrestricted_scope=True
    )
    said = ["load and clear test mail. Revoke it", "is the example's", "team@outdoor.example"]
    assert all(text in found() for text in [*said, "write to anyone", "agent key helpdesk"])
    company.json("agent", "key", "helpdesk")
    company.json("mandate", "revoke", careless.mandate_id, "--as", "admin")
    assert "write to anyone" not in found() and "agent key helpdesk" not in found()


def test_each_tool_names_its_mailbox_and_not_that_it_is_simulated(company):
    tools = company.agent(connectors=["email", "billing"]).tools()
    for name in ("list_messages", "send_message"):
        first, added = tools[name]["description"], tools[f"billing__{name}"]["description"]
        assert first.endswith("the mailbox support@example.com.")
        assert added == first.replace("support@", "b@") and "simulat" not in added.lower()


def test_a_mailbox_gets_the_retention_and_only_its_own_secrets(company):
    first, added = environment_of(company.connector_port), environment_of(company.billing["port"])
    assert float(first["HAP_RETENTION_DAYS"]) == float(added["HAP_RETENTION_DAYS"]) == 30
    assert added["OF_BILLING"] == "sesame" and "OF_BILLING" not in first
    assert not {*FIRSTS_OWN, "EMAIL_MCP_TOKEN", "UNRELATED"} & added.keys()
    written = [company.settings.mailboxes_file, process_on(company.billing["port"]) / "cmdline"]
    assert not any("sesame" in file.read_text() for file in written)


def test_a_mailbox_that_dies_is_started_again_and_its_proposal_still_goes(company):
    agent = company.agent_at("billing", commitment_mode="review")
    proposal = send(agent, "billing").json["proposal_id"]
    os.kill(int(process_on(company.billing["port"]).name), signal.SIGKILL)
    company.json("approvals", "approve", proposal, "--as", agent.owner, "--yes")
    ticket = agent.check(proposal).hap["ticket_id"]
    assert ticket in [mail["ticket_id"] for mail in company.record("billing")["sent"]]
    assert ticket not in [mail["ticket_id"] for mail in company.record("email")["sent"]]


def test_a_mailbox_whose_port_is_taken_says_so(company):
    with socket.create_server(("127.0.0.1", port := free_port())):
        company.json("mailbox", "add", "crowded", "--port", port)
        eventually(lambda: f"Its port, {port}, cannot be used" in company.gateway.stderr)
        assert "crowded cannot start" in company.run("mailbox", "list").stdout
        company.json("mailbox", "remove", "crowded")


def test_a_mailbox_that_is_removed_and_added_again_is_another_one(company):
    old = company.json("mailbox", "add", "returns")
    sender = company.agent_at("returns")
    asker = company.agent_at("returns", commitment_mode="review")
    ticket = send(sender, "returns").hap["ticket_id"]
    proposal = send(asker, "returns").json["proposal_id"]

    removed = company.json("mailbox", "remove", "returns")
    held = {each["mandate_id"] for each in removed["mandates"]}
    assert held == {sender.mandate_id, asker.mandate_id} and removed["expired_proposals"] == 1
    assert asker.check(proposal).status == "expired"
    eventually(lambda: process_on(old["port"]) is None)
    assert Path(removed["records"], "email.db").is_file()
    full_name = f"returns.{old['instance']}"
    assert f"--mailbox {full_name}" in company.email_mcp("export", "--mailbox", "returns").stderr

    assert company.json("mailbox", "add", "returns")["instance"] != old["instance"]
    newcomer = company.agent_at("returns")
    assert send(sender, "returns").status == "refused" and company.record("returns")["sent"] == []
    assert send(newcomer, "returns").status == "ok"
    assert [mail["ticket_id"] for mail in company.record(full_name)["sent"]] == [ticket]
    both = company.save_record(full_name), company.save_record("returns")
    found = company.json("audit", "reconcile", *both)
    matched = {each["mailbox"]: each["matched"] for each in found["mailboxes"]}
    assert matched == {full_name: 1, "returns": 1} and found["discrepancies"] == []


def test_a_ticket_at_the_wrong_mailbox_and_a_missing_record_are_both_said(company):
    agent = company.agent(connectors=["email", "billing"])
    eventually(lambda: reads(agent, "billing"))
    ticket = send(agent, "email").hap["ticket_id"]
    assert send(agent, "billing").status == "ok"
    first, billing = company.save_record("email"), company.save_record("billing")
    export_of(company)
    found = company.json("audit", "reconcile", billing, first, "--export", "audit.jsonl")
    assert [each["mailbox"] for each in found["mailboxes"]] == ["billing", "email"]
    assert found["discrepancies"] == [] and "billing" not in found["without_record"]

    alone, all_asked = (company.run("audit", "reconcile", first, *more) for more in ([], ["--all"]))
    assert "NOT RECONCILED: billing has" in alone.stdout
    assert (alone.returncode, all_asked.returncode) == (0, 1)

    record = json.loads(billing.read_text())
    record["sent"] += [m for m in json.loads(first.read_text())["sent"] if m["ticket_id"] == ticket]
    ran = company.run("audit", "reconcile", company.save_record("billing", record), "--json")
    [finding] = json.loads(ran.stdout)["discrepancies"]
    assert (ran.returncode, finding["kind"], finding["ticket_id"]) == (1, "wrong_mailbox", ticket)

    record = company.record("billing")
    record["mailbox"]["instance"] = "0123"
    ran = company.run("audit", "reconcile", company.save_record("billing", record))
    assert "A ticket for billing was spent at billing.0123." in ran.stdout


def test_a_mailbox_goes_live_under_its_mandates_with_no_restart(company, dovecot):
    added = company.json("mailbox", "add", "orders", "--from", "orders@outdoor.example")
    agent = company.agent_at("orders", name="clerk", bounds={"setup_daily_max": 5})
    reader = company.agent_at("orders", bounds={"send_daily_max": 0})
    with closing(Office(dovecot)) as office:
        office.put(letter())
        edit = "mailbox", "edit", "orders", *server_options(office, "ORDERS_PASSWORD")
        declined = company.run(*edit, input="no\n")
        assert declined.returncode == 1 and "to clerk, sends real mail without" in declined.stderr
        live = company.json(*edit, "--yes")
        assert live["instance"] == added["instance"]
        assert [each["mandate_id"] for each in live["sending_mandates"]] == [agent.mandate_id]
        eventually(lambda: "ORDERS_PASSWORD is not set" in company.gateway.stderr)
        company.settings.mailbox_secrets_file.write_text(f"ORDERS_PASSWORD='{PASSWORD}'\n")

        eventually(lambda: reads(reader, "orders") and reader.call("orders__list_messages").json)
        ticket = send(agent, "orders").hap["ticket_id"]
        [message] = office.smtp.messages
        assert (message["From"], message["X-HAP-Ticket"]) == ("orders@outdoor.example", ticket)
        assert company.email_mcp("doctor", "--mailbox", "orders").returncode == 0
        said = json.loads(company.run("doctor", "--json").stdout)
        company.json("mailbox", "edit", "orders", "--set", "EMAIL_CA_FILE=")
        untrusted = company.email_mcp("doctor", "--mailbox", "orders")
        assert untrusted.returncode == 1 and "mailbox edit orders --set" in untrusted.stdout
        company.json("mailbox", "remove", "orders")
    about = [f"{each['subject']}: {each['message']}" for each in said]
    for start, text in [
        ("live orders", "to clerk, sends real mail"),
        ("trial orders", "load and clear test mail"),
        ("keys", "Others can read"),
    ]:
        assert any(line.startswith(start) and text in line for line in about), about
    log = company.gateway.stderr
    assert "The mailbox orders is live. The mandate support" in log and PASSWORD not in log


def test_replicas_on_postgres_share_a_mailbox_that_has_its_own_schema(postgres_url, new_company):
    company, other_port = new_company(postgres_url), free_port()
    company.start_gateway()
    key = (company.settings.data_dir / "data.key").read_text().strip()
    elsewhere = {"HAP_DATA_DIR": str(company.folder / "elsewhere"), "HAP_DATA_KEY": key}
    replica = company.spawn("hap-gateway", "serve", "--port", other_port, env=elsewhere)
    company.healthy(replica, other_port)
    # The runner has only what the second replica publishes.
    runner = company.spawn("hap-gateway", "mailbox", "run", env=elsewhere)
    added = company.json("mailbox", "add", "billing")

    agent = company.agent_at("billing")
    through_other = Agent(agent.name, agent.key, f"http://127.0.0.1:{other_port}/mcp")
    eventually(lambda: reads(through_other, "billing"))
    assert [send(each, "billing").status for each in (agent, through_other)] == ["ok", "ok"]
    assert len(company.record("billing")["sent"]) == 2
    with psycopg.connect(postgres_url) as connection:
        found = connection.execute("SELECT schemaname FROM pg_tables WHERE tablename = 'messages'")
        assert [f"the Postgres schema {name}" for (name,) in found] == [added["records"]]
    assert runner.stop().returncode == 0 and process_on(added["port"]) is None
