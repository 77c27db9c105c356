"""Unusual tools and results, through a real gateway."""

import asyncio
import json

import pytest
from mcp import Client
from mcp.client.oauth import BearerAuth

from tests.upstream.scripted import Scripted, result

pytestmark = pytest.mark.anyio

ODD = [
    {
        "content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}],
        "structuredContent": {"n": 2**70},
    },
    {"content": [{"type": "text", "text": "NUL \0"}]},
    {"content": [{"type": "text", "text": "x" * 5_000_000}]},
    {"content": [], "structuredContent": {"n": None}},
]


@pytest.fixture
async def odd(new_stack):
    server, stack = Scripted(), new_stack()
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    server.listed["tools"] = [
        {"name": "look", "inputSchema": schema, "description": "Cut short \ud83d"},
        {"name": "change", "inputSchema": schema},
        {"name": "bare"},
        {"name": "broken", "inputSchema": {"properties": 7}},
        {"name": "listy", "outputSchema": {"type": "array"}},
        {"name": "hinted", "annotations": {"readOnlyHint": "maybe"}},
    ]
    server.on["tools/call"] = lambda m, _: result(m, ODD[m["params"]["arguments"]["n"]])
    read = {"category": "read", "boundField": "read_access", "requiredValue": "unlimited"}
    tools = {tool["name"]: read for tool in server.listed["tools"]}
    tools["change"] = {"category": "write", "staticExecution": {"action_type": "delete"}}
    manifest = {"id": "odd", "profile": "email", "mcp": {"url": server.url}, "tools": tools}
    (stack.profiles / "odd.manifest.json").write_text(json.dumps(manifest))
    await server.start()
    await asyncio.to_thread(stack.start_gateway)
    yield stack.agent()
    await server.stop()


async def test_odd_results_arrive_as_sent_and_odd_tools_do_not_spoil_the_list(odd):
    for n, sent in enumerate(ODD):
        for tool in ("odd__look", "odd__change", "odd__change"):
            got = await asyncio.to_thread(odd.call, tool, n=n)
            assert {key: got.get(key) for key in sent} == sent, (n, tool)

    for mode in ("legacy", "auto"):
        async with Client(odd.url, auth=BearerAuth(odd.key), mode=mode) as client:
            names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"odd__look", "odd__change", "odd__bare", "my_mandates"} <= names
        assert "odd__broken" not in names
