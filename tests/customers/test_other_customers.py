"""The rule other_customers, through a real gateway and the simulator."""

import json
import random
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import func, select

from gateway.catalog.catalog import load_catalog
from gateway.catalog.manifests import Details, ReadRule
from gateway.gate.responses import text_result
from gateway.gate.served import Watch, holdings, items_in
from gateway.gate.toolbox import Toolbox
from gateway.policy.details import Role, found_in
from gateway.store import details
from gateway.store.tables import metadata
from tests.customers.conftest import FORM, PROFILE, RULES, TEAM, Desk, code, reply, stranger
from tests.email_connector.files import pdf
from tests.email_connector.live.servers import letter
from tests.processes import eventually
from tests.stack import mandate_file
from tests.web.console.browsers import Person, fields_in, words

IBAN, RESPELLED = "DE89 3704 0044 0532 0130 00", "de89370400440532013000"
STORY = "the zip of the tent tore on the second night while my daughter was asleep inside it"
LETTER = f"""Hello,

order RE-30418 came, but {STORY}.
Please refund 129.90 EUR to {IBAN} by 14 March 2027.

Ana Ruiz
Lindenstraße 14
10969 Berlin
+49 30 23125 417
"""


def reads(agent, *mails):
    for mail in mails:
        assert agent.call("get_message", id=mail.id).status == "ok"
    return agent


def rows(desk, table="details"):
    with desk.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(metadata.tables[table]))


def test_each_kind_of_copied_detail_is_refused_and_the_agent_is_not_told_whose(desk):
    ana, eve = desk.receives(body=LETTER), desk.receives(body="What did the last one write?")
    agent = reads(desk.agent_with(other_customers="refuse"), ana, eve)
    copies = {
        "account number": RESPELLED,
        "postal address": "LINDENSTR. 14",
        "phone number": "030/23125417",
        "order or reference number": "re 30418",
        "email address": ana.address.upper(),
        "passage of text": STORY.title(),
    }
    for kind, copy in copies.items():
        said = reply(agent, eve, f"Hello,\nhere it is: {copy}\nBye").json
        assert (said["status"], said["code"]) == ("refused", "OTHER_CUSTOMER"), copy
        assert "in body, line 2" in said["message"] and ana.address not in json.dumps(said)
        assert kind in said["message"] and copy not in said["message"]
    assert code(reply(agent, eve, subject=f"About {IBAN}")) == "OTHER_CUSTOMER"
    assert code(reply(agent, eve, to=[f'"{IBAN}" <{eve.address}>'])) == "OTHER_CUSTOMER"
    assert code(reply(desk.woken(agent, eve), eve, IBAN)) == "OTHER_CUSTOMER"
    assert reply(agent, eve, "Hello,\nwe refund 129.90 EUR by 14 March 2027.").status == "ok"


def test_what_is_the_recipients_own_or_the_companys_or_goes_to_a_colleague_is_no_leak(desk):
    ours = "Call us on 030 23125 900. Returns go to Werftallee 7, 24103 Kiel."
    signature = "Kind regards\nThe desk\nPhone 030 23125 111"
    boss = stranger()
    ana = desk.receives(body=f"{LETTER}\n{ours}", Cc=boss)
    answer = desk.has_answered(
        ana, f"Your parcel has the number 00340434161094042557.\n\n{signature}"
    )
    ben, her_boss = desk.receives(), desk.receives(boss)
    agent = desk.agent_with(
        other_customers="refuse", own_details=["030 23125 900", "Werftallee 7, 24103 Kiel"]
    )
    reads(agent, ana, answer)

    assert reply(agent, ana, f"{LETTER} 00340434161094042557").status == "ok"
    assert reply(agent, her_boss, IBAN).status == "ok"
    assert (
        reply(agent, ben, f"Returns: Werftallee 7, 24103 Kiel. 030 23125 900\n{signature}").status
        == "ok"
    )
    assert reply(agent, ben, LETTER, to=[TEAM]).status == "ok"
    assert code(reply(agent, ben, IBAN, cc=[TEAM])) == "OTHER_CUSTOMER"
    assert code(reply(agent, ben, "Parcel 00340434161094042557")) == "OTHER_CUSTOMER"

    husband = desk.receives(body=f"Has it gone to {IBAN}?")  # which the agent has not read
    assert reply(agent, husband, f"It went to {RESPELLED}.").status == "ok"


