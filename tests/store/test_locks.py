"""Writers that run side by side on Postgres: who waits for whom, and what the database refuses."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select, text
from sqlalchemy.exc import IntegrityError

from gateway.audit.sealing import seal, sealed_up_to
from gateway.authority.tickets import bucket_name, read_bucket
from gateway.hap.windows import Totals
from gateway.identity.users import add_user
from gateway.store.calls import history, records
from gateway.store.calls.call import Call, State, with_state
from gateway.store.calls.guards import Fingerprint, Guards
from gateway.store.database import Unforeseen, new_id
from gateway.store.locks import DISORDER_SECONDS
from gateway.store.tables.base import events
from tests.approvals.desk import refusal
from tests.processes import eventually

WAITING_FOR_A_LOCK = text(
    "SELECT count(*) FROM pg_stat_activity"
    " WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


@pytest.fixture
def desk(postgres_url, new_desk):
    return new_desk(postgres_url)


@pytest.fixture
def aside(desk):
    """Starts work in a thread, and returns when that waits for a lock."""
    with ThreadPoolExecutor(1) as pool:

        def start(work, *arguments, **options):
            running = pool.submit(work, *arguments, **options)
            eventually(lambda: running.done() or someone_waits(desk))
            assert not running.done(), running.result()
            return running

        yield start


def someone_waits(desk):
    with desk.database.read() as connection:
        return connection.scalar(WAITING_FOR_A_LOCK)


def sends_of(desk, owner):
    return bucket_name(desk.users[owner].id, "hap-gateway/email@0.7", "send")


def refused_call(tx):
    return records.add(tx, with_state(Call(new_id(), tx.now, "bot", "t"), State.REFUSED, tx.now))


def test_a_send_that_waits_for_its_bucket_holds_up_no_send_of_another_owner(desk):
    for agent, owner in (("bot", "olga"), ("other", "ali")):
        desk.give([agent], owner)
    desk.send(body="first")

    async def race():
        with desk.database.write(locks=[sends_of(desk, "olga")]):
            held_up = asyncio.create_task(desk.sending(body="olga's"))
            await asyncio.to_thread(eventually, lambda: someone_waits(desk))
            await desk.sending("other", body="ali's")
            assert not held_up.done()
        await held_up

    desk.run(race())
    assert desk.mailbox.bodies == ["first", "ali's", "olga's"]


def test_a_revocation_waits_for_the_sends_that_are_being_decided(desk, aside):
    mandate_id = desk.give()
    with desk.database.write(locks=[sends_of(desk, "ali")]):
        revoking = aside(desk.revoke, mandate_id)
    revoking.result()


def test_a_send_that_was_planned_before_a_revocation_is_refused_after_it(desk, aside):
    mandate_id = desk.give()
    desk.send()
    with desk.database.write() as tx:
        desk.revoke(mandate_id, tx)
        sending = aside(desk.send)
    assert sending.result().json["code"] == "MANDATE_REVOKED"
    assert len(desk.mailbox.sent) == 1


@pytest.mark.parametrize(
    "write",
    [
        lambda tx: add_user(tx, "new"),
        lambda tx: read_bucket(tx, "user", "profile", "bound").add(Totals(1)),
        lambda tx: Guards(tx, ()).claim_answer("a message", "call"),
    ],
    ids=["a change of rights", "a count", "an answer"],
)
def test_a_writer_cannot_do_what_needs_a_lock_that_it_lacks(desk, write):
    with pytest.raises(Unforeseen), desk.database.write(locks=["another"]) as tx:
        write(tx)


def test_of_two_writers_that_claim_one_digest_the_database_refuses_the_second(desk):
    same = Fingerprint("digest")
    with pytest.raises(IntegrityError), desk.database.write(locks=()) as slow:
        seen = Guards(slow, [same])
        with desk.database.write(locks=()) as quick:
            Guards(quick, [same]).hold(same, "quick")
        seen.hold(same, "slow")


def test_a_call_that_has_moved_since_it_was_read_cannot_be_moved(database_url, new_desk):
    desk = new_desk(database_url)
    desk.give(commitment_mode="review")
    as_it_was = desk.seen(desk.propose()).call
    desk.reject(as_it_was.id)
    with pytest.raises(IntegrityError), desk.database.write() as tx:
        records.save_transition(tx, as_it_was, State.APPROVED)
    assert refusal(desk.approve, as_it_was.id).code == "ALREADY_DECIDED"


@pytest.mark.parametrize("commits", [True, False])
def test_the_seal_waits_for_an_earlier_event_that_is_not_committed_yet(desk, aside, commits):
    with desk.database.write(locks=()) as slow:
        slow.record("slow")
        slow.flush()
        with desk.database.write(locks=()) as quick:
            quick.record("quick")
        sealing = aside(seal, desk.database)
        if not commits:
            slow.connection.rollback()
    sealing.result()

    with desk.database.read() as connection:
        last, count = connection.execute(select(func.max(events.c.seq), func.count())).one()
        sealed, head = sealed_up_to(connection)
    assert (sealed, head.n) == (last, count) and count == last - (not commits)


@pytest.mark.parametrize("commits", [True, False])
def test_progress_passes_an_uncommitted_call_only_once_it_is_there_or_given_up(desk, commits):
    def reached():
        with desk.database.view() as tx:
            return history.progress(tx, history.Progress(0, 0)).call

    with desk.database.write(locks=()) as slow:
        refused_call(slow)
        slow.flush()
        with desk.database.write(locks=()) as quick:
            refused_call(quick)
        assert reached() == 0
        if not commits:
            slow.connection.rollback()
    assert reached() == (2 if commits else 0)
    desk.now += DISORDER_SECONDS + 1
    assert reached() == 2
