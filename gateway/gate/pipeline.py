"""One call's way through the gateway."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from gateway import telemetry
from gateway.errors import Code, Refusal
from gateway.gate import own_tools, planning, subjects
from gateway.gate.admission import Admission, Admitted, ArrivingCall, worth_looking_up
from gateway.gate.documents import Documents, Order
from gateway.gate.forwarding import Forwarder
from gateway.gate.look_ups import look_up, start_of_window
from gateway.gate.memory import Memory
from gateway.gate.outcomes import end_read, record_reads, waited_in_vain, withheld
from gateway.gate.reading import Reads, seconds_to_wait
from gateway.gate.responses import statement
from gateway.gate.resumption import may_repeat, take_up_errored
from gateway.gate.served import gives_details, watch_of
from gateway.gate.threads import is_in_thread, thread_mark, whole_list
from gateway.gate.toolbox import LiveTools, Toolbox
from gateway.gate.turns import NoTurn, Turns
from gateway.gate.waiting import OutcomeWaiter
from gateway.hap.canonical import Json
from gateway.identity.agents import Caller, confirm
from gateway.mandates.characters import visible
from gateway.mandates.signed import mandates_of
from gateway.policy.attachments import shown_under
from gateway.policy.customers import is_watched
from gateway.policy.mandates import could_allow
from gateway.policy.snapshot import ParsedCall
from gateway.policy.threads import key_refusal, within_thread
from gateway.policy.tools import Tool
from gateway.settings import Settings
from gateway.store import disk
from gateway.store.batches import GroupCommit
from gateway.store.calls import files, guards, records
from gateway.store.calls.call import AnsweredMessage, Call, State
from gateway.store.calls.texts import is_large, with_text
from gateway.store.database import Database, Transaction, Unforeseen, new_id
from gateway.upstream.links import OnProgress
from gateway.upstream.replies import Answered, Reply

log = logging.getLogger(__name__)

Spawn = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]
"""Starts work that a stopping process finishes first."""

_PLANS = 3
"""How often a call is planned while its agent's rights keep changing. The last plan holds."""
_MAY_BE_STORED = (
    "The gateway lost its database while it handled the call, so the call may yet be sent. Do not "
    "reword it. Make the very same call again later to learn the outcome: it cannot go twice."
)


