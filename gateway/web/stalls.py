"""Dropping a request whose body stalls. What has come of it would otherwise be held for good."""

import asyncio

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.errors import Code

WHOLE_BODY = 10
"""However steadily it trickles, a body may take only so many times as long as one pause."""


class BodyDeadline:
    def __init__(self, app: ASGIApp, seconds: float) -> None:
        self._app, self._seconds = app, seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        clock, whole, stalled = asyncio.get_running_loop().time, False, False
        latest = clock() + WHOLE_BODY * self._seconds

        async def in_time() -> Message:
            nonlocal whole, stalled
            if whole:  # what comes after the body is the client's leaving
                return await receive()
            try:
                async with asyncio.timeout_at(min(clock() + self._seconds, latest)):
                    message = await receive()
            except TimeoutError:
                stalled = True
                raise
            whole = not message.get("more_body")
            return message

        async def unless_stalled(message: Message) -> None:
            if not stalled:
                await send(message)

        try:
            await self._app(scope, in_time, unless_stalled)
        except TimeoutError:
            if not stalled:
                raise
        if stalled:
            await self._too_slow()(scope, receive, send)

    def _too_slow(self) -> JSONResponse:
        message = (
            f"The request's body stalled for {self._seconds:g} s, or took {WHOLE_BODY} times that "
            "(HAP_BODY_TIMEOUT). Nothing was done. Send it again."
        )
        said = {"status": "refused", "code": Code.INVALID_INPUT, "message": message}
        return JSONResponse(said, 408, {"Connection": "close"})
