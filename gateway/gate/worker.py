"""What happens to calls while no agent is asking. Every replica does this; the lock picks one."""

import asyncio
import logging
from contextlib import nullcontext

from sqlalchemy.exc import SQLAlchemyError

from gateway.gate import proposals
from gateway.gate.forwarding import Forwarder
from gateway.gate.look_ups import LookUpOutage, thread_now
from gateway.gate.outcomes import AttemptResult
from gateway.gate.pipeline import Spawn
from gateway.gate.resumption import (
    REACHING_OUT,
    ReadAhead,
    due_calls,
    key_is_remembered,
    late_objection,
    read_ahead,
    take_up,
    with_a_changed_tool,
)
from gateway.gate.toolbox import LiveTools, Toolbox
from gateway.hap.tickets import Ticket
from gateway.hap.windows import DAY
from gateway.mandates.signed import mandate_by_id
from gateway.policy.tools import Tool
from gateway.settings import Settings
from gateway.store import disk
from gateway.store.calls import files, guards, records, texts
from gateway.store.calls.call import Call, Outcome, State, ThreadState
from gateway.store.database import Database, Transaction
from gateway.upstream.connectors import Connectors
from gateway.upstream.replies import Answered

log = logging.getLogger(__name__)

MOST_AT_ONCE, LARGE_AT_ONCE = 64, 2
_CHUNK = 500
_LOOK_AGAIN_SECONDS = 2
PATIENCE_SECONDS = 3600
"""For this long, a connector that has finished and cannot tell is asked again."""


