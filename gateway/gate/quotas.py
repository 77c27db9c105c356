"""What is stored of the calls that no mandate counts. Without a limit, a loop would fill the disk.

Those are refusals, repeats, failed reads, calls that met an outage, withdrawn proposals, and
questions to the gateway's own tools.
"""

import json
import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic

from gateway.hap.windows import DAY
from gateway.rates import RateLimit
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import Call, State, Subjects
from gateway.store.calls.texts import LARGEST_IN_A_ROW
from gateway.store.database import Transaction

_FREE_DIGESTS, _DIGEST_BYTES = 5, 200
"""The rows by which a call's addresses are found take room too, if it names many."""

log = logging.getLogger(__name__)


class Quotas:
    """For each agent, and in each process."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = monotonic) -> None:
        calls, size = settings.refused_calls_per_day, settings.refused_bytes_per_day
        self._calls, self._bytes = (RateLimit(most / DAY, most, clock) for most in (calls, size))
        self._left_out: Counter[str] = Counter()
        self._lock = threading.Lock()

    def record(self, tx: Transaction, call: Call, size: int = 0) -> None:
        """`size` is the request's. Past the quota its arguments are left out, and then it is."""
        kind = f"{call.agent_id} {call.state}"  # so that a flood of polls hides no refusal
        with self._lock:
            if self._calls.take(kind):
                self._left_out[kind] += 1
                if self._left_out[kind] == 1:
                    said = "agent %s is past HAP_REFUSED_CALLS_PER_DAY; only some are stored"
                    log.warning(said, call.agent_id)
                return
            left_out = self._left_out.pop(kind, 0)
            about = call.subjects or Subjects()
            digests = list(about.digests)
            if size > LARGEST_IN_A_ROW or self._bytes.take(kind, size):
                call = without_arguments(call)
            if digests[_FREE_DIGESTS:] and self._bytes.take(kind, _DIGEST_BYTES * len(digests)):
                call = call.but(subjects=about._replace(digests=digests[:_FREE_DIGESTS]))
        if left_out:
            words = "repeated" if call.state is State.REPEATED else "such"
            note = f"{left_out:,} {words} calls before this one were not stored."
            message = f"{call.outcome.message} {note}".strip()
            call = call.but(outcome=replace(call.outcome, message=message))
        records.add(tx, call)

    def record_reads(self, tx: Transaction, reads: Sequence[Call]) -> Sequence[Call]:
        """A step of group commit, for reads that were allowed, and then brought nothing."""
        for call in reads:
            self.record(tx, call, _size(call))
        return reads

    def after_withdrawal(self, tx: Transaction, proposal: Call) -> None:
        """A withdrawn proposal counts toward no bound, so its text counts here."""
        with self._lock:
            is_past = self._bytes.take(f"{proposal.agent_id} {State.WITHDRAWN}", _size(proposal))
        if is_past:
            records.erase(tx, [proposal.id], math.inf)


def _size(call: Call) -> int:
    apart = call.request.text_apart
    attached = sum(file.size for file in call.request.files)
    return attached + (apart.size if apart else len(json.dumps(call.request.arguments)))


def without_arguments(call: Call) -> Call:
    bare = replace(call.request, arguments=None, review_reason=None, large=None, leaks=(), files=())
    return call.but(request=bare)
