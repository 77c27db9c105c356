"""The plain tools/call, answered without the SDK's server, which would halve the throughput.

It takes only requests that the SDK would accept, and a differential test holds it to the SDK's
answers. In any doubt it leaves the request to the SDK.
"""

from collections.abc import Mapping
from typing import Any, Literal

from mcp import types
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request
from mcp_types.methods import validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from gateway.errors import Code, Refusal
from gateway.gate.pipeline import Gate, ToolCall
from gateway.hap.canonical import Json
from gateway.web.results import SERVER_INFO, for_revision

Revision = Literal["legacy", "modern"]

_ENVELOPE = {"jsonrpc", "id", "method", "params"}
_PARAMS = {"name", "arguments", "_meta"}
_RESERVED = "io.modelcontextprotocol/"


def plain_call(gate: Gate, message: Json, headers: Mapping[str, str]) -> Revision | None:
    """`message` is a tools/call with a name, and no header came twice."""
    params = message["params"]
    meta = params.get("_meta", {})
    well_formed = (
        message.keys() == _ENVELOPE
        and message["jsonrpc"] == "2.0"
        and (type(id := message["id"]) is int or (type(id) is str and id.isascii()))
        and params.keys() <= _PARAMS
        and isinstance(params.get("arguments", {}), dict)
        and isinstance(meta, dict)
        and type(meta.get("progressToken", 0)) in (int, str)
        and headers.get("content-type", "").partition(";")[0].strip() == "application/json"
    )
    if not well_formed:
        return None
    version = headers.get("mcp-protocol-version", "2025-03-26")
    if version in HANDSHAKE_PROTOCOL_VERSIONS:
        return None if any(key.startswith(_RESERVED) for key in meta) else "legacy"
    tool = gate.toolbox.tools.get(params["name"])
    route = classify_inbound_request(message, headers=headers)
    if not isinstance(route, InboundModernRoute) or (tool and tool.mirrors_headers):
        return None
    try:
        validate_client_request("tools/call", version, {"name": "", "_meta": meta})
    except ValueError:
        return None
    return "modern"


async def answer(gate: Gate, call: ToolCall, id: Any, revision: Revision, server: Json) -> Json:
    """The JSON-RPC response. Raises Refusal for a caller who is no agent."""
    try:
        result = for_revision(await gate.call(call), modern=revision == "modern")
    except Refusal as refusal:
        if refusal.code is not Code.TOOL_NOT_FOUND:
            raise
        error = {"code": types.INVALID_PARAMS, "message": refusal.message}
        return {"jsonrpc": "2.0", "id": id, "error": error}
    if revision == "modern":
        result |= {
            "resultType": "complete",
            "_meta": result.get("_meta", {}) | {SERVER_INFO: server},
        }
    return {"jsonrpc": "2.0", "id": id, "result": result}
