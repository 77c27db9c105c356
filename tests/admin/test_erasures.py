"""Finding one customer's calls, and erasing their text, with a gateway and its mailbox."""

import json
import signal
from contextlib import closing

import pytest
from sqlalchemy import select, update

from gateway.admin.erasures import AtConnector, Reach, Report, customer_address
from gateway.errors import Refusal
from gateway.identity import teams
from gateway.identity.agents import agent_named
from gateway.store.calls import records
from gateway.store.calls.call import State
from gateway.store.tables.calls import calls, large_texts
from tests.email_connector.harness import package
from tests.remains import files_holding, holding
from tests.stack import Stack, mail
from tests.web.console.browsers import Person, words

DESK = {"profile": "hap-gateway/email@1.1"}
RULES = {"reply_only": True, "also_allowed": ["jon@example.com"], "ask_if": ["refund"]}
NAMES = ("ana", "ana", "ana", "bo", "cy", "di", "ed")
PACKAGE = package(*((n, f"{n}@example.com", f"Of {n}", f"{n}-zebra is late") for n in NAMES))
PACKAGE["email"] = "support@outdoor.example"


def opened(stack):
    stack.user("admin")
    stack.inbox = [message["id"] for message in stack.start().load(PACKAGE).values()]
    return stack


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with closing(Stack(tmp_path_factory.mktemp("erasures"))) as stack:
        yield opened(stack)


def listed(stack, address):
    return stack.json("calls", "list", "--address", address)


def erase(stack, address, user="admin"):
    ran = stack.run("erase", address, "--as", user, "--yes", "--json")
    return ran.returncode, json.loads(ran.stdout)


def ciphertexts(stack, ids):
    with stack.database.read() as connection:
        rows = connection.execute(select(calls).where(calls.c.id.in_(ids))).all()
        large = connection.scalars(select(large_texts.c.sealed)).all()
    sealed = [each for row in rows for each in (row.sealed_request, row.sealed_outcome)]
    return [each[20:50] for each in (*sealed, *large) if each]


def test_a_customer_is_found_and_erased_and_the_log_still_verifies_and_reconciles(
    database_url, new_stack
):
    stack = opened(new_stack(database_url))
    first, second, third, bos = stack.inbox[:4]
    agent, plain = stack.agent(rules=RULES, **DESK), stack.agent()
    reply = mail(to=["Ana <ANA@example.com>"], body="ana-zebra " * 9000, in_reply_to=first)
    made = [
        agent.call("get_thread", id=first),
        agent.call("send_message", **reply),
        agent.call("close_message", id=second, reason="ana-zebra came"),
        agent.call("get_attachment", id=second, attachment="2"),
        plain.send(to=["jon@example.com"], body="About ana-zebra", in_reply_to=first),
        agent.call("hand_over", id=third, to=["jon@example.com"], note="ana-zebra"),
        plain.send(to=["ana@example.com, x@example.com"], body="ana-zebra"),
        plain.send(body="ana-zebra", request_review="ana-zebra"),
        agent.send(to=["bo@example.com"], body="bo-zebra refund", in_reply_to=bos),
    ]
    assert [each.status for each in made] == [
        *("ok", "ok", "ok", "error", "ok", "ok", "refused", "pending", "pending")
    ]
    waiting, bos_reply = (each.json["proposal_id"] for each in made[-2:])
    stack.json("agent", "pause", plain.name)  # so that what is approved still waits
    stack.json(
        "approvals", "approve", waiting, "-y", "--as", plain.owner, "--set", "to=cy@example.com"
    )
    hers = listed(stack, "Ana Ruiz <ana@EXAMPLE.com>")
    assert len(hers) == 8 and hers[0]["call_id"] == waiting
    assert [each["call_id"] for each in listed(stack, "cy@example.com")] == [waiting]
    sealed = ciphertexts(stack, [each["call_id"] for each in hers])

    refused = stack.run("erase", "ana@example.com", "--as", "admin", input="no\n")
    assert refused.returncode == 1 and "the text of 9 calls; 1 waiting" in refused.stderr
    assert "the mail server" in refused.stderr and len(listed(stack, "ana@example.com")) == 8
    code, report = erase(stack, "ana@example.com")
    assert (code, report["calls"], report["proposals"]) == (0, 9, [waiting])  # with the package

    assert listed(stack, "ana@example.com") == listed(stack, "cy@example.com") == []
    assert not holding(stack.env, "ana-zebra", "ana@example.com") and holding(stack.env, "bo-zebra")
    stored = b"".join(file.read_bytes() for file in stack.settings.data_dir.glob("gateway.db*"))
    assert sealed and not any(each in stored for each in sealed)
    assert (plain.check(waiting).status, agent.check(bos_reply, 0).status) == ("expired", "pending")
    assert agent.call("send_message", **reply).hap["replayed"] and len(stack.sent()) == 3

    log = stack.run("audit", "export", "--with-content").stdout
    assert '"erasure"' in log and "bo-zebra" in log
    assert "ana-zebra" not in log and "ana@" not in log.lower()
    (stack.folder / "audit.jsonl").write_text(log)
    (stack.folder / "record.json").write_text(json.dumps(stack.export()))
    checked = stack.json("audit", "reconcile", "record.json", "--export", "audit.jsonl")
    assert (checked["discrepancies"], checked["matched"]) == ([], 5)


