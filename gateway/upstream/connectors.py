"""All the connectors of one gateway process. None of them ever waits for another."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from gateway.catalog.manifests import Endpoint
from gateway.settings import Settings
from gateway.store.database import Database, Transaction
from gateway.upstream import replies
from gateway.upstream.connector import Connector
from gateway.upstream.links import OnProgress
from gateway.upstream.listings import Listing, store_listing, stored_listings
from gateway.upstream.messages import is_tool_result
from gateway.upstream.replies import Answered, MaybeRun, NotRun, Reply, TurnedDown
from gateway.upstream.tokens import Tokens

TRY_SECONDS = 10.0
STORE_SECONDS = 5.0
NOT_TRIED = "not tried yet"

log = logging.getLogger(__name__)


class Connectors:
    def __init__(self, database: Database, settings: Settings) -> None:
        # A new object whenever, and only when, something in it changes.
        self.listings: Mapping[str, Listing] = {}
        self._database = database
        self._settings = settings
        self._connectors: dict[str, Connector] = {}
        self._watching = False
        self._unstored: dict[str, Listing] = {}
        self._storing: asyncio.Task[None] | None = None
        self._leaving: set[asyncio.Task[None]] = set()

    async def configure(self, endpoints: Mapping[str, Endpoint], *, watch: bool) -> None:
        """Add, change and drop connectors, waiting for none.

        A server watches them in the background. A command connects only on demand.
        """
        known = dict(self.listings)
        if endpoints.keys() - known.keys():
            known = await asyncio.to_thread(self._stored) | dict(self.listings)
        self._watching = watch
        for id, connector in list(self._connectors.items()):
            if endpoints.get(id) != connector.endpoint:
                leaving = asyncio.create_task(self._connectors.pop(id).close(drain=True))
                self._leaving.add(leaving)
                leaving.add_done_callback(self._leaving.discard)
        for id, endpoint in endpoints.items():
            if id not in self._connectors:
                listing = known.get(id) or Listing(id, problem=NOT_TRIED)
                if watch:
                    listing = replace(listing, up=False, problem=NOT_TRIED)
                tokens = Tokens(self._database, id)
                self._connectors[id] = Connector(
                    endpoint, listing, self._settings, tokens, self._changed
                )
            if watch:
                self._connectors[id].watch()
        listings = {id: connector.listing for id, connector in self._connectors.items()}
        if listings != self.listings:
            self.listings = listings

    async def tried(self) -> None:
        """Return once each watched connector has been tried, or has had its time."""
        if self._watching:
            try:
                async with asyncio.timeout(TRY_SECONDS):
                    for connector in list(self._connectors.values()):
                        await connector.tried.wait()
            except TimeoutError:
                log.warning("a connector is slow to start; carrying on without it")
            await self._written()

    async def ready(self, id: str) -> bool:
        """Whether a call would reach the connector. Its listing may change meanwhile."""
        connector = self._connectors.get(id)
        return connector is not None and await connector.ready()

    async def healthy(self, id: str) -> bool:
        """Like `ready`, and the servers behind the connector are tried as well."""
        connector = self._connectors.get(id)
        if connector is None or not await connector.ready():
            return False
        await connector.check_servers()
        return connector.listing.healthy

    async def call(
        self,
        id: str,
        tool: str,
        arguments: dict[str, Any],
        meta: dict[str, Any] | None = None,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        """Call a tool. This never raises, and never repeats a request that may have run."""
        if (connector := self._connectors.get(id)) is None:
            return NotRun(replies.UNREACHABLE)
        params: dict[str, Any] = {"name": tool, "arguments": arguments}
        if meta:
            params["_meta"] = meta
        reply = await connector.request("tools/call", params, on_progress)
        if isinstance(reply, Answered) and not is_tool_result(reply.result):
            return MaybeRun(replies.MALFORMED)
        return reply

    async def request(self, id: str, method: str, params: dict[str, Any]) -> Reply:
        """For a method that runs no tool, so that its refusal can be taken at its word."""
        if (connector := self._connectors.get(id)) is None:
            return NotRun(replies.UNREACHABLE)
        reply = await connector.request(method, params)
        if isinstance(reply, TurnedDown):
            return NotRun(reply.reason, error_code=reply.error_code, detail=reply.detail)
        return reply

    async def refresh(self, id: str) -> None:
        """List the connector's tools again now."""
        if connector := self._connectors.get(id):
            await connector.refresh()
            await self._written()

    async def examine(self, id: str) -> None:
        """Like `refresh`, and the servers behind the connector are tried as well."""
        if connector := self._connectors.get(id):
            await connector.refresh()
            await connector.check_servers()
            await self._written()

    async def close(self) -> None:
        connectors, self._connectors = self._connectors, {}
        await asyncio.gather(*(each.close() for each in connectors.values()), *self._leaving)
        await self._written()
        if self._storing:
            self._storing.cancel()

    def _stored(self) -> dict[str, Listing]:
        with self._database.read() as connection:
            return stored_listings(connection)

    def _changed(self, connector: Connector) -> None:
        listing = connector.listing
        if self._connectors.get(listing.id) is not connector:
            return
        self.listings = {**self.listings, listing.id: listing}
        if self._watching and listing.outages:
            log.warning("a server behind connector %s fails: %s", listing.id, listing.problem)
        elif self._watching and listing.up:
            log.info("connector %s is up, with %d tools", listing.id, len(listing.tools or ()))
        elif self._watching:
            log.warning("connector %s is down: %s", listing.id, listing.problem)
        # A command may lack the server's environment, so its failure says nothing worth storing.
        if self._watching or listing.up:
            self._unstored[listing.id] = listing
            if self._storing is None or self._storing.done():
                self._storing = asyncio.create_task(self._store())

    async def _store(self) -> None:
        while self._unstored:
            listings, self._unstored = self._unstored, {}

            def write(transaction: Transaction, listings: dict[str, Listing] = listings) -> None:
                for listing in listings.values():
                    store_listing(transaction.connection, listing)

            try:
                await self._database.write_async(write)
            except (SQLAlchemyError, OSError) as error:
                log.warning("the tool lists could not be stored yet (%s)", type(error).__name__)
                self._unstored = listings | self._unstored
                await asyncio.sleep(STORE_SECONDS)

    async def _written(self) -> None:
        if self._storing:
            await asyncio.wait([self._storing], timeout=STORE_SECONDS)
