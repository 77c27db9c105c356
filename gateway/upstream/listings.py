"""What is known of each connector. A server stores it, so that commands need not connect."""

import json
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from gateway.store.tables.connectors import connector_listings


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

    def tool(self, name: str) -> dict[str, Any] | None:
        return next((tool for tool in self.tools or () if tool["name"] == name), None)


def stored_listings(connection: Connection) -> dict[str, Listing]:
    listings = {}
    for row in connection.execute(select(connector_listings).order_by(connector_listings.c.id)):
        offer = json.loads(row.offer)
        listings[row.id] = Listing(
            id=row.id,
            up=row.up,
            problem=row.problem,
            needs_sign_in=row.needs_sign_in,
            tools=None if offer["tools"] is None else tuple(offer["tools"]),
            address=row.address,
            mode=offer["mode"],
            target=offer["target"],
        )
    return listings


def store_listing(connection: Connection, listing: Listing) -> None:
    offer = {"tools": listing.tools, "mode": listing.mode, "target": listing.target}
    connection.execute(delete(connector_listings).where(connector_listings.c.id == listing.id))
    connection.execute(
        insert(connector_listings).values(
            id=listing.id,
            up=listing.up,
            problem=listing.problem,
            needs_sign_in=listing.needs_sign_in,
            address=listing.address,
            offer=json.dumps(offer),
        )
    )
