"""Postgres's locks. Each lasts to the end of its transaction, so a pooler can stand in between.

A writer first takes the write lock: alone, or shared with others. One that shares it then takes
a lock for each thing that it counts or claims. SQLite has one writer at a time, and needs none.
"""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

from sqlalchemy import ARRAY, BigInteger, Connection, bindparam, case, func, literal, select, text

from gateway.store.deadlines import IDLE_SECONDS, LOCK_WAIT_SECONDS

DISORDER_SECONDS = 60
"""Writers that run side by side commit out of the order of their times and `seq`. We assume that
none is later than this: Postgres ends a writer's wait for a lock, or its idling, much sooner."""

ALONE = None
"""In place of the names of locks: no other writer at all."""

UPGRADE_LOCK = 0x484150
"""A migration or a restore holds it, and may take its time."""
_WRITE_LOCK = literal(0x484151, BigInteger)
DURABLE = case(
    (
        func.current_setting("synchronous_commit") == "off",
        func.set_config("synchronous_commit", "on", True),
    )
)
_SETTINGS = (
    func.set_config("lock_timeout", f"{LOCK_WAIT_SECONDS}s", True),
    func.set_config("idle_in_transaction_session_timeout", f"{IDLE_SECONDS}s", True),
    DURABLE,
)
_KEY = func.unnest(bindparam("keys", type_=ARRAY(BigInteger))).column_valued("key")

EXCLUSIVE = select(func.pg_advisory_xact_lock(_WRITE_LOCK))
_EXCLUSIVE_WRITER = select(*_SETTINGS, *EXCLUSIVE.selected_columns)
SHARED = select(*_SETTINGS, func.pg_advisory_xact_lock_shared(_WRITE_LOCK))
WAIT_FOR_EACH = select(func.pg_advisory_xact_lock(_KEY))
TRY_EACH = select(_KEY).where(~func.pg_try_advisory_xact_lock(_KEY))
"""Gives the keys that someone else has."""

END_STRANDED = text(
    "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)"
    f" WHERE locktype = 'advisory' AND (classid, objid) = (0, {_WRITE_LOCK.value})"
    " AND datname = current_database() AND usename = current_user"
    f" AND pid NOT IN (SELECT pid FROM pg_locks WHERE (classid, objid) = (0, {UPGRADE_LOCK}))"
    " AND wait_event = 'ClientRead' AND state_change < now() - interval '1 second'"
    " AND xact_start < now() - make_interval(secs => :seconds)"
).bindparams(seconds=IDLE_SECONDS)
"""Ends each writer that began long ago, and whose client has fallen silent. Postgres's own timeout
misses one that was cut off halfway through a batch, and lets a queue of them idle in turn."""


@lru_cache(maxsize=4096)
def key_of(name: str) -> int:
    """Two names with one key would wait for each other, and no more."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


def keys_in_order(names: Iterable[str]) -> list[int]:
    """Everyone waits in this order, so no two wait for each other."""
    return sorted(map(key_of, names))


def take_locks(connection: Connection, names: Iterable[str] | None) -> None:
    """Read only after this: a statement that began earlier misses what the last holder wrote."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return
    connection.execute(_EXCLUSIVE_WRITER if names is ALONE else SHARED)
    if keys := keys_in_order(names or ()):
        connection.execute(WAIT_FOR_EACH, {"keys": keys})
