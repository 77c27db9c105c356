"""Forgetting: message text after the retention period, and reads that no window reaches."""

import asyncio
import time
from collections.abc import Iterator
from itertools import chain

from sqlalchemy import delete, func, select, tuple_

from gateway.hap.windows import DAY
from gateway.store.calls import files, records
from gateway.store.database import RESTORE_EPOCHS, Database
from gateway.store.tables.authority import reads
from gateway.store.tables.calls import calls

_CHUNK = 500
"""Rows for each turn at the write lock."""
_LONGEST_WINDOW = 32 * DAY
"""Reads are kept this much longer, since `replay` needs the window before a call."""


class Retention:
    def __init__(self, database: Database, days: float | None) -> None:
        self._database = database
        self._seconds = days * DAY if days else None
        self._erased_before = 0.0
        """No call that came before this has text, so a pass need not look at those again."""
        self._epoch = -1
        self.pause = min(600, max(1, (self._seconds or DAY) / 10))

    async def run(self) -> None:
        """In small steps, so that neither a call nor a stop waits for the whole."""
        if self._seconds:
            steps = chain(self._erase_text(self._seconds), self._prune_reads(self._seconds))
            while await asyncio.to_thread(next, steps, False):
                pass

    def _erase_text(self, seconds: float) -> Iterator[bool]:
        with self._database.view() as tx:
            cutoff = tx.ago(seconds)
        if not 0 <= tx.epoch - self._epoch < RESTORE_EPOCHS:
            self._erased_before = 0.0
        self._epoch = tx.epoch
        kept = calls.c.sealed_request.is_not(None) | calls.c.sealed_outcome.is_not(None)
        order = calls.c.at, calls.c.seq
        old = select(*order, calls.c.id, calls.c.settled_at).where(calls.c.at < cutoff, kept)
        after, oldest_left = (self._erased_before, 0), cutoff
        while True:
            page = old.where(calls.c.at >= after[0], tuple_(*order) > after).order_by(*order)
            with self._database.read() as connection:
                rows = connection.execute(page.limit(_CHUNK)).all()
            if not rows:
                break
            erased: set[str] = set()
            if due := [row.id for row in rows if row.settled_at and row.settled_at < cutoff]:
                with self._database.read() as connection:
                    large = files.calls_with_files(connection, due)
                for some in ([id for id in due if id not in large], *([id] for id in large)):
                    with self._database.write() as tx:
                        erased |= records.erase(tx, some, cutoff)
                    time.sleep(files.PAUSE_SECONDS if large else 0)
                    yield True
            oldest_left = min([oldest_left, *(row.at for row in rows if row.id not in erased)])
            after = rows[-1].at, rows[-1].seq
            yield True
        self._erased_before = oldest_left

    def _prune_reads(self, seconds: float) -> Iterator[bool]:
        """Usage is a difference of running totals, so each bucket keeps its last old row."""
        with self._database.view() as tx:
            horizon, bucket = int(tx.ago(seconds)) - _LONGEST_WINDOW, ""
        while True:
            with self._database.read() as connection:
                following = select(func.min(reads.c.bucket)).where(reads.c.bucket > bucket)
                if (bucket := connection.execute(following).scalar() or "") == "":
                    return
            while self._prune_some(bucket, horizon):
                yield True

    def _prune_some(self, bucket: str, horizon: int) -> bool:
        own = reads.c.bucket == bucket
        oldest = select(reads.c.at, reads.c["count"]).where(own, reads.c.at < horizon)
        with self._database.read() as connection:
            rows = connection.execute(oldest.order_by("at", "count").limit(_CHUNK)).all()
        if len(rows) < 2:
            return False
        at, count = rows[-1]
        with self._database.write() as tx:
            tx.execute(delete(reads).where(own, reads.c.at <= at, reads.c["count"] < count))
        return True
