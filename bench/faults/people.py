"""The people behind the agents. What is logged has been acknowledged, and so must hold."""

import asyncio
import json
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import aiohttp
from lxml import html
from sqlalchemy.exc import SQLAlchemyError

from bench.faults.agents import BODY, Json, Log
from bench.faults.world import World
from tests.web.console.browsers import Person

PLENTY = 10**7
HEED_SECONDS = 5
"""How long a person waits before looking, where the connector cannot say that a call is slow."""


class Role(NamedTuple):
    senders: int
    connector: str = "email"
    mode: str = "automatic"
    revoked_every: int | None = None
    """So many calls of all agents, on average."""
    rationed: bool = False
    """Whether each new mandate allows only a few more mails, so that its limit is hit."""


ROLES = {
    "steady": Role(36),
    "revoked": Role(8, revoked_every=150),
    "rationed": Role(8, revoked_every=300, rationed=True),
    "reviewed": Role(8, "email", "review", revoked_every=1000),
    "plain": Role(6, "plain"),
    "plain-reviewed": Role(3, "plain", "review"),
    "keyed": Role(4, "keyed"),
    "keyed-reviewed": Role(3, "keyed", "review"),
    "live": Role(6, "live"),
    "live-reviewed": Role(6, "live", "review", revoked_every=3000),
}


class Owner:
    """Works in the console of any replica, and knows only its pages and the mailbox."""

    def __init__(
        self,
        world: World,
        client: aiohttp.ClientSession,
        agent: str,
        chance: random.Random,
        log: Log,
    ) -> None:
        self._world, self._client, self._agent = world, client, agent
        self._name, self._role = f"owner-of-{agent}", ROLES[agent]
        self._chance, self._log = chance, log
        self._limit = 0 if self._role.rationed else PLENTY
        self._first_seen: dict[str, float] = {}
        self.busy = False
        with_browser = Person(world.stack, self._name)
        self._cookie = "; ".join(f"{name}={value}" for name, value in with_browser.cookies.items())
        self._csrf = with_browser.csrf
        with_browser.close()

    async def give(self) -> None:
        self._limit += 10
        terms = {"commitment_mode": self._role.mode, "approval_timeout": 60}
        terms["bounds"] = {"send_daily_max": self._limit}
        while True:
            with suppress(SQLAlchemyError):
                give = self._world.stack.give
                self._mandate_id = await asyncio.to_thread(give, self._name, [self._agent], **terms)
                return
            await asyncio.sleep(0.1)

    async def revoke_now_and_then(self, calls: Callable[[], int], stop: asyncio.Event) -> None:
        while self._role.revoked_every:
            due = calls() + self._role.revoked_every * self._chance.uniform(0.5, 1.5)
            while calls() < due:
                if stop.is_set():
                    return
                await asyncio.sleep(0.02)
            if await self._post(f"/mandates/{self._mandate_id}/revoke"):
                self._log({"kind": "revocation", "mandate_id": self._mandate_id, "at": time.time()})
            await asyncio.sleep(0.1)
            await self.give()

    async def attend(self, stop: asyncio.Event) -> None:
        """Decides each proposal, and settles each unknown call, that the console puts first."""
        heeds = HEED_SECONDS if self._role.connector in ("plain", "keyed") else 0
        while not stop.is_set():
            waiting = json.loads(await self._get("/waiting") or '{"ids": []}')["ids"]
            for id in waiting:
                if time.monotonic() - self._first_seen.get(id, -heeds) >= heeds:
                    self.busy = True
                    await self._open(id, heeds)
                    self.busy = False
            self._first_seen = {id: at for id, at in self._first_seen.items() if id in waiting}
            await asyncio.sleep(0.25 if self._role.mode == "review" else 0.5)

    async def _open(self, id: str, heeds: float) -> None:
        if not (text := await self._get(f"/approvals/{id}")):
            return
        page = html.fromstring(text)
        forms = {form.action.rpartition("/")[2]: dict(form.form_values()) for form in page.forms}
        for thread in page.find_class("answered"):  # it has other replies, which did go
            thread.drop_tree()
        if "approve" in forms:
            # Most people give up on a reply that has come back to them.
            yes = self._chance.random() < (0.3 if "did not go" in page.text_content() else 0.8)
            verdict = "approve" if yes else "reject"
            await self._decide(id, verdict, verdict, forms[verdict])
        elif "settle" in forms and heeds and id not in self._first_seen:
            self._first_seen[id] = time.monotonic()
        elif "settle" in forms and (body := re.search(BODY, page.text_content())):
            if (there := await self._world.is_sent(self._role.connector, body[0])) is None:
                return
            verdict = "sent" if there else "not_sent"
            settled = await self._decide(
                id, "settle", verdict, forms["settle"] | {"outcome": verdict}
            )
            if settled and not there and self._role.mode == "review":
                await self._post(f"/approvals/{id}/reopen")

    async def _decide(self, id: str, action: str, verdict: str, form: Json) -> bool:
        if done := await self._post(f"/approvals/{id}/{action}", form):
            self._log({"kind": "decision", "proposal_id": id, "verdict": verdict})
        return done

    async def _get(self, path: str) -> str | None:
        status, text = await self._request("GET", path, None)
        return text if status == 200 else None

    async def _post(self, path: str, form: Json | None = None) -> bool:
        """The console acknowledges with a redirect, but not with one to its sign-in page."""
        status, _ = await self._request("POST", path, {"csrf": self._csrf} | (form or {}))
        return status == 303

    async def _request(self, method: str, path: str, form: Json | None) -> tuple[int, str]:
        url = self._chance.choice(self._world.urls).removesuffix("/mcp") + path
        options = {"data": form, "headers": {"Cookie": self._cookie}, "allow_redirects": False}
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._client.request(method, url, **options) as response:
                # A clock that has jumped ahead makes the session look expired.
                is_signed_out = response.headers.get("Location", "").startswith("/sign-in")
                return 401 if is_signed_out else response.status, await response.text()
        return 0, ""


async def read_what_was_never_sent(world: World, stop: asyncio.Event, log: Log) -> None:
    """Often, since the list has only the newest 200, and once more at the end."""
    known: set[str] = set()
    while True:
        last = stop.is_set()
        ran = await asyncio.to_thread(world.stack.run, "approvals", "list", "--expired", "--json")
        listed = known if ran.returncode else {p["proposal_id"] for p in json.loads(ran.stdout)}
        for id in listed - known:
            log({"kind": "never sent", "proposal_id": id})
        known = listed
        if last:
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 10)