class _MayBeStored(Exception):
    """The database failed after a change's ticket or proposal had been written."""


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
        turns: Turns | None = None,
    ) -> None:
        self._settings, self._database, self._tools = settings, database, tools
        self._commits, self._forwarder, self._waiter = commits, forwarder, waiter
        self._spawn, self.turns = spawn, turns or Turns()
        self._admission = Admission(settings)
        self._reads = Reads(database, tools.connectors, self.turns, waiter.is_released)
        self._memory = Memory(settings.details_seconds, database, tools.connectors, self.turns)
        self._documents = Documents(settings, database, tools.connectors, self.turns)
        self._own_tools = own_tools.OwnTools(database, commits, self.turns, self._admission.quotas)

    @property
    def toolbox(self) -> Toolbox:
        return self._tools.current

    async def call(self, request: ToolCall) -> Json:
        """An MCP tool result. Raises Refusal only for a stranger, or a tool that does not exist."""
        if disk.shortage(
            self._settings, 4 * request.size
        ):  # a result too, and SQLite's log of both
            return _unavailable(request)
        try:
            if request.name in own_tools.DEFINITIONS:
                return await self._call_own(request)
            # It goes on when the agent hangs up: a ticket is never left half used.
            call, result = await asyncio.shield(self._spawn(self._pass(request)))
            if call.code is Code.TOOL_NOT_FOUND:
                raise Refusal(call.code, call.outcome.message, "name")
            patience = own_tools.LONGEST_WAIT if request.on_progress else 0
            return result or await self._waiter.answer(call, patience, request.on_progress)
        except NoTurn as refusal:
            return statement("failed", refusal.code, refusal.message, retry_after=5)
        except _MayBeStored:
            return statement("unknown", Code.GATEWAY_UNAVAILABLE, _MAY_BE_STORED, retry_after=5)
        except SQLAlchemyError as error:
            log.error("the database failed (%s)", type(error).__name__)
            return _unavailable(request)

    async def _pass(self, request: ToolCall) -> tuple[Call, Json | None]:
        """Steps 2 to 9 of "One call's way" in docs/design/architecture.md."""
        with telemetry.observed_call(request.trace) as observed:
            found = await self._find(request)  # 2. find the tool
            with self._minding_what_is_stored(found.call.id):
                parsed, admitted, only_waits = await self._decide(found, request, may_wait=True)
                if admitted.wants_files:
                    call, result = await self._with_files(found, parsed, request), None
                elif only_waits and admitted.call.state is State.EXECUTING:
                    call, result = await self._wait(found, parsed, admitted, request)
                else:  # 8. forward, and 9. record
                    call, result = await self._forward(parsed, admitted, request)
            observed |= call.for_logs()
        return call, result

    @contextmanager
    def _minding_what_is_stored(self, call_id: str) -> Iterator[None]:
        """A commit can succeed though its answer is lost, and the call then takes its course."""
        try:
            yield
        except SQLAlchemyError as error:
            if call_id not in self._admission.written:
                raise
            log.error("the database failed (%s) over call %s", type(error).__name__, call_id)
            raise _MayBeStored from None
        finally:
            self._admission.written.discard(call_id)

    async def _decide(
        self, found: ArrivingCall, request: ToolCall, *, may_wait: bool = False
    ) -> tuple[ParsedCall | Refusal, Admitted, bool]:
        """Also gives whether the call is a read that was admitted to wait, and not counted."""
        for plans_left in reversed(range(_PLANS)):
            arriving = await self._plan(found, request, thrifty=plans_left > 0)  # 3. parse
            is_first = plans_left == _PLANS - 1
            arriving = await self._look_up(arriving, quickly=is_first)  # 4. look up
            arriving = await self._look_into(arriving, quickly=is_first)
            if may_wait and seconds_to_wait(arriving.parsed):
                arriving = arriving._replace(is_counted=False)
            admitted = await self._admit(arriving)  # 5. duplicate, 6. decide, 7. ticket
            if admitted.call.state is not State.NEW or admitted.wants_files:
                break
        return arriving.parsed, admitted, not arriving.is_counted

    async def _with_files(
        self, found: ArrivingCall, parsed: ParsedCall | Refusal, request: ToolCall
    ) -> Call:
        """The documents are fetched and stored, and the call is then decided afresh, with them."""
        assert isinstance(parsed, ParsedCall)
        caller, call_id = request.caller, found.call.id
        async with self._documents.turn(caller.agent_id):
            mandates = await self._database.read_async(lambda tx: mandates_of(tx, caller.agent_id))
            with_text = any(is_watched(m.terms.file.rules, parsed.tool) for m in mandates)
            order = Order(parsed, caller.agent_id, call_id, with_text, caller.thread_key)
            found = found._replace(fetched=await self._documents.fetch(order))
            parsed, admitted, _ = await self._decide(found, request)
            call, _ = await self._forward(parsed, admitted, request)
            # In an outage the outcome may not be stored yet. A background job then sees to them.
            with suppress(SQLAlchemyError):
                await files.drop_if_unneeded(self._database, call_id)
        return call

    async def _wait(
        self,
        found: ArrivingCall,
        parsed: ParsedCall | Refusal,
        admitted: Admitted,
        request: ToolCall,
    ) -> tuple[Call, Json | None]:
        """What a wait brings is decided afresh, since rights may have changed, and is counted."""
        assert isinstance(parsed, ParsedCall)
        key = request.caller.thread_key
        reply, in_vain = await self._reads.wait(admitted.call, parsed, admitted.oldest, key)
        if in_vain and isinstance(reply, Answered):
            call = waited_in_vain(admitted.call)
            record = self._admission.quotas.record_reads  # it counts toward no bound
            return await self._commits.submit(record, call, needs=()), reply.result
        parsed, admitted, _ = await self._decide(found, request)
        return await self._forward(parsed, admitted, request, reply)

    async def _find(self, request: ToolCall) -> ArrivingCall:
        caller = request.caller
        call = Call(new_id(), 0, caller.agent_id, visible(request.name[:128]))
        if caller.thread_key:
            call = call.but(thread=thread_mark(self._database.vault, caller.thread_key))
        try:
            tool = self.toolbox.find(request.name)
            call = call.but(connector=tool.connector, kind=tool.kind)
            reachable = await self._tools.connectors.ready(tool.connector)
            tool = self.toolbox.find(request.name)  # reaching it may have changed its tools
        except Refusal as no_such_tool:
            return ArrivingCall(call, caller, no_such_tool)
        return ArrivingCall(call, caller, ParsedCall(tool, reachable=reachable), size=request.size)

    async def _plan(self, found: ArrivingCall, request: ToolCall, *, thrifty: bool) -> ArrivingCall:
        given = planning.Given(request.arguments, request.flaw, self._settings.max_recipients)
        with suppress(Unforeseen):
            remembered = self._database.remembered()
            rights = planning.rights_of(remembered, found.caller)
            if found.size <= planning.LARGE_BYTES and not rights.are_many:
                return planning.plan(remembered, rights, found, given, thrifty=thrifty)

        def from_the_database() -> ArrivingCall:
            with self._database.view() as tx:
                rights = planning.rights_of(tx, found.caller)
            return planning.plan(tx, rights, found, given, thrifty=thrifty)

        return await self.turns.heavy(found.caller.agent_id, from_the_database)

    async def _look_up(self, arriving: ArrivingCall, *, quickly: bool) -> ArrivingCall:
        parsed, key = arriving.parsed, arriving.caller.thread_key
        if isinstance(parsed, Refusal):
            return arriving
        if key and key.connector == parsed.tool.connector:
            is_in = await is_in_thread(self._tools.connectors, parsed, key)
            arriving = arriving._replace(is_in_thread=is_in)
            if not is_in:  # nothing of another thread's message may reach a refusal's words
                return arriving
        if parsed.arguments.answers is None or not parsed.reachable:
            return arriving
        needs = guards.needs_of_finding(arriving.fingerprint) if arriving.fingerprint else []
        ask = partial(self._commits.submit, worth_looking_up, arriving, writes=False, needs=needs)
        if not (mandates := await self.turns.light(arriving.caller.agent_id, ask)):
            return arriving
        tool, values, agent_id = parsed.tool, parsed.arguments.values, arriving.caller.agent_id
        now, is_quoted = time.time(), tool.rule.effect == "forward" and gives_details(tool)
        watch, message = watch_of(agent_id, mandates, now) if is_quoted else None, None
        if not watch or await self._memory.remember_the_handed_over(agent_id, parsed, watch):
            oldest = start_of_window(mandates, tool, now)
            fetching: Awaitable[AnsweredMessage | None] = look_up(
                self._tools.connectors, tool, values, oldest
            )
            if quickly and arriving.watching and parsed.arguments.recipients:
                fetching = asyncio.ensure_future(fetching)
                await asyncio.sleep(0)  # the request leaves, and the connector works meanwhile
                arriving = planning.with_inquiry(self._database.vault, arriving)
            message = await fetching
        return planning.with_message(self._database.vault, arriving, message)

    async def _look_into(self, arriving: ArrivingCall, *, quickly: bool) -> ArrivingCall:
        """For `other_customers`. Unless `quickly` will do, all is gathered before the lock."""
        parsed, agent_id, message = arriving.parsed, arriving.caller.agent_id, arriving.message
        is_elsewhere = arriving.is_in_thread is False
        if not (arriving.watching and isinstance(parsed, ParsedCall)) or is_elsewhere:
            return arriving
        if quickly and (arriving := planning.with_inquiry(self._database.vault, arriving)).evidence:
            return arriving
        found = await self._memory.look_into(agent_id, parsed, message, arriving.watching)
        return arriving._replace(evidence=found)

    async def _admit(self, arriving: ArrivingCall) -> Admitted:
        agent_id = arriving.caller.agent_id
        if arriving.is_heavy:
            admitted = await self.turns.heavy(agent_id, partial(self._admit_heavy, arriving))
        else:
            submit = partial(self._commits.submit, self._admission, arriving, needs=arriving.needs)
            admitted = await self.turns.light(agent_id, submit)
        if isinstance(admitted, Refusal):
            raise admitted
        return admitted

    def _admit_heavy(self, arriving: ArrivingCall) -> Admitted | Refusal:
        """In a transaction of its own, so that no batch waits for it."""
        with self._database.view() as tx:
            arriving = planning.decided_ahead(tx, arriving, self._settings.max_open_proposals)
        locks = {need for need in arriving.needs if isinstance(need, str)}
        with suppress(Unforeseen), self._database.write(locks) as tx:
            return self._admission(tx, [arriving])[0]
        with self._database.write() as tx:
            return self._admission(tx, [arriving])[0]

    async def _forward(
        self,
        parsed: ParsedCall | Refusal,
        admitted: Admitted,
        request: ToolCall,
        reply: Reply | None = None,
    ) -> tuple[Call, Json | None]:
        """The call as it is recorded in the end. A read also has its result, which is not.

        A read that has waited brings its `reply`.
        """
        call, ticket, oldest, watch, _ = admitted
        if call.repeat_of and isinstance(parsed, ParsedCall) and parsed.tool.rule.idempotency:
            await self._repeat_if_errored(call.repeat_of, parsed.tool)
        if call.state is not State.EXECUTING:
            return call, None
        assert isinstance(parsed, ParsedCall)
        tool, on_progress, key = parsed.tool, request.on_progress, request.caller.thread_key
        if ticket:
            return await self._forwarder.forward(call, tool, ticket, on_progress), None
        reply = reply or await self._reads.fetch(call, parsed, oldest, on_progress, key=key)

        def end() -> tuple[Call, Json | None]:
            narrow = (
                partial(within_thread, tool=tool, key=key, page=whole_list(parsed)[1])
                if key
                else None
            )
            ended, result = end_read(admitted.call, reply, tool.rule.read, oldest, narrow)
            return subjects.with_result(self._database.vault, ended, tool, result), result

        large = isinstance(reply, Answered) and is_large(reply.result)
        call, result = await self.turns.heavy(call.agent_id, end, patient=True) if large else end()
        if watch and result and call.state is State.EXECUTED and gives_details(tool):
            try:
                await self._memory.remember(call.agent_id, parsed, result, watch)
            except Refusal as too_long:
                call, result = withheld(admitted.call, too_long), None
        went = call.state is State.EXECUTED
        record = record_reads if went else self._admission.quotas.record_reads
        return await self._commits.submit(record, call, needs=()), result

    async def _repeat_if_errored(self, first_id: str, tool: Tool) -> None:
        def errored(tx: Transaction) -> Call | None:
            first = records.find(tx, first_id, text=False)
            return with_text(tx, first) if first and may_repeat(tx, first, tool) else None

        if (first := await self._database.read_async(errored)) and (
            again := await self._database.write_async(
                lambda tx: take_up_errored(tx, first_id, tool, self._settings, first)
            )
        ):
            await self._forwarder.repeat(again.call, tool, again.ticket)

    async def list_tools(self, caller: Caller) -> list[Json]:
        tools = self.toolbox.tools.values()

        def allowed() -> list[Json]:
            with self._database.view() as tx:
                mandates = mandates_of(tx, confirm(tx, caller).id)
            standing = caller.agent_id, caller.thread_key, mandates, tx.latest
            return [
                shown_under(tool, own)
                for tool in tools
                if (own := [m for m in mandates if could_allow(m, tool, tx.latest)])
                and not (tool.unusable or key_refusal(tool, *standing))
            ]

        return [*await self.turns.heavy(caller.agent_id, allowed), *own_tools.DEFINITIONS.values()]

    async def _call_own(self, request: ToolCall) -> Json:
        asked = own_tools.Asked(request.caller, request.name, request.arguments, request.flaw)
        response = await self._own_tools.call(asked, self.toolbox)
        if isinstance(response, tuple):
            return await self._waiter.answer(*response, request.on_progress)
        return response


def _unavailable(request: ToolCall) -> Json:
    message = (
        "The gateway cannot use its database, so this attempt was not forwarded. Make the very "
        "same call again later: it will not be sent twice."
    )
    if request.name in own_tools.DEFINITIONS:
        message = (
            "The gateway cannot use its database, so it cannot answer. That says nothing of any "
            "proposal, which may still be sent. Make the very same call again later."
        )
    return statement("failed", Code.GATEWAY_UNAVAILABLE, message, retry_after=5)
