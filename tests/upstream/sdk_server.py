"""A connector made with the Python SDK: `sdk_server.py stdio`, or `sdk_server.py PORT`.

Over HTTP it serves each way of answering at a path of its own, such as /sse-sessions/mcp.
"""

import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from starlette.applications import Starlette
from starlette.routing import Mount

WAYS = {
    "json": {"json_response": True, "stateless_http": True},
    "sse": {"json_response": False, "stateless_http": True},
    "json-sessions": {"json_response": True, "stateless_http": False},
    "sse-sessions": {"json_response": False, "stateless_http": False},
}
TOOLS = [
    {
        "name": "echo",
        "title": "Echo",
        "description": "Says it back. Grüße!",
        "inputSchema": {
            "type": "object",
            "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
        },
        "annotations": {"readOnlyHint": True},
    },
    {"name": "mixed", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"}},
    {"name": "count", "inputSchema": {"type": "object"}},
]
MIXED = {
    "content": [
        {"type": "text", "text": "Grüße\u2028\r\n😀", "annotations": {"priority": 0.5}},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "file:///a.txt", "name": "a"},
        {"type": "resource", "resource": {"uri": "file:///b.bin", "blob": "AAAA"}},
    ],
    "structuredContent": {"large": 2**63 + 1, "small": 0.1},
    "isError": False,
    "_meta": {"com.example/note": 1},
}


async def list_tools(context, params):
    page = int(params.cursor) if params and params.cursor else 0
    more = {"nextCursor": str(page + 1)} if page + 1 < len(TOOLS) else {}
    return types.ListToolsResult.model_validate({"tools": [TOOLS[page]], **more})


async def call_tool(context, params):
    if params.name == "mixed":
        return types.CallToolResult.model_validate(MIXED)
    if params.name == "count":
        for done in (1, 2):
            await context.session.report_progress(done, 2, f"step {done}")
    seen = {
        "arguments": params.arguments,
        "hap": (context.meta or {}).get("hap"),
        "revision": context.protocol_version,
    }
    return types.CallToolResult(content=[types.TextContent(type="text", text=json.dumps(seen))])


def server():
    return Server("sdk", on_list_tools=list_tools, on_call_tool=call_tool)


def legacy_only(app):
    """As a server from before 2026 does, refuse the revision that it has never heard of."""

    async def older(scope, receive, send):
        if (b"mcp-protocol-version", b"2026-07-28") not in scope["headers"]:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 400, "headers": []})
        return await send({"type": "http.response.body", "body": b"Unsupported version"})

    return older


def serve_http(port):
    servers = {way: server() for way in WAYS}
    apps = {way: servers[way].streamable_http_app(**WAYS[way]) for way in WAYS}
    routes = [Mount(f"/{way}", app) for way, app in apps.items()]
    routes += [Mount(f"/legacy-{way}", legacy_only(app)) for way, app in apps.items()]

    @asynccontextmanager
    async def lifespan(_):
        async with AsyncExitStack() as stack:
            for each in servers.values():
                await stack.enter_async_context(each.session_manager.run())
            yield

    uvicorn.run(Starlette(routes=routes, lifespan=lifespan), port=port, log_level="error")


async def serve_stdio():
    async with stdio_server() as streams:
        each = server()
        await each.run(*streams, each.create_initialization_options())


if __name__ == "__main__":
    anyio.run(serve_stdio) if sys.argv[1] == "stdio" else serve_http(int(sys.argv[1]))
