"""Issuing tickets, and counting them (HAP, "Ticket Issuance" and "Cumulative State Tracking").

Each row carries its bucket's running totals, so a window's usage is the last row less the last
row before the window: two index look-ups, however many rows there are.
"""

import hashlib
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from sqlalchemy import (
    BigInteger,
    Table,
    bindparam,
    func,
    insert,
    literal,
    select,
    union_all,
    update,
)

from gateway.authority import keys
from gateway.authority.grants import stored_grant
from gateway.hap.bounds import consumption
from gateway.hap.canonical import Json
from gateway.hap.profiles import Profile
from gateway.hap.tickets import Ticket, TicketRequest, authorize, sign_ticket
from gateway.hap.windows import Totals, Usage, Window
from gateway.store.clock import SMALLEST_STEP
from gateway.store.database import Reader, Transaction, new_id
from gateway.store.statements import SECOND, Lookup, Need, Question
from gateway.store.tables.authority import reads, tickets

_LAST = "last"


def _edges(table: Table) -> Lookup:
    """A bucket's last row, and its last row before each window.

    A rolling window is given by how many seconds before the transaction's time it starts.
    """
    count = table.c["count"].label("total")

    def last(name: str, *conditions: Any) -> Any:
        row = (
            select(literal(name).label("edge"), table.c.at, count, table.c.sums)
            .where(table.c.bucket == bindparam("bucket"), *conditions)
            .order_by(table.c.at.desc(), table.c["count"].desc())
            .limit(1)
        )
        return select(row.subquery())

    given = {window: bindparam(window.value, type_=BigInteger) for window in Window}
    starts = {window: SECOND - at if window.length else at for window, at in given.items()}
    before = (last(window.value, table.c.at < start) for window, start in starts.items())
    return Lookup(union_all(last(_LAST), *before), "bucket", *(window.value for window in Window))


_STATEMENTS = {table: (_edges(table), insert(table).inline()) for table in (tickets, reads)}


def _edges_at(tx: Transaction, table: Table, name: str) -> Question:
    now, step = int(tx.now), tx.step
    return _STATEMENTS[table][0](
        name, *(now - step.start_of(w, now) if w.length else step.start_of(w, now) for w in Window)
    )


class Bucket:
    """One bucket's counts, as a transaction sees them. Its name is that of its lock.

    A window has a start and no end, so a row that a fast clock has dated ahead counts too.
    """

    def __init__(self, tx: Transaction, table: Table, name: str) -> None:
        self._tx, self._name, self._insert = tx, name, _STATEMENTS[table][1]
        rows = tx.look_up(_edges_at(tx, table, name))
        totals = {edge: stored_totals(count, sums) for edge, _, count, sums in rows}
        self._total = totals.get(_LAST, Totals())
        self.usage: Usage = {w: self._total - totals.get(w, Totals()) for w in Window}
        self.now: int = max([int(tx.latest), *(at for _, at, _, _ in rows)])
        """The next row's time. It is no earlier than the last row's, whatever the clock does."""

    def require_lock(self) -> None:
        self._tx.require(self._name)

    def add(self, consumed: Totals, **columns: Any) -> None:
        self.require_lock()
        self._total += consumed
        sums = {name: str(total) for name, total in self._total.sums.items()}
        row = {
            "bucket": self._name,
            "at": self.now,
            "count": self._total.count,
            "sums": json.dumps(sums) if sums else None,
        }
        self._tx.defer(self._insert, row | columns)
        self.usage = self.usage_with(consumed)

    def usage_with(self, consumed: Totals) -> Usage:
        return {window: used + consumed for window, used in self.usage.items()}


def stored_totals(count: int, sums: str | None) -> Totals:
    return Totals(count, {k: Decimal(v) for k, v in json.loads(sums).items()} if sums else {})


def bucket_name(user_id: str, profile_id: str, counted: str) -> str:
    """`counted` is an action type, or for reads the bound that counts them.

    Here and below, a team's id stands in for the user's where the mandate names that team.
    """
    return f"{user_id} {profile_id} {counted}"


def ticket_bucket(tx: Transaction, user_id: str, profile_id: str, action_type: str) -> Bucket:
    """HAP: all of a user's mandates under a profile share it, so a new one resets nothing."""
    return _bucket(tx, tickets, bucket_name(user_id, profile_id, action_type))


def other_buckets(
    tx: Transaction, user_id: str, profile: Profile, action_type: str
) -> dict[str, Bucket]:
    """Those of the action types that share a bound with this one."""
    others = profile.counted_with.get(action_type, ())
    return {other: ticket_bucket(tx, user_id, profile.id, other) for other in others}


