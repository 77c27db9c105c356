"""Puts a server far away: `python distance.py PORT HOST SERVER_PORT MILLISECONDS COUNT_FILE`.

Each of the server's answers arrives that much later. The file holds the number of round trips.
"""

import asyncio
import mmap
import sys
from collections import deque
from pathlib import Path
from time import monotonic

import uvloop

PORT, HOST, SERVER_PORT, MILLISECONDS, COUNT_FILE = sys.argv[1:]
DELAY = float(MILLISECONDS) / 1000
Path(COUNT_FILE).write_bytes(bytes(8))
with Path(COUNT_FILE).open("r+b") as file:
    round_trips = mmap.mmap(file.fileno(), 8)


class ClientSide(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.answered = transport, True
        self.server: asyncio.Transport | None = None
        self.early = b""
        self.connecting = asyncio.create_task(self.connect())

    async def connect(self) -> None:
        loop = asyncio.get_running_loop()
        self.server, _ = await loop.create_connection(lambda: ServerSide(self), HOST, SERVER_PORT)
        self.server.write(self.early)
        if self.transport.is_closing():
            self.server.close()

    def data_received(self, data: bytes) -> None:
        if self.answered:
            round_trips[:] = (int.from_bytes(round_trips) + 1).to_bytes(8)
            self.answered = False
        if self.server:
            self.server.write(data)
        else:
            self.early += data

    def connection_lost(self, _: object) -> None:
        if self.server:
            self.server.close()


class ServerSide(asyncio.Protocol):
    def __init__(self, client: ClientSide) -> None:
        self.client = client
        self.on_the_way: deque[tuple[float, bytes]] = deque()

    def data_received(self, data: bytes) -> None:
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
