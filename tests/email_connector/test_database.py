import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from email_connector.errors import SetupError
from email_connector.export import export
from email_connector.settings import Settings
from gateway.store import engines  # noqa: F401  (declares every table of the gateway)
from gateway.store.tables.base import metadata
from tests.conftest import free_port
from tests.email_connector.harness import MAIL, ticket_for

# As the original connector wrote it, before simulation_load had its email column.
ORIGINAL = """
CREATE TABLE messages (id TEXT PRIMARY KEY, folder TEXT NOT NULL, from_name TEXT NOT NULL,
  from_email TEXT NOT NULL, to_json TEXT NOT NULL, cc_json TEXT, subject TEXT NOT NULL,
  body TEXT NOT NULL, received_at TEXT NOT NULL, in_reply_to TEXT, case_id TEXT, receipt_id TEXT);
CREATE TABLE reference_replies (case_id TEXT PRIMARY KEY, subject TEXT NOT NULL, body TEXT);
CREATE TABLE simulation_load (id TEXT PRIMARY KEY, name TEXT NOT NULL, package_sha256 TEXT,
  cases_loaded INTEGER NOT NULL, loaded_at TEXT NOT NULL);
CREATE TABLE refusals (id TEXT PRIMARY KEY, at TEXT, tool TEXT, receipt_id TEXT, message TEXT);
CREATE TABLE changes (id TEXT PRIMARY KEY, at TEXT, tool TEXT, receipt_id TEXT, document_id TEXT,
  summary TEXT);
INSERT INTO messages VALUES
  ('m1', 'inbox', 'Ana', 'a@b.example', '["office@old.com"]', NULL, 'Hi', 'Hello',
   '2026-10-05T09:30:00.000Z', NULL, 'c1', NULL),
  ('m2', 'sent', 'Old', 'office@old.com', '["a@b.example"]', NULL, 'Re', 'Hello back',
   '2026-10-05T10:30:00.000Z', 'm1', NULL, 't1');
INSERT INTO reference_replies VALUES ('c1', 'Re', 'Theirs');
INSERT INTO simulation_load VALUES ('default', 'Old', 'abc', 1, '2026-10-05T10:00:00.000Z');
INSERT INTO changes VALUES ('x', '2026-10-05T10:30:00.000Z', 'send_message', 't1', 'm2', 'Re');
"""


def test_a_database_of_the_original_connector_opens_whole(start, database_url, tmp_path):
    if database_url:
        with psycopg.connect(database_url) as connection:
            connection.execute(ORIGINAL)
    else:
        database_url = str(tmp_path / "old.db")
        with closing(sqlite3.connect(database_url)) as connection:
            connection.executescript(ORIGINAL)
    simulator = start(DATABASE_URL=database_url, HAP_TRUSTED_ISSUERS="")
    assert simulator.get("m2").value["in_reply_to"] == "m1"
    assert (simulator.subjects(), simulator.subjects(unanswered=True)) == (["Hi"], [])
    assert simulator.call("send_message", MAIL | {"ticket_id": "t1"}).is_unknown
    assert simulator.send().value["from"] == {"name": "Old", "email": "office@old.com"}
    record = simulator.export()
    assert record["reference_replies"] == [{"case_id": "c1", "subject": "Re", "body": "Theirs"}]
    assert record["simulation_load"]["email"] is None
    assert record["changes"][0]["ticket_id"] == record["sent"][0]["receipt_id"] == "t1"


def test_two_connectors_on_one_database_agree_on_each_ticket(start, database_url):
    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(lambda _: start(DATABASE_URL=database_url), range(2))
        sent = 0
        for _ in range(25):
            ticket = ticket_for("send_message", MAIL)
            sending = threads.submit(one.change, "send_message", MAIL, ticket)
            outcome = threads.submit(other.settle, ticket).result()["outcome"]
            assert outcome == ("void" if sending.result().result.get("isError") else "executed")
            sent += outcome == "executed"
    assert len(one.list(folder="sent")) == sent


def test_calls_go_on_after_postgres_drops_every_connection(start, postgres_url, postgres_server):
    simulator = start(DATABASE_URL=postgres_url.replace("postgresql://", "postgres://"))
    assert simulator.send().value and simulator.list(folder="sent")
    name = postgres_url.rpartition("/")[2]
    drop = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(drop, [name])
        assert simulator.send().value
        assert len(simulator.list(folder="sent")) == 2
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute(drop, [name])
        assert "Nothing was done" in simulator.send().error
        assert simulator.settle(ticket_for("send_message", MAIL)) == {"outcome": "unknown"}
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert simulator.send().value
    assert len(simulator.list(folder="sent")) == 3


def test_a_change_that_fails_half_way_leaves_nothing_and_spares_its_neighbours(start, tmp_path):
    simulator = start(DATABASE_URL=str(tmp_path / "mail"))
    with closing(sqlite3.connect(tmp_path / "mail")) as connection:
        connection.execute(
            "CREATE TRIGGER fault BEFORE INSERT ON changes WHEN NEW.summary = 'Fault'"
            " BEGIN SELECT RAISE(ABORT, 'disk full'); END"
        )
    mails = [MAIL | {"subject": subject} for subject in ("One", "Fault", "Two")]
    calls = [("send_message", mail, {"ticket": ticket_for("send_message", mail)}) for mail in mails]
    assert "Nothing was done" in simulator.together(calls)[1].error
    assert simulator.subjects(folder="sent") == ["Two", "One"]
    assert len(simulator.export()["spent_tickets"]) == 2


def test_no_table_has_the_name_of_one_of_the_gateways(start, tmp_path):
    start(DATABASE_URL=str(tmp_path / "mail"))
    with closing(sqlite3.connect(tmp_path / "mail")) as connection:
        ours = {name for (name,) in connection.execute("SELECT name FROM sqlite_schema")}
    assert "calls" in metadata.tables and not ours & set(metadata.tables)


def test_a_backup_is_made_daily_is_another_mailbox_and_goes_with_a_clear(start, tmp_path):
    path, backup = tmp_path / "mail", tmp_path / "mail.backup.db"
    first = start(DATABASE_URL=str(path))
    assert first.send().value and not backup.exists()
    assert start(DATABASE_URL=str(path)).send().value
    os.utime(backup, (0, 0))
    start(DATABASE_URL=str(path))
    assert {file.stat().st_mode & 0o777 for file in (path, backup)} == {0o600}
    (tmp_path / "restored.db").write_bytes(backup.read_bytes())
    restored = start(DATABASE_URL=str(tmp_path / "restored.db"))
    assert len(restored.list(folder="sent")) == 2
    assert restored.connector.target != first.connector.target
    assert first.clear().value and not backup.exists()


def test_export_creates_no_database(environment, database_url, tmp_path):
    with pytest.raises(SetupError, match="no mailbox database"):
        export(Settings.read(environment | {"DATABASE_URL": database_url}))
    assert list(tmp_path.iterdir()) == []


def test_a_database_that_cannot_be_opened_is_one_line_without_the_password(start, tmp_path):
    (tmp_path / "text.db").write_text("not a database " * 100)
    for url in (
        f"postgresql://u:secret@127.0.0.1:{free_port()}/mail",
        "postgresql://u:secret%zz@[/mail",
        "mysql://u:secret@127.0.0.1/mail",
        str(tmp_path / "text.db"),
        str(tmp_path / "missing/mail.db"),
    ):
        with pytest.raises(SetupError) as failure:
            start(DATABASE_URL=url)
        assert "\n" not in str(failure.value) and "secret" not in str(failure.value)
