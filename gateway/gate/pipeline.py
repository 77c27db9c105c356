"""One call's way through the gateway."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from gateway import telemetry
from gateway.errors import Code, Refusal
from gateway.gate import own_tools
from gateway.gate.admission import Admission, Admitted, ArrivingCall, worth_looking_up
from gateway.gate.arguments import parse_call
from gateway.gate.forwarding import Forwarder
from gateway.gate.outcomes import end_read, record_reads
from gateway.gate.planning import needs_of_admission
from gateway.gate.responses import statement
from gateway.gate.resumption import take_up_errored
from gateway.gate.snapshots import fingerprint
from gateway.gate.toolbox import LiveTools, Toolbox, look_up
from gateway.gate.waiting import OutcomeWaiter
from gateway.hap.canonical import Json
from gateway.identity.agents import Caller, confirm
from gateway.mandates.characters import visible
from gateway.mandates.signed import mandates_of
from gateway.policy.mandates import could_allow
from gateway.policy.snapshot import ParsedCall
from gateway.policy.tools import Tool
from gateway.settings import Settings
from gateway.store.batches import GroupCommit
from gateway.store.calls import guards, records
from gateway.store.calls.call import Call, Request, State
from gateway.store.database import Database, Transaction, Unforeseen, new_id
from gateway.store.locks import ALONE
from gateway.store.statements import Need
from gateway.upstream.links import OnProgress

log = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]
"""Starts work that a stopping process finishes first."""

LARGE_BYTES = 16_384
"""A longer call is hashed, scanned and encrypted in a thread."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    caller: Caller
    name: str
    arguments: Any
    flaw: str | None = None
    """What `strict_json.read_json` found."""
    on_progress: OnProgress | None = None
    trace: Mapping[str, str] = field(default_factory=dict)
    """The agent's W3C trace context."""
    size: int = 0
    """The request's length in bytes."""


