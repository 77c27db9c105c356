"""Waiting for a call to move on, which any process may cause. One query serves all waiters."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from gateway.gate import records
from gateway.gate.states import State
from gateway.store.database import Database

POLL_SECONDS = 0.1


class Waiting:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: dict[str, dict[asyncio.Event, Collection[State]]] = {}
        self._nudged = asyncio.Event()
        self._poller: asyncio.Task[None] | None = None
        self.released = False

    async def leaves(self, call_id: str, states: Collection[State], seconds: float) -> bool:
        """Whether the call left these states in time."""
        if self.released:
            return False
        left = asyncio.Event()
        waiters = self._waiters.setdefault(call_id, {})
        waiters[left] = states
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(left.wait(), seconds)
        finally:
            del waiters[left]
            if not waiters:
                del self._waiters[call_id]
        return left.is_set()

    def nudge(self, call_id: str) -> None:
        """This process has just moved the call, so there is no need to wait for the next poll."""
        if call_id in self._waiters:
            self._nudged.set()

    def release(self) -> None:
        """End every wait: the server is stopping."""
        self.released = True
        for waiters in self._waiters.values():
            for left in waiters:
                left.set()

    async def _poll(self) -> None:
        while self._waiters:
            self._nudged.clear()
            with suppress(SQLAlchemyError):
                await self._wake_the_moved(list(self._waiters))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._nudged.wait(), POLL_SECONDS)

    async def _wake_the_moved(self, ids: list[str]) -> None:
        watched = {call_id: dict(self._waiters[call_id]) for call_id in ids}
        standings = await self._database.read_async(lambda tx: records.standings(tx, ids))
        for call_id, (state, _) in standings.items():
            for left, states in watched[call_id].items():
                if state not in states:
                    left.set()
