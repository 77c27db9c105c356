"""The one place where the parts are put together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.catalog.reloading import LiveCatalog
from gateway.gate.gate import Gate
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.upstream.connectors import Connectors


@asynccontextmanager
async def open_gate(
    settings: Settings, database: Database, catalog: LiveCatalog, *, serving: bool
) -> AsyncIterator[Gate]:
    """A server watches its connectors. A command starts from their stored tool lists."""
    gate = Gate(settings, database, catalog, Connectors(database, settings))
    try:
        await configure_connectors(gate, serving=serving)
        yield gate
    finally:
        await gate.drain()
        await gate.connectors.close()


async def configure_connectors(gate: Gate, *, serving: bool) -> None:
    manifests = gate.catalog.current.manifests
    await gate.connectors.configure({id: m.mcp for id, m in manifests.items()}, watch=serving)
