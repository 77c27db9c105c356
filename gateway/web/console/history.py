"""Finding past calls, and counting them by day."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, literal, null, select, union_all

from gateway.catalog.manifests import OWN_TOOLS
from gateway.gate import records
from gateway.gate.records import Call
from gateway.gate.states import OPEN, State
from gateway.hap.windows import DAY
from gateway.mandates.signed import Mandate
from gateway.store.tables.calls import calls
from gateway.store.transactions import Transaction

USUAL_DAYS, MOST_DAYS = 14, 31
_LARGEST_OPENED = 64 * 1024


@dataclass(frozen=True)
class Filter:
    mandates: list[Mandate] | None
    """None for all calls, those under no mandate too."""
    agent_id: str | None = None
    tool: str | None = None
    state: State | None = None
    first: date | None = None
    last: date | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        """Whose calls, and of which tool. Polls of the gateway's own tools would bury the rest."""
        c = calls.c
        found = [c.tool == self.tool if self.tool else c.tool.not_in(OWN_TOOLS)]
        if self.mandates is not None:
            found.append(c.mandate_id.in_([mandate.id for mandate in self.mandates]))
        if self.agent_id:
            found.append(c.agent_id == self.agent_id)
        return found


class Day(NamedTuple):
    date: date
    allowed: int
    asked: int
    refused: int

    @property
    def total(self) -> int:
        return self.allowed + self.asked + self.refused


def find_calls(tx: Transaction, wanted: Filter, before: str, limit: int) -> list[Call]:
    """Newest first, from after the call `before`. Outcomes and large requests stay unopened."""
    c, conditions = calls.c, wanted.conditions()
    if wanted.state in OPEN:
        conditions += [c.open.is_not(None), c.open == wanted.state]
    elif wanted.state:
        conditions.append(c.state == wanted.state)
    if wanted.first:
        conditions.append(c.at >= _midnight(wanted.first))
    if wanted.last:
        conditions.append(c.at < _midnight(wanted.last) + DAY)
    if before and (edge := tx.execute(select(c.at, c.seq).where(c.id == before)).first()):
        conditions += [c.at <= edge.at, (c.at < edge.at) | (c.seq < edge.seq)]
    small = case((func.length(c.sealed_request) <= _LARGEST_OPENED, c.sealed_request))
    columns: list[Any] = [column for column in c if not column.name.startswith("sealed_")]
    query = select(*columns, small.label("sealed_request"), null().label("sealed_outcome"))
    rows = tx.execute(query.where(*conditions).order_by(c.at.desc(), c.seq.desc()).limit(limit))
    return [records.from_row(tx.vault, row) for row in rows]


def count_days(tx: Transaction, wanted: Filter) -> list[Day]:
    """By first decision, whatever the outcome, in UTC. Of a long span, the last `MOST_DAYS`."""
    last = wanted.last or datetime.fromtimestamp(tx.now, UTC).date()
    span = (last - wanted.first).days + 1 if wanted.first else USUAL_DAYS
    dates = [last - timedelta(back) for back in range(max(min(span, MOST_DAYS), 1))][::-1]
    c, conditions = calls.c, wanted.conditions()
    if wanted.mandates is not None:
        # Implied by the mandates, but an index knows the agents. An owner may call by hand.
        callers = {id for m in wanted.mandates for id in (m.parties.owner, *m.parties.agents)}
        conditions.append(c.agent_id.in_(callers))
    counts = [func.count().filter(c.decision == each) for each in ("allow", "review", "refuse")]
    # A query a day, since GROUP BY would first sort every call.
    days = (
        select(literal(index), *counts).where(c.at >= start, c.at < start + DAY, *conditions)
        for index, start in enumerate(map(_midnight, dates))
    )
    rows: list[Any] = list(tx.execute(union_all(*days)))
    return sorted(Day(dates[index], *counted) for index, *counted in rows)


def start_of_latest(tx: Transaction, count: int) -> float | None:
    """When the latest `count` calls begin. None if there are no more than that."""
    query = select(calls.c.at).order_by(calls.c.at.desc()).offset(count).limit(1)
    return tx.execute(query).scalar()


def _midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
