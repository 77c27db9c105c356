"""Holding an agent's request until its call has an outcome, which any process may bring about."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic

from sqlalchemy.exc import SQLAlchemyError

from gateway.gate.responses import answer
from gateway.gate.turns import NoTurn, Turns
from gateway.hap.canonical import Json
from gateway.rates import RateLimit
from gateway.settings import Settings
from gateway.store.calls import records, texts
from gateway.store.calls.call import Call, State
from gateway.store.database import Database
from gateway.upstream.links import OnProgress

POLL_SECONDS = 0.1
BRIEF_SECONDS = 3
"""No client gives up on a request this soon."""
_UNDECIDED = (State.PENDING, State.APPROVED, State.EXECUTING, State.DELAYED)
_ANSWERED = (State.EXECUTED, State.ERRORED, State.FAILED)


class CallWatcher:
    """Notices when stored calls change their state. One query serves all who wait."""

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


class OutcomeWaiter:
    """Knows how long each kind of unfinished call is worth waiting for."""

    def __init__(
        self,
        database: Database,
        waiting: CallWatcher,
        settings: Settings,
        turns: Turns | None = None,
    ) -> None:
        self._database, self._watcher, self._settings = database, waiting, settings
        self._turns = turns or Turns()
        self._bytes = RateLimit(settings.max_result_bytes / 8, settings.max_result_bytes)

    def is_released(self) -> bool:
        return self._watcher.released

    async def answer(self, call: Call, patience: float, on_progress: OnProgress | None) -> Json:
        """The answer to a stored call, once it has one or the agent's patience ends."""
        began = monotonic()

        async def after(call: Call, states: Collection[State], seconds: float) -> Call:
            until = monotonic() + seconds
            while (left := until - monotonic()) > 0 and not self._watcher.released:
                if on_progress:
                    await on_progress(monotonic() - began, None, "Waiting for the outcome.")
                if await self._watcher.leaves(call.id, states, min(left, 2)):
                    break
            read = partial(
                self._database.read_async, partial(records.find, call_id=call.id, text=False)
            )
            try:
                return await self._turns.light(call.agent_id, read) or call
            except (SQLAlchemyError, NoTurn):
                if call.state is State.REPEATED:
                    raise
                return call  # the error would say "not forwarded", though the call may have run

        replayed = call.repeat_of is not None
        if call.repeat_of:
            call = await after(replace(call, id=call.repeat_of), (), 0)
        if replayed and call.state is State.EXECUTING:  # a duplicate waits for the first call
            longest = self._settings.connector_timeout + self._settings.lease_seconds
            call = await after(call, [State.EXECUTING], longest)
        if call.state is State.DELAYED and (call.outcome.retry_after or 0) <= BRIEF_SECONDS:
            patience = max(patience, BRIEF_SECONDS + 1.5)
        if call.state in _UNDECIDED and patience:
            call = await after(call, _UNDECIDED, patience)
        if call.state is State.UNKNOWN and call.due_at:
            call = await after(call, [State.UNKNOWN], BRIEF_SECONDS)
        return answer(await self._with_result(call), replayed=replayed)

    async def _with_result(self, call: Call) -> Call:
        """A large result is given again only at a limited rate. Without it, the answer is brief."""
        result = call.outcome.text_apart
        edits = call.request.text_apart if call.state in _ANSWERED and call.request.edited else None
        size = sum(text.size for text in (result, edits) if text and not text.is_loaded)
        if not size or self._bytes.take(call.agent_id, min(size, self._settings.max_result_bytes)):
            return call

        def load() -> Call:
            with self._database.view() as tx:
                return (texts.with_text if edits else texts.with_result)(tx, call)

        with suppress(SQLAlchemyError, NoTurn):
            return await self._turns.heavy(call.agent_id, load)
        return call
