"""A clock that steps lets no limit be exceeded, and stops no mail once it is right."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from email_connector.tickets import Issuers, authentic
from gateway.approvals.views import lapsed_ids
from gateway.authority import keys
from gateway.gate.timekeeping import Timekeeper, accept_clock
from gateway.hap.windows import DAY, Window
from gateway.store.clock import BACKWARD_SECONDS, NO_STEP, SMALLEST_STEP, StepWatch
from tests.audit.books import export_of
from tests.machine import MachineClock, PostgresClock
from tests.processes import eventually
from tests.stack import mail

LIMIT = "CUMULATIVE_LIMIT_EXCEEDED"


@pytest.fixture
def desk(database_url, new_desk):
    """Its `now` is the clock. `desk.passes(seconds)` is time that really goes by."""
    desk, really = new_desk(database_url), [0.0]
    desk.database.steps = StepWatch(lambda: really[0])

    def passes(seconds):
        really[0] += seconds
        desk.now += seconds

    def restart():
        desk.database.steps = StepWatch(lambda: really[0])
        desk.run(Timekeeper(desk.database, 6).tick())
        desk.run(desk.worker.drop_stale_guards())

    desk.passes, desk.restart = passes, restart
    desk.give(bounds={"send_daily_max": 3}, ttl="90d")
    return desk


def codes(desk, sends):
    results = [desk.send() for _ in range(sends)]
    return [each.status if each.status == "ok" else each.json["code"] for each in results]


@pytest.mark.parametrize("step", [2 * DAY, -2 * DAY])
def test_sends_on_either_side_of_a_step_count_together_for_a_real_day(desk, step):
    assert desk.send(**(first := mail())).status == "ok"
    desk.now += step
    assert desk.send(**first).hap["replayed"]
    assert codes(desk, 1) == ["ok"]
    desk.now -= step
    assert codes(desk, 2) == ["ok", LIMIT]
    assert desk.tickets()[-1]["timestamp"] == int(desk.now)
    desk.passes(DAY - 1)
    assert codes(desk, 1) == [LIMIT]
    desk.verified()


def test_a_clock_that_stays_ahead_frees_the_limit_after_a_real_day(desk):
    assert codes(desk, 3) == ["ok"] * 3
    desk.now += 2 * DAY
    assert codes(desk, 1) == [LIMIT]
    desk.passes(DAY + 1)
    assert codes(desk, 4) == ["ok", "ok", "ok", LIMIT]
    desk.verified()


def test_a_ticket_from_a_clock_that_was_far_ahead_does_not_count_for_that_long(desk):
    desk.now += 60 * DAY
    assert codes(desk, 3) == ["ok"] * 3
    desk.now -= 60 * DAY
    keeper = Timekeeper(desk.database, 6)
    for _ in range(2):
        desk.run(keeper.redate())
        assert codes(desk, 1) == [LIMIT]
        desk.passes(BACKWARD_SECONDS)
    desk.passes(DAY)
    assert codes(desk, 4) == ["ok", "ok", "ok", LIMIT]
    desk.verified()


def test_after_a_start_with_a_fast_clock_mail_goes_and_none_twice_once_it_is_right(desk):
    desk.send(**(first := mail()))
    desk.now += 100 * DAY
    desk.restart()
    assert codes(desk, 1) == ["MANDATE_EXPIRED"]
    desk.now -= 100 * DAY
    assert desk.send(**first).hap["replayed"]
    assert codes(desk, 3) == ["ok", "ok", LIMIT]


def test_accepting_a_clock_that_was_slow_for_hours_frees_no_limit_and_no_guard(desk):
    keeper, last = Timekeeper(desk.database, 6), mail()
    codes(desk, 2)
    desk.now -= 2 * DAY
    for _ in range(3):
        desk.run(keeper.tick())
        desk.run(keeper.redate())
        desk.passes(BACKWARD_SECONDS)
    desk.send(**last)
    desk.now += 2 * DAY
    desk.run(keeper.tick())
    with desk.database.write() as tx:
        accept_clock(tx)
    desk.run(keeper.tick())
    assert desk.send(**last).hap["replayed"] and codes(desk, 1) == [LIMIT]


def test_a_small_step_does_not_bring_back_an_old_one(desk):
    desk.now += 2 * DAY
    codes(desk, 3)
    desk.passes(DAY + 100)
    desk.now += 90
    assert codes(desk, 4) == ["ok", "ok", "ok", LIMIT]
    desk.verified()


def test_a_step_ahead_expires_no_proposal(desk):
    proposal = desk.propose(request_review="Please look.")
    desk.work(after=10 * DAY)
    desk.work(after=-10 * DAY)
    assert desk.state(proposal) == "pending"


def test_a_proposal_that_a_slow_clock_cut_short_heads_the_list_of_the_never_sent(desk):
    desk.give(commitment_mode="review", approval_timeout=60)
    earlier = desk.propose()
    desk.passes(61)
    desk.work()
    desk.passes(1)
    desk.now -= 2 * DAY
    cut_short = desk.propose()
    desk.now += 2 * DAY
    desk.work()
    with desk.database.view() as tx:
        assert lapsed_ids(tx) == [cut_short, earlier]


def test_a_clock_that_is_set_back_revives_no_mandate(desk):
    desk.passes(91 * DAY)
    assert codes(desk, 1) == ["MANDATE_EXPIRED"]
    desk.now -= 30 * DAY
    assert codes(desk, 1) == ["MANDATE_EXPIRED"]


@pytest.mark.parametrize("step", [2 * DAY, -2 * DAY])
def test_a_key_that_is_retired_during_a_step_vouches_for_its_tickets_and_for_no_later_one(
    desk, step
):
    desk.send()
    desk.now += step
    with desk.database.write() as tx:
        keys.rotate(tx, desk.settings.issuers_file)
    desk.now -= step
    keeper = Timekeeper(desk.database, 6)
    for _ in range(2):
        desk.run(keeper.redate())
    with desk.database.write() as tx:
        keys.publish(tx, desk.settings.issuers_file)

    [ticket], trusted = desk.tickets(), Issuers(f"@{desk.settings.issuers_file}")
    assert authentic(ticket, trusted) and not trusted.was_in_use(ticket["issuer"], desk.now + 1)


@given(st.lists(st.tuples(st.integers(0, 900), st.sampled_from([0, 600, DAY, 40 * DAY]))))
def test_whatever_the_clock_skips_the_days_window_holds_all_of_a_real_day(moments):
    """Each moment is the real time since the last, and a further step forward."""
    really, clock, dated = 0, 1_800_000_000, []
    watch = StepWatch(lambda: really)
    watch.see(clock)
    for passed, step in moments:
        really, clock = really + passed, clock + passed + step
        start = watch.see(clock).start_of(Window.DAILY, clock)
        assert all(at >= start for real, at in dated if real >= really - DAY)
        dated.append((really, clock))


def test_a_slow_answer_is_no_step():
    watch = StepWatch(lambda: 0)
    assert [watch.see(now) for now in (0, SMALLEST_STEP - 1, 0)] == [NO_STEP] * 3


def test_real_processes_send_again_once_the_clock_is_right_also_after_a_restart(
    database_url, new_stack, tmp_path
):
    clock = PostgresClock(database_url) if database_url else MachineClock(tmp_path / "clock")
    stack = new_stack(database_url)
    stack.start_simulator()  # whose clock stays right
    stack.env |= getattr(clock, "environment", {})
    stack.start_gateway()
    agent = stack.agent(bounds={"send_daily_max": 3})

    def said_of_the_clock():
        found = json.loads(stack.run("doctor", "--json").stdout)
        return " ".join(each["message"] for each in found if each["subject"] == "clock")

    assert (agent.send().status, said_of_the_clock()) == ("ok", "")
    clock.set_ahead(2 * DAY)
    assert "not fresh" in str(agent.send())
    eventually(lambda: "stepped forward" in said_of_the_clock())
    stack.gateway.stop()
    clock.set_ahead(0)
    stack.start_gateway()

    assert agent.send().status == "ok"
    assert agent.send().json["code"] == LIMIT
    assert "clock accept" in said_of_the_clock()
    assert "Nothing was changed" in stack.run("clock", "accept", input="no\n").stderr
    stack.json("clock", "accept", "--yes")
    assert (said_of_the_clock(), agent.send().json["code"]) == ("", LIMIT)
    kinds = {entry["kind"] for entry in export_of(stack)}
    assert {"clock_stepped", "clock_accepted", "count_redated"} <= kinds
    stack.json("audit", "verify", "audit.jsonl")
