"""Steps 8 and 9 of a call's way: handing it to its connector, and recording what came of that."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from gateway import telemetry
from gateway.catalog.manifests import ReadRule
from gateway.errors import Code, Refusal
from gateway.gate import proposals
from gateway.gate.waiting import CallWatcher
from gateway.hap.canonical import Json
from gateway.hap.tickets import Ticket
from gateway.hap.windows import DAY
from gateway.identity.agents import Status, agent_by_id
from gateway.mandates.signed import mandate_by_id
from gateway.policy.reads import within_window
from gateway.policy.tools import Tool
from gateway.store.calls import guards, records
from gateway.store.calls.call import Call, Outcome, State, because, with_state
from gateway.store.database import Database, GroupCommit, Transaction
from gateway.upstream.connectors import Connectors
from gateway.upstream.links import OnProgress
from gateway.upstream.replies import Answered, MaybeRun, Reply

log = logging.getLogger(__name__)


class AttemptResult(NamedTuple):
    """How one attempt to forward a call ended."""

    call: Call
    """As it was when the attempt began."""
    state: State
    code: Code | None = None
    outcome: Outcome = Outcome()
    setup: bool = False
    """Whether it loaded or cleared test data."""


def attempt_result(call: Call, reply: Reply, *, setup: bool, may_wait: bool) -> AttemptResult:
    if isinstance(reply, MaybeRun):
        return AttemptResult(
            call, State.UNKNOWN, Code.OUTCOME_UNKNOWN, Outcome(_sentence(reply.reason))
        )
    if isinstance(reply, Answered):
        if not reply.result.get("isError"):
            return AttemptResult(call, State.EXECUTED, None, Outcome(result=reply.result), setup)
        if _says_unknown(reply.result):
            why = "The connector cannot tell whether it went through."
            return AttemptResult(call, State.UNKNOWN, Code.OUTCOME_UNKNOWN, Outcome(why))
        return AttemptResult(
            call, State.FAILED, Code.CONNECTOR_REFUSED, Outcome(result=reply.result)
        )
    if reply.retry_after is None:
        code = Code.CONNECTOR_UNAVAILABLE if reply.error_code is None else Code.CONNECTOR_REFUSED
        return AttemptResult(call, State.FAILED, code, Outcome(_sentence(reply.reason)))
    busy = Outcome("The connector's budget is used up for now.", None, math.ceil(reply.retry_after))
    waits = may_wait and reply.retry_after <= DAY
    return AttemptResult(call, State.DELAYED if waits else State.FAILED, Code.CONNECTOR_BUSY, busy)


def _sentence(reason: str) -> str:
    return f"{reason[:1].upper()}{reason[1:].rstrip('.')}."


def _says_unknown(result: Json) -> bool:
    meta = result.get("_meta")
    hap = meta.get("hap") if isinstance(meta, dict) else None
    return isinstance(hap, dict) and hap.get("outcome") == "unknown"


def record_attempts(tx: Transaction, attempts: Sequence[AttemptResult]) -> list[Call]:
    """A step of group commit. Gives each call as it now stands."""
    standings = records.standings(tx, [attempt.call.id for attempt in attempts])
    ended = []
    for attempt in attempts:
        call = attempt.call
        state, ticket_id = standings.get(call.id, (State.NEW, None))
        # Once a lease has run out, another attempt may be under way: only success still counts.
        late_success = state is State.UNKNOWN and attempt.state is State.EXECUTED
        if ticket_id == call.ticket_id and (state is call.state or late_success):
            call = _end(tx, replace(call, state=state) if late_success else call, attempt)
            standings[call.id] = call.state, call.ticket_id
        else:
            call = records.find(tx, call.id) or call
        ended.append(call)
    return ended


def _end(tx: Transaction, call: Call, attempt: AttemptResult) -> Call:
    _, state, code, outcome, setup = attempt
    never_ran = state is State.FAILED and outcome.result is None
    if never_ran and call.proposed_at and call.mandate_id:
        mandate = mandate_by_id(tx, call.mandate_id)
        agent = agent_by_id(tx, call.agent_id)
        if mandate.status(tx.now) == "active" and agent.status is not Status.REVOKED:
            why = f"It was approved, but did not go. {outcome.message}"
            again = proposals.proposed(tx.now, mandate, call.request, why)
            return records.save_transition(tx, call, State.PENDING, **again)
    due_at = None
    if state in (State.DELAYED, State.UNKNOWN):
        due_at = tx.now + (outcome.retry_after or 0)
    call = records.save_transition(tx, call, state, code=code, outcome=outcome, due_at=due_at)
    if setup and call.connector and call.pin:
        guards.free_settled(tx, call.connector, call.pin)
    return call


def end_read(
    call: Call, reply: Reply, rule: ReadRule | None, oldest: float | None
) -> tuple[Call, Json | None]:
    """The ended call, and the result that the agent may see. A read's result is never stored."""
    if not isinstance(reply, Answered):
        _, _, code, outcome, _ = attempt_result(call, reply, setup=False, may_wait=False)
        code = Code.CONNECTOR_UNAVAILABLE if code is Code.OUTCOME_UNKNOWN else code
        return with_state(call, State.FAILED, call.at, code=code, outcome=outcome), None
    result = reply.result
    if result.get("isError"):
        return with_state(call, State.FAILED, call.at, code=Code.CONNECTOR_REFUSED), result
    try:
        if rule and oldest is not None:
            result = within_window(result, rule, oldest)
    except Refusal as refusal:
        return with_state(call, State.REFUSED, call.at, decision="refuse", **because(refusal)), None
    return with_state(call, State.EXECUTED, call.at), result


def record_reads(tx: Transaction, reads: Sequence[Call]) -> list[Call]:
    """A step of group commit."""
    return [records.add(tx, call) for call in reads]


class Forwarder:
    def __init__(
        self,
        database: Database,
        commits: GroupCommit,
        connectors: Connectors,
        waiting: CallWatcher,
        lease_seconds: float,
    ) -> None:
        self._database, self._commits, self._connectors = database, commits, connectors
        self._watcher, self._lease_seconds = waiting, lease_seconds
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
        self._watcher.nudge(call.id)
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
