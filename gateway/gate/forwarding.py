"""Step 8 of a call's way: handing a ticketed change to its connector, under a lease."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from gateway import telemetry
from gateway.gate.outcomes import AttemptResult, attempt_result, record_attempts
from gateway.gate.waiting import CallWatcher
from gateway.hap.canonical import Json
from gateway.hap.tickets import Ticket
from gateway.policy.tools import Tool
from gateway.store.batches import GroupCommit
from gateway.store.calls import records
from gateway.store.calls.call import Call, with_state
from gateway.store.calls.states import State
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
        waiting: CallWatcher,
        lease_seconds: float,
    ) -> None:
        self._database = database
        self._commits = commits
        self._connectors = connectors
        self._waiting = waiting
        self._lease_seconds = lease_seconds
        self._heartbeat: asyncio.Task[None] | None = None
        self._unrecorded: list[AttemptResult] = []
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
            attempt = attempt_result(call, reply, setup=tool.rule.is_setup, may_wait=may_wait)
            return await self.record_attempt(attempt)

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

    async def record_attempt(self, attempt: AttemptResult) -> Call:
        try:
            call = await self._commits.submit(record_attempts, attempt)
        except SQLAlchemyError:
            log.warning("could not record how call %s ended; will try again", attempt.call.id)
            self._unrecorded.append(attempt)
            state = attempt.state
            # Such a call may still be tried again, so its agent must not be told that it failed.
            if state is State.DELAYED or (state is State.FAILED and attempt.call.proposed_at):
                return attempt.call
            return with_state(attempt.call, state, 0, code=attempt.code, outcome=attempt.outcome)
        self._waiting.nudge(call.id)
        return call

    async def record_overdue(self) -> None:
        """Record the attempts that ended while the database was away."""
        attempts, self._unrecorded = self._unrecorded, []
        await asyncio.gather(*map(self.record_attempt, attempts))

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
    """By `target`, a connector can refuse a call that was meant for another mailbox."""
    target = tool.listing.target
    return {"ticket": ticket, "target": target} if target else {"ticket": ticket}
