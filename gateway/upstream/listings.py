"""What is known of each connector. A server stores it, so that commands need not connect."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from gateway.catalog.documents import nests_deeper
from gateway.store.tables.connectors import connector_listings

DEEPEST_TOOL = 64
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")
_TYPES = {
    "title": str,
    "description": str,
    "inputSchema": dict,
    "outputSchema": dict,
    "annotations": dict,
    "icons": list,
    "_meta": dict,
}


@dataclass(frozen=True)
class Listing:
    id: str
    up: bool = False
    problem: str | None = None  # for operators
    needs_sign_in: bool = False
    tools: tuple[dict[str, Any], ...] | None = None  # the last list seen, kept while down
    address: str = ""  # a hash of the place that `tools` came from
    mode: str | None = None
    target: str | None = None
    outages: tuple[str, ...] = ()
    """The kinds of call, "read" or "change", whose server fails while the connector is up."""
    mailbox: str | None = None
    """The address by which the connector says that people know it."""

    @property
    def healthy(self) -> bool:
        """Whether it answers, and so does every server behind it."""
        return self.up and not self.outages

    @property
    def effect(self) -> str:
        """Of its outages, in words for people."""
        verbs = [{"read": "read", "change": "sent"}[kind] for kind in self.outages]
        return f"Nothing can be {' or '.join(verbs)} through it."

    def tool(self, name: str) -> dict[str, Any] | None:
        return self._by_name.get(name)

    @cached_property
    def _by_name(self) -> dict[str, dict[str, Any]]:
        return {tool["name"]: tool for tool in reversed(self.tools or ())}


def stored_listings(connection: Connection) -> dict[str, Listing]:
    listings = {}
    for row in connection.execute(select(connector_listings).order_by(connector_listings.c.id)):
        offer, state = json.loads(row.offer), (row.id, row.up, row.problem, row.needs_sign_in)
        tools = None if offer["tools"] is None else tuple(offer["tools"])
        about = offer["mode"], offer["target"], tuple(offer.get("outages", ()))
        listings[row.id] = Listing(*state, tools, row.address, *about, offer.get("mailbox"))
    return listings


def stored_with_a_problem(connection: Connection) -> set[str]:
    """The ids of those that a server last found down, or with an outage."""
    found = select(connector_listings.c.id).where(connector_listings.c.problem.is_not(None))
    return set(connection.scalars(found))


def store_listing(connection: Connection, listing: Listing) -> None:
    offer: dict[str, Any] = {"tools": listing.tools, "mode": listing.mode, "target": listing.target}
    offer |= {"outages": listing.outages} if listing.outages else {}
    offer |= {"mailbox": listing.mailbox} if listing.mailbox else {}
    state = {"up": listing.up, "problem": listing.problem, "needs_sign_in": listing.needs_sign_in}
    row = {"id": listing.id, "address": listing.address, "offer": json.dumps(offer), **state}
    connection.execute(delete(connector_listings).where(connector_listings.c.id == listing.id))
    connection.execute(insert(connector_listings), row)


def sound_tools(listed: Iterable[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    """A harmless flaw is mended, and a tool with any other is left out.

    An agent gets one list for all connectors, and its client refuses all of it over one bad entry.
    """
    tools = []
    for given in listed:
        tool = {key: value for key, value in given.items() if value is not None}
        if nests_deeper(tool, DEEPEST_TOOL) or not all(
            isinstance(tool[key], kind) for key, kind in _TYPES.items() if key in tool
        ):
            continue
        tool["inputSchema"] = {"type": "object"} | tool.get("inputSchema", {})
        if tool["inputSchema"]["type"] == "object":
            tools.append(tool)
    text = json.dumps(tools, ensure_ascii=False)
    return tuple(json.loads(_HALF_A_PAIR.sub("\N{REPLACEMENT CHARACTER}", text)))
