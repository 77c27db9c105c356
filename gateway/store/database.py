"""The database as the rest of the gateway uses it: read freely, write in turns.

Every writer, in any process, takes the same lock. That is what makes counts, the duplicate guard
and revocation exact, alike on SQLite and Postgres. Group commit keeps it from being slow.
"""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy import Connection, Double, Engine, cast, func, insert, literal, select
from sqlalchemy.exc import DBAPIError

from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store.engines import describe_failure, open_engine, read_only
from gateway.store.schema import migrate
from gateway.store.tables.base import state
from gateway.store.transactions import Transaction
from gateway.store.vault import KEY_FILE, Vault, load_vault

T = TypeVar("T")
Clock = Callable[[], float]

RESTORE_EPOCHS = 1_000_000
"""A restore moves the epoch at least this far, beyond any that a process has cached."""

_POSTGRES_NOW = cast(func.date_part("epoch", func.clock_timestamp()), Double)


class Database:
    def __init__(self, engine: Engine, vault: Vault, clock: Clock | None = None) -> None:
        self.engine = engine
        self._reading = read_only(engine)
        self.vault = vault
        self.is_sqlite = engine.dialect.name == "sqlite"
        self._clock = clock or (time.time if self.is_sqlite else None)
        row, now = select(state.c.epoch, state.c.held), literal(0) if self._clock else _POSTGRES_NOW
        self._state = row.add_columns(now)
        # In a subquery, or Postgres would read its clock first and wait for the lock afterwards.
        self._lock = select(row.with_for_update().subquery(), now)
        self._rights: tuple[int, dict[Hashable, Any]] = -1, {}

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection that takes no lock and cannot write. It always sees the latest commit."""
        with self._reading.connect() as connection:
            yield connection

    @contextmanager
    def view(self, *, patient: bool = False) -> Iterator[Transaction]:
        """Like `read`, for functions that also need the time, the data key or the cache.

        A `patient` view may stand idle for long, as when its output waits in a pager.
        """
        with self._reading.connect() as connection:
            transaction = self._begin(connection, lock=False)
            if patient and not self.is_sqlite:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield transaction
            transaction.flush()  # so that a deferred write fails too, and does not just vanish

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Commits on leaving; an exception undoes everything. Never wait for a network inside."""
        with self.engine.connect() as connection:
            transaction = self._begin(connection, lock=True)
            yield transaction
            transaction.flush()
            connection.commit()

    async def write_async(self, work: Callable[[Transaction], T]) -> T:
        """`work` in a write transaction of its own, off the event loop."""

        def run() -> T:
            with self.write() as transaction:
                return work(transaction)

        return await asyncio.to_thread(run)

    async def read_async(self, work: Callable[[Transaction], T]) -> T:
        """`work` in a view, off the event loop."""

        def run() -> T:
            with self.view() as transaction:
                return work(transaction)

        return await asyncio.to_thread(run)

    def last_cached(self, key: Hashable) -> Any:
        """What a transaction cached, if it did. It may be stale: confirm it before acting."""
        return self._rights[1].get(key)

    def close(self) -> None:
        self._reading.dispose()
        self.engine.dispose()

    def _begin(self, connection: Connection, *, lock: bool, retry: bool = True) -> Transaction:
        try:
            if lock and self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            epoch, held, now = connection.execute(self._lock if lock else self._state).one()
        except DBAPIError as error:
            if not (retry and error.connection_invalidated):
                raise
            connection.rollback()  # a pooled connection from before a database restart
            return self._begin(connection, lock=lock, retry=False)
        rights = self._rights
        if rights[0] != epoch:
            self._rights = rights = epoch, {}
        now = self._clock() if self._clock else now
        return Transaction(connection, self.vault, now, epoch, held, rights[1])


def open_database(settings: Settings, clock: Clock | None = None) -> Database:
    """Connect, bring the tables up to date, and make sure that the data key is the right one."""
    engine = open_engine(settings)
    try:
        with migrate(engine) as connection:
            fingerprint = connection.scalar(select(state.c.key_fingerprint))
            vault = load_vault(settings, may_create=fingerprint is None)
            if fingerprint is None:
                first = {"id": 1, "epoch": 0, "held": False, "key_fingerprint": vault.fingerprint}
                connection.execute(insert(state), first)
    except DBAPIError as error:
        where = "DATABASE_URL" if settings.database_url else "HAP_DATA_DIR"
        message = f"Cannot use the database ({describe_failure(error)}). Check {where}."
        raise Refusal(Code.GATEWAY_UNAVAILABLE, message, where) from None
    if fingerprint not in (None, vault.fingerprint):
        raise Refusal(
            Code.GATEWAY_UNAVAILABLE,
            f"The database was encrypted with another key. Give this process the same {KEY_FILE} "
            "in HAP_DATA_DIR, or the same HAP_DATA_KEY, as the one that made it.",
        )
    return Database(engine, vault, clock)
