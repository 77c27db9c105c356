"""The job that finds open messages and posts their wake-ups.

Every replica lists, and a claim in the database picks the one that posts. A message is posted only
from a list that has just shown it to be open, so its id need not be stored.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from gateway import telemetry
from gateway.gate.pipeline import Spawn
from gateway.gate.reading import in_someones_hands
from gateway.gate.threads import key_for, thread_mark
from gateway.gate.toolbox import LiveTools, Toolbox
from gateway.identity.agents import Status, agent_by_id
from gateway.identity.thread_keys import key_text
from gateway.identity.wake_addresses import WakeAddress, all_addresses, none_is_known
from gateway.mandates.signed import mandates_of
from gateway.policy.tools import Tool
from gateway.settings import Settings
from gateway.store import wake_ups
from gateway.store.database import Database, Transaction
from gateway.store.wake_ups import Attempt, Due, lock_of
from gateway.waking.open_messages import Lister, NotListed, OpenMessage, window_start, within
from gateway.waking.posting import ANSWER_SECONDS, body_of, post

log = logging.getLogger(__name__)

MOST_AT_ONCE = 8
"""Of one agent's wake-ups, on all replicas together."""
LONGEST_PAUSE = 60
CLAIM_SECONDS = ANSWER_SECONDS + 5
LOOK_SECONDS, HOSTED_LOOK_SECONDS = 0.9, 2.9
"""Between two looks at a connector. A hosted one may count requests against a budget."""
FRESH_SECONDS = 5
"""An older list does not show that a message is still open."""
WHOLE_LIST_SECONDS = 30
"""How often all open messages are listed, if the newest of them stay the same."""
OUTAGE_SECONDS = 30
_LOOK_AHEAD = 4 * MOST_AT_ONCE
_LISTED_A_SECOND = 400
_REST_SECONDS = 1
"""After a failure, so that a receiver that is down is not hammered."""
_TIDY_SECONDS = 3600


class _Found(NamedTuple):
    """A connector's open messages at one moment."""

    tool: Tool
    messages: Mapping[str, OpenMessage]
    asked_at: float
    """By the database's clock."""
    at: float
    """By this process's own."""
    signs: Hashable
    """What would be different if a message had come or been given back since."""

    def vouches_for(self, due: Due) -> bool:
        """Whether it shows that the message is open, and has been since its wake-up fell due."""
        is_fresh = due.since <= self.asked_at and monotonic() < self.at + FRESH_SECONDS
        return is_fresh and due.digest in self.messages


@dataclass
class _Watch:
    """What this process knows of one connector."""

    found: _Found | None = None
    is_wanted: bool = False
    """Whether a wake-up waits for a fresher list."""
    next_look: float = 0
    failing_since: float | None = None
    looking: asyncio.Task[None] | None = None


class _Plan(NamedTuple):
    listers: dict[str, Tool]
    windows: dict[str, dict[str, float]]
    """For each agent with an address, where its read window starts at each of its connectors."""


@dataclass
class _Courier:
    """What this process does for one agent."""

    connectors: frozenset[str] = frozenset()
    tidied_at: float = -math.inf
    failed_at: float = -math.inf
    has_more: bool = False
    claiming: asyncio.Task[None] | None = None
    last_logged: tuple[str, float] | None = None
    """A failure's cause and minute, so that a receiver that is down does not flood the log."""


class _WakeUp(NamedTuple):
    attempt: Attempt
    address: WakeAddress
    body: bytes


