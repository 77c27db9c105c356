"""How long a request is held for a call that has no answer yet."""

from collections.abc import Collection
from dataclasses import replace
from time import monotonic

from sqlalchemy.exc import SQLAlchemyError

from gateway.gate import records
from gateway.gate.answers import answer
from gateway.gate.records import Call, Json
from gateway.gate.states import State
from gateway.gate.waiting import Waiting
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.upstream.links import OnProgress

BRIEF_SECONDS = 3
"""A wait that every client sits through."""
_UNDECIDED = (State.PENDING, State.APPROVED, State.EXECUTING, State.DELAYED)


class Follower:
    def __init__(self, database: Database, waiting: Waiting, settings: Settings) -> None:
        self._database = database
        self._waiting = waiting
        self._settings = settings

    async def answer(self, call: Call, patience: float, on_progress: OnProgress | None) -> Json:
        """The answer to a stored call, once it has one or the agent's patience ends."""
        began = monotonic()

        async def after(call: Call, states: Collection[State], seconds: float) -> Call:
            until = monotonic() + seconds
            while (left := until - monotonic()) > 0 and not self._waiting.released:
                if on_progress:
                    await on_progress(monotonic() - began, None, "Waiting for the outcome.")
                if await self._waiting.leaves(call.id, states, min(left, 2)):
                    break
            try:
                return await self._database.read_async(lambda tx: records.find(tx, call.id)) or call
            except SQLAlchemyError:
                if call.state is State.REPEATED:
                    raise
                return call  # "not forwarded" would be untrue of a call that may have run

        replayed = call.repeat_of is not None
        if call.repeat_of:
            call = await after(replace(call, id=call.repeat_of), (), 0)
        if replayed and call.state is State.EXECUTING:  # a twin in flight waits for the first
            longest = self._settings.connector_timeout + self._settings.lease_seconds
            call = await after(call, [State.EXECUTING], longest)
        if call.state is State.DELAYED and (call.outcome.retry_after or 0) <= BRIEF_SECONDS:
            patience = max(patience, BRIEF_SECONDS + 1.5)
        if call.state in _UNDECIDED and patience:
            call = await after(call, _UNDECIDED, patience)
        if call.state is State.UNKNOWN and call.due_at:
            call = await after(call, [State.UNKNOWN], BRIEF_SECONDS)
        return answer(call, replayed=replayed)
