"""An HTTP connector that misbehaves on request. It runs in the test's own event loop."""

import json

from aiohttp import web

from gateway.catalog.manifests import HttpEndpoint
from tests.conftest import free_port

DONE = {"content": [{"type": "text", "text": "done"}]}


def result(message, value=DONE):
    return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": value})


def error(message, code, words="No.", status=200, **more):
    body = {"jsonrpc": "2.0", "id": message["id"], "error": {"code": code, "message": words} | more}
    return web.json_response(body, status=status)


def stream(*events):
    text = "".join(e if isinstance(e, str) else f"data: {json.dumps(e)}\n\n" for e in events)
    return web.Response(text=text, content_type="text/event-stream")


class Scripted:
    """`on[method]` replaces the answer to that method; `on["GET"]` the answer to a GET."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.endpoint = HttpEndpoint(url=self.url)
        self.listed = {"tools": [{"name": "send", "inputSchema": {"type": "object"}}]}
        self.on = {}
        self.calls, self.responses, self.requests = [], [], []
        self.sessions = None  # a set, to demand them
        self.handshakes = 0

    async def start(self, tls=None):
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=tls).start()

    async def stop(self):
        if self._runner.server:
            await self._runner.cleanup()

    async def _handle(self, request):
        self.requests.append(request)
        if request.method != "POST":
            handler = self.on.get(request.method)
            return handler(None, request) if handler else web.Response(status=405)
        message = json.loads(await request.content.read())
        method = message.get("method")
        if method is None:
            self.responses.append(message)
        if method is None or "id" not in message:
            return web.Response(status=202)
        known = self.sessions is None or request.headers.get("Mcp-Session-Id") in self.sessions
        if method != "initialize" and not known:
            return web.Response(status=404)
        if method == "tools/call":
            self.calls.append(message["params"])
        if handler := self.on.get(method):
            response = handler(message, request)
            return response if isinstance(response, web.StreamResponse) else await response
        return self._usual(method, message)

    def _usual(self, method, message):
        if method == "initialize":
            self.handshakes += 1
            response = result(message, {"protocolVersion": "2025-06-18", "capabilities": {}})
            if self.sessions is not None:
                self.sessions.add(session := f"session-{self.handshakes}")
                response.headers["Mcp-Session-Id"] = session
            return response
        answers = {"tools/list": self.listed, "tools/call": DONE}
        return result(message, answers[method]) if method in answers else error(message, -32601)
