"""A pool of HTTP connections that never hands out one which its server has closed."""

import select
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection

# Below the idle limit of common servers (2 s and up). A request that crosses the server's closing
# of the connection cannot be told from one that ran, and would end as unknown.
KEEP_ALIVE_SECONDS = 1.5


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
