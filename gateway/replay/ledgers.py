"""What a replay keeps track of: once for the past as it was, and once for the past with the draft.

Counts are in memory, at most one entry for each second of a window. Whatever would grow with
the log is in a scratch database, which holds only ids and keyed digests.
"""

import math
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import select

from gateway.authority.tickets import bucket_name, stored_totals
from gateway.hap.windows import DAY, UNUSED, Meter, OtherUsage, Totals, Usage, Window
from gateway.mandates.signed import Mandate
from gateway.policy.tools import Tool
from gateway.store.calls.call import OPEN, TICKETED
from gateway.store.calls.guards import Fingerprint
from gateway.store.calls.timeline import earlier_answers, has_calls_before
from gateway.store.database import Database
from gateway.store.tables.authority import reads, tickets

BucketKey = tuple[bool, str]
"""Whether it counts tickets and not reads, and its name."""

_TABLES = """
CREATE TABLE answers (digest, call_id, ticketed, until, PRIMARY KEY (digest, call_id))
    WITHOUT ROWID;
CREATE INDEX lasting ON answers (digest, until);
CREATE TABLE guards (digest PRIMARY KEY, connector, until) WITHOUT ROWID;
CREATE TABLE mails (addressee, at);
CREATE INDEX mails_to ON mails (addressee, at);
CREATE TABLE fates (call_id PRIMARY KEY, fate) WITHOUT ROWID;
"""


def bucket_key(mandate: Mandate, tool: Tool) -> BucketKey | None:
    rule = tool.rule
    counted = rule.action_type if rule.is_change else rule.read and rule.read.count_bound
    if not counted:
        return None
    return rule.is_change, bucket_name(
        mandate.parties.counted_for, mandate.grant.profile.id, counted
    )


class Ledger:
    """Counts, answered messages and duplicate guards. It starts as the records stood at `start`."""

    def __init__(self, database: Database, start: int, mandates: Collection[Mandate]) -> None:
        self._database, self._start = database, start
        self._windows: dict[str, set[Window]] = {}
        for mandate in mandates:
            grant = mandate.grant
            limiting = (grant.profile.bounds.get(name) for name in (*grant.bounds, *grant.caps))
            windows = self._windows.setdefault(_bucket_prefix(mandate), set())
            windows |= {bound.window for bound in limiting if bound and bound.window}
        self._meters: dict[BucketKey, Meter] = {}
        self._scratch = _scratch(_TABLES)

    def close(self) -> None:
        self._scratch.close()

    def usage(self, bucket: BucketKey | None, now: float) -> Usage:
        return self._meter(bucket).usage(int(now)) if bucket else UNUSED

    def other_usage(self, mandate: Mandate, tool: Tool, now: float) -> OtherUsage:
        """Of the action types that share a bound with the tool's."""
        prefix, others = _bucket_prefix(mandate), mandate.grant.profile.counted_with
        return {
            other: self.usage((True, prefix + other), now)
            for other in others.get(tool.rule.action_type, ())
        }

    def spend(self, bucket: BucketKey | None, now: float, consumed: Totals) -> None:
        if bucket:
            self._meter(bucket).add(int(now), consumed)

    def _meter(self, bucket: BucketKey) -> Meter:
        if (meter := self._meters.get(bucket)) is None:
            found = (w for prefix, w in self._windows.items() if bucket[1].startswith(prefix))
            windows = next(found, set())
            meter = self._meters[bucket] = Meter(windows)
            for at, consumed in self._earlier(bucket, windows) if windows else ():
                meter.add(at, consumed)
        return meter

    def _earlier(
        self, bucket: BucketKey, windows: Collection[Window]
    ) -> Iterator[tuple[int, Totals]]:
        table = tickets if bucket[0] else reads
        at, count = table.c.at, table.c["count"]
        rows = select(at, count, table.c.sums).where(table.c.bucket == bucket[1])
        first = min(window.start(self._start) for window in windows)
        with self._database.read() as connection:
            before = rows.where(at < first).order_by(at.desc(), count.desc()).limit(1)
            edge = connection.execute(before).first()
            total = stored_totals(edge[1], edge[2]) if edge else Totals()
            inside = rows.where(at >= first, at < self._start).order_by(at, count)
            for row in connection.execute(inside.execution_options(yield_per=1000)):
                earlier, total = total, stored_totals(row[1], row[2])
                yield row[0], total - earlier

    def answer(self, digest: str, call_id: str, *, ticketed: bool, until: float = math.inf) -> None:
        """Note that a call answers something, or may yet."""
        row = digest, call_id, ticketed, until
        self._scratch.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", row)

    def inherit_answers(self, rows: Sequence[tuple[str, str, bool, float]]) -> None:
        self._scratch.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", rows)

    def is_answered(self, digest: str, besides: str, now: float, *, proposals: bool) -> bool:
        query = (
            "SELECT 1 FROM answers INDEXED BY lasting"
            " WHERE digest = ? AND until > ? AND call_id != ? AND ticketed >= ? LIMIT 1"
        )
        return bool(self._scratch.execute(query, (digest, now, besides, not proposals)).fetchone())

    def mail(self, addressee: str, now: float) -> None:
        self._scratch.execute("INSERT INTO mails VALUES (?, ?)", (addressee, now))

    def mails_to(self, addressee: str, now: float) -> int:
        query = "SELECT count(*) FROM mails WHERE addressee = ? AND at > ?"
        return int(self._scratch.execute(query, (addressee, now - DAY)).fetchone()[0])

    def hold(self, fingerprint: Fingerprint, connector: str | None, now: float) -> None:
        rows = [(digest, connector, now + DAY) for digest in fingerprint.digests]
        self._scratch.executemany("INSERT OR REPLACE INTO guards VALUES (?, ?, ?)", rows)

    def has_duplicate(self, fingerprint: Fingerprint, now: float) -> bool:
        query = "SELECT 1 FROM guards WHERE digest = ? AND until > ?"
        return bool(self._scratch.execute(query, (fingerprint.identifying[0], now)).fetchone())

    def free_guards(self, connector: str | None) -> None:
        self._scratch.execute("DELETE FROM guards WHERE connector = ?", (connector,))

    def set_fate(self, call_id: str, fate: str) -> None:
        """What became of a call with the draft: see `Replayer`."""
        self._scratch.execute("INSERT OR REPLACE INTO fates VALUES (?, ?)", (call_id, fate))

    def fate(self, call_id: str | None) -> str | None:
        row = self._scratch.execute("SELECT fate FROM fates WHERE call_id = ?", (call_id,))
        return next((str(fate) for (fate,) in row), None)


