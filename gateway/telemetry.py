"""Logs and metrics. Neither ever holds a secret or a message's text."""

import json
import logging
import traceback
from datetime import UTC, datetime

from prometheus_client import Counter, Histogram

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

CALLS = Counter("hap_calls", "Calls, by decision and state.", ["decision", "state"])
ADDED_SECONDS = Histogram(
    "hap_added_seconds", "Time that the gateway adds to a forwarded call.", buckets=_SECONDS
)
CONNECTOR_SECONDS = Histogram(
    "hap_connector_seconds", "Time that a connector takes.", ["connector"], buckets=_SECONDS
)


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
