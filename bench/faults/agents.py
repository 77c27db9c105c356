"""Agents that do all that real ones do wrong: retry blindly, hang up, and send twice at once."""

import asyncio
import json
import random
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import aiohttp

Json = dict[str, Any]
Log = Callable[[Json], None]

_FINAL = ("ok", "refused", "rejected", "expired")


class Sender:
    """One conversation after another, each about one mail that no other has."""

    def __init__(
        self,
        name: str,
        key: str,
        urls: Sequence[str],
        client: aiohttp.ClientSession,
        chance: random.Random,
        log: Log,
    ) -> None:
        self._name, self._urls, self._client = name, urls, client
        self._headers = {"Authorization": f"Bearer {key}"}
        self._chance, self._log = chance, log

    async def work(self, stop: asyncio.Event) -> None:
        for number in count():
            if stop.is_set():
                return
            await self._deliver(self._compose(number), stop)

    def _compose(self, number: int) -> Json:
        chance = self._chance
        # Now and then too many recipients, a stranger, or a reply that the connector refuses.
        to = [f"customer{n}@example.com" for n in range(chance.choices((1, 3, 4), (90, 9, 1))[0])]
        mail = {"to": to, "subject": "Your order", "body": f"Grüße from {self._name}, no. {number}"}
        if chance.random() < 0.01:
            mail["cc"] = ["stranger@elsewhere.example"]
        if chance.random() < 0.01:
            mail["in_reply_to"] = "no-such-message"
        if chance.random() < 0.2:
            mail["idempotency_key"] = f"{self._name}-{number}"
        return mail

    async def _deliver(self, mail: Json, stop: asyncio.Event) -> None:
        chance, answer = self._chance, {}
        for attempt in count():
            if answer.get("proposal_id") and chance.random() < 0.7:
                asked = {"proposal_id": answer["proposal_id"], "wait_seconds": 2}
                answer = await self._call("check_approval", asked, mail)
            else:
                twins = 2 if chance.random() < 0.1 else 1
                sends = (self._call("send_message", mail, mail) for _ in range(twins))
                answer = (await asyncio.gather(*sends))[0]
            ended = answer["status"] in _FINAL or (answer["status"] == "error" and attempt > 2)
            believes = answer["status"] == "failed" and chance.random() < 0.2
            if stop.is_set() or believes or (ended and chance.random() < 0.9):
                break
            if not ended:
                await asyncio.sleep(min(0.05 * (attempt + 1), 0.5))
        if answer["status"] == "refused":
            await asyncio.sleep(0.1)

    async def _call(self, tool: str, arguments: Json, mail: Json) -> Json:
        params = {"name": tool, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        patience = self._chance.uniform(0.005, 0.1) if self._chance.random() < 0.03 else 15
        try:
            async with self._client.post(
                self._chance.choice(self._urls),
                json=request,
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=patience),
            ) as response:
                body = await response.read()
            answer = _understood(response.status, body)
        except aiohttp.ClientConnectorError:
            return {"status": "unreached"}  # no call was made, so none is counted
        except (aiohttp.ClientError, TimeoutError):
            answer = {"status": "no answer"}
        self._log({"kind": "call", "agent": self._name, "tool": tool, "mail": mail} | answer)
        return answer


def _understood(status: int, body: bytes) -> Json:
    if status != 200:
        return {"status": f"HTTP {status}"}
    if (result := json.loads(body).get("result")) is None:
        return {"status": "protocol error", "error": body.decode()}
    said = json.loads(result["content"][0]["text"])
    if not result.get("isError"):
        ticket_id = result["_meta"]["hap"]["ticket_id"]
        return {"status": "ok", "mail_id": said.get("id"), "ticket_id": ticket_id}
    kept = {key: said[key] for key in ("status", "code", "proposal_id") if key in said}
    return {"status": "error"} | kept
