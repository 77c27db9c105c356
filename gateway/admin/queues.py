"""What waits for a user. Every page shows the count, so no call is decrypted for it."""

from typing import NamedTuple

from gateway.admin.permissions import mandates_naming, may_see_and_settle
from gateway.errors import Code
from gateway.hap.windows import DAY
from gateway.identity.users import User
from gateway.mandates.signed import mandate_by_id
from gateway.policy.decision import may_approve
from gateway.store.calls import history, records
from gateway.store.calls.states import State
from gateway.store.transactions import Transaction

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
    needy = records.summaries(tx, [State.PENDING, State.UNKNOWN])
    proposals, unknown, others = [], [], 0
    for row in sorted(needy, key=lambda row: row.proposed_at or 0):
        mandate = mandate_by_id(tx, row.mandate_id) if row.mandate_id else None
        if row.state == State.UNKNOWN:
            if may_see_and_settle(user, mandate):
                unknown.append(row.id)
        elif mandate and row.expires_at > tx.now:
            if may_approve(mandate.parties, user.id, above_cap=row.code == Code.APPROVAL_REQUIRED):
                proposals.append(row.id)
            elif user.admin:
                others += 1
    return Queue(proposals, unknown, others)


def lapsed_for(tx: Transaction, user: User, limit: int) -> list[str]:
    """The lapsed proposals that still deserve a look: recent, and not answered otherwise."""
    theirs = [mandate.id for mandate in mandates_naming(tx, user)]
    since = tx.now - LAPSED_DAYS * DAY
    return [call.id for call in history.lapsed_and_unanswered(tx, theirs, since, limit)]