class Announcer:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        tools: LiveTools,
        spawn: Spawn,
        is_stopping: Callable[[], bool],
    ) -> None:
        self._database, self._tools = database, tools
        self._key_seconds = settings.thread_key_seconds
        self._spawn, self._is_stopping = spawn, is_stopping
        self._watches: dict[str, _Watch] = {}
        self._couriers: dict[str, _Courier] = {}

    async def tick(self) -> None:
        """Start on what is due, and wait for no connector and no receiver."""
        if self._is_stopping() or (not self._couriers and none_is_known(self._database)):
            return
        plan = await self._database.read_async(partial(_plan, self._tools.current))
        watched = {id for windows in plan.windows.values() for id in windows}
        self._watches = {id: self._watches.get(id) or _Watch() for id in watched}
        self._couriers = {id: self._couriers.get(id) or _Courier() for id in plan.windows}
        for agent_id, windows in plan.windows.items():
            await self._tidy(agent_id, frozenset(windows))
            if monotonic() >= self._couriers[agent_id].failed_at + _REST_SECONDS:
                self._deliver(agent_id)
        for id, watch in self._watches.items():
            if monotonic() >= watch.next_look and _has_ended(watch.looking):
                starts = {agent: its[id] for agent, its in plan.windows.items() if id in its}
                watch.looking = asyncio.create_task(self._look(watch, plan.listers[id], starts))

    async def _tidy(self, agent_id: str, connectors: frozenset[str]) -> None:
        def work(tx: Transaction) -> None:
            wake_ups.close_other_connectors(tx, agent_id, connectors)
            wake_ups.prune(tx, agent_id)

        courier = self._couriers[agent_id]
        if connectors != courier.connectors or monotonic() > courier.tidied_at + _TIDY_SECONDS:
            await self._database.write_async(work, lock_of(agent_id))
            courier.connectors, courier.tidied_at = connectors, monotonic()

    async def _look(self, watch: _Watch, tool: Tool, starts: Mapping[str, float]) -> None:
        began = monotonic()
        pause = LOOK_SECONDS if tool.listing.target else HOSTED_LOOK_SECONDS
        try:
            found = await self._list(watch, tool, starts)
        except NotListed as failure:
            if watch.failing_since is None:
                watch.failing_since = began
                if tool.listing.healthy:  # any other outage is logged and told already
                    log.warning("%s does not list its open messages: %s", tool.connector, failure)
            watch.found, watch.next_look = None, monotonic() + pause
            if began - watch.failing_since >= OUTAGE_SECONDS and tool.listing.healthy:
                for agent_id in starts:
                    await self._set_outage(agent_id, tool.connector, is_out=True)
            return
        # A long list is asked for less often, so that it takes at most half of the time.
        watch.next_look = began + max(pause, min(2 * (monotonic() - began), FRESH_SECONDS))
        if found:
            watch.found, watch.is_wanted, watch.failing_since = None, False, None
            for agent_id, oldest in starts.items():
                await self._note(agent_id, found, oldest)
            watch.found = found
            for agent_id in starts:
                self._deliver(agent_id)

    async def _list(self, watch: _Watch, tool: Tool, starts: Mapping[str, float]) -> _Found | None:
        """None if the last list will do."""
        database, connectors = self._database, self._tools.connectors
        if tool.unusable or not tool.listing.up or "read" in tool.listing.outages:
            raise NotListed("its tool is withheld, or it is down")
        oldest, last = min(starts.values()), watch.found
        now, epoch, taken = await database.read_async(
            lambda tx: (tx.now, tx.epoch, in_someones_hands(tx, tool, oldest))
        )
        lister = Lister(connectors, tool, oldest, taken)
        signs = tool.pin, epoch, frozenset(starts), frozenset(taken), tuple(await lister.newest())
        if last and last.signs == signs:
            # Retries to a receiver that is down must not have a long list fetched every second.
            rest = min(len(last.messages) / _LISTED_A_SECOND, FRESH_SECONDS)
            if monotonic() < last.at + (rest if watch.is_wanted else WHOLE_LIST_SECONDS):
                return None
        messages = await lister.every(database.vault, now)
        if tool.listing.target and messages.keys() - (last.messages if last else ()):
            # Another mailbox may have taken its place since its tools were last listed.
            await connectors.refresh(tool.connector)
        if self._tools.current.as_pinned(tool.name, tool.pin) is None:
            raise NotListed("it has just changed")
        return _Found(tool, messages, now, monotonic(), signs)

    async def _note(self, agent_id: str, found: _Found, oldest: float) -> None:
        """Nothing is written unless something has changed."""
        connector, theirs = found.tool.connector, within(found.messages, found.tool, oldest)

        def work(tx: Transaction) -> None:
            start = window_start(mandates_of(tx, agent_id), found.tool, tx.latest)
            if agent_id in all_addresses(tx) and start is not None:
                wake_ups.set_open(tx, agent_id, connector, theirs, found.asked_at)

        stored = await self._database.read_async(
            lambda tx: wake_ups.open_digests(tx, agent_id, connector)
        )
        if stored != theirs.keys():
            await self._database.write_async(work, lock_of(agent_id))
        await self._set_outage(agent_id, connector, is_out=False)

    async def _set_outage(self, agent_id: str, connector: str, *, is_out: bool) -> None:
        stored = await self._database.read_async(lambda tx: wake_ups.outages(tx, agent_id))
        if (connector in stored) != is_out:
            await self._database.write_async(
                lambda tx: wake_ups.set_outage(tx, agent_id, connector, is_out=is_out),
                lock_of(agent_id),
            )

    def _deliver(self, agent_id: str) -> None:
        if (courier := self._couriers.get(agent_id)) and not self._is_stopping():
            courier.has_more = True
            if _has_ended(courier.claiming):
                # A stopping server finishes what it has claimed, so that none of it has to wait.
                courier.claiming = self._spawn(self._start_posts(agent_id, courier))

    async def _start_posts(self, agent_id: str, courier: _Courier) -> None:
        database = self._database
        while courier.has_more and not self._is_stopping():
            courier.has_more = False
            lists = {id: watch.found for id, watch in self._watches.items() if watch.found}
            ready, unconfirmed = await database.read_async(partial(_sort_due, agent_id, lists))
            for connector in unconfirmed & self._watches.keys():
                self._watches[connector].is_wanted = True
            if ready:
                claim = partial(_claim, agent_id, lists, self._key_seconds)
                for wake_up in await database.write_async(claim, lock_of(agent_id)):
                    self._spawn(self._post(wake_up))

    async def _post(self, wake_up: _WakeUp) -> None:
        attempt, write = wake_up.attempt, self._database.write_async
        lock = lock_of(attempt.agent_id)
        failure = await post(wake_up.address, attempt.webhook_id, wake_up.body)
        telemetry.WAKE_UP_TRIES.labels("failed" if failure else "delivered").inc()
        fields = {"agent_id": attempt.agent_id, "webhook_id": attempt.webhook_id}
        try:
            if failure is None:
                log.info("wake-up", extra={"fields": fields})
                await write(lambda tx: wake_ups.delivered(tx, attempt), lock)
                self._deliver(attempt.agent_id)
                return
            pause = max(min(2.0 ** min(attempt.failures, 10), LONGEST_PAUSE), failure.retry_after)
            fields["cause"] = cause = failure.detail or failure.problem
            courier = self._couriers.get(attempt.agent_id) or _Courier()
            courier.failed_at = monotonic()
            if courier.last_logged != (news := (cause, monotonic() // 60)):
                courier.last_logged = news
                log.warning("a wake-up failed, and is tried again", extra={"fields": fields})
            await write(lambda tx: wake_ups.failed(tx, attempt, failure.problem, pause), lock)
        except SQLAlchemyError:
            log.warning("the end of a wake-up could not be stored, so it is posted again")


def _has_ended(task: asyncio.Task[Any] | None) -> bool:
    """One that has failed is logged here, since no one waits for it."""
    error = task.exception() if task and task.done() and not task.cancelled() else None
    if error and not isinstance(error, SQLAlchemyError):  # the jobs report the database's outage
        log.error("the wake-ups failed; retrying", exc_info=error)
    return task is None or task.done()


def _plan(toolbox: Toolbox, tx: Transaction) -> _Plan:
    listers = {
        id: tool
        for id, manifest in toolbox.catalog.manifests.items()
        if manifest.lister and (tool := toolbox.tools.get(manifest.exposed(manifest.lister)))
    }
    windows: dict[str, dict[str, float]] = {}
    for agent_id in all_addresses(tx):
        mandates = mandates_of(tx, agent_id)
        starts = {id: window_start(mandates, tool, tx.latest) for id, tool in listers.items()}
        windows[agent_id] = {id: start for id, start in starts.items() if start is not None}
    return _Plan(listers, windows)


def _sort_due(
    agent_id: str, lists: Mapping[str, _Found], tx: Transaction
) -> tuple[list[Due], set[str]]:
    """Those that can be posted now, and the connectors whose others wait for a fresher list."""
    address, agent = all_addresses(tx).get(agent_id), agent_by_id(tx, agent_id)
    if address is None or address.is_suspended or agent.status is not Status.ACTIVE or tx.held:
        return [], set()
    due = sorted(each for id in lists for each in wake_ups.due(tx, agent_id, id, _LOOK_AHEAD))
    room = max(MOST_AT_ONCE - wake_ups.count_on_their_way(tx, agent_id), 0) if due else 0
    ready = [each for each in due if lists[each.connector].vouches_for(each)]
    return ready[:room], {each.connector for each in due[:room] if each not in ready}


def _claim(
    agent_id: str, lists: Mapping[str, _Found], key_seconds: int, tx: Transaction
) -> list[_WakeUp]:
    """The agent's rights are read again under the lock, so a revocation holds at once."""
    agent, mandates, claimed = agent_by_id(tx, agent_id), mandates_of(tx, agent_id), []
    expires_at = math.ceil(tx.latest + key_seconds)
    for _, connector, digest, _ in _sort_due(agent_id, lists, tx)[0]:
        tool, message = lists[connector].tool, lists[connector].messages[digest]
        oldest = window_start(mandates, tool, tx.latest)
        if oldest is None or not within({digest: message}, tool, oldest):
            continue
        key = key_for(agent, mandates, tool, message.listed, expires_at)
        thread = thread_mark(tx.vault, key) if key else ""
        attempt = wake_ups.claim(tx, agent_id, digest, thread, expires_at, CLAIM_SECONDS)
        if key is None:  # its id is too long for a key, so it ends among the unanswered
            wake_ups.delivered(tx, attempt)
            continue
        body = body_of(key, key_text(tx.vault, agent_id, key))
        claimed.append(_WakeUp(attempt, all_addresses(tx)[agent_id], body))
    return claimed
