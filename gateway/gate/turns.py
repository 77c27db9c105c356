"""Sharing one process fairly: an agent with many calls, or large ones, waits behind its own."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, thread_time
from typing import TypeVar
from weakref import WeakValueDictionary

from gateway.errors import Code, Refusal
from gateway.store.deadlines import ANSWER_SECONDS

T = TypeVar("T")

AT_ONCE, AT_ONCE_IN_COMPANY = 32, 4
"""How many of one agent's calls are before the database. Its others wait for those."""
COMPANY_SECONDS = 2
"""An agent is in company for this long after another has called."""
REST = 2
"""In company, an agent's heavy work is followed by a pause of so many times its length."""
_THREADS = 8


class NoTurn(Refusal):
    def __init__(self) -> None:
        message = (
            "The call waited too long behind this agent's others, or for the database, so this "
            "attempt was not forwarded. Make the very same call again later, with fewer at once."
        )
        super().__init__(Code.GATEWAY_UNAVAILABLE, message, None, 5)


class _Line:
    """One agent's calls."""

    def __init__(self) -> None:
        self.running = 0
        self.waiting: deque[asyncio.Future[None]] = deque()
        self.heavy = asyncio.Lock()


class Turns:
    def __init__(self) -> None:
        self._lines: WeakValueDictionary[str, _Line] = WeakValueDictionary()
        self._threads = ThreadPoolExecutor(_THREADS, "heavy")
        self._last_agent, self._last_at, self._other_at = "", -1e9, -1e9

    async def light(self, agent_id: str, work: Callable[[], Awaitable[T]]) -> T:
        """For a visit to the database. Raises NoTurn."""
        line = self._line(agent_id)
        if line.waiting or line.running >= self._room(agent_id):
            await self._wait(agent_id, line)
        else:
            line.running += 1
        try:
            return await work()
        finally:
            self._leave(agent_id, line)

    async def heavy(self, agent_id: str, work: Callable[[], T], *, patient: bool = False) -> T:
        """In a thread, after the agent's other heavy work. Raises NoTurn, unless `patient`."""
        line, loop, spent = self._line(agent_id), asyncio.get_running_loop(), 0.0

        def timed() -> T:
            nonlocal spent
            began = thread_time()
            try:
                return work()
            finally:
                spent = thread_time() - began

        try:
            async with asyncio.timeout(None if patient else 2 * ANSWER_SECONDS):
                await line.heavy.acquire()
        except TimeoutError:
            raise NoTurn from None
        try:
            return await loop.run_in_executor(self._threads, timed)
        finally:
            rest = min(REST * spent, COMPANY_SECONDS) if self._in_company(agent_id) else 0
            loop.call_later(rest, lambda: line.heavy.release())  # the lambda keeps the line

    def _line(self, agent_id: str) -> _Line:
        if agent_id != self._last_agent:
            self._last_agent, self._other_at = agent_id, self._last_at
        self._last_at = monotonic()
        return self._lines.get(agent_id) or self._lines.setdefault(agent_id, _Line())

    def _in_company(self, agent_id: str) -> bool:
        other_at = self._other_at if agent_id == self._last_agent else self._last_at
        return monotonic() - other_at < COMPANY_SECONDS

    def _room(self, agent_id: str) -> int:
        return AT_ONCE_IN_COMPANY if self._in_company(agent_id) else AT_ONCE

    async def _wait(self, agent_id: str, line: _Line) -> None:
        line.waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await turn
        except (TimeoutError, asyncio.CancelledError) as error:
            if turn.done() and not turn.cancelled():  # its turn came in the same moment
                self._leave(agent_id, line)
            raise (NoTurn() if isinstance(error, TimeoutError) else error) from None

    def _leave(self, agent_id: str, line: _Line) -> None:
        line.running -= 1
        while line.waiting and line.running < self._room(agent_id):
            if not (turn := line.waiting.popleft()).cancelled():
                line.running += 1
                turn.set_result(None)
