"""Past calls, as people and reports ask for them."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    and_,
    case,
    func,
    literal,
    null,
    or_,
    select,
    union_all,
)

from gateway.errors import Code
from gateway.store.calls import records, texts
from gateway.store.calls.call import MAY_LAPSE, OPEN, TICKETED, WAITING, Call, State
from gateway.store.database import Transaction
from gateway.store.locks import DISORDER_SECONDS
from gateway.store.tables.authority import tickets
from gateway.store.tables.calls import calls

USUAL_DAYS, MOST_DAYS = 14, 31
_LARGEST_OPENED = 64 * 1024
_IF_SMALL = case((func.length(calls.c.sealed_request) <= _LARGEST_OPENED, calls.c.sealed_request))
_IDS_AT_ONCE = 500
_ID = attrgetter("id")
_LAST_DAY = date.max.toordinal() - 1
_WENT_LATER = calls.c.proposed_at.is_not(None) & (calls.c.state == State.EXECUTED)
_DAY_AT = case((_WENT_LATER, calls.c.settled_at), else_=calls.c.at)
"""A mail that waited for a person belongs to the day on which it went."""
_LAPSED_AT = func.coalesce(calls.c.settled_at, calls.c.expires_at)


class TeamCalls(NamedTuple):
    """The calls of some teams, as `approvals.views.team_of_call` tells them."""

    connectors: Collection[str]
    agents: Collection[str]
    mandates: Collection[str]
    """Those that name one of the teams."""
    held_connectors: Collection[str]
    """Those of any team."""

    def condition(self) -> ColumnElement[bool]:
        c = calls.c
        unheld = c.mandate_id.is_(None) | c.connector.not_in(self.held_connectors)
        by_agent = c.agent_id.in_(self.agents) | c.mandate_id.in_(self.mandates)
        return (c.mandate_id.is_not(None) & c.connector.in_(self.connectors)) | (unheld & by_agent)


class TeamlessCalls(NamedTuple):
    """The calls under some mandates that name no team, where they are no team's."""

    mandates: Collection[str]
    held_connectors: Collection[str]
    held_agents: Collection[str]

    def condition(self) -> ColumnElement[bool]:
        c = calls.c
        unheld = c.connector.not_in(self.held_connectors) & c.agent_id.not_in(self.held_agents)
        return c.mandate_id.in_(self.mandates) & unheld


@dataclass(frozen=True)
class CallFilter:
    mandate_ids: Collection[str] | None = None
    """None for all calls, those under no mandate too."""
    caller_ids: Collection[str] = ()
    """Everyone who may call under those mandates. It only lets the database use an index."""
    hidden_tools: Collection[str] = ()
    agent_id: str | None = None
    tool: str | None = None
    state: State | None = None
    first: date | None = None
    last: date | None = None
    led: TeamCalls | None = None
    """These are found besides the calls under `mandate_ids`."""
    joined: TeamCalls | None = None
    """So are the proposals among these."""
    teamless: TeamlessCalls | None = None
    """And so are these."""
    zone: tzinfo = UTC
    """That of the days `first` and `last`."""

    def midnight(self, day: date, days_later: int = 0) -> float:
        day = date.fromordinal(min(day.toordinal() + days_later, _LAST_DAY))
        return datetime(day.year, day.month, day.day, tzinfo=self.zone).timestamp()

    def whose(self) -> list[ColumnElement[bool]]:
        c = calls.c
        found = [c.agent_id == self.agent_id] if self.agent_id else []
        if self.mandate_ids is not None:
            ways: list[ColumnElement[bool]] = [c.mandate_id.in_(self.mandate_ids)]
            ways += [each.condition() for each in (self.led, self.teamless) if each]
            ways += [c.proposed_at.is_not(None) & self.joined.condition()] if self.joined else []
            found.append(or_(*ways))
        return found

    def conditions(self) -> list[ColumnElement[bool]]:
        """Whose calls, and of which tool."""
        c = calls.c
        tool = c.tool == self.tool if self.tool else c.tool.not_in(self.hidden_tools)
        return [tool, *self.whose()]


class Day(NamedTuple):
    date: date
    allowed: int
    asked: int
    refused: int

    @property
    def total(self) -> int:
        return self.allowed + self.asked + self.refused


def find_calls(tx: Transaction, wanted: CallFilter, before: str, limit: int) -> list[Call]:
    """Newest first, older than the call `before`. Outcomes and large requests are left out."""
    query = _newest_first(tx, _calls_with(_IF_SMALL), wanted, before)
    return [records.from_row(tx.vault, row) for row in tx.execute(query.limit(limit))]


def subjects_of_changes(
    tx: Transaction, wanted: CallFilter, before: str, limit: int
) -> Iterator[tuple[str, str]]:
    """The id and the subject of each, in the same order. No index has them."""
    changes = select(calls.c.id, _IF_SMALL).where(calls.c.kind == "change")
    rows: list[Any] = list(tx.execute(_newest_first(tx, changes, wanted, before).limit(limit)))
    for id, sealed in rows:
        yield id, texts.stored_subject(tx.vault, id, sealed) if sealed else ""


