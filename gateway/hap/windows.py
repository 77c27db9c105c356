"""Windows, and what has been used in them (HAP, "Cumulative State Tracking")."""

from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Context, Decimal
from enum import StrEnum
from functools import lru_cache

DAY = 86_400

# Wide enough for the sum of any JSON numbers: a total is never rounded.
EXACT = Context(prec=700)


class Window(StrEnum):
    DAILY = "daily"
    WEEKLY = "weekly"
    MONTHLY = "monthly"

    def start(self, now: int) -> int:
        """The earliest timestamp that counts. HAP leaves the edge open; we count it."""
        return now - length if (length := self.length) else _start_of_month(now // DAY)

    @property
    def length(self) -> int | None:
        """In seconds. None for the month, which is the calendar's."""
        return _LENGTHS.get(self)

    @property
    def words(self) -> str:
        return {"daily": "in 24 hours", "weekly": "in 7 days", "monthly": "in the month"}[self]


_LENGTHS = {Window.DAILY: DAY, Window.WEEKLY: 7 * DAY}


@lru_cache(maxsize=64)
def _start_of_month(day: int) -> int:
    return int(datetime.fromtimestamp(day * DAY, UTC).replace(day=1).timestamp())


@dataclass(frozen=True)
class Totals:
    """How many tickets, and the sum of each field that a cumulative_sum bound is `of`."""

    count: int = 0
    sums: Mapping[str, Decimal] = field(default_factory=dict)

    def __add__(self, other: "Totals") -> "Totals":
        if not other.sums:
            return Totals(self.count + other.count, self.sums)
        sums = {k: EXACT.add(self.sum(k), other.sum(k)) for k in {*self.sums, *other.sums}}
        return Totals(self.count + other.count, sums)

    def __sub__(self, earlier: "Totals") -> "Totals":
        sums = {k: EXACT.subtract(total, earlier.sum(k)) for k, total in self.sums.items()}
        return Totals(self.count - earlier.count, sums)

    def sum(self, name: str) -> Decimal:
        return self.sums.get(name, Decimal(0))


Usage = Mapping[Window, Totals]
UNUSED: Usage = dict.fromkeys(Window, Totals())

OtherUsage = Mapping[str, Usage]
"""By action type: what was used of those that share a bound with a call's own."""
NO_OTHERS: OtherUsage = {}


def exact(number: object) -> Decimal:
    """The decimal that was written, so that 0.1 + 0.2 is 0.3."""
    return Decimal(str(number))


def plain(number: Decimal) -> int | float:
    """A decimal as a JSON number."""
    return int(number) if number == number.to_integral() and number < 2**53 else float(number)


class Meter:
    """One bucket's usage, recounted in memory, for a time that only moves forward."""

    def __init__(self, windows: Collection[Window]) -> None:
        self._used, self.now = dict(UNUSED), 0
        self._entries: dict[Window, deque[tuple[int, Totals]]] = {w: deque() for w in windows}

    def add(self, now: int, consumed: Totals) -> None:
        self.usage(now)
        for window, entries in self._entries.items():
            self._used[window] += consumed
            # All of a month leaves its window at once.
            second = window.start(now) if window is Window.MONTHLY else now
            if entries and entries[-1][0] >= second:
                entries[-1] = entries[-1][0], entries[-1][1] + consumed
            else:
                entries.append((second, consumed))

    def usage(self, now: int) -> Usage:
        if now == self.now:
            return self._used
        self.now = now
        for window, entries in self._entries.items():
            start = window.start(now)
            while entries and entries[0][0] < start:
                self._used[window] -= entries.popleft()[1]
        return self._used


class RunningTotals:
    """One bucket's usage, recounted in memory, for windows that may start at any time."""

    def __init__(self) -> None:
        self._seconds, self._counts = array("q"), array("q", [0])
        self._sums: list[Mapping[str, Decimal]] = [{}]

    @property
    def last(self) -> int:
        return self._seconds[-1] if self._seconds else 0

    def add(self, at: int, consumed: Totals) -> None:
        """`at` is no earlier than `last`."""
        total = self._after(len(self._seconds)) + consumed
        if self._seconds and at == self.last:
            self._counts[-1], self._sums[-1] = total.count, total.sums
        else:
            self._seconds.append(at)
            self._counts.append(total.count)
            self._sums.append(total.sums)

    def usage(self, starts: Mapping[Window, int]) -> Usage:
        total = self._after(len(self._seconds))
        return {w: total - self._after(bisect_left(self._seconds, at)) for w, at in starts.items()}

    def redate(self, latest: int) -> None:
        for index in range(bisect_left(self._seconds, latest), len(self._seconds)):
            self._seconds[index] = latest

    def _after(self, entries: int) -> Totals:
        return Totals(self._counts[entries], self._sums[entries])
