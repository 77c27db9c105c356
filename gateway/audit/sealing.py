"""Signing checkpoints over new events. Any number of processes may do so at once."""

import json

from sqlalchemy import func, insert, select

from gateway.audit import chain
from gateway.audit.chain import Head
from gateway.audit.entries import chained, events_after
from gateway.authority import keys
from gateway.store.database import Database
from gateway.store.tables.base import checkpoints, events
from gateway.store.transactions import Reader

_NEWEST = select(checkpoints).order_by(checkpoints.c.last_seq.desc()).limit(1)
_LAST_EVENT = select(func.coalesce(func.max(events.c.seq), 0))


def sealed_up_to(reader: Reader) -> tuple[int, Head]:
    """The last sealed event's `seq`, and the chain's head."""
    row = reader.execute(_NEWEST).first()
    return (row.last_seq, Head.of(json.loads(row.signed))) if row else (0, Head())


def seal(database: Database, most_blocks: int | None = None) -> None:
    """Seal every event that was committed before this began."""
    with database.read() as connection:
        goal = connection.execute(_LAST_EVENT).scalar_one()
    blocks = 0
    while blocks != most_blocks and _seal_block(database, goal):
        blocks += 1


def _seal_block(database: Database, goal: int) -> bool:
    """Whether there may be more to do. The write lock is held only for one signature."""
    with database.view() as before:
        sealed, head = sealed_up_to(before)
        block = events_after(before.connection, sealed) if sealed < goal else []
    if not block:
        return False
    statement = chain.checkpoint(head, chained(head, block)[1])
    with database.write() as tx:
        # Another process may have sealed meanwhile, and a restore may have replaced the events.
        restored = tx.held and tx.epoch != before.epoch
        if restored or sealed_up_to(tx) != (sealed, head):
            return True
        signed = json.dumps(chain.signed(statement, keys.signer(tx), tx.now))
        tx.execute(insert(checkpoints), {"last_seq": block[-1][0], "signed": signed})
    return block[-1][0] < goal
