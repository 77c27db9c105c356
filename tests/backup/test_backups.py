import gzip
import json
import shutil
import time

import pytest
from sqlalchemy import select, update

from gateway.audit.reconciling import Record
from gateway.authority.keys import open_storage
from gateway.backup.files import write_backup
from gateway.backup.restoring import restore, resume
from gateway.errors import Refusal
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import Call, State
from gateway.store.tables.base import events, state
from gateway.store.tables.calls import calls
from gateway.store.tables.identity import sign_in_links
from tests.audit.books import Books, export_of, verified
from tests.machine import read_only_view
from tests.processes import Process, clean_environment
from tests.stack import mail


def approve(stack, agent, proposal_id):
    return stack.run("approvals", "approve", proposal_id, "--as", agent.owner, "--yes")


def lose_the_database(stack):
    """The mailbox and the data key survive."""
    stack.gateway.kill()
    with stack.database.write() as tx:
        names = [table.name for table in reversed(state.metadata.sorted_tables)]
        for name in (*names, "alembic_version"):
            tx.connection.exec_driver_sql(f"DROP TABLE {name}")
    stack.database.close()


def test_a_restored_backup_verifies_resends_nothing_and_serves_once_resumed(stack_on_each_database):
    stack, before, proposed, after = stack_on_each_database, mail(), mail(), mail()
    agent, careful = stack.agent(), stack.agent(commitment_mode="review")
    first = agent.send(**before)
    proposal_id = careful.send(**proposed).json["proposal_id"]
    stack.json("backup", "create", "monday.backup")
    approve(stack, careful, proposal_id)
    assert careful.check(proposal_id).status == "ok"
    stack.json("keys", "rotate")
    assert agent.send(**after).status == "ok"
    lose_the_database(stack)

    assert stack.json("backup", "restore", "monday.backup")["unknown_calls"] == 1
    stack.start_gateway()

    assert agent.send(**after).json["code"] == "GATEWAY_HELD"
    assert agent.call("list_messages").status == "ok"
    assert approve(stack, careful, proposal_id).returncode == 1
    record, options = stack.export(), []
    for n, spent in enumerate(record["spent_tickets"]):  # as if each were another mailbox's
        (stack.folder / f"{n}.json").write_text(json.dumps(record | {"spent_tickets": [spent]}))
        options += ["--record", f"{n}.json"]
    assert stack.json("backup", "resume", *options)["recovered_tickets"] == 2
    assert agent.send(**before).hap == first.hap | {"replayed": True}
    assert careful.send(**proposed).status == "unknown"
    assert agent.send(**after).json["code"] == "ALREADY_SENT"
    stack.json("calls", "settle", proposal_id, "--as", careful.owner, "--not-sent")  # a mistake
    assert careful.send(**proposed).json["code"] == "ALREADY_SENT"
    assert len(stack.sent()) == 3
    assert agent.send().status == "ok"
    export_of(stack)
    assert stack.json("audit", "verify", "audit.jsonl")["tickets"] == 2
    (stack.folder / "record.json").write_text(json.dumps(stack.export()))
    assert stack.json("audit", "reconcile", "record.json")["matched"] == 4


def test_a_running_server_forgets_what_a_restore_replaced(stack_on_each_database):
    stack, after = stack_on_each_database, mail()
    agent = stack.agent()
    stack.json("backup", "create", "monday.backup")
    newcomer = stack.agent()
    assert newcomer.send().status == agent.send(**after).status == "ok"
    assert "--replace" in stack.run("backup", "restore", "monday.backup").stderr

    for _ in range(2):  # the second must not forget what the first recovered
        restored = stack.json("backup", "restore", "monday.backup", "--replace")
        assert restored["recovered_tickets"] == 2
    stack.json("backup", "resume")

    assert newcomer.request("tools/list", {}).status_code == 401
    assert agent.send(**after).json["code"] == "ALREADY_SENT"
    assert agent.send().status == "ok"
    export_of(stack)
    assert stack.json("audit", "verify", "audit.jsonl")["tickets"] == 1


