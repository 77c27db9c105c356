"""Running one gateway process."""

import asyncio
import gc
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import uvicorn

from gateway import telemetry
from gateway.catalog.reloading import LiveCatalog
from gateway.gate.gate import Gate
from gateway.operate.addresses import remember_url
from gateway.operate.background import background_jobs
from gateway.operate.wiring import open_gate
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.web.app import build_app
from gateway.web.sdk import SdkRoute


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again, before the calls in flight are recorded."""
        yield


async def serve(
    settings: Settings,
    database: Database,
    catalog: LiveCatalog,
    listener: socket.socket,
    url: str,
    on_ready: Callable[[Gate], Awaitable[None]],
) -> None:
    """Until SIGTERM or SIGINT. No request is answered before each connector has been tried."""
    telemetry.configure_traces()
    async with open_gate(settings, database, catalog, serving=True) as gate:
        sdk = SdkRoute(gate)
        server = _Server(
            uvicorn.Config(
                build_app(gate, sdk, url),
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=int(settings.connector_timeout) + 5,
            )
        )

        def stop() -> None:
            server.force_exit, server.should_exit = server.should_exit, True
            gate.waiting.release()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        await database.write_async(lambda tx: remember_url(tx, url))
        await gate.connectors.tried()
        async with sdk.running(), background_jobs(gate, url):
            await on_ready(gate)
            # What exists now stays, so the collector need not walk it again under load.
            gc.freeze()
            gc.set_threshold(10_000)
            await server.serve([listener])
    telemetry.flush_traces()
