"""The database as the rest of the gateway uses it: read freely, and write under locks.

`Database.write` keeps every other writer out, unless it is told which locks are enough.
docs/architecture.md says why that makes counts, the duplicate guard and revocation exact.
"""

import asyncio
import json
import os
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, cast

from sqlalchemy import Connection, CursorResult, Double, Engine, Executable, func, literal, select
from sqlalchemy.exc import DBAPIError

from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store.engines import describe_failure, migrate, open_engine, read_only
from gateway.store.locks import ALONE, take_locks
from gateway.store.statements import SECOND, Question, Rows
from gateway.store.tables.base import events, state
from gateway.store.vault import KEY_FILE, Vault, load_vault

T = TypeVar("T")
Clock = Callable[[], float]

RESTORE_EPOCHS = 1_000_000
"""A restore moves the epoch at least this far, beyond any that a process has cached."""

POSTGRES_NOW = func.date_part("epoch", func.clock_timestamp()).cast(Double)
_APPEND_EVENT = events.insert().inline()


class Unforeseen(Exception):
    """Work needs a query or a lock that its transaction was not opened with."""


class Transaction:
    """One that writes holds its locks from its start to its commit."""

    def __init__(
        self,
        connection: Connection | None,
        vault: Vault,
        now: float,
        epoch: int,
        held: bool,
        rights: dict[Hashable, Any],
    ) -> None:
        self._connection = connection
        self.vault = vault
        self.now = now
        """The database's clock, which all replicas share."""
        self.epoch = epoch
        self.held = held
        self.locks: set[str] | None = ALONE
        """The locks that it holds beside other writers, unless it is `ALONE`."""
        self._deferred: dict[Executable, list[Mapping[str, Any]]] = {}
        self._memo: dict[Hashable, Any] = {}
        self._rights = rights

    @property
    def connection(self) -> Connection:
        if self._connection is None:
            raise Unforeseen("a query")
        return self._connection

    def execute(self, statement: Executable, values: Any = None) -> CursorResult[Any]:
        """Run a statement, after everything that was deferred."""
        self.flush()
        return self.connection.execute(statement, values)

    def look_up(self, question: Question) -> Rows:
        """Like `execute`, but a quick transaction can do it too. See `deferred`."""
        lookup, values = question
        named = dict(zip(lookup.parameters, values, strict=True))
        return self.execute(lookup.query, named | {SECOND.key: int(self.now)}).all()

    def defer(self, statement: Executable, values: Mapping[str, Any]) -> None:
        """Write later, in one round trip with all other uses of the same statement object."""
        self._deferred.setdefault(statement, []).append(values)

    def deferred(self, statement: Executable) -> Sequence[Mapping[str, Any]]:
        """The rows that are not written yet, and so were not seen by the last look-up."""
        return self._deferred.get(statement, ())

    def flush(self) -> None:
        connection, deferred, self._deferred = self.connection, self._deferred, {}
        for statement, rows in deferred.items():
            connection.execute(statement, rows)

    def require(self, lock: str | None) -> None:
        """Before a write that is exact only under this lock, or only `ALONE`."""
        if self.locks is not ALONE and lock not in self.locks:
            raise Unforeseen("a lock")

    def memo(self, key: Hashable, load: Callable[[], T]) -> T:
        """Load once per transaction."""
        if key not in self._memo:
            self._memo[key] = load()
        return cast(T, self._memo[key])

    def cached(self, key: Hashable, load: Callable[[], T]) -> T:
        """Load once per process and epoch: only for what changes with `rights_changed`."""
        if key not in self._rights:
            self._rights[key] = load()
        found: T = self._rights[key]
        return found

    def record(self, kind: str, **body: Any) -> None:
        """Append to the event log, so that the event exists exactly if the change does."""
        self.defer(_APPEND_EVENT, {"at": self.now, "kind": kind, "body": json.dumps(body)})

    def rights_changed(self) -> None:
        """Call after any change to users, agents, credentials, mandates or keys."""
        self.require(ALONE)
        self.epoch += 1
        self._rights = {}  # this transaction's own, since it may yet be undone
        self.execute(state.update().values(epoch=self.epoch))