def test_a_lead_erases_only_what_is_their_team_s_and_a_member_nothing(office):
    lead, member = office.user("lead"), office.user("member")
    ours, theirs = office.agent(owner="lead"), office.agent()
    for agent in (ours, theirs):
        assert agent.send(to=["di@example.com"]).status == "ok"
    with office.database.write() as tx:
        team = teams.add_team(tx, "support")
        teams.set_role(tx, team, lead, teams.Role.LEAD, None)
        teams.set_role(tx, team, member, teams.Role.MEMBER, None)
        teams.assign(tx, team, "agent", agent_named(tx, ours.name).id, None)
    refused = office.run("erase", "di@example.com", "--as", "member", "--yes")
    assert refused.returncode == 1 and "Only an admin, or a team's lead" in refused.stderr

    code, report = erase(office, "di@example.com", "lead")
    assert (code, report["calls"], report["connectors"], report["only_teams"]) == (0, 1, [], True)
    assert [each["agent"] for each in listed(office, "di@example.com")] == [theirs.name]
    assert files_holding(office.settings.data_dir, "di-zebra")


def test_what_is_down_or_under_way_is_named_and_a_second_erasure_finishes_it(office):
    agent = office.agent()
    agent.send(to=["bo@example.com"])
    agent.send(to=["jon@example.com"], body="bo-zebra", in_reply_to=office.inbox[3])
    note = office.json("calls", "list", "--limit", "1")[0]["call_id"]
    with office.database.write() as tx:
        in_doubt = {"state": "unknown", "open": "unknown", "settled_at": None}
        tx.execute(update(calls).where(calls.c.id == note).values(in_doubt))
    office.simulator.stop(signal.SIGKILL)
    code, report = erase(office, "bo@example.com")
    assert (code, report["complete"], report["connectors"][0]["reach"]) == (1, False, "failed")

    office.start_simulator()
    code, report = erase(office, "bo@example.com")
    assert (code, report["under_way"], report["connectors"][0]["kept"]) == (1, [note], 2)
    with office.database.write() as tx:
        records.save_transition(tx, records.find(tx, note), State.EXECUTED)
    code, report = erase(office, "bo@example.com")
    assert (code, report["calls"]) == (0, 1)
    assert not files_holding(office.settings.data_dir, "bo-zebra")


def test_a_mailbox_s_own_address_and_a_relay_s_are_refused_before_anything_is_erased(office):
    ours = "support@outdoor.example", "desk@outdoor.example", "form@forms.example"
    office.agent(rules=RULES | {"relays": [ours[2]]}, **DESK)
    assert office.agent().send(to=["fy@example.com"], body=" ".join(ours)).status == "ok"
    office.json("mailbox", "add", "desk", "--from", "Desk <Desk@outdoor.example>")
    office.json("mailbox", "remove", "desk", "--yes")
    for address, why in zip(ours, ("own address", "own address", "relays"), strict=True):
        ran = office.run("erase", address, "--as", "admin", "--yes")
        assert ran.returncode == 1 and why in ran.stderr
    assert len(listed(office, "fy@example.com")) == 1


def test_the_console_refuses_an_own_address_and_offers_no_reopening_of_an_erased_closing(office):
    admin, agent = Person(office, "admin"), office.agent(rules=RULES, **DESK)
    assert "own address" in words(admin.submit("/erase", address="support@outdoor.example"))
    assert agent.call("close_message", id=office.inbox[0], reason="Done").status == "ok"
    page = f"/activity/{office.json('calls', 'list', '--limit', '1')[0]['call_id']}"
    assert "Reopen the message" in words(admin.get(page))
    admin.submit("/erase/confirm", address="ana@example.com")
    assert "Reopen the message" not in words(admin.get(page))


def test_a_restore_does_not_bring_back_what_was_erased_since_the_backup(office):
    agent = office.agent()
    agent.send(to=["ed@example.com"], body="ed-zebra")
    agent.send(to=["ed@example.com"], body="ed-zebra too", request_review="Sure?")
    agent.send(to=["cy@example.com"])
    office.json("backup", "create", "before.gz")
    assert erase(office, "ed@example.com")[0] == 0
    office.json("backup", "restore", "before.gz", "--replace")
    assert listed(office, "ed@example.com") == [] and len(listed(office, "cy@example.com")) == 1
    log = office.run("audit", "export", "--with-content").stdout
    assert "ed-zebra" not in log and '"erasure"' in log.partition('"restored"')[2]


@pytest.mark.parametrize("address", ["", "ana", "ana@example.com, bo@example.com", "a\x1b@b.cd"])
def test_what_is_not_one_address_is_refused(address):
    with pytest.raises(Refusal, match="is not one address"):
        customer_address(address)


def test_a_lead_is_told_of_their_team_s_removed_mailbox(office):
    lead, theirs = office.user("keeper"), office.json("mailbox", "add", "bills")
    office.json("mailbox", "add", "other")
    with office.database.write() as tx:
        team = teams.add_team(tx, "money")
        teams.set_role(tx, team, lead, teams.Role.LEAD, None)
        teams.assign(tx, team, "connector", "bills", None)
    for name in ("bills", "other"):
        office.json("mailbox", "remove", name, "--yes")
    [named] = erase(office, "gus@example.com", "keeper")[1]["connectors"]
    assert (named["connector"], named["reach"]) == (f"bills.{theirs['instance']}", "removed")


def test_an_unchecked_mail_server_leaves_the_erasure_unfinished_and_others_are_counted():
    mailbox = AtConnector("email", Reach.REACHED, messages=3, others=2, server_unchecked=True)
    report = Report(0, [], [], [mailbox], is_for_teams=False)
    assert "mail server of email" in report.left_to_do[0] and not report.as_json()["complete"]
    assert "2 other correspondents" in mailbox.words
