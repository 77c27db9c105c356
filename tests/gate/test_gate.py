"""A call's whole way, through real processes."""

from concurrent.futures import ThreadPoolExecutor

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
