"""Three gateways, the simulator and Postgres as real processes, and the ways to hurt them."""

import asyncio
import os
import random
import signal
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from sqlalchemy.exc import SQLAlchemyError

from bench.faults.network import Network
from bench.faults.postgres import Postgres
from gateway.authority import keys
from tests.conftest import free_port
from tests.processes import Process
from tests.stack import Stack

REPLICAS = 3
PATIENCE_SECONDS = 2
"""The gateways' lease and their timeout for the connector: short, so that both run out often."""

FAULTS = {
    "kill a gateway": 6,
    "kill the connector": 3,
    "crash Postgres": 2,
    "restart Postgres": 1,
    "drop answers": 3,
    "delay answers": 2,
    "delay requests": 2,
    "cut off the connector": 1,
    "freeze a gateway": 1,
}
"""With how many of each are in one round."""


class World:
    def __init__(self, stack: Stack, postgres: Postgres, network: Network, port: int) -> None:
        self.stack, self.postgres, self.network = stack, postgres, network
        self.ports = {f"gateway {n}": free_port() for n in range(REPLICAS)}
        self.urls = [f"http://127.0.0.1:{port}/mcp" for port in self.ports.values()]
        self.ports["connector"] = port
        self.faults: Counter[str] = Counter()
        self.started: list[tuple[str, Process]] = []
        self._running: dict[str, Process] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def start(self, name: str) -> None:
        """Again and again, as a supervisor would: neither program starts without its database."""
        program = "email-mcp" if name == "connector" else "hap-gateway"
        port = self.ports[name]
        async with aiohttp.ClientSession() as client, asyncio.timeout(120):
            while True:
                process = self._running[name] = self.stack.spawn(program, "serve", "--port", port)
                self.started.append((name, process))
                while process.poll() is None:
                    with suppress(aiohttp.ClientError):
                        async with client.get(f"http://127.0.0.1:{port}/healthz"):
                            return
                    await asyncio.sleep(0.05)
                await asyncio.sleep(0.3)

    async def inflict(self, fault: str, chance: random.Random) -> None:
        """Returns once it is over. Faults overlap, unless they hit the same thing."""
        seconds, gateway = chance.uniform(0.1, 1), f"gateway {chance.randrange(REPLICAS)}"
        match fault:
            case "kill a gateway" | "kill the connector":
                name = gateway if "gateway" in fault else "connector"
                async with self._turns[name]:
                    await self._kill(name)
                    await asyncio.sleep(seconds / 2)
                    await self.start(name)
            case "freeze a gateway":  # it wakes with leases that others have taken over
                async with self._turns[gateway]:
                    os.kill(self._running[gateway].pid, signal.SIGSTOP)
                    try:
                        await asyncio.sleep(PATIENCE_SECONDS + seconds)
                    finally:
                        os.kill(self._running[gateway].pid, signal.SIGCONT)
            case "crash Postgres" | "restart Postgres":
                async with self._turns["postgres"]:
                    mode = "immediate" if "crash" in fault else "fast"
                    await asyncio.to_thread(self.postgres.stop, mode)
                    await asyncio.to_thread(self.postgres.start)
            case "cut off the connector":
                async with self._turns[fault]:
                    await self.network.unplug()
                    await asyncio.sleep(seconds)
                    await self.network.plug_in()
            case _:
                async with self._turns[fault]:
                    self.network.troubles.add(fault)
                    # By messages hit, so that a slow machine gets as many as a fast one.
                    enough = self.network.hits[fault] + 20 * seconds
                    with suppress(TimeoutError):
                        async with asyncio.timeout(5):
                            while self.network.hits[fault] < enough:
                                await asyncio.sleep(0.01)
                    self.network.troubles.discard(fault)
        self.faults[fault] += 1

    async def rotate_the_key(self) -> None:
        file = self.stack.settings.issuers_file
        with suppress(SQLAlchemyError):
            await self.stack.database.write_async(lambda tx: keys.rotate(tx, file))

    def require_alive(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} ended by itself:\n{process.stderr[-2000:]}")

    async def _kill(self, name: str) -> None:
        process = self._running[name]
        if process.poll() is not None:
            raise RuntimeError(f"{name} ended by itself:\n{process.stderr[-2000:]}")
        os.kill(process.pid, signal.SIGKILL)
        while process.poll() is None:
            await asyncio.sleep(0.01)


@asynccontextmanager
async def running_world(folder: Path, chance: random.Random) -> AsyncIterator[World]:
    async with AsyncExitStack() as ending:
        postgres = Postgres()
        ending.callback(postgres.close)
        postgres.create()
        stack = Stack(
            folder,
            postgres.url,
            HAP_LEASE_SECONDS=PATIENCE_SECONDS,
            HAP_CONNECTOR_TIMEOUT=PATIENCE_SECONDS,
            HAP_LOG_LEVEL="warning",
        )
        ending.callback(stack.close)
        port = free_port()
        url = f"http://127.0.0.1:{port}/mcp"
        network = Network(stack.connector_port, url, chance, PATIENCE_SECONDS)
        await network.open()
        ending.push_async_callback(network.close)
        world = World(stack, postgres, network, port)
        await world.start("connector")
        await asyncio.gather(*(world.start(name) for name in world.ports if name != "connector"))
        yield world