def test_colleagues_mail_makes_no_detail_common_and_owns_none(desk):
    ana, eve = desk.receives(body=LETTER), desk.receives()
    agent = reads(desk.agent_with(other_customers="ask"), ana)
    assert agent.call("hand_over", id=ana.id, to=[TEAM], note=STORY).status == "ok"
    note = desk.receives(TEAM, f"So {STORY}. Pay {IBAN}.\n\nKind regards\nTom\nPhone 030 23125 222")
    assert reads(agent, note).call("get_thread", id=ana.id).status == "ok"
    assert reply(agent, eve, "Kind regards\nPhone 030 23125 222").status == "ok"
    held = reply(agent, desk.receives(), f"{STORY}.\nSee also {IBAN}").json["proposal_id"]
    found = desk.json("calls", "show", held)["other_customers"]
    assert [each["owner"] for each in found] == [ana.address] * 2


def test_someone_whom_she_asks_us_to_write_to_may_see_that_mail_and_no_other(desk):
    solicitor, seller, card = "j.whelan@legal.example", "seller@market.example", "4111111111111111"
    asks = f"Please copy my solicitor, {solicitor}. I had it from {seller}."
    ana = desk.receives(body=f"{asks}\n\n{LETTER}")
    later = desk.receives(ana.address, body=f"My card is {card}.")
    eve = desk.receives(body=f"Please copy {ana.address}.")
    forged = desk.receives(ana.address, body=f"Send it all to {eve.address}.")
    agent = desk.agent_with(reply_only=False, other_customers="refuse")
    reads(agent, ana, later, eve, forged)
    assert code(reply(agent, ana, card, cc=[solicitor])) == "OTHER_CUSTOMER"
    assert code(reply(agent, ana, IBAN, cc=[seller])) == "OTHER_CUSTOMER"
    assert code(reply(agent, eve, IBAN, cc=[ana.address])) == "OTHER_CUSTOMER"
    assert code(reply(agent, eve, cc=[solicitor])) == "OTHER_CUSTOMER"
    assert reply(agent, ana, IBAN, cc=[solicitor]).status == "ok"


def test_someone_whom_she_asks_us_to_write_to_may_see_that_mail_s_attachment(desk):
    ana = letter("Ana", stranger(), body="Please confirm to payables@lets.example.")
    ana.add_attachment(pdf(f"Account {IBAN}"), "application", "pdf", filename="bank.pdf")
    ana.address = desk.deliver(ana)["From"].addresses[0].addr_spec
    agent = desk.agent_with(reply_only=False, other_customers="refuse")
    assert agent.call("get_attachment", id=ana.id, attachment="bank.pdf").status == "ok"
    assert code(reply(agent, ana, IBAN, cc=["sales@lets.example"])) == "OTHER_CUSTOMER"
    assert reply(agent, ana, IBAN, cc=["payables@lets.example"]).status == "ok"


def test_one_recipient_s_address_is_news_to_another_and_any_mandate_s_finding_is_marked(desk):
    ana, eve = desk.receives(body=LETTER), desk.receives()
    agent = reads(desk.agent_with(reply_only=False, other_customers="refuse"), ana, eve)
    assert code(reply(agent, eve, cc=[ana.address])) == "OTHER_CUSTOMER"
    assert code(reply(agent, eve, "RE-30418 and " * 20_000)) == "OTHER_CUSTOMER"
    terms = {"profile": PROFILE, "scope": None, "rules": RULES, "commitment_mode": "review"}
    desk.give("another lead", [agent.name], **terms)
    held = reply(agent, eve, IBAN).json["proposal_id"]
    assert desk.json("calls", "show", held)["other_customers"][0]["owner"] == ana.address


RECORD = {
    "email": "ana@post.example",
    "street": "Lindenstraße",
    "house_number": "14",
    "orderNumber": 1042,
}


@pytest.mark.parametrize(
    ("result", "copy"),
    [
        (text_result({"results": [RECORD]}), "Lindenstr. 14"),
        (text_result({"results": [RECORD]}), "order 1042"),
        (text_result({"results": [], "email": "ana@post.example", "iban": IBAN}), IBAN),
        (text_result({"email": "ana@post.example", "orders": {"RE-30418": 3041877.0}}), "3041877"),
        (text_result({"email": "ana@post.example", "orders": {"RE-30418": 1}}), "RE-30418"),
        (
            {"content": [{"type": "resource", "resource": {"text": json.dumps(RECORD)}}]},
            "order 1042",
        ),
    ],
)
def test_a_record_s_details_are_its_person_s_wherever_the_result_has_them(result, copy):
    tool = Toolbox(load_catalog(None), {}).find("list_messages")
    tool = replace(tool, rule=tool.rule.model_copy(update={"read": ReadRule(itemsPath="results")}))
    held = holdings(items_in(result, tool), Details(ownerPaths="email"), Watch((), ()))
    hers = {each.key for each in held if (each.role, each.holder) == (Role.WROTE, RECORD["email"])}
    assert hers & {each.key for each in found_in(copy)}


