"""The duplicate guard."""

import uuid

import pytest
from sqlalchemy import event, func, select, update

from gateway.store.calls import guards, records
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
        guards.drop_stale(tx, guards.stale(tx, 10))
        assert tx.execute(select(func.count()).select_from(guard_rows)).scalar() == 1
    assert agent.send(**same).hap["replayed"]


def test_a_clear_lets_a_trial_be_run_again(stack):
    agent, same = stack.agent(bounds={"setup_daily_max": 2}), mail()
    agent.send(**same)
    assert [agent.call("clear_simulation").hap["replayed"] for _ in range(2)] == [False, False]
    assert not agent.send(**same).hap["replayed"]
    assert len(stack.sent()) == 1


def test_clearing_a_trial_leaves_live_mail_guarded(desk):
    desk.give()
    live, trial = mail(), mail()
    for mode, arguments in (("live", live), ("simulation", trial)):
        desk.change_mailbox(mode=mode)
        desk.send(**arguments)
    with desk.database.write() as tx:
        last = records.from_row(tx.vault, tx.execute(select(calls).order_by("seq")).all()[-1])
        guards.free_settled(tx, "email", last.pin)
    assert not desk.send(**trial).hap["replayed"]
    desk.change_mailbox(mode="live")
    assert desk.send(**live).hap["replayed"]


@pytest.mark.parametrize(
    "again",
    [
        lambda desk: desk.send(body="The same.", idempotency_key=uuid.uuid4().hex),
        lambda desk: desk.send(in_reply_to="answered-once"),
        lambda desk: desk.send(in_reply_to="never-answered", to=["bo@other.example"]),
    ],
    ids=["with a new key", "a second reply", "a refused reply"],
)
def test_the_database_works_no_harder_for_a_call_that_was_made_often(desk, again):
    desk.give(rules={"second_reply": "refuse"})
    steps, work = [], []

    @event.listens_for(desk.database.engine, "checkout")
    def count_steps(connection, *_):
        connection.set_progress_handler(lambda: steps.append(1), 1)

    for _ in range(30):
        steps.clear()
        again(desk)
        work.append(len(steps))
    assert 0 < work[-1] < work[4] + 25
