import asyncio
import json

import pytest
from sqlalchemy import func, select

from gateway.authority.tickets import read_bucket
from gateway.hap.windows import DAY, Totals
from gateway.store.calls import records
from gateway.store.calls.call import Call, Outcome, Request, State
from gateway.store.calls.retention import Retention
from gateway.store.tables.authority import reads
from gateway.store.tables.calls import calls
from tests.audit.books import Books, export_of
from tests.processes import eventually
from tests.stack import mail


@pytest.fixture
def books(tmp_path, database_url):
    books = Books(tmp_path, database_url)
    yield books
    books.database.close()


def with_text(database):
    kept = calls.c.sealed_request.is_not(None) | calls.c.sealed_outcome.is_not(None)
    with database.read() as connection:
        return set(connection.scalars(select(calls.c.id).where(kept)))


def test_text_is_erased_a_period_after_its_call_was_settled_and_never_while_it_is_open(books):
    retention, text = Retention(books.database, 7), Request({"body": "text"})
    with books.database.write() as tx:
        for n in range(600):
            done = {"state": State.EXECUTED, "settled_at": tx.now, "outcome": Outcome("text")}
            records.add(tx, Call(str(n), tx.now, "agent", "tool", request=text, **done))
        slow = records.add(tx, Call("slow", tx.now, "a", "t", state=State.PENDING, request=text))

    def left_after(days, retention=retention):
        books.now += days * DAY
        asyncio.run(retention.run())
        return with_text(books.database)

    assert len(left_after(6.9)) == 601
    assert len(left_after(0.2, Retention(books.database, None))) == 601
    assert left_after(0) == {"slow"}
    with books.database.write() as tx:
        records.save_transition(tx, slow, State.REJECTED)
    assert left_after(6.9) == {"slow"}
    assert left_after(0.2) == set()


def test_pruning_reads_changes_no_window_s_usage(books):
    def usage(added=0):
        with books.database.write() as tx:
            buckets = [read_bucket(tx, user, "profile", "bound") for user in ("ana", "bo")]
            for bucket in buckets * added:
                bucket.add(Totals(1))
            return [bucket.usage for bucket in buckets]

    for days, count in ((0, 600), (20, 3), (20, 2)):
        books.now += days * DAY
        before = usage(count)

    asyncio.run(Retention(books.database, 1).run())

    assert usage() == before
    with books.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(reads)) == 2 * (1 + 3 + 2)


def test_a_server_erases_text_and_the_guard_and_the_evidence_stay(new_stack):
    stack, same = new_stack(HAP_RETENTION_DAYS=0.5 / DAY).start(), mail()
    agent = stack.agent()
    first = agent.send(**same)

    eventually(lambda: not with_text(stack.database))

    assert stack.json("calls", "list")[0]["arguments"] is None
    assert same["body"] not in json.dumps(export_of(stack, "--with-content"))
    assert stack.json("audit", "verify", "audit.jsonl")["tickets"] == 1
    assert agent.send(**same).hap == first.hap | {"replayed": True}
    assert len(stack.sent()) == 1
