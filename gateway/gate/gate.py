"""One call's way through the gateway."""

import asyncio
import logging
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from gateway import telemetry
from gateway.catalog.reloading import LiveCatalog
from gateway.errors import Code, Refusal
from gateway.gate import own_tools
from gateway.gate.admission import Admission, Admitted, Arrival, Readable, unreachable
from gateway.gate.answers import statement
from gateway.gate.arguments import read_arguments
from gateway.gate.decision import could_allow
from gateway.gate.endings import end_read, record_reads
from gateway.gate.following import Follower
from gateway.gate.forwarding import Forwarder
from gateway.gate.guards import fingerprint
from gateway.gate.lookups import look_up
from gateway.gate.records import Call, Json, Request
from gateway.gate.settling import Settler
from gateway.gate.states import State
from gateway.gate.tools import Tool, Toolbox
from gateway.gate.waiting import Waiting
from gateway.identity.credentials import Caller, confirm
from gateway.mandates.characters import visible
from gateway.mandates.signed import mandates_of
from gateway.settings import Settings
from gateway.store.batches import GroupCommit
from gateway.store.database import Database
from gateway.store.ids import new_id
from gateway.store.transactions import Transaction
from gateway.upstream.connectors import Connectors
from gateway.upstream.links import OnProgress

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ToolCall:
    caller: Caller
    name: str
    arguments: Any
    flaw: str | None = None
    """What wire.read_json found."""
    on_progress: OnProgress | None = None
    trace: Mapping[str, str] = field(default_factory=dict)
    """The agent's W3C trace context."""


class Gate:
    def __init__(
        self, settings: Settings, database: Database, catalog: LiveCatalog, connectors: Connectors
    ) -> None:
        self.settings, self.database = settings, database
        self.catalog, self.connectors = catalog, connectors
        self.waiting = Waiting(database)
        self._commits = GroupCommit(database)
        self.forwarder = Forwarder(
            database, self._commits, connectors, self.waiting, settings.lease_seconds
        )
        self.settler = Settler(database, connectors, self.forwarder)
        self._follower = Follower(database, self.waiting, settings)
        self._admission = Admission(settings)
        self._toolbox = Toolbox(catalog.current, connectors.listings)
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def toolbox(self) -> Toolbox:
        catalog, listings, old = self.catalog.current, self.connectors.listings, self._toolbox
        if old.catalog is not catalog or old.listings is not listings:
            self._toolbox = Toolbox(catalog, listings)
            for warning in set(self._toolbox.warnings()) - set(old.warnings()):
                log.warning(warning)
        return self._toolbox

    async def list_tools(self, caller: Caller) -> list[Json]:
        tools = [t for t in self.toolbox.tools.values() if t.definition and not t.withheld]

        def allowed(tx: Transaction) -> list[Json]:
            mandates = mandates_of(tx, confirm(tx, caller).id)
            return [t.shown for t in tools if any(could_allow(m, t, tx.now) for m in mandates)]

        return [*await self.database.read_async(allowed), *own_tools.DEFINITIONS.values()]

    async def call(self, request: ToolCall) -> Json:
        """An MCP tool result. Raises Refusal only for a stranger, or a tool that does not exist."""
        try:
            if request.name in own_tools.DEFINITIONS:
                return await self._call_own(request)
            # It goes on when the agent hangs up: a ticket is never left half used.
            call, result = await asyncio.shield(self.spawn(self._pass(request)))
            if call.code is Code.TOOL_NOT_FOUND:
                raise Refusal(call.code, call.outcome.message, "name")
            patience = own_tools.LONGEST_WAIT if request.on_progress else 0
            return result or await self._follower.answer(call, patience, request.on_progress)
        except SQLAlchemyError as error:
            log.error("the database failed (%s)", type(error).__name__)
            message = (
                "The gateway cannot use its database, so this attempt was not forwarded. Make the "
                "very same call again later: it will not be sent twice."
            )
            return statement("failed", Code.GATEWAY_UNAVAILABLE, message, retry_after=5)

    async def _pass(self, request: ToolCall) -> tuple[Call, Json | None]:
        """The steps of "One call's way" in docs/architecture.md. Step 1 is the HTTP edge's."""
        with telemetry.observed_call(request.trace) as observed:
            call, reading = await self._read(request)  # 2. the tool, 3. the arguments
            admitted = await self._admit(call, request, reading)  # 4. guard, 5. decide, 6. ticket
            if admitted.call.state is State.NEW and isinstance(reading, Readable):
                facts = await look_up(self.connectors, reading.tool, reading.arguments.values)
                admitted = await self._admit(call, request, reading._replace(facts=facts))
            call, result = admitted.call, None
            if call.state is State.EXECUTING and isinstance(reading, Readable):
                if admitted.ticket:  # 7. forward, 8. record the outcome
                    call = await self.forwarder.forward(
                        call, reading.tool, admitted.ticket, request.on_progress
                    )
                else:
                    call, result = await self._fetch(admitted, reading.tool, request.on_progress)
            observed |= call.for_logs()
        return call, result

    async def _read(self, request: ToolCall) -> tuple[Call, Readable | Refusal]:
        agent_id = request.caller.agent_id
        call = Call(new_id(), 0, agent_id, visible(request.name[:128]))
        try:
            tool = self.toolbox.find(request.name)
            call = call.but(connector=tool.connector, kind=tool.kind)
            reachable = await self.connectors.ready(tool.connector)
            tool = self.toolbox.find(request.name)  # reaching it may have changed its tools
            if tool.withheld or tool.definition is None:
                return call, tool.withheld or unreachable(tool)
            if request.flaw:
                raise Refusal(Code.INVALID_ARGUMENTS, request.flaw, "arguments")
            arguments = read_arguments(tool, request.arguments, self.settings.max_recipients)
        except Refusal as refusal:
            return call, refusal
        asked = Request(arguments.values, None, arguments.key, arguments.review_reason)
        mark = fingerprint(self.database.vault, agent_id, tool, arguments)
        return call.but(request=asked), Readable(tool, arguments, mark, reachable)

    async def _admit(self, call: Call, request: ToolCall, reading: Readable | Refusal) -> Admitted:
        admitted = await self._commits.submit(
            self._admission, Arrival(call, request.caller, reading)
        )
        if isinstance(admitted, Refusal):
            raise admitted
        return admitted

    async def _fetch(
        self, admitted: Admitted, tool: Tool, on_progress: OnProgress | None
    ) -> tuple[Call, Json | None]:
        arguments = admitted.call.request.arguments or {}
        with telemetry.observed_connector(tool.connector) as meta:
            reply = await self.connectors.call(
                tool.connector, tool.upstream_name, arguments, meta, on_progress
            )
        call, result = end_read(admitted.call, reply, tool.rule.read, admitted.oldest)
        return await self._commits.submit(record_reads, call), result

    async def _call_own(self, request: ToolCall) -> Json:
        toolbox = self.toolbox
        response = await self.database.write_async(
            lambda tx: own_tools.respond(
                tx,
                confirm(tx, request.caller),
                request.name,
                request.arguments,
                request.flaw,
                toolbox,
            )
        )
        if isinstance(response, tuple):
            return await self._follower.answer(*response, request.on_progress)
        return response

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that `drain` waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def drain(self) -> None:
        """Finish the calls in flight."""
        self.waiting.release()
        while running := [task for task in self._tasks if not task.done()]:  # one may spawn more
            await asyncio.gather(*running, return_exceptions=True)
        await self.forwarder.record_overdue()
