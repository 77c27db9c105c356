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

NO_SUCH_USER = "gone@example.com"
BODY = r"Grüße from [a-z-]+\d+, no\. \d+\."
"""Matches the whole body of any mail."""

_FINAL = ("ok", "refused", "rejected", "expired", "withdrawn")


class Sender:
    """One conversation after another, each about one mail that no other has."""

    def __init__(
        self,
        name: str,
        connector: str,
        key: str,
        urls: Sequence[str],
        client: aiohttp.ClientSession,
        chance: random.Random,
        log: Log,
    ) -> None:
        self._name, self._urls, self._client = name, urls, client
        self._connector, self._prefix = connector, "" if connector == "email" else f"{connector}__"
        self._headers = {"Authorization": f"Bearer {key}"}
        self._chance, self._log = chance, log

    async def work(self, stop: asyncio.Event) -> None:
        for number in count():
            if stop.is_set():
                return
            mail = self._compose(number)
            if self._connector == "live":
                mail |= await self._reply_to_a_letter()
            await self._deliver(mail, stop)

    def _compose(self, number: int) -> Json:
        chance = self._chance
        # Now and then too many recipients, a stranger, or a reply that the connector refuses.
        to = [f"customer{n}@example.com" for n in range(chance.choices((1, 3, 4), (90, 9, 1))[0])]
        mail = {
            "to": to,
            "subject": "Your order",
            "body": f"Grüße from {self._name}, no. {number}.",
        }
        if chance.random() < 0.01:
            mail["cc"] = ["stranger@elsewhere.example"]
        if chance.random() < 0.01 and self._connector == "email":
            mail["in_reply_to"] = "no-such-message"
        if chance.random() < 0.05 and self._connector == "live":
            mail["to"] = [NO_SUCH_USER]
        if chance.random() < 0.2:
            mail["idempotency_key"] = f"{self._name}-{number}"
        return mail

    async def _reply_to_a_letter(self) -> Json:
        inbox = await self._ask(
            "live__list_messages", {"limit": 3}, self._chance.choice(self._urls)
        )
        for original in inbox.get("listed", ())[-1:]:
            return {"in_reply_to": original["id"], "subject": f"Re: {original['subject']}"}
        return {}

    async def _deliver(self, mail: Json, stop: asyncio.Event) -> None:
        chance, answer = self._chance, {}
        for attempt in count():
            if answer.get("status") == "pending" and chance.random() < 0.05:
                asked = {"proposal_id": answer["proposal_id"]}
                withdrawal = await self._call("withdraw_proposal", asked, mail)
                answer = withdrawal if withdrawal["status"] == "withdrawn" else answer
            elif answer.get("proposal_id") and chance.random() < 0.7:
                asked = {"proposal_id": answer["proposal_id"], "wait_seconds": 2}
                answer = await self._call("check_approval", asked, mail)
            else:
                twins = 2 if chance.random() < 0.1 else 1
                sends = (
                    self._call(f"{self._prefix}send_message", mail, mail) for _ in range(twins)
                )
                answer = (await asyncio.gather(*sends))[0]
            ended = answer["status"] in _FINAL or (answer["status"] == "error" and attempt > 2)
            gives_up = chance.random() < {"failed": 0.2, "unknown": 0.1}.get(answer["status"], 0)
            if stop.is_set() or gives_up or (ended and chance.random() < 0.9):
                break
            if not ended:
                await asyncio.sleep(min(0.05 * (attempt + 1), 0.5))
        if answer["status"] == "refused":
            await asyncio.sleep(0.1)

    async def _call(self, tool: str, arguments: Json, mail: Json) -> Json:
        url = self._chance.choice(self._urls)
        answer = await self._ask(tool, arguments, url)
        answer |= {"connector": self._connector, "replica": url}
        if answer["status"] != "unreached":  # no call was made, so none is counted
            self._log({"kind": "call", "agent": self._name, "tool": tool, "mail": mail} | answer)
        return answer

    async def _ask(self, tool: str, arguments: Json, url: str) -> Json:
        params = {"name": tool, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        patience = self._chance.uniform(0.005, 0.1) if self._chance.random() < 0.03 else 15
        try:
            async with self._client.post(
                url,
                json=request,
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=patience),
            ) as response:
                body = await response.read()
            return _understood(response.status, body)
        except aiohttp.ClientConnectorError:
            return {"status": "unreached"}
        except (aiohttp.ClientError, TimeoutError):
            return {"status": "no answer"}


def _understood(status: int, body: bytes) -> Json:
    if status != 200:
        return {"status": f"HTTP {status}"}
    if (result := json.loads(body).get("result")) is None:
        return {"status": "protocol error", "error": body.decode()}
    # Where the gateway adds its word to a connector's error, that is the last block.
    said = json.loads(result["content"][-1]["text"])
    if isinstance(said, list):
        return {"status": "ok", "listed": said}
    if not result.get("isError") and said.get("status") != "withdrawn":
        ticket_id = result["_meta"]["hap"]["ticket_id"]
        return {"status": "ok", "ticket_id": ticket_id}
    kept = {key: said[key] for key in ("status", "code", "proposal_id") if key in said}
    return {"status": "error"} | kept
