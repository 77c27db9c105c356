"""What a release stored opens whole, and work goes on with it. Each folder here is one release."""

import asyncio
import gzip
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from sqlalchemy import select

from gateway.app import open_app
from gateway.approvals.decisions import Decider
from gateway.approvals.views import recent_calls, view_call
from gateway.authority import keys
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import LiveCatalog
from gateway.catalog.manifests import ToolRule
from gateway.gate.pipeline import ToolCall
from gateway.identity.agents import authenticate
from gateway.identity.oauth.server import Request, Server
from gateway.identity.users import user_named
from gateway.policy.tools import Tool
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import State
from gateway.store.engines import HEAD
from gateway.store.tables.calls import calls
from gateway.store.tables.connectors import connector_grants
from gateway.upstream.grants import held_grant, store_grant
from gateway.upstream.listings import Listing
from tests.conftest import ROOT, program
from tests.processes import Process, clean_environment
from tests.stack import Result

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/make.py"))
URL = "https://gateway.example.com"


def unpacked(path):
    return gzip.decompress(path.read_bytes())


class Upgraded:
    """Today's programs on a release's data. The gateway's clock stands where that release left
    it, so the mailbox is not asked to check that a ticket is fresh."""

    def __init__(self, release, kind, folder, database_url, monkeypatch):
        self.release, self.folder = release, folder
        self.facts = json.loads(unpacked(release / kind / "facts.json.gz"))
        self.ids, self.now = self.facts["calls"], self.facts["now"]
        self.env = clean_environment(
            HAP_DATA_DIR=folder,
            HAP_DATA_KEY=self.facts["data_key"],
            HAP_PROFILES_DIR=release / "profiles",
            HAP_TRUSTED_ISSUERS="",
            DATABASE_URL=database_url,
        )
        for name in ("HAP_DATA_DIR", "HAP_TRUSTED_ISSUERS", "DATABASE_URL"):
            monkeypatch.setenv(name, self.env[name])  # the manifest hands these to the mailbox
        self.settings = Settings(data_key=self.facts["data_key"])
        self.exits = ExitStack()

    def open(self):
        self.database = open_storage(self.settings, lambda: self.now)
        self.exits.callback(self.database.close)
        self.run = self.exits.enter_context(asyncio.Runner()).run
        catalog = LiveCatalog(self.release / "profiles")
        opening = open_app(self.settings, self.database, catalog, serving=False)
        self.app = self.run(opening.__aenter__())
        self.exits.callback(lambda: self.run(opening.__aexit__(None, None, None)))
        self.app.watcher.release()
        return self

    def command(self, *argv):
        ran = Process(argv, self.env, cwd=self.folder).wait()
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def listed(self):
        with self.database.view() as tx:
            return json.loads(json.dumps([seen.as_json() for seen in recent_calls(tx, 100)]))

    def stored(self, name):
        with self.database.view() as tx:
            return view_call(tx, self.ids[name]).call

    def call(self, tool, arguments, secret=None):
        with self.database.view() as tx:
            caller = authenticate(tx, secret or self.facts["agent_key"])
        return Result(self.run(self.app.gate.call(ToolCall(caller, tool, arguments))))

    def work(self, after):
        worker = self.app.worker
        self.now += after
        self.run(worker.tick())
        self.run(worker.idle())


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def upgraded(release, database_url, tmp_path, monkeypatch):
    if database_url:
        load = [program("psql"), "--quiet", "--set", "ON_ERROR_STOP=1", database_url]
        dump = unpacked(release / "postgres/dump.sql.gz")
        subprocess.run(load, input=dump, check=True, capture_output=True)
    else:
        for name in ("gateway.db", "email.db"):
            (tmp_path / name).write_bytes(unpacked(release / "sqlite" / f"{name}.gz"))
    kind = "postgres" if database_url else "sqlite"
    made = Upgraded(release, kind, tmp_path, database_url, monkeypatch)
    with made.exits:
        yield made.open()


