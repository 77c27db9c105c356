"""Bringing the tables up to date, with Alembic."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, NullPool, create_engine, inspect, text

from gateway.errors import Code, Refusal

HEAD = "0001"
"""The newest migration. They are numbered, so that a command need not load Alembic to compare."""

_ADVISORY_LOCK = 0x484150


@contextmanager
def migrate(engine: Engine) -> Iterator[Connection]:
    """Upgrade in one transaction, one process at a time, and lend that transaction out."""
    with engine.connect() as connection:
        if engine.dialect.name == "sqlite":
            # Entering WAL mode does not wait for other processes, so they queue here.
            with Path(f"{engine.url.database}.lock").open("w") as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(text("SET LOCAL lock_timeout = 0"))
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))
        if current_revision(connection) != HEAD:
            upgrade(connection, HEAD)
        yield connection
        connection.commit()


def current_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


@contextmanager
def scratch_database(revision: str) -> Iterator[Connection]:
    """The empty tables of that revision, in a SQLite file that deletes itself."""
    engine = create_engine("sqlite://", creator=lambda: sqlite3.connect(""), poolclass=NullPool)
    with engine.connect() as connection:
        upgrade(connection, revision)
        yield connection


def upgrade(connection: Connection, revision: str) -> None:
    from alembic import command, config, util

    configuration = config.Config(attributes={"connection": connection})
    configuration.set_main_option("script_location", "gateway.store:migrations")
    try:
        command.upgrade(configuration, revision)
    except util.CommandError:
        message = "The database was written by a newer hap-gateway. Upgrade this one."
        raise Refusal(Code.GATEWAY_UNAVAILABLE, message) from None
