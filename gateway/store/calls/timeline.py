"""What happened in a period, in order. It is read a page at a time, with no transaction open."""

import heapq
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, select

from gateway.errors import Code
from gateway.hap.windows import Totals, exact
from gateway.store.calls.call import Outcome, Request, State
from gateway.store.calls.texts import decrypt_outcome, decrypt_request, with_arguments
from gateway.store.database import Database
from gateway.store.locks import DISORDER_SECONDS
from gateway.store.tables.authority import tickets
from gateway.store.tables.base import events
from gateway.store.tables.calls import calls
from gateway.store.vault import Vault

PAGE = 500
ONE = Totals(1)

_SPENT = (
    tickets.c.bucket,
    tickets.c.sums,
    case((tickets.c.sums.is_not(None), tickets.c.signed)).label("signed"),
)


@dataclass
class RecordedCall:
    """A call's row. Unlike a `Call`, it decrypts its text only when that is asked for."""

    vault: Vault
    seq: int
    id: str
    at: float
    agent_id: str
    connector: str | None
    tool: str
    kind: str | None
    decision: str | None
    state: str
    code: str | None
    mandate_id: str | None
    repeat_of: str | None
    pin: str | None
    answers: str | None
    proposed_at: float | None
    settled_at: float | None
    sealed_request: bytes | None
    sealed_outcome: bytes | None
    database: Database | None = None
    """For arguments that are stored apart."""
    thread: str | None = None

    @cached_property
    def request(self) -> Request:
        sealed = self.sealed_request
        request = decrypt_request(self.vault, self.id, sealed) if sealed else Request()
        if not (request.text_apart and self.database):
            return request
        with self.database.read() as connection:
            return with_arguments(connection, self.vault, self.id, request)

    @property
    def outcome(self) -> Outcome:
        sealed = self.sealed_outcome
        return decrypt_outcome(self.vault, self.id, sealed) if sealed else Outcome()


_COLUMNS = [calls.c[each.name] for each in fields(RecordedCall)[1:] if each.name != "database"]


def _recorded(database: Database, columns: Sequence[Any]) -> RecordedCall:
    call = RecordedCall(database.vault, *columns[:-1])
    call.database, call.thread = database, columns[-1]
    return call


class Spent(NamedTuple):
    """What a ticket took from its bucket."""

    bucket: str
    consumed: Totals


class Arrival(NamedTuple):
    """A call, at the moment when it was made."""

    at: float
    call: RecordedCall
    spent: Spent | None
    """Set if the call got its ticket at once."""


class StateChange(NamedTuple):
    """A proposal's later change of state."""

    at: float
    call: RecordedCall
    """As it stands today."""
    state: State
    code: Code | None
    mandate_id: str | None
    spent: Spent | None


Moment = Arrival | StateChange


def moments(database: Database, start: float, end: float) -> Iterator[Moment]:
    streams = _arrivals(database, start, end), _state_changes(database, start, end)
    return heapq.merge(*streams, key=lambda moment: moment.at)


def latest_calls(
    database: Database, agents: Collection[str], start: float, end: float, limit: int | None
) -> tuple[int, float | None]:
    """How many calls the agents made, up to `limit`, and when the first of these arrived."""
    theirs = select(calls.c.at).where(calls.c.agent_id.in_(agents), _between(start, end))
    latest = theirs.order_by(calls.c.at.desc()).limit(limit).subquery()
    with database.read() as connection:
        count, first = connection.execute(select(func.count(), func.min(latest.c.at))).one()
    return count, first


def has_calls_before(database: Database, start: float) -> bool:
    with database.read() as connection:
        return bool(connection.scalar(select(calls.c.id).where(calls.c.at < start).limit(1)))