def _newest_first(
    tx: Transaction, query: Select[Any], wanted: CallFilter, before: str
) -> Select[Any]:
    c, conditions = calls.c, _matching(tx, wanted)
    if before and (edge := tx.execute(select(c.at, c.seq).where(c.id == before)).first()):
        conditions += [c.at <= edge.at, (c.at < edge.at) | (c.seq < edge.seq)]
    return query.where(*conditions).order_by(c.at.desc(), c.seq.desc())


def among(tx: Transaction, ids: Collection[str], wanted: CallFilter, limit: int) -> list[Call]:
    """The same, of the calls with these ids, and in the order of those."""
    # As a column, the filter cannot tempt the database to walk another index than that of ids.
    fits = and_(*_matching(tx, wanted)).label("fits")
    matches = select(calls.c.id, fits).where(calls.c.id.in_(ids))
    newest = sorted((row.id for row in tx.execute(matches) if row.fits), reverse=True)[:limit]
    rows = tx.execute(_calls_with(_IF_SMALL).where(calls.c.id.in_(newest)))
    return [records.from_row(tx.vault, row) for row in sorted(rows, key=_ID, reverse=True)]


def _matching(tx: Transaction, wanted: CallFilter) -> list[ColumnElement[bool]]:
    c, conditions = calls.c, wanted.conditions()
    if wanted.state in OPEN:
        conditions += [c.open.is_not(None), c.open == wanted.state]
    elif wanted.state:
        conditions.append(c.state == wanted.state)
    if wanted.first:
        # The bound on `at` only lets the database use its index.
        start = wanted.midnight(wanted.first)
        overnight = select(c.at).where(c.proposed_at.is_not(None), c.settled_at >= start)
        earliest = min(tx.execute(overnight.where(c.at + 0 < start)).scalars(), default=start)
        conditions += [c.at >= earliest, start <= _DAY_AT]
    if wanted.last:
        end = wanted.midnight(wanted.last, 1)
        conditions += [c.at < end, end > _DAY_AT]
    return conditions


def _calls_with(sealed_request: ColumnElement[Any]) -> Select[Any]:
    """Rows for `from_row`, with no outcome. Earlier releases kept large texts in the row."""
    instead = {"sealed_request": sealed_request, "sealed_outcome": null()}
    return select(*(instead.get(column.name, column).label(column.name) for column in calls.c))


def count_days(tx: Transaction, wanted: CallFilter) -> list[Day]:
    """By first decision, whatever the outcome. Of a long span, the last `MOST_DAYS`."""
    last = wanted.last or datetime.fromtimestamp(tx.now, wanted.zone).date()
    span = (last - wanted.first).days + 1 if wanted.first else USUAL_DAYS
    dates = [last - timedelta(back) for back in range(max(min(span, MOST_DAYS), 1))][::-1]
    c, conditions = calls.c, wanted.conditions()
    if wanted.mandate_ids is not None:
        conditions.append(c.agent_id.in_(wanted.caller_ids))
    counts = [func.count().filter(c.decision == each) for each in ("allow", "review", "refuse")]
    # A query a day, since GROUP BY would first sort every call.
    edges = [*map(wanted.midnight, dates), wanted.midnight(last, 1)]
    days = (
        select(literal(index), *counts).where(c.at >= start, c.at < end, *conditions)
        for index, (start, end) in enumerate(pairwise(edges))
    )
    counted: dict[int, list[int]] = {row[0]: list(row[1:]) for row in tx.execute(union_all(*days))}
    # Then each mail that went on a later day than it was proposed is moved there.
    crossed = or_(*((c.at + 0 < edge) & (c.settled_at + 0 >= edge) for edge in edges))
    overnight = select(c.at, c.settled_at).where(_WENT_LATER, c.settled_at >= edges[0], crossed)
    for row in tx.execute(overnight.where(c.decision == "review", *conditions)):
        for moment, step in ((row.at, -1), (row.settled_at, 1)):
            if (index := bisect_right(edges, moment) - 1) in counted:
                counted[index][1] += step
    return [Day(day, *counted[index]) for index, day in enumerate(dates)]


def start_of_latest(tx: Transaction, count: int) -> float | None:
    """When the latest `count` calls begin. None if there are no more than that."""
    query = select(calls.c.at).order_by(calls.c.at.desc()).offset(count).limit(1)
    return tx.execute(query).scalar()


def latest(tx: Transaction, limit: int, agent_id: str | None = None) -> list[Call]:
    """Newest first, without their requests and outcomes."""
    query = _calls_with(null()).order_by(calls.c.at.desc(), calls.c.seq.desc()).limit(limit)
    rows = tx.execute(query.where(calls.c.agent_id == agent_id) if agent_id else query)
    return [records.from_row(tx.vault, row) for row in rows]