class Gate:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        tools: LiveTools,
        commits: GroupCommit,
        forwarder: Forwarder,
        waiter: OutcomeWaiter,
        spawn: Spawn,
    ) -> None:
        self._settings, self._database, self._tools = settings, database, tools
        self._commits, self._forwarder, self._waiter = commits, forwarder, waiter
        self._spawn = spawn
        self._admission = Admission(settings)

    @property
    def toolbox(self) -> Toolbox:
        return self._tools.current

    async def call(self, request: ToolCall) -> Json:
        """An MCP tool result. Raises Refusal only for a stranger, or a tool that does not exist."""
        try:
            if request.name in own_tools.DEFINITIONS:
                return await self._call_own(request)
            # It goes on when the agent hangs up: a ticket is never left half used.
            call, result = await asyncio.shield(self._spawn(self._pass(request)))
            if call.code is Code.TOOL_NOT_FOUND:
                raise Refusal(call.code, call.outcome.message, "name")
            patience = own_tools.LONGEST_WAIT if request.on_progress else 0
            return result or await self._waiter.answer(call, patience, request.on_progress)
        except SQLAlchemyError as error:
            log.error("the database failed (%s)", type(error).__name__)
            message = (
                "The gateway cannot use its database, so this attempt was not forwarded. Make the "
                "very same call again later: it will not be sent twice."
            )
            return statement("failed", Code.GATEWAY_UNAVAILABLE, message, retry_after=5)

    async def _pass(self, request: ToolCall) -> tuple[Call, Json | None]:
        """The steps of "One call's way" in docs/architecture.md. Step 1 is the web edge's."""
        with telemetry.observed_call(request.trace) as observed:
            arriving = await self._parse(request)  # 2. find the tool, 3. parse the arguments
            arriving, needs = await self._plan(arriving, large=request.size > LARGE_BYTES)
            arriving = await self._look_up(arriving)  # 4. look up the answered message
            admitted = await self._admit(arriving, needs)  # 5. duplicate, 6. decide, 7. ticket
            call, result = await self._forward(arriving, admitted, request)  # 8. and 9. record
            observed |= call.for_logs()
        return call, result

    async def _parse(self, request: ToolCall) -> ArrivingCall:
        caller = request.caller
        call = Call(new_id(), 0, caller.agent_id, visible(request.name[:128]))
        try:
            tool = self.toolbox.find(request.name)
            call = call.but(connector=tool.connector, kind=tool.kind)
            reachable = await self._tools.connectors.ready(tool.connector)
            tool = self.toolbox.find(request.name)  # reaching it may have changed its tools
        except Refusal as no_such_tool:
            return ArrivingCall(call, caller, no_such_tool)
        parsed = parse_call(tool, request.arguments, self._settings.max_recipients, request.flaw)
        if parsed.problem:
            return ArrivingCall(call, caller, parsed)
        arguments = parsed.arguments
        call = call.but(
            request=Request(arguments.values, None, arguments.key, arguments.review_reason)
        )
        digests = fingerprint(self._database.vault, caller.agent_id, tool, arguments)
        return ArrivingCall(call, caller, parsed._replace(reachable=reachable), digests)

    async def _plan(
        self, arriving: ArrivingCall, *, large: bool
    ) -> tuple[ArrivingCall, list[Need]]:
        database = self._database

        def from_memory() -> tuple[ArrivingCall, list[Need] | None]:
            planned = arriving
            if large and arriving.call.request.arguments:
                sealed = records.encrypt_arguments(database.vault, arriving.call)
                planned = arriving._replace(sealed_arguments=sealed)
            try:
                return planned, needs_of_admission(database.remembered(), planned)
            except Unforeseen:
                return planned, None

        planned, needs = await asyncio.to_thread(from_memory) if large else from_memory()
        if needs is None:
            needs = await database.read_async(lambda tx: needs_of_admission(tx, planned))
        return planned, needs

    async def _look_up(self, arriving: ArrivingCall) -> ArrivingCall:
        parsed = arriving.parsed
        if isinstance(parsed, Refusal) or parsed.arguments.answers is None or not parsed.reachable:
            return arriving
        needs = guards.needs_of_finding(arriving.fingerprint) if arriving.fingerprint else []
        if not await self._commits.submit(worth_looking_up, arriving, writes=False, needs=needs):
            return arriving
        message = await look_up(self._tools.connectors, parsed.tool, parsed.arguments.values)
        return arriving._replace(message=message)

    async def _admit(self, arriving: ArrivingCall, needs: list[Need]) -> Admitted:
        admitted = await self._commits.submit(self._admission, arriving, needs=needs)
        if isinstance(admitted, Refusal):
            raise admitted
        return admitted

    async def _forward(
        self, arriving: ArrivingCall, admitted: Admitted, request: ToolCall
    ) -> tuple[Call, Json | None]:
        """The call as it is recorded in the end. A read also has its result, which is not."""
        (call, ticket, oldest), parsed = admitted, arriving.parsed
        if call.repeat_of and isinstance(parsed, ParsedCall) and parsed.tool.rule.idempotency:
            await self._repeat_if_errored(call.repeat_of, parsed.tool)
        if call.state is not State.EXECUTING:
            return call, None
        assert isinstance(parsed, ParsedCall)
        tool, on_progress = parsed.tool, request.on_progress
        if ticket:
            return await self._forwarder.forward(call, tool, ticket, on_progress), None
        with telemetry.observed_connector(tool.connector) as meta:
            reply = await self._tools.connectors.call(
                tool.connector, tool.upstream_name, parsed.arguments.values, meta, on_progress
            )
        call, result = end_read(call, reply, tool.rule.read, oldest)
        return await self._commits.submit(record_reads, call, needs=()), result

    async def _repeat_if_errored(self, first_id: str, tool: Tool) -> None:
        if again := await self._database.write_async(
            lambda tx: take_up_errored(tx, first_id, tool, self._settings)
        ):
            await self._forwarder.repeat(again.call, tool, again.ticket)

    async def list_tools(self, caller: Caller) -> list[Json]:
        tools = [tool for tool in self.toolbox.tools.values() if not tool.unusable]

        def allowed(tx: Transaction) -> list[Json]:
            mandates = mandates_of(tx, confirm(tx, caller).id)
            return [t.shown for t in tools if any(could_allow(m, t, tx.now) for m in mandates)]

        return [*await self._database.read_async(allowed), *own_tools.DEFINITIONS.values()]

    async def _call_own(self, request: ToolCall) -> Json:
        toolbox, name, arguments = self.toolbox, request.name, request.arguments

        def respond(tx: Transaction) -> Json | tuple[Call, float]:
            agent = confirm(tx, request.caller)
            return own_tools.respond(tx, agent, name, arguments, request.flaw, toolbox)

        locks = ALONE if name == "withdraw_proposal" else ()  # the others only record themselves
        response = await self._database.write_async(respond, locks)
        if isinstance(response, tuple):
            return await self._waiter.answer(*response, request.on_progress)
        return response
