"""Quick transactions on Postgres."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import psycopg
from sqlalchemy import Double, Executable, Text, bindparam, func, select
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from gateway.store import locks
from gateway.store.database import POSTGRES_NOW, Database, Unforeseen
from gateway.store.pipelines import Pipeline, Request, prepared, was_not_prepared
from gateway.store.quick import STATE, Mode, QuickTransaction, T, Work, failure
from gateway.store.statements import Need, Question, Rows, compiled

_STALE_FAILS_WITHIN_SECONDS = 1
"""A connection that died while idle fails at once. A slower failure is an outage: no second try."""
_POSTGRES = PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]
_SECOND = "floor(current_setting('hap.now')::float8)::bigint"
_NOW = func.coalesce(bindparam("now", type_=Double), POSTGRES_NOW)
_STATE_AND_TIME = STATE.add_columns(func.set_config("hap.now", _NOW.cast(Text), True))
# A plan is kept for the connection's life, so it must not depend on how full a table was then.
_STEADY_PLANS = (
    func.set_config("plan_cache_mode", "force_generic_plan", True),
    func.set_config("enable_seqscan", "off", True),
    func.set_config("jit", "off", True),
)
_TO_READ = select(*_STEADY_PLANS, func.set_config("transaction_read_only", "on", True))
_TO_WRITE = locks.SHARED.add_columns(*_STEADY_PLANS)


def _request(statement: Executable, names: tuple[str, ...] = (), *values: Any) -> Request:
    return prepared(compiled(statement, names, _POSTGRES, "$", _SECOND)), values


class QuickPostgres:
    """It keeps a connection of its own, made when it is first needed."""

    def __init__(self, database: Database, mode: Mode) -> None:
        self._database, self._mode = database, mode
        self._pipeline: Pipeline | None = None

    async def run(self, needs: Collection[Need], work: Work[T]) -> T:
        try:
            try:
                return await self._attempt(needs, work)
            except psycopg.Error as error:
                if not was_not_prepared(error):
                    raise
            return await self._attempt(needs, work)
        except psycopg.Error as error:
            if self._pipeline and self._pipeline.closed:
                self._database.reconnect()
            raise failure(error, psycopg.Error) from error

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.close()
            self._pipeline = None

    async def _attempt(self, needs: Collection[Need], work: Work[T]) -> T:
        try:
            tx = await self._begin(needs)
            result = work(tx)
            writes = [
                _request(statement, names, *row)
                for statement, names, rows in tx.writes()
                for row in rows
            ]
            if self._mode != "read":
                assert self._pipeline
                await self._pipeline.run([*writes, b"COMMIT"])
            elif writes:
                raise Unforeseen("a write")
            return result
        except Exception:
            if self._pipeline and self._pipeline.in_transaction:
                with suppress(psycopg.Error):
                    await self._pipeline.run([b"ROLLBACK"])
            raise

    async def _begin(self, needs: Collection[Need]) -> QuickTransaction:
        names = {need for need in needs if isinstance(need, str)}
        questions = [need for need in dict.fromkeys(needs) if not isinstance(need, str)]
        requests: list[Request | bytes] = [_request(_TO_READ)]
        if self._mode != "read":
            requests = [b"BEGIN ISOLATION LEVEL READ COMMITTED", _request(_TO_WRITE)]
        if names:
            taking = locks.TRY_EACH if self._mode == "try" else locks.WAIT_FOR_EACH
            requests.append(_request(taking, ("keys",), locks.keys_in_order(names)))
        clock = self._database.clock
        requests.append(_request(_STATE_AND_TIME, ("now",), clock and float(clock())))
        requests += (_request(q.lookup.query, q.lookup.parameters, *q.values) for q in questions)

        _, *answers = await self._open(requests)
        taken_by_others = {key for (key,) in answers.pop(0)} if names else ()
        ((epoch, held, now),) = answers.pop(0)
        tx = self._database.transaction(QuickTransaction, None, epoch, held, float(now))
        tx.locks = {name for name in names if locks.key_of(name) not in taken_by_others}
        tx.answer = _Answers(zip(questions, answers, strict=True)).__getitem__
        return tx

    async def _open(self, requests: Sequence[Request | bytes]) -> list[Rows]:
        """The first round trip. It writes nothing, so a stale connection's can be made again."""
        if self._pipeline and self._pipeline.opened_at < self._database.doubted_at:
            self.close()
        if self._pipeline and not self._pipeline.closed:
            began = monotonic()
            try:
                return await self._pipeline.run(requests)
            except psycopg.OperationalError:
                if not self._pipeline.closed or monotonic() - began > _STALE_FAILS_WITHIN_SECONDS:
                    raise
            self._database.reconnect()
        self.close()
        self._pipeline = await asyncio.to_thread(Pipeline, self._database.engine)
        return await self._pipeline.run(requests)


class _Answers(dict[Question, Rows]):
    def __missing__(self, question: Question) -> Rows:
        raise Unforeseen("a look-up")