def calls_since(tx: Transaction, since: float) -> Iterator[Call]:
    """Oldest first, and whole."""
    recent = select(calls.c.id).where(calls.c.at >= since).order_by(calls.c.seq)
    ids = tx.execute(recent).scalars().all()
    for start in range(0, len(ids), _IDS_AT_ONCE):
        some = ids[start : start + _IDS_AT_ONCE]
        found = {call.id: call for call in records.find_all(tx, some)}
        yield from (found[id] for id in some if id in found)


def activity(tx: Transaction, agent_id: str, polls: Collection[str]) -> tuple[int, int]:
    """How many calls an agent has made, and how many messages it has tried to deal with.

    A repeat is not counted, and neither is a call to one of the `polls`.
    """
    c = calls.c
    counts = select(func.count(), func.count(c.answers.distinct()))
    new = c.agent_id == agent_id, c.tool.not_in(polls), c.state != State.REPEATED
    row: Any = tx.execute(counts.where(*new)).one()
    return row[0], row[1]


def lapsed(tx: Transaction, limit: int, *conditions: ColumnElement[bool]) -> list[str]:
    """The ids of those that have lapsed (`Call.lapsed`) and still have their text, latest first."""
    c = calls.c
    waits = (c.state == State.PENDING) & (c.expires_at > tx.now)
    query = select(c.id).where(c.proposed_at.is_not(None), c.state.in_(MAY_LAPSE), ~waits)
    query = query.where(c.sealed_request.is_not(None), *conditions)
    return list(tx.execute(query.order_by(_LAPSED_AT.desc(), c.seq.desc()).limit(limit)).scalars())


def lapsed_and_unanswered(
    tx: Transaction, whose: CallFilter, since: float, limit: int
) -> list[str]:
    """Those that lapsed after `since`, and whose message no later call answers."""
    c, other = calls.c, calls.alias().c
    later = other.answers.is_not(None), other.answers == c.answers, other.seq > c.seq
    answered = select(other.id).where(*later, other.state.in_({*TICKETED, *WAITING})).exists()
    return lapsed(tx, limit, since < _LAPSED_AT, *whose.whose(), ~answered)


def latest_proposals(
    tx: Transaction, mandate_ids: Collection[str], since: float, limit: int
) -> list[Call]:
    """Newest first, without their outcomes."""
    c = calls.c
    recent = c.proposed_at.is_not(None), c.proposed_at >= since, c.mandate_id.in_(mandate_ids)
    query = _calls_with(_IF_SMALL).where(*recent).order_by(c.proposed_at.desc())
    return [records.from_row(tx.vault, row) for row in tx.execute(query.limit(limit))]


def count_open(tx: Transaction) -> dict[State, int]:
    by_state = select(calls.c.open, func.count().label("n")).where(calls.c.open.is_not(None))
    return {State(row.open): row.n for row in tx.execute(by_state.group_by(calls.c.open))}


class Progress(NamedTuple):
    """A place in the history: the `seq` of a call, and of a ticket."""

    call: int
    ticket: int


def progress(tx: Transaction, since: Progress | None = None) -> Progress:
    """With `since`, it does not pass over a row that another writer has yet to commit."""

    def reached(table: Table, after: int | None) -> int:
        seq = table.c.seq
        if after is None:
            return tx.execute(select(func.max(seq))).scalar() or 0
        newest = func.coalesce(func.max(seq), after)
        newer: Any = tx.execute(select(newest, func.count()).where(seq > after))
        last, count = newer.one()
        if last - after != count:  # only after a while is it sure that a row will never come
            old = table.c.at + DISORDER_SECONDS < tx.now
            last = tx.execute(select(newest).where(seq > after, old)).scalar_one()
        return int(last)

    return Progress(reached(calls, since and since.call), reached(tickets, since and since.ticket))


def mandates_used(tx: Transaction, since: Progress) -> set[str]:
    ticketed = calls.c.id.in_(select(tickets.c.call_id).where(tickets.c.seq > since.ticket))
    mandates = select(calls.c.mandate_id)
    used = mandates.where(calls.c.seq > since.call).union(mandates.where(ticketed))
    return set(tx.execute(used).scalars())


def refused_at_a_limit(tx: Transaction, since: Progress) -> list[Call]:
    """The last such call for each mandate and tool."""
    c, at_a_limit = calls.c, calls.c.code == Code.CUMULATIVE_LIMIT_EXCEEDED
    last = select(func.max(c.id)).where(c.seq > since.call, at_a_limit)
    ids = tx.execute(last.group_by(c.mandate_id, c.tool)).scalars().all()
    return records.find_all(tx, ids, text=False)


def tickets_that_may_have_run(connection: Connection, since: float) -> Iterator[str]:
    """As they were signed, oldest first."""
    used = (calls.c.id == tickets.c.call_id) & (calls.c.ticket_id == tickets.c.id)
    recent = select(tickets.c.signed).join(calls, used).where(tickets.c.at >= since)
    return connection.scalars(recent.where(calls.c.state.in_(TICKETED)).order_by(tickets.c.seq))
