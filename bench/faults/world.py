"""Three gateways, four connectors, a database and the mail servers, and the ways to hurt them."""

import asyncio
import json
import os
import random
import signal
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import aiohttp
from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError

from bench.faults.agents import Json
from bench.faults.mailroom import Mailroom
from bench.faults.network import Network
from bench.faults.plain import PlainConnector
from bench.faults.storage import STORAGE_FAULTS, Storage, running_storage
from gateway.catalog.catalog import SHIPPED
from tests.approvals.servers import ChatHook
from tests.conftest import free_port
from tests.processes import Process
from tests.stack import Stack

REPLICAS = 3
PATIENCE_SECONDS = 2
"""The gateways' lease and their timeout for the connector: short, so that both run out often."""

FAULTS = {
    "kill a gateway": 6,
    "kill the simulator": 3,
    "crash Postgres": 2,
    "restart Postgres": 1,
    "drop answers": 3,
    "delay answers": 2,
    "delay requests": 2,
    "cut off the simulator": 1,
    "freeze a gateway": 1,
    "SMTP is away": 2,
    "IMAP is away": 1,
    "SMTP stalls": 1,
    "SMTP defers": 1,
    "SMTP hangs up": 1,
    "kill the live mailbox": 1,
    "fill the disk": 1,
    "fail Postgres over": 1,
    "silence Postgres": 1,
    "step the clock": 2,
}
"""With how many of each are in one round."""
SLOW_TO_SETTLE = ("kill the live mailbox", "silence Postgres")
"""A send that the first cuts short counts as in flight for three minutes. The second lasts until
the gateways' deadline."""


class World:
    def __init__(
        self,
        stack: Stack,
        storage: Storage,
        network: Network,
        mailroom: Mailroom,
        plain: dict[str, PlainConnector],
        port: int,
    ) -> None:
        self.stack, self.storage, self.network = stack, storage, network
        self.mailroom, self.plain = mailroom, plain
        self.ports = {f"gateway {n}": free_port() if n else stack.port for n in range(REPLICAS)}
        self.urls = [f"http://127.0.0.1:{port}/mcp" for port in self.ports.values()]
        self.ports |= {"simulator": port, "live mailbox": free_port()}
        self.faults: Counter[str] = Counter()
        self.started: list[tuple[str, Process]] = []
        self._running: dict[str, Process] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def possible_faults(self) -> dict[str, int]:
        lacking = STORAGE_FAULTS - self.storage.faults
        return {fault: weight for fault, weight in FAULTS.items() if fault not in lacking}

    @property
    def hits(self) -> Counter[str]:
        parts = (self.network, self.mailroom, *self.plain.values())
        return sum((part.hits for part in parts), Counter())

    def write_manifests(self) -> None:
        shipped = json.loads((SHIPPED / "email.manifest.json").read_bytes())
        address = shipped["mcp"] | {"url": f"http://127.0.0.1:{self.ports['live mailbox']}/mcp"}
        live = shipped | {"id": "live", "prefix": "live__", "mcp": address}
        for each in (live, *(connector.manifest(shipped) for connector in self.plain.values())):
            (self.stack.profiles / f"{each['id']}.manifest.json").write_text(json.dumps(each))

    async def start(self, name: str) -> None:
        """Again and again, as a supervisor would: neither program starts without its database."""
        program, port = "hap-gateway" if "gateway" in name else "email-mcp", self.ports[name]
        own_database = {"DATABASE_URL": str(self.stack.folder / "live.db")}
        env = self.mailroom.settings | own_database if name == "live mailbox" else {}
        async with aiohttp.ClientSession() as client, asyncio.timeout(120):
            while True:
                process = self.stack.spawn(program, "serve", "--port", port, env=env)
                self._running[name] = process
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
            case "kill a gateway" | "kill the simulator" | "kill the live mailbox":
                name = gateway if "gateway" in fault else fault.removeprefix("kill the ")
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
            case _ if fault in self.storage.faults:
                async with self._turns["storage"]:
                    await asyncio.to_thread(self.storage.inflict, fault, chance)
            case _ if fault.startswith(("SMTP", "IMAP")):
                # One at a time: if a stalled server were cut off, no one could know what it did.
                async with self._turns["mail servers"]:
                    await self.mailroom.inflict(fault, seconds)
            case "cut off the simulator":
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
        await asyncio.to_thread(self.stack.run, "keys", "rotate")

    async def open_calls(self) -> int | None:
        """None while the database is away."""

        def ask() -> int:
            with self.stack.database.read() as connection:
                return connection.scalar(text("SELECT count(*) FROM calls WHERE open IS NOT NULL"))

        with suppress(SQLAlchemyError):
            return await asyncio.to_thread(ask)
        return None

    async def is_sent(self, connector: str, body: str) -> bool | None:
        """What a person sees who looks in that mailbox now. None if it cannot be opened."""
        if connector == "email":
            return await asyncio.to_thread(self.storage.simulator_has, body)
        if connector == "live":
            return self.mailroom.look_for(body)
        return any(mail["body"] == body for mail in self.plain[connector].sent)

    async def all_mail(self) -> list[Json]:
        simulated = [
            {key: row[key] for key in ("id", "ticket_id", "subject", "body")}
            | {key: json.loads(row[f"{key}_json"] or "[]") for key in ("to", "cc")}
            | {"connector": "email"}
            for row in await asyncio.to_thread(self.stack.sent)
        ]
        others = (self.mailroom, *self.plain.values())
        return simulated + [mail for each in others for mail in each.sent]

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
async def running_world(folder: Path, database: str, chance: random.Random) -> AsyncIterator[World]:
    async with AsyncExitStack() as ending:
        storage = ending.enter_context(running_storage(database, folder))
        mailroom = Mailroom(chance, PATIENCE_SECONDS)
        ending.callback(mailroom.close)
        chat = ending.enter_context(ChatHook())
        stack = Stack(
            folder,
            storage.url,
            HAP_LEASE_SECONDS=PATIENCE_SECONDS,
            HAP_CONNECTOR_TIMEOUT=PATIENCE_SECONDS,
            HAP_LOG_LEVEL="warning",
            HAP_NOTIFY_URL=chat.url,
            **storage.environment,
        )
        ending.callback(stack.close)
        port = free_port()
        url = f"http://127.0.0.1:{port}/mcp"
        network = Network(stack.connector_port, url, chance, PATIENCE_SECONDS)
        await network.open()
        ending.push_async_callback(network.close)
        plain = {}
        for name in ("plain", "keyed"):
            plain[name] = PlainConnector(name, chance, PATIENCE_SECONDS, keyed=name == "keyed")
            await plain[name].open()
            ending.push_async_callback(plain[name].close)
        world = World(stack, storage, network, mailroom, plain, port)
        world.write_manifests()
        for gateways in (False, True):
            await asyncio.gather(
                *(world.start(n) for n in world.ports if ("gateway" in n) == gateways)
            )
        yield world
