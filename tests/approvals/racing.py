"""One of two people who decide on the same proposals at the same moment, as a process."""

import asyncio
import time
from contextlib import closing

from gateway.approvals import decisions
from gateway.approvals.deciders import Decider
from gateway.catalog.reloading import LiveCatalog
from gateway.errors import Refusal
from gateway.operate.storage import open_storage
from gateway.operate.wiring import open_gate


def race(settings, user, verdict, ids, start, results):
    """Each loser starts a little earlier next time, so that the two keep meeting."""
    by, outcomes = Decider(user, "terminal"), []

    async def decide(gate, id):
        if verdict == "approve":
            await decisions.approve(gate, id, by)
        else:
            await gate.database.write_async(lambda tx: decisions.reject(tx, id, by))

    async def run(database):
        handicap = 0.0
        async with open_gate(settings, database, LiveCatalog(None), serving=False) as gate:
            for id in ids:
                start.wait(60)
                time.sleep(handicap)
                try:
                    await decide(gate, id)
                    outcomes.append("won")
                    handicap += 0.001
                except Refusal as refusal:
                    outcomes.append(refusal.code.value)
                    handicap = max(handicap - 0.001, 0)

    with closing(open_storage(settings)) as database:
        asyncio.run(run(database))
    results.put((verdict, outcomes))
