"""Asking a connector for its open messages, once for all the agents that are woken for them."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from gateway.gate.look_ups import window_meta
from gateway.hap.canonical import Json
from gateway.mandates.signed import Mandate
from gateway.policy.mandates import could_allow
from gateway.policy.reads import date_at, oldest_readable, payload, value_at
from gateway.policy.threads import as_id
from gateway.policy.tools import Tool
from gateway.store.vault import Vault
from gateway.store.wake_ups import Arrival
from gateway.upstream.connectors import Connectors
from gateway.upstream.messages import retry_after
from gateway.upstream.replies import Answered

FIRST_PAGE, PAGE = 20, 2000
_MOST_PAGES = 500


class NotListed(Exception):
    """Its text is for the log, and holds none of the connector's words."""


class OpenMessage(NamedTuple):
    arrival: Arrival
    has_date: bool
    listed: Any
    """As the connector gave it."""


def window_start(mandates: Sequence[Mandate], lister: Tool, now: float) -> float | None:
    """Of the widest read window among the mandates that allow the tool. None if none does."""
    allowing = (mandate for mandate in mandates if could_allow(mandate, lister, now))
    starts = (oldest_readable(mandate, lister.rule.read, now) or 0 for mandate in allowing)
    return min((max(start, 0) for start in starts if start < now), default=None)


def message_digest(vault: Vault, connector: str | None, mode: str | None, id: str) -> str:
    """Of all that a call knows of the message that it answers."""
    return vault.digest("woken for", connector, mode, id)


def within(messages: Mapping[str, OpenMessage], lister: Tool, oldest: float) -> dict[str, Arrival]:
    """Those that an agent whose read window starts at `oldest` may read."""
    has_window = bool(lister.rule.read and lister.rule.read.age_bound)
    return {
        digest: each.arrival
        for digest, each in messages.items()
        if not has_window or (each.has_date and each.arrival.arrived_at >= oldest)
    }


class Lister:
    """One look at a connector. It is the gateway's own, so nothing counts it or stores a call."""

    def __init__(
        self, connectors: Connectors, tool: Tool, oldest: float, taken: Collection[str]
    ) -> None:
        """`taken` are the ids of the messages that are in someone's hands."""
        assert tool.rule.read and tool.manifest.threads
        self._connectors, self._tool, self._taken = connectors, tool, set(taken)
        self._read, self._id_path = tool.rule.read, tool.manifest.threads.id_path
        hap = window_meta(oldest) | {"leave_out": list(taken)}
        self._meta = {"hap": hap} if tool.listing.target else None

    async def newest(self) -> list[str]:
        """The ids on a short first page. While those are the same, no mail has come."""
        return list(await self._page(FIRST_PAGE, 0))

    async def every(self, vault: Vault, now: float) -> dict[str, OpenMessage]:
        """By their digests. A connector may give less than a page, so only nothing new ends it."""
        found: dict[str, Any] = {}
        for _ in range(_MOST_PAGES if "offset" in self._tool.declared else 1):
            page = await self._page(PAGE, len(found))
            if page.keys() <= found.keys():
                break
            found |= page
        return await asyncio.to_thread(self._described, found, vault, now)

    async def _page(self, limit: int, offset: int) -> dict[str, Any]:
        tool = self._tool
        most = value_at(tool.declared, "limit.maximum")
        paging = {"limit": min(limit, most) if isinstance(most, int) else limit, "offset": offset}
        arguments: Json = {name: n for name, n in paging.items() if name in tool.declared}
        arguments[str(self._read.open_argument)] = True
        reply = await self._connectors.call(
            tool.connector, tool.upstream_name, arguments, self._meta
        )
        if not isinstance(reply, Answered):
            raise NotListed(reply.reason)
        if reply.result.get("isError"):
            is_passing = retry_after(reply.result) is not None
            raise NotListed("it asks for time" if is_passing else "it answers with an error")
        try:
            value = payload(reply.result)
        except ValueError:
            value = None
        items = value_at(value, self._read.items_path or "")
        if not isinstance(items := items if isinstance(items, list) else value, list):
            raise NotListed("its answer holds no list")
        return {id: each for each in items if (id := as_id(value_at(each, self._id_path)))}

    def _described(self, found: Json, vault: Vault, now: float) -> dict[str, OpenMessage]:
        tool, listing, described = self._tool, self._tool.listing, {}
        mailbox = tool.manifest.instance, listing.target or listing.address
        # Where there are no dates, a list is taken to start with the newest.
        for place, (id, listed) in enumerate(found.items()):
            if id not in self._taken:
                date = date_at(listed, self._read.date_path or "")
                message = message_digest(vault, tool.connector, listing.mode, id)
                # With the date, since test data that is loaded again may use its ids again.
                digest = vault.digest(message, *mailbox, str(date))
                # Mail servers date to the second, so the list's order decides between equals.
                arrival = Arrival(digest, message, (now if date is None else date) - place / 1e6)
                described[digest] = OpenMessage(arrival, date is not None, listed)
        return described
