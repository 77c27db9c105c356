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

from sqlalchemy import Connection, LargeBinary, Table, select

from gateway.errors import Code, Refusal
from gateway.store.database import Database
from gateway.store.schema import HEAD
from gateway.store.tables import metadata
from gateway.store.tables.identity import sessions, sign_in_links
from gateway.store.vault import KEY_FILE, Vault

FORMAT = "hap-gateway-backup/1"

# A link that was used, or a session that was ended, must not come back with a restore.
_LEFT_OUT = {sessions, sign_in_links}
_LONGEST_HEADER = 1000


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
    yield header._asdict()
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")
    else:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    for table in metadata.sorted_tables:
        if table not in _LEFT_OUT:
            yield {"table": table.name, "columns": table.columns.keys()}
            in_order = select(table).order_by(*table.primary_key)
            yield from map(list, connection.execute(in_order.execution_options(yield_per=100)))


def _text(value: bytes) -> str:
    return base64.b64encode(value).decode()


class Backup:
    """A file that is whole, and was made with this data key by this version."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with gzip.open(path) as file:
                self.header = Header(**json.loads(file.readline(_LONGEST_HEADER)))
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError, TypeError):
            raise self._refusal("is not a file that `hap-gateway backup create` wrote.") from None
        if (self.header.format, self.header.revision) != (FORMAT, HEAD):
            cause = "was made by another version. Restore it with that one, and then upgrade."
            raise self._refusal(cause)

    def authenticate(self, vault: Vault) -> None:
        """Before any row is believed."""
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
        """Rows of one table, about a megabyte at a time."""
        table, size = metadata.sorted_tables[0], 0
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
                    table, columns = metadata.tables[value["table"]], value["columns"]
                    binary = [c.name for c in table.c if isinstance(c.type, LargeBinary)]

    def _refusal(self, cause: str) -> Refusal:
        return Refusal(Code.INVALID_FILE, f"{self._path} {cause} Nothing was changed.", "file")
