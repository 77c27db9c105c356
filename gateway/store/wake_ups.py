"""Which messages were announced to which agent, and which are still to be.

A message keeps its row for a while after it is no longer open. It can be open again for reasons
that must wake no one, such as a proposal that has expired.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, case, delete, func, insert, select, update

from gateway.hap.windows import DAY
from gateway.store.database import Transaction, new_id
from gateway.store.tables.wake_ups import wake_outages, wake_ups

LONGEST_WAIT = 300
"""No try is put off for more seconds than this. One that seems to be has met a clock's step."""
STUCK_AFTER = 5
"""After this many failures in a row, a person is told."""
REMEMBERED_DAYS = 30

_PART = 500
_c = wake_ups.c
_IS_OPEN = _c.closed_at.is_(None)
_AFRESH = {"webhook_id": None, "is_sending": False, "failures": 0, "problem": None}


def lock_of(agent_id: str) -> list[str]:
    """Enough for a write of one agent's rows, so that no call waits for it."""
    return [f"wake-ups of {agent_id}"]


class Arrival(NamedTuple):
    digest: str
    message: str
    arrived_at: float


class Due(NamedTuple):
    arrived_at: float
    connector: str
    digest: str
    since: float


class Attempt(NamedTuple):
    agent_id: str
    digest: str
    webhook_id: str
    failures: int
    """Before this one."""


class Counts(NamedTuple):
    """Of an agent's open messages."""

    waiting: int = 0
    """Those that are not delivered yet."""
    failing: int = 0
    """Those of them that keep failing."""
    unanswered: int = 0
    """Those that were delivered, and whose key has run out."""
    problem: str | None = None


def _parts(digests: Collection[str]) -> Iterator[list[str]]:
    listed = list(digests)
    return (listed[start : start + _PART] for start in range(0, len(listed), _PART))


def _change(tx: Transaction, *which: ColumnElement[bool], **values: Any) -> int:
    return tx.execute(update(wake_ups).where(*which).values(values)).rowcount


def open_digests(tx: Transaction, agent_id: str, connector: str) -> set[str]:
    own = select(_c.digest).where(_c.agent_id == agent_id, _IS_OPEN, _c.connector == connector)
    return set(tx.execute(own).scalars())


def set_open(
    tx: Transaction, agent_id: str, connector: str, found: Mapping[str, Arrival], at: float
) -> None:
    """These were the connector's open messages `at` that time. Each new one is due since then."""
    own, before = _c.agent_id == agent_id, open_digests(tx, agent_id, connector)
    for part in _parts(before - found.keys()):
        _change(tx, own, _c.digest.in_(part), closed_at=tx.now)
    for part in _parts(found.keys() - before):
        opening = update(wake_ups).where(own, _c.digest.in_(part)).values(closed_at=None)
        known = set(tx.execute(opening.returning(_c.digest)).scalars())
        row = _AFRESH | {"agent_id": agent_id, "connector": connector, "due_at": at}
        if new := [row | found[digest]._asdict() for digest in part if digest not in known]:
            tx.execute(insert(wake_ups), new)


def close_other_connectors(tx: Transaction, agent_id: str, connectors: Collection[str]) -> None:
    """What the agent may no longer list is no longer its work."""
    own, outage = _c.agent_id == agent_id, wake_outages.c
    _change(tx, own, _IS_OPEN, _c.connector.not_in(connectors), closed_at=tx.now)
    others = outage.agent_id == agent_id, outage.connector.not_in(connectors)
    tx.execute(delete(wake_outages).where(*others))


def prune(tx: Transaction, agent_id: str) -> None:
    old = _c.closed_at < tx.ago(REMEMBERED_DAYS * DAY)
    tx.execute(delete(wake_ups).where(_c.agent_id == agent_id, old))


def forget(tx: Transaction, agent_id: str) -> None:
    for table in (wake_ups, wake_outages):
        tx.execute(delete(table).where(table.c.agent_id == agent_id))


def _is_put_off(tx: Transaction) -> ColumnElement[bool]:
    return and_(_c.due_at > tx.now, _c.due_at <= tx.now + LONGEST_WAIT)


def due(tx: Transaction, agent_id: str, connector: str, most: int) -> list[Due]:
    """The oldest of those whose time has come."""
    own = _c.agent_id == agent_id, _IS_OPEN, _c.connector == connector
    oldest = select(_c.arrived_at, _c.digest, _c.due_at).order_by(_c.arrived_at).limit(most)
    rows = tx.execute(oldest.where(*own, _c.due_at.is_not(None), ~_is_put_off(tx)))
    return [
        Due(row.arrived_at, connector, row.digest, row.due_at if row.due_at <= tx.now else 0)
        for row in rows
    ]


