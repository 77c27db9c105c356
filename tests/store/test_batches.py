"""Calls in quick transactions: what they cost the database, and that they stay exact."""

import asyncio
from collections import Counter
from contextlib import ExitStack, closing

import psycopg
import pytest
from prometheus_client import REGISTRY

from gateway.authority.keys import open_storage
from gateway.gate.planning import LARGE_BYTES
from tests.detours import pgbouncer, relay
from tests.stack import mail

README_RULES = {"reply_only": True, "second_reply": "ask", "ask_if": ["refund"]}


@pytest.fixture
def desk_behind(postgres_url, new_desk):
    with ExitStack() as exits:

        def make(detour, *options):
            way = exits.enter_context(detour(postgres_url, *options))
            return exits.enter_context(closing(new_desk(way.to(postgres_url)))), way

        yield make


def careful_batches():
    return REGISTRY.get_sample_value("hap_careful_batches_total")


def at_once(desk, mails):
    async def send_all():
        return await asyncio.gather(*(desk.sending(**each) for each in mails))

    return desk.run(send_all())


def replies(desk, ids, **more):
    for id in ids:
        desk.mailbox.receive(id, "ana@example.com", desk.now)
    return [mail(in_reply_to=id, **more) for id in ids]


def a_desks_day(desk):
    """Every ordinary kind of call, with what each has to give."""
    [first, second, third] = replies(desk, ["m1", "m2", "m3"])
    for arguments, status in [
        (first, "ok"),
        (first, "ok"),
        (first | {"body": "Another answer."}, "pending"),
        (second | {"body": "Your refund"}, "pending"),
        (third | {"to": ["bo@example.com"]}, "refused"),
        (third | {"subject": 7}, "refused"),
        (third | {"request_review": "Please look."}, "pending"),
        (*replies(desk, ["m4"], idempotency_key="key"), "ok"),
        (*replies(desk, ["m5"], body="long " * LARGE_BYTES), "ok"),
        (*replies(desk, ["m6"]), "refused"),
    ]:
        assert desk.send(**arguments).status == status
    assert desk.call("get_message", {"id": "m1"}).status == "ok"
    assert len(desk.mailbox.sent) == len(desk.tickets()) == 3
    desk.verified()


def test_no_ordinary_call_needs_the_slow_way(database_url, new_desk):
    desk = new_desk(database_url)
    desk.give(rules=README_RULES, bounds={"send_daily_max": 3, "read_daily_max": 5})
    before = careful_batches()
    a_desks_day(desk)
    assert careful_batches() == before


def test_a_call_that_was_planned_under_older_rights_goes_by_the_new_ones(database_url, new_desk):
    desk = new_desk(database_url)
    desk.give()
    assert desk.send(in_reply_to="m1").status == "ok"
    with closing(open_storage(desk.settings, lambda: desk.now)) as as_another_process:
        desk.database, own = as_another_process, desk.database
        desk.give(rules={"second_reply": "refuse"})
        desk.database = own
    before = careful_batches()
    assert desk.send(in_reply_to="m1").json["code"] == "ALREADY_ANSWERED"
    assert careful_batches() > before


def test_calls_work_behind_a_pooler_that_gives_each_transaction_another_connection(desk_behind):
    desk, _ = desk_behind(pgbouncer, 4)
    desk.give(rules=README_RULES, bounds={"send_daily_max": 3, "read_daily_max": 5})
    with ExitStack() as several:
        for _ in range(4):
            several.enter_context(desk.database.view())
    a_desks_day(desk)


@pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")
def test_no_call_fails_because_postgres_ended_its_connections_earlier(postgres_url, new_desk):
    desk = new_desk(postgres_url)
    desk.give(rules=README_RULES)
    for id in ("m1", "m2", "m3"):
        assert [result.status for result in at_once(desk, replies(desk, [id]))] == ["ok"]
        with ExitStack() as several:
            for _ in range(5):
                several.enter_context(desk.database.view())
        with psycopg.connect(postgres_url) as admin:
            admin.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid != pg_backend_pid()"
            )


def test_a_send_takes_four_round_trips_and_a_reply_five(desk_behind):
    desk, way = desk_behind(relay, 0)

    def round_trips(*mails):
        before = way.round_trips
        assert {result.status for result in at_once(desk, mails)} == {"ok"}
        return way.round_trips - before

    desk.give()
    desk.send()
    assert round_trips(mail()) == 4
    desk.give(rules=README_RULES)
    at_once(desk, replies(desk, ["first"]))
    assert round_trips(*replies(desk, ["second"])) == 5


def test_a_whole_batch_is_admitted_in_two_round_trips(desk_behind):
    desk, way = desk_behind(relay, 0)
    desk.give(commitment_mode="review")
    desk.propose()

    def round_trips():
        before, mails = way.round_trips, [mail() for _ in range(12)]
        assert {result.status for result in at_once(desk, mails)} == {"pending"}
        return way.round_trips - before

    # On a busy machine some calls can miss the batch, and make one of their own.
    assert min(round_trips() for _ in range(4)) == 2


def test_calls_in_one_batch_see_each_other(database_url, new_desk):
    desk = new_desk(database_url, max_open_proposals=2)
    desk.give(rules={"second_reply": "ask"}, bounds={"send_daily_max": 3})
    desk.send(to=["eve@stranger.example"])  # once the rights are loaded, calls keep their order
    results = at_once(desk, [same := mail(in_reply_to="m0"), same, *replies(desk, "111123")])

    told = [r.json["code"] if r.status == "refused" else r.status for r in results[2:]]
    assert told == [
        *("ok", "pending", "pending", "TOO_MANY_PROPOSALS"),
        *("ok", "CUMULATIVE_LIMIT_EXCEEDED"),
    ]
    assert set(Counter(desk.mailbox.bodies).values()) == {1} and len(desk.mailbox.sent) == 3
