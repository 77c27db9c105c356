"""Telling a chat that a person is needed, in the gateway's words: never an agent's or a customer's.

It only reads calls, so it can hold up none.
"""

import asyncio
import html
import logging
from collections import Counter
from collections.abc import Collection, Container, Iterator, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from gateway.approvals.exchanges import ExchangeFailed, Exchanges, Silence, back_off
from gateway.errors import Check
from gateway.gate.pipeline import Spawn
from gateway.hap.windows import DAY
from gateway.identity.agents import agent_by_id
from gateway.identity.users import all_users
from gateway.mandates import signed
from gateway.mandates.signed import Mandate, allowances, is_about_to_expire, mandate_by_id
from gateway.mandates.words import duration
from gateway.policy.tools import REVIEW
from gateway.settings import Settings
from gateway.store.calls import history, records, remarks
from gateway.store.calls.call import State
from gateway.store.calls.history import Progress
from gateway.store.calls.remarks import Remark
from gateway.store.database import Database, Transaction
from gateway.store.tables.base import notices
from gateway.upstream.connectors import Connectors
from gateway.upstream.listings import Listing, stored_with_a_problem

_REASONS = {
    "commitment_mode": "its mandate has every change reviewed",
    "permission": "a person approves every call of that tool",
    "second_reply": "the message has another answer",
    "reply_only": "the message that it answers may not be genuine",
    "replies_per_sender_daily": "that address has had its mails for today",
    "ask_if": "a phrase of ask_if appears",
    REVIEW: "the agent asked for a person",
}
log = logging.getLogger(__name__)
QUIET_SECONDS = 2
"""A burst has ended when nothing new has come for this long."""
GATHER_SECONDS = 30
"""How long a burst that does not end is gathered."""
ANSWER_SECONDS = 10
MOST_LINES = 10
OVERDUE_SECONDS = 900
"""After this, an approved call that has not gone is told."""
BLIP_SECONDS = 5
"""A connector that is down for less, as at a restart, is not told."""


class Notice(NamedTuple):
    key: str
    """Names the event, which is told once."""
    until: float | None
    """When the key may be forgotten."""
    text: str
    """Equal texts are told as one line, with their number."""
    page: str
    ends: bool = False
    """Whether it says that the event of its key is over. The key is then forgotten."""


def of_calls(tx: Transaction, told: Container[str]) -> Iterator[Notice]:
    """From the calls' present states, so that no one is told of what has been dealt with."""
    yield from _of_dropped_calls(tx, told)
    yield from _of_undelivered_mail(tx, told)
    for row in records.summaries(tx, [State.PENDING, State.APPROVED, State.UNKNOWN]):
        whose = f"{row.tool} by {_name(tx, row.agent_id)}"
        arrived, ending = (f"{kind} {row.id} {row.proposed_at}" for kind in ("arrived", "ending"))
        if row.state == State.UNKNOWN:
            if (key := f"unknown {row.id} {row.ticket_id}") not in told:
                yield Notice(key, None, f"The outcome of {whose} is unknown.", "/activity")
        elif row.state == State.APPROVED:
            if tx.now - (row.due_at or tx.now) >= OVERDUE_SECONDS:
                text = (
                    f"{whose} was approved over {duration(OVERDUE_SECONDS)} ago, and has not gone."
                )
                key = f"overdue {row.id} {row.proposed_at}"
                yield Notice(key, tx.now + DAY, text, "/activity?outcome=approved")
        elif row.expires_at <= tx.now:
            continue
        elif arrived not in told:
            if call := records.find(tx, row.id, text=False):
                asks = [_reason(check) for check in call.request.checks if check.result == "ask"]
                why = "; ".join(asks) or "it was reopened"
                if call.request.failed_tries:  # its page has the connector's words
                    why = "it was approved, but did not go"
                yield Notice(arrived, row.expires_at, f"{whose} waits for a person: {why}.", "/")
        elif ending not in told and is_about_to_expire(row.proposed_at, row.expires_at, tx.now):
            text = f"{whose} still waits for a person, and is about to expire."
            yield Notice(ending, row.expires_at, text, "/")


def _of_dropped_calls(tx: Transaction, told: Container[str]) -> Iterator[Notice]:
    untold = {id: at for id, at in records.dropped(tx).items() if f"unsent {id} {at}" not in told}
    for call in records.find_all(tx, untold, text=False) if untold else ():
        if call.lapsed(tx.now):
            text = (
                f"{call.tool} by {_name(tx, call.agent_id)} was approved, but did not go, and is "
                f"not tried again ({call.code})."
            )
            yield Notice(f"unsent {call.id} {untold[call.id]}", tx.now + DAY, text, "/")


def _of_undelivered_mail(tx: Transaction, told: Container[str]) -> Iterator[Notice]:
    came_back = remarks.standing(tx, Remark.UNDELIVERED, tx.now - DAY)
    untold = [id for id in came_back if f"undelivered {id}" not in told]
    for call in records.find_all(tx, untold, text=False) if untold else ():
        text = f"{call.tool} by {_name(tx, call.agent_id)} went, and came back undelivered."
        yield Notice(f"undelivered {call.id}", tx.now + 2 * DAY, text, "/approvals")


