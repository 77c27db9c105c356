"""Closed: what agents closed or handed over, and what people took. Each can be reopened."""

import asyncio
import math

from starlette.responses import Response

from gateway.admin.closings import REOPENED, REVIEWED_DAYS, put_away
from gateway.errors import Refusal
from gateway.store.database import Transaction
from gateway.web.console.approvals import SECONDS_IN_A_LIST
from gateway.web.console.cards import Card, card, with_answered_message
from gateway.web.console.pages import Pages, Visit

_PER_PAGE = 20

pages = Pages()


@pages.get("/closed")
async def closed(visit: Visit, error: Refusal | None = None) -> Response:
    toolbox, user, before = visit.app.toolbox, visit.user, _before(visit)

    def load(tx: Transaction) -> list[Card]:
        found = put_away(tx, toolbox, user, _PER_PAGE + 1, before)
        return [card(tx, toolbox, user, seen) for seen in found]

    found = await visit.read(load)
    fetching = (with_answered_message(visit.app, c, SECONDS_IN_A_LIST) for c in found[:_PER_PAGE])
    return await visit.render(
        "closed.html",
        cards=await asyncio.gather(*fetching),
        older=found[_PER_PAGE - 1].call.at if found[_PER_PAGE:] else None,
        days=REVIEWED_DAYS,
        error=error,
    )


@pages.post("/closed/{id}/reopen")
async def reopen(visit: Visit) -> Response:
    try:
        await visit.app.closings.reopen(visit.id, visit.user)
    except Refusal as refusal:
        return await closed(visit, refusal)
    return visit.redirect("/closed", REOPENED)


def _before(visit: Visit) -> float:
    try:
        moment = float(visit.query("before"))
    except ValueError:
        return math.inf
    return moment if math.isfinite(moment) else math.inf
