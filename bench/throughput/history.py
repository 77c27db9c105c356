"""Filling a database with a month of past sends, far faster than making them."""

import os
from typing import Any

import psycopg
from sqlalchemy import Table, insert, select

from gateway.hap.windows import DAY
from gateway.store.database import Transaction, new_id
from gateway.store.tables.authority import tickets
from gateway.store.tables.calls import calls, guards
from gateway.store.tables.identity import agents
from tests.stack import Stack

CHUNK = 5000


def fill(stack: Stack, total: int, today: int) -> None:
    """Copies of the one send that is stored, in its bucket, with ids and times of their own."""
    with stack.database.write() as tx:
        ticket = dict(tx.execute(select(tickets)).mappings().first() or {})
        call = dict(
            tx.execute(select(calls).where(calls.c.kind == "change")).mappings().first() or {}
        )
        agent_ids = tx.execute(select(agents.c.id)).scalars().all()
        now = int(tx.now)
        for table in (tickets, calls, guards):
            tx.execute(table.delete())
    del ticket["seq"], call["seq"]
    older = total - today
    for start in range(0, total, CHUNK):
        rows: dict[Table, list[dict[str, Any]]] = {calls: [], tickets: [], guards: []}
        for number in range(start, min(start + CHUNK, total)):
            ago = (
                2 + 28 * (older - number) / older
                if number < older
                else (total - number) / today / 2
            )
            at, call_id, ticket_id = int(now - ago * DAY), new_id(), new_id()
            own = {"at": at, "id": call_id, "ticket_id": ticket_id, "settled_at": at}
            rows[calls].append(call | own | {"agent_id": agent_ids[number % len(agent_ids)]})
            own = {"at": at, "id": ticket_id, "call_id": call_id, "count": number + 1}
            rows[tickets].append(ticket | own)
            if number >= older:
                rows[guards].append({"digest": os.urandom(20).hex(), "call_id": call_id, "turn": 1})
        with stack.database.write() as tx:
            for table in filter(rows.__getitem__, rows):
                _store(tx, table, rows[table])


def _store(tx: Transaction, table: Table, rows: list[dict[str, Any]]) -> None:
    driver = tx.connection.connection.driver_connection
    if isinstance(driver, psycopg.Connection):
        with driver.cursor().copy(f"COPY {table} ({', '.join(rows[0])}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(list(row.values()))
    else:
        tx.execute(insert(table), rows)
