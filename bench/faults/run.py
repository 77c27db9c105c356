"""One run: traffic and faults until there are enough of both, then calm, then the evidence."""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import aiohttp

from bench.faults.agents import Json, Log, Sender
from bench.faults.checker import AGENTS_LOG, AUDIT_EXPORT, MAILBOX_EXPORT
from bench.faults.people import ROLES, Owner, read_what_was_never_sent
from bench.faults.recovery import Recovery, Service
from bench.faults.world import SLOW_TO_SETTLE, World, running_world

CALM_SECONDS = 240
"""How long the gateways and the people get to settle everything, once the faults have stopped."""
_JUDGED = (
    "ok",
    "error",
    "refused",
    "pending",
    "rejected",
    "expired",
    "failed",
    "unknown",
    "withdrawn",
)
_OUTAGES = ("GATEWAY_UNAVAILABLE", "CONNECTOR_UNAVAILABLE")


class Plan(NamedTuple):
    seed: int = 1
    calls: int = 20_000
    faults: int = 100
    seconds: float = 1800
    """The traffic ends then, whatever has been reached."""
    overlap: float = 0.3
    """The share of faults that come on top of the one before."""
    database: str = "Postgres"
    without: str = ""
    """Faults to leave out, with commas between them."""

    def chance(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {purpose}")


class Figures(NamedTuple):
    answers: Counter[str]
    unanswered: Counter[str]
    """Requests that met an outage, or were given up. They do not count as calls."""
    faults: Counter[str]
    messages_hit: Counter[str]
    seconds: float
    settling_seconds: float
    tracebacks: int
    recoveries: list[Recovery]


async def run(plan: Plan, folder: Path) -> Figures:
    """Leaves the checker's three files in the folder, and the processes' logs."""
    answers: Counter[str] = Counter()
    unanswered: Counter[str] = Counter()
    async with running_world(folder / "stack", plan.database, plan.chance("network")) as world:
        service = Service({*world.urls, *(role.connector for role in ROLES.values())})
        with (folder / AGENTS_LOG).open("w") as file:

            def log(line: Json) -> None:
                if line["kind"] == "call":
                    outage = line.get("code") in _OUTAGES
                    kind = line["code"] if outage else line["status"]
                    (answers if kind in _JUDGED else unanswered)[kind] += 1
                    service.hear(line)
                print(json.dumps(line), file=file)

            began = time.monotonic()
            calm = await _traffic(plan, world, log, answers, service)
        settled = time.monotonic()
        world.require_alive()
        exporting = asyncio.to_thread(world.stack.run, "audit", "export")
        ran, sent = await asyncio.gather(exporting, world.all_mail())
        assert ran.returncode == 0, ran.stderr
        (folder / AUDIT_EXPORT).write_text(ran.stdout)
        (folder / MAILBOX_EXPORT).write_text(json.dumps(sent))
        said = "".join(f"== {name}\n{process.stderr}" for name, process in world.started)
        (folder / "processes.log").write_text(said)
        times = calm - began, settled - calm
        counts = answers, unanswered, world.faults, world.hits
        return Figures(*counts, *times, said.count("Traceback"), service.recoveries)


async def _traffic(
    plan: Plan, world: World, log: Log, answers: Counter[str], service: Service
) -> float:
    """Returns once all is settled. Gives the moment at which the last fault and call had ended."""
    stack, stop, settled = world.stack, asyncio.Event(), asyncio.Event()
    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        ) as client,
        asyncio.TaskGroup() as deciding,
    ):
        owners, keys = {}, {}
        stack.user("admin")  # the first user would see everyone's calls
        for agent in ROLES:
            keys[agent], chance = stack.add_agent(agent).key, plan.chance(f"owner of {agent}")
            owners[agent] = await asyncio.to_thread(Owner, world, client, agent, chance, log)
            await owners[agent].give()
        deciding.create_task(read_what_was_never_sent(world, settled, log))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(world.mailroom.receive_and_archive(stop))
            for agent, owner in owners.items():
                deciding.create_task(owner.attend(settled))
                tasks.create_task(owner.revoke_now_and_then(answers.total, stop))
                for name in (f"{agent}-{n}" for n in range(ROLES[agent].senders)):
                    who = name, ROLES[agent].connector, keys[agent]
                    sender = Sender(*who, world.urls, client, plan.chance(name), log)
                    tasks.create_task(sender.work(stop))
            with suppress(TimeoutError):
                async with asyncio.timeout(plan.seconds):
                    await _inflict_faults(plan, world, answers, service, tasks)
            stop.set()
        calm = time.monotonic()
        await _settled(world, owners.values())
        settled.set()
    return calm


async def _inflict_faults(
    plan: Plan, world: World, answers: Counter[str], service: Service, tasks: asyncio.TaskGroup
) -> None:
    """Paced by calls and not by the clock, so that a slow machine is not always down."""

    async def reach(calls: float) -> None:
        while answers.total() < calls:
            await asyncio.sleep(0.01)

    async def let_them_end() -> None:
        if under_way:
            await asyncio.wait(under_way)  # one that waits for its turn must still meet traffic
            await service.comes_back(list(under_way.values()))
            under_way.clear()

    chance, share = plan.chance("faults"), plan.calls / (plan.faults + 1)
    left_out = {fault.strip() for fault in plan.without.split(",")}
    weights = {fault: n for fault, n in world.possible_faults.items() if fault not in left_out}
    under_way: dict[asyncio.Task[None], str] = {}
    for number, fault in enumerate(islice(_schedule(weights, chance), plan.faults)):
        if number and chance.random() < plan.overlap:
            await asyncio.sleep(chance.uniform(0, 0.5))
        else:
            await let_them_end()
            await reach(share * (number + chance.uniform(0.5, 1)))
        under_way[tasks.create_task(world.inflict(fault, plan.chance(f"fault {number}")))] = fault
        if number % 25 == 4:
            tasks.create_task(world.rotate_the_key())
    await let_them_end()
    await reach(plan.calls)


def _schedule(weights: dict[str, int], chance: random.Random) -> Iterator[str]:
    """Each quick kind once, so that a short run has them all, and then round after round."""
    faults = [fault for fault in weights if fault not in SLOW_TO_SETTLE]
    while True:
        yield from chance.sample(faults, len(faults))
        faults = list(Counter(weights).elements())


async def _settled(world: World, owners: Collection[Owner]) -> None:
    """Only a wait. Whether all is settled is for the checker to say."""
    with suppress(TimeoutError):
        async with asyncio.timeout(CALM_SECONDS):
            while (
                await world.open_calls() != 0
                or world.network.in_flight
                or any(owner.busy for owner in owners)  # one may be about to reopen a call
            ):
                await asyncio.sleep(0.2)
