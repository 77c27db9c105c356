"""What differs between SQLite and Postgres. All other SQL is the same for both."""

import sqlite3
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Protocol

from email_connector.errors import SetupError
from email_connector.settings import Settings

Row = dict[str, Any]

IDLE_SECONDS = 10
"""A connector that is cut off while it holds the write lock loses it after this long."""
LOCK_WAIT_SECONDS = 15
ANSWER_SECONDS = 18
"""A proxy may keep a connection alive and forward nothing, so TCP's timeouts are not enough."""
PING_SECONDS = 3
BACKUP_SECONDS = 24 * 3600
_VALUES_A_STATEMENT = 500


class Engine(Protocol):
    name: str
    error: type[Exception]
    placeholder: str
    begin_read: str
    begin_write: str
    """Takes the one write lock, so that what a change has checked stays true until it commits."""

    def connect(self) -> Any: ...

    def ping(self, connection: Any) -> None:
        """Fails soon on a connection that has died, or fallen silent, while it was idle."""

    def is_left_behind(self, connection: Any) -> bool:
        """Whether its server no longer takes writes, as after a failover."""

    def exists(self) -> bool: ...

    def back_up(self) -> None: ...

    def drop_backup(self) -> None: ...


class Transaction:
    def __init__(self, engine: Engine, connection: Any) -> None:
        self.engine = engine
        self._cursor = connection.cursor()

    def run(self, sql: str, *values: object) -> int:
        """Returns the number of rows changed."""
        self._cursor.execute(sql.replace("?", self.engine.placeholder), values)
        return int(self._cursor.rowcount)

    def rows(self, sql: str, *values: object) -> list[Row]:
        self.run(sql, *values)
        return self._cursor.fetchall()  # type: ignore[no-any-return]

    def row(self, sql: str, *values: object) -> Row | None:
        return next(iter(self.rows(sql, *values)), None)

    def insert(self, table: str, row: Mapping[str, object]) -> None:
        self._cursor.execute(self._insertion(table, row), tuple(row.values()))

    def among(self, sql: str, values: Collection[object]) -> list[Row]:
        """`sql` ends in a column, which must have one of the values."""
        listed, rows = list(values), []
        for start in range(0, len(listed), _VALUES_A_STATEMENT):
            some = listed[start : start + _VALUES_A_STATEMENT]
            rows += self.rows(f"{sql} IN ({', '.join('?' * len(some))})", *some)
        return rows

    def run_each(self, sql: str, values: Sequence[Sequence[object]]) -> None:
        if values:
            self._cursor.executemany(sql.replace("?", self.engine.placeholder), values)

    def insert_all(
        self, table: str, rows: Sequence[Mapping[str, object]], on_conflict: str = ""
    ) -> None:
        if rows:
            values = [tuple(row.values()) for row in rows]
            self._cursor.executemany(f"{self._insertion(table, rows[0])} {on_conflict}", values)

    def _insertion(self, table: str, columns: Iterable[str]) -> str:
        marks = ", ".join(self.engine.placeholder for _ in columns)
        return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"