def of_connectors(
    tx: Transaction, listings: Mapping[str, Listing], told: Container[str]
) -> Iterator[Notice]:
    """An outage is told once a day. Its end is told once the stored listing agrees with ours."""
    for id, listing in listings.items():
        failing = listing.outages if listing.up else ("connector",)
        for part in ("connector", "read", "change"):
            key = f"outage {id} {part}"
            if part in failing:
                text = f"The server behind the connector {id} is down. {listing.effect}"
                text = text if listing.up else f"The connector {id} is down."
                yield Notice(key, tx.now + DAY, text, "/connectors")
            elif key in told and not failing and id not in stored_with_a_problem(tx.connection):
                text = f"The connector {id} works again."
                yield Notice(key, tx.now + DAY, text, "/connectors", ends=True)


def of_ending_mandates(tx: Transaction) -> Iterator[Notice]:
    for mandate in _in_force(tx):
        if mandate.about_to_expire(tx.now):
            end = mandate.grant.expires_at
            text = f"{_described(tx, mandate)} ends in {duration(end - tx.now)}."
            yield Notice(f"mandate {mandate.id}", end, text, "/mandates")


def of_limits(tx: Transaction, since: Progress | None) -> tuple[list[Notice], Progress]:
    """Limits that are used up, or that refused a call. Only busy mandates are looked at."""
    progress = history.progress(tx, since)
    busy = history.mandates_used(tx, since or progress)
    refusals = history.refused_at_a_limit(tx, since or progress)
    refused = {(call.mandate_id, call.outcome.field) for call in refusals}
    found = []
    for mandate in _in_force(tx):
        for each in allowances(tx, mandate) if since is None or mandate.id in busy else ():
            name, window = each.bound.name, each.bound.window
            if window and each.limit and (not each.left or (mandate.id, name) in refused):
                text = f"{_described(tx, mandate)} has reached {name}: {each.limit} {window.words}."
                key = f"limit {mandate.id} {name}"
                found.append(Notice(key, tx.now + 86_400, text, "/mandates"))
    return found, progress


def _in_force(tx: Transaction) -> list[Mandate]:
    ids = tx.cached(
        "unrevoked mandates", lambda: [mandate.id for mandate in signed.all_mandates(tx)]
    )
    mandates = (mandate_by_id(tx, mandate_id) for mandate_id in ids)
    return [mandate for mandate in mandates if mandate.status(tx.now) == "active"]


def _reason(check: Check) -> str:
    """Not the check's detail, which may quote the call."""
    return _REASONS.get(check.name, f"it is above the cap on {check.name}")


def _name(tx: Transaction, agent_id: str) -> str:
    return agent_by_id(tx, agent_id).name


def _described(tx: Transaction, mandate: Mandate) -> str:
    owner = all_users(tx)[mandate.parties.owner].name
    ids = mandate.parties.agents
    agents = ", ".join(_name(tx, agent_id) for agent_id in ids[:3]) + " and others" * (len(ids) > 3)
    return f'{owner}\'s mandate "{mandate.name}" for {agents}'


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
        assert settings.notify_url
        self._database, self._spawn = database, spawn
        self._console, self._hook = url, settings.notify_url
        self._exchanges, self._connectors = Exchanges(), connectors
        self._down_since: dict[str, float] = {}
        self._progress: Progress | None = None
        self._limits: dict[str, Notice] = {}
        """A limit that is reached is noticed only once, so its notice is kept until it is told."""
        self._noticed_at: dict[str, float] = {}
        self._failures = 0
        self._not_before = self._last_tick = 0.0

    async def tick(self) -> None:
        now, untold = await self._database.read_async(self._untold)
        if now < self._last_tick:  # the clock has gone back
            self._noticed_at, self._down_since, self._not_before = {}, {}, 0
        self._last_tick = now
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
        found += of_connectors(tx, self._steady_listings(tx.now), told)
        return tx.now, [notice for notice in found if (notice.key in told) == notice.ends]

    def _steady_listings(self, now: float) -> dict[str, Listing]:
        """Without the connectors that have only just gone down, or were never set up."""
        listings = self._connectors.listings if self._connectors else {}
        down = (id for id, listing in listings.items() if not listing.healthy)
        self._down_since = {id: self._down_since.get(id, now) for id in down}
        blips = {id for id, since in self._down_since.items() if now - since < BLIP_SECONDS}
        return {
            id: listing for id, listing in listings.items() if id not in blips and listing.tools
        }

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
    for place in (place for place in counts if place[0] == "/connectors"):
        counts[place] = 1  # two servers of one connector are one outage
    # The three characters with which chats make links and mentions.
    lines = [
        f"{f'{count} × ' * (count > 1)}{html.escape(text, quote=False)} {console}{page}"
        for (page, text), count in counts.most_common(MOST_LINES)
    ]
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
