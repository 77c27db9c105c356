"""A gateway and a simulator as real processes, and the people and agents around them."""

import json
import signal
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import httpx
import pytest

from gateway.admin.mandates import apply_mandate
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import SHIPPED, load_catalog
from gateway.identity.agents import add_agent, new_key
from gateway.identity.users import add_user, current_users
from gateway.mandates.drafts import parse_draft
from gateway.settings import Settings
from gateway.store.engines import HEAD, open_engine, scratch_database
from tests.conftest import free_port
from tests.processes import Process, clean_environment, eventually

BOUNDS = {
    "read_access": "unlimited",
    "read_max_age_days": 30,
    "recipient_max": 3,
    "send_daily_max": 1000,
    "setup_daily_max": 0,
}
_BOUNDS_OF = {"email@0.7": BOUNDS, "email@1.1": BOUNDS | {"file_daily_max": 1000}}
_HTTP = httpx.Client(timeout=90, trust_env=False, limits=httpx.Limits(max_connections=None))


@cache
def _empty_tables():
    with scratch_database(HEAD) as connection:
        connection.commit()
        return connection.connection.driver_connection.serialize()


def with_tables(settings):
    """Gives a new SQLite file a copy of tables that were migrated once, which saves time."""
    if not settings.database_url:
        file = Path(open_engine(settings).url.database)
        if not file.stat().st_size:
            file.write_bytes(_empty_tables())
    return settings


def mandate_file(agents, bounds=(), **more):
    """An automatic email mandate for example.com. A key or a bound given as None is left out."""
    document = {
        "name": "support",
        "agents": agents,
        "profile": "hap-gateway/email@0.7",
        "intent": "Answer questions about orders.",
        "commitment_mode": "automatic",
        "ttl": "30d",
        "scope": {"allowed_domains": ["example.com"]},
    } | more
    defaults = _BOUNDS_OF.get(document["profile"].partition("/")[2], {})
    document["bounds"] = {k: v for k, v in (defaults | dict(bounds)).items() if v is not None}
    return {key: value for key, value in document.items() if value is not None}


def mail(**more):
    """Arguments for send_message that no other mail has."""
    return {"to": ["ana@example.com"], "subject": "Your order", "body": uuid.uuid4().hex} | more


class Result(dict):
    """An MCP tool result."""

    @property
    def json(self):
        return json.loads(self["content"][0]["text"])

    @property
    def hap(self):
        return self["_meta"]["hap"]

    @property
    def status(self):
        """ok, error (the connector's own), or the gateway's word: refused, pending, failed, …"""
        if not self.get("isError"):
            return "ok"
        with suppress(ValueError, KeyError, TypeError):
            return self.json["status"]
        return "error"


