"""Many statements to Postgres in one round trip, on the event loop, in libpq's pipeline mode."""

import asyncio
import hashlib
from collections.abc import Iterable, Sequence
from functools import cache
from time import monotonic
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import InvalidSqlStatementName, error_from_result
from sqlalchemy import Engine

from gateway.store.deadlines import ANSWER_SECONDS, SILENCE
from gateway.store.statements import Compiled, Rows


class Prepared(NamedTuple):
    name: bytes
    """From its text, so that it means the same on a connection that a pooler shares out."""
    sql: bytes
    formats: tuple[PyFormat, ...]


Request = tuple[Prepared, Sequence[Any]]


@cache
def prepared(statement: Compiled) -> Prepared:
    sql = statement.sql.encode()
    formats = tuple(PyFormat.BINARY if each else PyFormat.TEXT for each in statement.binary)
    return Prepared(f"hap_{hashlib.sha256(sql).hexdigest()[:24]}".encode(), sql, formats)


class Pipeline:
    """One connection, for one task at a time. Making it blocks. Errors are psycopg's."""

    def __init__(self, engine: Engine) -> None:
        self.opened_at = monotonic()
        self._lent = engine.pool.recreate().connect()  # a new one, as the pool's may be stale
        connection = self._lent.driver_connection
        assert isinstance(connection, psycopg.Connection)
        self._lent.detach()
        self._connection, self._wire = connection, connection.pgconn
        self._values = Transformer(connection)
        self._known: set[bytes] = set()
        self._wire.enter_pipeline_mode()

    @property
    def closed(self) -> bool:
        return self._connection.closed

    @property
    def in_transaction(self) -> bool:
        return not self.closed and self._wire.transaction_status != pq.TransactionStatus.IDLE

    def close(self) -> None:
        self._connection.close()
        if self._lent.is_valid:
            self._lent.invalidate()

    async def run(self, requests: Iterable[Request | bytes]) -> list[Rows]:
        """The rows of each statement that gives rows. The first error skips the rest.

        Bytes are a statement that is not worth preparing, such as COMMIT.
        """
        try:
            for request in requests:
                self._send(request)
            self._wire.pipeline_sync()
            async with asyncio.timeout(ANSWER_SECONDS):
                results = await self._results()
        except TimeoutError:
            self.close()
            raise psycopg.OperationalError(SILENCE) from None
        except BaseException:
            self.close()  # which undoes the transaction
            raise
        answers: list[Rows] = []
        for result in results:
            if result.status == pq.ExecStatus.TUPLES_OK:
                self._values.set_pgresult(result)
                answers.append(self._values.load_rows(0, result.ntuples, tuple))
            elif result.status == pq.ExecStatus.FATAL_ERROR:
                self._known.clear()  # they were skipped, or a pooler gave another connection
                raise error_from_result(result)
        return answers

    def _send(self, request: Request | bytes) -> None:
        wire = self._wire
        if isinstance(request, bytes):
            wire.send_query_params(request, None)
            return
        (name, sql, formats), values = request
        if name not in self._known:
            wire.send_close_prepared(name)  # behind a pooler, another client may have made it
            wire.send_prepare(name, sql)
            self._known.add(name)
        sent = self._values.dump_sequence(values, formats)
        wire.send_query_prepared(name, sent, self._values.formats)

    async def _results(self) -> list[pq.abc.PGresult]:
        """All up to the end of the pipeline."""
        wire, loop = self._wire, asyncio.get_running_loop()
        socket, ready = wire.socket, asyncio.Event()
        results: list[pq.abc.PGresult] = []
        try:
            while True:
                # Afresh each time: after a socket's error, uvloop calls once and stops watching.
                loop.add_reader(socket, ready.set)
                if wire.flush():
                    loop.add_writer(socket, ready.set)
                await ready.wait()
                ready.clear()
                loop.remove_reader(socket)
                loop.remove_writer(socket)
                wire.consume_input()
                while not wire.is_busy():
                    if (result := wire.get_result()) is None:
                        if wire.status == pq.ConnStatus.BAD:
                            raise psycopg.OperationalError(wire.get_error_message())
                    elif result.status == pq.ExecStatus.PIPELINE_SYNC:
                        return results
                    else:
                        results.append(result)
        finally:
            loop.remove_reader(socket)
            loop.remove_writer(socket)


def was_not_prepared(error: BaseException) -> bool:
    """Behind a pooler this happens a few times. The same requests will then work."""
    return isinstance(error, InvalidSqlStatementName)
