"""Step 8 of a call's way: handing it to its connector, under a lease."""

import asyncio
import base64
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Literal, NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from gateway import telemetry
from gateway.catalog.manifests import ATTACHMENTS
from gateway.errors import Code, Refusal
from gateway.gate.outcomes import AttemptResult, attempt_result, reads_as_not_run, record_attempts
from gateway.gate.waiting import CallWatcher
from gateway.hap.canonical import Json
from gateway.hap.tickets import Ticket
from gateway.policy.tools import Tool
from gateway.store.batches import GroupCommit
from gateway.store.calls import files, records, texts
from gateway.store.calls.call import AttachedFile, Call, Outcome, State, with_state
from gateway.store.database import Database
from gateway.store.locks import ALONE
from gateway.upstream.connectors import Connectors
from gateway.upstream.links import OnProgress
from gateway.upstream.messages import METHOD_NOT_FOUND
from gateway.upstream.replies import Answered, NotRun, Reply

log = logging.getLogger(__name__)


SETTLE = "hap/settle"
FLIGHT_SECONDS = 600
"""How long a call counts as in flight, where its connector says "unknown" and no more."""
LARGE_TO_ONE_CONNECTOR = 2
"""How many calls with large files are in memory on their way to it."""


class TicketFate(NamedTuple):
    """What a connector says became of a ticket."""

    said: Literal["executed", "void", "unknown", "in flight", "nothing", "out of reach"]
    """`unknown`: it has finished and does not know, or it has no way to settle tickets.
    `nothing`: it did not answer. `out of reach`: this process has other settings for it than the
    gateway has, and so could not ask."""
    proof: AttemptResult | None = None

    @property
    def may_still_run(self) -> bool:
        """Whether the ticket may be unspent, or its call in flight."""
        return self.said in ("in flight", "nothing", "out of reach")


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
        self._large: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(LARGE_TO_ONE_CONNECTOR)
        )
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
            judged = partial(
                attempt_result, call, reply, setup=tool.rule.is_setup, may_wait=may_wait
            )
            believed = tool.manifest.errors_mean_not_run
            attempt = judged(believe_errors=believed)
            # The manifest speaks for the connector's results. Other errors may be a front end's.
            settled_by_manifest = believed and isinstance(reply, Answered)
            if tool.listing.target and reads_as_not_run(reply) and not settled_by_manifest:
                fate = await self.ask_about(call, tool, ticket)
                if fate.said == "void" or (fate.said == "nothing" and believed):
                    attempt = judged(believe_errors=True)
                else:
                    attempt = fate.proof or judged()._replace(state=State.UNKNOWN)
            return await self.record_attempt(attempt)

    async def repeat(self, call: Call, tool: Tool, ticket: Ticket) -> Call:
        """Forward an errored call again, under its first key. Only a success ends the doubt."""
        with self.lease(call.id):
            reply = await self.send(call, tool, ticket)
            attempt = attempt_result(call, reply, setup=tool.rule.is_setup, may_wait=False)
            if attempt.state is State.FAILED:  # true of this attempt, and not of the first
                attempt = attempt._replace(state=State.ERRORED, code=Code.OUTCOME_UNKNOWN)
            return await self.record_attempt(attempt)

    async def ask_about(self, call: Call, tool: Tool, ticket: Ticket) -> TicketFate:
        """Only a connector that names its target can be asked. It voids an unspent ticket."""
        if tool.listing.target is None:
            return TicketFate("unknown")
        reply = await self._connectors.request(tool.connector, SETTLE, ticket_meta(tool, ticket))
        if isinstance(reply, NotRun) and reply.error_code == METHOD_NOT_FOUND:
            return TicketFate("unknown")
        answer = reply.result if isinstance(reply, Answered) else {}
        match answer.get("outcome"):
            case "void":
                why = Outcome("The call was interrupted before the connector acted on it.")
                failed = AttemptResult(call, State.FAILED, Code.NOT_SENT, why, may_pass=True)
                return TicketFate("void", failed)
            case "executed":
                result = answer.get("result")
                outcome = Outcome(result=result if isinstance(result, dict) else None)
                went = AttemptResult(call, State.EXECUTED, None, outcome, tool.rule.is_setup)
                return TicketFate("executed", went)
            case "unknown":
                now = await self._database.read_async(lambda tx: tx.now)
                in_flight = answer.get("in_flight", abs(now - ticket["timestamp"]) < FLIGHT_SECONDS)
                return TicketFate("in flight" if in_flight else "unknown")
        return TicketFate("nothing")

    async def send(
        self, call: Call, tool: Tool, ticket: Ticket, on_progress: OnProgress | None = None
    ) -> Reply:
        """The only place from which a change reaches a connector. It takes a ticket."""
        assert call.request.arguments is not None
        ids = {name: ticket["id"] for name in (tool.ticket_argument, tool.key_argument) if name}
        arguments = call.request.arguments | ids
        if not (attached := call.request.files):
            return await self._call(tool, ticket, arguments, on_progress)
        async with self._large[tool.connector] if files.are_large(attached) else nullcontext():
            try:
                arguments[ATTACHMENTS] = await asyncio.to_thread(self._contents, attached)
            except (SQLAlchemyError, Refusal):
                return NotRun("its attachments could not be read from the gateway's database")
            return await self._call(tool, ticket, arguments, on_progress)

    def _contents(self, attached: Sequence[AttachedFile]) -> list[Json]:
        """In the form that HAP's connectors take."""

        def packed(file: AttachedFile) -> str:
            parts = files.parts_of(self._database, file)
            return "".join(base64.b64encode(part).decode() for part in parts)

        return [
            {"filename": f.filename, "contentType": f.content_type, "contentBase64": packed(f)}
            for f in attached
        ]

    async def _call(
        self, tool: Tool, ticket: Ticket, arguments: Json, on_progress: OnProgress | None
    ) -> Reply:
        with telemetry.observed_connector(tool.connector) as meta:
            meta["hap"] = ticket_meta(tool, ticket)
            return await self._connectors.call(
                tool.connector, tool.upstream_name, arguments, meta, on_progress
            )

    async def record_attempt(self, attempt: AttemptResult) -> Call:
        try:
            if texts.is_large(attempt.outcome.result):
                call = await asyncio.to_thread(self._record_large, attempt)
            else:
                needs = [records.STANDING(attempt.call.id)]
                call = await self._commits.submit(record_attempts, attempt, needs=needs)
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

    def _record_large(self, attempt: AttemptResult) -> Call:
        """Encrypted before any lock is taken, and stored in a transaction of its own."""
        outcome = texts.outcome_set_apart(self._database.vault, attempt.call.id, attempt.outcome)
        # Only a call's plain success is as simple as a quick transaction's work.
        is_plain = attempt.state is State.EXECUTED and not attempt.setup
        with self._database.write(() if is_plain else ALONE) as tx:
            return record_attempts(tx, [attempt._replace(outcome=outcome)])[0]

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
                        lambda tx: records.extend_lease(tx, slow, tx.now + self._lease_seconds),
                        locks=(),
                    )
                except SQLAlchemyError:
                    log.warning("could not renew the lease of %d calls", len(slow))


def ticket_meta(tool: Tool, ticket: Ticket) -> Json:
    """By `target`, a connector can refuse a call that was meant for another mailbox."""
    target = tool.listing.target
    return {"ticket": ticket, "target": target} if target else {"ticket": ticket}
