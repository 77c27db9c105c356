import json
import re
import subprocess
from collections import Counter

import pytest

from tests.conftest import ROOT
from tests.examples.scripted_model import reply_to, scripted_model
from tests.forks import python
from tests.processes import clean_environment, eventually
from tests.stack import Agent

RULES = {"reply_only": True, "ask_if": ["refund"]}


def package(subjects):
    return {
        "name": "Shop",
        "cases": [
            {
                "id": subject,
                "request": {
                    "from": {"name": "Example Customer", "email": "ana@example.com"},
                    "subject": subject,
                    "body": "Hello?",
                },
                "reply": {"subject": "Re", "body": "Hello."},
            }
            for subject in subjects
        ],
    }


@pytest.fixture
def start_agent():
    started = []

    def start(agent, model, *options, **settings):
        known = {"HAP_AGENT_KEY": agent.key, "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "k"}
        script = [python(), ROOT / "examples/agent.py"]
        started.append(
            subprocess.Popen(
                [*script, "--model", "m", "--url", agent.url, *options],
                env=clean_environment(**known | settings),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def outcomes(process):
    out, err = process.communicate(timeout=90)
    assert process.returncode == 0, err
    return {subject.strip("'"): outcome for outcome, subject in map(str.split, out.splitlines())}


def test_the_agent_works_through_refusals_and_pending_replies(stack, start_agent):
    def script(message, chat):
        subject, is_first_try = message["subject"], len(chat) == 2
        if subject == "stubborn" or (subject == "mended" and is_first_try):
            return reply_to(message, "Hello.", to=["stranger@example.com"])
        if subject == "garbled" and is_first_try:
            return '{"to": ['
        return None if subject.startswith("skip") else reply_to(message, "Hello.")

    skipped = [f"skip{number}" for number in range(50)]  # so that the inbox has a second page
    stack.load(package(["plain", "mended", "stubborn", "garbled", "refund", *skipped]))
    with scripted_model(script) as model:
        ended = outcomes(start_agent(stack.agent(rules=RULES), model))

    assert ended == {
        "plain": "sent",
        "mended": "sent",
        "stubborn": "refused",
        "garbled": "sent",
        "refund": "pending",
        **dict.fromkeys(skipped, "left"),
    }
    assert [mail["subject"] for mail in stack.sent()] == ["Re: plain", "Re: mended", "Re: garbled"]
    assert len(stack.json("approvals", "list")) == 1
    first, _, second_try, *_ = model.requests
    assert (first["model"], first["authorization"]) == ("m", "Bearer k")
    assert "Answer questions about orders." in first["messages"][0]["content"]
    assert json.loads(second_try["messages"][-1]["content"])["code"] == "NOT_A_REPLY"


def test_with_wait_the_agent_learns_what_a_person_decided(stack, start_agent):
    stack.load(package(["refund1", "refund2"]))
    agent = stack.agent(rules=RULES)
    with scripted_model(lambda message, _: reply_to(message, "Yes.")) as model:
        process = start_agent(agent, model, "--wait", "60")
        for verdict in (["approve", "--yes"], ["reject"]):
            [waiting] = eventually(lambda: stack.json("approvals", "list"))
            decided = stack.run("approvals", *verdict, waiting["proposal_id"], "--as", agent.owner)
            assert decided.returncode == 0, decided.stderr
        assert outcomes(process) == {"refund1": "sent", "refund2": "rejected"}
    assert len(model.requests) == 2
    assert [mail["subject"] for mail in stack.sent()] == ["Re: refund1"]


def test_the_agent_works_the_example_inbox_until_nothing_is_open(new_stack, start_agent):
    def script(message, chat):
        id, turn = message["id"], sum(each["role"] == "assistant" for each in chat)
        if message["attachments"]:
            opening = "get_attachment", {"id": id, "attachment": message["attachments"][0]["id"]}
            note = {"id": id, "to": ["team@outdoor.example"], "note": "The tent is torn."}
            return [opening, ("hand_over", note)][turn]
        if message["subject"] == "Thank you":
            return "close_message", {"id": id, "reason": "A thank-you."}
        if message["in_reply_to"] and turn == 0:
            return "get_thread", {"id": id}
        return reply_to(message, "Hello.", to=[(message["reply_to"] or message["from"])["email"]])

    stack = new_stack()
    stack.start_simulator()
    gateway = stack.start_gateway("--example")
    key = eventually(lambda: re.search(r"Agent key +(hap_\S+)", gateway.stdout))[1]
    agent = Agent("helpdesk", key, f"{stack.url}/mcp")
    assert {each["kind"] for each in agent.call("list_messages").json} == {"person", "auto_reply"}
    with scripted_model(script) as model:
        out, err = start_agent(agent, model).communicate(timeout=90)

    ended = Counter(line.split()[0] for line in out.splitlines())
    assert ended == {"sent": 11, "pending": 1, "handed": 1, "closed": 1}, err
    assert agent.call("list_messages", unanswered=True).json == []
    assert '["luca@conti.example"]' in [mail["to_json"] for mail in stack.sent()]
    seen = json.dumps(model.requests)
    assert "data:image/png;base64," in seen and "from hut to hut" in seen


def test_a_wrong_setting_is_named_without_a_traceback(stack, start_agent):
    stack.load(package(["plain"]))
    agent = stack.agent()
    with scripted_model(lambda *_: None) as model:
        attempts = {
            "HAP_AGENT_KEY": start_agent(agent, model, HAP_AGENT_KEY="wrong"),
            "OPENAI_BASE_URL": start_agent(agent, model, OPENAI_BASE_URL=f"{model.url}/wrong"),
        }
        for setting, process in attempts.items():
            _, err = process.communicate(timeout=90)
            assert process.returncode == 1
            assert setting in err
            assert "Traceback" not in err
