"""Finding out what became of an unknown call, without ever sending it blindly."""

from gateway.errors import Code
from gateway.gate.forwarding import Forwarder, ticket_meta
from gateway.gate.outcomes import AttemptResult
from gateway.gate.resumption import late_objection
from gateway.hap.tickets import Ticket
from gateway.policy.tools import Tool
from gateway.store.calls import records
from gateway.store.calls.call import Call, Outcome
from gateway.store.calls.states import State
from gateway.store.database import Database
from gateway.store.transactions import Transaction
from gateway.upstream.connectors import Connectors
from gateway.upstream.replies import Answered

SETTLE = "hap/settle"
PATIENCE_SECONDS = 3600
"""For this long, a connector that cannot tell is asked again. Then only a person settles."""
MARGIN_SECONDS = 120
"""A repeat must arrive while the connector still remembers its key."""


class Settler:
    def __init__(self, database: Database, connectors: Connectors, forwarder: Forwarder) -> None:
        self._database = database
        self._connectors = connectors
        self._forwarder = forwarder

    async def settle(self, call: Call, tool: Tool, ticket: Ticket) -> None:
        with self._forwarder.lease(call.id):
            attempt = await self.ask(call, tool, ticket) or await self._repeat(call, tool, ticket)
            if attempt:
                await self._forwarder.record_attempt(attempt)
                return

        def try_later(tx: Transaction) -> None:
            age = tx.now - ticket["timestamp"]
            worth_asking = (tool.listing.target and age < PATIENCE_SECONDS) or _key_is_remembered(
                tool, age
            )
            records.extend_lease(
                tx, [call.id], tx.now + min(1 + age / 4, 60) if worth_asking else None
            )

        await self._database.write_async(try_later)

    async def ask(self, call: Call, tool: Tool, ticket: Ticket) -> AttemptResult | None:
        """Only a connector that names its target can be asked. It voids an unspent ticket."""
        if tool.listing.target is None:
            return None
        reply = await self._connectors.request(tool.connector, SETTLE, ticket_meta(tool, ticket))
        answer = reply.result if isinstance(reply, Answered) else {}
        if answer.get("outcome") == "void":
            why = Outcome("The call was interrupted before the connector acted on it. Try again.")
            return AttemptResult(call, State.FAILED, Code.NOT_SENT, why)
        if answer.get("outcome") == "executed":
            result = answer.get("result")
            outcome = Outcome(result=result if isinstance(result, dict) else None)
            return AttemptResult(call, State.EXECUTED, None, outcome, tool.rule.is_setup)
        return None

    async def _repeat(self, call: Call, tool: Tool, ticket: Ticket) -> AttemptResult | None:
        """Send it again under its key. Only a success is proof: an error may be the repeat's."""

        def allowed(tx: Transaction) -> bool:
            stored = records.find(tx, call.id) or call
            return (
                (stored.state, stored.ticket_id) == (State.UNKNOWN, ticket["id"])
                and stored.due_at is not None  # or a person has taken it over
                and _key_is_remembered(tool, tx.now - ticket["timestamp"])
                and late_objection(tx, call, tool) is None
            )

        if tool.rule.idempotency is None or not await self._database.write_async(allowed):
            return None
        reply = await self._forwarder.send(call, tool, ticket)
        if isinstance(reply, Answered) and not reply.result.get("isError"):
            outcome = Outcome(result=reply.result)
            return AttemptResult(call, State.EXECUTED, None, outcome, tool.rule.is_setup)
        return None


def _key_is_remembered(tool: Tool, age: float) -> bool:
    kept = tool.rule.idempotency.seconds if tool.rule.idempotency else 0
    return age < kept - min(MARGIN_SECONDS, kept / 2)
