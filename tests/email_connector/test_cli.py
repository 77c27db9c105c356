"""The program itself: on stdio, over HTTP, and its commands."""

import json
import subprocess
import sys

import httpx
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth

from email_connector.web import MAX_REQUEST_BYTES
from tests.email_connector.harness import (
    EXAMPLE,
    ISSUER,
    MAIL,
    PROGRAM,
    TOKEN,
    Served,
    run,
    ticket_for,
    whole,
)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    connector = Served({"HAP_DATA_DIR": str(folder), "HAP_TRUSTED_ISSUERS": ISSUER.did})
    yield connector
    connector.close()


async def do_the_job(client):
    listing = await client.list_tools()
    assert len(listing.tools) == 10
    assert listing.meta["hap"]["mode"] == "simulation"
    for tool, arguments in [
        ("clear_simulation", {}),
        ("load_simulation", {"package": EXAMPLE}),
        ("send_message", MAIL),
    ]:
        hap = {"ticket": ticket_for(tool, arguments), "target": listing.meta["hap"]["target"]}
        assert not (await client.call_tool(tool, arguments, meta={"hap": hap})).is_error
    again = await client.call_tool("send_message", MAIL, meta={"hap": hap})
    assert again.is_error and again.meta["hap"] == {"outcome": "unknown"}
    assert (await client.call_tool("send_message", MAIL)).is_error
    assert len(json.loads((await client.call_tool("list_messages")).content[0].text)) == 10


@pytest.mark.anyio
async def test_an_mcp_client_does_the_job_on_stdio(environment):
    program = StdioServerParameters(command=PROGRAM[0], args=PROGRAM[1:], env=whole(environment))
    async with Client(program, mode="legacy") as client:
        await do_the_job(client)


@pytest.mark.anyio
@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}])
async def test_an_mcp_client_of_either_revision_does_the_job_over_http(served, options):
    async with Client(served.url, auth=BearerAuth(TOKEN), **options) as client:
        await do_the_job(client)


def test_http_demands_the_token(served):
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": TOKEN}):
        assert httpx.post(served.url, json={}, headers=headers).status_code == 401


def test_malformed_requests_get_protocol_errors(served):
    call = {"name": "list_messages", "arguments": {}}
    assert served.post("tools/call", call, **{"Mcp-Name": "get_message"}).status_code == 400
    headers = {"Mcp-Method": "tools/call", "Content-Type": "application/json"}
    for body in (b"{", b"[" * 100_000, b'"\\ud800"', b"\xff"):
        assert served.http.post(served.url, content=body, headers=headers).status_code == 400


def test_a_request_of_32_mb_is_taken_and_one_past_the_limit_is_not(served):
    assert served.call("list_messages", {"folder": "sent", "x": "x" * 2**25}).value is not None
    assert served.http.post(served.url, content=bytes(MAX_REQUEST_BYTES + 1)).status_code == 413


def test_settling_is_a_method_and_no_tool(served):
    ticket = ticket_for("send_message", MAIL)
    assert "Unknown tool" in served.call("hap/settle", {"ticket": ticket}).error
    sent = served.change("send_message", MAIL, ticket)
    settled = served.post("hap/settle", {"ticket": ticket}).json()["result"]
    assert (settled["outcome"], settled["result"]["content"]) == (
        "executed",
        sent.result["content"],
    )
    assert served.post("hap/settle", {"ticket": {"id": "x"}}).json()["error"]["code"] == -32602


def test_export_prints_utf_8_and_report_reads_the_same_database(simulator, environment):
    assert simulator.load().value
    printed = run(environment | {"PYTHONIOENCODING": "ascii"}, "export").stdout
    assert '"from_name": "Jürgen Weiß"' in printed
    assert json.loads(printed)["simulation_load"]["cases_loaded"] == 10
    assert "Where is order 48213?" in run(environment, "report").stdout


def test_what_stops_the_program_is_one_line(environment, served):
    for settings, arguments, words in [
        ({"EMAIL_MODE": "real"}, [], 'EMAIL_MODE must be "simulation" or "live", not \'real\''),
        ({}, ["export"], "no mailbox database"),
        ({}, ["serve"], "Set EMAIL_MCP_TOKEN"),
        ({}, ["doctor"], "needs EMAIL_MODE=live"),
        ({"EMAIL_MCP_TOKEN": "t"}, ["serve", "--port", str(served.port)], "already in use"),
    ]:
        done = run(environment | settings, *arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert words in done.stderr and done.stderr.count("\n") == 1
    assert run(environment, "exprot").returncode == 2


def test_simulation_loads_no_mail_code_and_opens_no_connection_whatever_is_set(environment, office):
    script = """
import asyncio, os, sys
events = []
sys.addaudithook(lambda event, _: event == "socket.connect" and events.append(event))
import email_connector.cli
from email_connector.connector import Connector
mail = {"to": ["a@b.example"], "subject": "S", "body": "B"}
assert "isError" not in asyncio.run(Connector.open(os.environ).call_tool("send_message", mail))
mail_code = ("email_connector.live", "imapclient", "imaplib", "smtplib")
print(events, [name for name in sys.modules if name.startswith(mail_code)])
"""
    settings = office.settings | {"EMAIL_MODE": " Simulation ", "HAP_TRUSTED_ISSUERS": ""}
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, env=whole(environment | settings)) == b"[] []\n"
