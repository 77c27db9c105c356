"""Running the gateway: one process, or several on one port that share only the database."""

import asyncio
import ctypes
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway import telemetry
from gateway.admin.addresses import remember_url
from gateway.app import App, background_jobs, open_app
from gateway.catalog.catalog import LiveCatalog
from gateway.settings import Settings
from gateway.store import disk
from gateway.store.database import Database
from gateway.web.console.routes import not_found, page_routes
from gateway.web.hosts import KnownHosts, open_to_known_origins
from gateway.web.mcp_endpoint import McpEndpoint
from gateway.web.monitoring import SHARED_FOLDER, health_routes, metrics_route
from gateway.web.oauth import oauth_server_routes
from gateway.web.sdk import SdkRoute
from gateway.web.stalls import BodyDeadline

log = logging.getLogger(__name__)

_M_ARENA_MAX = -8
_SWITCH_SECONDS = 0.0001
"""While a thread computes, the event loop waits this long after each of its system calls. A send
makes dozens, so Python's own 5 ms would let one agent's large call slow all others tenfold."""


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
    until: asyncio.Future[Any] | None = None,
) -> None:
    """Until SIGTERM, SIGINT or `until`. No request is answered before each connector was tried."""
    _use_one_heap()
    sys.setswitchinterval(_SWITCH_SECONDS)
    telemetry.configure_traces()
    catalog.follow_mailboxes(database, settings.mailboxes_host)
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
        if until:
            until.add_done_callback(lambda _: stop())
        await database.write_async(lambda tx: remember_url(tx, url))
        await asyncio.to_thread(disk.keep_reserve, settings)
        await app.connectors.tried()
        async with sdk.running(), background_jobs(app, url):
            await on_ready(app)
            # What exists now stays, so the collector need not walk it again under load.
            gc.freeze()
            gc.set_threshold(10_000)
            await server.serve([listener])
    telemetry.flush_traces()


def _use_one_heap() -> None:
    """glibc gives each thread a heap of its own. Python's threads take turns, and gain nothing."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def asgi_app(app: App, sdk: SdkRoute, url: str) -> ASGIApp:
    """`url` is where people and agents reach the gateway, with no slash at its end."""
    mcp = open_to_known_origins(McpEndpoint(app, sdk, url))
    monitoring = *health_routes(app), metrics_route(app)
    routes = [*monitoring, *oauth_server_routes(app, url), *page_routes(app, url)]
    pages = Starlette(routes=routes, exception_handlers={404: not_found(app, url)})

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (mcp if scope["path"] in ("/mcp", "/mcp/") else pages)(scope, receive, send)

    return KnownHosts(BodyDeadline(route, app.settings.body_timeout), app.settings, url)


def supervise(count: int, work: Callable[..., None], *arguments: Any) -> None:
    """Keep `count` processes running `work` until SIGTERM or SIGINT, which each is then sent."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())

    def start() -> BaseProcess:
        process = multiprocessing.get_context("spawn").Process(
            target=_work, args=(work, *arguments)
        )
        process.start()
        return process

    with tempfile.TemporaryDirectory() as folder:
        os.environ[SHARED_FOLDER] = folder
        workers = [start() for _ in range(count)]
        while not stopping.wait(1):
            for index, worker in enumerate(workers):
                if not worker.is_alive():
                    log.warning(
                        "worker %s ended with %s; starting another", worker.pid, worker.exitcode
                    )
                    workers[index] = start()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _work(work: Callable[..., None], *arguments: Any) -> None:
    os.setpgid(0, 0)  # or Ctrl-C would arrive twice, and the second one cuts calls short

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    work(*arguments)
