"""A call's whole way, through real processes."""

import json
from concurrent.futures import ThreadPoolExecutor

from tests.processes import eventually
from tests.stack import mail


def test_a_reply_within_the_mandate_is_ticketed_and_lands_in_sent(stack_on_each_database):
    stack = stack_on_each_database
    stack.load()
    agent = stack.agent(scope=None, rules={"reply_only": True})
    message = agent.call("get_message", id=agent.call("list_messages").json[0]["id"]).json
    result = agent.send(to=[message["from"]["email"]], in_reply_to=message["id"])

    assert result.status == "ok"
    ticket = stack.json("tickets", "list")[-1]
    assert result.hap == {"ticket_id": ticket["id"], "replayed": False}
    assert ticket["executionContext"] == {"action_type": "send", "recipient_count": 1}
    assert "@" not in str({k: v for k, v in ticket.items() if k not in ("profileId", "limits")})
    assert [(m["id"], m["ticket_id"]) for m in stack.sent()] == [(result.json["id"], ticket["id"])]


def test_100_different_sends_at_once_deliver_exactly_the_daily_limit(stack_on_each_database):
    agent = stack_on_each_database.agent(bounds={"send_daily_max": 10})
    with ThreadPoolExecutor(100) as pool:
        results = list(pool.map(lambda _: agent.send(), range(100)))

    refusals = [result.json for result in results if result.status != "ok"]
    assert {(r["code"], r["field"]) for r in refusals} == {
        ("CUMULATIVE_LIMIT_EXCEEDED", "send_daily_max")
    }
    assert (len(refusals), len(stack_on_each_database.sent())) == (90, 10)


def test_50_identical_sends_at_once_deliver_one_and_all_get_its_answer(stack_on_each_database):
    agent, same = stack_on_each_database.agent(), mail()
    with ThreadPoolExecutor(50) as pool:
        results = list(pool.map(lambda _: agent.send(**same), range(50)))

    [sent] = stack_on_each_database.sent()
    assert {result.json["id"] for result in results} == {sent["id"]}
    assert sorted(result.hap["replayed"] for result in results) == [False] + [True] * 49


def test_an_approved_proposal_is_sent_once(stack_on_each_database):
    stack = stack_on_each_database
    agent, same = stack.agent(commitment_mode="review"), mail()
    proposal_id = agent.send(**same).json["proposal_id"]
    assert agent.send(**same).json["proposal_id"] == proposal_id

    stack.json("approvals", "approve", proposal_id, "--as", agent.owner, "--yes")

    assert agent.check(proposal_id).status == "ok"
    assert agent.send(**same).hap["replayed"]
    assert len(stack.sent()) == 1
    assert [ticket["proposalId"] for ticket in stack.json("tickets", "list")] == [proposal_id]


def test_each_refusal_names_its_code_and_field_and_is_recorded_without_a_ticket(stack):
    agent = stack.agent(bounds={"recipient_max": 2})
    refusals = [
        agent.send(cc=["bo@other.example"]),
        agent.send(cc=["bo@example.com", "cy@example.com"]),
        agent.send(to=[]),
        agent.send(body=" \n"),
        agent.send(bcc=["bo@other.example"]),
        agent.call("clear_simulation"),
        stack.add_agent().send(),
    ]
    assert [(each.json["code"], each.json["field"]) for each in refusals] == [
        ("BOUND_EXCEEDED", "allowed_domains"),
        ("BOUND_EXCEEDED", "recipient_max"),
        ("BOUND_EXCEEDED", "allowed_domains"),
        ("CONTENT_NOT_BINDABLE", "body"),
        ("INVALID_ARGUMENTS", "bcc"),
        ("CUMULATIVE_LIMIT_EXCEEDED", "setup_daily_max"),
        ("MANDATE_NOT_FOUND", "mandate"),
    ]
    assert all("Nothing was sent" in each.json["message"] for each in refusals)
    assert all(each.keys() == {"content", "isError"} for each in refusals)
    assert [call["state"] for call in stack.json("calls", "list")] == ["refused"] * 7
    assert stack.json("tickets", "list") == stack.sent() == []


