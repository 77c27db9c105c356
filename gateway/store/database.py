"""The database as the rest of the gateway uses it: read freely, and write under locks.

`Database.write` keeps every other writer out, unless it is told which locks are enough.
docs/design/architecture.md says why that makes counts, the duplicate guard and revocation exact.
"""

import asyncio
import json
import os
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar, cast

from sqlalchemy import (
    Connection,
    CursorResult,
    Double,
    Engine,
    Executable,
    event,
    exc,
    func,
    literal,
    select,
)
from sqlalchemy.exc import DBAPIError

from gateway.errors import Code, Refusal
from gateway.hap.windows import Window
from gateway.settings import Settings
from gateway.store.clock import NO_STEP, Step, StepWatch
from gateway.store.deadlines import ANSWER_SECONDS
from gateway.store.engines import (
    READ_ONLY,
    describe_failure,
    is_up_to_date,
    migrate,
    open_engine,
    read_only,
)
from gateway.store.locks import ALONE, take_locks
from gateway.store.statements import SECOND, Question, Rows
from gateway.store.tables.base import events, state
from gateway.store.vault import KEY_FILE, Vault, load_vault

T = TypeVar("T")
Clock = Callable[[], float]

RESTORE_EPOCHS = 1_000_000
"""A restore moves the epoch at least this far, beyond any that a process has cached."""

POSTGRES_NOW = func.date_part("epoch", func.clock_timestamp()).cast(Double)
_IS_STANDBY = func.pg_is_in_recovery().op("OR")(
    func.current_setting("default_transaction_read_only") == "on"
)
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
        self.step = NO_STEP
        """How that clock has stepped of late. The four members below allow for that."""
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

    @property
    def latest(self) -> float:
        """The time, or what it would be if the clock had not been set back."""
        return self.now - min(self.step.lead, 0)

    @property
    def earliest(self) -> float:
        """The time, or what it would be if the clock had not jumped ahead."""
        return self.now - max(self.step.lead, 0)

    def ago(self, seconds: float) -> float:
        """What is dated before this is at least that old, even if the clock has jumped ahead."""
        return self.step.ago(self.now, seconds)

    def start_of(self, window: Window) -> int:
        return self.step.start_of(window, int(self.now))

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
        """Call after any change of who may do what, and of the messages left to people."""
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
        standby = literal(False) if self.is_sqlite else _IS_STANDBY
        self._state = select(state.c.epoch, state.c.held, now, standby)
        self.steps = None if clock else StepWatch()
        """None where a program has given its own clock, whose steps are meant."""
        self.doubted_at = 0.0
        """Connections that were opened before this are not used again."""
        if not self.is_sqlite:
            self._replace_doubted_connections()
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
        return await asyncio.to_thread(_within, self.write(locks), work, time.monotonic())

    async def read_async(self, work: Callable[[Transaction], T]) -> T:
        """`work` in a view, off the event loop."""
        return await asyncio.to_thread(_within, self.view(), work, time.monotonic())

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
        tx = kind(connection, self.vault, now, epoch, held, rights[1])
        latest = Transaction(None, self.vault, now, epoch, held, rights[1])
        tx.step = latest.step = self.steps.see(now) if self.steps else NO_STEP
        self._latest = latest
        return tx

    def reconnect(self) -> None:
        """What has happened to one connection has most likely happened to all.

        The next server may lack the last commits, and so use an epoch again for other rights.
        """
        self.doubted_at = time.monotonic()
        self._rights = -1, {}

    def close(self) -> None:
        self._reading.dispose()
        self.engine.dispose()

    def _replace_doubted_connections(self) -> None:
        @event.listens_for(self.engine, "checkout")
        def check(_: Any, record: Any, __: Any) -> None:
            if record.info.setdefault("opened_at", time.monotonic()) < self.doubted_at:
                raise exc.DisconnectionError

        @event.listens_for(self.engine, "handle_error")
        def notice(context: Any) -> None:
            if context.is_disconnect:
                self.reconnect()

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
            epoch, held, now, is_standby = connection.execute(self._state).one()
            if is_standby:  # as after a failover: another server may take writes now
                self.reconnect()
            if is_standby and writes:
                connection.invalidate()
                cause = Exception(READ_ONLY)
                raise exc.OperationalError(None, None, cause, connection_invalidated=True)
        except DBAPIError as error:
            if not (retry and error.connection_invalidated):
                raise
            connection.rollback()  # a pooled connection from before a database restart
            return self._begin(connection, writes=writes, locks=locks, retry=False)
        now = self.clock() if self.clock else now
        tx = self.transaction(Transaction, connection, epoch, held, now)
        tx.locks = ALONE if locks is ALONE else set(locks)
        return tx


def _within(
    opening: AbstractContextManager[Transaction], work: Callable[[Transaction], T], asked_at: float
) -> T:
    if time.monotonic() - asked_at > ANSWER_SECONDS:  # or an outage's backlog would outlast it
        raise exc.TimeoutError("every thread was waiting for the database")
    with opening as transaction:
        return work(transaction)


def stored_step(reader: Reader) -> Step:
    return Step(*json.loads(reader.execute(select(state.c.clock_step)).scalar() or "[]"))


def open_database(settings: Settings, clock: Clock | None = None) -> Database:
    """Connect, bring the tables up to date, and make sure that the data key is the right one.

    A database that is ready is only read, so that it opens on a full disk or a standby too.
    """
    engine, its_key = open_engine(settings), select(state.c.key_fingerprint)
    try:
        with engine.connect() as connection:
            fingerprint = connection.scalar(its_key) if is_up_to_date(connection) else None
            step = stored_step(connection) if fingerprint else NO_STEP
        if fingerprint is None:
            with migrate(engine) as connection:
                if (fingerprint := connection.scalar(its_key)) is None:
                    fingerprint = load_vault(settings, may_create=True).fingerprint
                    first = {"id": 1, "epoch": 0, "held": False, "key_fingerprint": fingerprint}
                    connection.execute(state.insert(), first)
    except DBAPIError as error:
        where = "DATABASE_URL" if settings.database_url else "HAP_DATA_DIR"
        message = f"Cannot use the database ({describe_failure(error)}). Check {where}."
        raise Refusal(Code.GATEWAY_UNAVAILABLE, message, where) from None
    vault = load_vault(settings, may_create=False)
    if fingerprint != vault.fingerprint:
        raise Refusal(
            Code.GATEWAY_UNAVAILABLE,
            f"The database was encrypted with another key. Give this process the same {KEY_FILE} "
            "in HAP_DATA_DIR, or the same HAP_DATA_KEY, as the one that made it.",
        )
    database = Database(engine, vault, clock)
    if database.steps:
        database.steps.adopt(step)
    return database


def new_id() -> str:
    """A version 7 UUID. It starts with the time, so an index of millions grows at one end."""
    digits = f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"
    variant = "89ab"[int(digits[30], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-{variant}{digits[15:18]}-{digits[18:30]}"
