"""Erasing chosen calls' text on a person's word, and the log's record of that."""

import json
import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import and_, select

from gateway.hap.canonical import Json
from gateway.store.calls import records
from gateway.store.calls.call import OPEN, WAITING
from gateway.store.calls.history import CallFilter
from gateway.store.calls.search import chunks
from gateway.store.database import Reader, Transaction
from gateway.store.tables.base import events
from gateway.store.tables.calls import calls

_EVENT = "erasure"


class Sorted(NamedTuple):
    """The ids of calls that still have text."""

    ended: list[str]
    waiting: list[str]
    """Proposals without a ticket, whether approved or not."""
    under_way: list[str]
    """They have a ticket and no outcome, and need their text until they have one."""


def sort_out(tx: Transaction, ids: Collection[str], whose: CallFilter) -> Sorted:
    c, found = calls.c, Sorted([], [], [])
    has_text = c.sealed_request.is_not(None) | c.sealed_outcome.is_not(None)
    fits = and_(has_text, *whose.whose()).label("fits")  # a column, so the index of ids is used
    for some in chunks(sorted(ids)):
        for row in tx.execute(select(c.id, c.state, fits).where(c.id.in_(some))):
            if row.fits:
                unsettled = found.waiting if row.state in WAITING else found.under_way
                (unsettled if row.state in OPEN else found.ended).append(row.id)
    return found


def erase(tx: Transaction, ids: Collection[str], erasure_id: str, user_id: str) -> None:
    """Of calls that have ended. Their duplicate guards stay, so a repeat is still not sent."""
    gone = records.erase(tx, ids, math.inf)
    tx.record(_EVENT, erasure_id=erasure_id, user_id=user_id, call_ids=sorted(gone))


def logged(reader: Reader) -> list[Json]:
    """Every erasure's entries, oldest first."""
    bodies = select(events.c.body).where(events.c.kind == _EVENT).order_by(events.c.seq)
    return [json.loads(body) for body in reader.execute(bodies).scalars()]


def redo(tx: Transaction, entries: Iterable[Json]) -> None:
    """After a restore: the erasures that the replaced database knew of, and the backup did not.

    A call that had not ended in the backup loses its text too. No one sends such a call again.
    """
    known = logged(tx)
    for entry in entries:
        if entry not in known:
            records.drop_text(tx, entry["call_ids"])
            tx.record(_EVENT, **entry)
