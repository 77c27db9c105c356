"""Learning from connectors which mail came back, so that a person is told."""

import asyncio

from gateway.gate.toolbox import LiveTools
from gateway.store.calls import remarks
from gateway.store.calls.remarks import Remark
from gateway.store.database import Database, Transaction
from gateway.upstream.replies import Answered

UNDELIVERED = "hap/undelivered"
_MOST_AT_ONCE = 500


class BounceWatch:
    def __init__(self, database: Database, tools: LiveTools) -> None:
        self._database, self._tools = database, tools
        self._noted: dict[str, set[str]] = {}

    async def tick(self) -> None:
        connectors = {
            tool.connector
            for tool in self._tools.current.tools.values()
            if tool.follows_threads and tool.listing.target and tool.listing.up
            if "read" not in tool.listing.outages
        }
        await asyncio.gather(*map(self._ask, connectors))

    async def _ask(self, connector: str) -> None:
        reply = await self._tools.connectors.request(connector, UNDELIVERED, {})
        listed = reply.result.get("tickets") if isinstance(reply, Answered) else None
        if not isinstance(listed, list):
            return
        reported = {id for id in listed if isinstance(id, str) and id.isprintable()}
        noted = self._noted[connector] = self._noted.get(connector, set()) & reported
        if new := sorted(reported - noted)[:_MOST_AT_ONCE]:

            def note(tx: Transaction) -> list[str]:
                calls = remarks.calls_of_tickets(tx, connector, new)
                for call_id in calls.values():
                    remarks.add(tx, call_id, Remark.UNDELIVERED, None)
                return list(calls)

            # One whose call is not settled yet is tried again.
            if await self._database.read_async(
                lambda tx: remarks.calls_of_tickets(tx, connector, new)
            ):
                noted.update(await self._database.write_async(note))
