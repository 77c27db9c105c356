"""The connector as its callers meet it: in this process, or as a program over HTTP."""

import asyncio
import json
import os
import subprocess
import sys
import time
import uuid

import httpx

from email_connector.connector import Connector
from email_connector.export import export
from email_connector.settings import Settings
from email_connector.tickets import ACTION_TYPES
from gateway.hap.content import Binding, content_hash
from gateway.hap.signatures import Signer
from tests.conftest import ROOT, free_port
from tests.forks import python
from tests.processes import Process, eventually

PROGRAM = [sys.executable, "-m", "email_connector"]
TOKEN = "token-for-tests"
EXAMPLE = json.loads((ROOT / "profiles/example.package.json").read_text("utf-8"))
BINDING = json.loads((ROOT / "profiles/email.profile.json").read_text("utf-8"))["content_binding"]
FULL_BINDING = json.loads((ROOT / "profiles/email-1.1.profile.json").read_bytes())[
    "content_binding"
]
ISSUER = Signer(b"1" * 32)
STRANGER = Signer(b"2" * 32)
MAIL = {"to": ["ana@ruiz.example"], "subject": "Your order", "body": "It left today."}


def ticket_for(tool, arguments, signer=ISSUER, **changed):
    """Signed and hashed by the gateway's code, which the connector does not share."""
    ticket = {
        "id": str(uuid.uuid4()),
        "issuer": signer.did,
        "action": tool,
        "actionType": ACTION_TYPES[tool],
        "timestamp": int(time.time()),
    }
    if tool == "send_message":
        lenient = Binding("2", "jcs", tuple(BINDING["fields"]))
        ticket |= {"contentHash": content_hash(lenient, arguments), "contentBinding": BINDING}
    elif tool in ("hand_over", "close_message"):
        whole = content_hash(Binding.parse(FULL_BINDING), arguments)
        ticket |= {"contentHash": whole, "contentBinding": FULL_BINDING}
    ticket = {name: value for name, value in (ticket | changed).items() if value is not None}
    return ticket | {"signature": signer.sign(ticket)}


def package(*requests, **more):
    """Each request is (name, address, subject, body)."""
    cases = [
        {
            "id": f"c{number}",
            "request": {"from": {"name": name, "email": email}, "subject": subject, "body": body},
            "reply": {"subject": "Re", "body": "What the people wrote."},
        }
        for number, (name, email, subject, body) in enumerate(requests)
    ]
    return {"name": "Example Outdoor", "cases": cases} | more


def whole(environment):
    return {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)} | environment


def run(environment, *arguments):
    command = [python(), *PROGRAM[1:], *arguments]
    return subprocess.run(
        command, env=whole(environment), input="", capture_output=True, encoding="utf-8", timeout=90
    )


class Answer:
    def __init__(self, result):
        self.result = result
        block, *self.pictures = result["content"]
        self.text = block["text"]
        self.json = json.loads(self.text)
        self.is_unknown = result.get("_meta", {}).get("hap") == {"outcome": "unknown"}

    @property
    def value(self):
        assert not self.result.get("isError"), self.text
        return self.json

    @property
    def error(self):
        """The message of a definite refusal."""
        assert self.result.get("isError") and not self.is_unknown, self.result
        return self.json["error"]


class Caller:
    def change(self, tool, arguments, ticket=None, **hap):
        ticket = ticket or ticket_for(tool, arguments)
        return self.call(tool, arguments | {"ticket_id": ticket["id"]}, {"ticket": ticket} | hap)

    def send(self, **arguments):
        return self.change("send_message", MAIL | arguments)

    def load(self, package=EXAMPLE):
        return self.change("load_simulation", {"package": package})

    def clear(self):
        return self.change("clear_simulation", {})

    def list(self, **arguments):
        return self.call("list_messages", arguments).value

    def subjects(self, **arguments):
        return [message["subject"] for message in self.list(**arguments)]

    def get(self, id):
        return self.call("get_message", {"id": id})

    def thread(self, id, **arguments):
        return self.call("get_thread", {"id": id} | arguments).value

    def attachment(self, id, attachment, **arguments):
        return self.call("get_attachment", {"id": id, "attachment": attachment} | arguments)

    def close_message(self, id, reason="It needs no answer."):
        return self.change("close_message", {"id": id, "reason": reason})

    def hand_over(self, id, to="jon@outdoor.example", note="Yours, I think."):
        return self.change("hand_over", {"id": id, "to": [to], "note": note})

    def export(self):
        return export(Settings.read(self.environment))


class InProcess(Caller):
    def __init__(self, environment):
        self.environment = environment
        self.connector = Connector.open(environment)
        self._runner = asyncio.Runner()

    def call(self, tool, arguments, hap=None):
        return self.together([(tool, arguments, hap)])[0]

    def together(self, calls):
        async def at_once():
            return await asyncio.gather(*(self.connector.call_tool(*call) for call in calls))

        return [Answer(result) for result in self._runner.run(at_once())]

    def run(self, work):
        return self._runner.run(work)

    def settle(self, ticket, target=None):
        return self._runner.run(self.connector.settle(ticket, target or self.connector.target))

    def order(self, address, signer=ISSUER, **changed):
        order = {"kind": "erasure", "issuer": signer.did, "timestamp": int(time.time())}
        order |= {"target": self.connector.target, "address": address, "dry_run": False} | changed
        return order | {"signature": signer.sign(order)}

    def erase(self, address, **changed):
        return self._runner.run(self.connector.erase(self.order(address, **changed)))

    def close(self):
        if self._runner:
            self._runner.run(self.connector.close())
            self._runner.close()
            self._runner = None


class Served(Caller):
    def __init__(self, environment, fresh=False):
        self.environment = environment | {"EMAIL_MCP_TOKEN": TOKEN}
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        command = ["email-mcp", "serve", "--port", self.port]
        self.process = Process(command, whole(self.environment), fresh=fresh)
        self.http = httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60)
        eventually(self._is_up, 90)

    def _is_up(self):
        assert self.process.poll() is None, self.process.stderr
        try:
            return self.http.get(self.url.replace("/mcp", "/healthz")).status_code == 200
        except httpx.TransportError:
            return False

    def post(self, method, params, **headers):
        version = "2026-07-28"
        meta = params.get("_meta", {}) | {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        usual = {
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": version,
            "Mcp-Method": method,
        } | ({"Mcp-Name": params["name"]} if "name" in params else {})
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        return self.http.post(self.url, json=body, headers=usual | headers)

    def call(self, tool, arguments, hap=None):
        params = {"name": tool, "arguments": arguments, "_meta": {"hap": hap}}
        return Answer(self.post("tools/call", params).json()["result"])

    def close(self):
        self.http.close()
        self.process.stop()
