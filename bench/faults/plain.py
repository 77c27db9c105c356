"""A connector that checks no ticket, cannot settle, and gives errors before and after it acts."""

import asyncio
import json
import random
from collections import Counter

from aiohttp import web

from bench.faults.agents import Json
from tests.approvals.servers import TOOLS

_ERRORS = ("isError", -32600, -32601, -32602, -32603, 400, 403, 424, 502, "hang up", "stall")


class PlainConnector:
    def __init__(self, name: str, chance: random.Random, late: float, *, keyed: bool) -> None:
        """`late` is how long a gateway waits. If `keyed`, it acts once for each idempotency key."""
        self._name, self._chance, self._late, self._keyed = name, chance, late, keyed
        self._by_key: dict[str, Json] = {}
        self.sent: list[Json] = []
        self.hits: Counter[str] = Counter()

    async def open(self) -> None:
        self._runner = web.ServerRunner(web.Server(self._answer, access_log=None))
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/mcp"

    async def close(self) -> None:
        await self._runner.cleanup()

    def manifest(self, mailboxes: Json) -> Json:
        """Its one tool is mapped as the mailbox's is."""
        mapped = ("category", "staticExecution", "executionMapping")
        rule = {key: mailboxes["tools"]["send_message"][key] for key in mapped}
        if self._keyed:
            rule["idempotency"] = {"argument": "idempotency_key", "seconds": 86_400}
        head = {"manifestVersion": "1", "id": self._name, "profile": "email"}
        return head | {"mcp": {"url": self.url}, "tools": {"send_message": rule}}

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        try:
            message = await request.json() if request.method == "POST" else {}
        except OSError:  # its gateway was killed
            return web.Response(status=400)
        if "id" not in message:
            return web.Response(status=202 if message else 405)
        match message["method"]:
            case "initialize":
                return _reply(message, result={"protocolVersion": "2025-06-18", "capabilities": {}})
            case "tools/list":
                return _reply(message, result={"tools": TOOLS})
            case "tools/call":
                return await self._send(request, message)
        return _reply(message, error={"code": -32601, "message": "Method not found"})

    async def _send(self, request: web.BaseRequest, message: Json) -> web.Response:
        (moment,) = self._chance.choices(("before", "after", None), (5, 10, 85))
        mail = None if moment == "before" else self._act(message["params"])
        if mail and not moment:
            return _reply(message, result=_result({"id": mail["id"]}))
        self.hits[f"errors {moment} acting"] += 1
        match self._chance.choice(_ERRORS):
            case "isError":
                return _reply(message, result=_result({"error": "It failed."}) | {"isError": True})
            case int(code) if code < 0:
                return _reply(message, error={"code": code, "message": "It failed."})
            case int(status):
                return web.Response(status=status, text="It failed.")
            case "stall":
                await asyncio.sleep(self._late * 1.5)
        if request.transport:
            request.transport.abort()
        return web.Response()

    def _act(self, call: Json) -> Json:
        given = call["arguments"]
        if self._keyed and (first := self._by_key.get(given["idempotency_key"])):
            return first
        mail = {key: given.get(key, []) for key in ("to", "cc", "subject", "body")}
        mail |= {"id": f"{self._name}-{len(self.sent)}", "connector": self._name}
        mail["ticket_id"] = call["_meta"]["hap"]["ticket"]["id"]
        self.sent.append(mail)
        self._by_key[given.get("idempotency_key")] = mail
        return mail


def _reply(request: Json, **answer: Json) -> web.Response:
    return web.json_response({"jsonrpc": "2.0", "id": request["id"], **answer})


def _result(value: Json) -> Json:
    return {"content": [{"type": "text", "text": json.dumps(value)}]}
