"""Fetching the messages that a draft's rules need, and that no one looked up at the time."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Any, TypeVar

from gateway.gate.look_ups import LookUpFailed, fetch_answered, look_up
from gateway.gate.memory import whole_of
from gateway.gate.served import Watch, items_in
from gateway.hap.canonical import Json
from gateway.policy.reads import date_at, payload
from gateway.policy.snapshot import Arguments, ParsedCall
from gateway.policy.tools import Tool
from gateway.store.calls.call import AnsweredMessage, ThreadState
from gateway.upstream.connectors import Connectors
from gateway.upstream.messages import retry_after
from gateway.upstream.replies import Answered

T = TypeVar("T")
REMEMBERED = 4096
_READS_UNREACHABLE = "What the agent had read has to be read again, and its connector is down."


class NotJudgeable(Exception):
    """Its text tells the reader what is missing."""


class LateLookUps:
    """Made on the event loop, and used from the replay's own thread."""

    def __init__(self, connectors: Connectors, max_look_ups: int | None) -> None:
        self._connectors, self._left = connectors, max_look_ups
        self._loop = asyncio.get_running_loop()
        self._down: set[str] = set()
        self._fetch = lru_cache(REMEMBERED)(self._fetch_now)

    def of_answered(self, tool: Tool, values: Json) -> AnsweredMessage:
        assert tool.rule.answers
        name = tool.rule.answers.argument
        facts: AnsweredMessage = self._found(self._facts, tool, {name: values[name]})
        return facts

    def date_of_read(self, tool: Tool, values: Json) -> float:
        date: float = self._found(self._date, tool, values)
        return date

    def items_of_read(self, tool: Tool, values: Json, watch: Watch) -> tuple[list[Any], Any]:
        """With the message that they are parts of. There are none of what is gone."""

        async def read() -> tuple[list[Any], Any]:
            reply = await self._connectors.call(tool.connector, tool.upstream_name, values)
            if not isinstance(reply, Answered) or retry_after(reply.result) is not None:
                raise NotJudgeable(_READS_UNREACHABLE)
            items = [] if reply.result.get("isError") else items_in(reply.result, tool)
            call = ParsedCall(tool, Arguments(values, {}, (), None))
            return items, await whole_of(self._connectors, call, items, watch)

        if not self._take_turn(tool):
            raise NotJudgeable(_READS_UNREACHABLE)
        return self._run(read())

    def _found(
        self, work: Callable[..., Coroutine[Any, Any, Any]], tool: Tool, values: Json
    ) -> Any:
        found = self._fetch(work, tool, json.dumps(values))
        if found is not None:
            return found
        if tool.connector in self._down:
            raise NotJudgeable("The message has to be looked up, and its connector is down.")
        raise NotJudgeable("The message has to be looked up, and is no longer to be had.")

    def _fetch_now(
        self, work: Callable[..., Coroutine[Any, Any, Any]], tool: Tool, values: str
    ) -> Any:
        return self._run(work(tool, json.loads(values))) if self._take_turn(tool) else None

    def _take_turn(self, tool: Tool) -> bool:
        """False if the connector is down."""
        if self._left == 0:
            raise NotJudgeable("Too many messages to look up here. Run `hap-gateway replay`.")
        if tool.connector in self._down or not self._run(self._connectors.ready(tool.connector)):
            self._down.add(tool.connector)
            return False
        self._left = self._left and self._left - 1
        return True

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _facts(self, tool: Tool, values: Json) -> AnsweredMessage | None:
        facts = await look_up(self._connectors, tool, values)
        if facts and facts.problem:
            # A message that is gone today may have been there then. One that is unfit was unfit.
            try:
                await fetch_answered(self._connectors, tool, values)
            except LookUpFailed:
                return None
        # What the thread holds today says nothing of what it held then.
        return facts and facts.with_details(thread=ThreadState())

    async def _date(self, tool: Tool, values: Json) -> float | None:
        reply = await self._connectors.call(tool.connector, tool.upstream_name, values)
        if not isinstance(reply, Answered) or reply.result.get("isError") or not tool.rule.read:
            return None
        try:
            return date_at(payload(reply.result), tool.rule.read.date_path or "")
        except ValueError:
            return None