class Settler:
    """Finds out what became of an unknown call, without ever sending it blindly."""

    def __init__(self, database: Database, connectors: Connectors, forwarder: Forwarder) -> None:
        self._database, self._connectors, self._forwarder = database, connectors, forwarder

    async def settle(self, call: Call, tool: Tool, ticket: Ticket) -> None:
        with self._forwarder.lease(call.id):
            fate = await self._forwarder.ask_about(call, tool, ticket)
            if attempt := fate.proof or await self._repeat(call, tool, ticket):
                await self._forwarder.record_attempt(attempt)
                return

        def try_later(tx: Transaction) -> None:
            age = tx.latest - ticket["timestamp"]
            may_tell = fate.may_still_run or (tool.listing.target and abs(age) < PATIENCE_SECONDS)
            again = may_tell or key_is_remembered(tool, age)
            pause = min(1 + abs(age) / 4, 60)
            records.extend_lease(tx, [call.id], tx.now + pause if again else None)

        await self._database.write_async(try_later)

    async def ask(self, call: Call, tool: Tool, ticket: Ticket) -> AttemptResult | None:
        """The connector's proof of what became of the call, if it has one."""
        return (await self._forwarder.ask_about(call, tool, ticket)).proof

    async def _repeat(self, call: Call, tool: Tool, ticket: Ticket) -> AttemptResult | None:
        """Send it again under its key. Only a success is proof: an error may be the repeat's."""

        def allowed(tx: Transaction) -> bool:
            stored = records.find(tx, call.id, text=False) or call
            return (
                (stored.state, stored.ticket_id) == (State.UNKNOWN, ticket["id"])
                and stored.due_at is not None  # or a person has taken it over
                and key_is_remembered(tool, tx.latest - ticket["timestamp"])
                and late_objection(tx, call, tool) is None
            )

        if tool.rule.idempotency is None or not await self._database.write_async(allowed):
            return None
        reply = await self._forwarder.send(call, tool, ticket)
        if isinstance(reply, Answered) and not reply.result.get("isError"):
            outcome = Outcome(result=reply.result)
            return AttemptResult(call, State.EXECUTED, None, outcome, tool.rule.is_setup)
        return None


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
        self._large = asyncio.Semaphore(LARGE_AT_ONCE)

    async def tick(self) -> None:
        """Start on every call that is due, and wait for none: one connector may be slow."""
        await self._forwarder.record_overdue()
        if disk.shortage(self._settings):
            return  # the outcome of a call that went now might find no room
        toolbox = self._tools.current
        if toolbox is not self._swept:
            await self._expire_if_tool_changed(toolbox)
            self._swept = toolbox
        started: dict[str, int] = {}
        due = await self._database.read_async(lambda tx: due_calls(tx, toolbox))
        for call_id, state, connector in due:
            started[connector] = started.get(connector, 0) + 1
            mine = call_id in self._busy or call_id in self._forwarder.leased
            if not mine and started[connector] <= MOST_AT_ONCE:
                self._busy[call_id] = self._spawn(self._advance(call_id, state, connector))

    async def idle(self) -> None:
        """Return when all that was started has ended."""
        await asyncio.gather(*self._busy.values())

    async def drop_stale_guards(self) -> None:
        if (watch := self._database.steps) and watch.seconds_watched < DAY:
            return  # the clock may have been fast from the start, and the guards still be needed
        stale = await self._database.read_async(lambda tx: guards.stale(tx, 200 * _CHUNK))
        for start in range(0, len(stale), _CHUNK):
            chunk = stale[start : start + _CHUNK]
            await self._database.write_async(lambda tx: guards.drop_stale(tx, chunk))  # noqa: B023

    async def _expire_if_tool_changed(self, toolbox: Toolbox) -> None:
        if ids := await self._database.read_async(lambda tx: with_a_changed_tool(tx, toolbox)):
            why = proposals.CONNECTOR_CHANGED
            await self._database.write_async(
                lambda tx: proposals.expire_all(tx, records.find_all(tx, ids, text=False), why)
            )

    async def _advance(self, call_id: str, state: State, connector: str) -> None:
        connectors = self._tools.connectors
        try:
            # An approved call gets its ticket only when its connector, and all behind it, is up.
            is_up = connectors.healthy if state is State.APPROVED else connectors.ready
            reaches_out, exists = state in REACHING_OUT, connector in connectors.listings
            if reaches_out and exists and not await is_up(connector):
                return
            call = await self._database.read_async(lambda tx: records.find(tx, call_id, text=False))
            is_large = call and reaches_out and call.request.text_apart
            # With many of those at once, a ticket would grow stale while its call waits its turn.
            has_large_files = call and reaches_out and files.are_large(call.request.files)
            async with self._large if is_large or has_large_files else nullcontext():
                ahead = ReadAhead()
                if call and is_large:
                    ahead = await asyncio.to_thread(self._read_ahead, call, self._tools.current)
                if call and call.answers and state in (State.APPROVED, State.DELAYED):
                    ahead = ahead._replace(thread=await self._thread_now(call))
                await self._resume(call_id, state, ahead)
        except LookUpOutage:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)  # it waits, as for a connector that is down
        except SQLAlchemyError:
            log.warning("call %s has to wait for the database", call_id)
        except Exception:
            log.exception("call %s could not be taken up", call_id)
        finally:
            del self._busy[call_id]

    async def _thread_now(self, call: Call) -> ThreadState | None:
        tool = self._tools.current.as_pinned(call.tool, call.pin)
        if not (tool and tool.follows_threads):
            return None
        mandate = await self._database.read_async(
            lambda tx: mandate_by_id(tx, str(call.mandate_id))
        )
        return await thread_now(self._tools.connectors, tool, call, mandate)

    def _read_ahead(self, call: Call, toolbox: Toolbox) -> ReadAhead:
        with self._database.view() as tx:
            call, mandate = texts.with_text(tx, call), mandate_by_id(tx, str(call.mandate_id))
        return read_ahead(call, mandate, toolbox.as_pinned(call.tool, call.pin), self._settings)

    async def _resume(self, call_id: str, state: State, ahead: ReadAhead) -> None:
        toolbox = self._tools.current
        resumed = await self._database.write_async(
            lambda tx: take_up(tx, call_id, state, toolbox, self._settings, ahead)
        )
        if resumed and state is State.UNKNOWN:
            await self._settler.settle(resumed.call, resumed.tool, resumed.ticket)
        elif resumed:
            call, tool, ticket, was = resumed
            first_try = was is not State.DELAYED
            call = await self._forwarder.forward(call, tool, ticket, may_wait=first_try)
            log.info("call resumed", extra={"fields": call.for_logs()})
