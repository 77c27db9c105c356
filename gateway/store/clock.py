"""Noticing that the database's clock has stepped, by holding it against one that never does.

No one can tell which side of a step is the right time. So for a while both count: nothing ages by
the time that the clock has skipped, and nothing grows younger when it is set back.
"""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gateway.hap.windows import DAY, Window

SMALLEST_STEP = 60
"""Seconds. A smaller one cannot be told from a slow answer."""
FORWARD_SECONDS = 7 * DAY
"""A step forward matters until it has left the longest rolling window."""
BACKWARD_SECONDS = 3600
"""A clock that was set back, and has stayed there for this long, is believed."""

steady_clock = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
"""It goes on while the machine sleeps."""


class Step(NamedTuple):
    lead: float = 0
    """By how many seconds the clock is ahead of where it would be without its recent steps."""
    at: float = 0
    """The clock's time just after the last of them."""
    earlier_lead: float = 0
    earlier_at: float = 0
    """The same before that last one, if both went forward. They leave a window one by one."""

    def followed_by(self, moved: float, now: float) -> "Step":
        if self.lead > 0 and moved > 0:
            return Step(self.lead + moved, now, self.lead, self.at)
        return Step(self.lead + moved if abs(self.lead + moved) >= SMALLEST_STEP else 0, now)

    def as_of(self, now: float) -> "Step":
        """No step, once it has ceased to matter, or if the clock has come back from it unseen."""
        lasts = FORWARD_SECONDS if self.lead > 0 else BACKWARD_SECONDS
        return self if self.at - SMALLEST_STEP <= now < self.at + lasts else NO_STEP

    def ago(self, now: float, seconds: float) -> float:
        """The clock's time when it was really that many seconds earlier, or before that."""
        then = now - seconds
        if self.lead > 0 and then < self.at:
            then -= self.lead - self.earlier_lead
            then -= self.earlier_lead if then < self.earlier_at else 0
        return then

    def start_of(self, window: Window, now: int) -> int:
        """A month that the step began is believed after a day."""
        if self.lead <= 0:
            return window.start(now)
        if window.length:
            return int(self.ago(now, window.length))
        return window.start(int(self.ago(now, DAY)) + DAY)


NO_STEP = Step()


class StepWatch:
    """One process's view. It is shown the time of every transaction, from any thread."""

    def __init__(self, steady: Callable[[], float] = steady_clock) -> None:
        self._steady, self._lock = steady, threading.Lock()
        self._began, self._unwatched = steady(), 0.0
        self._offset: float | None = None
        self._step = NO_STEP
        self.unsaved: Step | None = None
        """What this process has seen, and has not yet told the others."""
        self.went_back = False

    @property
    def seconds_watched(self) -> float:
        return self._steady() - self._began

    def missed(self, seconds: float) -> None:
        """The time before this process began may hold a step forward, of at most that much."""
        self._unwatched = max(seconds, 0)

    def see(self, now: float) -> Step:
        with self._lock:
            offset = now - self._steady()
            moved, self._offset = 0 if self._offset is None else offset - self._offset, offset
            if abs(moved) >= SMALLEST_STEP:
                step = self._step.as_of(now - moved).followed_by(moved, now)
                if step.lead < 0:  # it may only undo a step that was missed
                    undone = min(self._unwatched, -step.lead)
                    step, self._unwatched = step.followed_by(undone, now), self._unwatched - undone
                self._step = self.unsaved = step
                self.went_back |= moved < 0
            return self._step.as_of(now) if self._step.lead else NO_STEP

    def adopt(self, stored: Step, saved: Step | None = None) -> None:
        """Go by what the database has, unless a further step was seen since the `saved` one."""
        with self._lock:
            if self.unsaved in (None, saved):
                self._step, self.unsaved = stored, None
