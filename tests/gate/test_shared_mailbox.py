"""An agent in a mailbox with colleagues and robots, through a real gateway and the simulator."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from email_connector.database import Database
from email_connector.mail import reading
from email_connector.settings import Settings
from email_connector.simulator import Simulator
from tests.approvals.servers import ChatHook
from tests.email_connector.files import PNG, bounce
from tests.email_connector.harness import package
from tests.email_connector.live.servers import COMPANY, letter
from tests.email_connector.test_shared_mailbox import following, ours
from tests.processes import eventually
from tests.stack import Stack, mandate_file
from tests.web.console.browsers import Person, fields_in, words

TEAM, FORM = "team@outdoor.example", "forms@outdoor.example"
RULES = {"reply_only": True, "also_allowed": [TEAM], "relays": [FORM]}
PROFILE = "hap-gateway/email@1.1"


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    with ChatHook() as chat:
        folder = tmp_path_factory.mktemp("shared")
        with closing(Stack(folder, HAP_NOTIFY_URL=chat.url)) as stack:
            stack.user("admin")
            stack.start().load(package(("A", "a@x.example", "Hi", "Hi"), email=COMPANY))
            with closing(Database.open(Settings.read(stack.env), create=False)) as database:
                stack.mailbox, stack.chat = Simulator(database), chat
                yield stack


class Customer:
    """One whom no other test knows, so that each test has its own part of the inbox."""

    def __init__(self, office):
        self.office, self.address = office, f"{uuid.uuid4().hex}@post.example"

    def deliver(self, mail, folder="inbox"):
        raw = mail if isinstance(mail, bytes) else mail.as_bytes()
        return self.office.mailbox.deliver(reading.parse(raw), folder, "mx.example")

    def writes(self, after=None, sender=None, **headers):
        who = "Customer", sender or self.address
        self.mail = following(after, *who, **headers) if after else letter(*who, **headers)
        return self.deliver(self.mail)

    def is_answered_by_a_colleague(self):
        return self.deliver(ours(self.mail, self.address, body="We have sent it."), "sent")

    def reply(self, agent, id, **more):
        return agent.send(**{"to": [self.address], "in_reply_to": id} | more)

    def open(self, agent, **more):
        listed = agent.call("list_messages", unanswered=True, **{"from": self.address}, **more)
        return [each["id"] for each in listed.json]


@pytest.fixture
def ana(office):
    return Customer(office)


def agent_with(office, bounds=(), mode="automatic", **rules):
    terms = {"profile": PROFILE, "scope": None, "commitment_mode": mode, "bounds": bounds}
    return office.agent(rules=RULES | rules, **terms)


def refusal(result):
    assert result.status == "refused", result
    return result.json["message"]


def test_no_reply_goes_by_itself_to_a_robot_a_forgery_or_the_mailbox(office, ana):
    agent = agent_with(office, also_allowed=["outdoor.example"])
    robot = refusal(ana.reply(agent, ana.writes(Auto_Submitted="auto-replied")))
    assert "is an automatic reply" in robot and "use hand_over" in robot
    returned = ana.deliver(bounce("<none@x>", ana.address))
    assert "is a bounce" in refusal(ana.reply(agent, returned, to=["mailer-daemon@mx.example"]))
    group = ana.writes(sender=COMPANY, Reply_To=ana.address)
    for own in (COMPANY, COMPANY.replace("@", "+tag@")):
        assert "own address" in refusal(ana.reply(agent, group, to=[own]))
    assert f"putting '{COMPANY}' in the rule relays" in refusal(ana.reply(agent, group))
    forged = ana.reply(agent, ana.writes(Authentication_Results="mx.example; dmarc=fail"))
    assert forged.status == "pending" and "may be forged" in forged.json["message"]


def test_a_relay_is_answered_only_at_its_reply_to(office, ana):
    agent, form = (
        agent_with(office, also_allowed=[FORM]),
        ana.writes(sender=FORM, Reply_To=ana.address),
    )
    assert f"Reply-To, '{ana.address}'" in refusal(ana.reply(agent, form, to=[FORM]))
    assert ana.reply(agent, form).status == "ok" and ana.open(agent) == []
    in_copy = ana.writes(Cc=FORM, Authentication_Results="mx.example; dmarc=pass")
    assert "relays" in refusal(ana.reply(agent_with(office, reply_all=True), in_copy, cc=[FORM]))


def test_reply_all_needs_a_verified_sender_or_our_earlier_mail(office, ana):
    agent, boss = agent_with(office, reply_all=True), "boss@post.example"
    verified = ana.writes(Cc=boss, Authentication_Results="mx.example; dmarc=pass")
    assert "rule reply_all" in refusal(ana.reply(agent_with(office), verified, cc=[boss]))
    assert "verified sender" in refusal(ana.reply(agent, ana.writes(Cc=boss), cc=[boss]))
    ana.deliver(answer := ours(ana.mail, f"{ana.address}, {boss}"), "sent")
    for id in (verified, ana.writes(answer, Cc=boss)):
        assert ana.reply(agent, id, cc=[boss]).status == "ok"
        assert ana.reply(agent, id, cc=["other@post.example"]).status == "refused"


def test_of_many_replies_to_one_sender_only_so_many_go_by_themselves(office, ana):
    agents = [agent_with(office, replies_per_sender_daily=3) for _ in range(2)]
    calls = [(agents[number % 2], ana.writes()) for number in range(8)]
    with ThreadPoolExecutor(8) as threads:
        ended = sorted(threads.map(lambda call: ana.reply(*call).status, calls))
    assert ended == ["ok"] * 3 + ["pending"] * 5
    assert agents[0].send(to=[TEAM]).status == "ok"


def test_replay_knows_the_rules_about_senders_and_colleagues(office, ana):
    agent = agent_with(office)
    for colleague_was_first in (False, True, False):
        id = ana.writes()
        if colleague_was_first:
            ana.is_answered_by_a_colleague()
        assert ana.reply(agent, id).status == "ok"
    rules = RULES | {"replies_per_sender_daily": 1, "second_reply": "refuse"}
    draft = office.folder / "draft.json"
    draft.write_text(
        json.dumps(mandate_file([agent.name], profile=PROFILE, scope=None, rules=rules))
    )
    changed = office.json("replay", draft, "--as", agent.owner)["changed"]
    assert [(each["would"], each["field"]) for each in changed] == [
        ("refuse", "second_reply"),
        ("review", "replies_per_sender_daily"),
    ]


def test_second_reply_counts_a_colleague_and_the_whole_thread(office, ana):
    agent, id = agent_with(office, second_reply="refuse"), ana.writes()
    ana.is_answered_by_a_colleague()
    assert ana.reply(agent, id).json["code"] == "ALREADY_ANSWERED"
    one, other = ana.writes(ana.mail), ana.writes(ana.mail)
    with ThreadPoolExecutor(2) as threads:
        ended = threads.map(lambda id: ana.reply(agent, id).status, (one, other))
    assert sorted(ended) == ["ok", "refused"]
    assert ana.reply(agent, ana.writes(ana.mail)).status == "ok"


def test_a_yes_covers_only_the_colleagues_replies_that_its_giver_saw(office, ana):
    agent = agent_with(office, mode="review", second_reply="ask")
    lead, page = Person(office, agent.owner), "/approvals/{}"
    page = page.format(ana.reply(agent, ana.writes(), body="It is on its way.").json["proposal_id"])
    stale = fields_in(lead.get(page), "approve")
    ana.is_answered_by_a_colleague()
    ana.writes(ana.mail, body="Thank you!")
    came_back = lead.post(f"{page}/approve", data=stale)
    assert "a colleague has answered this thread since" in words(came_back)
    assert "We have sent it." in words(came_back) and "Thank you!" in words(came_back)

    ana.is_answered_by_a_colleague()
    shown = lead.get(page)
    assert "Since the proposal: 2 sent, 1 received." in words(shown)
    assert "We have sent it." in office.run("approvals", "show", page.rpartition("/")[2]).stdout
    assert "Approved: " in words(lead.post(f"{page}/approve", data=fields_in(shown, "approve")))
    assert agent.check(page.rpartition("/")[2]).status == "ok"


@pytest.mark.parametrize(("rule", "state"), [("ask", "pending"), ("refuse", "refused")])
def test_an_approved_reply_that_had_to_wait_does_not_cross_a_colleagues(office, ana, rule, state):
    agent = agent_with(office, mode="review", second_reply=rule)
    id = ana.reply(agent, ana.writes()).json["proposal_id"]
    assert office.run("agent", "pause", agent.name).returncode == 0
    assert (
        office.json("approvals", "approve", id, "--as", agent.owner, "--yes")["state"] == "approved"
    )
    ana.is_answered_by_a_colleague()
    assert office.run("agent", "resume", agent.name).returncode == 0
    eventually(lambda: office.json("calls", "show", id)["state"] == state)
    assert not [mail for mail in office.sent() if ana.address in mail["to_json"]]


def test_what_waits_or_was_left_to_a_person_is_not_open_and_pages_stay_full(office, ana):
    agent, ids = agent_with(office, mode="review"), [ana.writes() for _ in range(5)]
    rejected, left, _ = (ana.reply(agent, id).json["proposal_id"] for id in ids[2:])
    assert [ana.open(agent, limit=1, offset=at) for at in range(3)] == [[ids[1]], [ids[0]], []]
    office.json("approvals", "reject", rejected, "--as", agent.owner)
    office.json("approvals", "reject", left, "--as", agent.owner, "--leave")
    assert ana.open(agent) == ana.open(agent_with(office)) == [ids[2], ids[1], ids[0]]
    remarks = office.json("calls", "reopen", left, "--as", agent.owner)["remarks"]
    assert [each["kind"] for each in remarks] == ["left", "reopened"] and ids[3] in ana.open(agent)

    no_reply = agent.send(to=[TEAM]).json["proposal_id"]
    ran = office.run("approvals", "reject", no_reply, "--as", agent.owner, "--leave")
    assert ran.returncode == 1 and "answers no message" in ran.stderr


def test_nothing_goes_by_itself_on_a_message_that_a_person_took(office, ana):
    agent, id = agent_with(office), ana.writes()
    left = ana.reply(agent, id, request_review="Legal.").json["proposal_id"]
    office.json("approvals", "reject", left, "--as", agent.owner, "--leave")
    for result in (
        ana.reply(agent, id, body="Reworded."),
        ana.reply(agent, ana.writes(ana.mail)),
        agent.call("close_message", id=id, reason="Done."),
    ):
        assert result.status == "pending" and "A person has taken" in result.json["message"]
    office.json("calls", "reopen", left, "--as", agent.owner)
    assert ana.reply(agent, id, body="Reworded again.").status == "ok"


def test_a_thread_that_was_handed_over_is_not_answered_by_itself(office, ana):
    agent, first = agent_with(office), ana.writes()
    second = ana.writes(ana.mail)
    assert agent.call("hand_over", id=second, to=[TEAM], note="Legal.").status == "ok"
    assert all("handed over" in ana.reply(agent, id).json["message"] for id in (first, second))
    ana.is_answered_by_a_colleague()
    assert ana.reply(agent, ana.writes(ana.mail)).status == "ok"


def test_a_note_to_a_colleague_does_not_bar_replies_to_later_messages(office, ana):
    agent = agent_with(office, second_reply="refuse")
    assert ana.reply(agent, ana.writes(), to=[TEAM]).status == "ok"
    assert ana.reply(agent, ana.writes(ana.mail)).status == "ok"


def test_an_edit_to_another_message_does_not_cross_a_colleagues_reply_there(office, ana):
    agent, answered = agent_with(office, mode="review", second_reply="ask"), ana.writes()
    ana.is_answered_by_a_colleague()
    id, edit = ana.reply(agent, ana.writes()).json["proposal_id"], f"in_reply_to={answered}"
    office.json("approvals", "approve", id, "--as", agent.owner, "--yes", "--set", edit)
    eventually(lambda: office.json("calls", "show", id)["state"] == "pending")
    assert not [mail for mail in office.sent() if ana.address in mail["to_json"]]


def test_a_wait_in_vain_is_not_counted_and_one_that_brings_mail_is(office, ana):
    agent = agent_with(office, {"read_daily_max": 2})
    assert ana.open(agent, wait_seconds=1) == []
    threading.Timer(0.3, ana.writes).start()
    assert len(ana.open(agent, wait_seconds=30)) == 1
    assert agent.call("my_mandates").json["mandates"][0]["left"]["read_daily_max"] == 1
    assert agent.call("list_messages", query="zebra", wait_seconds=0.01).json == []
    assert agent.call("list_messages", wait_seconds=1).json["field"] == "read_daily_max"


def test_the_read_window_holds_for_every_way_of_reading_or_handling(office, ana):
    mail = letter("Customer", ana.address, body="An old secret.")
    mail.add_attachment(PNG, "image", "png", filename="photo.png")
    old, agent = ana.deliver(mail), agent_with(office)
    assert agent.call("get_attachment", id=old, attachment="2")["content"][1]["type"] == "image"
    new, age = ana.writes(mail), "UPDATE mail_index SET received_at = ?, place = ? WHERE id = ?"
    long_ago = "2020-01-01T00:00:00.000Z"
    with closing(Database.open(Settings.read(office.env), create=False)) as database:
        database.write_now(lambda transaction: transaction.run(age, long_ago, long_ago, old))

    assert [each["id"] for each in agent.call("get_thread", id=new).json] == [new]
    assert agent.call("list_messages", query="secret", since="2019-01-01").json == []
    for tool, more in {
        "get_attachment": {"attachment": "2"},
        "hand_over": {"to": [TEAM], "note": "Yours."},
        "close_message": {"reason": "Old."},
    }.items():
        assert agent.call(tool, id=old, **more).json["code"] == "OUTSIDE_READ_WINDOW"


def test_the_new_tools_exist_only_under_the_new_profile_and_within_its_rules(office, ana):
    id, new_tools = ana.writes(), {"get_attachment", "hand_over", "close_message"}
    older, agent = office.agent(rules=RULES, scope=None), agent_with(office, {"file_daily_max": 1})
    assert new_tools <= set(agent.tools()) and not new_tools & set(older.tools())
    handing = {"id": id, "to": [TEAM], "note": "Yours."}
    assert older.call("hand_over", **handing).json["code"] == "MANDATE_NOT_FOUND"
    for to in (ana.address, COMPANY):
        assert f"over to {TEAM}" in refusal(agent.call("hand_over", **handing | {"to": [to]}))
    blind = agent_with(office, {"read_access": "none"})
    assert blind.call("hand_over", **handing).json["code"] == "ACCESS_DENIED"
    assert agent.call("close_message", id=id, reason="Done.").status == "ok"
    assert "file_daily_max" in refusal(agent.call("close_message", id=ana.writes(), reason="Done."))


def test_a_lead_reviews_and_reopens_and_the_evidence_holds(office, ana):
    agent, thanks, hard = agent_with(office), ana.writes(body="Many thanks!"), ana.writes()
    closing_it = {"id": thanks, "reason": "Only <b>thanks</b>."}
    assert agent.call("close_message", **closing_it).status == "ok"
    assert agent.call("hand_over", id=hard, to=[TEAM], note="Too hard.").status == "ok"
    lead, outsider = Person(office, agent.owner), Person(office, "an outsider")
    page = words(lead.get("/closed"))
    assert ana.open(agent) == [] and "Nothing was closed" in words(outsider.get("/closed"))
    assert all(text in page for text in ("Many thanks!", "Only <b>thanks</b>.", "Too hard."))

    assert agent_with(office).call("close_message", id=ana.writes(), reason="Later.").status == "ok"
    calls = office.json("calls", "list", "--closed", "--agent", agent.name, "--limit", "2")
    for path in (f"/closed/{call['call_id']}/reopen" for call in calls):
        assert outsider.submit(path).status_code == 404
        assert "open work again" in words(lead.submit(path))
    assert ana.open(agent) == [hard, thanks]
    assert "A person has reopened" in agent.call("close_message", **closing_it).json["error"]

    record, log = office.folder / "record.json", office.folder / "audit.jsonl"
    record.write_text(json.dumps(export := office.export()))
    assert office.run("audit", "reconcile", record, "--allow-failed").returncode == 0
    log.write_text(office.run("audit", "export").stdout)
    assert office.run("audit", "verify", log).returncode == 0 and '"reopened"' in log.read_text()
    export["filings"][-1]["arguments"]["note"] = "Another note."
    record.write_text(json.dumps(export))
    assert "wrong_content" in office.run("audit", "reconcile", record, "--json").stdout


def test_a_person_is_told_when_a_reply_bounces(office, ana):
    agent, id = agent_with(office), ana.writes()
    ticket_id = ana.reply(agent, id).hap["ticket_id"]
    ana.deliver(bounce(f"<{ticket_id}@outdoor.example>", ana.address))
    assert ana.open(agent) == [id]
    assert "came back undelivered" in ana.reply(agent, id, body="Once more.").json["message"]
    eventually(lambda: f"by {agent.name} went, and came back" in " ".join(office.chat.texts))
    lead, (call,) = Person(office, agent.owner), office.json("calls", "list", "--undelivered")
    assert "Came back" in (page := words(lead.get("/"))) and ana.address in page
    assert "Came back" not in words(lead.submit(f"/approvals/{call['call_id']}/note"))
