"""Tool definitions that are fit to pass on.

An agent gets one list for all connectors, and its client refuses the whole of it over one bad
entry. So a harmless flaw is mended, and a tool with any other is left out.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from gateway.catalog.documents import nests_deeper

DEEPEST_TOOL = 64

_HALF_A_PAIR = re.compile("[\ud800-\udfff]")
_TYPES = {
    "title": str,
    "description": str,
    "inputSchema": dict,
    "outputSchema": dict,
    "annotations": dict,
    "icons": list,
    "_meta": dict,
}


def sound_tools(listed: Iterable[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    tools = []
    for given in listed:
        tool = {key: value for key, value in given.items() if value is not None}
        if nests_deeper(tool, DEEPEST_TOOL) or not all(
            isinstance(tool[key], kind) for key, kind in _TYPES.items() if key in tool
        ):
            continue
        tool["inputSchema"] = {"type": "object"} | tool.get("inputSchema", {})
        if tool["inputSchema"]["type"] == "object":
            tools.append(tool)
    text = json.dumps(tools, ensure_ascii=False)
    return tuple(json.loads(_HALF_A_PAIR.sub("\N{REPLACEMENT CHARACTER}", text)))
