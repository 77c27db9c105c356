"""Filling a database with a month of past sends, far faster than making them."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import psycopg
from sqlalchemy import Table, insert, select

from gateway.hap.windows import DAY
from gateway.store.calls import records, subjects, texts
from gateway.store.database import Transaction, new_id
from gateway.store.tables.authority import tickets
from gateway.store.tables.calls import call_subjects, calls, guards
from gateway.store.tables.identity import agents
from tests.stack import Stack

CHUNK = 1000
CUSTOMERS = 100_000
COLLEAGUE = "colleague@example.com"
"""Gets a copy of every tenth mail."""


def customer(number: int) -> str:
    return f"customer-{number % CUSTOMERS}@example.com"


def fill(stack: Stack, total: int, today: int, *, by_their_agents: bool = False) -> None:
    """Copies of the stored sends, in their buckets, with ids, times and recipients of their own.

    They are spread over all agents, unless each is to stay with the agent that made it.
    """
    with stack.database.write() as tx:
        by_id = {row["id"]: dict(row) for row in tx.execute(select(tickets)).mappings()}
        sends = select(calls).where(calls.c.kind == "change").order_by(calls.c.seq)
        models = [(dict(row), by_id[row["ticket_id"]]) for row in tx.execute(sends).mappings()]
        request = records.find_all(tx, [models[0][0]["id"]])[0].request
        agent_ids = tx.execute(select(agents.c.id)).scalars().all()
        now = int(tx.now)
        for table in (tickets, calls, guards, call_subjects):
            tx.execute(table.delete())
    for call, ticket in models:
        del ticket["seq"], call["seq"]
    older, counts = total - today, Counter[str]()
    for start in range(0, total, CHUNK):
        rows: dict[Table, list[dict[str, Any]]] = defaultdict(list)
        with stack.database.write() as tx:
            for number in range(start, min(start + CHUNK, total)):
                ago = (
                    2 + 28 * (older - number) / older
                    if number < older
                    else (total - number) / today / 2
                )
                call, ticket = models[number % len(models)]
                at, call_id, ticket_id = int(now - ago * DAY), new_id(), new_id()
                own = {"at": at, "id": call_id, "ticket_id": ticket_id, "settled_at": at}
                own |= {} if by_their_agents else {"agent_id": agent_ids[number % len(agent_ids)]}
                to = [customer(number), *[COLLEAGUE] * (number // len(models) % 10 == 0)]
                addressed = replace(request, arguments=(request.arguments or {}) | {"to": to})
                own["sealed_request"] = texts.store_request(tx, call_id, addressed)[1]
                rows[calls].append(call | own)
                for digest in subjects.of_arguments(tx.vault, {"to": to}):
                    rows[call_subjects].append({"digest": digest, "call_id": call_id})
                counts[ticket["bucket"]] += 1
                own = {"at": at, "id": ticket_id, "call_id": call_id}
                rows[tickets].append(ticket | own | {"count": counts[ticket["bucket"]]})
                if number >= older:
                    guard = {"digest": os.urandom(20).hex(), "call_id": call_id, "turn": 1}
                    rows[guards].append(guard)
            for table, some in rows.items():
                _store(tx, table, some)


def _store(tx: Transaction, table: Table, rows: list[dict[str, Any]]) -> None:
    driver = tx.connection.connection.driver_connection
    if isinstance(driver, psycopg.Connection):
        with driver.cursor().copy(f"COPY {table} ({', '.join(rows[0])}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(list(row.values()))
    else:
        tx.execute(insert(table), rows)
