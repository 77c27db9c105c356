"""Group commit: calls that arrive together share one transaction, and so one wait for the disk."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from sqlalchemy.exc import OperationalError

from gateway.store.database import Database
from gateway.store.transactions import Transaction

In = TypeVar("In")
Out = TypeVar("Out")
Step = Callable[[Transaction, Sequence[In]], Sequence[Out]]
"""Does one kind of work for many items, and gives a result for each, in order."""

_LARGEST_BATCH = 200


class _Job(NamedTuple):
    step: Step[Any, Any]
    item: Any
    done: asyncio.Future[Any]


class GroupCommit:
    def __init__(self, database: Database, *, read_only: bool = False) -> None:
        """With `read_only` the steps share a view, and so take no lock."""
        self._transaction = database.view if read_only else database.write
        self._waiting: list[_Job] = []
        self._writer: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "group-commit")

    async def submit(self, step: Step[In, Out], item: In) -> Out:
        """The step's result for this item, once it is on disk."""
        done: asyncio.Future[Out] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Job(step, item, done))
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
        with self._transaction() as transaction:
            for step, group in by_step.items():
                results += zip(group, step(transaction, [job.item for job in group]), strict=True)
        return results
