"""Transactions, off the event loop. Jobs that arrive together share one durable commit."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from email_connector import engines, schema
from email_connector.engines import Engine, Sqlite, Transaction
from email_connector.errors import SetupError, TryLater, Uncertain
from email_connector.settings import Settings

T = TypeVar("T")
Job = Callable[[Transaction], T | Exception]
"""It may be run again after a rollback. An exception that it returns is raised after the commit."""

_LARGEST_REBUILT = 500_000_000
"""Bytes. Rebuilding a larger file would hold up sends for too long."""

log = logging.getLogger(__name__)


class Unavailable(TryLater):
    def __init__(self, cause: Exception) -> None:
        super().__init__("The mailbox's database is unavailable. Nothing was done; try later.")
        self.cause = cause


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._reader = _Lane(engine, engine.begin_read)
        self._writer = _Lane(engine, engine.begin_write)
        try:
            self.identity = self._writer.run_now(schema.prepare)
        except BaseException:
            self.close()
            raise

    @classmethod
    def open(cls, settings: Settings, *, create: bool) -> "Database":
        engine = engines.choose(settings)
        try:
            if engine.exists():
                if create:
                    engine.back_up()
            elif not create:
                raise SetupError(
                    f"There is no mailbox database at {engine.name}. Set HAP_DATA_DIR or "
                    "DATABASE_URL as they are set for the running connector, or start it once."
                )
            elif not settings.database_url:
                settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            return cls(engine)
        except (Unavailable, Uncertain, OSError, engine.error) as error:
            reason = _one_line(error.cause if isinstance(error, Unavailable) else error)
            raise SetupError(f"The database at {engine.name} cannot be opened: {reason}") from None

    async def read(self, job: Job[T]) -> T:
        return await self._reader.run(job)

    async def write(self, job: Job[T]) -> T:
        """Raises Unavailable if nothing was written, and Uncertain if the commit's end is lost."""
        return await self._writer.run(job)

    def read_now(self, job: Job[T]) -> T:
        return self._reader.run_now(job)

    def write_now(self, job: Job[T]) -> T:
        return self._writer.run_now(job)

    def wipe_remains(self, *, thoroughly: bool = False) -> bool:
        """Clear SQLite's log of what was deleted. It blocks, and gives whether it succeeded.

        SQLite overwrites what it deletes, but may have left a copy when it once moved a row.
        `thoroughly` rebuilds the file, which drops those too, and makes the daily backup afresh.
        """
        if not isinstance(engine := self.engine, Sqlite):
            return True
        try:
            if thoroughly:
                engine.drop_backup()
            with closing(engine.connect()) as connection:
                if thoroughly and Path(engine.name).stat().st_size <= _LARGEST_REBUILT:
                    connection.execute("VACUUM")
                connection.execute("PRAGMA busy_timeout = 3000")  # writers wait while this does
                is_held = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()["busy"]
            if thoroughly:
                engine.back_up()
        except (OSError, engine.error) as error:
            log.error("Deleted text may remain in the database's files: %s", _one_line(error))
            return False
        return not is_held

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class _Lane:
    """One connection, on one thread."""

    def __init__(self, engine: Engine, begin: str) -> None:
        self._engine = engine
        self._begin = begin
        self._thread = ThreadPoolExecutor(1)
        self._connection: Any = None
        self._began_at = 0.0
        self._waiting: list[tuple[Job[Any], asyncio.Future[Any]]] = []
        self._draining: asyncio.Task[None] | None = None

    async def run(self, job: Job[T]) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((job, future))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        try:
            return await future
        except Unavailable as failure:
            log.error("The database is unavailable: %s", _one_line(failure.cause))
            raise

    def run_now(self, job: Job[T]) -> T:
        (outcome,) = self._thread.submit(self._transact, [job]).result()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def close(self) -> None:
        self._thread.submit(self._disconnect)
        self._thread.shutdown()

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            batch, self._waiting = self._waiting, []
            jobs = [job for job, _ in batch]
            outcomes = await loop.run_in_executor(self._thread, self._transact, jobs)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if future.done():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    def _transact(self, jobs: list[Job[Any]]) -> list[Any]:
        """Each job's value, or the exception that stands for it."""
        try:
            transaction = self._start()
        except (OSError, self._engine.error) as error:
            self._disconnect()
            return [Unavailable(error) for _ in jobs]
        try:
            outcomes = [job(transaction) for job in jobs]
        except Exception as error:
            self._disconnect()
            if len(jobs) > 1:  # one job's fault must not fail the others
                return [self._transact([job])[0] for job in jobs]
            return [Unavailable(error) if isinstance(error, self._engine.error) else error]
        try:
            transaction.run("COMMIT")
        except self._engine.error as error:
            self._disconnect()
            log.error("A commit was not confirmed: %s", _one_line(error))
            return [Uncertain("The mailbox's database did not confirm this call.") for _ in jobs]
        return outcomes

    def _start(self) -> Transaction:
        was_idle, self._began_at = monotonic() - self._began_at > 1, monotonic()
        if self._connection is not None:
            with suppress(self._engine.error):  # the server may have restarted since the last job
                if was_idle:
                    self._engine.ping(self._connection)
                self._connection.execute(self._begin)
                if not self._engine.is_left_behind(self._connection):
                    return Transaction(self._engine, self._connection)
            self._disconnect()
        self._connection = self._engine.connect()
        self._connection.execute(self._begin)
        return Transaction(self._engine, self._connection)

    def _disconnect(self) -> None:
        if self._connection is not None:
            # Closing alone would keep SQLite's lock for as long as a cursor lives.
            with suppress(self._engine.error):
                self._connection.rollback()
            self._connection.close()
            self._connection = None


def _one_line(error: Exception) -> str:
    """Later lines of a database's message can hold the values that were being written."""
    return " ".join(str(error).partition("\n")[0].split())
