"""MCP's reference server: a client gets the same through the gateway as it does directly."""

import json
import re
import shutil
import socket
import subprocess

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth

from tests.conftest import free_port
from tests.processes import eventually

pytestmark = pytest.mark.anyio

READS = [
    ("echo", {"message": "Grüße \u2028 😀"}),
    ("get-tiny-image", {}),
    ("get-annotated-message", {"messageType": "error", "includeImage": True}),
    ("get-resource-links", {"count": 3}),
    ("get-resource-reference", {"resourceType": "Text", "resourceId": 2}),
    ("get-resource-reference", {"resourceType": "Text", "resourceId": -1}),
    ("get-structured-content", {"location": "Chicago"}),
]
CHANGES = [
    ("get-sum", {"a": 0.1, "b": 0.2}),
    (
        "gzip-file-as-resource",
        {"data": "data:text/plain;base64,SGVsbG8=", "outputType": "resource"},
    ),
    ("trigger-long-running-operation", {"duration": 0.3, "steps": 3}),
]


def plain(model):
    value = model.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
    return json.loads(re.sub(r"\d+:\d\d:\d\d.[AP]M", "TIME", json.dumps(value, ensure_ascii=False)))


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(params=["stdio", "http"])
def place(request, node_stack):
    """The manifest's `mcp`, and the same for the SDK's client."""
    path = node_stack.env["PATH"]
    program = shutil.which("mcp-server-everything", path=path)
    if request.param == "stdio":
        yield {"command": program}, StdioServerParameters(command=program, env={"PATH": path})
        return
    port = free_port()
    environment = {"PATH": path, "PORT": str(port)}
    with subprocess.Popen([program, "streamableHttp"], env=environment) as process:
        try:
            eventually(lambda: listens(port))
            yield {"url": f"http://127.0.0.1:{port}/mcp"}, f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


async def call(client, tool, arguments):
    progress = []

    async def heard(done, total, message):
        progress.append((done, total))

    return plain(await client.call_tool(tool, arguments, progress_callback=heard)), progress


async def test_tools_results_and_progress_equal_the_direct_ones(node_stack, place):
    read = {"category": "read", "boundField": "read_access", "requiredValue": "unlimited"}
    change = {"category": "write", "staticExecution": {"action_type": "delete"}}
    tools = {name: read for name, _ in READS} | {name: change for name, _ in CHANGES}
    manifest = {"id": "all", "profile": "email", "prefix": "", "mcp": place[0], "tools": tools}
    (node_stack.profiles / "all.manifest.json").write_text(json.dumps(manifest))
    node_stack.start_gateway()
    agent = node_stack.agent()

    async with Client(place[1], mode="legacy") as direct:
        listed = {tool.name: plain(tool) for tool in (await direct.list_tools()).tools}
        expected = [await call(direct, *each) for each in READS + CHANGES]
    async with Client(agent.url, auth=BearerAuth(agent.key), mode="legacy") as client:
        offered = {tool.name: plain(tool) for tool in (await client.list_tools()).tools}
        results = [await call(client, *each) for each in READS + CHANGES]

    for name, _ in CHANGES:
        for added in ("idempotency_key", "request_review"):
            del offered[name]["inputSchema"]["properties"][added]
    assert {name: offered[name] for name in tools} == {name: listed[name] for name in tools}
    assert results == expected
    kinds = {item["type"] for result, _ in results for item in result["content"]}
    assert kinds == {"text", "image", "resource", "resource_link"}
    assert results[-1][1] == [(1, 3), (2, 3), (3, 3)]
    assert len(node_stack.json("tickets", "list")) == len(CHANGES)
