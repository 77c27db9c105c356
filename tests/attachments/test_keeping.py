"""Where files are kept, for how long, and what the evidence says of them."""

import asyncio
import base64
import json
import os
from contextlib import closing

import pytest
from sqlalchemy import select, update

from gateway.store.calls import files
from gateway.store.calls.retention import Retention
from gateway.store.tables.calls import calls, file_parts
from tests.attachments.conftest import MEI, Returns, document, label
from tests.customers.conftest import reply
from tests.remains import holding


@pytest.fixture
def own(tmp_path, database_url):
    with closing(Returns(tmp_path, database_url).open(archive=False)) as desk:
        yield desk


def with_files(desk):
    with desk.database.read() as connection:
        return set(connection.scalars(select(file_parts.c.call_id)))


@pytest.mark.long
def test_files_are_encrypted_backed_up_audited_erased_and_expire(own):
    words = os.urandom(900_000).hex()
    agent, mei, ana = own.sender(commitment_mode="review"), own.receives(MEI), own.receives()
    large = document(own.file(words.encode()).name)
    asked = (ana, large), (mei, label("47950")), (mei, document())
    waits, toms, sent = (reply(agent, m, attachments=[a]).json["proposal_id"] for m, a in asked)
    assert not holding(own.env, words[:40], base64.b64encode(words.encode())[:40].decode())
    with own.database.read() as connection:
        assert max(map(len, connection.scalars(select(calls.c.sealed_request)))) < 10_000
    own.json("backup", "create", "backup.gz")

    own.json("approvals", "approve", sent, "--as", agent.owner, "--yes")
    assert agent.check(sent).status == "ok"
    (own.folder / "log.jsonl").write_text(
        log := own.run("audit", "export", "--with-content").stdout
    )
    assert "Rücksendung" in str(list(map(json.loads, log.splitlines())))
    verified = own.run("audit", "verify", "log.jsonl")
    assert verified.returncode == 0, verified
    record = own.export()
    record["sent"][0]["attachments"][0]["sha256"] = "0" * 64
    (own.folder / "altered.json").write_text(json.dumps(record))
    assert "wrong_content" in own.run("audit", "reconcile", "altered.json", "--json").stdout

    assert with_files(own) == {waits, toms, sent}
    own.json("erase", "tom@okafor.example", "--as", "admin", "--yes")
    assert with_files(own) == {waits, sent}
    own.json("erase", MEI, "--as", "admin", "--yes")
    assert with_files(own) == {waits} and not holding(own.env, MEI, "cksendung")
    assert own.reconciles()[0], own.reconciles()

    own.json("backup", "restore", "backup.gz", "--replace")
    assert with_files(own) == {waits}
    own.json("calls", "show", waits, "--save-to", "saved")
    assert (own.folder / "saved" / large["id"]).read_text() == words
    own.json("backup", "resume")
    again = reply(own.sender(), ana, attachments=[document()])
    assert again.status == "pending" and "restored from a backup" in again.json["message"]
    own.json("calls", "settle", waits, "--as", "admin", "--not-sent")
    files.store_part(own.database, "a call that a crash ended", "file", 0, b"Left")
    with own.database.write() as tx:
        tx.execute(update(file_parts).values(at=file_parts.c.at - 7200))
    asyncio.run(files.drop_unneeded(own.database))
    assert with_files(own) == {waits, again.json["proposal_id"]}
    asyncio.run(Retention(own.database, 1e-9).run())
    assert with_files(own) == {again.json["proposal_id"]}
