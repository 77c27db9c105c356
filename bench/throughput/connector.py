"""A connector that does nothing, as fast as Python can: `python connector.py PORT`."""

import asyncio
import json
import sys
from datetime import UTC, datetime

import httptools
import uvloop

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
SEND = {
    "to": TEXTS,
    "cc": TEXTS,
    "subject": TEXT,
    "body": TEXT,
    "in_reply_to": TEXT,
    "ticket_id": TEXT,
}
TOOLS = [
    {"name": "send_message", "inputSchema": {"type": "object", "properties": SEND}},
    {"name": "get_message", "inputSchema": {"type": "object", "properties": {"id": TEXT}}},
]
MESSAGE = json.dumps(
    {
        "id": "m1",
        "folder": "inbox",
        "from": {"name": "Ana Ruiz", "email": "ana@example.com"},
        "received_at": datetime.now(UTC).isoformat(),
        "body": "Hello",
    }
)
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "trivial", "version": "1"},
    },
    "ping": {},
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": [{"type": "text", "text": MESSAGE}], "isError": False},
}
ANSWERS = {method: f'"result":{json.dumps(result)}' for method, result in RESULTS.items()}
UNKNOWN = '"error":{"code":-32601,"message":"No such method."}'


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport, self.body = transport, b""
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_message_complete(self) -> None:
        message, self.body = json.loads(self.body or "{}"), b""
        status, body = "202 Accepted" if message else "405 Method Not Allowed", ""
        if "id" in message:
            answer = ANSWERS.get(message["method"], UNKNOWN)
            status, body = (
                "200 OK",
                f'{{"jsonrpc":"2.0","id":{json.dumps(message["id"])},{answer}}}',
            )
        head = f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        self.transport.write(f"{head}\r\n\r\n{body}".encode())


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(
        Connection, "127.0.0.1", int(sys.argv[1])
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main())
