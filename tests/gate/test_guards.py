"""The duplicate guard."""

from sqlalchemy import func, select, update

from gateway.gate import guards
from gateway.store.tables.calls import calls
from gateway.store.tables.calls import guards as guard_rows
from tests.stack import mail


def test_a_new_key_repeats_a_send_and_an_old_key_with_other_arguments_is_refused(stack):
    agent, same = stack.agent(), mail()
    replayed = [
        agent.send(**same, **key).hap["replayed"]
        for key in ({}, {}, {"idempotency_key": "a"}, {"idempotency_key": "a"}, {})
    ]
    assert replayed == [False, True, False, True, True]
    assert agent.send(idempotency_key="a").json["code"] == "IDEMPOTENCY_MISMATCH"
    assert not stack.agent().send(**same).hap["replayed"]
    assert len(stack.sent()) == 3


def test_a_twin_gets_the_first_answer_at_the_limit_and_after_a_revocation_and_a_restart(stack):
    agent, same = stack.agent(bounds={"send_daily_max": 1}), mail()
    first = agent.send(**same)
    stack.json("mandate", "revoke", agent.mandate_id, "--as", agent.owner)
    stack.gateway.kill()
    stack.start_gateway()
    assert agent.send(**same)["content"] == first["content"]
    assert agent.send().json["code"] == "MANDATE_REVOKED"


def test_refusals_and_failures_are_not_remembered(stack):
    agent, outside = stack.agent(), mail(to=["bo@other.example"])
    assert agent.send(**outside).status == "refused"
    stack.give(agent.owner, [agent.name], scope={"allowed_domains": "other.example"})
    assert agent.send(**outside).status == "ok"

    failures = [agent.send(**outside, in_reply_to="no-such-message") for _ in range(2)]
    assert [each.status for each in failures] == ["error", "error"]
    assert failures[0].hap["ticket_id"] != failures[1].hap["ticket_id"]


def test_the_guard_lapses_after_a_day_and_is_then_dropped(stack_on_each_database):
    stack = stack_on_each_database
    agent, same = stack.agent(), mail()
    agent.send(**same)
    for seconds, replayed in ((86_000, True), (500, False)):
        with stack.database.write() as tx:
            tx.execute(update(calls).values(settled_at=calls.c.settled_at - seconds))
        assert agent.send(**same).hap["replayed"] is replayed
    with stack.database.write() as tx:
        guards.drop_lapsed(tx, guards.lapsed(tx, 10))
        assert tx.execute(select(func.count()).select_from(guard_rows)).scalar() == 1
    assert agent.send(**same).hap["replayed"]


def test_a_clear_lets_a_trial_be_run_again(stack):
    agent, same = stack.agent(bounds={"setup_daily_max": 2}), mail()
    agent.send(**same)
    assert [agent.call("clear_simulation").hap["replayed"] for _ in range(2)] == [False, False]
    assert not agent.send(**same).hap["replayed"]
    assert len(stack.sent()) == 1
