"""Limits on how fast something may come, and on how much is held at once. Each is per process."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from time import monotonic

_MOST_KEYS = 50_000


class RateLimit:
    """A token bucket for each key: `burst` at once, refilled at `per_second`."""

    def __init__(
        self, per_second: float, burst: float, clock: Callable[[], float] = monotonic
    ) -> None:
        self._rate, self._burst, self._clock = per_second, max(burst, 1), clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def wait(self, key: str) -> int:
        """The seconds until there is a token. 0 if there is one now."""
        return math.ceil(max(1 - self._tokens(key), 0) / self._rate)

    def take(self, key: str, cost: int = 1) -> int:
        """As `wait`, and takes the tokens if there are enough."""
        if (tokens := self._tokens(key)) < cost:
            return math.ceil((cost - tokens) / self._rate)
        self._buckets[key] = tokens - cost, self._clock()
        self._buckets.move_to_end(key)
        if len(self._buckets) > _MOST_KEYS:
            self._buckets.popitem(last=False)
        return 0

    def _tokens(self, key: str) -> float:
        if (bucket := self._buckets.get(key)) is None:
            return self._burst
        return min(self._burst, bucket[0] + (self._clock() - bucket[1]) * self._rate)


class HeldBytes:
    """Of the large requests that are being read or answered: for each key, and for all."""

    def __init__(self, largest_request: int) -> None:
        self.most_for_one, self.most_for_all = 4 * largest_request, 8 * largest_request
        self.by_key: Counter[str] = Counter()


class Share:
    """One request's part of the held bytes."""

    def __init__(self, held: HeldBytes, key: str) -> None:
        self._held, self._key, self._size = held, key, 0

    def grow_to(self, size: int) -> bool:
        """False if there is no room for that."""
        held, more = self._held, size - self._size
        room = held.most_for_one - held.by_key[self._key], held.most_for_all - held.by_key.total()
        if more > min(room):
            return False
        held.by_key[self._key] += more
        self._size = size
        return True

    def give_back(self) -> None:
        if self._size:
            self._held.by_key -= Counter({self._key: self._size})
