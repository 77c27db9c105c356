"""Telling a chat that a person is needed. It only reads calls, so it can hold up none."""

import asyncio
import html
import logging
from collections import Counter
from collections.abc import Collection

from sqlalchemy import bindparam, delete, insert, select

from gateway.approvals.exchanges import ExchangeFailed, Exchanges, Silence, back_off
from gateway.approvals.notices import Notice, of_calls, of_ending_mandates, of_limits
from gateway.gate.pipeline import Spawn
from gateway.settings import Settings
from gateway.store.calls.history import Progress
from gateway.store.database import Database
from gateway.store.tables.base import notices
from gateway.store.transactions import Transaction

log = logging.getLogger(__name__)

QUIET_SECONDS = 2
"""A burst has ended when nothing new has come for this long."""
GATHER_SECONDS = 30
"""How long a burst that does not end is gathered."""
ANSWER_SECONDS = 10
MOST_LINES = 10


class ChatNotifier:
    def __init__(self, settings: Settings, database: Database, spawn: Spawn, url: str) -> None:
        """`url` is the console's, with no slash at its end."""
        assert settings.notify_url
        self._database, self._spawn = database, spawn
        self._console, self._hook = url, settings.notify_url
        self._exchanges = Exchanges()
        self._progress: Progress | None = None
        self._limits: dict[str, Notice] = {}
        """A limit that is reached is noticed only once, so its notice is kept until it is told."""
        self._noticed_at: dict[str, float] = {}
        self._failures = 0
        self._not_before = 0.0

    async def tick(self) -> None:
        now, untold = await self._database.read_async(self._untold)
        self._noticed_at = {n.key: self._noticed_at.get(n.key, now) for n in untold}
        ages = [now - at for at in self._noticed_at.values()]
        gathered = ages and (min(ages) >= QUIET_SECONDS or max(ages) >= GATHER_SECONDS)
        if gathered and now >= self._not_before:
            # A stopping server finishes this, since no other would tell what it has claimed.
            await asyncio.shield(self._spawn(self._tell(untold, now)))

    def _untold(self, tx: Transaction) -> tuple[float, list[Notice]]:
        told = _told(tx)
        reached, self._progress = of_limits(tx, self._progress)
        limits = self._limits | {notice.key: notice for notice in reached}
        self._limits = {key: notice for key, notice in limits.items() if key not in told}
        found = [*of_calls(tx, told), *self._limits.values(), *of_ending_mandates(tx)]
        return tx.now, [notice for notice in found if notice.key not in told]

    async def _tell(self, untold: list[Notice], now: float) -> None:
        database = self._database
        if not (mine := await database.write_async(lambda tx: _claim(tx, untold))):
            return
        body = {"text": message(mine, self._console)}
        try:
            await self._exchanges.make("POST", self._hook, ANSWER_SECONDS, body)
            self._failures = 0
        except Silence as silence:
            log.warning("The chat at HAP_NOTIFY_URL %s. It is not told twice.", silence)
        except ExchangeFailed as failure:
            self._failures += 1
            pause = back_off(QUIET_SECONDS, self._failures)
            self._not_before = now + pause
            log.warning("The chat at HAP_NOTIFY_URL %s. Trying again in %g s.", failure, pause)
            await database.write_async(lambda tx: _release(tx, mine))


def message(told: Collection[Notice], console: str) -> str:
    counts = Counter((notice.page, notice.text) for notice in told)
    # The three characters with which chats make links and mentions.
    lines = [
        f"{f'{count} × ' * (count > 1)}{html.escape(text, quote=False)} {console}{page}"
        for (page, text), count in counts.most_common(MOST_LINES)
    ]
    if rest := len(told) - sum(count for _, count in counts.most_common(MOST_LINES)):
        lines.append(f"And {rest} more. {console}/")
    return "\n".join(lines)


def _told(tx: Transaction) -> set[str]:
    remembered = notices.c.until.is_(None) | (notices.c.until > tx.now)
    return set(tx.execute(select(notices.c.key).where(remembered)).scalars())


def _claim(tx: Transaction, untold: list[Notice]) -> list[Notice]:
    """Those that no other replica was quicker to take."""
    tx.execute(delete(notices).where(notices.c.until <= tx.now))
    told = _told(tx)
    if mine := [notice for notice in untold if notice.key not in told]:
        tx.execute(insert(notices), [{"key": n.key, "until": n.until} for n in mine])
    return mine


def _release(tx: Transaction, mine: list[Notice]) -> None:
    own = delete(notices).where(notices.c.key == bindparam("own"))
    tx.execute(own, [{"own": notice.key} for notice in mine])
