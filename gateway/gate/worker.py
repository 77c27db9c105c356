"""What happens to calls while no agent is asking. Every replica does this; the lock picks one."""

import asyncio
import logging

from sqlalchemy.exc import SQLAlchemyError

from gateway.gate import proposals
from gateway.gate.forwarding import Forwarder
from gateway.gate.pipeline import Spawn
from gateway.gate.resumption import due_calls, take_up
from gateway.gate.settling import Settler
from gateway.gate.toolbox import LiveTools, Toolbox
from gateway.settings import Settings
from gateway.store.calls import guards, records
from gateway.store.calls.states import State
from gateway.store.database import Database

log = logging.getLogger(__name__)

MOST_AT_ONCE = 64
_CHUNK = 500


class CallWorker:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        tools: LiveTools,
        forwarder: Forwarder,
        settler: Settler,
        spawn: Spawn,
    ) -> None:
        self._settings, self._database, self._tools = settings, database, tools
        self._forwarder, self._settler, self._spawn = forwarder, settler, spawn
        self._busy: dict[str, asyncio.Task[None]] = {}
        self._swept: Toolbox | None = None

    async def tick(self) -> None:
        """Start on every call that is due, and wait for none: one connector may be slow."""
        await self._forwarder.record_overdue()
        toolbox = self._tools.current
        if toolbox is not self._swept:
            await self._expire_unpinned(toolbox)
            self._swept = toolbox
        started: dict[str, int] = {}
        for call_id, state, connector in await self._database.read_async(
            lambda tx: due_calls(tx, toolbox)
        ):
            started[connector] = started.get(connector, 0) + 1
            mine = call_id in self._busy or call_id in self._forwarder.leased
            if not mine and started[connector] <= MOST_AT_ONCE:
                self._busy[call_id] = self._spawn(self._advance(call_id, state, connector))

    async def idle(self) -> None:
        """Return when all that was started has ended."""
        await asyncio.gather(*self._busy.values())

    async def drop_stale_guards(self) -> None:
        stale = await self._database.read_async(lambda tx: guards.stale(tx, 200 * _CHUNK))
        for start in range(0, len(stale), _CHUNK):
            chunk = stale[start : start + _CHUNK]
            await self._database.write_async(lambda tx: guards.drop_stale(tx, chunk))  # noqa: B023

    async def _expire_unpinned(self, toolbox: Toolbox) -> None:
        if ids := await self._database.read_async(lambda tx: proposals.unpinned(tx, toolbox)):
            why = proposals.CONNECTOR_CHANGED
            await self._database.write_async(
                lambda tx: proposals.expire_all(tx, records.find_all(tx, ids), why)
            )

    async def _advance(self, call_id: str, state: State, connector: str) -> None:
        connectors = self._tools.connectors
        try:
            # An approved call gets its ticket only when its connector is up.
            reaches_out = state not in (State.PENDING, State.EXECUTING)
            exists = connector in connectors.listings
            if reaches_out and exists and not await connectors.ready(connector):
                return
            toolbox = self._tools.current
            resumed = await self._database.write_async(
                lambda tx: take_up(tx, call_id, state, toolbox, self._settings)
            )
            if resumed and state is State.UNKNOWN:
                await self._settler.settle(resumed.call, resumed.tool, resumed.ticket)
            elif resumed:
                call, tool, ticket, was = resumed
                first_try = was is not State.DELAYED
                call = await self._forwarder.forward(call, tool, ticket, may_wait=first_try)
                log.info("call resumed", extra={"fields": call.for_logs()})
        except SQLAlchemyError:
            log.warning("call %s has to wait for the database", call_id)
        except Exception:
            log.exception("call %s could not be taken up", call_id)
        finally:
            del self._busy[call_id]
