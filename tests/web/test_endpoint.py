"""/mcp at the level of HTTP."""

import json
from dataclasses import replace

import httpx

from tests.held_connector import HeldConnector
from tests.stack import Result, mail

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def raw_call(arguments):
    params = f'{{"name": "send_message", "arguments": {arguments}}}'
    return f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {params}}}'


def test_a_stranger_gets_401_and_the_challenge(stack):
    for headers in ({}, {"Authorization": "Bearer hap_wrong"}, {"Authorization": "Basic eDp5"}):
        response = httpx.post(f"{stack.url}/mcp", json=PING, headers=headers)
        assert response.status_code == 401
        assert "oauth-protected-resource/mcp" in response.headers["WWW-Authenticate"]


def test_a_trailing_slash_and_a_lax_accept_header_get_json(stack):
    agent = stack.agent()
    for accept in ("*/*", "application/json", "text/html"):
        response = replace(agent, url=f"{stack.url}/mcp/").post(PING, {"Accept": accept})
        assert response.json() == {"jsonrpc": "2.0", "id": 1, "result": {}}


def test_a_refused_host_or_origin_names_the_setting_that_would_admit_it(new_stack):
    agent = new_stack(HAP_PUBLIC_URL="https://gw.example.com").start().agent()
    for host in ("gw.example.com", "GW.example.com:443", "gateway:8400", "localhost:1"):
        assert agent.post(PING, {"Host": host}).status_code == 200
    wrong_host = agent.post(PING, {"Host": "other.example"})
    assert wrong_host.status_code == 421 and "HAP_PUBLIC_URL" in wrong_host.text
    assert agent.post(PING, {"Origin": "https://gw.example.com"}).status_code == 200
    wrong_origin = agent.post(PING, {"Origin": "https://other.example"})
    assert wrong_origin.status_code == 403 and "HAP_ALLOWED_ORIGINS" in wrong_origin.text


def test_json_that_could_be_read_in_two_ways_is_refused_and_not_sent(stack):
    agent, rest = stack.agent(), '"subject": "s", "to": ["ana@example.com"]'
    for arguments in (
        f'{{"to": ["bo@other.example"], "body": "b", {rest}}}',
        f'{{"body": "\\ud83d", {rest}}}',
    ):
        result = Result(agent.post(raw_call(arguments)).json()["result"])
        assert (result.status, result.json["code"]) == ("refused", "INVALID_ARGUMENTS")
    for body in (b"", b"{", b"\xff", b"[]", b"null", f"[{raw_call(json.dumps(mail()))}]"):
        assert agent.post(body).status_code == 400
    assert stack.sent() == []


def test_a_tool_that_no_manifest_lists_does_not_exist(stack):
    agent = stack.agent()
    for name in ("hap/settle", "delete\x00\ud83d"):
        assert agent.request("tools/call", {"name": name}).json()["error"]["code"] == -32602
    assert [call["code"] for call in stack.json("calls", "list")] == ["TOOL_NOT_FOUND"] * 2


def test_the_connector_gets_the_gateways_ticket_and_nothing_else_of_the_agents(new_stack):
    stack = new_stack()
    with HeldConnector(stack.connector_port) as connector:
        stack.start_gateway()
        agent = stack.agent()
        params = {"name": "send_message", "arguments": mail(ticket_id="forged")}
        agent.request("tools/call", params | {"_meta": {"hap": {"ticket": "forged"}, "x": 1}})
    [call], [ticket] = connector.calls, stack.json("tickets", "list")
    assert call["arguments"]["ticket_id"] == ticket["id"]
    assert call["_meta"] == {"hap": {"ticket": ticket}}
    assert agent.key not in str(call)