def count_on_their_way(tx: Transaction, agent_id: str) -> int:
    """From any replica."""
    own = select(func.count()).where(_c.agent_id == agent_id, _IS_OPEN)
    return int(tx.execute(own.where(_c.is_sending, _is_put_off(tx))).scalar_one())


def claim(
    tx: Transaction, agent_id: str, digest: str, thread: str, key_expires_at: float, seconds: float
) -> Attempt:
    """For one that is `due`. If its end is not recorded in so many seconds, it is due again."""
    claiming = update(wake_ups).where(_c.agent_id == agent_id, _c.digest == digest)
    claiming = claiming.values(
        webhook_id=func.coalesce(_c.webhook_id, f"msg_{new_id().replace('-', '')}"),
        due_at=tx.now + seconds,
        is_sending=True,
        thread=thread,
        key_expires_at=key_expires_at,
    )
    row = tx.execute(claiming.returning(_c.webhook_id, _c.failures)).one()
    return Attempt(agent_id, digest, row.webhook_id, row.failures)


def _still(attempt: Attempt) -> Sequence[ColumnElement[bool]]:
    """The message may have been announced anew while the try was on its way."""
    own = _c.agent_id == attempt.agent_id, _c.digest == attempt.digest
    return *own, _c.webhook_id == attempt.webhook_id, _c.due_at.is_not(None)


def delivered(tx: Transaction, attempt: Attempt) -> None:
    _change(tx, *_still(attempt), due_at=None, is_sending=False, failures=0, problem=None)
    if attempt.failures:  # the receiver is back, so the others need not wait for their turn
        retry_now(tx, attempt.agent_id)


def failed(tx: Transaction, attempt: Attempt, problem: str, pause: float) -> None:
    due_at, failures = tx.now + min(pause, LONGEST_WAIT), _c.failures + 1
    _change(
        tx, *_still(attempt), due_at=due_at, is_sending=False, failures=failures, problem=problem
    )


def retry_now(tx: Transaction, agent_id: str) -> int:
    """Gives how many had failed. One that is on its way is left to end."""
    due_at = case((_c.is_sending, _c.due_at), else_=tx.now)
    return _change(tx, _c.agent_id == agent_id, _IS_OPEN, _c.failures > 0, due_at=due_at)


def announce_anew(tx: Transaction, *which: ColumnElement[bool]) -> int:
    """With a new `webhook-id`, since a receiver drops one that it has had."""
    return _change(tx, *which, due_at=tx.now, **_AFRESH)


def _is_unanswered(tx: Transaction) -> ColumnElement[bool]:
    return _c.due_at.is_(None) & (_c.key_expires_at <= tx.latest)


def announce_unanswered(tx: Transaction, agent_id: str) -> int:
    return announce_anew(tx, _c.agent_id == agent_id, _IS_OPEN, _is_unanswered(tx))


def keys_were_ended(tx: Transaction, agent_id: str) -> None:
    """The agent may have been at work on each open message whose key had time left."""
    announce_anew(tx, _c.agent_id == agent_id, _IS_OPEN, _c.key_expires_at > tx.latest)


def of_call(
    tx: Transaction, agent_id: str, message: str | None, thread: str | None
) -> ColumnElement[bool] | None:
    """The agent's row for the message that a call answers, or else its thread's newest."""
    own = select(_c.digest).where(_c.agent_id == agent_id).order_by(_c.arrived_at.desc())
    for column, value in ((_c.message, message), (_c.thread, thread)):
        if value and (digest := tx.execute(own.where(column == value).limit(1)).scalar()):
            return and_(_c.agent_id == agent_id, _c.digest == digest)
    return None


def call_off(tx: Transaction, which: ColumnElement[bool]) -> None:
    """Unless it was never announced, no further try is made, also when its key is ended."""
    announced = _c.key_expires_at.is_not(None)
    _change(tx, which, announced, due_at=None, key_expires_at=int(tx.now), **_AFRESH)


def counts(tx: Transaction, agent_id: str) -> Counts:
    is_stuck = _c.failures >= STUCK_AFTER
    counting = select(
        func.count(_c.due_at),
        func.count(case((is_stuck, 1))),
        func.count(case((_is_unanswered(tx), 1))),
        func.max(_c.problem),
    )
    return Counts(*tx.execute(counting.where(_c.agent_id == agent_id, _IS_OPEN)).one())


def outages(tx: Transaction, agent_id: str) -> list[str]:
    """The connectors that do not list their open messages."""
    own = select(wake_outages.c.connector).where(wake_outages.c.agent_id == agent_id)
    return sorted(tx.execute(own).scalars())


def set_outage(tx: Transaction, agent_id: str, connector: str, *, is_out: bool) -> None:
    row = {"agent_id": agent_id, "connector": connector}
    tx.execute(delete(wake_outages).filter_by(**row))
    if is_out:
        tx.execute(insert(wake_outages), row)
