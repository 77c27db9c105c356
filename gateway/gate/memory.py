"""The live side of `other_customers`: remembering what is served, and looking into a change.

Both happen outside the call's own transaction. What a read gives is on disk before the agent has
it, so a change that copies from it finds it there.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from gateway.errors import Refusal
from gateway.gate import evidence, served
from gateway.gate.look_ups import (
    LookUpFailed,
    LookUpOutage,
    fetch_answered,
    fetch_message,
    start_of_window,
    window_meta,
)
from gateway.gate.served import Watch
from gateway.gate.turns import Turns
from gateway.hap.canonical import Json
from gateway.mandates.signed import Mandate
from gateway.policy.customers import Evidence, is_watched, leaks_in
from gateway.policy.mandates import governing
from gateway.policy.snapshot import ParsedCall
from gateway.policy.threads import named_message
from gateway.policy.tools import Tool
from gateway.store import details
from gateway.store.calls.call import AnsweredMessage
from gateway.store.calls.texts import is_large
from gateway.store.database import Database
from gateway.store.details import NO_ONE
from gateway.upstream.connectors import Connectors

T = TypeVar("T")

_PAUSE_SECONDS = 0.03
"""Between the parts of a long read. SQLite's other writers get the lock only while it is free."""


async def whole_of(
    connectors: Connectors, call: ParsedCall, items: Sequence[Any], watch: Watch
) -> Any:
    """The message that a read's items are parts of, if they name no one themselves."""
    tool, id = call.tool, named_message(call)[1]
    mapping, is_a_part = tool.manifest.details, not (tool.rule.read and tool.rule.read.messages)
    if not (mapping and tool.manifest.threads and is_a_part and id is not None):
        return None
    if any(served.people_of(item, mapping, watch).owner != NO_ONE for item in items):
        return None
    with suppress(LookUpFailed):  # its details are then no one's, and so go to no one
        return await fetch_message(connectors, tool, id)
    return None


async def with_their_thread(
    connectors: Connectors,
    call: ParsedCall,
    message: AnsweredMessage | None,
    found: Evidence,
    watching: Sequence[Mandate],
    now: float,
    in_a_thread: Callable[[Callable[[], Evidence]], Awaitable[Evidence]] = asyncio.to_thread,
) -> Evidence:
    """Before anything is called a leak: the recipient may have it in mail that was not read."""
    tool, mapping = call.tool, call.tool.manifest.details
    if not (mapping and tool.rule.answers and call.arguments.answers is not None):
        return found
    if not _has_leaks(found, call, message, watching):
        return found
    watch = Watch({each for m in watching for each in m.terms.file.rules.relays}, ())
    reader = str(tool.rule.answers.thread.tool) if tool.follows_threads else ""
    hap = window_meta(start_of_window(watching, tool, now))

    def knowing(thread: Any) -> Evidence:
        theirs = served.holdings(thread if isinstance(thread, list) else [thread], mapping, watch)
        more = evidence.with_knowledge(found, theirs)
        _has_leaks(more, call, message, watching)
        return more

    with suppress(LookUpFailed, Refusal):
        thread = await fetch_answered(connectors, tool, call.arguments.values, hap, reader)
        return await in_a_thread(partial(knowing, thread))
    return found


def _has_leaks(
    found: Evidence, call: ParsedCall, message: AnsweredMessage | None, watching: Sequence[Mandate]
) -> bool:
    """It judges under every mandate, and the evidence keeps the answers."""
    return bool([m for m in watching if leaks_in(m.terms.file.rules, call, message, found)])


async def gather_evidence(
    database: Database,
    connectors: Connectors,
    agent_id: str,
    call: ParsedCall,
    message: AnsweredMessage | None,
    mandates: Sequence[Mandate],
) -> Evidence | None:
    """For a person's edit or question, where speed matters less. None if no mandate needs it."""
    watching = [
        m for m in governing(mandates, call.tool) if is_watched(m.terms.file.rules, call.tool)
    ]
    if call.problem or not watching:
        return None
    found = await asyncio.to_thread(_from_a_view, database, agent_id, call, message, watching)
    now = database.remembered().now
    return await with_their_thread(connectors, call, message, found, watching, now)


def _from_a_view(
    database: Database,
    agent_id: str,
    call: ParsedCall,
    message: AnsweredMessage | None,
    watching: Sequence[Mandate],
) -> Evidence:
    asked = evidence.inquiry(database.vault, agent_id, call, message)
    with database.view() as tx:
        (found,) = evidence.evidence_for(tx, [asked])
    _has_leaks(found, call, message, watching)  # here, off the event loop
    return found


class Memory:
    def __init__(
        self,
        seconds: float,
        database: Database,
        connectors: Connectors,
        turns: Turns,
    ) -> None:
        """A detail is remembered for so many `seconds` after it was last read."""
        self._seconds, self._database = seconds, database
        self._connectors, self._turns = connectors, turns

    async def remember(self, agent_id: str, call: ParsedCall, result: Json, watch: Watch) -> None:
        """Raises Refusal for a result that is too long to remember, and so must not be served."""
        read = partial(served.items_in, result, call.tool)
        items = await self._heavy(agent_id, read) if is_large(result) else read()
        if items:
            whole = await whole_of(self._connectors, call, items, watch)
            await self._heavy(
                agent_id, partial(self._store, agent_id, call.tool, items, watch, whole)
            )

    async def remember_the_handed_over(self, agent_id: str, call: ParsedCall, watch: Watch) -> bool:
        """A hand-over's result quotes the message, which the agent need not have read before.

        False in an outage. A message that is too long to remember can still be handed over.
        """
        try:
            message = await fetch_answered(self._connectors, call.tool, call.arguments.values)
            await self._heavy(agent_id, partial(self._store, agent_id, call.tool, [message], watch))
        except (LookUpFailed, Refusal) as failure:
            return not isinstance(failure, LookUpOutage)
        return True

    async def _heavy(self, agent_id: str, work: Callable[[], T]) -> T:
        return await self._turns.heavy(agent_id, work, patient=True)

    def _store(
        self, agent_id: str, tool: Tool, items: Sequence[Any], watch: Watch, whole: Any = None
    ) -> None:
        assert tool.manifest.details
        held = served.holdings(items, tool.manifest.details, watch, whole)
        vault, now = self._database.vault, self._database.remembered().latest
        read = details.reading(vault, agent_id, tool.connector, held, now, self._seconds)
        for number, part in enumerate(details.in_parts(read)):
            time.sleep(_PAUSE_SECONDS if number else 0)
            with self._database.write([details.lock_of_agent(agent_id)]) as tx:
                details.store(tx, part)

    async def look_into(
        self,
        agent_id: str,
        call: ParsedCall,
        message: AnsweredMessage | None,
        watching: Sequence[Mandate],
    ) -> Evidence:
        """`watching` are the mandates with the rule that may decide the change."""
        look = partial(_from_a_view, self._database, agent_id, call, message, watching)
        found = await self._turns.heavy(agent_id, look)
        now, in_turn = self._database.remembered().now, partial(self._heavy, agent_id)
        return await with_their_thread(
            self._connectors, call, message, found, watching, now, in_turn
        )
