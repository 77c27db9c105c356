"""MCP's tasks and apps, which the gateway does not serve, and so must not promise in a tool."""

from collections.abc import Mapping
from typing import Any

from gateway.upstream.messages import member

# In a tool's `_meta`, each of these names a page that a client would ask us for as a resource.
_APP_KEYS = ("ui", "ui/resourceUri", "openai/outputTemplate", "openai/widgetAccessible")


def why_unusable(tool: Mapping[str, Any]) -> str | None:
    """For a tool that is of no use without an extension."""
    if member(tool, "execution", "taskSupport") == "required":
        return "it runs only as an MCP task, and the gateway serves no tasks"
    audiences = member(tool, "_meta", "ui", "visibility")
    is_for_its_app = isinstance(audiences, list) and "model" not in audiences
    if is_for_its_app or member(tool, "_meta", "openai/visibility") == "private":
        return "it is only for its connector's own app, and the gateway serves no apps"
    return None


def without(tool: Mapping[str, Any]) -> dict[str, Any]:
    """The tool as a plain one, which gives its result at once and has no page."""
    plain = {key: value for key, value in tool.items() if key != "_meta"}
    if member(tool, "execution", "taskSupport") != "forbidden":
        plain.pop("execution", None)
    meta = {key: value for key, value in tool.get("_meta", {}).items() if key not in _APP_KEYS}
    return plain | {"_meta": meta} if meta else plain
