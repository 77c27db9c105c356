"""A mailbox behind the shipped manifest that does nothing, and answers only when it is let."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.gate.email_tools import send_tool


class HeldConnector(ThreadingHTTPServer):
    """Clear `go` to hold calls. `text` is what each is answered with."""

    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.calls, self.text, self.go = [], "done", threading.Event()
        self.tools = [send_tool().definition]
        self.go.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.go.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A gateway that hangs up is no error here."""

    def answer(self, message, headers):
        match message["method"]:
            case "initialize":
                return {"result": {"protocolVersion": "2025-06-18", "capabilities": {}}}
            case "tools/list":
                return {"result": {"tools": self.tools}}
            case "tools/call":
                self.calls.append(message["params"] | {"headers": dict(headers)})
                self.go.wait()
                return {"result": {"content": [{"type": "text", "text": self.text}]}}
        return {"error": {"code": -32601, "message": "No such method."}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = b""
        if "id" in message:
            envelope = {"jsonrpc": "2.0", "id": message["id"]}
            body = json.dumps(envelope | self.server.answer(message, self.headers)).encode()
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
