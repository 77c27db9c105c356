"""How long after a fault's end every gateway, and every connector, has sent a mail again."""

import asyncio
import time
from typing import NamedTuple

from bench.faults.agents import Json
from bench.faults.checker import really_issued_at

BACK_SECONDS = 30
_GIVE_UP_SECONDS = 120


class Recovery(NamedTuple):
    faults: list[str]
    """Those that overlapped. The time counts from the end of the last."""
    seconds: float
    last: str
    """The gateway or the connector that took longest."""

    @property
    def is_back(self) -> bool:
        return self.seconds < _GIVE_UP_SECONDS


class Service:
    def __init__(self, parts: set[str]) -> None:
        self._working_since = dict.fromkeys(parts, 0.0)
        """For each, when the latest mail that went got its ticket."""
        self.recoveries: list[Recovery] = []

    def hear(self, call: Json) -> None:
        """A success counts from its ticket's time, since an old one is answered from the record."""
        if call["status"] == "ok":
            for part in (call["replica"], call["connector"]):
                at = really_issued_at(call["ticket_id"])
                self._working_since[part] = max(self._working_since[part], at)

    async def comes_back(self, faults: list[str]) -> None:
        ended, last = time.time(), ""
        while time.time() - ended < _GIVE_UP_SECONDS and (
            lacking := [part for part, at in self._working_since.items() if at < ended]
        ):
            last = lacking[0]
            await asyncio.sleep(0.02)
        self.recoveries.append(Recovery(faults, time.time() - ended, last))
