"""The approval webhook: POST a call, then poll for the decision. Only `approved` is a yes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from sqlalchemy.exc import SQLAlchemyError

from gateway.approvals import decisions
from gateway.approvals.decisions import Approvals, Decider
from gateway.approvals.exchanges import ExchangeFailed, Exchanges, Silence, back_off
from gateway.approvals.views import view, view_call
from gateway.errors import Refusal
from gateway.gate.pipeline import Spawn
from gateway.gate.strict_json import read_json
from gateway.hap.canonical import Json
from gateway.identity.teams import all_teams
from gateway.identity.users import current_users, handle
from gateway.settings import Settings
from gateway.store.calls import questions
from gateway.store.calls.call import Call
from gateway.store.calls.questions import Question
from gateway.store.calls.texts import with_text
from gateway.store.database import Database, Transaction

log = logging.getLogger(__name__)
T = TypeVar("T")

MOST_AT_ONCE = 32
MAX_ID_LENGTH = 1000
_SERVICE = Decider(None, "webhook")


class ApprovalWebhook:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        approvals: Approvals,
        spawn: Spawn,
        is_stopping: Callable[[], bool],
        ask_seconds: float = 30,
        poll_seconds: float = 10,
    ) -> None:
        """The seconds are how long the service may take to answer."""
        assert settings.approval_url and settings.approval_secret
        secret = settings.approval_secret.get_secret_value().strip()
        self._database, self._approvals = database, approvals
        self._spawn, self._is_stopping = spawn, is_stopping
        self._url = httpx.URL(settings.approval_url)
        self._service = database.vault.digest("service", settings.approval_url.rstrip("/"))
        self._exchanges = Exchanges({"Authorization": f"Bearer {secret}"})
        self._pause = settings.approval_poll_seconds
        self._ask_seconds, self._poll_seconds = ask_seconds, poll_seconds
        self._busy: dict[str, asyncio.Task[None]] = {}

    async def tick(self) -> None:
        """Start on every question that is due, and wait for none."""
        database, busy = self._database, set(self._busy)
        room = MOST_AT_ONCE - len(busy)
        if self._is_stopping():  # a question claimed now might never be put
            return
        if await database.read_async(lambda tx: questions.due(tx, self._service, busy, room)):
            await asyncio.shield(self._spawn(self._start(busy, room)))

    async def idle(self) -> None:
        """Return when all that was started has ended."""
        await asyncio.gather(*self._busy.values())

    async def _start(self, busy: set[str], room: int) -> None:
        for question in await self._database.write_async(
            lambda tx: questions.claim(tx, self._service, busy, room, self._pause)
        ):
            # A stopping server waits for a question's id, which it could not get a second time.
            start = self._spawn if question.id is None else asyncio.create_task
            self._busy[question.call.id] = start(self._pursue(question))

    async def _pursue(self, question: Question) -> None:
        call_id = question.call.id
        try:
            try:
                await (self._poll(question, question.id) if question.id else self._ask(question))
            except ExchangeFailed as failure:
                await self._failed(question, failure)
        except Refusal as refusal:
            log.info("the webhook's decision on %s had no effect (%s)", call_id, refusal.code)
        except SQLAlchemyError:
            log.warning("the webhook's question about %s has to wait for the database", call_id)
        except Exception:
            log.exception("the webhook's question about %s failed", call_id)
        finally:
            del self._busy[call_id]

    async def _ask(self, question: Question) -> None:
        call = question.call
        body = await self._outlast(self._database.read_async, partial(_question_about, call))
        key = {"Idempotency-Key": question.name}
        answer = await self._exchanges.make("POST", self._url, self._ask_seconds, body, key)
        given = _member(answer, "id")
        id = str(given) if type(given) in (str, int) else ""
        if id in ("", ".", "..") or len(id) > MAX_ID_LENGTH:
            raise ExchangeFailed("answered without a usable id")
        if not await self._record(lambda tx: questions.asked(tx, question, id, self._pause)):
            log.warning("The approval service gave one id twice. The older question is dropped.")

    async def _poll(self, question: Question, id: str) -> None:
        path, mark, query = self._url.raw_path.partition(b"?")
        path = path.rstrip(b"/") + b"/" + quote(id, safe="").encode()
        url = self._url.copy_with(raw_path=path + mark + query)
        answer = await self._exchanges.make("GET", url, self._poll_seconds)
        call, decision, by = question.call, _member(answer, "decision"), _SERVICE
        if (
            decision in ("approved", "declined")
            and (name := _member(answer, "decided_by")) is not None
        ):
            by = await self._database.read_async(partial(_decider, call, name))
        # The arguments of one round never change, so these are the ones that were shown.
        version, at = call.request.version, call.proposed_at
        if decision == "approved":
            await self._approvals.approve(call.id, by, version=version, proposed_at=at)
        elif decision == "declined":
            await self._database.write_async(
                lambda tx: decisions.reject(tx, call.id, by, "", version, at)
            )
        elif decision != "pending":
            raise ExchangeFailed("answered with neither pending, approved nor declined")
        elif question.failures:
            await self._database.write_async(
                lambda tx: questions.postpone(tx, question, 0, self._pause)
            )

    async def _failed(self, question: Question, failure: ExchangeFailed) -> None:
        said = f"The approval service {failure}, about proposal {question.call.id}."
        if question.id is None and isinstance(failure, Silence):
            log.warning("%s It is not asked twice: decide in the console or a terminal.", said)
            return
        failures = question.failures + 1
        pause = back_off(self._pause, failures)
        log.warning("%s Trying again in %g seconds.", said, pause)
        await self._record(lambda tx: questions.postpone(tx, question, failures, pause))

    async def _record(self, work: Callable[[Transaction], T]) -> T:
        return await self._outlast(self._database.write_async, work)

    async def _outlast(
        self,
        run: Callable[[Callable[[Transaction], T]], Awaitable[T]],
        work: Callable[[Transaction], T],
    ) -> T:
        """Waits out an outage: a claimed question would never be taken up again."""
        while True:
            try:
                return await run(work)
            except SQLAlchemyError:
                if self._is_stopping():
                    raise
                await asyncio.sleep(1)


def _question_about(call: Call, tx: Transaction) -> Json:
    """With no teams and no files, it is exactly what a hand-written gate would send."""
    body: Json = {"name": call.tool, "args": with_text(tx, call).request.arguments}
    if call.request.files:
        body["attachments"] = [file.as_json() for file in call.request.files]
    if any(all_teams(tx)):
        seen = view(tx, call)
        body |= {
            "agent": seen.agent.name,
            "mandate": seen.mandate and seen.mandate.name,
            "team": seen.team and seen.team.name,
            "reason": " ".join(filter(None, (*seen.why, call.request.review_reason))),
        }
    return body


def _decider(call: Call, name: object, tx: Transaction) -> Decider:
    """The user whom the service names, by name or address. Anyone else's decision is none."""
    wanted = handle(name) if isinstance(name, str) else ""
    named = [u for u in current_users(tx) if wanted and wanted in (handle(u.name), u.email)]
    if len(named) != 1 or not decisions.may_decide(view_call(tx, call.id, text=False), named[0]):
        raise ExchangeFailed("named in decided_by no one user who may decide")
    return Decider(named[0], "webhook")


def _member(answer: bytes, name: str) -> Any:
    """None for JSON that two programs might read differently."""
    try:
        value, flaw = read_json(answer, 32)
    except ValueError:
        return None
    return value.get(name) if isinstance(value, dict) and not flaw else None
