"""A stand-in for a hosted email service: stateless MCP behind OAuth, with a request budget.

A refresh token works once, and a second use revokes the connection. It sends no mail.
"""

import asyncio
import base64
import hashlib
import json
import secrets
import threading
import time

from aiohttp import web
from yarl import URL

from tests.conftest import free_port

TEXT = {"type": "string"}
ADDRESSES = {"anyOf": [TEXT, {"type": "array", "items": TEXT}]}


def tool(name, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": name.replace("_", " ").capitalize(), "inputSchema": schema}


def tools():
    return [
        tool(
            "send_email",
            ["to"],
            **dict.fromkeys(["from", "subject", "text", "html", "idempotency_key"], TEXT),
            **dict.fromkeys(["to", "cc", "bcc", "reply_to"], ADDRESSES),
            template={"type": "object"},
            headers={"type": "object"},
        ),
        tool("send_broadcast", ["id"], id=TEXT),
        tool("delete_contact", ["id"], id=TEXT),
        tool("delete_webhook", ["id"], id=TEXT),
        tool("list_received_emails") | {"annotations": {"readOnlyHint": True}},
        tool("get_received_email", ["id"], id=TEXT),
        tool("create_api_key"),
    ]


class Hosted:
    def __init__(self):
        self.origin = f"http://127.0.0.1:{free_port()}"
        self.url = f"{self.origin}/mcp"
        self.tools = tools()
        self.token_seconds = 3600
        self.refresh_seconds = 0  # how long a refresh takes
        self.secret = None  # makes the client a confidential one
        self.registers = self.consents = True
        self.streams = False
        self.budget_waits = []  # the retryAfter of the next calls
        self.faults = []  # "hang up" or "error": what follows the next calls, once they have run
        self.refresh_faults = []  # "outage" before the next refreshes, or "hang up" after them
        self.refresh_gate = threading.Event()  # while clear, a refresh waits for its answer
        self.refresh_gate.set()
        self.attempts, self.ran = [], []
        self.refreshes = 0
        self.revoked = False
        self.access = {}  # from a token to when it expires
        self.refresh_token = None
        self._spent, self._codes, self._keys = set(), {}, {}

    def __enter__(self):
        app = web.Application()
        app.add_routes(
            [
                web.get("/.well-known/oauth-protected-resource/mcp", self._resource),
                web.get("/.well-known/oauth-authorization-server", self._metadata),
                web.post("/oauth/register", self._register),
                web.get("/oauth/authorize", self._authorize),
                web.post("/oauth/token", self._token),
                web.post("/mcp", self._mcp),
            ]
        )
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", URL(self.url).port).start())
        return self

    def __exit__(self, *_):
        self.refresh_gate.set()
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def issue(self):
        """The tokens of a connection, as the token endpoint gives them."""
        access, self.refresh_token = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access] = time.time() + self.token_seconds
        self.revoked = False
        return {
            "access_token": access,
            "refresh_token": self.refresh_token,
            "expires_in": self.token_seconds,
            "token_type": "Bearer",
        }

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _resource(self, _):
        return web.json_response({"resource": self.url, "authorization_servers": [self.origin]})

    async def _metadata(self, _):
        metadata = {
            "issuer": self.origin,
            "authorization_endpoint": f"{self.origin}/oauth/authorize",
            "token_endpoint": f"{self.origin}/oauth/token",
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": [
                "client_secret_basic" if self.secret else "none"
            ],
        }
        if self.registers:
            metadata["registration_endpoint"] = f"{self.origin}/oauth/register"
        return web.json_response(metadata)

    async def _register(self, request):
        return web.json_response(await request.json() | {"client_id": "client"}, status=201)

    async def _authorize(self, request):
        query, code = request.query, secrets.token_hex(8)
        self._codes[code] = query["code_challenge"], query["redirect_uri"]
        answer = {"code": code} if self.consents else {"error": "access_denied"}
        raise web.HTTPFound(URL(query["redirect_uri"]).with_query(state=query["state"], **answer))

    async def _token(self, request):
        form = await request.post()
        refused = web.json_response({"error": "invalid_grant"}, status=400)
        basic = f"Basic {base64.b64encode(f'client:{self.secret}'.encode()).decode()}"
        if self.secret and request.headers.get("Authorization") != basic:
            return web.json_response({"error": "invalid_client"}, status=401)
        if form.get("resource") != self.url or not (self.secret or form["client_id"] == "client"):
            return web.json_response({"error": "invalid_request"}, status=400)
        if form["grant_type"] == "authorization_code":
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            proof = base64.urlsafe_b64encode(digest).decode().rstrip("="), form["redirect_uri"]
            good = self._codes.pop(form["code"], None) == proof
            return web.json_response(self.issue()) if good else refused
        fault = self.refresh_faults.pop(0) if self.refresh_faults else None
        match fault:
            case "outage":
                return web.Response(status=503)
            case "firewall":
                return web.Response(status=403, text="<h1>Blocked</h1>", content_type="text/html")
            case "unavailable":
                return web.json_response({"error": "temporarily_unavailable"}, status=400)
            case "drop":
                request.transport.abort()
                return web.Response()
        self.refreshes += 1
        self.revoked |= form["refresh_token"] in self._spent
        if self.revoked or form["refresh_token"] != self.refresh_token:
            return refused
        self._spent.add(self.refresh_token)
        answer = self.issue()
        await asyncio.sleep(self.refresh_seconds)
        while not self.refresh_gate.is_set():
            await asyncio.sleep(0.01)
        if fault:
            request.transport.abort()
        return web.json_response(answer)

    async def _mcp(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.revoked or self.access.get(token, 0) < time.time():
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        match message["method"]:
            case "initialize":
                answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {}}}
            case "tools/list":
                answer = {"result": {"tools": self.tools}}
            case "tools/call":
                answer = self._call(message["params"], request)
            case _:
                answer = {"error": {"code": -32601, "message": "Method not found"}}
        text = json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer})
        if self.streams:
            return web.Response(text=f"data: {text}\n\n", content_type="text/event-stream")
        return web.json_response(text=text)

    def _call(self, call, request):
        self.attempts.append(call | {"at": time.monotonic()})
        if self.budget_waits:
            data = {"retryAfter": self.budget_waits.pop(0)}
            return {"error": {"code": -32000, "message": "Budget used up", "data": data}}
        key = call["arguments"].get("idempotency_key") or secrets.token_hex()
        if key not in self._keys:
            self.ran.append(call)
            self._keys[key] = json.dumps({"id": f"done-{len(self.ran)}"})
        fault = self.faults.pop(0) if self.faults else None
        if fault == "hang up":
            request.transport.abort()
        if fault:
            return {"error": {"code": -32603, "message": "Internal error"}}
        return {"result": {"content": [{"type": "text", "text": self._keys[key]}]}}
