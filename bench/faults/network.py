"""The network between the gateways and the connector, which loses and holds back messages."""

import asyncio
import random
from collections import Counter

import aiohttp
from aiohttp import web

_PASSED_ON = ("authorization", "accept", "content-type", "mcp-")


class Network:
    def __init__(self, port: int, connector_url: str, chance: random.Random, late: float) -> None:
        """`late` is how long a gateway waits for an answer."""
        self._port, self._connector_url = port, connector_url
        self._chance, self._late = chance, late
        self.troubles: set[str] = set()
        self.hits: Counter[str] = Counter()
        self.in_flight = 0

    async def open(self) -> None:
        self._client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._runner = web.ServerRunner(web.Server(self._relay, access_log=None))
        await self._runner.setup()
        await self.plug_in()

    async def plug_in(self) -> None:
        self._site = web.TCPSite(self._runner, "127.0.0.1", self._port)
        await self._site.start()

    async def unplug(self) -> None:
        await self._site.stop()
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()

    async def close(self) -> None:
        await self._runner.cleanup()
        await self._client.close()

    async def _relay(self, request: web.BaseRequest) -> web.Response:
        self.in_flight += 1
        try:
            answer = await self._pass(request)
        except (aiohttp.ClientError, OSError):
            answer = None
        finally:
            self.in_flight -= 1
        if answer is None and request.transport:
            request.transport.abort()
        return answer or web.Response()

    async def _pass(self, request: web.BaseRequest) -> web.Response | None:
        body = await request.read()
        changes = b"send_message" in body or b"hap/settle" in body
        troubles = {t for t in sorted(self.troubles) if changes and self._chance.random() < 0.5}
        if "delay requests" in troubles:  # to arrive after the gateway has asked what became of it
            await self._hold("delay requests")
        headers = {k: v for k, v in request.headers.items() if k.lower().startswith(_PASSED_ON)}
        async with self._client.request(
            request.method, self._connector_url, data=body, headers=headers
        ) as reply:
            content = await reply.read()
        if "drop answers" in troubles:
            self.hits["drop answers"] += 1
            return None
        if "delay answers" in troubles:
            await self._hold("delay answers")
        headers = {k: v for k, v in reply.headers.items() if k.lower().startswith(_PASSED_ON)}
        return web.Response(status=reply.status, body=content, headers=headers)

    async def _hold(self, trouble: str) -> None:
        self.hits[trouble] += 1
        await asyncio.sleep(self._late * self._chance.uniform(0.5, 2))
