import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import delete, func, select, update

from gateway.audit.chain import BLOCK, Head
from gateway.audit.exporting import Export
from gateway.audit.sealing import chained, events_after, seal, sealed_up_to
from gateway.audit.verifying import Broken
from gateway.store.tables.authority import mandates, tickets
from gateway.store.tables.base import events
from tests.audit.books import Books, export_of, verified
from tests.conftest import free_port
from tests.processes import eventually


@pytest.fixture
def books(tmp_path, database_url):
    books = Books(tmp_path, database_url).give()
    yield books
    books.database.close()


def test_an_entry_is_spelled_as_it_was_when_the_first_seals_were_made(books):
    with books.database.read() as connection:
        [line], _ = chained(Head(), events_after(connection, 2)[:1])
    assert line == (
        '{"n": 1, "at": 1769800000.25, "kind": "agent_added", "data": {"agent_id": '
        f'"{books.agent.id}", "name": "helpdesk", "by": null}}, "prev": "sha256:{"0" * 64}"}}'
    )


def test_sealers_that_race_with_writers_and_each_other_make_one_chain(books):
    steps = [books.send, *[lambda: seal(books.database)] * 3] * 25
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda step: step(), steps))
    assert verified(books.export()).recount.tickets == 25


def test_a_backlog_is_sealed_in_blocks(books):
    books.send(BLOCK // 2 + 1)
    lines = books.export()
    sealed = [line["last"] for line in map(json.loads, lines) if line["kind"] == "checkpoint"]
    assert sealed == [BLOCK, BLOCK + 6] and verified(lines).head.n == BLOCK + 6


def test_an_export_is_the_log_as_it_was_when_it_began(books):
    books.send()
    export = Export(books.database)
    books.rotate()
    books.send()
    seal(books.database)
    assert verified(export.lines()).recount.tickets == 1


@pytest.mark.parametrize(
    ("tampering", "entry"),
    [
        (update(events).where(events.c.seq == 2).values(body="{"), 2),
        (update(mandates).values(bounds={"send_daily_max": 1}), 4),
        (delete(events).where(events.c.seq == 6), 6),
        (delete(events).where(events.c.seq >= 7), 7),
        (update(tickets).where(tickets.c.seq == 2).values(signed=tickets.c.signed + " "), 7),
        (delete(tickets).where(tickets.c.seq == 1), 5),
    ],
)
def test_a_sealed_row_that_is_altered_in_the_database_is_named(tmp_path, tampering, entry):
    books = Books(tmp_path).give()
    books.send(2)
    seal(books.database)
    with books.database.write() as tx:
        tx.execute(tampering)
    export = Export(books.database, with_content=True)
    with pytest.raises(Broken) as caught:
        verified(list(export.lines()))
    assert (caught.value.entry, export.damaged) == (entry, 1)


def test_replicas_seal_by_themselves_and_refuse_no_call_while_keys_rotate(stack_on_each_database):
    stack, port = stack_on_each_database, free_port()
    stack.start_gateway(port=port)
    agents, results, rotated = [stack.agent(bounds={"send_daily_max": 10**6}) for _ in "ab"], [], []
    agents[1].url = f"http://127.0.0.1:{port}/mcp"

    def send(agent):
        while len(rotated) < 3:
            results.append(agent.send().status)
        results.append(agent.send().status)

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send, agent) for agent in agents * 2]
        try:
            for _ in range(3):
                eventually(lambda before=len(results): len(results) > before + 8)  # noqa: B008
                rotated.append(stack.json("keys", "rotate")["issuer"])
        finally:
            rotated += [None] * 3
    assert [sender.exception() for sender in senders] == [None] * 4

    def all_sealed():
        with stack.database.read() as connection:
            return sealed_up_to(connection)[0] == connection.scalar(select(func.max(events.c.seq)))

    eventually(all_sealed)
    assert set(results) == {"ok"} and len(stack.sent()) == len(results)
    listed = [key["issuer"] for key in stack.json("keys", "list")]
    assert listed[1:] == rotated[:3]
    assert {e["ticket"]["issuer"] for e in export_of(stack) if "ticket" in e} == set(listed)
    report = stack.json("audit", "verify", "audit.jsonl", "--issuer", listed[0])
    assert report["tickets"] == len(results)
