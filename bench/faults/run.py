"""One run: traffic and faults until there are enough of both, then calm, then the evidence."""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from bench.faults.agents import Json, Log, Sender
from bench.faults.checker import AGENTS_LOG, AUDIT_EXPORT, MAILBOX_EXPORT
from bench.faults.user import ROLES, Owner
from bench.faults.world import FAULTS, World, running_world
from gateway.catalog.reloading import LiveCatalog
from gateway.operate.wiring import open_gate
from gateway.store.tables.calls import calls

CALM_SECONDS = 90
"""How long the gateways get to settle everything, once the faults have stopped."""


class Plan(NamedTuple):
    seed: int = 1
    calls: int = 20_000
    faults: int = 100
    seconds: float = 900
    """The traffic ends then, whatever has been reached."""
    pause: float = 1.5
    """The mean time between faults."""

    def chance(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {purpose}")


class Figures(NamedTuple):
    answers: Counter[str]
    faults: Counter[str]
    messages_hit: Counter[str]
    seconds: float
    settling_seconds: float
    tracebacks: int


async def run(plan: Plan, folder: Path) -> Figures:
    """Leaves the checker's three files in the folder, and the processes' logs."""
    answers: Counter[str] = Counter()
    async with running_world(folder / "stack", plan.chance("network")) as world:
        with (folder / AGENTS_LOG).open("w") as file:

            def log(line: Json) -> None:
                if line["kind"] == "call":
                    answers[line["status"]] += 1
                print(json.dumps(line), file=file)

            began = time.monotonic()
            await _traffic(plan, world, log, answers)
        calm = time.monotonic()
        await _settled(world)
        settled = time.monotonic()
        world.require_alive()
        exports = {
            AUDIT_EXPORT: world.stack.spawn("hap-gateway", "audit", "export"),
            MAILBOX_EXPORT: world.stack.spawn("email-mcp", "export"),
        }
        for name, process in exports.items():
            ran = await asyncio.to_thread(process.wait)
            assert ran.returncode == 0, ran.stderr
            (folder / name).write_text(ran.stdout)
        said = "".join(f"== {name}\n{process.stderr}" for name, process in world.started)
        (folder / "processes.log").write_text(said)
        times = calm - began, settled - calm
        return Figures(answers, world.faults, world.network.hits, *times, said.count("Traceback"))


async def _traffic(plan: Plan, world: World, log: Log, answers: Counter[str]) -> None:
    stack, stop = world.stack, asyncio.Event()
    async with (
        open_gate(stack.settings, stack.database, LiveCatalog(None), serving=False) as gate,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client,
        asyncio.TaskGroup() as tasks,
    ):
        for agent, role in ROLES.items():
            key, user = stack.add_agent(agent).key, stack.user(f"owner-of-{agent}")
            owner = Owner(gate, user, agent, plan.chance(user.name), log)
            await owner.give()
            tasks.create_task(owner.revoke_now_and_then(stop))
            tasks.create_task(owner.decide(stop))
            for name in (f"{agent}-{n}" for n in range(role.senders)):
                sender = Sender(name, key, world.urls, client, plan.chance(name), log)
                tasks.create_task(sender.work(stop))
        chance, deadline = plan.chance("faults"), time.monotonic() + plan.seconds
        for number, fault in enumerate(_schedule(chance)):
            await asyncio.sleep(chance.uniform(0, 2 * plan.pause))
            enough = number >= plan.faults and answers.total() >= plan.calls
            if enough or time.monotonic() > deadline:
                break
            tasks.create_task(world.inflict(fault, plan.chance(f"fault {number}")))
            if number % 25 == 4:
                tasks.create_task(world.rotate_the_key())
        stop.set()


def _schedule(chance: random.Random) -> Iterator[str]:
    """Each kind once, so that a short run has them all, and then round after round."""
    faults = list(FAULTS)
    while True:
        yield from chance.sample(faults, len(faults))
        faults = list(Counter(FAULTS).elements())


async def _settled(world: World) -> None:
    """Only a wait. Whether all is settled is for the checker to say."""
    unsettled = select(func.count()).where(calls.c.open.is_not(None))
    with suppress(TimeoutError):
        async with asyncio.timeout(CALM_SECONDS):
            while True:
                with suppress(SQLAlchemyError):
                    left = await world.stack.database.look(
                        lambda tx: tx.execute(unsettled).scalar()
                    )
                    if not (left or world.network.in_flight):
                        return
                await asyncio.sleep(0.2)