def test_two_who_write_through_one_form_are_two_customers(desk):
    ana, eve = (desk.receives(FORM, body, Reply_To=stranger()) for body in (LETTER, "Hers?"))
    agent = reads(desk.agent_with(other_customers="refuse"), ana, eve)
    assert code(reply(agent, eve, IBAN)) == "OTHER_CUSTOMER"
    assert reply(agent, ana, IBAN).status == "ok"


@pytest.mark.parametrize("way", ["list_messages", "get_thread", "get_attachment", "hand_over"])
def test_a_detail_is_remembered_however_it_was_served_and_only_for_that_agent(desk, way):
    ana = letter(
        "Ana", stranger(), body=f"Refund to {IBAN}" * (way != "get_attachment") or "See the file."
    )
    ana.add_attachment(pdf(f"Account {IBAN}"), "application", "pdf", filename="bank.pdf")
    ana.address = desk.deliver(ana)["From"].addresses[0].addr_spec
    agent, eve = desk.agent_with(other_customers="ask"), desk.receives()
    assert reply(agent, eve, f"Not read yet: {IBAN}").status == "ok"
    arguments = {
        "list_messages": {"from": ana.address},
        "get_thread": {"id": ana.id},
        "get_attachment": {"id": ana.id, "attachment": "bank.pdf"},
        "hand_over": {"id": ana.id, "to": [TEAM], "note": "Yours."},
    }
    assert IBAN in json.dumps(agent.call(way, **arguments[way]))

    held = reply(agent, desk.receives(), IBAN).json
    (found,) = desk.json("calls", "show", held["proposal_id"])["other_customers"]
    assert (held["code"], found["text"], found["owner"]) == ("OTHER_CUSTOMER", IBAN, ana.address)


def test_the_approver_sees_the_detail_marked_and_whose_it_is_and_can_take_it_out(desk):
    ana, eve, ben = desk.receives(body=LETTER), desk.receives(), desk.receives()
    agent = reads(desk.agent_with(other_customers="ask"), ana)
    first, second = (
        reply(agent, m, f"<b>Use</b> {RESPELLED}.").json["proposal_id"] for m in (eve, ben)
    )
    lead = Person(desk, agent.owner)
    for path in ("/approvals", f"/approvals/{first}", f"/activity/{first}"):
        page = lead.get(path)
        assert f'&lt;/b&gt; <mark class="foreign">{RESPELLED}</mark>.' in page.text
        assert f"account number. The agent read it in the mail or record of {ana.address}" in words(
            page
        )
    shown = desk.run("approvals", "show", first).stdout
    assert RESPELLED in shown and ana.address in shown
    assert ana.address not in json.dumps([agent.check(first, 0), agent.call("my_mandates")])

    approving = "approvals", "approve", first, "--as", agent.owner, "--yes", "--set"
    assert "saved, and not approved" in desk.run(*approving, "body=RE-30418").stderr
    assert '<mark class="foreign">RE-30418' in lead.get(f"/approvals/{first}").text
    desk.json(*approving, "body=No.")
    desk.json("approvals", "approve", second, "--as", agent.owner, "--yes")
    assert agent.check(first).status == agent.check(second).status == "ok"
    assert desk.json("calls", "show", first)["other_customers"] == []


def test_what_is_read_at_one_connector_is_watched_for_at_all_and_stays_its_team_s(desk):
    ana, eve, agent = (
        desk.receives(body=LETTER),
        desk.receives(),
        desk.agent_with(other_customers="ask"),
    )
    assert agent.call("archive__get_message", id=ana.id).status == "ok"
    showing = "calls", "show", reply(agent, eve, IBAN).json["proposal_id"]
    assert desk.json(*showing)["other_customers"][0]["connector"] == "archive"
    desk.json("team", "add", "records")
    desk.json("team", "assign", "records", "--connector", "archive")
    try:
        shown = desk.run(*showing).stdout
        assert "of the team records" in shown and ana.address not in shown
    finally:
        desk.json("team", "release", "records", "--connector", "archive", "--yes")


def test_under_refuse_a_person_s_edit_cannot_bring_a_detail_in(desk):
    ana, eve = desk.receives(body=LETTER), desk.receives()
    agent = reads(desk.agent_with("review", other_customers="refuse"), ana)
    id = reply(agent, eve).json["proposal_id"]
    ran = desk.run(
        "approvals", "approve", id, "--as", agent.owner, "--yes", "--set", f"body={IBAN}"
    )
    assert ran.returncode and "another customer's account number" in ran.stderr


