"""Rate limits, per process."""

import math
from collections import OrderedDict
from time import monotonic

_MOST_KEYS = 50_000


class RateLimit:
    """A token bucket for each key: `burst` at once, refilled at `per_second`."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._rate, self._burst = per_second, max(burst, 1)
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def wait(self, key: str) -> int:
        """The seconds until there is a token. 0 if there is one now."""
        return math.ceil(max(1 - self._tokens(key), 0) / self._rate)

    def take(self, key: str, cost: int = 1) -> int:
        """As `wait`, and takes the tokens if there are enough."""
        if (tokens := self._tokens(key)) < cost:
            return math.ceil((cost - tokens) / self._rate)
        self._buckets[key] = tokens - cost, monotonic()
        self._buckets.move_to_end(key)
        if len(self._buckets) > _MOST_KEYS:
            self._buckets.popitem(last=False)
        return 0

    def _tokens(self, key: str) -> float:
        if (bucket := self._buckets.get(key)) is None:
            return self._burst
        return min(self._burst, bucket[0] + (monotonic() - bucket[1]) * self._rate)
