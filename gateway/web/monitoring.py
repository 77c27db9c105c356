"""/healthz: the process serves. /readyz: it can do its job. /metrics, for Prometheus."""

import asyncio
import hmac
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address

from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from gateway.app import App
from gateway.diagnostics import readiness
from gateway.errors import Refusal
from gateway.store.calls.call import State
from gateway.store.calls.history import count_open
from gateway.waking.states import states_with_an_address
from gateway.web.hosts import is_loopback

log = logging.getLogger(__name__)

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


class _Gauges(Collector):
    """Read from the database at each scrape, so that every replica reports the same."""

    def __init__(self, app: App) -> None:
        self._app = app

    def collect(self) -> Iterable[Metric]:
        up = GaugeMetricFamily(
            "hap_connector_up", "Whether it answers, and its servers do.", labels=["connector"]
        )
        for listing in self._app.connectors.listings.values():
            up.add_metric([listing.id], listing.healthy)
        wake_ups = GaugeMetricFamily(
            "hap_wake_ups", "Open messages, by their wake-up's state.", labels=["agent", "state"]
        )
        counts = None
        with suppress(SQLAlchemyError), self._app.database.view() as tx:
            counts = count_open(tx)
            for each in states_with_an_address(tx):
                wake_ups.add_metric([each.agent.name, "waiting"], each.counts.waiting)
                wake_ups.add_metric([each.agent.name, "failing"], each.counts.failing)
                wake_ups.add_metric([each.agent.name, "unanswered"], each.counts.unanswered)
        yield up
        yield wake_ups
        yield GaugeMetricFamily("hap_database_up", "Whether it answers.", counts is not None)
        if counts is not None:
            waiting, unknown = (counts.get(state, 0) for state in (State.PENDING, State.UNKNOWN))
            yield GaugeMetricFamily("hap_open_proposals", "Calls that wait for a person.", waiting)
            yield GaugeMetricFamily("hap_unknown_outcomes", "Calls that may have run.", unknown)


def metrics_route(app: App) -> Route:
    settings = app.settings
    registry = CollectorRegistry()
    registry.register(_Gauges(app))
    across_workers = SHARED_FOLDER in os.environ
    registry.register(MultiProcessCollector(None) if across_workers else REGISTRY)  # type: ignore[no-untyped-call]

    def admitted(request: Request) -> bool:
        if settings.metrics_token:
            expected = f"Bearer {settings.metrics_token.get_secret_value()}"
            return hmac.compare_digest(
                request.headers.get("authorization", "").encode(), expected.encode()
            )
        # Behind a proxy on this machine, the whole world comes from loopback.
        proxied = {"forwarded", "x-forwarded-for", "x-real-ip"} & set(request.headers)
        if proxied or not is_loopback(settings.public_url or "localhost") or not request.client:
            return False
        return ip_address(request.client.host).is_loopback and is_loopback(
            request.headers.get("host", "")
        )

    def metrics(request: Request) -> Response:
        if not admitted(request):
            message = "Set HAP_METRICS_TOKEN, and send it as `Authorization: Bearer TOKEN`.\n"
            return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})
        return Response(generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    return Route("/metrics", metrics)


def health_routes(app: App) -> list[Route]:
    probing: asyncio.Task[bool] | None = None
    last_cause = ""

    async def healthz(_: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def readyz(_: Request) -> JSONResponse:
        nonlocal probing, last_cause
        if probing is None or probing.done():  # anyone may ask, so askers share one probe
            probing = asyncio.create_task(readiness.probe(app.settings, app.database, app.commits))
        try:
            held = await readiness.in_time(probing)
        except Refusal as cause:
            if cause.message != last_cause:  # anyone may ask, so the cause is only in the log
                log.error("The gateway is not ready. %s", last_cause := cause.message)
            return JSONResponse({"status": "the database cannot be written"}, 503)
        last_cause = ""
        down = sum(not listing.healthy for listing in app.connectors.listings.values())
        return JSONResponse({"status": "held" if held else "ready", "connectors_down": down})

    return [Route("/healthz", healthz), Route("/readyz", readyz)]
