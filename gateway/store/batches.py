"""Group commit: calls that arrive together share one transaction, and so one wait for the disk.

Work that names its needs runs in a quick transaction. Other work, and a quick batch that went
otherwise than foreseen, runs in a thread with every other writer kept out.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from sqlalchemy.exc import OperationalError

from gateway import telemetry
from gateway.store.database import Database, Transaction
from gateway.store.quick import Mode, QuickWay
from gateway.store.quick_sqlite import QuickSqlite
from gateway.store.statements import Need

In = TypeVar("In")
Out = TypeVar("Out")
Step = Callable[[Transaction, Sequence[In]], Sequence[Out]]
"""Does one kind of work for many items, and gives a result for each, in order."""

_LARGEST_BATCH = 200
_DEADLOCK = "40P01"


class _Job(NamedTuple):
    step: Step[Any, Any]
    item: Any
    done: asyncio.Future[Any]
    writes: bool
    needs: Sequence[Need]
    locks: list[str]


Results = list[tuple[_Job, Any]]


class _Queue:
    """Runs one batch at a time. The next is all that came meanwhile."""

    def __init__(self, commit: Callable[[list[_Job]], Awaitable[None]]) -> None:
        self._commit = commit
        self._waiting: list[_Job] = []
        self._runner: asyncio.Task[None] | None = None

    def add(self, job: _Job) -> None:
        self._waiting.append(job)
        if self._runner is None or self._runner.done():
            self._runner = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self._waiting:
            jobs, self._waiting = self._waiting[:_LARGEST_BATCH], self._waiting[_LARGEST_BATCH:]
            await self._commit(jobs)


class GroupCommit:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._thread = ThreadPoolExecutor(1, "group-commit")
        self._ways: list[QuickWay] = []
        # Each queue runs its own batches. On Postgres each quick one has a connection of its own.
        self._careful = _Queue(self._commit_carefully)
        self._reading = self._quick("read")
        self._locking = self._quick("try")
        self._lockless = self._locking if database.is_sqlite else self._quick("try")
        self._blocked = self._locking if database.is_sqlite else self._quick("wait")
        """For jobs that need a lock that another process had."""
        self._awaited_locks: Counter[str] = Counter()

    async def submit(
        self,
        step: Step[In, Out],
        item: In,
        *,
        writes: bool = True,
        needs: Sequence[Need] | None = None,
    ) -> Out:
        """The step's result, once it is on disk. A batch where none `writes` takes no lock.

        A step may be run more than once, so all that it does must go through its transaction.
        One that names no `needs` may ask anything, and runs the careful way.
        """
        done: asyncio.Future[Out] = asyncio.get_running_loop().create_future()
        locks = [need for need in needs or () if isinstance(need, str)]
        job = _Job(step, item, done, writes, needs or (), locks)
        if needs is None:
            self._careful.add(job)
        elif not writes:
            self._reading.add(job)
        elif not locks:
            self._lockless.add(job)
        elif self._awaited_locks and any(lock in self._awaited_locks for lock in locks):
            self._wait_for_locks(job)
        else:
            self._locking.add(job)
        return await done

    def close(self) -> None:
        for way in self._ways:
            way.close()

    def _quick(self, mode: Mode) -> _Queue:
        way: QuickWay
        if self._database.is_sqlite:
            way = QuickSqlite(self._database, mode)
        else:
            from gateway.store.quick_postgres import QuickPostgres  # its driver takes 12 MB

            way = QuickPostgres(self._database, mode)
        self._ways.append(way)
        return _Queue(partial(self._commit_quickly, way))

    def _wait_for_locks(self, job: _Job) -> None:
        def forget(_: object) -> None:
            self._awaited_locks -= Counter(job.locks)

        self._awaited_locks.update(job.locks)
        job.done.add_done_callback(forget)
        self._blocked.add(job)

    async def _commit_quickly(self, way: QuickWay, jobs: list[_Job]) -> None:
        def work(tx: Transaction) -> Results:
            nonlocal jobs  # those that go to wait are no longer this batch's, also if it fails
            if (held := tx.locks) is not None:
                for job in jobs:
                    if not held.issuperset(job.locks):
                        self._wait_for_locks(job)
                jobs = [job for job in jobs if held.issuperset(job.locks)]
            return _run_steps(tx, jobs)

        try:
            results = await way.run(list(chain.from_iterable(job.needs for job in jobs)), work)
        except Exception as error:
            if _is_outage(error):  # perhaps in the commit, so nothing may be run again
                _fail(jobs, error)
            elif jobs:
                telemetry.CAREFUL_BATCHES.inc()
                await self._commit_carefully(jobs)
        else:
            _succeed(results)

    async def _commit_carefully(self, jobs: list[_Job]) -> None:
        def write() -> Results:
            writes = any(job.writes for job in jobs)
            with self._database.write() if writes else self._database.view() as tx:
                return _run_steps(tx, jobs)

        try:
            results = await asyncio.get_running_loop().run_in_executor(self._thread, write)
        except Exception as error:
            if len(jobs) == 1 or _is_outage(error):
                _fail(jobs, error)
                return
            for job in jobs:  # nothing was committed: let only the one at fault fail
                await self._commit_carefully([job])
        else:
            _succeed(results)


def _run_steps(tx: Transaction, jobs: list[_Job]) -> Results:
    by_step: dict[Step[Any, Any], list[_Job]] = {}
    for job in jobs:
        by_step.setdefault(job.step, []).append(job)
    results: Results = []
    for step, group in by_step.items():
        results += zip(group, step(tx, [job.item for job in group]), strict=True)
    return results


def _is_outage(error: Exception) -> bool:
    return isinstance(error, OperationalError) and getattr(error.orig, "sqlstate", "") != _DEADLOCK


def _succeed(results: Results) -> None:
    for job, result in results:
        if not job.done.cancelled():
            job.done.set_result(result)


def _fail(jobs: list[_Job], error: Exception) -> None:
    for job in jobs:
        if not job.done.cancelled():
            job.done.set_exception(error)