class Sqlite:
    error: type[Exception] = sqlite3.Error
    placeholder = "?"
    begin_read = "BEGIN"
    begin_write = "BEGIN IMMEDIATE"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._backup = path.with_name(path.name.removesuffix(".db") + ".backup.db")

    def connect(self) -> sqlite3.Connection:
        if not self._path.exists():
            self._path.touch(mode=0o600)
        connection = sqlite3.connect(self._path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
        connection.row_factory = lambda cursor, values: {
            column[0]: value for column, value in zip(cursor.description, values, strict=True)
        }
        _use_write_ahead_log(connection)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA secure_delete=ON")
        return connection

    def ping(self, connection: Any) -> None:
        pass

    def is_left_behind(self, connection: Any) -> bool:
        return False

    def exists(self) -> bool:
        return self._path.is_file()

    def back_up(self) -> None:
        if self._backup.exists() and time.time() - self._backup.stat().st_mtime < BACKUP_SECONDS:
            return
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(dir=self._path.parent) as folder:
            draft = Path(folder, "backup")
            draft.touch(mode=0o600)
            with closing(self.connect()) as source, closing(sqlite3.connect(draft)) as copy:
                source.backup(copy)
                # Restored, it lacks later tickets, so it must not pass for the same mailbox.
                copy.execute("DROP TABLE IF EXISTS mailbox_identity")
            draft.replace(self._backup)

    def drop_backup(self) -> None:
        self._backup.unlink(missing_ok=True)


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock by itself, and two connectors may start at once."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


class Postgres:
    name = "DATABASE_URL"
    placeholder = "%s"
    begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    begin_write = (
        "BEGIN ISOLATION LEVEL READ COMMITTED;"
        # Only for this transaction, since a pooler gives the next one to another client.
        f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s';"
        f"SET LOCAL idle_in_transaction_session_timeout = '{IDLE_SECONDS}s';"
        "SELECT set_config('synchronous_commit', 'on', true)"
        " WHERE current_setting('synchronous_commit') = 'off';"
        "SELECT pg_advisory_xact_lock(hashtext('email-mcp'), hashtext(current_schema()))"
    )

    def __init__(self, url: str, schema: str = "") -> None:
        """An added mailbox has its tables in a `schema` of its own."""
        import psycopg
        from psycopg.conninfo import conninfo_to_dict

        self._schema = schema
        if schema:
            self.name = f"DATABASE_URL, in the schema {schema}"
            # In each transaction, since a pooler keeps no setting from one to the next.
            only_there = f"SET LOCAL search_path = {schema}"
            self.begin_read = f"{self.begin_read};{only_there}"
            self.begin_write = self.begin_write.replace(";", f";{only_there};", 1)
        self.error: type[Exception] = psycopg.Error
        try:
            self._given: dict[str, Any] = conninfo_to_dict(url)
        except psycopg.Error:  # its message would repeat the password
            raise SetupError(
                "DATABASE_URL cannot be read. Write it as postgresql://user:password@host/name."
            ) from None

    def connect(self) -> Any:
        from psycopg.errors import DuplicateSchema, UniqueViolation

        connection = self._connect()
        if self._schema and not _is_found(connection, "to_regnamespace", self._schema):
            with suppress(DuplicateSchema, UniqueViolation):  # another process was quicker
                connection.execute(f"CREATE SCHEMA {self._schema}")
        return connection

    def _connect(self) -> Any:
        import psycopg
        from psycopg.rows import dict_row

        class Impatient(psycopg.Connection[Any]):
            patience = ANSWER_SECONDS

            def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
                try:
                    return super().wait(gen, interval, timeout or self.patience)
                except psycopg.errors._WaitTimeout:
                    self.pgconn.finish()
                    raise psycopg.OperationalError("Postgres did not answer in time") from None

        options: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 15_000}
        if "," in str(self._given.get("host")):
            options["target_session_attrs"] = "read-write"
        return Impatient.connect(
            **(options | self._given),
            autocommit=True,
            row_factory=dict_row,
            prepare_threshold=None,  # psycopg's prepared statements fail behind a pooler
        )

    def ping(self, connection: Any) -> None:
        connection.patience = PING_SECONDS
        connection.execute("SELECT 1")
        connection.patience = ANSWER_SECONDS

    def is_left_behind(self, connection: Any) -> bool:
        said = map(
            connection.info.parameter_status, ("in_hot_standby", "default_transaction_read_only")
        )
        return "on" in said

    def exists(self) -> bool:
        with self._connect() as connection:
            table = f"{self._schema}.simulation_load".removeprefix(".")
            return _is_found(connection, "to_regclass", table)

    def back_up(self) -> None:
        """Postgres is backed up by its operator."""

    def drop_backup(self) -> None:
        """There is none of ours."""


def _is_found(connection: Any, finder: str, name: str) -> bool:
    return connection.execute(f"SELECT {finder}(%s) AS it", [name]).fetchone()["it"] is not None


def choose(settings: Settings) -> Engine:
    if settings.database_url.startswith(("postgres://", "postgresql://")):
        return Postgres(settings.database_url, settings.instance and f"mailbox_{settings.instance}")
    if "://" in settings.database_url:
        raise SetupError("DATABASE_URL must start with postgresql://, or be a SQLite file's path.")
    return Sqlite(Path(settings.database_url or settings.data_dir / "email.db").expanduser())
