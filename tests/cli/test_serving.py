"""`up`, as a newcomer starts it."""

import json
import re
import socket
import subprocess
import sys

import pytest

from gateway.catalog.catalog import SHIPPED
from tests.conftest import free_port
from tests.held_connector import HeldConnector
from tests.processes import eventually
from tests.stack import Agent

PACKAGE_SCHEMA = {"type": "object", "properties": {"package": {"type": "object"}}}


@pytest.fixture
def bare(new_stack):
    """With nothing set but the data directory."""
    stack = new_stack()
    for name in ("EMAIL_MCP_URL", "EMAIL_MCP_TOKEN", "HAP_TRUSTED_ISSUERS", "HAP_PROFILES_DIR"):
        del stack.env[name]
    return stack


def up(stack):
    ports = ["--port", stack.port, "--connector-port", stack.connector_port]
    return stack.healthy(stack.spawn("hap-gateway", "up", "--example", *ports), stack.port)


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_the_printed_configuration_works_and_a_second_start_keeps_everything(bare):
    first = up(bare)
    [server] = json.loads(re.search(r"^\{.*^\}", first.stdout, re.M | re.S)[0])[
        "mcpServers"
    ].values()
    agent = Agent("helpdesk", server["headers"]["Authorization"].split()[1], server["url"])
    message = agent.call("list_messages").json[-1]
    assert agent.send(to=message["from"]["email"], in_reply_to=message["id"]).status == "ok"
    assert json.loads(bare.run("call", "list_messages", "--as", "admin", "--arg", "limit=1").stdout)
    for name in ("data.key", "gateway.db", "connectors.env"):
        assert (bare.settings.data_dir / name).stat().st_mode & 0o777 == 0o600

    assert first.stop().returncode == 0
    assert is_closed(bare.connector_port)

    second = up(bare)
    assert agent.key not in second.stdout
    assert len(agent.call("list_messages", folder="sent").json) == 1
    assert len(bare.json("tickets", "list")) == 2
    second.kill()
    eventually(lambda: is_closed(bare.connector_port))


def test_a_second_up_on_a_data_directory_in_use_is_refused_and_ends_no_proposal(bare):
    up(bare)
    agent = bare.agent(commitment_mode="review")
    proposal = agent.send().json["proposal_id"]
    ran = bare.run("up", "--port", free_port(), "--connector-port", free_port())
    assert ran.returncode == 1 and "in use by a running gateway" in ran.stderr
    bare.json("approvals", "approve", proposal, "--as", agent.owner, "--yes")
    assert agent.check(proposal).status == "ok"


@pytest.mark.parametrize("inbox_is_loaded", [False, True])
def test_a_first_start_that_was_killed_is_finished_by_the_next(new_stack, inbox_is_loaded):
    stack = new_stack()
    with HeldConnector(stack.connector_port) as connector:
        connector.tools = [{"name": "load_simulation", "inputSchema": PACKAGE_SCHEMA}]
        connector.go.clear()
        first = stack.spawn("hap-gateway", "serve", "--example", "--port", stack.port)
        eventually(lambda: connector.calls)
        assert "Agent key" not in first.kill().stdout
    stack.start_simulator()
    if inbox_is_loaded:
        package = f"package=@{SHIPPED / 'example.package.json'}"
        stack.json("call", "load_simulation", "--as", "admin", "--arg", package)

    second = stack.start_gateway("--example")
    key = re.search(r"Agent key +(\S+)", second.stdout)[1]
    assert Agent("helpdesk", key, f"{stack.url}/mcp").call("list_messages").json
    assert "not loaded" not in second.stderr


def test_a_simulator_that_cannot_start_says_why(bare):
    ports = ["--port", bare.port, "--connector-port", bare.connector_port]
    ran = bare.run("up", *ports, env={"EMAIL_MODE": "maybe"})
    [line] = ran.stderr.splitlines()
    assert ran.returncode == 1 and "EMAIL_MODE" in line


def test_a_service_prints_secrets_only_once_and_promises_no_simulation_that_it_cannot_see(
    new_stack,
):
    stack = new_stack()
    stack.start_simulator()
    first = stack.start_gateway("--example").stop().stdout
    assert "/sign-in/" in first and "no mail leaves" in first
    stack.simulator.kill()
    second = stack.start_gateway("--example").stdout
    assert "/sign-in/" not in second and "user link admin" in second
    assert "no mail leaves" not in second and "may be real: email" in second


def test_pausing_an_agent_loads_no_web_library(new_stack):
    stack = new_stack()
    argv = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "gateway",
        "agent",
        "pause",
        stack.add_agent().name,
    ]
    ran = subprocess.run(argv, env=stack.env, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "sqlalchemy" in loaded and not loaded & {"aiohttp", "authlib", "jsonschema", "starlette"}