def holds(now, then):
    """Whether all that `then` said is still said. A later release may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_both_programs_read_what_the_release_read(upgraded):
    facts, later = upgraded.facts, (State.ERRORED, State.WITHDRAWN)
    assert {call["state"] for call in facts["as_listed"]} == set(State) - {State.NEW, *later}
    assert holds(upgraded.listed(), facts["as_listed"])
    del facts["mailbox"]["exported_at"]
    assert holds(json.loads(upgraded.command("email-mcp", "export")), facts["mailbox"])
    with upgraded.database.view() as tx:
        assert keys.issuers(tx) == facts["issuers"] and len(facts["issuers"]) == 2
        assert vars(held_grant(tx, "hosted").grant) == facts["connector_tokens"]


def test_what_is_stored_again_has_the_bytes_that_the_release_gave_it(upgraded):
    def decrypted(tx):
        found = [tx.vault.decrypt(tx.execute(grant).scalar_one(), "connector_grants/hosted")]
        for row in tx.execute(select(calls).order_by(calls.c.id)).all():
            found.append(tx.vault.decrypt(row.sealed_request, row.id))
            found.append(
                row.sealed_outcome and tx.vault.decrypt(row.sealed_outcome, f"{row.id} outcome")
            )
        return json.dumps(found)

    grant = select(connector_grants.c.sealed)
    with upgraded.database.write() as tx:
        before = decrypted(tx)
        read = [records.from_row(tx.vault, row) for row in tx.execute(select(calls)).all()]
        tx.execute(calls.delete())
        for call in read:
            records.add(tx, call)
        store_grant(tx, "hosted", held_grant(tx, "hosted").grant)
        assert decrypted(tx) == before


def test_work_goes_on_where_the_release_left_it(upgraded):
    first, keyed = upgraded.stored("executed"), upgraded.stored("keyed")
    for call, key in ((first, {}), (keyed, {"idempotency_key": "first"})):
        again = upgraded.call("send_message", call.request.arguments | key)
        assert again.hap == {"ticket_id": call.ticket_id, "replayed": True}

    with upgraded.database.view() as tx:
        olga = Decider(user_named(tx, "olga"), "terminal")
    upgraded.run(upgraded.app.approvals.reopen(upgraded.ids["expired"], olga))
    for name in ("pending", "expired"):
        upgraded.run(upgraded.app.approvals.approve(upgraded.ids[name], olga))
    upgraded.work(after=60)
    upgraded.work(after=1)
    upgraded.work(after=2)
    # The mailbox voids the tickets of the last two, so they go under new ones.
    names = ("pending", "expired", "approved", "delayed", "executing", "unknown")
    assert [upgraded.stored(name).state for name in names] == ["executed"] * 6

    with upgraded.database.write() as tx:
        form = {"client_id": "app", "grant_type": "refresh_token"}
        form["refresh_token"] = upgraded.facts["oauth"]["refresh_token"]
        renewed = Server(tx, URL, 3600).token(Request(URL, form.items())).body
    for tokens in (upgraded.facts["oauth"], renewed):
        new = first.request.arguments | {"body": tokens["access_token"][-8:]}
        assert upgraded.call("send_message", new, tokens["access_token"]).status == "ok"
    [mandate] = upgraded.call("my_mandates", {}).json["mandates"]
    assert mandate["left"]["send_daily_max"] == 20 - 7 - 7

    sent = json.loads(upgraded.command("email-mcp", "export"))["sent"]
    assert len({mail["body"] for mail in sent}) == len(sent) == 3 + 8
    (upgraded.folder / "audit.jsonl").write_text(upgraded.command("hap-gateway", "audit", "export"))
    assert "whole and valid" in upgraded.command("hap-gateway", "audit", "verify", "audit.jsonl")


def test_the_backup_restores_and_its_log_goes_on_from_the_export(
    release, database_url, tmp_path, monkeypatch
):
    restored = Upgraded(release, "sqlite", tmp_path, database_url, monkeypatch)
    facts, verify = restored.facts, ("hap-gateway", "audit", "verify", "--json")
    (tmp_path / "old.jsonl").write_bytes(unpacked(release / "sqlite/audit.jsonl.gz"))
    old = json.loads(restored.command(*verify, "old.jsonl", "--issuer", facts["issuers"][0]))
    assert (old["mandates"], old["tickets"], old["issuers"]) == (2, 8, facts["issuers"])

    restored.command("hap-gateway", "backup", "restore", release / "sqlite/gateway.backup")
    restored.command("hap-gateway", "backup", "resume")
    (tmp_path / "new.jsonl").write_text(restored.command("hap-gateway", "audit", "export"))
    assert json.loads(restored.command(*verify, "new.jsonl", "--extends", old["head"]))["valid"]

    unfinished = ("pending", "approved", "executing", "delayed", "unknown")
    with restored.exits:
        for now, then in zip(restored.open().listed(), facts["as_listed"], strict=True):
            assert now["arguments"] == then["arguments"]
            assert now["state"] == ("unknown" if then["state"] in unfinished else then["state"])
        first = restored.stored("executed").request.arguments
        assert restored.call("send_message", first).hap["replayed"]
        assert restored.call("list_messages", {}).status == "ok"


def test_a_tools_mapping_has_the_pin_that_the_release_gave_it(release):
    listing = Listing("pay", address="a", mode="live", target="t")
    pins = json.loads((release / "pins.json").read_bytes())
    rules = [ToolRule.model_validate(each["rule"]) for each in pins]
    tools = [Tool("t", "charge", rule, None, listing, None, ()) for rule in rules]
    assert [tool.pin for tool in tools] == [each["pin"] for each in pins]


LATER_MIGRATION = """
from alembic import op

revision, down_revision = "9000", "{head}"


def upgrade():
    op.execute("ALTER TABLE notices RENAME TO told")
    op.execute("ALTER TABLE agents RENAME COLUMN name TO title")
    op.execute("UPDATE agents SET title = title || ' (migrated)'")
"""


def test_the_backup_restores_in_a_version_whose_tables_have_changed(
    release, database_url, tmp_path, monkeypatch
):
    later = shutil.copytree(ROOT / "gateway", tmp_path / "later/gateway") / "store"
    (later / "migrations/versions/9000_later.py").write_text(LATER_MIGRATION.format(head=HEAD))
    for file, old, new in [
        ("engines.py", f'HEAD = "{HEAD}"', 'HEAD = "9000"'),
        ("tables/base.py", '"notices",', '"told",'),
        ("../identity/agents.py", "row.name", "row.title"),
    ]:
        (later / file).write_text((later / file).read_text().replace(old, new))
    before, agents, after = (later / "tables/identity.py").read_text().partition("agents = Table(")
    (later / "tables/identity.py").write_text(
        before + agents + after.replace('"name"', '"title"', 1)
    )
    restored = Upgraded(release, "sqlite", tmp_path, database_url, monkeypatch)

    def command(*argv):
        argv = [sys.executable, "-m", "gateway", *argv, "--json"]
        ran = subprocess.run(argv, cwd=tmp_path / "later", env=restored.env, capture_output=True)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    assert command("backup", "restore", release / "sqlite/gateway.backup")["unknown_calls"] == 5
    listed = [(call["agent"], call["arguments"]) for call in command("calls", "list")]
    then = restored.facts["as_listed"]
    assert listed == [("helpdesk (migrated)", call["arguments"]) for call in then]
