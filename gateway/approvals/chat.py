"""Telling chats that a person is needed: a team's own, or else the one at HAP_NOTIFY_URL.

It only reads calls, so it can hold up none.
"""

import asyncio
import html
import logging
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from gateway.approvals.exchanges import ExchangeFailed, Exchanges, Silence, back_off
from gateway.approvals.news import (
    Notice,
    of_calls,
    of_connectors,
    of_ending_mandates,
    of_limits,
    of_wake_ups,
)
from gateway.gate.pipeline import Spawn
from gateway.identity.teams import all_teams, chats
from gateway.settings import Settings
from gateway.store.calls.history import Progress
from gateway.store.database import Database, Transaction
from gateway.store.tables.base import notices
from gateway.upstream.connectors import Connectors
from gateway.upstream.listings import Listing

log = logging.getLogger(__name__)
QUIET_SECONDS = 2
"""A burst has ended when nothing new has come for this long."""
GATHER_SECONDS = 30
"""How long a burst that does not end is gathered."""
ANSWER_SECONDS = 10
MOST_LINES = 10
BLIP_SECONDS = 5
"""A connector that is down for less, as at a restart, is not told."""


class _Chat(NamedTuple):
    url: str
    name: str
    """It completes "The chat …" in the log, which must not hold the address."""


class ChatNotifier:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        spawn: Spawn,
        url: str,
        connectors: Connectors | None = None,
    ) -> None:
        """`url` is the console's, with no slash at its end."""
        self._database, self._spawn = database, spawn
        self._console, common = url, settings.notify_url
        self._common = _Chat(common, "at HAP_NOTIFY_URL") if common else None
        self._exchanges, self._connectors = Exchanges(), connectors
        self._down_since: dict[str, float] = {}
        self._progress: Progress | None = None
        self._limits: dict[str, Notice] = {}
        """A limit that is reached is noticed only once, so its notice is kept until it is told."""
        self._noticed_at: dict[str, float] = {}
        self._failures: Counter[_Chat] = Counter()
        self._not_before: dict[_Chat, float] = {}
        self._telling: dict[_Chat, asyncio.Task[None]] = {}
        self._last_tick = 0.0

    async def tick(self) -> None:
        now, by_chat = await self._database.read_async(self._untold)
        if now < self._last_tick:  # the clock has gone back
            self._noticed_at, self._down_since, self._not_before = {}, {}, {}
        self._last_tick = now
        untold = (notice for notices in by_chat.values() for notice in notices)
        self._noticed_at = {n.key: self._noticed_at.get(n.key, now) for n in untold}
        for chat, theirs in by_chat.items():
            ages = [now - self._noticed_at[notice.key] for notice in theirs]
            gathered = min(ages) >= QUIET_SECONDS or max(ages) >= GATHER_SECONDS
            if gathered and now >= self._not_before.get(chat, 0) and chat not in self._telling:
                # A stopping server finishes this, since no other would tell what it has claimed.
                self._telling[chat] = self._spawn(self._tell(chat, theirs, now))
        if self._telling:  # one team's slow chat must not hold up the others for long
            await asyncio.wait(self._telling.values(), timeout=QUIET_SECONDS)
        for chat in [chat for chat, task in self._telling.items() if task.done()]:
            self._telling.pop(chat).result()

    def _untold(self, tx: Transaction) -> tuple[float, dict[_Chat, list[Notice]]]:
        teams, by_chat = all_teams(tx).by_id, defaultdict(list)
        own = {id: _Chat(url, f"of the team {teams[id].name}") for id, url in chats(tx).items()}
        if not (own or self._common):
            return tx.now, {}
        told = _told(tx)
        reached, self._progress = of_limits(tx, self._progress)
        limits = self._limits | {notice.key: notice for notice in reached}
        self._limits = {key: notice for key, notice in limits.items() if key not in told}
        found = [*of_calls(tx, told), *self._limits.values(), *of_ending_mandates(tx)]
        found += of_connectors(tx, self._steady_listings(tx.now), told)
        found += of_wake_ups(tx, told)
        for notice in (notice for notice in found if (notice.key in told) == notice.ends):
            if chat := own.get(notice.team_id or "", self._common):
                by_chat[chat].append(notice)
        return tx.now, by_chat

    def _steady_listings(self, now: float) -> dict[str, Listing]:
        """Without the connectors that have only just gone down, or were never set up."""
        listings = self._connectors.listings if self._connectors else {}
        down = (id for id, listing in listings.items() if not listing.healthy)
        self._down_since = {id: self._down_since.get(id, now) for id in down}
        blips = {id for id, since in self._down_since.items() if now - since < BLIP_SECONDS}
        return {
            id: listing for id, listing in listings.items() if id not in blips and listing.tools
        }

    async def _tell(self, chat: _Chat, untold: list[Notice], now: float) -> None:
        database = self._database
        if not (mine := await database.write_async(lambda tx: _claim(tx, untold))):
            return
        body = {"text": message(mine, self._console)}
        try:
            await self._exchanges.make("POST", chat.url, ANSWER_SECONDS, body)
            self._failures.pop(chat, None)
        except Silence as silence:
            log.warning("The chat %s %s. It is not told twice.", chat.name, silence)
        except ExchangeFailed as failure:
            self._failures[chat] += 1
            pause = back_off(QUIET_SECONDS, self._failures[chat])
            self._not_before[chat] = now + pause
            log.warning("The chat %s %s. Trying again in %g s.", chat.name, failure, pause)
            await database.write_async(lambda tx: _release(tx, mine))


def message(told: Collection[Notice], console: str) -> str:
    counts = Counter((notice.page, notice.text) for notice in told)
    for place in (place for place in counts if place[0] == "/connectors"):
        counts[place] = 1  # two servers of one connector are one outage
    own_pages = {(notice.page, notice.text): notice.own_page for notice in told}
    lines = []
    for (page, text), count in counts.most_common(MOST_LINES):
        link = (count == 1 and own_pages[page, text]) or page
        # The three characters with which chats make links and mentions.
        lines.append(
            f"{f'{count} × ' * (count > 1)}{html.escape(text, quote=False)} {console}{link}"
        )
    if rest := counts.total() - sum(count for _, count in counts.most_common(MOST_LINES)):
        lines.append(f"And {rest} more. {console}/")
    return "\n".join(lines)


def _told(tx: Transaction) -> set[str]:
    remembered = notices.c.until.is_(None) | (notices.c.until > tx.now)
    return set(tx.execute(select(notices.c.key).where(remembered)).scalars())


def _claim(tx: Transaction, untold: list[Notice]) -> list[Notice]:
    """Those that no other replica was quicker to take."""
    tx.execute(delete(notices).where(notices.c.until <= tx.now))
    told = _told(tx)
    mine = [notice for notice in untold if (notice.key in told) == notice.ends]
    _store(tx, remember=[n for n in mine if not n.ends], forget=[n for n in mine if n.ends])
    return mine


def _release(tx: Transaction, mine: list[Notice]) -> None:
    """Undo a claim whose post has failed, so that it is told later."""
    _store(tx, remember=[notice for notice in mine if notice.ends], forget=mine)


def _store(tx: Transaction, *, remember: list[Notice], forget: list[Notice]) -> None:
    if forget:
        own = delete(notices).where(notices.c.key == bindparam("own"))
        tx.execute(own, [{"own": notice.key} for notice in forget])
    if remember:
        tx.execute(insert(notices), [{"key": n.key, "until": n.until} for n in remember])
