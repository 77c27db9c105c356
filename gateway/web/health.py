"""/healthz: the process serves. /readyz: it can do its job."""

from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from gateway.gate.gate import Gate


def health_routes(gate: Gate) -> list[Route]:
    async def healthz(_: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def readyz(_: Request) -> JSONResponse:
        try:
            held = await gate.database.run(lambda tx: tx.held)
        except SQLAlchemyError:
            return JSONResponse({"status": "the database cannot be written"}, 503)
        down = sum(not listing.up for listing in gate.connectors.listings.values())
        return JSONResponse({"status": "held" if held else "ready", "connectors_down": down})

    return [Route("/healthz", healthz), Route("/readyz", readyz)]
