"""The real gate and database in this process, with a clock and a worker that the test drives."""

import asyncio
import json
from contextlib import ExitStack, nullcontext

import pytest
import uvloop

from gateway.admin import teams
from gateway.admin.accounts import set_agent_status
from gateway.admin.mandates import apply_mandate, revoke_mandate
from gateway.app import open_app
from gateway.approvals import decisions
from gateway.approvals.decisions import Decider
from gateway.approvals.views import view_call
from gateway.audit.exporting import Export
from gateway.audit.verifying import Verification
from gateway.authority.keys import open_storage
from gateway.authority.tickets import all_tickets
from gateway.catalog.catalog import SHIPPED, LiveCatalog
from gateway.errors import Refusal
from gateway.gate.pipeline import ToolCall
from gateway.identity.agents import Status, add_agent, agent_named, authenticate, new_key
from gateway.identity.teams import team_named
from gateway.identity.users import add_user
from gateway.mandates.drafts import parse_draft
from gateway.mandates.signed import mandate_by_id
from gateway.settings import Settings
from tests.approvals.servers import Mailbox
from tests.stack import Result, mail, mandate_file, with_tables

HOUR, DAY = 3600, 86_400
USERS = ("admin", "olga", "ali", "cap")


class Desk:
    """By default olga gives the mandates, to the agent `bot`."""

    def __init__(self, folder, database_url="", mailbox=(), send_rule=(), manifest=(), **settings):
        self.now = 1_800_000_000.0
        self.folder, self._send_rule, self._manifest = folder, dict(send_rule), dict(manifest)
        self._exits = ExitStack()
        self._loop = self._exits.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        self.mailbox = self._exits.enter_context(Mailbox(**dict(mailbox)))
        self.settings = Settings(data_dir=folder / "data", database_url=database_url, **settings)
        self.database = open_storage(with_tables(self.settings), lambda: self.now)
        self._exits.callback(self.database.close)
        self._callers, self._under_way = {}, 0
        with self.database.write() as tx:
            self.users = {name: add_user(tx, name) for name in USERS}
        self._write_manifest(folder / "profiles")
        self.app = self.another_app()
        self.worker = self.app.worker

    def close(self):
        self._exits.close()

    def run(self, coroutine):
        return self._loop.run(coroutine)

    def another_app(self, send_rule=None, **settings):
        """A replica, a restarted server, or with a `send_rule` a command with other manifests."""
        folder = self.folder / ("profiles" if send_rule is None else "other")
        if send_rule is not None:
            self._write_manifest(folder, **send_rule)
        own = self.settings.model_copy(update=settings)
        opening = open_app(own, self.database, LiveCatalog(folder), serving=False)
        app = self.run(opening.__aenter__())
        self._exits.callback(lambda: self.run(opening.__aexit__(None, None, None)))
        self.run(app.connectors.refresh("email"))
        return app

    def _write_manifest(self, folder, **changes):
        manifest = json.loads((SHIPPED / "email.manifest.json").read_bytes())
        manifest |= {"mcp": {"url": self.mailbox.url}} | self._manifest
        manifest["tools"]["send_message"] |= self._send_rule | changes
        folder.mkdir(exist_ok=True)
        (folder / "email.manifest.json").write_text(json.dumps(manifest))

    def remap(self, **send_rule):
        self._write_manifest(self.folder / "profiles", **send_rule)
        assert self.app.catalog.reload()
        self.run(self.app.configure_connectors(serving=False))

    def change_mailbox(self, **changes):
        vars(self.mailbox).update(changes)
        self.run(self.app.connectors.refresh("email"))

    def add_agents(self, *names):
        for name in (name for name in names if name not in self._callers):
            with self.database.write() as tx:
                key = new_key(tx, add_agent(tx, name))
            with self.database.view() as tx:
                self._callers[name] = authenticate(tx, key)

    def team(self, name="support", leads=("olga",), members=(), agents=("bot",), connectors=()):
        self.add_agents(*agents)
        with self.database.write() as tx:
            teams.create_team(tx, name)
        for user in (*leads, *members):
            self.join(user, name, lead=user in leads)
        for kind, held in (("agent", agents), ("connector", connectors)):
            for each in held:
                self.assign(kind, each, name)

    def join(self, user, team="support", lead=False):
        with self.database.write() as tx:
            return teams.join(tx, team_named(tx, team), self.users[user], lead=lead)

    def leave(self, user, team="support"):
        with self.database.write() as tx:
            return teams.leave(tx, team_named(tx, team), self.users[user])

    def assign(self, kind, name, team="support"):
        with self.database.write() as tx:
            what = team_named(tx, team), kind, agent_named(tx, name).id if kind == "agent" else name
            return teams.assign(tx, *what, [each.id for each in teams.would_suspend(tx, *what)])

    def give(self, agents=("bot",), owner="olga", **terms):
        catalog = self.app.catalog.current
        draft = parse_draft(mandate_file(list(agents), **terms), catalog)
        self.add_agents(*agents)
        with self.database.write() as tx:
            return apply_mandate(tx, draft, self.users[owner], catalog, self.settings).id

    def revoke(self, mandate_id, tx=None):
        with nullcontext(tx) if tx else self.database.write() as tx:
            revoke_mandate(tx, mandate_by_id(tx, mandate_id), self.users["olga"])

    def set_agent(self, status, name="bot"):
        with self.database.write() as tx:
            set_agent_status(tx, agent_named(tx, name), Status(status))

    def call(self, tool, arguments, agent="bot"):
        return self.run(self.calling(tool, arguments, agent))

    async def calling(self, tool, arguments, agent="bot"):
        size = len(json.dumps(arguments))
        # No one else moves a call here, so the gate need not hold the request for that.
        self.app.watcher.release()
        self._under_way += 1
        try:
            call = ToolCall(self._callers[agent], tool, arguments, size=size)
            return Result(await self.app.gate.call(call))
        finally:
            self._under_way -= 1
            self.app.watcher.released = self._under_way > 0

    def send(self, agent="bot", **arguments):
        return self.run(self.sending(agent, **arguments))

    def sending(self, agent="bot", **arguments):
        return self.calling("send_message", mail(**arguments), agent)

    def propose(self, agent="bot", **arguments):
        result = self.send(agent, **arguments)
        assert result.status == "pending", result
        return result.json["proposal_id"]

    def check(self, proposal_id, agent="bot"):
        return self.call("check_approval", {"proposal_id": proposal_id, "wait_seconds": 0}, agent)

    def by(self, user):
        return Decider(self.users[user], "terminal")

    def approve(self, proposal_id, user="olga", **more):
        return self.run(self.app.approvals.approve(proposal_id, self.by(user), **more))

    def edit(self, proposal_id, user="olga", **changes):
        arguments = self.seen(proposal_id).call.request.arguments | changes
        return self.approve(proposal_id, user, arguments=arguments)

    def reject(self, proposal_id, user="olga", reason=""):
        with self.database.write() as tx:
            return decisions.reject(tx, proposal_id, self.by(user), reason)

    def reopen(self, proposal_id, user="olga"):
        return self.run(self.app.approvals.reopen(proposal_id, self.by(user)))

    def settle(self, call_id, *, user="olga", **verdict):
        return self.run(self.app.settlements.settle(call_id, self.by(user), **verdict))

    def work(self, after=0):
        """Let time pass, and the worker do what is due."""
        self.now += after
        self.run(self.worker.tick())
        self.run(self.worker.idle())

    def seen(self, call_id):
        with self.database.view() as tx:
            return view_call(tx, call_id)

    def state(self, call_id):
        return self.seen(call_id).call.state

    def verified(self):
        """The entries of the log, which `audit verify` has to accept."""
        return list(Verification().entries(Export(self.database, with_content=True).lines()))

    def tickets(self):
        with self.database.view() as tx:
            return list(all_tickets(tx))


def refusal(act, *arguments, **options):
    with pytest.raises(Refusal) as raised:
        act(*arguments, **options)
    return raised.value


@pytest.fixture
def new_desk(tmp_path):
    made = []

    def make(*arguments, **options):
        (folder := tmp_path / f"desk{len(made)}").mkdir()
        made.append(Desk(folder, *arguments, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def desk(new_desk):
    return new_desk()