def test_any_one_mandate_suffices_and_automatic_comes_before_review(stack):
    agent = stack.agent(commitment_mode="review", scope={"allowed_domains": "example.com,b.test"})
    stack.give("other", [agent.name], scope={"allowed_domains": "b.test"})
    statuses = [agent.send(to=[f"ana@{d}"]).status for d in ("b.test", "example.com", "c.test")]
    assert statuses == ["ok", "pending", "refused"]


def test_replacing_a_mandate_resets_no_count(stack):
    agent = stack.agent(bounds={"send_daily_max": 1})
    assert agent.send().status == "ok"
    stack.give(agent.owner, [agent.name], bounds={"send_daily_max": 2})
    assert [agent.send().status for _ in range(2)] == ["ok", "refused"]


def test_an_agent_sees_only_its_tools_and_nothing_of_the_simulation(stack):
    agent = stack.agent(bounds={"send_daily_max": 5})
    agent.send()
    tools, own = agent.tools(), agent.call("my_mandates").json
    own_tools = {"my_mandates", "check_approval", "withdraw_proposal"}
    assert set(tools) == {"list_messages", "get_message", "get_thread", "send_message"} | own_tools
    assert own["mandates"][0]["left"] == {"send_daily_max": 4}
    for word in ("simulat", "setup", "ticket_id", "example.com"):
        assert word not in str([tools, own]).lower()
    assert set(stack.add_agent().tools()) == own_tools
    assert "send_message" not in stack.agent(bounds={"send_daily_max": 0}).tools()
    assert "load_simulation" in stack.agent(bounds={"setup_daily_max": 1}).tools()


def test_pausing_replacing_the_key_and_revoking_take_effect_on_the_next_call(stack):
    agent, call = stack.agent(), {"name": "send_message", "arguments": mail()}
    assert agent.send().status == "ok"
    stack.json("agent", "pause", agent.name)
    assert agent.send().json["code"] == "AGENT_PAUSED"
    stack.json("agent", "resume", agent.name)
    new_key = stack.json("agent", "key", agent.name)["key"]
    assert agent.request("tools/call", call).status_code == 401
    agent.key = new_key
    assert agent.send().status == "ok"
    stack.json("agent", "revoke", agent.name)
    assert agent.request("tools/call", call).status_code == 401
    assert agent.request("tools/list", {}).status_code == 401
    assert stack.add_agent(agent.name).send().json["code"] == "MANDATE_NOT_FOUND"


def test_a_connector_that_is_down_costs_no_allowance_and_is_found_again(new_stack):
    stack = new_stack()
    stack.start_gateway()
    agent = stack.agent(bounds={"send_daily_max": 2})
    for _ in range(2):  # never reached, then lost
        said = agent.send().json
        assert (said["status"], said["code"]) == ("failed", "CONNECTOR_UNAVAILABLE")
        stack.start_simulator()
        eventually(lambda: agent.send().status == "ok")
        stack.simulator.kill()
        eventually(lambda: agent.call("list_messages").status == "failed")
    assert len(stack.json("tickets", "list")) == len(stack.sent()) == 2


def test_no_text_address_or_key_is_in_the_database_or_the_log(stack):
    agent = stack.agent()
    agent.send(to=["hidden.person@example.com"], body="A hidden sentence")
    agent.send(to=["hidden.stranger@other.example"])
    log = stack.gateway.stop().stderr
    stored = b"".join(path.read_bytes() for path in stack.settings.data_dir.glob("gateway.db*"))
    for secret in ("hidden.person", "hidden.stranger", "A hidden sentence", agent.key):
        assert secret not in log and secret.encode() not in stored
    logged = [json.loads(line).get("call_id") for line in log.splitlines()]
    assert {call["call_id"] for call in stack.json("calls", "list")} <= set(logged)
