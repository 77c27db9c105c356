"""The connector as an MCP server, for every revision that the SDK speaks."""

from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from email_connector.connector import Connector
from email_connector.errors import Refused, Uncertain
from email_connector.tools import TOOLS

Context = ServerRequestContext[Any]


class _SettleParams(types.RequestParams):
    ticket: Any = None
    target: Any = None


class _EraseParams(types.RequestParams):
    order: Any = None


class _PreviewParams(types.RequestParams):
    name: str
    arguments: dict[str, Any]


def mcp_server(connector: Connector) -> Server[Any]:
    async def list_tools(context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate(await connector.list_tools_and_health())

    async def call_tool(context: Context, call: types.CallToolRequestParams) -> Any:
        hap = dict(context.meta or {}).get("hap")
        result = await connector.call_tool(call.name, call.arguments or {}, hap)
        return types.CallToolResult.model_validate(result)

    async def settle(context: Context, params: _SettleParams) -> dict[str, Any]:
        try:
            answer = await connector.settle(params.ticket, params.target)
        except Refused as refusal:
            raise MCPError(types.INVALID_PARAMS, str(refusal)) from None
        if answer["outcome"] == "unknown":
            answer["in_flight"] = await connector.may_still_act(params.ticket["id"], params.target)
        return answer

    async def take_back(context: Context, params: _SettleParams) -> dict[str, Any]:
        try:
            return {"found": await connector.take_back(params.ticket, params.target)}
        except (Refused, Uncertain) as refusal:
            raise MCPError(types.INVALID_PARAMS, str(refusal)) from None

    async def erase(context: Context, params: _EraseParams) -> dict[str, Any]:
        try:
            return await connector.erase(params.order)
        except (Refused, Uncertain) as refusal:
            raise MCPError(types.INVALID_PARAMS, str(refusal)) from None

    async def preview(context: Context, params: _PreviewParams) -> dict[str, Any]:
        try:
            return {"ending": await connector.preview(params.name, params.arguments)}
        except (Refused, Uncertain) as failure:
            raise MCPError(types.INTERNAL_ERROR, str(failure)) from None

    async def undelivered(context: Context, params: object) -> dict[str, Any]:
        try:
            return {"tickets": await connector.undelivered()}
        except (Refused, Uncertain) as failure:
            raise MCPError(types.INTERNAL_ERROR, str(failure)) from None

    async def check(context: Context, params: object) -> dict[str, Any]:
        return {"outages": await connector.outages(afresh=True)}

    server: Server[Any] = Server(
        "email",
        version=version("hap-gateway"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema={tool["name"]: tool["inputSchema"] for tool in TOOLS}.get,
    )
    server.add_request_handler("hap/settle", _SettleParams, settle)
    server.add_request_handler("hap/take_back", _SettleParams, take_back)
    server.add_request_handler("hap/erase", _EraseParams, erase)
    server.add_request_handler("hap/preview", _PreviewParams, preview)
    server.add_request_handler("hap/undelivered", types.RequestParams, undelivered)
    server.add_request_handler("hap/check", types.RequestParams, check)
    return server


async def serve_stdio(connector: Connector) -> None:
    server = mcp_server(connector)
    try:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    finally:
        await connector.close()