def test_a_void_ticket_does_not_overrule_a_person_about_a_restored_call(stack):
    """After the backup it may have failed, been approved again, and gone under a new ticket."""
    agent = stack.agent()
    assert agent.send(in_reply_to="no-such-message").status == "error"  # which voids its ticket
    stack.gateway.stop()
    with stack.database.write() as tx:
        tx.execute(update(calls).values(state="executing", open="executing", due_at=tx.now))
    stack.json("backup", "create", "monday.backup")
    stack.json("backup", "restore", "monday.backup", "--replace")

    [call] = stack.json("calls", "list", "--unknown")
    settled = stack.json("calls", "settle", call["call_id"], "--as", agent.owner, "--sent")
    assert settled["state"] == "executed"


@pytest.fixture
def books(tmp_path):
    books = Books(tmp_path / "old").give()
    books.send(3)
    books.file = tmp_path / "monday.backup"
    books.new = Settings(data_dir=tmp_path / "new", database_url="")
    books.new.data_dir.mkdir()
    shutil.copy(books.settings.data_dir / "data.key", books.new.data_dir)
    return books


def test_every_open_call_is_left_to_a_person_and_no_sign_in_link_comes_back(books):
    open_states = [State.PENDING, State.APPROVED, State.EXECUTING, State.DELAYED, State.UNKNOWN]
    with books.database.write() as tx:
        for each in (*open_states, State.EXECUTED):
            records.add(tx, Call(each.value, 1, books.agent.id, "t", state=each, due_at=1))
        link = {"digest": "d", "user_id": books.user.id, "expires_at": 2e9}
        tx.execute(sign_in_links.insert(), link)
    write_backup(books.database, books.file)

    assert restore(books.new, books.file, replace=False).unknown == 5

    with open_storage(books.new).view() as tx:
        found = tx.execute(select(calls.c.state, calls.c.due_at).order_by(calls.c.seq)).all()
        assert found == [("unknown", None)] * 5 + [("executed", 1)]
        assert tx.held and not tx.execute(select(sign_in_links)).all()


@pytest.mark.parametrize("lost", ["nothing", "the database", "the published keys"])
def test_a_key_that_was_retired_after_the_backup_stays_retired(books, lost):
    write_backup(books.database, books.file)
    settings, file = books.settings, books.settings.issuers_file
    leaked = file.read_text().strip()
    if lost != "nothing":
        books.rotate()
    if lost == "the database":
        settings, file = books.new, shutil.copy(file, books.new.issuers_file)
    if lost == "the published keys":
        file.unlink()

    started = restore(settings, books.file, replace=True).new_issuer
    assert (f"{leaked} # retired" in file.read_text()) == bool(started) == (lost != "nothing")
    books.database.close()
    books.database = open_storage(settings)
    assert verified(books.export()).recount.tickets == 3


def test_a_backup_moves_from_sqlite_to_postgres_and_back_with_the_same_chain(books, postgres_url):
    head = verified(books.export()).head.hash
    for step, url in enumerate((postgres_url, "")):
        write_backup(books.database, file := books.file.with_suffix(f".{step}"))
        restore(target := books.new.model_copy(update={"database_url": url}), file, replace=False)
        books.database.close()
        books.database = open_storage(target, lambda: books.now)
        books.send()
    assert verified(books.export(), (), head).recount.tickets == 5


def test_a_backup_is_private_and_holds_neither_the_data_key_nor_text(books):
    write_backup(books.database, books.file)
    text = gzip.decompress(books.file.read_bytes()).decode()
    assert books.file.stat().st_mode & 0o777 == 0o600
    assert (books.new.data_dir / "data.key").read_text().strip() not in text
    assert "Answer questions" not in text and "example.com" not in text
    with pytest.raises(Refusal, match="exists already"):
        write_backup(books.database, books.file)


def test_only_tickets_from_between_the_backup_and_the_restore_are_recovered(books):
    books.now = time.time() - 5000
    write_backup(books.database, books.file)
    books.give()
    spent = []
    for pause in (1000, 5000):
        books.now += pause
        ticket = books.send()
        spent.append({"ticket_id": ticket["id"], "at": 0, "mode": "live", "ticket": ticket})
    empty = {"exported_at": 0, "sent": [], "changes": [], "refusals": []}
    record = Record(**empty, spent_tickets=[each | {"state": "executed"} for each in spent])
    with pytest.raises(Refusal, match="not held"), books.database.write() as tx:
        resume(tx, record)

    restore(books.new, books.file, replace=False)

    with open_storage(books.new).write() as tx:
        assert [resume(tx, record), resume(tx, record)] == [1, 0]


