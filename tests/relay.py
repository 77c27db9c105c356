"""Stands before a server: `python relay.py PORT HOST MILLISECONDS FILE`. See `detours.Relay`.

Each of the server's answers arrives that much later. The file holds the four numbers below.
"""

import asyncio
import mmap
import sys
from collections import deque
from pathlib import Path
from time import monotonic

import uvloop

PORT, HOST, MILLISECONDS, FILE = sys.argv[1:]
DELAY = float(MILLISECONDS) / 1000
ROUND_TRIPS, SERVER_PORT, SILENCES, COMMITS_TO_LOSE = range(4)
FORGET_SECONDS = 60
"""So long after its client has left, a silent connection is closed, or they would pile up."""
with Path(FILE).open("r+b") as file:
    numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")


class ClientSide(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.answered = transport, True
        self.server: asyncio.Transport | None = None
        self.has_a_call = self.loses_the_answer = False
        self.early, self.silences = b"", numbers[SILENCES]
        self.connecting = asyncio.create_task(self.connect())

    @property
    def is_silent(self) -> bool:
        return self.silences != numbers[SILENCES]

    async def connect(self) -> None:
        opening = asyncio.get_running_loop().create_connection
        try:
            self.server, _ = await opening(lambda: ServerSide(self), HOST, numbers[SERVER_PORT])
        except OSError:
            self.transport.close()
            return
        if self.transport.is_closing():
            self.server.close()
        elif not self.server.is_closing():
            self.server.write(self.early)

    def data_received(self, data: bytes) -> None:
        if self.answered:
            numbers[ROUND_TRIPS] += 1
            self.answered = False
        self.has_a_call |= numbers[COMMITS_TO_LOSE] > 0 and b"INSERT INTO calls" in data
        if self.has_a_call and numbers[COMMITS_TO_LOSE] and b"COMMIT\0" in data:
            numbers[COMMITS_TO_LOSE] -= 1
            self.loses_the_answer = True
        if self.server is None:
            self.early += data
        elif not (self.is_silent or self.server.is_closing()):
            self.server.write(data)

    def connection_lost(self, _: object) -> None:
        if self.server:
            delay = FORGET_SECONDS if self.is_silent else 0
            asyncio.get_running_loop().call_later(delay, self.server.close)


class ServerSide(asyncio.Protocol):
    def __init__(self, client: ClientSide) -> None:
        self.client = client
        self.on_the_way: deque[tuple[float, bytes]] = deque()

    def data_received(self, data: bytes) -> None:
        if self.client.is_silent:
            return
        if self.client.loses_the_answer:
            if b"COMMIT\0" in data:
                self.client.transport.abort()
            return
        self.on_the_way.append((monotonic() + DELAY, data))
        if len(self.on_the_way) == 1:
            self.deliver()

    def connection_lost(self, _: object) -> None:
        self.data_received(b"")

    def deliver(self) -> None:
        """The loop's timers count whole milliseconds, and may come early. No data does."""
        client = self.client.transport
        while self.on_the_way:
            if (left := self.on_the_way[0][0] - monotonic()) > 0:
                asyncio.get_running_loop().call_later(max(left, 0.001), self.deliver)
                return
            if not (data := self.on_the_way.popleft()[1]):
                client.close()
            elif not client.is_closing():
                self.client.answered = True
                client.write(data)


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(ClientSide, "127.0.0.1", int(PORT))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
