"""Quick transactions on SQLite."""

import asyncio
import sqlite3
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import Executable
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

from gateway.store.database import Database, Unforeseen
from gateway.store.deadlines import LOCK_WAIT_SECONDS
from gateway.store.quick import STATE, Mode, QuickTransaction, T, Work, failure
from gateway.store.statements import Need, Question, Rows, compiled

_SQLITE = SQLiteDialect_pysqlite(paramstyle="pyformat")


def _for_sqlite(statement: Executable, names: tuple[str, ...]) -> str:
    return compiled(statement, names, _SQLITE, "?", f"?{len(names) + 1}").sql


class QuickSqlite:
    """A look-up costs no round trip, so it is made when it is asked. Only the commit waits."""

    def __init__(self, database: Database, mode: Mode) -> None:
        self._database, self._writes = database, mode != "read"
        self._thread = ThreadPoolExecutor(1, "commit")

    async def run(self, _: Collection[Need], work: Work[T]) -> T:
        with self._database.engine.connect() as connection:
            driver = connection.connection.driver_connection
            assert isinstance(driver, sqlite3.Connection)
            try:
                if not self._writes:
                    return self._work(driver, work)
                _begin_without_waiting(driver)
                connection.begin()
                result = self._work(driver, work)
            except sqlite3.Error as error:
                raise failure(error, sqlite3.Error) from error
            committed = self._thread.submit(connection.commit)
            try:
                await asyncio.wrap_future(committed)
            except asyncio.CancelledError:
                self._thread.submit(lambda: None).result()  # until it has let go of the connection
                raise
            return result

    def close(self) -> None:
        self._thread.shutdown()

    def _work(self, driver: sqlite3.Connection, work: Work[T]) -> T:
        ((epoch, held),) = driver.execute(_for_sqlite(STATE, ())).fetchall()
        assert self._database.clock
        now = self._database.clock()
        tx = self._database.transaction(QuickTransaction, None, epoch, bool(held), now)

        def answer(question: Question) -> Rows:
            lookup, values = question
            sql = _for_sqlite(lookup.query, lookup.parameters)
            return driver.execute(sql, (*values, int(now)) if lookup.timed else values).fetchall()

        tx.answer = answer
        result = work(tx)
        for statement, names, rows in tx.writes():
            if not self._writes:
                raise Unforeseen("a write")
            driver.executemany(_for_sqlite(statement, names), rows)
        return result


def _begin_without_waiting(driver: sqlite3.Connection) -> None:
    driver.execute("PRAGMA busy_timeout = 0")
    try:
        driver.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError:
        raise Unforeseen("another writer") from None
    finally:
        driver.execute(f"PRAGMA busy_timeout = {LOCK_WAIT_SECONDS * 1000}")
