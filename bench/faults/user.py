"""The person behind the agents. What is logged has been acknowledged, and so must hold."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from bench.faults.agents import Log
from gateway.admin.mandates import apply_mandate, revoke_mandate
from gateway.app import App
from gateway.approvals import decisions
from gateway.approvals.decisions import Decider
from gateway.approvals.views import open_proposals
from gateway.errors import Refusal
from gateway.identity.users import User
from gateway.mandates.drafts import parse_draft
from gateway.mandates.signed import all_mandates
from gateway.store.database import Transaction
from tests.stack import mandate_file

PLENTY = 10**7


class Role(NamedTuple):
    senders: int
    mode: str = "automatic"
    revoked_every: int | None = None
    """So many calls of all agents, on average."""
    rationed: bool = False
    """Whether each new mandate allows only a few more mails, so that its limit is hit."""


ROLES = {
    "steady": Role(48),
    "revoked": Role(12, revoked_every=150),
    "rationed": Role(12, revoked_every=300, rationed=True),
    "reviewed": Role(12, "review", revoked_every=1000),
}


class Owner:
    """Acts through the functions that the commands and the console call."""

    def __init__(self, app: App, user: User, agent: str, chance: random.Random, log: Log) -> None:
        self._app, self._user, self._agent = app, user, agent
        self._role, self._chance, self._log = ROLES[agent], chance, log
        self._limit = 0 if self._role.rationed else PLENTY

    async def give(self) -> None:
        self._limit += 10
        bounds, mode = {"send_daily_max": self._limit}, self._role.mode
        file = mandate_file([self._agent], bounds, commitment_mode=mode, approval_timeout=30)
        draft = parse_draft(file, self._app.catalog.current)
        while True:
            with suppress(SQLAlchemyError):
                await self._app.database.write_async(
                    lambda tx: apply_mandate(tx, draft, self._user)
                )
                return
            await asyncio.sleep(0.1)

    async def revoke_now_and_then(self, calls: Callable[[], int], stop: asyncio.Event) -> None:
        def revoke(tx: Transaction) -> list[str]:
            mandates = all_mandates(tx, owner=self._user)
            for mandate in mandates:
                revoke_mandate(tx, mandate, self._user)
            return [mandate.id for mandate in mandates]

        while self._role.revoked_every:
            due = calls() + self._role.revoked_every * self._chance.uniform(0.5, 1.5)
            while calls() < due:
                if stop.is_set():
                    return
                await asyncio.sleep(0.02)
            with suppress(SQLAlchemyError):
                for mandate_id in await self._app.database.write_async(revoke):
                    self._log({"kind": "revocation", "mandate_id": mandate_id, "at": time.time()})
            await asyncio.sleep(0.1)
            await self.give()

    async def decide(self, stop: asyncio.Event) -> None:
        while self._role.mode == "review" and not stop.is_set():
            with suppress(SQLAlchemyError):
                for seen in await self._app.database.read_async(open_proposals):
                    with suppress(Refusal):  # it expired, or its mandate was revoked
                        await self._decide_on(seen.call.id)
            await asyncio.sleep(0.1)

    async def _decide_on(self, proposal_id: str) -> None:
        by = Decider(self._user, "terminal")
        verdict = "approve" if self._chance.random() < 0.8 else "reject"
        if verdict == "approve":
            await self._app.approvals.approve(proposal_id, by)
        else:
            await self._app.database.write_async(lambda tx: decisions.reject(tx, proposal_id, by))
        self._log({"kind": "decision", "proposal_id": proposal_id, "verdict": verdict})
