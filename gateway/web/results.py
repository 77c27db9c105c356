"""A tool's result in the form that an agent's MCP revision allows.

A sound one is left as it is. Over a single flaw a client would refuse the whole answer, and its
agent would take a change that ran for one that failed. So only the flawed part is left out.
"""

import json
import re
from typing import Any

from mcp_types.methods import serialize_server_result
from pydantic_core import PydanticSerializationError, to_json

from gateway.catalog.documents import nests_deeper
from gateway.hap.canonical import Json

SERVER_INFO = "io.modelcontextprotocol/serverInfo"

_DEEPEST = 128  # the Python SDK's client reads no more than 200 levels
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")
_LEFT_OUT = {"type": "text", "text": "[A part of the connector's answer is not valid MCP.]"}


def for_revision(result: Json, *, modern: bool) -> Json:
    """Without what names the connector."""
    content = result.get("content", [])
    fitted = {
        "content": [
            _block(block) for block in (content if isinstance(content, list) else [content])
        ],
        "isError": bool(result.get("isError")),
    }
    structured = result.get("structuredContent")
    allowed = structured is not None if modern else isinstance(structured, dict)
    if allowed and not nests_deeper(structured, _DEEPEST):
        fitted["structuredContent"] = structured
    meta = result.get("_meta") or {}
    meta = {
        key: value
        for key, value in meta.items()
        if key != SERVER_INFO and value is not None and not nests_deeper(value, _DEEPEST)
    }
    return _in_unicode(fitted | {"_meta": meta} if meta else fitted)


def _block(block: Any) -> Any:
    match block:
        case {"type": "text", "text": str(), **more} if not more:
            return block
        case {"type": str()} if not nests_deeper(block, _DEEPEST):
            try:  # the kinds of content are the same in both revisions
                alone = {"content": [_in_unicode(block)]}
                return serialize_server_result("tools/call", "2025-11-25", alone)["content"][0]
            except ValueError:
                pass
    text = block.get("text") if isinstance(block, dict) else None
    return {"type": "text", "text": text} if isinstance(text, str) else _LEFT_OUT


def _in_unicode(value: Json) -> Json:
    try:
        to_json(value)
    except PydanticSerializationError:
        text = json.dumps(value, ensure_ascii=False)
        value = json.loads(_HALF_A_PAIR.sub("\N{REPLACEMENT CHARACTER}", text))
    return value