@dataclass
class Agent:
    """Speaks plain JSON-RPC. The SDK's client takes `agent.url` and `BearerAuth(agent.key)`."""

    name: str
    key: str
    url: str
    owner: str = ""
    mandate_id: str = ""

    def post(self, body, headers=()):
        sent = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        content = json.dumps(body) if isinstance(body, dict | list) else body
        return _HTTP.post(self.url, content=content, headers=sent | dict(headers))

    def request(self, method, params):
        return self.post({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    def call(self, tool, /, **arguments):
        response = self.request("tools/call", {"name": tool, "arguments": arguments})
        assert response.status_code == 200 and "result" in response.json(), response.text
        return Result(response.json()["result"])

    def send(self, **arguments):
        return self.call("send_message", **mail(**arguments))

    def check(self, proposal_id, wait_seconds=30):
        return self.call("check_approval", proposal_id=proposal_id, wait_seconds=wait_seconds)

    def tools(self):
        return {t["name"]: t for t in self.request("tools/list", {}).json()["result"]["tools"]}


class Stack:
    """Nothing runs until `start`. Change `env`, or put files in `profiles`, before that."""

    def __init__(self, folder, database_url="", **env):
        self.folder, self.profiles = folder, folder / "profiles"
        self.profiles.mkdir(parents=True, exist_ok=True)
        self.port, self.connector_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = Settings(data_dir=folder / "data", database_url=database_url)
        self.env = clean_environment(
            HAP_DATA_DIR=self.settings.data_dir,
            HAP_PROFILES_DIR=self.profiles,
            HAP_TRUSTED_ISSUERS=f"@{self.settings.issuers_file}",
            DATABASE_URL=database_url,
            EMAIL_MCP_URL=f"http://127.0.0.1:{self.connector_port}/mcp",
            EMAIL_MCP_TOKEN="token-of-the-test-simulator",
        ) | {name: str(value) for name, value in env.items()}
        self.database = open_storage(with_tables(self.settings))
        self.gateway = self.simulator = None
        self._processes = []

    def start(self):
        self.start_simulator()
        self.start_gateway()
        return self

    def start_simulator(self):
        self.simulator = self.spawn("email-mcp", "serve", "--port", self.connector_port)
        return self.healthy(self.simulator, self.connector_port)

    def start_gateway(self, *options, port=None, fresh=False):
        """With a `port`, one more replica."""
        argv = ["hap-gateway", "serve", "--port", port or self.port, *options]
        process = self.spawn(*argv, fresh=fresh)
        self.gateway = self.gateway if port else process
        return self.healthy(process, port or self.port)

    def healthy(self, process, port):
        def answers():
            assert process.poll() is None, process.stderr
            with suppress(httpx.TransportError):
                return _HTTP.get(f"http://127.0.0.1:{port}/healthz").is_success

        eventually(answers, 60)
        return process

    def spawn(self, *argv, env=(), **options):
        self._processes.append(Process(argv, self.env | dict(env), cwd=self.folder, **options))
        return self._processes[-1]

    def run(self, *argv, **options):
        """`hap-gateway …`, whether it succeeds or not."""
        return self.spawn("hap-gateway", *argv, **options).wait()

    def json(self, *argv):
        """The output of `hap-gateway … --json`, which must succeed."""
        ran = self.run(*argv, "--json")
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    def export(self):
        ran = self.spawn("email-mcp", "export").wait()
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    def sent(self):
        return self.export()["sent"]

    def user(self, name):
        with self.database.write() as tx:
            return next((u for u in current_users(tx) if u.name == name), None) or add_user(
                tx, name
            )

    def add_agent(self, name=None):
        """One with no mandate."""
        name = name or f"agent-{uuid.uuid4().hex[:8]}"
        with self.database.write() as tx:
            return Agent(name, new_key(tx, add_agent(tx, name)), f"{self.url}/mcp")

    def give(self, owner, agents, **terms):
        draft = parse_draft(mandate_file(agents, **terms), load_catalog(self.profiles))
        user = self.user(owner)
        with self.database.write() as tx:
            return apply_mandate(tx, draft, user).id

    def agent(self, name=None, owner=None, **terms):
        """A new agent with a mandate (see mandate_file), by default from a new user."""
        agent = self.add_agent(name)
        agent.owner = owner or f"owner-of-{agent.name}"
        agent.mandate_id = self.give(agent.owner, [agent.name], **terms)
        return agent

    def load(self, package=None):
        """Load a package, by default the example. Gives the inbox's ids and senders by case."""
        package = package or json.loads((SHIPPED / "example.package.json").read_bytes())
        result = self.agent(bounds={"setup_daily_max": 1}).call("load_simulation", package=package)
        assert result.status == "ok", result
        return {message["case_id"]: message for message in self.export()["inbox"]}

    def close(self):
        for process in reversed(self._processes):
            process.stop(signal.SIGKILL if process is self.simulator else signal.SIGTERM)
        self.database.close()


@pytest.fixture
def new_stack(tmp_path):
    """`new_stack(database_url="", **environment)` gives a Stack that is not started."""
    made = []

    def make(database_url="", **env):
        made.append(Stack(tmp_path / f"stack{len(made)}", database_url, **env))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def stack(new_stack):
    """A running stack on SQLite."""
    return new_stack().start()


@pytest.fixture
def stack_on_each_database(database_url, new_stack):
    return new_stack(database_url).start()