class EarlierAnswers:
    """Tells the ledgers which calls from before their start answered a message. It asks once."""

    def __init__(self, database: Database, start: int, worlds: Sequence[Ledger]) -> None:
        self._database, self._start, self._ledgers = database, start, worlds
        self._any = has_calls_before(database, start)
        self._asked = _scratch("CREATE TABLE asked (digest PRIMARY KEY) WITHOUT ROWID;")

    def close(self) -> None:
        self._asked.close()

    def recall(self, digests: Iterable[str]) -> None:
        ask = "INSERT OR IGNORE INTO asked VALUES (?)"
        new = [d for d in digests if self._any and self._asked.execute(ask, (d,)).rowcount]
        for page in earlier_answers(self._database, new, self._start) if new else ():
            rows = list(map(self._answer, page))
            for ledger in self._ledgers:
                ledger.inherit_answers(rows)

    def _answer(self, row: Any) -> tuple[str, str, bool, float]:
        sent = row.state in TICKETED and (row.settled_at or math.inf) < self._start
        ticketed = sent or not row.proposed_at
        return row.answers, row.id, ticketed, answers_until(row.state, row.settled_at)


def _scratch(tables: str) -> sqlite3.Connection:
    """A file that deletes itself, and is never committed."""
    connection = sqlite3.connect("", isolation_level=None)
    connection.executescript(f"PRAGMA journal_mode = OFF; {tables} BEGIN;")
    return connection


def answers_until(state: str, settled_at: float | None) -> float:
    """Until when a call that is in this state today counted as an answer."""
    return math.inf if state in OPEN or state in TICKETED else settled_at or 0


def _bucket_prefix(mandate: Mandate) -> str:
    """What the names of all of the mandate's buckets start with."""
    return bucket_name(mandate.parties.counted_for, mandate.grant.profile.id, "")
