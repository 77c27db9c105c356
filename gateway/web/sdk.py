"""MCP by way of the SDK: everything but the plain tools/call, which mcp_endpoint.py answers."""

import re
import sys
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import Receive, Scope, Send

from gateway.errors import Code, Refusal
from gateway.gate.pipeline import Gate, ToolCall
from gateway.hap.canonical import Json
from gateway.identity.agents import Caller
from gateway.web.results import for_revision

INSTRUCTIONS = (
    "People have given you mandates, and every call is checked against them. Call my_mandates "
    "first. A refusal says what to do next. After `pending`, do not repeat the call: use "
    "check_approval."
)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")


def _listed(tool: Json, *, modern: bool) -> types.Tool:
    """Raises ValueError for a tool over which the SDK would refuse the whole list."""
    if not modern:
        try:
            validate_server_result("tools/list", "2025-11-25", {"tools": [tool]})
        except ValueError:  # these revisions allow fewer output schemas
            tool = {key: value for key, value in tool.items() if key != "outputSchema"}
            validate_server_result("tools/list", "2025-11-25", {"tools": [tool]})
    return types.Tool.model_validate(tool)


class SdkRoute:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self.server: Server[Any] = Server(
            "hap-gateway",
            version=version("hap-gateway"),
            instructions=INSTRUCTIONS,
            get_tool_input_schema=self._input_schema,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        # JSON answers cannot carry progress, and streams cost more: so one of each.
        self._json, self._stream = (
            StreamableHTTPSessionManager(
                self.server,
                json_response=as_json,
                stateless=True,
                max_request_body_size=sys.maxsize,  # the endpoint has limited the body already
            )
            for as_json in (True, False)
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._json.run(), self._stream.run():
            yield

    async def serve(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        body: bytes,
        caller: Caller,
        call: ToolCall | None,
        *,
        stream: bool,
    ) -> None:
        """`call` is the request as the gateway read it. The SDK's own reading is never used."""
        if call and call.flaw:  # the SDK would say "Parse error" where the gate names the cause
            body = _SURROGATE.sub(rb"\\ufffd", body)
        unread = [{"type": "http.request", "body": body.removeprefix(BOM_UTF8)}]

        async def again() -> Any:
            return unread.pop() if unread else await receive()

        lenient = {b"accept": b"application/json, text/event-stream"}
        headers = [*(h for h in scope["headers"] if h[0] not in lenient), *lenient.items()]
        scope = {**scope, "headers": headers, "hap.caller": caller, "hap.call": call}
        await (self._stream if stream else self._json).handle_request(scope, again, send)

    def _input_schema(self, name: str) -> Mapping[str, Any] | None:
        tool = self._gate.toolbox.tools.get(name)
        return tool.schema if tool else None

    async def _list_tools(
        self, context: ServerRequestContext[Any], _: Any
    ) -> types.ListToolsResult:
        assert context.request
        caller: Caller = context.request.scope["hap.caller"]
        modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS

        def sound() -> types.ListToolsResult:
            listed = []
            for tool in tools:
                with suppress(ValueError):  # one connector's malformed tool must not hide the rest
                    listed.append(_listed(tool, modern=modern))
            return types.ListToolsResult(tools=listed)

        try:
            tools = await self._gate.list_tools(caller)
            return await self._gate.turns.heavy(caller.agent_id, sound)
        except Refusal as refusal:
            raise MCPError(types.INVALID_REQUEST, refusal.message) from None
        except SQLAlchemyError:
            message = "The gateway cannot use its database. Try again later."
            raise MCPError(types.INTERNAL_ERROR, message) from None

    async def _call_tool(self, context: ServerRequestContext[Any], _: Any) -> types.CallToolResult:
        assert context.request
        call: ToolCall | None = context.request.scope["hap.call"]
        if call is None:
            raise MCPError(types.INVALID_PARAMS, "params.name must be a tool's name.")
        last: float | None = None

        async def report(progress: float, total: float | None, message: str | None) -> None:
            nonlocal last  # a connector's progress may be followed by the gateway's own
            last = progress if last is None or progress > last else last + 1
            await context.session.report_progress(last, total, message)

        if (context.meta or {}).get("progress_token") is not None:
            call = replace(call, on_progress=report)
        try:
            result = await self._gate.call(call)
        except Refusal as refusal:
            unknown = refusal.code is Code.TOOL_NOT_FOUND
            code = types.INVALID_PARAMS if unknown else types.INVALID_REQUEST
            raise MCPError(code, refusal.message) from None
        modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        return types.CallToolResult.model_validate(for_revision(result, modern=modern))
