"""What waits for a user. Found without opening any call, since every page shows the count."""

from typing import NamedTuple

from sqlalchemy import exists, select

from gateway.errors import Code
from gateway.gate.states import TICKETED, State
from gateway.hap.windows import DAY
from gateway.identity.users import User
from gateway.mandates.signed import mandate_by_id
from gateway.store.tables.calls import calls
from gateway.store.transactions import Transaction
from gateway.web.console.sight import mandates_naming

LAPSED_DAYS = 14


class Queue(NamedTuple):
    """Call ids, oldest first."""

    proposals: list[str]
    unknown: list[str]
    for_others: int
    """For an admin: the proposals that only other users may decide."""

    @property
    def ids(self) -> list[str]:
        return [*self.unknown, *self.proposals]


def queue_of(tx: Transaction, user: User) -> Queue:
    c = calls.c
    query = select(c.id, c.seq, c.open, c.code, c.mandate_id, c.proposed_at, c.expires_at).where(
        c.open.is_not(None), c.open.in_([State.PENDING, State.UNKNOWN])
    )
    proposals, unknown, others = [], [], 0
    for row in sorted(tx.execute(query), key=lambda row: (row.proposed_at or 0, row.seq)):
        parties = mandate_by_id(tx, row.mandate_id).parties if row.mandate_id else None
        if row.open == State.UNKNOWN:
            if user.admin or (parties and user.id in parties.users):
                unknown.append(row.id)
        elif parties and row.expires_at > tx.now:
            if user.id in parties.deciders(above_cap=row.code == Code.APPROVAL_REQUIRED):
                proposals.append(row.id)
            elif user.admin:
                others += 1
    return Queue(proposals, unknown, others)


def lapsed_for(tx: Transaction, user: User, limit: int) -> list[str]:
    """Recent proposals that ended undecided or unsent, where nothing else has answered since."""
    c, other = calls.c, calls.alias().c
    answered = exists().where(
        other.answers.is_not(None),
        other.answers == c.answers,
        other.seq > c.seq,
        other.state.in_([*TICKETED, State.PENDING, State.APPROVED]),
    )
    query = select(c.id).where(
        c.proposed_at.is_not(None),
        c.state.in_([State.EXPIRED, State.REFUSED]),
        c.settled_at > tx.now - LAPSED_DAYS * DAY,
        c.mandate_id.in_([mandate.id for mandate in mandates_naming(tx, user)]),
        c.sealed_request.is_not(None),
        ~answered,
    )
    return list(tx.execute(query.order_by(c.proposed_at.desc()).limit(limit)).scalars())
