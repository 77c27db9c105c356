"""One of two people who decide on the same proposals at the same moment, as a process."""

import asyncio
import time
from contextlib import closing

from gateway.app import open_app
from gateway.approvals import decisions
from gateway.approvals.decisions import Decider
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import LiveCatalog
from gateway.errors import Refusal


def race(settings, user, verdict, ids, start, results):
    """Each loser starts a little earlier next time, so that the two keep meeting."""
    by, outcomes = Decider(user, "terminal"), []

    async def decide(app, id):
        if verdict == "approve":
            await app.approvals.approve(id, by)
        else:
            await app.database.write_async(lambda tx: decisions.reject(tx, id, by))

    async def run(database):
        handicap = 0.0
        async with open_app(settings, database, LiveCatalog(None), serving=False) as app:
            for id in ids:
                start.wait(60)
                time.sleep(handicap)
                try:
                    await decide(app, id)
                    outcomes.append("won")
                    handicap += 0.001
                except Refusal as refusal:
                    outcomes.append(refusal.code.value)
                    handicap = max(handicap - 0.001, 0)

    with closing(open_storage(settings)) as database:
        asyncio.run(run(database))
    results.put((verdict, outcomes))
