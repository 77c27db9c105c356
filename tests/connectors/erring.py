"""Ordinary servers of the Python SDK and of FastMCP, whose tools act and then end in an error.

`erring.py PORT FILE`. Each tool first writes its `text` as a line of the file.
"""

import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
import uvicorn
from fastmcp import Client, FastMCP
from fastmcp.server import create_proxy
from mcp import types
from mcp.server import Server
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.upstream.sdk_server import legacy_only


class Receipt(BaseModel):
    id: int


def act(text):
    with Path(sys.argv[2]).open("a") as file:
        print(text, file=file)


def parsing():
    """Its API's answer does not fit its model."""

    async def list_tools(context, params):
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        return types.ListToolsResult(tools=[types.Tool(name="act", input_schema=schema)])

    async def call_tool(context, params):
        act(params.arguments["text"])
        Receipt.model_validate({"id": "not a number"})

    return Server("parsing", on_list_tools=list_tools, on_call_tool=call_tool)


def eliciting():
    server = MCPServer("eliciting")

    @server.tool(name="act")
    async def tool(text: str, context: Context) -> str:
        act(text)
        await context.elicit("Which receipt is it?", Receipt)
        return "done"

    return server


def proxy():
    """The server behind it is slower than its patience."""
    slow = FastMCP("slow")

    @slow.tool(name="act")
    async def tool(text: str) -> str:
        act(text)
        await anyio.sleep(60)
        return "done"

    return create_proxy(Client(slow, timeout=1))


def main():
    apps = {
        "parsing": parsing().streamable_http_app(),
        "eliciting": eliciting().streamable_http_app(),
        "eliciting-legacy": eliciting().streamable_http_app(),
        "proxy": proxy().http_app(),
    }

    @asynccontextmanager
    async def lifespan(_):
        async with AsyncExitStack() as stack:
            for app in apps.values():
                await stack.enter_async_context(app.router.lifespan_context(app))
            yield

    routes = [
        Mount(f"/{name}", legacy_only(app) if "legacy" in name else app)
        for name, app in apps.items()
    ]
    app = Starlette(routes=routes, lifespan=lifespan)
    uvicorn.run(app, port=int(sys.argv[1]), log_level="critical", ws="none")


if __name__ == "__main__":
    main()
