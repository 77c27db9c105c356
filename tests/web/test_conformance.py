"""MCP's official conformance suite, through the gateway to a fixture connector."""

import asyncio
import json
import re
import subprocess
from contextlib import suppress
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.oauth import BearerAuth

from tests.conftest import ROOT
from tests.stack import Stack
from tests.web import fixture_connector

REVISIONS = ["2025-11-25", "2026-07-28"]
UNSCORED_AND_LEFT_OUT = ["tasks-*", "server-sse-polling"]
SUITE = ROOT / "tests/node/node_modules/.bin/conformance"


def expected_failures(revision):
    return Path(__file__).parent / "conformance" / f"expected-failures-{revision}.yml"


def scenarios_left_out(revision):
    entries = yaml.safe_load(expected_failures(revision).read_text())["server"]
    return [entry.partition(":")[0] for entry in entries]


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("conformance"))
    made = fixture_connector.install(stack)
    stack.start_gateway()
    yield made
    stack.close()


@pytest.fixture
def url_with_key(agent):
    """The suite cannot send a key, so a relay adds that one header and changes no other byte."""

    port = urlsplit(agent.url).port

    async def copy(source, sink):
        with suppress(ConnectionError):
            while data := await source.read(65536):
                sink.write(data)
        sink.close()

    async def relay(from_suite, to_suite):
        from_gateway, to_gateway = await asyncio.open_connection("127.0.0.1", port)
        answers = asyncio.create_task(copy(from_gateway, to_suite))
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                head = await from_suite.readuntil(b"\r\n\r\n")
                to_gateway.write(head[:-2] + f"Authorization: Bearer {agent.key}\r\n\r\n".encode())
                if length := re.search(rb"(?im)^content-length: *(\d+)", head):
                    to_gateway.write(await from_suite.readexactly(int(length[1])))
                elif re.search(rb"(?im)^transfer-encoding:", head):
                    to_gateway.write(await from_suite.readuntil(b"\r\n0\r\n\r\n"))
        to_gateway.close()
        await answers

    with start_blocking_portal() as portal:
        server = portal.call(asyncio.start_server, relay, "127.0.0.1", 0)
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
        portal.call(server.close)


@pytest.mark.parametrize("revision", REVISIONS)
def test_every_scenario_passes_but_for_what_is_left_out(node, url_with_key, revision, tmp_path):
    options = ["--requirements", revision, "--expected-failures", expected_failures(revision)]
    argv = [node, SUITE, "server", "--url", url_with_key, *options, "-o", tmp_path]
    ran = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path)
    assert ran.returncode == 0, ran.stdout[-6000:] + ran.stderr

    # The suite also runs scenarios that do not count toward its exit status. Here they do.
    checks = {
        (re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", path.parent.name)[1], check["status"])
        for path in tmp_path.glob("*/checks.json")
        for check in json.loads(path.read_text())
    }
    failing = {scenario for scenario, status in checks if status in ("FAILURE", "WARNING")}
    left_out = [*scenarios_left_out(revision), *UNSCORED_AND_LEFT_OUT]
    assert [name for name in failing if not any(fnmatch(name, each) for each in left_out)] == []
    assert {("tools-call-with-progress", "SUCCESS"), ("json-schema-2020-12", "SUCCESS")} <= checks


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_only_tools_are_advertised(agent, mode):
    async with Client(agent.url, auth=BearerAuth(agent.key), mode=mode) as client:
        offered = client.server_capabilities.model_dump(exclude_none=True)
    assert {k: v for k, v in offered.items() if v} == {"tools": {"list_changed": False}}


def test_an_output_schema_that_an_older_revision_forbids_costs_no_tool(agent):
    tools = agent.tools()
    assert set(tools) >= set(fixture_connector.SCHEMAS)
    assert [name for name, tool in tools.items() if "outputSchema" in tool] == ["gives_object"]


def test_the_docs_name_every_scenario_that_is_left_out():
    section = (ROOT / "docs/reference/clients.md").read_text().partition("## Conformance")[2]
    named = re.findall(r"`([a-z][a-z0-9*-]+)`", section)
    for scenario in [*chain(*map(scenarios_left_out, REVISIONS)), *UNSCORED_AND_LEFT_OUT]:
        assert any(fnmatch(scenario, pattern) for pattern in named), scenario
