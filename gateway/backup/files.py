"""A backup: every row of one moment, as gzipped JSON Lines that either database can load.

What is encrypted in the database stays so. The data key is not in the file, and authenticates it.
"""

import base64
import gzip
import hashlib
import hmac
import json
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, LargeBinary, MetaData, Table, insert, select

from gateway.errors import Code, Refusal
from gateway.store.database import Database
from gateway.store.engines import HEAD, scratch_database, upgrade
from gateway.store.tables import metadata
from gateway.store.tables.identity import sessions, sign_in_links, typed_forms
from gateway.store.vault import KEY_FILE, Vault

FORMAT = "hap-gateway-backup/1"

# A link that was used, or a session that was ended, must not come back with a restore.
_LEFT_OUT = {sessions, sign_in_links, typed_forms}
_LONGEST_HEADER = 1000
_HEADER_KEYS = ("format", "revision", "created_at", "key_fingerprint")
"""What the file calls the fields of `Header`, in their order."""


class Header(NamedTuple):
    format: str
    revision: str
    created_at: float
    key_fingerprint: str


def write_backup(database: Database, path: Path) -> tuple[Header, int]:
    """Gives the header and the number of rows. It takes no lock, and replaces no file."""
    if path.exists():
        raise Refusal(Code.INVALID_INPUT, f"{path} exists already. Name a new file.", "file")
    if not path.parent.is_dir():
        raise Refusal(Code.INVALID_INPUT, f"There is no folder {path.parent}. Make it.", "file")
    with database.view() as tx:
        header = Header(FORMAT, HEAD, tx.now, database.vault.fingerprint)
    digest, rows = hashlib.sha256(), 0
    with (
        database.read() as connection,
        tempfile.NamedTemporaryFile(dir=path.parent, prefix=".backup-", delete=False) as draft,
    ):
        try:
            with gzip.GzipFile("", "wb", 3, draft) as packed:
                for value in _values(connection, header):
                    digest.update(line := f"{json.dumps(value, default=_text)}\n".encode())
                    packed.write(line)
                    rows += isinstance(value, list)
                end = {"end": database.vault.digest("backup", digest.hexdigest())}
                packed.write(f"{json.dumps(end)}\n".encode())
            draft.flush()
            os.fsync(draft.fileno())
            Path(draft.name).replace(path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
    return header, rows


def _values(connection: Connection, header: Header) -> Iterator[Any]:
    yield dict(zip(_HEADER_KEYS, header, strict=True))
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")
    else:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    for table in metadata.sorted_tables:
        if table not in _LEFT_OUT:
            yield {"table": table.name, "columns": table.columns.keys()}
            in_order = select(table).order_by(*table.primary_key)
            at_once = 1 if table.name in ("large_texts", "file_parts") else 100
            yield from map(list, connection.execute(in_order.execution_options(yield_per=at_once)))


def _text(value: bytes) -> str:
    return base64.b64encode(value).decode()


class Backup:
    """A backup file, made by this release or by an earlier one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with gzip.open(path) as file:
                stored = json.loads(file.readline(_LONGEST_HEADER))
            self.header = Header(*(stored[key] for key in _HEADER_KEYS))
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, TypeError, KeyError):
            raise self._refusal("is not a file that `hap-gateway backup create` wrote.") from None
        if self.header.format != FORMAT or str(self.header.revision) > HEAD:
            raise self._refusal("was made by another version, a newer one. Upgrade this gateway.")

    def authenticate(self, vault: Vault) -> None:
        """Refuses a file that is not whole, or was not made with this data key."""
        if vault.fingerprint != self.header.key_fingerprint:
            raise self._refusal(
                f"was made with another data key. Put the {KEY_FILE} of the gateway that made it "
                "in HAP_DATA_DIR, or set HAP_DATA_KEY to its content."
            )
        digest, last = hashlib.sha256(), b""
        try:
            with gzip.open(self._path) as file:
                for line in file:
                    digest.update(last)
                    last = line
        except (gzip.BadGzipFile, EOFError, zlib.error):
            last = b""
        end = json.dumps({"end": vault.digest("backup", digest.hexdigest())})
        if not hmac.compare_digest(last, f"{end}\n".encode()):
            raise self._refusal("is cut off, or was changed. Use another copy.")

    def batches(self) -> Iterator[tuple[Table, list[dict[str, Any]]]]:
        """Rows for today's tables, one table's at a time.

        An older backup is first loaded into a scratch database with the tables of its time, which
        is then migrated as any database is. So a migration is written only once.
        """
        if self.header.revision == HEAD:
            yield from self._stored_batches(metadata)
            return
        with scratch_database(self.header.revision) as scratch:
            then = MetaData()
            then.reflect(scratch)
            for table, rows in self._stored_batches(then):
                scratch.execute(insert(table), rows)
            upgrade(scratch, HEAD)
            for table in metadata.sorted_tables:
                found = scratch.execute(select(table).order_by(*table.primary_key)).mappings()
                yield from ((table, list(map(dict, rows))) for rows in found.partitions(100))

    def _stored_batches(self, tables: MetaData) -> Iterator[tuple[Table, list[dict[str, Any]]]]:
        """About a megabyte at a time."""
        table, size = tables.sorted_tables[0], 0
        columns: list[Any] = []
        batch: list[dict[str, Any]] = []
        binary: list[str] = []
        with gzip.open(self._path) as file:
            for line in file:
                value = json.loads(line)
                if batch and (isinstance(value, dict) or size > 1_000_000):
                    yield table, batch
                    batch, size = [], 0
                if isinstance(value, list):
                    row = dict(zip(columns, value, strict=True))
                    opened = {c: base64.b64decode(row[c]) for c in binary if row[c] is not None}
                    batch.append(row | opened)
                    size += len(line)
                elif "table" in value:
                    table, columns = tables.tables[value["table"]], value["columns"]
                    binary = [c.name for c in table.c if isinstance(c.type, LargeBinary)]

    def _refusal(self, cause: str) -> Refusal:
        return Refusal(Code.INVALID_FILE, f"{self._path} {cause} Nothing was changed.", "file")
