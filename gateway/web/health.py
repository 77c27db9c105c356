"""/healthz: the process serves. /readyz: it can do its job."""

import asyncio

from sqlalchemy import update
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from gateway.gate.gate import Gate
from gateway.store.tables.base import state
from gateway.store.transactions import Transaction


def health_routes(gate: Gate) -> list[Route]:
    probe: asyncio.Task[bool] | None = None

    def write(tx: Transaction) -> bool:
        tx.execute(update(state).values(probed_at=tx.now))
        return tx.held

    async def healthz(_: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def readyz(_: Request) -> JSONResponse:
        nonlocal probe
        if probe is None or probe.done():  # anyone may ask, so askers share one write
            probe = asyncio.create_task(gate.database.write_async(write))
        try:
            held = await asyncio.shield(probe)
        except SQLAlchemyError:
            return JSONResponse({"status": "the database cannot be written"}, 503)
        down = sum(not listing.up for listing in gate.connectors.listings.values())
        return JSONResponse({"status": "held" if held else "ready", "connectors_down": down})

    return [Route("/healthz", healthz), Route("/readyz", readyz)]
