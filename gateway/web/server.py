"""Running one gateway process."""

import asyncio
import gc
import signal
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway import telemetry
from gateway.admin.addresses import remember_url
from gateway.app import App, background_jobs, open_app
from gateway.catalog.catalog import LiveCatalog
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.web.console.routes import page_routes
from gateway.web.hosts import KnownHosts
from gateway.web.mcp_endpoint import McpEndpoint
from gateway.web.monitoring import health_routes, metrics_route
from gateway.web.oauth import oauth_server_routes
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
    on_ready: Callable[[App], Awaitable[None]],
) -> None:
    """Until SIGTERM or SIGINT. No request is answered before each connector has been tried."""
    telemetry.configure_traces()
    async with open_app(settings, database, catalog, serving=True) as app:
        sdk = SdkRoute(app.gate)
        server = _Server(
            uvicorn.Config(
                asgi_app(app, sdk, url),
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
            app.watcher.release()

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        await database.write_async(lambda tx: remember_url(tx, url))
        await app.connectors.tried()
        async with sdk.running(), background_jobs(app, url):
            await on_ready(app)
            # What exists now stays, so the collector need not walk it again under load.
            gc.freeze()
            gc.set_threshold(10_000)
            await server.serve([listener])
    telemetry.flush_traces()


def asgi_app(app: App, sdk: SdkRoute, url: str) -> ASGIApp:
    """`url` is where people and agents reach the gateway, with no slash at its end."""
    mcp = McpEndpoint(app, sdk, url)
    pages = Starlette(
        routes=[
            *health_routes(app),
            *oauth_server_routes(app, url),
            *page_routes(app, url),
            metrics_route(app),
        ]
    )

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (mcp if scope["path"] in ("/mcp", "/mcp/") else pages)(scope, receive, send)

    return KnownHosts(route, app.settings, url)
