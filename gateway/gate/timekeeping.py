"""What a server does after the clock has stepped. `store/clock.py` notices the step."""

import json
import logging

from sqlalchemy import Table, select, update

from gateway.authority import keys
from gateway.authority.tickets import buckets_ahead, count_from_now
from gateway.store.calls import questions, records
from gateway.store.clock import SMALLEST_STEP, Step
from gateway.store.database import Database, Transaction, stored_step
from gateway.store.tables.base import events, state

log = logging.getLogger(__name__)

_LAST_EVENT_AT = select(events.c.at).order_by(events.c.seq.desc()).limit(1)


class Timekeeper:
    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database, self._lease_seconds = database, lease_seconds
        self._has_begun = self._key_was_ahead = False
        self._were_ahead: set[tuple[Table, str]] = set()

    async def tick(self) -> None:
        """Tell the other processes of a step that this one has seen, or learn of theirs."""
        database, watch = self._database, self._database.steps
        if watch is None:
            return
        if not self._has_begun:  # the clock may have stepped while no gateway ran
            watch.missed(gap := await database.read_async(_since_the_last_event))
            watch.went_back |= gap < -SMALLEST_STEP
            self._has_begun = True
        stored = await database.read_async(stored_step)
        if seen := watch.unsaved:
            where = f"{seen.lead:+.0f} s from where it was" if seen.lead else "back where it was"
            log.warning("The database's clock has stepped, and is now %s.", where)
            await database.write_async(lambda tx: save_step(tx, seen))
        watch.adopt(seen or stored, saved=seen)
        if watch.went_back:
            await database.write_async(self._hasten)
            watch.went_back = False

    async def redate(self) -> None:
        """What was ahead of the clock last time too is brought back to it.

        Or one ticket from a clock that was a year fast would turn a daily limit into a yearly one.
        """

        def work(tx: Transaction) -> None:
            for table, name in still_ahead:
                count_from_now(tx, table, name)

        ahead = await self._database.read_async(buckets_ahead)
        still_ahead, self._were_ahead = ahead & self._were_ahead, ahead
        if still_ahead:
            await self._database.write_async(work)
        key_is_ahead = await self._database.read_async(keys.retired_ahead)
        if key_is_ahead and self._key_was_ahead:
            await self._database.write_async(keys.retire_by_now)
        self._key_was_ahead = key_is_ahead

    def _hasten(self, tx: Transaction) -> None:
        records.hasten(tx, tx.now + self._lease_seconds)
        questions.hasten(tx)


def save_step(tx: Transaction, step: Step) -> None:
    """Each replica sees the same step, and only the first one logs it."""
    known = stored_step(tx)
    if max(abs(known.lead - step.lead), abs(known.at - step.at)) >= SMALLEST_STEP:
        tx.execute(update(state).values(clock_step=json.dumps(step)))
        tx.record("clock_stepped", lead=round(step.lead))


def accept_clock(tx: Transaction) -> None:
    """An operator says that the clock is right. What is dated after now is brought back to it.

    A step forward stays on record: without it, what was sent before would seem older than it is.
    """
    if stored_step(tx).lead < 0:
        tx.execute(update(state).values(clock_step=json.dumps(Step(0, tx.now))))
    tx.record("clock_accepted")
    keys.retire_by_now(tx)
    for table, name in buckets_ahead(tx):
        count_from_now(tx, table, name)


def _since_the_last_event(tx: Transaction) -> float:
    return tx.now - float(tx.execute(_LAST_EVENT_AT).scalar() or tx.now)