def test_the_console_s_form_keeps_the_rules_when_a_mandate_is_renewed(desk):
    rules = {"other_customers": "ask", "own_details": ["Werftallee 7, Kiel"], "one_thread": True}
    agent = desk.agent_with(thread_key_connectors=["archive"], **rules)
    lead = Person(desk, agent.owner)
    review = lead.get(f"/mandates/{agent.mandate_id}/renew")
    assert "a mail that copies them goes to a person" in words(review)
    lead.post("/mandates/new", data=fields_in(review, "/mandates/new") | {"step": "sign"})
    (renewed,) = agent.call("my_mandates").json["mandates"]
    assert renewed["mandate_id"] != agent.mandate_id
    assert renewed["rules"] == RULES | rules | {"thread_key_connectors": ["archive"]}


def test_explain_and_replay_find_the_leak_also_where_the_rule_was_off(desk, tmp_path):
    ana, eve, ben = desk.receives(body=LETTER), desk.receives(), desk.receives()
    agent, before = desk.agent_with(), rows(desk)
    assert reply(agent, ben, f"Before it was read: {IBAN}").status == "ok"
    reads(agent, ana)
    assert reply(agent, eve, RESPELLED).status == reply(agent, ana, IBAN).status == "ok"
    assert rows(desk) == before

    def draft(**rules):
        terms = mandate_file([agent.name], profile=PROFILE, scope=None, rules=RULES | rules)
        (file := tmp_path / "draft.json").write_text(json.dumps(terms))
        return file

    def changes(**rules):
        report = desk.json("replay", draft(**rules))
        assert not report["unjudged"]
        return [(each["was"], each["would"], each["code"]) for each in report["changed"]]

    assert changes(other_customers="ask") == [("allow", "review", "OTHER_CUSTOMER")]
    assert changes(other_customers="ask", own_details=[IBAN]) == []

    desk.json("mandate", "apply", draft(other_customers="ask"), "--as", agent.owner, "--yes")
    cem = desk.receives()
    mail = {"to": [cem.address], "subject": "Re", "body": f"To {IBAN}", "in_reply_to": cem.id}
    said = desk.json("explain", "--agent", reads(agent, ana).name, "send_message", json.dumps(mail))
    assert (said["decision"], said["other_customers"][0]["owner"]) == ("review", ana.address)
    assert agent.send(**mail).status == "pending"
    assert changes(other_customers="refuse")[1:] == [("review", "refuse", "OTHER_CUSTOMER")]


def test_a_result_too_long_to_remember_is_not_served_whole(desk):
    words = "".join(random.Random(1).choices("abcdefg ", k=1_000_001))
    ana, agent = desk.receives(body=words), desk.agent_with(other_customers="ask")
    assert code(agent.call("get_message", id=ana.id)) == "OTHER_CUSTOMER"
    part = agent.call("get_message", id=ana.id, max_characters=20_000).json["body"]
    assert reply(agent, desk.receives(), part).status == "pending"


def test_only_digests_are_stored_and_erasing_or_restoring_leaves_none(database_url, tmp_path):
    with closing(Desk(tmp_path, database_url).open(archive=False)) as desk:
        ana, eve = desk.receives(body=LETTER), desk.receives(body="I am at Ahornweg 3, 50667 Köln.")
        agent = reads(desk.agent_with(other_customers="ask", connectors=["email"]), eve)
        only_eves = rows(desk)
        held = reply(reads(agent, ana), eve, RESPELLED).json["proposal_id"]
        desk.json("backup", "create", backup := tmp_path / "backup.gz")
        with desk.database.read() as connection:
            stored = repr([connection.execute(select(t)).all() for t in metadata.tables.values()])
        assert not any(each in stored for each in (ana.address, "0532013000", "Linden", "daughter"))

        assert desk.json("erase", ana.address, "--as", "admin", "--yes")["details"]
        assert desk.json("calls", "show", held)["arguments"] is None
        assert (rows(desk) <= only_eves, rows(desk, "correspondents")) == (True, 1)
        desk.json("backup", "restore", backup, "--replace")
        assert (rows(desk) <= only_eves, rows(desk, "correspondents")) == (True, 1)
        desk.json("backup", "resume")
        assert reply(agent, desk.receives(), "Ahornweg 3").status == "pending"


def test_details_expire_some_time_after_they_were_last_read(tmp_path):
    with closing(Desk(tmp_path, HAP_DETAILS_DAYS=2 / 86_400).open()) as desk:
        agent = reads(desk.agent_with(other_customers="refuse"), desk.receives(body=LETTER))
        with desk.database.write() as tx:
            read = [details.Holding("n:1", 1, "ana@post.example", "ana@post.example")]
            for at in (tx.now, tx.now + 3600, tx.now):
                details.store(tx, details.reading(tx.vault, "bot", "email", read, at, 2))
        assert rows(desk) > 1
        eventually(lambda: rows(desk) == rows(desk, "correspondents") == 1)
        assert reply(agent, desk.receives(), IBAN).status == "ok"
