"""The database as the rest of the gateway uses it: read freely, write in turns.

Every writer, in any process, takes the same lock. That is what makes counts, the duplicate guard
and revocation exact, alike on SQLite and Postgres. Group commit keeps it from being slow.
"""

import asyncio
import json
import secrets
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, TypeVar, cast

from sqlalchemy import Connection, CursorResult, Double, Engine, Executable, func, literal, select
from sqlalchemy.exc import DBAPIError, OperationalError

from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store.engines import describe_failure, migrate, open_engine, read_only
from gateway.store.tables.base import events, state
from gateway.store.vault import KEY_FILE, Vault, load_vault

T = TypeVar("T")
Clock = Callable[[], float]

RESTORE_EPOCHS = 1_000_000
"""A restore moves the epoch at least this far, beyond any that a process has cached."""

_POSTGRES_NOW = func.date_part("epoch", func.clock_timestamp()).cast(Double)
_APPEND_EVENT = events.insert()
In = TypeVar("In")
Out = TypeVar("Out")
_LARGEST_BATCH = 200


class Transaction:
    """One that writes holds the gateway's write lock from its start to its commit."""

    def __init__(
        self,
        connection: Connection,
        vault: Vault,
        now: float,
        epoch: int,
        held: bool,
        rights: dict[Hashable, Any],
    ) -> None:
        self.connection = connection
        self.vault = vault
        self.now = now
        """The database's clock, which all replicas share."""
        self.epoch = epoch
        self.held = held
        self._deferred: dict[Executable, list[Mapping[str, Any]]] = {}
        self._memo: dict[Hashable, Any] = {}
        self._rights = rights

    def execute(self, statement: Executable, values: Any = None) -> CursorResult[Any]:
        """Run a statement, after everything that was deferred."""
        self.flush()
        return self.connection.execute(statement, values)

    def defer(self, statement: Executable, values: Mapping[str, Any]) -> None:
        """Write later, in one round trip with all other uses of the same statement object."""
        self._deferred.setdefault(statement, []).append(values)

    def flush(self) -> None:
        deferred, self._deferred = self._deferred, {}
        for statement, rows in deferred.items():
            self.connection.execute(statement, rows)

    def memo(self, key: Hashable, load: Callable[[], T]) -> T:
        """Load once per transaction. Nobody else can write meanwhile."""
        if key not in self._memo:
            self._memo[key] = load()
        return cast(T, self._memo[key])

    def cached(self, key: Hashable, load: Callable[[], T]) -> T:
        """Load once per process and epoch: only for what changes with `rights_changed`."""
        if key not in self._rights:
            self._rights[key] = load()
        return cast(T, self._rights[key])

    def record(self, kind: str, **body: Any) -> None:
        """Append to the event log, so that the event exists exactly if the change does."""
        self.defer(_APPEND_EVENT, {"at": self.now, "kind": kind, "body": json.dumps(body)})

    def rights_changed(self) -> None:
        """Call after any change to users, agents, credentials, mandates or keys."""
        self.epoch += 1
        self._rights = {}  # this transaction's own, since it may yet be undone
        self.execute(state.update().values(epoch=self.epoch))


Reader = Connection | Transaction
"""Either of the two, for a function that only reads."""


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
        return await asyncio.to_thread(_within, self.write(), work)

    async def read_async(self, work: Callable[[Transaction], T]) -> T:
        """`work` in a view, off the event loop."""
        return await asyncio.to_thread(_within, self.view(), work)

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
    digits = f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(9)}"
    variant = "89ab"[secrets.randbits(2)]
    return f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-{variant}{digits[15:18]}-{digits[18:]}"


Step = Callable[[Transaction, Sequence[In]], Sequence[Out]]
"""Does one kind of work for many items, and gives a result for each, in order."""


class _Job(NamedTuple):
    step: Step[Any, Any]
    item: Any
    done: asyncio.Future[Any]
    writes: bool


class GroupCommit:
    """Calls that arrive together share one transaction, and so one wait for the disk."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[_Job] = []
        self._writer: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "group-commit")

    async def submit(self, step: Step[In, Out], item: In, *, writes: bool = True) -> Out:
        """The step's result, once it is on disk. A batch where none `writes` takes no lock."""
        done: asyncio.Future[Out] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Job(step, item, done, writes))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._drain())
        return await done

    async def _drain(self) -> None:
        while self._waiting:
            jobs, self._waiting = self._waiting[:_LARGEST_BATCH], self._waiting[_LARGEST_BATCH:]
            await self._commit(jobs)

    async def _commit(self, jobs: list[_Job]) -> None:
        loop = asyncio.get_running_loop()
        try:
            results = await loop.run_in_executor(self._thread, self._write, jobs)
        except Exception as error:
            outage = isinstance(error, OperationalError)
            if len(jobs) > 1 and not outage:
                for job in jobs:  # nothing was committed: let only the one at fault fail
                    await self._commit([job])
                return
            for job in jobs:
                if not job.done.cancelled():
                    job.done.set_exception(error)
        else:
            for job, result in results:
                if not job.done.cancelled():
                    job.done.set_result(result)

    def _write(self, jobs: list[_Job]) -> list[tuple[_Job, Any]]:
        by_step: dict[Step[Any, Any], list[_Job]] = {}
        for job in jobs:
            by_step.setdefault(job.step, []).append(job)
        results: list[tuple[_Job, Any]] = []
        opening = self._database.write if any(job.writes for job in jobs) else self._database.view
        with opening() as transaction:
            for step, group in by_step.items():
                results += zip(group, step(transaction, [job.item for job in group]), strict=True)
        return results
