"""Forwarding a read: telling its connector what only the gateway knows, and waiting for mail."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from gateway import telemetry
from gateway.errors import Refusal
from gateway.gate.look_ups import window_meta
from gateway.gate.own_tools import LONGEST_WAIT
from gateway.gate.snapshots import message_id_of
from gateway.gate.threads import whole_list
from gateway.gate.turns import Turns
from gateway.hap.canonical import Json
from gateway.identity.agents import ThreadKey
from gateway.policy.reads import payload
from gateway.policy.snapshot import ParsedCall
from gateway.policy.tools import Tool
from gateway.store.calls import remarks
from gateway.store.calls.call import Call, State
from gateway.store.database import Database, Transaction
from gateway.upstream.connectors import Connectors
from gateway.upstream.links import OnProgress
from gateway.upstream.replies import Answered, Reply

SHORTEST_WAIT = 1
"""A shorter one is an ordinary read, so that no search is to be had for nothing."""
TURN_SECONDS = 4
"""A wait is made in turns, since a person's rejection can open a message meanwhile."""


def seconds_to_wait(parsed: ParsedCall | Refusal) -> float:
    read = parsed.tool.rule.read if isinstance(parsed, ParsedCall) else None
    if not (isinstance(parsed, ParsedCall) and read and read.wait_argument):
        return 0
    seconds = parsed.arguments.values.get(read.wait_argument)
    is_a_wait = isinstance(seconds, int | float) and seconds >= SHORTEST_WAIT
    return float(min(seconds or 0, LONGEST_WAIT)) if is_a_wait else 0


def in_someones_hands(tx: Transaction, tool: Tool, oldest: float | None) -> list[str]:
    """The messages that have a call under way, or that a person has taken."""
    calls = (
        call
        for call in remarks.under_way(tx, tool.connector)
        if tool.has_mode_of(call.pin) and (call.state is not State.PENDING or call.waits(tx.now))
    )
    left = remarks.left_messages(tx, tool.connector, min(oldest or 0, tx.now))
    ids = [*(message_id_of(tx.vault, call) for call in calls)]
    ids += [id for pin, id in left if tool.has_mode_of(pin)]
    return list(dict.fromkeys(filter(None, ids)))


class Reads:
    def __init__(
        self,
        database: Database,
        connectors: Connectors,
        turns: Turns,
        is_stopping: Callable[[], bool],
    ) -> None:
        self._database, self._connectors = database, connectors
        self._turns, self._is_stopping = turns, is_stopping

    async def fetch(
        self,
        call: Call,
        parsed: ParsedCall,
        oldest: float | None,
        on_progress: OnProgress | None = None,
        instead: Json | None = None,
        key: ThreadKey | None = None,
    ) -> Reply:
        tool, values = parsed.tool, parsed.arguments.values | (instead or {})
        hap = window_meta(oldest) if tool.listing.target else {}
        read = tool.rule.read
        if tool.listing.target and read and values.get(read.open_argument or ""):

            def taken() -> list[str]:
                with self._database.view() as tx:
                    return in_someones_hands(tx, tool, oldest)

            hap["leave_out"] = await self._turns.heavy(call.agent_id, taken, patient=True)
        if key and key.connector == tool.connector:
            on_progress = None  # its words are the connector's, and may be about any thread
            values |= whole_list(parsed)[0]
            if tool.listing.target:  # so that a page of the list is filled from this thread
                hap["thread"] = {"id": key.thread_id, "message": key.message_id}
        with telemetry.observed_connector(tool.connector) as meta:
            meta |= {"hap": hap} if hap else {}
            return await self._connectors.call(
                tool.connector, tool.upstream_name, values, meta, on_progress
            )

    async def wait(
        self, call: Call, parsed: ParsedCall, oldest: float | None, key: ThreadKey | None = None
    ) -> tuple[Reply, bool]:
        """The last reply, and whether it is an empty list."""
        assert parsed.tool.rule.read
        deadline, argument = (
            monotonic() + seconds_to_wait(parsed),
            parsed.tool.rule.read.wait_argument,
        )
        while True:
            began = monotonic()
            turn = round(max(0, min(deadline - began, TURN_SECONDS)), 3)
            reply = await self.fetch(call, parsed, oldest, None, {str(argument): turn}, key)
            if not _is_empty(reply):
                return reply, False
            await asyncio.sleep(began + min(turn, SHORTEST_WAIT) - monotonic())
            if monotonic() >= deadline - 0.01 or self._is_stopping():
                return reply, True


def _is_empty(reply: Reply) -> bool:
    if isinstance(reply, Answered) and not reply.result.get("isError"):
        with suppress(ValueError):
            return len(reply.result.get("content", ())) == 1 and payload(reply.result) == []
    return False
