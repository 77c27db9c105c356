"""Activity: every call, and one call in full."""

import asyncio
import base64
import time
from contextlib import suppress
from dataclasses import replace
from datetime import date
from itertools import chain
from typing import Any
from urllib.parse import quote as url_quote
from urllib.parse import urlencode

from cryptography.exceptions import InvalidTag
from starlette.responses import Response, StreamingResponse

from gateway.admin.erasures import customer_address, may_erase
from gateway.admin.permissions import (
    activity_in_sight,
    call_in_sight,
    may_know_of,
    may_see_and_revoke,
)
from gateway.approvals.views import verdicts
from gateway.authority.keys import issuers
from gateway.authority.tickets import stored_ticket
from gateway.catalog.manifests import OWN_TOOLS
from gateway.errors import Code, Refusal, quote
from gateway.hap.tickets import verify_ticket
from gateway.identity.agents import Status, agent_by_id
from gateway.identity.users import all_users
from gateway.mandates.characters import folded
from gateway.store.calls import files, search
from gateway.store.calls.call import State
from gateway.store.calls.history import CallFilter, count_days, find_calls
from gateway.store.database import Transaction
from gateway.web.console import erasing
from gateway.web.console.cards import card, gist, letter
from gateway.web.console.pages import Pages, Visit

pages = Pages(erasing.pages)

_PER_PAGE = 50
_FILTERS = ("agent", "tool", "outcome", "from", "to", "customer")
_SEARCH_SECONDS = 3600
_OUTCOMES = [state for state in State if state is not State.NEW]


@pages.get("/activity")
async def activity(visit: Visit, error: Refusal | None = None) -> Response:
    database, tools, user = visit.app.database, visit.app.toolbox.tools, visit.user
    before, address, subject, searched_to = visit.query("before"), None, "", None

    def listed(tx: Transaction) -> list[dict[str, Any]]:
        nonlocal searched_to
        if address:
            found = search.calls_about(tx, address, wanted, before, _PER_PAGE + 1)
        elif words := folded(subject).split():
            found, searched_to = search.calls_with_subject(
                tx,
                lambda its: all(map(folded(its).__contains__, words)),
                wanted,
                before,
                _PER_PAGE + 1,
            )
        else:
            found = find_calls(tx, wanted, before, _PER_PAGE + 1)
        return [
            {
                "call": call,
                "agent": agent_by_id(tx, call.agent_id),
                "gist": gist(call.request.glimpse, tools.get(call.tool)),
            }
            for call in found
        ]

    wanted, agents = await database.read_async(lambda tx: activity_in_sight(tx, user))
    try:
        address, subject = _searched_for(visit)
        wanted = _narrowed(wanted, visit)
    except Refusal as refusal:
        error = refusal
    is_whole = not address or await asyncio.to_thread(search.make_searchable, database, 2)
    rows, days, can_erase = await asyncio.gather(
        database.read_async(listed),
        database.read_async(lambda tx: [] if address or subject else count_days(tx, wanted)),
        database.read_async(lambda tx: may_erase(tx, user)),
    )
    chosen = {name: visit.query(name) for name in _FILTERS if visit.query(name)}
    if not (address or subject):
        chosen.pop("customer", None)
    known = await database.read_async(
        lambda tx: [name for name, tool in tools.items() if may_know_of(tx, user, tool.connector)]
    )
    tool_names = {*known, *OWN_TOOLS, *filter(None, [wanted.tool])}
    more = len(rows) > _PER_PAGE
    return await visit.render(
        "activity.html",
        error=error,
        rows=rows[:_PER_PAGE],
        days=days,
        address=address or visit.field("address"),
        subject=subject or visit.field("subject"),
        searched_to=searched_to and urlencode(chosen | {"before": searched_to}),
        searched=search.SUBJECTS_AT_ONCE,
        is_whole=is_whole,
        can_erase=can_erase,
        chosen=chosen,
        agent_options=[
            (a.id, f"{a.name} (revoked)" if a.status is Status.REVOKED else a.name) for a in agents
        ],
        tool_options=[(name, name) for name in sorted(tool_names)],
        outcome_options=[(state, state.capitalize()) for state in _OUTCOMES],
        newest=urlencode(chosen),
        older=more and urlencode(chosen | {"before": rows[_PER_PAGE - 1]["call"].id}),
    )


@pages.post("/activity")
async def find_customer(visit: Visit) -> Response:
    """The search is posted, and comes back encrypted, so that no log or history holds it."""
    chosen = {name: visit.field(name) for name in _FILTERS if name != "customer"}
    typed, subject = visit.field("address").strip(), visit.field("subject").strip()[:200]
    if typed and subject:
        message = "Search by an address or by a subject. Empty one of the two."
        return await activity(visit, Refusal(Code.INVALID_INPUT, message, "subject"))
    if typed or subject:
        try:
            kept = [time.time() + _SEARCH_SECONDS, typed and customer_address(typed), subject]
        except Refusal as refusal:
            return await activity(visit, refusal)
        sealed = visit.app.database.vault.encrypt(kept, f"search {visit.user.id}")
        chosen["customer"] = base64.urlsafe_b64encode(sealed).decode().rstrip("=")
    return visit.redirect(f"/activity?{urlencode({k: v for k, v in chosen.items() if v})}")


def _searched_for(visit: Visit) -> tuple[str | None, str]:
    """An address, or else words of a subject."""
    if not (text := visit.query("customer")):
        return None, ""
    with suppress(InvalidTag, ValueError):
        sealed = base64.urlsafe_b64decode(text + "==")
        until, address, subject = visit.app.database.vault.decrypt(
            sealed, f"search {visit.user.id}"
        )
        if until > time.time():
            return address or None, subject
    message = "That search has ended, so these calls are every customer's. Enter the address again."
    raise Refusal(Code.INVALID_INPUT, message, "address")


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
        zone=visit.zone,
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
            "may_open_mandate": (mandate := shown.seen.mandate)
            and may_see_and_revoke(user, mandate),
            "signer": mandate and all_users(tx)[mandate.parties.owner],
            "verdicts": verdicts(tx, call.id),
            "ticket": ticket,
            "ticket_flaw": flaw,
        }

    way_back = f"{visit.came_from('/activity') or '/activity'}#call-{visit.id}"
    return await visit.render("call.html", way_back=way_back, **await visit.read(load))


@pages.get("/activity/{id}/download")
async def download(visit: Visit) -> Response:
    """A stranger may have made the file, so a browser must never show it as a page of ours."""
    seen = await visit.read(lambda tx: call_in_sight(tx, visit.user, visit.id))
    wanted = visit.query("file")
    if (
        file := next((each for each in seen.call.request.files if each.id == wanted), None)
    ) is None:
        message = "The call has no such file, or no longer has it. Open the call again."
        raise Refusal(Code.NOT_FOUND, message, "file")
    parts = files.parts_of(visit.app.database, file)
    first = await asyncio.to_thread(next, parts)  # so that one which is gone gets a page
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{url_quote(file.filename, safe='')}",
        "Content-Length": str(file.size),
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return StreamingResponse(chain([first], parts), 200, headers, "application/octet-stream")