def read_bucket(tx: Transaction, user_id: str, profile_id: str, bound: str) -> Bucket:
    return _bucket(tx, reads, bucket_name(user_id, profile_id, bound))


def needs_of_a_ticket(
    tx: Transaction, user_id: str, profile: Profile, action_type: str
) -> Iterator[Need]:
    """Its own bucket, and those that share a bound with it."""
    for counted in (action_type, *profile.counted_with.get(action_type, ())):
        yield (name := bucket_name(user_id, profile.id, counted))
        yield _edges_at(tx, tickets, name)


def needs_of_a_read(tx: Transaction, user_id: str, profile_id: str, bound: str) -> Iterator[Need]:
    yield (name := bucket_name(user_id, profile_id, bound))
    yield _edges_at(tx, reads, name)


def _bucket(tx: Transaction, table: Table, name: str) -> Bucket:
    return tx.memo((table, name), lambda: Bucket(tx, table, name))


def ticket_id_for(target: str | None) -> str:
    """A version 8 UUID whose last digits name the one mailbox that may accept the ticket.

    HAP 0.7 has no field for that, but leaves the id to the authority, and signs it.
    """
    id = new_id()
    if target is None:
        return id
    return f"{id[:14]}8{id[15:-8]}{hashlib.sha256(target.encode()).hexdigest()[:8]}"


def issue(
    tx: Transaction, request: TicketRequest, call_id: str, target: str | None = None, **logged: str
) -> Ticket:
    """Check again, from the authority's own records, and sign. A refusal writes nothing.

    `target` is what the connector calls itself. `logged` is added to the ticket's entry in the log.
    """
    stored = stored_grant(tx, request.mandate_id)
    grant, counted_for = stored.grant, stored.team_id or stored.user_id
    bucket = ticket_bucket(tx, counted_for, grant.profile.id, request.action_type)
    others = {}
    for action_type, other in other_buckets(
        tx, counted_for, grant.profile, request.action_type
    ).items():
        other.require_lock()
        others[action_type] = other.usage
    authorize(grant, stored.revoked_at is not None, request, bucket.usage, int(tx.latest), others)
    consumed = consumption(grant.profile, request.context)
    ticket = sign_ticket(
        grant,
        request,
        bucket.usage_with(consumed),
        keys.signer(tx),
        ticket_id=ticket_id_for(target),
        user_id=stored.user_id,
        now=int(tx.now),
        group_id=stored.team_id,
    )
    bucket.add(consumed, id=ticket["id"], call_id=call_id, signed=json.dumps(ticket))
    # The log says which checks the ticket passed, wherever HAP 0.7 and 0.8 differ on them.
    counted: Json = {"counted_with": list(others)} if others or grant.profile.summed_fields else {}
    if tx.step.lead or bucket.now != int(tx.now):
        starts = {window.value: tx.start_of(window) for window in Window}
        counted |= {"counted_at": bucket.now, "counted_from": starts}
    tx.record("ticket", ticket_id=ticket["id"], call_id=call_id, **logged, **counted)
    return ticket


def buckets_ahead(tx: Transaction) -> set[tuple[Table, str]]:
    """Those whose last row is dated in the future: a clock was fast, or is slow."""
    found = set()
    for table in (tickets, reads):
        name = ""
        following = select(func.min(table.c.bucket)).where(table.c.bucket > bindparam("after"))
        last = select(func.max(table.c.at)).where(table.c.bucket == bindparam("name"))
        while name := tx.execute(following, {"after": name}).scalar() or "":
            if tx.execute(last, {"name": name}).scalar_one() > tx.now + SMALLEST_STEP:
                found.add((table, name))
    return found


def count_from_now(tx: Transaction, table: Table, name: str) -> None:
    """Believe the clock: the rows that are ahead of it leave their windows as if made just now."""
    now = int(tx.now)
    ahead = update(table).where(table.c.bucket == name, table.c.at > now)
    if tx.execute(ahead.values(at=now)).rowcount and table is tickets:
        tx.record("count_redated", bucket=name, to=now)


def stored_ticket(reader: Reader, ticket_id: str) -> Ticket:
    signed = reader.execute(select(tickets.c.signed).where(tickets.c.id == ticket_id)).scalar_one()
    ticket: Ticket = json.loads(signed)
    return ticket


def all_tickets(reader: Reader) -> Iterator[Ticket]:
    """Oldest first."""
    oldest_first = select(tickets.c.signed).order_by(tickets.c.seq)
    return map(json.loads, reader.execute(oldest_first.execution_options(yield_per=500)).scalars())
