"""MCP's Streamable HTTP transport, on one pool of connections."""

import asyncio
from contextlib import suppress

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from gateway.catalog.manifests import HttpEndpoint
from gateway.upstream import messages, replies
from gateway.upstream.messages import Listener, Message, member
from gateway.upstream.replies import MaybeRun, NoAnswer, NotRun, TurnedDown
from gateway.upstream.requests import CONNECT_SECONDS, Requests, Response
from gateway.upstream.streams import Events, oversize
from gateway.upstream.tokens import Tokens

_PARTING_SECONDS = 1.0
_STREAM_END_SECONDS = 0.05
_LONGEST_REFUSAL = 65_536
_OPENINGS = ("server/discover", "initialize")
# A timeout in a proxy, or a key that is still in flight: the handler may have started.
_STILL_RUNNING = (408, 409, 499)
_SESSION = "Mcp-Session-Id"
_RESUME = "Last-Event-ID"
_NOT_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)
_ACCEPTED = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


class _Unauthorized(Exception):
    pass


class HttpTransport:
    def __init__(self, endpoint: HttpEndpoint, limit: int, tokens: Tokens) -> None:
        self._address = endpoint.url
        self._limit = limit
        self._tokens = tokens
        self._oauth = endpoint.oauth
        self._has_own_headers = bool(endpoint.headers)
        self._headers = CIMultiDict(endpoint.headers)
        self._headers.update(_ACCEPTED)
        self._requests = Requests(URL(endpoint.url))

    async def exchange(
        self, request: Message, headers: dict[str, str], listener: Listener, seconds: float
    ) -> Message:
        """Send a request and return its answer, or a notification and return nothing of note."""
        body = messages.encode(request)
        if not self._oauth:
            try:
                return await self._post(request, body, headers, listener, seconds)
            except _Unauthorized:
                if self._has_own_headers:
                    advice = 'check the manifest\'s "headers", or set "oauth": true and sign in'
                    detail = f"it answered HTTP 401: {advice}"
                    raise NoAnswer(NotRun(replies.CREDENTIALS, detail=detail)) from None
                self._oauth = True
        token = None
        for _ in range(2):
            token = await self._tokens.access_token(self._address, rejected=token)
            headers = {**headers, "Authorization": f"Bearer {token}"}
            with suppress(_Unauthorized):
                return await self._post(request, body, headers, listener, seconds)
        raise self._tokens.refused(token or "")

    async def close(self) -> None:
        if _SESSION in self._headers:
            headers = self._headers.copy()
            if token := self._tokens.at_hand(self._address):
                headers["Authorization"] = f"Bearer {token}"
            with suppress(aiohttp.ClientError, OSError, ValueError):
                async with asyncio.timeout(_PARTING_SECONDS):
                    with await self._requests.send("DELETE", headers):
                        pass
        await self._requests.close()

    async def _post(
        self,
        request: Message,
        body: bytes,
        extra: dict[str, str],
        listener: Listener,
        seconds: float,
    ) -> Message:
        headers = self._headers.copy()
        headers.update(extra)
        try:
            async with asyncio.timeout(seconds):
                with await self._requests.send("POST", headers, body) as response:
                    if response.status >= 300:
                        if self._moved(request, response):
                            return await self._post(request, body, extra, listener, seconds)
                        return await self._refusal(response, request, headers)
                    if request["method"] == "initialize" and _SESSION in response.headers:
                        self._headers[_SESSION] = response.headers[_SESSION]
                    if "id" not in request:
                        return {}
                    if response.content_type == "text/event-stream":
                        return await self._streamed_answer(response, request, headers, listener)
                    answer = messages.decode(await _body(response, self._limit))
        except _NOT_CONNECTED as error:
            raise NoAnswer(NotRun(replies.UNREACHABLE, detail=_why(error))) from error
        except TimeoutError as error:
            detail = f"it did not answer within {seconds:g} s"
            raise NoAnswer(MaybeRun(replies.TIMED_OUT, detail)) from error
        except (aiohttp.ClientError, OSError) as error:
            detail = f"the connection was lost ({type(error).__name__})"
            raise NoAnswer(MaybeRun(replies.LOST, detail)) from error
        # An error has a null id where the server did not get as far as reading the request's.
        if answer and (
            messages.answers(answer, request) or (answer.get("id") is None and "error" in answer)
        ):
            return answer
        detail = f"its answer ({response.content_type}) is not MCP's: check the URL"
        raise NoAnswer(MaybeRun(replies.MALFORMED, detail))

    def _moved(self, request: Message, response: Response) -> bool:
        """Follow the one redirect that web frameworks make by themselves: /mcp to /mcp/, or back.

        Any other could lead credentials and calls to a place that the manifest does not name.
        """
        if response.status not in (307, 308) or request["method"] not in _OPENINGS:
            return False
        given, path = URL(self._address), self._requests.url.path
        other = path.removesuffix("/") if path.endswith("/") else path + "/"
        if self._requests.url != given or URL(response.headers.get("Location", "")).path != other:
            return False
        self._requests.aim_at(given.with_path(other, keep_query=True))
        return self._requests.url != given

    async def _refusal(
        self, response: Response, request: Message, headers: CIMultiDict[str]
    ) -> Message:
        status, body = response.status, bytearray()
        if status == 401 and (
            "WWW-Authenticate" in response.headers or await self._ping_gets(401, request, headers)
        ):
            raise _Unauthorized
        with suppress(NoAnswer, aiohttp.ClientError):
            body = await _body(response, _LONGEST_REFUSAL)
        answer = messages.decode(body)
        if answer and (messages.budget_wait(answer) is not None or messages.blames_result(answer)):
            return answer
        words = str(member(answer, "error", "message") or _plain_text(response, body))
        detail = f"it answered HTTP {status}: {words or response.reason}"
        if status < 400:
            detail += "; redirects are not followed, so give the final URL"
        if not 400 <= status < 500 or status in _STILL_RUNNING:
            reason = f"the connector answered with HTTP status {status}"
            raise NoAnswer(MaybeRun(reason, detail, words))
        code = member(answer, "error", "code")
        if answer and code == messages.METHOD_NOT_FOUND:
            return answer
        # The specification says 404 for an unknown session; many servers say 400, and name it.
        no_session = status == 404 or (status == 400 and b"session" in body.lower())
        if no_session and _SESSION in headers and await self._ping_gets(status, request, headers):
            raise NoAnswer(NotRun(replies.SESSION_ENDED, detail=detail))
        wait = response.headers.get("Retry-After", "")
        if status == 429 and wait.isdecimal() and len(wait) < 10:
            raise NoAnswer(NotRun(messages.OVER_BUDGET, retry_after=float(wait), detail=detail))
        # A server that gives the request's id has read it, so its error code says more.
        if answer and answer.get("id") is not None and status not in (401, 403, 404, 429):
            return answer
        reason = f"the connector refused the request with HTTP status {status}"
        raise NoAnswer(TurnedDown(reason, detail, words, code if type(code) is int else None))

    async def _ping_gets(self, status: int, request: Message, headers: CIMultiDict[str]) -> bool:
        """Whether the status is about the session or the credentials, and not about this call.

        Such a call is sent again, so a ping must first get the same status: a front end may pass
        on a status that the tool got from its own API, after it had acted.
        """
        if request["method"] != "tools/call":
            return True
        headers = headers.copy()
        if "Mcp-Method" in headers:
            headers["Mcp-Method"] = "ping"
        ping = messages.encode({"jsonrpc": "2.0", "id": f"ping-{request['id']}", "method": "ping"})
        # A failure here must not escape: it would read as if the call itself had not been sent.
        with (
            suppress(aiohttp.ClientError, OSError),
            await self._requests.send("POST", headers, ping) as response,
        ):
            return response.status == status
        return False

    async def _streamed_answer(
        self,
        response: Response,
        request: Message,
        headers: CIMultiDict[str],
        listener: Listener,
    ) -> Message:
        events = Events(self._limit)
        answer = await self._read_stream(response, events, request, headers, listener)
        # Up to 2025-11-25, a server may end the stream and leave the answer to be fetched.
        last_id, pause = events.last_id, events.retry_seconds
        while answer is None and last_id:
            await asyncio.sleep(max(pause, _STREAM_END_SECONDS))
            events, resuming = Events(self._limit), CIMultiDict(headers, **{_RESUME: last_id})
            try:
                with await self._requests.send("GET", resuming) as rest:
                    if rest.status != 200 or rest.content_type != "text/event-stream":
                        break
                    answer = await self._read_stream(rest, events, request, headers, listener)
            except (aiohttp.ClientError, ValueError):
                break  # escaping, it would read as if the call itself had not been sent
            last_id = events.last_id or last_id
        if answer is None:
            raise NoAnswer(MaybeRun(replies.LOST, "its event stream ended without an answer"))
        return answer

    async def _read_stream(
        self,
        response: Response,
        events: Events,
        request: Message,
        headers: CIMultiDict[str],
        listener: Listener,
    ) -> Message | None:
        async for chunk in response.content.iter_any():
            for data in events.feed(chunk):
                if (message := messages.decode(data)) is None:
                    continue
                if messages.answers(message, request):
                    await _finish(response)
                    return message
                if "method" in message and "id" in message:
                    await self._respond(message, headers)
                else:
                    await listener(message)
        return None

    async def _respond(self, request: Message, headers: CIMultiDict[str]) -> None:
        body = messages.encode(messages.response_to(request))
        # A failure here must not escape: it would read as if the call itself had not been sent.
        with (
            suppress(aiohttp.ClientError, OSError),
            await self._requests.send("POST", headers, body),
        ):
            pass


async def _body(response: Response, limit: int) -> bytearray:
    if int(response.headers.get("Content-Length", 0)) > limit:
        raise oversize(limit)
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > limit:
            raise oversize(limit)
    return body


def _plain_text(response: Response, body: bytearray) -> str:
    """A front end's page of HTML says no more than its status."""
    return "" if "html" in response.content_type else body.decode(errors="replace")


async def _finish(response: Response) -> None:
    """Give a stream a moment to end, since only then can its connection be used again."""
    if not response.content.is_eof():
        with suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(_STREAM_END_SECONDS):
                await response.content.wait_eof()


def _why(error: aiohttp.ClientError) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy in HTTPS_PROXY answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        words = "connection refused" if isinstance(cause, ConnectionRefusedError) else cause
        return f"cannot connect to {error.host}:{error.port}: {words}"
    return f"no connection within {CONNECT_SECONDS:g} s"
