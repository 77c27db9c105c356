"""The store, on both databases."""

import asyncio
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from cryptography.exceptions import InvalidTag
from sqlalchemy import select, text, update
from sqlalchemy.exc import DBAPIError, IntegrityError

from gateway.authority.keys import open_storage
from gateway.authority.tickets import read_bucket
from gateway.errors import Refusal
from gateway.hap.windows import DAY, Totals, Window
from gateway.identity.users import add_user, all_users
from gateway.settings import Settings
from gateway.store.batches import GroupCommit
from gateway.store.engines import open_engine, upgrade
from gateway.store.tables import metadata
from gateway.store.tables.base import events, state
from gateway.store.tables.calls import guards


@pytest.fixture
def settings(database_url, tmp_path):
    return Settings(data_dir=tmp_path, database_url=database_url)


@pytest.fixture
def database(settings):
    with closing(open_storage(settings)) as database:
        yield database


def test_the_migrations_make_the_tables_that_the_code_describes(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_commits_are_synchronous(database):
    asked = "PRAGMA synchronous" if database.is_sqlite else "SHOW synchronous_commit"
    with database.write() as tx:
        assert tx.execute(text(asked)).scalar() in (2, "on")


def test_a_read_cannot_write(database):
    held = update(state).values(held=True)
    for opened in (database.read, database.view):
        with pytest.raises(DBAPIError, match=r"read.?only"), opened() as reader:
            reader.execute(held)
    with pytest.raises(DBAPIError, match=r"read.?only"), database.view() as tx:
        tx.record("deferred")
    with database.write() as tx:
        assert not tx.held
        tx.execute(held)


def test_a_database_from_a_newer_version_is_refused(database, settings):
    with database.write() as tx:
        tx.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Refusal, match="newer"):
        open_storage(settings)


def test_replicas_that_start_at_once_migrate_once_and_share_one_key(database_url, new_stack):
    stack = new_stack(database_url)
    with stack.database.write() as tx:
        metadata.drop_all(tx.connection)
        tx.execute(text("DROP TABLE alembic_version"))
    started = [stack.spawn("hap-gateway", "user", "add", f"user{n}") for n in range(4)]
    assert [process.wait().stderr for process in started] == [""] * 4
    assert len(stack.json("keys", "list")) == 1


def test_what_an_undone_transaction_saw_is_not_remembered(database):
    with pytest.raises(ZeroDivisionError), database.write() as tx:
        add_user(tx, "undone")
        assert len(all_users(tx)) / 0
    with database.write() as tx:
        add_user(tx, "kept")
    with database.view() as tx:
        assert [user.name for user in all_users(tx).values()] == ["kept"]


def test_one_bad_item_does_not_fail_its_batch(database):
    def step(tx, items):
        for item in items:
            tx.record("tested", share=1 / item)
        return items

    async def submit():
        commits = GroupCommit(database)
        return await asyncio.gather(
            *(commits.submit(step, n) for n in (1, 0, 2)), return_exceptions=True
        )

    first, failure, last = asyncio.run(submit())
    assert (first, type(failure), last) == (1, ZeroDivisionError, 2)
    with database.read() as connection:
        assert len(connection.execute(select(events).where(events.c.kind == "tested")).all()) == 2


def test_a_window_rolls_and_a_clock_that_is_set_back_frees_nothing(settings):
    start = 1_800_000_000
    now, seen = start, []
    with closing(open_storage(settings, lambda: now)) as database:
        for offset in (0, 10, 5, DAY, DAY + 1, DAY + 11):
            now = start + offset
            with database.write() as tx:
                bucket = read_bucket(tx, "user", "profile", "bound")
                seen.append((bucket.now - start, bucket.usage[Window.DAILY].count))
                bucket.add(Totals(1))
    assert seen == [(0, 0), (10, 1), (10, 2), (DAY, 3), (DAY + 1, 3), (DAY + 11, 2)]


def test_a_sealed_value_opens_only_in_its_own_place(database):
    sealed = database.vault.encrypt({"body": "Hello"}, "one row")
    assert database.vault.decrypt(sealed, "one row") == {"body": "Hello"}
    with pytest.raises(InvalidTag):
        database.vault.decrypt(sealed, "another row")


def test_the_upgrade_numbers_a_digests_guards_in_the_order_of_their_calls(settings):
    call = "INSERT INTO calls (seq, id, at, agent_id, tool, state) VALUES ({}, '{}', 0, '', '', '')"
    as_released = text("INSERT INTO guards (digest, call_id) VALUES (:digest, :id)")
    engine = open_engine(settings)
    with engine.begin() as connection:
        upgrade(connection, "0001")
        for seq, (id, digest) in enumerate([("c", "same"), ("b", "other"), ("a", "same")], 1):
            connection.execute(text(call.format(seq, id)))
            connection.execute(as_released, {"digest": digest, "id": id})
    engine.dispose()

    with closing(open_storage(settings)) as database:
        with database.read() as connection:
            found = connection.execute(select(guards).order_by("digest", "turn")).all()
        assert found == [("other", "b", 1), ("same", "c", 1), ("same", "a", 2)]
        with pytest.raises(IntegrityError), database.write() as tx:
            tx.execute(as_released, {"digest": "from a process that was not upgraded", "id": "d"})
