"""/metrics, for Prometheus."""

import hmac
import os
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address

from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from gateway.gate.gate import Gate
from gateway.gate.states import State
from gateway.store.tables.calls import calls
from gateway.web.hosts import is_loopback

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


class _Gauges(Collector):
    """Read from the database at each scrape, so that every replica reports the same."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def collect(self) -> Iterable[Metric]:
        up = GaugeMetricFamily("hap_connector_up", "Whether it answers.", labels=["connector"])
        for listing in self._gate.connectors.listings.values():
            up.add_metric([listing.id], listing.up)
        counts = None
        by_state = select(calls.c.open, func.count().label("n")).where(calls.c.open.is_not(None))
        with suppress(SQLAlchemyError), self._gate.database.view() as tx:
            counts = {row.open: row.n for row in tx.execute(by_state.group_by(calls.c.open))}
        yield up
        yield GaugeMetricFamily("hap_database_up", "Whether it answers.", counts is not None)
        if counts is not None:
            waiting, unknown = (counts.get(state, 0) for state in (State.PENDING, State.UNKNOWN))
            yield GaugeMetricFamily("hap_open_proposals", "Calls that wait for a person.", waiting)
            yield GaugeMetricFamily("hap_unknown_outcomes", "Calls that may have run.", unknown)


def metrics_route(gate: Gate) -> Route:
    settings = gate.settings
    registry = CollectorRegistry()
    registry.register(_Gauges(gate))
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
