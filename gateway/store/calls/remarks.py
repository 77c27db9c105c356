"""What became of a call's message after the call had ended. Each remark is in the audit log too."""

from collections.abc import Collection, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import Select, delete, insert, select

from gateway.store.calls import records
from gateway.store.calls.call import OPEN, Call, State
from gateway.store.calls.history import CallFilter
from gateway.store.database import Transaction
from gateway.store.tables.authority import tickets
from gateway.store.tables.calls import calls, guards, remarks


class Remark(StrEnum):
    LEFT = "left"
    """A person rejected the proposal, and took its message."""
    REOPENED = "reopened"
    """A person gave back to the agent what was closed, handed over or left."""
    UNDELIVERED = "undelivered"
    """The mail came back."""
    NOTED = "noted"
    """A person has seen that it came back."""


_ENDED_BY = {Remark.LEFT: Remark.REOPENED, Remark.UNDELIVERED: Remark.NOTED}


class Remarked(NamedTuple):
    kind: Remark
    at: float
    by: str | None


def add(
    tx: Transaction, call_id: str, kind: Remark, user_id: str | None, message_id: str | None = None
) -> None:
    """A call has each kind once. Adding it again does nothing."""
    if any(each.kind is kind for each in of_call(tx, call_id)):
        return
    sealed = message_id and tx.vault.encrypt(message_id, f"{call_id} {kind}")
    row = {"call_id": call_id, "kind": str(kind), "at": tx.now, "user_id": user_id}
    tx.execute(insert(remarks), row | {"sealed": sealed or None})
    tx.record("remark", call_id=call_id, remark=kind, user_id=user_id)
    if kind in (Remark.LEFT, Remark.REOPENED):
        tx.rights_changed()  # for `left_digests`


def of_call(tx: Transaction, call_id: str) -> list[Remarked]:
    """Oldest first. Their `by` is a user's id."""
    rows = tx.execute(select(remarks).where(remarks.c.call_id == call_id).order_by(remarks.c.at))
    return [Remarked(Remark(row.kind), row.at, row.user_id) for row in rows]


def _standing(kind: Remark, since: float, *columns: Any) -> Select[Any]:
    later = remarks.alias().c
    ended = select(later.at).where(
        later.call_id == remarks.c.call_id, later.kind == _ENDED_BY[kind]
    )
    own = select(*columns).where(remarks.c.kind == kind, remarks.c.at >= since, ~ended.exists())
    return own.order_by(remarks.c.at.desc())


def standing(tx: Transaction, kind: Remark, since: float) -> list[str]:
    """The calls that are left and not reopened, or undelivered and not noted. Newest first."""
    return list(tx.execute(_standing(kind, since, remarks.c.call_id)).scalars())


def left_messages(tx: Transaction, connector: str, since: float) -> Iterator[tuple[str, str]]:
    """The pin of each call whose message a person has taken, and that message's id."""
    left = _standing(Remark.LEFT, since, remarks.c.call_id, remarks.c.sealed, calls.c.pin)
    of_connector = calls.c.id == remarks.c.call_id, calls.c.connector == connector
    for row in tx.execute(left.where(*of_connector)).all():
        yield row.pin, tx.vault.decrypt(row.sealed, f"{row.call_id} {Remark.LEFT}")


def left_digests(tx: Transaction) -> frozenset[str]:
    """The `answers` of each call whose message a person has taken."""

    def load() -> frozenset[str]:
        left = _standing(Remark.LEFT, 0, calls.c.answers).where(calls.c.id == remarks.c.call_id)
        return frozenset(tx.execute(left).scalars())

    return tx.cached("left to people", load)


def under_way(tx: Transaction, connector: str) -> Iterator[Call]:
    """The calls about a message that wait, are on their way, or may have gone."""
    about_one = calls.c.answers + "" != ""  # spelled so that the index of open calls is used
    return records.open_calls(tx, OPEN, calls.c.connector == connector, about_one, text=False)


def calls_of_tickets(
    tx: Transaction, connector: str, ticket_ids: Collection[str]
) -> dict[str, str]:
    """The ids of the calls that went, by their tickets' ids."""
    own = select(tickets.c.id, tickets.c.call_id).join_from(
        calls, tickets, tickets.c.call_id == calls.c.id
    )
    named = tickets.c.id.in_(ticket_ids), calls.c.connector == connector
    return {
        row.id: row.call_id
        for row in tx.execute(own.where(*named, calls.c.state == State.EXECUTED))
    }


def put_away(
    tx: Transaction,
    tools: Collection[str],
    whose: CallFilter,
    span: tuple[float, float],
    limit: int,
) -> list[str]:
    """The calls of these tools that went, and those whose message was left. Newest first."""
    c, (since, before) = calls.c, span
    theirs = [c.at >= since, c.at < before, *whose.whose()]
    left = select(remarks.c.call_id).where(remarks.c.kind == Remark.LEFT, remarks.c.at >= since)
    found: list[Any] = []
    for which in (c.tool.in_(tools) & (c.state == State.EXECUTED), c.id.in_(left)):
        found += tx.execute(
            select(c.at, c.id).where(*theirs, which).order_by(c.at.desc()).limit(limit)
        )
    return [id for _, id in sorted(found, reverse=True)[:limit]]


def free_guards(tx: Transaction, call_id: str) -> None:
    """The very same call is then decided afresh, and is not told that it has gone through."""
    tx.execute(delete(guards).where(guards.c.call_id == call_id))
