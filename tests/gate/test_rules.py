"""A mandate's rules, on a call's way."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from gateway.catalog.catalog import SHIPPED
from tests.approvals.desk import DAY, HOUR, refusal
from tests.conftest import ROOT, free_port

ANA, BEN, STRANGER = "ana@example.com", "ben@example.org", "eve@stranger.example"


@pytest.fixture
def desk(new_desk):
    desk = new_desk()
    desk.mailbox.receive("from-ana", ANA, desk.now)
    desk.mailbox.receive("from-ben", BEN, desk.now)
    return desk


def sender(agent, message):
    return agent.call("get_message", id=message["id"]).json["from"]["email"]


def test_under_reply_only_nothing_goes_but_a_reply_to_the_sender(stack):
    cases = stack.load()
    agent = stack.agent(scope=None, rules={"reply_only": True})
    id, customer = cases["order-status"]["id"], sender(agent, cases["order-status"])
    reply = agent.send(to=[customer], in_reply_to=id)
    assert reply.status == "ok"

    for arguments in [
        {"to": [customer], "cc": [STRANGER], "in_reply_to": id},
        {"to": [sender(agent, cases["refund"])], "in_reply_to": id},
        {"to": [customer], "in_reply_to": reply.json["id"]},
        {"to": [reply.json["from"]["email"]], "in_reply_to": reply.json["id"]},
        {"to": [customer], "in_reply_to": "no-such-message"},
        {"to": [customer]},
    ]:
        said = agent.send(**arguments).json
        assert (said["code"], said["field"]) == ("NOT_A_REPLY", "reply_only"), arguments
    assert len(stack.sent()) == 1


def test_20_replies_at_once_from_two_agents_and_two_replicas_deliver_one(stack_on_each_database):
    stack, port = stack_on_each_database, free_port()
    stack.start_gateway(port=port)
    message = stack.load()["order-status"]
    terms = {"scope": None, "rules": {"reply_only": True, "second_reply": "refuse"}}
    agents = [
        stack.agent(**terms),
        replace(stack.agent(**terms), url=f"http://127.0.0.1:{port}/mcp"),
    ]
    reply = {"to": [sender(agents[0], message)], "in_reply_to": message["id"]}
    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(lambda agent: agent.send(**reply), agents * 10))

    assert [r.json["code"] for r in results if r.status != "ok"] == ["ALREADY_ANSWERED"] * 19
    assert len(stack.sent()) == 1


def test_a_call_that_answers_nothing_goes_only_to_those_also_allowed(desk):
    desk.give(scope=None, rules={"reply_only": True, "also_allowed": ["ours.example"]})
    assert desk.send(to=["boss@ours.example"]).status == "ok"
    assert desk.send(to=[ANA], cc=["boss@ours.example"]).json["code"] == "NOT_A_REPLY"
    assert desk.send(to=[ANA], cc=["boss@ours.example"], in_reply_to="from-ana").status == "ok"


def test_rules_only_narrow_the_scope(desk):
    desk.give(rules={"reply_only": True, "also_allowed": ["ours.example"]})
    assert desk.send(to=[BEN], in_reply_to="from-ben").json["code"] == "BOUND_EXCEEDED"
    assert desk.send(to=["boss@ours.example"]).json["code"] == "BOUND_EXCEEDED"


def test_a_message_that_is_old_unfit_or_missing_cannot_be_answered(desk):
    desk.give(rules={"reply_only": True})
    desk.mailbox.receive("old", ANA, desk.now - 30 * DAY - 1)
    desk.mailbox.receive("two senders", f"{ANA}, {STRANGER}", desk.now)
    desk.mailbox.messages["undated"] = {"folder": "inbox", "from": {"email": ANA}}
    for id in ("old", "two senders", "undated", "missing"):
        assert desk.send(to=[ANA], in_reply_to=id).json["code"] == "NOT_A_REPLY", id


def test_only_reply_only_costs_a_look_up_and_what_it_found_is_recorded(desk):
    desk.give(rules={"second_reply": "ask", "ask_if": ["refund"]})
    desk.send(in_reply_to="from-ana")
    assert desk.mailbox.look_ups == []

    desk.give(commitment_mode="review", rules={"reply_only": True})
    for _ in range(2):
        id = desk.propose(body="Hello", in_reply_to="from-ana")
    assert desk.mailbox.look_ups == ["from-ana"]
    assert desk.seen(id).call.request.facts == (ANA, desk.now, None)


def test_an_edit_is_held_to_the_rules(desk):
    desk.give(scope=None, rules={"reply_only": True, "second_reply": "refuse"})
    id = desk.propose(in_reply_to="from-ana", request_review="Unsure.")
    assert refusal(desk.edit, id, cc=[STRANGER]).code == "NOT_A_REPLY"
    assert refusal(desk.edit, id, in_reply_to="from-ben").code == "NOT_A_REPLY"

    desk.edit(id, to=[BEN], in_reply_to="from-ben")
    assert desk.send(to=[BEN], in_reply_to="from-ben").json["code"] == "ALREADY_ANSWERED"
    assert desk.send(to=[ANA], in_reply_to="from-ana").status == "ok"


@pytest.mark.parametrize(
    ("first", "counts"),
    [
        *((state, True) for state in ("pending", "approved", "executed", "unknown", "delayed")),
        *((state, False) for state in ("rejected", "expired", "failed")),
    ],
)
def test_an_answer_counts_unless_it_is_rejected_expired_or_failed(desk, first, counts):
    desk.give(["bot", "other"], rules={"second_reply": "refuse"}, approval_timeout="1h")
    id = desk.propose("other", in_reply_to="from-ana", request_review="Unsure.")
    faults = {
        "unknown": ["lose the answer"],
        "delayed": ["be busy"],
        "failed": ["lose the request"],
    }
    desk.mailbox.faults = faults.get(first, [])
    if first == "rejected":
        desk.reject(id)
    elif first not in ("pending", "expired"):
        desk.approve(id)
    if first not in ("pending", "approved"):
        desk.work(after=HOUR)
    if first == "failed":
        desk.mailbox.doubts = True
        desk.settle(id, sent=False)

    assert desk.state(id) == first
    assert desk.send(in_reply_to="from-ana").status == ("refused" if counts else "ok")
    if first == "expired":
        assert refusal(desk.reopen, id).code == "ALREADY_ANSWERED"


def test_whoever_decides_on_an_answer_learns_that_another_has_gone(desk):
    desk.give(rules={"second_reply": "ask", "ask_if": ["refund"]})
    first = desk.propose(body="A REFUND is on its way.", in_reply_to="from-ana")
    second = desk.propose(in_reply_to="from-ana")
    assert desk.seen(first).why == ["'refund' appears in body."]
    assert desk.seen(second).why == ["The message has another answer, sent or on its way."]

    desk.approve(second)
    desk.work()
    assert desk.seen(first).why[1:] == ["Another answer to this message has gone out."]


def test_an_agent_reads_its_rules(desk):
    desk.give(rules=(rules := {"reply_only": True, "second_reply": "ask", "ask_if": ["refund"]}))
    assert desk.call("my_mandates", {}).json["mandates"][0]["rules"] == rules


def test_the_recipes_do_what_the_guide_says(stack):
    guide = (ROOT / "docs/guides/mandates.md").read_text()
    recipes = re.findall(r"```json\n({.*?)```", guide, re.DOTALL)
    commands = re.findall(r"```sh\nhap-gateway (mandate apply .*?)\n```", guide)
    stack.user("admin")
    cases, agent = stack.load(), stack.add_agent("helpdesk")
    stack.json("mandate", "apply", SHIPPED / "desk.mandate.json", "--as", "admin", "--yes")
    assert "admin's mandate 'support'" in stack.run("agent", "show", "helpdesk").stdout
    outcomes = []
    for recipe, command, case in zip(recipes, commands, ["order-status", "rechnung"], strict=True):
        (stack.folder / command.split()[2]).write_text(recipe)
        ran = stack.run(*command.split(), input="yes\n")
        assert ran.returncode == 0 and json.loads(recipe)["intent"] in ran.stdout, ran.stderr
        assert "It replaces your mandate 'support'" in ran.stdout
        reply = {"to": [sender(agent, cases[case])], "in_reply_to": cases[case]["id"]}
        refund = {"to": [sender(agent, cases["refund"])], "in_reply_to": cases["refund"]["id"]}
        calls = [reply, reply, refund | {"body": f"A refund, {case}."}, reply | {"cc": [STRANGER]}]
        outcomes.append([agent.send(**arguments).status for arguments in calls])

    assert outcomes == [
        ["pending", "refused", "pending", "refused"],
        ["ok", "pending", "pending", "refused"],
    ]
