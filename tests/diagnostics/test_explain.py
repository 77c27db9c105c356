import json

import pytest
from sqlalchemy import func, select

from gateway.store.tables import metadata
from tests.stack import Stack, mail


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("explain")).start()
    stack.inbox = stack.load()
    yield stack
    stack.close()


def explained(stack, agent, arguments, tool="send_message"):
    return stack.json("explain", "--agent", agent.name, tool, json.dumps(arguments))


def rows(stack):
    tables = [metadata.tables[name] for name in ("calls", "tickets", "reads", "guards", "events")]
    with stack.database.read() as connection:
        return [connection.scalar(select(func.count()).select_from(table)) for table in tables]


def test_it_says_what_the_gateway_then_does_and_changes_nothing(office):
    rules = {"reply_only": True, "ask_if": ["refund"]}
    agent = office.agent(scope=None, rules=rules, bounds={"send_daily_max": 1})
    ana = {"to": ["ana.ruiz@ruiz.example"], "in_reply_to": office.inbox["order-status"]["id"]}
    reply, proposal = mail(**ana), mail(**ana, body="A refund.")
    for arguments, decision, status in [
        (mail(**ana, cc=["x@stranger.example"]), "refuse", "refused"),
        (mail(bcc=["x@stranger.example"]), "refuse", "refused"),
        (proposal, "review", "pending"),
        (reply, "allow", "ok"),
        (mail(**ana), "refuse", "refused"),
        (reply, "allow", "ok"),
        (proposal, "review", "pending"),
    ]:
        before, said = rows(office), explained(office, agent, arguments)
        assert rows(office) == before
        result = agent.send(**arguments)
        assert (said["decision"], result.status) == (decision, status)
        if decision == "refuse":
            last = said["checks"][-1]
            assert (last["code"], last["name"]) == (result.json["code"], result.json["field"])
    assert said["repeat_of"] == result.json["proposal_id"]


def test_it_shows_the_values_compared_under_each_mandate(office):
    agent = office.agent()
    office.give(agent.owner, [agent.name], name="tiny", bounds={"recipient_max": 0})
    arguments = json.dumps(mail(to=["bo@other.example"]))

    text = office.run("explain", "--agent", agent.name, "send_message", "-", input=arguments).stdout

    assert text.startswith("refuse: The call would be refused. Mandate: support.")
    assert "'other.example' is outside" in text and "Allowed: example.com." in text
    assert "Under tiny alone: refuse" in text and "recipient_count is 1, but recipient_max" in text


def test_a_pause_and_a_misspelt_tool_are_reasons_and_broken_json_is_an_error(office):
    agent = office.agent()
    office.json("agent", "pause", agent.name)

    assert explained(office, agent, {}, "list_messages")["checks"][-1]["code"] == "AGENT_PAUSED"
    assert "'send_message'?" in explained(office, agent, {}, "send_mesage")["checks"][0]["detail"]
    ran = office.run("explain", "--agent", agent.name, "send_message", "{to: 1}")
    assert ran.returncode == 1 and ran.stderr.startswith("ARGS_JSON: It is no JSON")
