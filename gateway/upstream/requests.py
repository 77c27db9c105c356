"""HTTP requests to one URL, with aiohttp's connections, TLS, proxies and parser.

Only its `ClientSession` is left out. That works out cookies, redirects and headers afresh for each
request, which cost a tenth of a whole call. Errors are aiohttp's, and nothing is ever sent again.
"""

import asyncio
import re
import select
from collections.abc import Mapping
from typing import Any
from urllib.request import getproxies, proxy_bypass
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import SERVER_SOFTWARE, HttpProcessingError, RawResponseMessage
from yarl import URL

# Below the idle limit of common servers (2 s and up). A request that crosses the server's closing
# of the connection cannot be told from one that ran, and would end as unknown.
KEEP_ALIVE_SECONDS = 1.5
CONNECT_SECONDS = 5.0
_TIMEOUT = aiohttp.ClientTimeout(connect=CONNECT_SECONDS)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Pool(aiohttp.TCPConnector):
    """aiohttp learns of a closed connection only on the event loop's next turn. A change written
    to it before then would end as unknown, so the kernel is asked first."""

    def __init__(self) -> None:
        super().__init__(limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS)
        self._used: WeakSet[Any] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        while True:
            connection = await super().connect(*arguments, **options)
            if connection.protocol not in self._used:
                self._used.add(connection.protocol)
                return connection
            if _is_quiet(connection):
                return connection
            connection.close()


def _is_quiet(connection: Connection) -> bool:
    """Between requests, all that a server can have to say is that it is leaving."""
    socket = connection.transport.get_extra_info("socket") if connection.transport else None
    if socket is None:
        return False
    poll = select.poll()
    poll.register(socket.fileno(), select.POLLIN)
    return not poll.poll(0)


class Response:
    """Leaving it gives the connection back, or closes it if the exchange is not over."""

    def __init__(
        self, head: RawResponseMessage, content: aiohttp.StreamReader, connection: Connection
    ) -> None:
        self.status, self.reason, self.headers = head.code, head.reason, head.headers
        declared = head.headers.get("Content-Type", "application/octet-stream")
        self.content_type = declared.partition(";")[0].strip().lower()
        self.content, self._connection = content, connection

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        transport = self._connection.transport
        if transport and transport.get_write_buffer_size():  # it answered before it had read all
            transport.abort()
        self._connection.release()


class Requests:
    def __init__(self, url: URL) -> None:
        self._pool = Pool()
        self.aim_at(url)

    def aim_at(self, url: URL) -> None:
        proxy = proxy_for(url)
        self._route = aiohttp.ClientRequest(
            "GET",
            url,
            headers={"User-Agent": SERVER_SOFTWARE},
            proxy=URL(proxy) if proxy else None,
            loop=asyncio.get_running_loop(),
        )
        self.url = url

    async def send(self, method: str, headers: Mapping[str, str], body: bytes = b"") -> Response:
        """Returns when the response's head has come."""
        route = self._route
        sent = route.headers.copy()  # Host and the like, and a password that the URL holds
        sent.update(headers)
        sent["Content-Length"] = str(len(body))
        lines = [f"{method} {route.url.raw_path_qs} HTTP/1.1", *map(": ".join, sent.items())]
        if _CONTROL.search("".join(lines)):
            raise ValueError("A header holds a control character.")
        request = "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape") + body
        try:
            connection = await self._pool.connect(route, [], _TIMEOUT)
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error
        try:
            return await _exchange(connection, request)
        except BaseException:
            connection.close()
            raise

    async def close(self) -> None:
        await self._pool.close()


async def _exchange(connection: Connection, request: bytes) -> Response:
    protocol, transport = connection.protocol, connection.transport
    if protocol is None or transport is None or transport.is_closing():
        raise aiohttp.ClientConnectionResetError
    protocol.set_response_params(read_until_eof=True)
    transport.write(request)
    try:
        while True:
            head, content = await protocol.read()
            if head.code >= 200 or head.code == 101:  # the others only announce a response
                return Response(head, content, connection)
    except HttpProcessingError as error:
        raise aiohttp.ClientPayloadError("The response is not HTTP.") from error


def proxy_for(url: URL) -> str | None:
    """HTTPS_PROXY and NO_PROXY, read once: aiohttp's own way costs a thread hop on every call."""
    if url.scheme != "https" or proxy_bypass(url.host or ""):
        return None
    return getproxies().get("https")
