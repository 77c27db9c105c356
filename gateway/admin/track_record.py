"""How a mandate's proposals fared, so that a lead knows when to trust the agent with more."""

from collections import Counter
from typing import NamedTuple

from gateway.hap.windows import DAY
from gateway.mandates.signed import Mandate, all_mandates
from gateway.store.calls import history
from gateway.store.calls.call import Call, State
from gateway.store.database import Transaction

DAYS, MOST = 30, 300
FATES = {
    "as_written": "Approved as written",
    "edited": "Edited",
    "rejected": "Rejected",
    "lapsed": "Never sent",
    "withdrawn": "Withdrawn",
    "erased": "Approved, and since erased",
    "waiting": "Still waiting",
}


class TrackRecord(NamedTuple):
    counts: Counter[str]
    """By the keys of `FATES`."""

    @property
    def decided(self) -> int:
        return sum(self.counts[key] for key in ("as_written", "edited", "rejected"))

    @property
    def period(self) -> str:
        is_cut = self.counts.total() == MOST
        return f"the latest {MOST}" if is_cut else f"the last {DAYS} days"


def track_record(tx: Transaction, mandate: Mandate) -> TrackRecord:
    """With the versions that it has replaced, since renewing changes nothing about the agent."""
    ids = {mandate.id}
    for earlier in reversed(all_mandates(tx, revoked=True)):
        if earlier.replaced_by in ids:
            ids.add(earlier.id)
    proposals = history.latest_proposals(tx, ids, tx.now - DAYS * DAY, MOST)
    return TrackRecord(Counter(_fate(call, tx.now) for call in proposals))


def _fate(call: Call, now: float) -> str:
    if call.waits(now):
        return "waiting"
    if call.lapsed(now):
        return "lapsed"
    if call.state in (State.REJECTED, State.WITHDRAWN):
        return str(call.state)
    if call.request.glimpse is None:
        return "erased"
    return "edited" if call.request.edited else "as_written"