def earlier_answers(
    database: Database, digests: Sequence[str], start: float
) -> Iterator[Sequence[Any]]:
    """Pages of the calls from before `start` that answer these messages."""
    c = calls.c
    query = select(c.answers, c.id, c.state, c.settled_at, c.proposed_at).where(
        c.answers.is_not(None),
        c.answers.in_(digests),
        c.at + 0 < start,  # `+ 0` keeps the database off the index of times
    )
    with database.read() as connection:
        yield from connection.execute(query.execution_options(yield_per=1000)).partitions()


def _between(start: float, end: float) -> ColumnElement[bool]:
    return calls.c.at.between(start, end) & calls.c.kind.is_distinct_from("own")


def _arrivals(database: Database, start: float, end: float) -> Iterator[Arrival]:
    at_once = (tickets.c.id == calls.c.ticket_id) & calls.c.proposed_at.is_(None)
    query = select(*_SPENT, *_COLUMNS).outerjoin(tickets, at_once)
    after = calls.c.at >= start
    while True:
        with database.read() as connection:
            ahead = select(calls.c.at).where(after).order_by(calls.c.at).offset(PAGE).limit(1)
            last = min(connection.scalar(ahead) or end, end)
            own = calls.c.kind.is_distinct_from("own")
            rows = connection.execute(query.where(after, calls.c.at <= last, own)).all()
        page = []
        for bucket, sums, signed, *columns in rows:
            call = _recorded(database, columns)
            page.append(Arrival(call.at, call, _spent(bucket, sums, signed) if bucket else None))
        yield from sorted(page, key=_order_of_decision)
        if last >= end:
            return
        after = calls.c.at > last


def _order_of_decision(arrival: Arrival) -> tuple[float, bool, int]:
    """An allowed read is stored when it ends, and so later than reads that its count refused."""
    call = arrival.call
    return call.at, call.kind == "read" and call.code == Code.CUMULATIVE_LIMIT_EXCEEDED, call.seq


def _state_changes(database: Database, start: float, end: float) -> Iterator[StateChange]:
    """From the events, since a call's own row keeps only its last state."""
    with database.read() as connection:
        if not connection.scalar(select(calls.c.id).where(calls.c.proposed_at <= end).limit(1)):
            return
        early = start - DISORDER_SECONDS
        before = select(events.c.seq).where(events.c.at < early).order_by(events.c.seq.desc())
        seq = connection.scalar(before.limit(1)) or 0
    query = select(events).where(events.c.kind.in_(("proposal", "ticket", "outcome")))
    while True:
        with database.read() as connection:
            page = query.where(events.c.seq > seq).order_by(events.c.seq).limit(PAGE)
            rows = connection.execute(page).all()
            if all(row.at > end + DISORDER_SECONDS for row in rows):
                return
            said = [(row.at, json.loads(row.body)) for row in rows if start <= row.at <= end]
            named = calls.c.id.in_({body["call_id"] for _, body in said})
            # Spelled so that the database goes by the ids, and not through every proposal.
            proposed = select(*_COLUMNS).where(named, calls.c.proposed_at + 0 > 0)
            found = {row.id: _recorded(database, row) for row in connection.execute(proposed)}
            said = [(at, body) for at, body in said if body["call_id"] in found]
            issued = tickets.c.id.in_(
                [body["ticket_id"] for _, body in said if "state" not in body]
            )
            used = connection.execute(select(tickets.c.id, *_SPENT).where(issued))
            spent = {row.id: _spent(*row[1:]) for row in used}
        for at, body in said:
            call = found[body["call_id"]]
            if "state" not in body:
                yield StateChange(at, call, State.EXECUTING, None, None, spent[body["ticket_id"]])
            elif at > call.at or body["state"] != State.PENDING:
                code = body["code"] and Code(body["code"])
                yield StateChange(at, call, State(body["state"]), code, body["mandate_id"], None)
        seq = rows[-1].seq


def _spent(bucket: str, sums: str | None, signed: str | None) -> Spent:
    if sums is None or signed is None:
        return Spent(bucket, ONE)
    context = json.loads(signed)["executionContext"]
    return Spent(
        bucket, Totals(1, {name: exact(context.get(name, 0)) for name in json.loads(sums)})
    )
