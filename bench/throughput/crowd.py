"""Many connectors with many tools, all served by one process."""

import json
import sys
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import web

from tests.conftest import free_port
from tests.processes import eventually, listening
from tests.stack import Stack

_SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "string", "description": "Which record."},
        "fields": {"type": "array", "items": {"type": "string"}},
        "limit": {"type": "integer", "minimum": 1},
    },
    "required": ["id"],
}


@contextmanager
def crowd_of_connectors(stack: Stack, count: int, tools: int) -> Iterator[Callable[[], None]]:
    """Once a running gateway has them all. Gives a function that changes one tool's description."""
    port = free_port()
    read = {"category": "read", "boundField": "read_access", "requiredValue": "unlimited"}
    rules = {f"tool_{number}": read for number in range(tools)}
    with listening(port, sys.executable, "-m", "bench.throughput.crowd", port, tools):
        for id in (f"crowd{number}" for number in range(count)):
            head = {"manifestVersion": "1", "id": id, "profile": "email"}
            manifest = head | {"mcp": {"url": f"http://127.0.0.1:{port}/{id}"}, "tools": rules}
            (stack.profiles / f"{id}.manifest.json").write_text(json.dumps(manifest))
        eventually(lambda: stack.gateway.stderr.count(f"up, with {tools} tools") == count, 120)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        yield lambda: direct.open(f"http://127.0.0.1:{port}/change").close()
        assert " is down" not in stack.gateway.stderr


def _serve(port: int, count: int) -> None:
    tools = [
        {"name": f"tool_{number}", "description": "Reads a record.", "inputSchema": _SCHEMA}
        for number in range(count)
    ]
    usual = changed = json.dumps({"tools": tools})

    async def change(_: web.Request) -> web.Response:
        nonlocal changed
        tools[0]["description"] += " Again."
        changed = json.dumps({"tools": tools})
        return web.Response()

    async def answer(request: web.Request) -> web.Response:
        if "id" not in (message := await request.json()):
            return web.Response(status=202)
        results = {
            "initialize": '{"protocolVersion": "2025-06-18", "capabilities": {}}',
            "tools/list": changed if request.path == "/crowd0" else usual,
        }
        result = results.get(message["method"])
        said = f'"result": {result}' if result else '"error": {"code": -32601, "message": "No."}'
        id = json.dumps(message["id"])
        return web.json_response(text=f'{{"jsonrpc": "2.0", "id": {id}, {said}}}')

    app = web.Application()
    app.add_routes([web.get("/change", change), web.post("/{id}", answer)])
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
