"""Dropping the text of live mail after HAP_RETENTION_DAYS. The mail server still has it.

An expired message keeps its row in the index, with masks for its addresses. So its thread, and
whether it is open, stay as they were. A read that needs its text has the mirror fetch that again.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from email_connector import blanking
from email_connector.blanking import ERASED_TEXT, Cause
from email_connector.database import Database
from email_connector.engines import Row, Transaction
from email_connector.index import ERASED, EXPIRED, RECALLED, Index
from email_connector.live import copies
from email_connector.messages import timestamp

_DAY = 86_400
_CHUNK = 200
"""Rows for each turn at the write lock."""
_RECALLED_SECONDS = 3, 3600
"""Recalled text stays for the retention period, within these limits, or until a restart."""

Drop = Callable[[Transaction, Sequence[Row]], None]

log = logging.getLogger(__name__)


class Retention:
    """Works in a thread of its own, from its start until `close`."""

    def __init__(self, database: Database, days: float, index: Index | None) -> None:
        """`index` is that of the live mailbox, if one is set up."""
        self._database, self._seconds, self._index = database, days * _DAY, index
        self._started_at, self._closing = timestamp(), threading.Event()
        self._thread = threading.Thread(target=self._repeat, name="retention", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _repeat(self) -> None:
        is_wiped = is_first = True
        if index := self._index:  # an earlier release's mail is threaded by its recipients
            self._try(
                lambda: self._database.write_now(lambda tx: copies.add_older_sends(tx, index))
            )
        while not self._closing.is_set():
            if self._try(self._drop_old_text) or not is_wiped:
                # The daily backup may be a day behind, but not further than the period itself.
                is_wiped = self._database.wipe_remains(thoroughly=is_first or self._seconds < _DAY)
            is_first = False
            self._try(self._database.engine.back_up)  # or a long run would never renew it
            self._closing.wait(min(600, max(1, self._seconds / 10)))

    def _try(self, work: Callable[[], object]) -> object:
        try:
            return work()
        except Exception as error:
            log.error("Old text could not be dropped (%s); trying later.", type(error).__name__)
            return None

    def _drop_old_text(self) -> bool:
        """Gives whether there was any."""
        dropped = False
        for sql, values, drop in self._kinds():
            rows = self._database.read_now(lambda tx: tx.rows(sql, *values))  # noqa: B023
            for start in range(0, len(rows), _CHUNK):
                if not self._closing.is_set():
                    some = rows[start : start + _CHUNK]
                    self._database.write_now(lambda tx: drop(tx, some))  # noqa: B023
                    dropped = True
        return dropped

    def _kinds(self) -> Iterator[tuple[str, Sequence[str], Drop]]:
        """Each kind of row that holds text: how to find the old ones, and what drops their text."""
        cutoff, (least, most) = _ago(self._seconds), _RECALLED_SECONDS
        lately = max(_ago(min(max(self._seconds, least), most)), self._started_at)
        # A send that is in doubt may still need its text, for its copy in Sent.
        in_doubt = "SELECT receipt_id FROM spent_tickets WHERE state = 'unknown' AND at > ?"
        yield (
            "SELECT id, mailbox FROM mail_index WHERE mailbox != '' AND received_at < ?"
            " AND reader NOT IN (?, ?) AND NOT (reader LIKE ? AND reader > ?)"
            f" AND (ticket_id IS NULL OR ticket_id NOT IN ({in_doubt}))",
            (cutoff, ERASED, EXPIRED, f"{RECALLED} %", f"{RECALLED} {lately}", _ago(_DAY)),
            _expire,
        )
        yield (
            "SELECT id FROM live_messages WHERE to_json != '[]' AND received_at < ?"
            f" AND receipt_id NOT IN ({in_doubt})",
            (cutoff, _ago(_DAY)),
            _blank_sent,
        )
        yield (
            "SELECT * FROM filings WHERE mode = 'live' AND tool != 'hand_over' AND at < ?"
            " AND arguments != '{}'",
            (cutoff,),
            lambda tx, rows: blanking.blank_filings(tx, rows, Cause.RETENTION),
        )
        for table, column in (("live_changes", "summary"), ("live_refusals", "message")):
            sql = f"SELECT id FROM {table} WHERE at < ? AND {column} != ?"
            yield sql, (cutoff, ERASED_TEXT), partial(_blank_column, table, column)


def _ago(seconds: float) -> str:
    """A period too long for the calendar reaches back to before any mail."""
    now = datetime.now(UTC)
    return timestamp(now - timedelta(seconds=min(seconds, now.timestamp())))


def _expire(transaction: Transaction, rows: Sequence[Row]) -> None:
    for row in rows:
        Index(row["mailbox"], "").expire(transaction, row["id"])


def _blank_sent(transaction: Transaction, rows: Sequence[Row]) -> None:
    blanking.blank_sent(transaction, "live_messages", [row["id"] for row in rows], Cause.RETENTION)


def _blank_column(table: str, column: str, transaction: Transaction, rows: Sequence[Row]) -> None:
    sql = f"UPDATE {table} SET {column} = ? WHERE id = ?"
    transaction.run_each(sql, [(ERASED_TEXT, row["id"]) for row in rows])
