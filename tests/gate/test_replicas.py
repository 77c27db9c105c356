"""Three gateways on one Postgres, racing."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.audit.books import export_of
from tests.conftest import free_port
from tests.processes import eventually
from tests.stack import mail


class Replicas:
    def __init__(self, stack):
        self.stack, self.ports = stack.start(), [stack.port, free_port(), free_port()]
        for port in self.ports[1:]:
            stack.start_gateway(port=port)

    def through(self, number, agent):
        return replace(agent, url=f"http://127.0.0.1:{self.ports[number % 3]}/mcp")

    def at_once(self, sends):
        """Each send is an agent and its arguments. Neighbours go to different replicas."""
        with ThreadPoolExecutor(len(sends)) as pool:
            started = [
                pool.submit(self.through(number, agent).send, **arguments)
                for number, (agent, arguments) in enumerate(sends)
            ]
        return [each.result() for each in started]

    def verified_log(self):
        log = export_of(self.stack)
        self.stack.json("audit", "verify", "audit.jsonl")
        return log


@pytest.fixture
def replicas(new_stack, postgres_url):
    return Replicas(new_stack(postgres_url))


def test_of_200_different_sends_at_once_each_of_two_owners_delivers_exactly_25(replicas):
    stack, bounds = replicas.stack, {"send_daily_max": 25}
    agents = [stack.agent(owner=owner, bounds=bounds) for owner in ("olga", "ali")]
    agents += [stack.add_agent(), stack.add_agent()]
    for owner, agent in zip(("olga", "ali"), agents[2:], strict=True):
        stack.give(owner, [agent.name], name="second", bounds=bounds)

    results = replicas.at_once([(agent, {}) for agent in agents * 50])

    refusals = [result.json["code"] for result in results if result.status != "ok"]
    assert refusals == ["CUMULATIVE_LIMIT_EXCEEDED"] * 150
    assert len(stack.sent()) == 50
    counts = {}
    for ticket in (entry["ticket"] for entry in replicas.verified_log() if "ticket" in entry):
        counts.setdefault(ticket["userId"], []).append(ticket["cumulativeState"]["daily"]["count"])
    assert list(counts.values()) == [list(range(1, 26))] * 2


def test_the_same_send_through_each_replica_at_once_goes_once(replicas):
    agent = replicas.stack.agent()
    mails = [mail() for _ in range(20)] + [mail(idempotency_key=str(n)) for n in range(20)]

    results = replicas.at_once([(agent, each) for each in mails for _ in range(3)])

    assert set(Counter(result.hap["ticket_id"] for result in results).values()) == {3}
    assert sorted(m["body"] for m in replicas.stack.sent()) == sorted(m["body"] for m in mails)


@pytest.mark.parametrize(("rule", "others"), [("refuse", "refused"), ("allow", "ok")])
def test_agents_of_three_owners_who_answer_one_message_at_once_see_each_other(
    replicas, rule, others
):
    stack = replicas.stack
    inbox = [message["id"] for message in stack.load().values()]
    agents = [stack.agent(rules={"second_reply": rule}) for _ in range(3)]

    results = replicas.at_once([(agent, {"in_reply_to": id}) for id in inbox for agent in agents])

    for first in range(0, len(results), 3):
        assert sorted(each.status for each in results[first : first + 3]) == ["ok", others, others]
    assert len(stack.sent()) == len(inbox) * (3 if rule == "allow" else 1)


def test_no_replica_issues_a_ticket_after_a_revocation(replicas):
    stack, results = replicas.stack, []
    agent = stack.agent(bounds={"send_daily_max": 10**6})

    def send_until_refused(number):
        while (result := replicas.through(number, agent).send()).status == "ok":
            results.append(result)
        return result.json["code"]

    with ThreadPoolExecutor(9) as pool:
        codes = pool.map(send_until_refused, range(9))
        try:
            eventually(lambda: len(results) > 30)
        finally:
            stack.json("mandate", "revoke", agent.mandate_id, "--as", agent.owner)
    assert set(codes) == {"MANDATE_REVOKED"}
    kinds = [entry["kind"] for entry in replicas.verified_log()]
    assert kinds[: kinds.index("mandate_revoked")].count("ticket") == kinds.count("ticket")
    assert kinds.count("ticket") == len(results) == len(stack.sent())