def test_tickets_since_the_last_entry_are_recovered_though_the_backup_is_newer(books):
    with books.database.write() as tx:
        tx.execute(update(events).values(at=time.time() - 9000))
    books.now = time.time()
    write_backup(books.database, books.file)
    books.now -= 5000
    books.give()
    ticket = books.send()
    spent = {"ticket_id": ticket["id"], "at": 0, "mode": "live", "ticket": ticket}
    empty = {"exported_at": 0, "sent": [], "changes": [], "refusals": []}
    restore(books.new, books.file, replace=False)
    with open_storage(books.new).write() as tx:
        assert resume(tx, Record(**empty, spent_tickets=[spent | {"state": "executed"}])) == 1


def test_a_backup_of_the_wrong_folder_is_refused_and_not_made_empty(tmp_path):
    argv = ["hap-gateway", "backup", "create", tmp_path / "file"]
    ran = Process(argv, clean_environment(HAP_DATA_DIR=tmp_path)).wait()
    assert "There is no database" in ran.stderr and not list(tmp_path.iterdir())


def edited(old, new):
    return lambda data: gzip.compress(gzip.decompress(data).replace(old, new))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-20], "cut off"),
        (lambda data: gzip.compress(gzip.decompress(data).rpartition(b'{"end"')[0]), "cut off"),
        (edited(b"helpdesk", b"intruder"), "was changed"),
        (edited(b'"revision": "', b'"revision": "9'), "another version"),
        (edited(b'"key_fingerprint": "', b'"key_fingerprint": "0'), "another data key"),
        (lambda _: b"", "is not a file that"),
        (lambda _: b"SQLite format 3", "is not a file that"),
        (lambda _: gzip.compress(b"[1]"), "is not a file that"),
    ],
)
def test_a_damaged_backup_is_refused_and_changes_nothing(books, damage, cause):
    write_backup(books.database, books.file)
    books.send()
    books.file.write_bytes(damage(books.file.read_bytes()))
    with pytest.raises(Refusal, match=cause):
        restore(books.settings, books.file, replace=True)
    assert verified(books.export()).recount.tickets == 4


def test_a_restore_wants_the_old_data_key_and_then_overwrites_a_database_just_made(books):
    write_backup(books.database, books.file)
    key = books.new.data_dir / "data.key"
    key.unlink()
    with pytest.raises(Refusal, match="HAP_DATA_KEY"):
        restore(books.new, books.file, replace=False)
    open_storage(books.new).close()  # as a server that was started too early would
    with pytest.raises(Refusal, match="another data key"):
        restore(books.new, books.file, replace=False)

    shutil.copy(books.settings.data_dir / "data.key", key)
    restore(books.new, books.file, replace=False)

    books.database = open_storage(books.new)
    assert books.new.issuers_file.read_text().split() == verified(books.export()).issuers


def test_a_data_directory_that_cannot_be_written_is_backed_up_and_exported(stack, tmp_path):
    ticket_id = stack.agent().send().hap["ticket_id"]
    with read_only_view(tmp_path / "view", of=stack.settings.data_dir) as view:
        if view is None:
            pytest.skip("this user may not mount a file system")
        stack.env["HAP_DATA_DIR"] = str(tmp_path / "view")
        assert "HAP_DATA_DIR" in stack.run("up").stderr
        for name in ("running", "stopped"):
            stack.json("backup", "create", name)
            assert ticket_id in str(export_of(stack))
            stack.json("audit", "verify", "audit.jsonl")
            for each in (stack.gateway, stack.simulator):
                each.stop()
            stack.database.close()

    (fresh := tmp_path / "fresh").mkdir()
    shutil.copy(stack.settings.data_dir / "data.key", fresh)
    stack.env["HAP_DATA_DIR"] = str(fresh)
    stack.json("backup", "restore", "running")
    assert [ticket["id"] for ticket in stack.json("tickets", "list")] == [ticket_id]
