"""Connections to Postgres as it is really run: behind a pooler, on several hosts, failing over.

No setting outlives its transaction, since a pooler gives the next one to another client.
"""

from time import monotonic
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from gateway.errors import Code, Refusal
from gateway.store.deadlines import ANSWER_SECONDS, CONNECT_SECONDS, SILENCE

T = TypeVar("T")

_DRIVER = "postgresql+psycopg"
_UNLESS_THE_URL_SAYS = {
    "connect_timeout": CONNECT_SECONDS,
    "tcp_user_timeout": ANSWER_SECONDS * 1000,
    "keepalives_idle": 30,  # or a firewall may forget a connection between two mails
    "keepalives_interval": 5,
}


class ImpatientConnection(psycopg.Connection[Any]):
    """It ends when the server has said nothing for too long.

    TCP's own timeouts do not help where a proxy keeps the connection alive and forwards nothing.
    """

    patience: float = ANSWER_SECONDS

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        return super().wait(self._unless_silent(gen), *arguments, **options)

    def _unless_silent(self, exchange: PQGen[T]) -> PQGen[T]:
        """psycopg resumes an exchange ten times a second, also when its socket is not ready."""
        heard_at = monotonic()
        try:
            wanted = next(exchange)
            while True:
                if ready := (yield wanted):
                    heard_at = monotonic()
                elif monotonic() - heard_at > self.patience:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(SILENCE)
                wanted = exchange.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


def postgres_engine(address: str) -> Engine:
    engine = create_engine(
        _read_url(address),
        pool_size=5,
        max_overflow=10,
        pool_timeout=ANSWER_SECONDS,
        pool_use_lifo=True,
        isolation_level="READ COMMITTED",
        hide_parameters=True,
    )

    @event.listens_for(engine, "do_connect")
    def connect(_: Any, __: Any, arguments: Any, options: dict[str, Any]) -> ImpatientConnection:
        chosen: dict[str, Any] = _UNLESS_THE_URL_SAYS | options
        if "," in chosen.get("host", ""):
            chosen.setdefault("target_session_attrs", "read-write")
        # psycopg's prepared statements fail behind a pooler.
        return ImpatientConnection.connect(*arguments, **chosen, prepare_threshold=None)

    return engine


def _read_url(address: str) -> URL:
    try:
        url = _with_several_hosts(address) or make_url(address).set(drivername=_DRIVER)
    except (ArgumentError, ValueError, psycopg.Error):
        message = (
            "DATABASE_URL cannot be read. Write it as postgresql://user:password@host/name, or "
            "with several hosts as postgresql://user:password@one:5432,two:5432/name."
        )
        raise Refusal(Code.INVALID_INPUT, message, "DATABASE_URL") from None
    # The driver's error would quote the password's end.
    if "@" in f"{url.host}{url.query.get('host')}{url.database}":
        message = "DATABASE_URL has a second @. In a password, write it as %40."
        raise Refusal(Code.INVALID_INPUT, message, "DATABASE_URL")
    return url


def _with_several_hosts(address: str) -> URL | None:
    """Only libpq reads that form."""
    hosts = address.partition("://")[2].split("@", 1)[-1].partition("/")[0].partition("?")[0]
    if "," not in hosts:
        return None
    parts = {name: str(value) for name, value in conninfo_to_dict(address).items()}
    user, password, name = (parts.pop(key, None) for key in ("user", "password", "dbname"))
    ports = parts.get("port", "").split(",")
    every_port = ports if ports[1:] else ports * len(parts["host"].split(","))
    parts["port"] = ",".join(str(int(port or 5432)) for port in every_port)
    return URL.create(_DRIVER, user, password, database=name, query=parts)
