"""Activity: every call, and one call in full."""

import asyncio
from dataclasses import replace
from datetime import date
from typing import Any
from urllib.parse import urlencode

from starlette.responses import Response

from gateway.admin.permissions import activity_in_sight, call_in_sight
from gateway.approvals.views import verdicts
from gateway.authority.keys import issuers
from gateway.authority.tickets import stored_ticket
from gateway.catalog.manifests import OWN_TOOLS
from gateway.errors import Code, Refusal, quote
from gateway.hap.tickets import verify_ticket
from gateway.identity.agents import Status, agent_by_id
from gateway.store.calls.call import State
from gateway.store.calls.history import CallFilter, count_days, find_calls
from gateway.store.database import Transaction
from gateway.web.console.cards import card, gist, letter
from gateway.web.console.pages import Pages, Visit

pages = Pages()

_PER_PAGE = 50
_FILTERS = ("agent", "tool", "outcome", "from", "to")
_OUTCOMES = [state for state in State if state is not State.NEW]


@pages.get("/activity")
async def activity(visit: Visit) -> Response:
    database, tools, user = visit.app.database, visit.app.toolbox.tools, visit.user

    def listed(tx: Transaction) -> list[dict[str, Any]]:
        return [
            {
                "call": call,
                "agent": agent_by_id(tx, call.agent_id),
                "gist": gist(call.request.glimpse, tools.get(call.tool)),
            }
            for call in find_calls(tx, wanted, visit.query("before"), _PER_PAGE + 1)
        ]

    (wanted, agents), error = (
        await database.read_async(lambda tx: activity_in_sight(tx, user)),
        None,
    )
    try:
        wanted = _narrowed(wanted, visit)
    except Refusal as refusal:
        error = refusal
    rows, days = await asyncio.gather(
        database.read_async(listed), database.read_async(lambda tx: count_days(tx, wanted))
    )
    chosen = {name: visit.query(name) for name in _FILTERS if visit.query(name)}
    tool_names = {*tools, *OWN_TOOLS, *filter(None, [wanted.tool])}
    more = len(rows) > _PER_PAGE
    return await visit.render(
        "activity.html",
        error=error,
        rows=rows[:_PER_PAGE],
        days=days,
        chosen=chosen,
        agent_options=[
            (a.id, f"{a.name} (revoked)" if a.status is Status.REVOKED else a.name) for a in agents
        ],
        tool_options=[(name, name) for name in sorted(tool_names)],
        outcome_options=[(state, state.capitalize()) for state in _OUTCOMES],
        newest=urlencode(chosen),
        older=more and urlencode(chosen | {"before": rows[_PER_PAGE - 1]["call"].id}),
    )


def _narrowed(wanted: CallFilter, visit: Visit) -> CallFilter:
    outcome = visit.query("outcome").lower()
    if outcome and outcome not in _OUTCOMES:
        message = f"{quote(outcome)} is no outcome. Choose one from the list."
        raise Refusal(Code.INVALID_INPUT, message, "outcome")
    first, last = _date(visit, "from"), _date(visit, "to")
    if first and last and first > last:
        raise Refusal(Code.INVALID_INPUT, "From is later than To. Swap them.", "from")
    return replace(
        wanted,
        agent_id=visit.query("agent") or None,
        tool=visit.query("tool") or None,
        state=State(outcome) if outcome else None,
        first=first,
        last=last,
    )


def _date(visit: Visit, name: str) -> date | None:
    if not (text := visit.query(name)):
        return None
    try:
        if (day := date.fromisoformat(text)).year >= 1970:
            return day
    except ValueError:
        pass
    message = f"{quote(text)} is no date from 1970 on. Write it as year-month-day."
    raise Refusal(Code.INVALID_INPUT, message, name)


@pages.get("/activity/{id}")
async def one(visit: Visit) -> Response:
    toolbox, user = visit.app.toolbox, visit.user

    def load(tx: Transaction) -> dict[str, Any]:
        shown = card(tx, toolbox, user, call_in_sight(tx, user, visit.id))
        call, flaw = shown.call, None
        ticket = stored_ticket(tx, call.ticket_id) if call.ticket_id else None
        try:
            if ticket:
                verify_ticket(ticket, issuers(tx))
        except Refusal as refusal:
            flaw = refusal.message
        original = call.request.original
        return {
            "card": shown,
            "original": letter(original, shown.tool) if call.request.edited and original else None,
            "verdicts": verdicts(tx, call.id),
            "ticket": ticket,
            "ticket_flaw": flaw,
        }

    return await visit.render("call.html", **await visit.read(load))
