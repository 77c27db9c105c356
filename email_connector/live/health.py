"""Whether a mail server works, as last seen. It is tried only while someone is asking."""

import asyncio
import logging
import math
from collections.abc import Callable
from time import monotonic

from email_connector.live.failures import ServerFailure, SignInRefused, asks_for_rest

FIRST_TRY_SECONDS = 10
"""A connector that is restarted in a loop must not sign in each time."""
TRY_SECONDS = 15
"""Between tries of a server that works, or that refuses the sign-in."""
SIGN_IN_SECONDS = 600
"""Providers count sign-ins, so most tries of a server that works only connect."""
REST_SECONDS = 300
"""Between tries of a server that has throttled us."""
GLANCE_SECONDS = 0.5

log = logging.getLogger(__name__)


class ServerHealth:
    def __init__(self, try_server: Callable[[bool], object]) -> None:
        """`try_server` blocks, and raises ServerFailure. It is told whether it must sign in."""
        self._try_server = try_server
        self._problem: str | None = None
        self._turn = asyncio.Lock()
        self._glance: asyncio.Task[None] | None = None
        self._next_try = monotonic() + FIRST_TRY_SECONDS
        self._last_sign_in = self._failing_since = self._resting_until = -math.inf
        self._doubted, self.tried = True, False

    async def problem(self, *, afresh: bool) -> str | None:
        """None if all is well. With `afresh`, from a sign-in that began after this question."""
        asked = monotonic()
        if afresh and asked >= self._resting_until:
            await asyncio.shield(self._try(signed_in_since=asked))
        elif asked >= self._next_try and not self._turn.locked():
            self._glance = asyncio.create_task(self._try())
            await asyncio.wait([self._glance], timeout=GLANCE_SECONDS)
        return self._problem

    def doubt(self) -> None:
        """A real call has failed, so the next question has the server tried."""
        if self._problem is None:
            self._doubted, self._next_try = True, -math.inf

    async def _try(self, signed_in_since: float | None = None) -> None:
        async with self._turn:
            if signed_in_since is not None and self._last_sign_in >= signed_in_since:
                return  # those who ask together share one try
            began, pause = monotonic(), float(TRY_SECONDS)
            sign_in = signed_in_since is not None or self._doubted
            if sign_in := sign_in or began - self._last_sign_in >= SIGN_IN_SECONDS:
                self._last_sign_in = began
            try:
                await asyncio.to_thread(self._try_server, sign_in)
                self._problem = None
            except ServerFailure as failure:
                if self._problem is None:
                    log.warning("%s", failure)
                    self._failing_since = began
                self._problem = str(failure)
                if asks_for_rest(failure):
                    pause, self._resting_until = REST_SECONDS, monotonic() + REST_SECONDS
                elif not isinstance(failure, SignInRefused):  # soon at first, and then less often
                    pause = min(1 + (began - self._failing_since) / 10, TRY_SECONDS)
            self.tried = True
            self._doubted, self._next_try = self._problem is not None, monotonic() + pause
