"""Connecting to SQLite or Postgres, with commits that survive a power cut, and migrating either."""

import fcntl
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    NullPool,
    create_engine,
    event,
    inspect,
    select,
    text,
)
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store.deadlines import LOCK_WAIT_SECONDS, UPGRADE_SECONDS
from gateway.store.locks import DURABLE, UPGRADE_LOCK

HEAD = max(file.name[:4] for file in Path(__file__).parent.glob("migrations/versions/[0-9]*.py"))
"""The newest migration. They are numbered, so that a command need not load Alembic to compare."""
SQLITE_FILE = "gateway.db"
READ_ONLY = "this Postgres server is read-only, as the old one is after a failover"
_LARGEST_REBUILT, _WIPE_WAIT_SECONDS = 100_000_000, 3
"""Calls wait while the file is rebuilt, and while its log waits for a reader to end."""


def open_engine(settings: Settings) -> Engine:
    if settings.database_url:
        from gateway.store.postgres import postgres_engine  # its driver takes 12 MB

        return postgres_engine(settings.database_url)
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = settings.data_dir / SQLITE_FILE
    if not path.exists():
        path.touch(mode=0o600)
    return _sqlite(URL.create("sqlite", database=str(path)))


def read_only(engine: Engine) -> Engine:
    """The same database, through connections on which it refuses every write."""
    if engine.dialect.name == "sqlite":
        return _sqlite(engine.url, "query_only=ON")
    return engine.execution_options(postgresql_readonly=True)


def _sqlite(url: URL, *pragmas: str) -> Engine:
    engine = create_engine(
        url,
        connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
        max_overflow=-1,
        pool_use_lifo=True,  # a write by one connection empties the page cache of every other
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        for pragma in ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", *pragmas):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def wipe_remains(engine: Engine) -> bool:
    """Clear SQLite's files of what was deleted. Gives whether that succeeded.

    SQLite overwrites what it deletes, but its log has older pages, and so may the file from when a
    row was moved. Postgres reuses such space in its own time.
    """
    if engine.dialect.name != "sqlite":
        return True
    file = Path(str(engine.url.database))
    try:
        with closing(sqlite3.connect(file, _WIPE_WAIT_SECONDS, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous=FULL")
            if file.stat().st_size <= _LARGEST_REBUILT:
                connection.execute("VACUUM")
            is_held, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except sqlite3.OperationalError:
        return False
    return not is_held


def copy_sqlite(folder: Path, to: Path) -> None:
    """The database of one folder into another, with no write to the first."""
    file = folder / SQLITE_FILE
    if Path(f"{file}-shm").exists():  # a gateway may be writing, through another mount
        with (
            closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(to / SQLITE_FILE)) as copy,
        ):
            source.backup(copy)
        return
    for part in (file, Path(f"{file}-wal")):
        if part.exists():
            shutil.copyfile(part, to / part.name)


def describe_failure(error: SQLAlchemyError) -> str:
    """One line for an operator, without the statement or its values."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    said = " ".join(str(cause).partition("\n")[0].split())
    is_standby = said.endswith(("during recovery", "in a read-only transaction"))
    return READ_ONLY if is_standby else said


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
            connection.detach()  # so that its patience ends with it
            vars(connection.connection.dbapi_connection)["patience"] = UPGRADE_SECONDS
            connection.execute(select(DURABLE))
            connection.execute(text("SET LOCAL lock_timeout = 0"))
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            connection.execute(text(f"SELECT pg_advisory_xact_lock({UPGRADE_LOCK})"))
        if current_revision(connection) != HEAD:
            upgrade(connection, HEAD)
        yield connection
        connection.commit()


def is_up_to_date(connection: Connection) -> bool:
    """Whether `migrate` would change nothing. It takes no lock."""
    if connection.dialect.name == "sqlite" and (
        connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "wal"
    ):
        return False
    return current_revision(connection) == HEAD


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
