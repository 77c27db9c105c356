"""Step 7 of a call's way: handing a ticketed change to its connector, under a lease."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from gateway import telemetry
from gateway.gate import records
from gateway.gate.endings import Ending, ending_of, record_endings
from gateway.gate.records import Call, Json
from gateway.gate.states import State
from gateway.gate.tools import Tool
from gateway.gate.waiting import Waiting
from gateway.hap.tickets import Ticket
from gateway.store.batches import GroupCommit
from gateway.store.database import Database
from gateway.upstream.connectors import Connectors
from gateway.upstream.links import OnProgress
from gateway.upstream.replies import Reply

log = logging.getLogger(__name__)


class Forwarder:
    def __init__(
        self,
        database: Database,
        commits: GroupCommit,
        connectors: Connectors,
        waiting: Waiting,
        lease_seconds: float,
    ) -> None:
        self._database = database
        self._commits = commits
        self._connectors = connectors
        self._waiting = waiting
        self._lease_seconds = lease_seconds
        self._heartbeat: asyncio.Task[None] | None = None
        self._unrecorded: list[Ending] = []
        self.leased: Counter[str] = Counter()
        """The calls that this process is working on."""

    async def forward(
        self,
        call: Call,
        tool: Tool,
        ticket: Ticket,
        on_progress: OnProgress | None = None,
        *,
        may_wait: bool = True,
    ) -> Call:
        with self.lease(call.id):
            reply = await self.send(call, tool, ticket, on_progress)
            ending = ending_of(call, reply, setup=tool.rule.is_setup, may_wait=may_wait)
            return await self.record(ending)

    async def send(
        self, call: Call, tool: Tool, ticket: Ticket, on_progress: OnProgress | None = None
    ) -> Reply:
        """The only place from which a change reaches a connector. It takes a ticket."""
        assert call.request.arguments is not None
        ids = {name: ticket["id"] for name in (tool.ticket_argument, tool.key_argument) if name}
        arguments = call.request.arguments | ids
        with telemetry.observed_connector(tool.connector) as meta:
            meta["hap"] = ticket_meta(tool, ticket)
            return await self._connectors.call(
                tool.connector, tool.upstream_name, arguments, meta, on_progress
            )

    async def record(self, ending: Ending) -> Call:
        try:
            call = await self._commits.submit(record_endings, ending)
        except SQLAlchemyError:
            log.warning("could not record how call %s ended; will try again", ending.call.id)
            self._unrecorded.append(ending)
            state = ending.state
            # Until it is recorded, an approved or delayed call may still be tried again.
            if state is State.DELAYED or (state is State.FAILED and ending.call.proposed_at):
                return ending.call
            return records.moved(ending.call, state, 0, code=ending.code, outcome=ending.outcome)
        self._waiting.nudge(call.id)
        return call

    async def record_overdue(self) -> None:
        """What could not be recorded while the database was away."""
        endings, self._unrecorded = self._unrecorded, []
        await asyncio.gather(*map(self.record, endings))

    @contextmanager
    def lease(self, call_id: str) -> Iterator[None]:
        """Keep other processes off the call. If this one dies, the lease runs out."""
        self.leased[call_id] += 1
        if self._heartbeat is None or self._heartbeat.done():
            self._heartbeat = asyncio.create_task(self._renew_leases())
        try:
            yield
        finally:
            self.leased[call_id] -= 1
            if not self.leased[call_id]:
                del self.leased[call_id]

    async def _renew_leases(self) -> None:
        while ids := set(self.leased):
            await asyncio.sleep(self._lease_seconds / 4)
            if slow := ids & set(self.leased):
                try:
                    await self._database.write_async(
                        lambda tx: records.extend_lease(tx, slow, tx.now + self._lease_seconds)
                    )
                except SQLAlchemyError:
                    log.warning("could not renew the lease of %d calls", len(slow))


def ticket_meta(tool: Tool, ticket: Ticket) -> Json:
    """`target` lets a connector refuse a call that was meant for what it was before."""
    target = tool.listing.target
    return {"ticket": ticket, "target": target} if target else {"ticket": ticket}
