"""Logs, metrics and traces. None ever holds a secret or a message's text."""

import json
import logging
import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from time import monotonic
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from prometheus_client import Counter, Histogram

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = logging.getLogger(__name__)

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

CALLS = Counter("hap_calls", "Calls, by decision and state.", ["decision", "state"])
CAREFUL_BATCHES = Counter("hap_careful_batches", "Batches that were run again, the slow way.")
WAKE_UP_TRIES = Counter("hap_wake_up_tries", "POSTs of wake-ups, by their result.", ["result"])
ADDED_SECONDS = Histogram(
    "hap_added_seconds", "Time that the gateway adds to a call.", buckets=_SECONDS
)
CONNECTOR_SECONDS = Histogram(
    "hap_connector_seconds", "Time that a connector takes.", ["connector"], buckets=_SECONDS
)
# Finding a label's own metric takes longer than counting in it.
_calls_that, _seconds_of = cache(CALLS.labels), cache(CONNECTOR_SECONDS.labels)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            # An exception's own text may quote a mail, so only its type and place are logged.
            frames = traceback.extract_tb(record.exc_info[2])
            line["error"] = record.exc_info[0].__name__
            line["stack"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        return json.dumps(line)


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    # Libraries log requests, with their URLs and bodies, below the level of a warning.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gateway").setLevel(level.upper())
    # What no line shows is not gathered, as "Optimization" in Python's Logging HOWTO advises.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None


class _Traces:
    """Off until `configure_traces`. The provider is not made the global one, since the spans of
    libraries may quote what they were sent."""

    provider: "TracerProvider | None" = None


_connector_time: ContextVar[list[float] | None] = ContextVar("connector_time", default=None)
_PROPAGATOR = TraceContextTextMapPropagator()


def configure_traces() -> None:
    """Export over OTLP/HTTP, if OpenTelemetry's standard variables name where to."""
    wanted = os.environ.get("OTEL_TRACES_EXPORTER", "otlp").strip().lower() != "none"
    if wanted and any(os.environ.get(f"OTEL_EXPORTER_OTLP_{x}ENDPOINT") for x in ("", "TRACES_")):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        os.environ.setdefault("OTEL_SERVICE_NAME", "hap-gateway")
        _Traces.provider = TracerProvider()
        _Traces.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))


def flush_traces() -> None:
    if _Traces.provider:
        _Traces.provider.shutdown()


def _span(
    name: str, kind: SpanKind, parent: Context | None = None
) -> AbstractContextManager[Span | None]:
    if _Traces.provider is None:
        return nullcontext()
    return _Traces.provider.get_tracer("hap-gateway").start_as_current_span(
        name, parent, kind, record_exception=False, set_status_on_exception=False
    )


@contextmanager
def observed_call(trace: Mapping[str, str]) -> Iterator[dict[str, str | None]]:
    """Around one call. The caller fills in the fields, which are logged, counted and traced."""
    fields: dict[str, str | None] = {}
    began, upstream = monotonic(), list[float]()
    _connector_time.set(upstream)
    parent = _PROPAGATOR.extract(trace) if _Traces.provider else None
    with _span("tools/call", SpanKind.SERVER, parent) as span:
        yield fields
        if span:
            span.set_attributes({f"hap.{key}": value for key, value in fields.items() if value})
            fields["trace_id"] = f"{span.get_span_context().trace_id:032x}"
    ADDED_SECONDS.observe(monotonic() - began - sum(upstream))
    _calls_that(fields["decision"] or "none", fields["state"]).inc()
    log.info("call", extra={"fields": fields})


@contextmanager
def observed_connector(connector: str) -> Iterator[dict[str, Any]]:
    """Around one request to a connector. Gives the `_meta` that continues the trace there."""
    meta: dict[str, Any] = {}
    began = monotonic()
    with _span(f"connector {connector}", SpanKind.CLIENT) as span:
        if span:
            _PROPAGATOR.inject(meta)
        yield meta
    _seconds_of(connector).observe(seconds := monotonic() - began)
    if (upstream := _connector_time.get()) is not None:
        upstream.append(seconds)