Kind = TypeVar("Kind", bound=Transaction)
Reader = Connection | Transaction
"""Either of the two, for a function that only reads."""


class Database:
    def __init__(self, engine: Engine, vault: Vault, clock: Clock | None = None) -> None:
        self.engine = engine
        self._reading = read_only(engine)
        self.vault = vault
        self.is_sqlite = engine.dialect.name == "sqlite"
        self.clock = clock or (time.time if self.is_sqlite else None)
        """None where the database has one."""
        now = literal(0) if self.clock else POSTGRES_NOW
        self._state = select(state.c.epoch, state.c.held, now)
        self._latest = Transaction(None, vault, 0, -1, False, {})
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
            transaction = self._begin(connection, writes=False)
            if patient and not self.is_sqlite:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield transaction
            transaction.flush()  # so that a deferred write fails too, and does not just vanish

    @contextmanager
    def write(self, locks: Collection[str] | None = ALONE) -> Iterator[Transaction]:
        """Commits on leaving; an exception undoes everything. Never wait for a network inside.

        Given a list of `locks`, even an empty one, it waits only for writers that hold one of
        them or that write `ALONE`.
        """
        with self.engine.connect() as connection:
            transaction = self._begin(connection, writes=True, locks=locks)
            yield transaction
            transaction.flush()
            connection.commit()

    async def write_async(
        self, work: Callable[[Transaction], T], locks: Collection[str] | None = ALONE
    ) -> T:
        """`work` in a write transaction of its own, off the event loop."""
        return await asyncio.to_thread(_within, self.write(locks), work)

    async def read_async(self, work: Callable[[Transaction], T]) -> T:
        """`work` in a view, off the event loop."""
        return await asyncio.to_thread(_within, self.view(), work)

    def last_cached(self, key: Hashable) -> Any:
        """What a transaction cached, if it did. It may be stale: confirm it before acting."""
        return self._rights[1].get(key)

    def remembered(self) -> Transaction:
        """The latest time and rights that this process saw, for planning. It can run no query."""
        return self._latest

    def transaction(
        self, kind: type[Kind], connection: Connection | None, epoch: int, held: bool, now: float
    ) -> Kind:
        """For one that has begun, and has read the state."""
        rights = self._rights
        if rights[0] != epoch:
            self._rights = rights = epoch, {}
        self._latest = Transaction(None, self.vault, now, epoch, held, rights[1])
        return kind(connection, self.vault, now, epoch, held, rights[1])

    def close(self) -> None:
        self._reading.dispose()
        self.engine.dispose()

    def _begin(
        self,
        connection: Connection,
        *,
        writes: bool,
        locks: Collection[str] | None = None,
        retry: bool = True,
    ) -> Transaction:
        try:
            if writes:
                take_locks(connection, locks)
            epoch, held, now = connection.execute(self._state).one()
        except DBAPIError as error:
            if not (retry and error.connection_invalidated):
                raise
            connection.rollback()  # a pooled connection from before a database restart
            return self._begin(connection, writes=writes, locks=locks, retry=False)
        now = self.clock() if self.clock else now
        tx = self.transaction(Transaction, connection, epoch, held, now)
        tx.locks = ALONE if locks is ALONE else set(locks)
        return tx


def _within(opening: AbstractContextManager[Transaction], work: Callable[[Transaction], T]) -> T:
    with opening as transaction:
        return work(transaction)


def open_database(settings: Settings, clock: Clock | None = None) -> Database:
    """Connect, bring the tables up to date, and make sure that the data key is the right one."""
    engine = open_engine(settings)
    try:
        with migrate(engine) as connection:
            fingerprint = connection.scalar(select(state.c.key_fingerprint))
            vault = load_vault(settings, may_create=fingerprint is None)
            if fingerprint is None:
                first = {"id": 1, "epoch": 0, "held": False, "key_fingerprint": vault.fingerprint}
                connection.execute(state.insert(), first)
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


def new_id() -> str:
    """A version 7 UUID. It starts with the time, so an index of millions grows at one end."""
    digits = f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"
    variant = "89ab"[int(digits[30], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-{variant}{digits[15:18]}-{digits[18:30]}"
