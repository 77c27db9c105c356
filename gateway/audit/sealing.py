"""Spelling stored events as the lines of the chain, and signing checkpoints over them.

Only checkpoints are stored, so every export spells each line again. A change to this spelling
would break every seal that was ever made. Any number of processes may seal at once.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Connection, bindparam, func, insert, select

from gateway.audit import chain
from gateway.audit.chain import BLOCK, Head, line_hash
from gateway.authority import keys
from gateway.errors import Code, Refusal
from gateway.hap.canonical import Json
from gateway.store.database import Database, Reader
from gateway.store.statements import padded
from gateway.store.tables.authority import mandates, profiles, tickets
from gateway.store.tables.base import checkpoints, events

Event = tuple[int, str]
"""Its `seq`, and its line from `at` on."""

_EVENTS = (
    select(events.c.seq, events.c.at, events.c.kind, events.c.body)
    .where(events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
    .limit(BLOCK)
)
_TICKETS = select(tickets.c.id, tickets.c.signed).where(
    tickets.c.id.in_(bindparam("ids", expanding=True))
)
_MANDATE = (
    select(mandates.c.signed, mandates.c.bounds, profiles.c.document)
    .join(profiles)
    .where(mandates.c.id == bindparam("id"))
)
_NEWEST = select(checkpoints).order_by(checkpoints.c.last_seq.desc()).limit(1)
_LAST_EVENT = select(func.coalesce(func.max(events.c.seq), 0))


def events_after(connection: Connection, after: int) -> list[Event]:
    """At most a block, each with the ticket or the mandate that it names."""
    rows = connection.execute(_EVENTS, {"after": after}).all()
    named = {seq: _named(body, "ticket_id") for seq, _, kind, body in rows if kind == "ticket"}
    found = connection.execute(_TICKETS, {"ids": padded(named.values())}).all() if named else ()
    signed: dict[str | None, str] = dict(found)
    spelled = []
    for seq, at, kind, body in rows:
        more = ""
        if kind == "ticket":
            more = f', "ticket": {signed.get(named[seq], "null")}'
        elif kind == "mandate_signed":
            more = _mandate(connection, _named(body, "mandate_id"))
        spelled.append((seq, f'"at": {float(at)!r}, "kind": "{kind}", "data": {body}{more}'))
    return spelled


def all_events(database: Database) -> Iterator[Event]:
    """No transaction stays open between blocks, however slowly they are read."""
    after = 0
    while True:
        with database.read() as connection:
            block = events_after(connection, after)
        if not block:
            return
        yield from block
        after = block[-1][0]


def stored_entries(database: Database) -> Iterator[Json]:
    """As the database has them, sealed or not, and without `n` or `prev`."""
    return (parsed(f"{{{text}}}") for _, text in all_events(database))


def parsed(line: str) -> Json:
    try:
        value: Json = json.loads(line)
    except ValueError:
        message = "The log in the database is damaged. Export it as JSON Lines, and verify that."
        raise Refusal(Code.EVIDENCE_BROKEN, message) from None
    return value


def chained(head: Head, block: Iterable[Event]) -> tuple[list[str], list[str]]:
    """The lines that continue from `head`, and their hashes."""
    lines, hashes, last = [], [], head.hash
    for n, (_, text) in enumerate(block, head.n + 1):
        lines.append(f'{{"n": {n}, {text}, "prev": "{last}"}}')
        hashes.append(last := line_hash(lines[-1]))
    return lines, hashes


def _named(body: str, key: str) -> Any:
    """None for a damaged row, which must still reach the export, where `verify` names it."""
    try:
        return str(json.loads(body)[key])
    except (ValueError, KeyError, TypeError):
        return None


def _mandate(connection: Connection, mandate_id: str | None) -> str:
    row = connection.execute(_MANDATE, {"id": mandate_id}).first() or (None, None, None)
    parts = zip(("mandate", "bounds", "profile"), row, strict=True)
    return "".join(f', "{name}": {json.dumps(value)}' for name, value in parts)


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
    """Whether there may be more to do. Only other sealers wait, and only for one signature."""
    with database.view() as before:
        sealed, head = sealed_up_to(before)
        block = events_after(before.connection, sealed) if sealed < goal else []
    block = [event for event in block if event[0] <= goal]
    if block and block[-1][0] - sealed != len(block):
        block = _without_doubt(database, sealed, goal)
    if not block:
        return False
    statement = chain.checkpoint(head, chained(head, block)[1])
    with database.write(locks=["seal"]) as tx:
        # Another process may have sealed meanwhile, and a restore may have replaced the events.
        restored = tx.held and tx.epoch != before.epoch
        if restored or sealed_up_to(tx) != (sealed, head):
            return True
        signed = json.dumps(chain.signed(statement, keys.signer(tx), tx.now))
        tx.execute(insert(checkpoints), {"last_seq": block[-1][0], "signed": signed})
    return block[-1][0] < goal


def _without_doubt(database: Database, sealed: int, goal: int) -> list[Event]:
    """For a block with a gap, whose event may have been undone, or may not be committed yet.

    Its writer got that number before `goal` was given out. So it has ended, one way or the other,
    once every writer has been kept out for a moment.
    """
    with database.write():
        pass
    with database.read() as connection:
        return [event for event in events_after(connection, sealed) if event[0] <= goal]
