"""What stands around a gateway in these tests: a mailbox, an approval service, a chat, a relay."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

HANG_UP, SILENCE = "hang up", "silence"


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    """`answer` gives a JSON value, (status, bytes, headers), HANG_UP or SILENCE."""

    def __init__(self):
        self.requests, self.closed = [], threading.Event()
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, self.headers, body, time.monotonic())
                owner.requests.append(request)
                answer = owner.answer(request)
                if answer == SILENCE:
                    owner.closed.wait()
                if answer in (HANG_UP, SILENCE):
                    return
                if not isinstance(answer, tuple):
                    answer = 200, json.dumps(answer).encode(), {}
                status, content, headers = answer
                with suppress(OSError):
                    self.send_response(status)
                    usual = {"Content-Type": "application/json", "Content-Length": len(content)}
                    for name, value in (usual | headers).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 256

        self._server = Listener(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def made(self, method):
        return [request for request in self.requests if request.method == method]


class ApprovalService(Server):
    def __init__(self):
        self.to_asks = []  # the next answers to a POST, before the proper ones
        self.to_polls = {"decision": "pending"}
        self.decided = {}
        super().__init__()

    def answer(self, request):
        if request.method == "GET":
            id = request.path.rpartition("/")[2]
            return {"decision": self.decided[id]} if id in self.decided else self.to_polls
        if self.to_asks:
            return self.to_asks.pop(0)
        return {"id": f"q{self.made('POST').index(request) + 1}"}


class ChatHook(Server):
    def __init__(self):
        self.faults = []
        super().__init__()

    def answer(self, request):
        return self.faults.pop(0) if self.faults else (200, b"ok", {})

    @property
    def texts(self):
        return [request.json["text"] for request in self.requests]


def _tool(name, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


def _result(value, **more):
    return {"content": [{"type": "text", "text": json.dumps(value)}], **more}


TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
TOOLS = [
    _tool("get_message", id=TEXT),
    _tool(
        "send_message",
        **dict.fromkeys(["to", "cc"], TEXTS),
        **dict.fromkeys(["subject", "body", "in_reply_to", "ticket_id", "idempotency_key"], TEXT),
    ),
]
_TRY_LATER = {
    "result": _result({"error": "Not now."}, isError=True, _meta={"hap": {"retry_after": 1}})
}
WORDS = "The API's answer made no sense"
ERRORS_AFTER_ACTING = {
    "isError": {"result": _result(WORDS, isError=True)},
    **{str(code): {"error": {"code": code, "message": WORDS}} for code in (-32600, -32601, -32602)},
    **{f"HTTP {n}": (n, WORDS.encode(), {"Content-Type": "text/plain"}) for n in (400, 403, 424)},
}


class Mailbox(Server):
    """Unlike the simulator, it sends whatever it is handed, twice if asked, with or without a
    ticket. So what it has sent shows what the gateway alone guarantees."""

    def __init__(self, *, settles=True, honours_keys=False):
        self.settles, self.honours_keys = settles, honours_keys
        self.mode, self.target, self.up = "simulation", "first", True
        self.messages, self.sent, self.look_ups, self.faults = {}, [], [], []
        self.doubts = False  # or True, "in flight", or "and says no more"
        self.outages, self.untried = {}, []
        super().__init__()

    def receive(self, id, sender, at, folder="inbox"):
        date = datetime.fromtimestamp(at, UTC).isoformat()
        self.messages[id] = {"folder": folder, "from": {"email": sender}, "received_at": date}

    @property
    def bodies(self):
        return [call["arguments"]["body"] for call in self.sent]

    def answer(self, request):
        if not self.up:
            return 503, b"", {}
        if request.method == "GET" or "id" not in (message := request.json):
            return 202 if request.method == "POST" else 405, b"", {}
        params = message.get("params", {})
        match message["method"], params.get("name"):
            case "initialize", _:
                answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {}}}
            case "tools/list", _:
                hap = {"mode": self.mode, "target": self.target} if self.settles else {}
                hap |= {"outages": self.outages} if self.outages else {}
                hap |= {"untried": self.untried} if self.untried else {}
                answer = {"result": {"tools": TOOLS, "_meta": {"hap": hap}}}
            case "tools/call", "get_message":
                self.look_ups.append(id := params["arguments"]["id"])
                found = self.messages.get(id)
                answer = (
                    found if found == HANG_UP else {"result": _result(found, isError=not found)}
                )
                answer = _TRY_LATER if "read" in self.outages else answer
            case "tools/call", "send_message":
                answer = self._send(params)
            case "hap/settle", _ if self.settles:
                answer = {"result": self._settle(params["ticket"]["id"])}
            case _:
                answer = {"error": {"code": -32601, "message": "Method not found"}}
        if answer == HANG_UP or isinstance(answer, tuple):
            return answer
        return {"jsonrpc": "2.0", "id": message["id"], **answer}

    def _send(self, call):
        fault = self.faults.pop(0) if self.faults else None
        if fault == "lose the request":
            return HANG_UP
        if fault == "refuse":
            return {"result": _result("No.", isError=True)}
        if fault == "say later":
            return _TRY_LATER
        if fault == "be busy":
            return {"error": {"code": -32000, "message": "Wait", "data": {"retryAfter": 30}}}
        keys = [each["arguments"]["idempotency_key"] for each in self.sent if self.honours_keys]
        if call["arguments"].get("idempotency_key") not in keys:
            self.sent.append(call)
        if fault in ERRORS_AFTER_ACTING:
            return ERRORS_AFTER_ACTING[fault]
        return HANG_UP if fault == "lose the answer" else {"result": _result({"sent": True})}

    def _settle(self, ticket_id):
        if self.doubts == "and says no more":
            return {"outcome": "unknown"}
        if self.doubts:
            return {"outcome": "unknown", "in_flight": self.doubts == "in flight"}
        if any(call["arguments"]["ticket_id"] == ticket_id for call in self.sent):
            return {"outcome": "executed", "result": _result({"sent": True})}
        return {"outcome": "void"}


class Hold:
    def __init__(self):
        self.reached, self.released, self.done = (threading.Event() for _ in range(3))
        self.goes_on = False

    def release(self, *, goes_on):
        self.goes_on = goes_on
        self.released.set()
        assert self.done.wait(30)


class Relay(Server):
    """Passes MCP on to a connector, and can hold the next request or answer of a method."""

    def __init__(self, connector_url):
        self._connector_url, self._holds = connector_url, {}
        self._client = httpx.Client(trust_env=False, timeout=30)
        super().__init__()

    def hold(self, method, part):
        hold = self._holds[method, part] = Hold()
        return hold

    def answer(self, request):
        method = request.json.get("method") if request.body else None
        before = self._holds.pop((method, "request"), None)
        after = None if before else self._holds.pop((method, "answer"), None)
        try:
            if not _passes(before):
                return HANG_UP
            headers = {k: v for k, v in request.headers.items() if k.lower() != "host"}
            reply = self._client.request(
                request.method, self._connector_url, headers=headers, content=request.body
            )
            kept = {"Content-Type": reply.headers.get("Content-Type", "application/json")}
            return (reply.status_code, reply.content, kept) if _passes(after) else HANG_UP
        except httpx.TransportError:
            return HANG_UP
        finally:
            if hold := before or after:
                hold.done.set()


def _passes(hold):
    if hold:
        hold.reached.set()
        hold.released.wait(60)
    return hold is None or hold.goes_on
