"""Approvals: proposals, calls with an unknown outcome, what has not gone, and bounces."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from starlette.datastructures import FormData
from starlette.responses import JSONResponse, Response

from gateway.admin.calls import LAPSED_DAYS, lapsed_for, next_step, objection_to_a_yes, queue_of
from gateway.admin.closings import note_undelivered, undelivered
from gateway.admin.permissions import call_in_sight
from gateway.approvals import decisions
from gateway.approvals.decisions import Decider
from gateway.approvals.views import CallView, view_call
from gateway.catalog.manifests import ATTACHMENTS
from gateway.errors import Code, Refusal
from gateway.store.calls import records
from gateway.store.calls.call import State
from gateway.store.database import Transaction
from gateway.web.console.cards import Card, card, why_not_gone, with_thread
from gateway.web.console.edit_form import Box, box_at_fault, boxes, edited
from gateway.web.console.pages import Keeping, Pages, Visit
from gateway.web.console.wording import about_an_edit, in_plain_words

__all__ = ["Box", "boxes", "edited", "pages"]

# A slow mailbox must not hold up the list. A call's own page waits for longer.
SECONDS_IN_A_LIST, SECONDS_ALONE = 2, 15
_PER_PAGE, _ROWS_PER_PAGE = 10, 50
_MOST_COUNTED = 1000

pages = Pages()


@pages.get("/approvals")
async def approvals(visit: Visit) -> Response:
    toolbox, user = visit.app.toolbox, visit.user

    def load(tx: Transaction) -> tuple[list[Card], dict[str, Any]]:
        queue, lapsed = queue_of(tx, user), lapsed_for(tx, user, _MOST_COUNTED)
        last_page = max(len(queue.ids) - 1, 0) // _PER_PAGE * _PER_PAGE
        skip = asked if (asked := _number(visit.query("skip"))) < len(queue.ids) else last_page
        return _cards(tx, visit, queue.ids[skip : skip + _PER_PAGE]), {
            "queue": queue,
            "skip": skip,
            "of_teams": _cards(tx, visit, queue.of_teams[:_PER_PAGE]),
            "unsent": _cards(tx, visit, queue.unsent[:_ROWS_PER_PAGE]),
            "lapsed": _cards(tx, visit, lapsed[:_PER_PAGE]),
            "lapsed_count": len(lapsed),
            "returned": [
                card(tx, toolbox, user, seen) for seen in undelivered(tx, user, _PER_PAGE)
            ],
        }

    cards, rest = await visit.read(load)
    return await visit.render(
        "approvals.html",
        cards=await asyncio.gather(
            *(with_thread(visit.app, each, SECONDS_IN_A_LIST) for each in cards)
        ),
        per_page=_PER_PAGE,
        place=_number(visit.query("place")),
        lapsed_days=LAPSED_DAYS,
        **rest,
    )


@pages.get("/never-sent")
async def never_sent(visit: Visit) -> Response:
    skip = _number(visit.query("skip"))

    def load(tx: Transaction) -> dict[str, Any]:
        ids = lapsed_for(tx, visit.user, skip + _ROWS_PER_PAGE + 1)[skip:]
        return {"lapsed": _cards(tx, visit, ids[:_ROWS_PER_PAGE]), "more": ids[_ROWS_PER_PAGE:]}

    shown: dict[str, Any] = {"skip": skip, "per_page": _ROWS_PER_PAGE, "lapsed_days": LAPSED_DAYS}
    return await visit.render("never_sent.html", **await visit.read(load), **shown)


@pages.get("/waiting", "anyone")
async def waiting(visit: Visit) -> Response:
    """For the script, which has no use for a redirect to the sign-in page.

    `stamp` changes when an open page may have become untrue. `fates` says what became of those of
    the calls in `shown` that no longer wait for the user.
    """
    if visit.session is None:
        return JSONResponse({"message": "Sign in."}, 401)
    toolbox, user = visit.app.toolbox, visit.user

    def load(tx: Transaction) -> dict[str, Any]:
        queue, fates = queue_of(tx, user), {}
        for id in set(visit.query("shown").split()[:_ROWS_PER_PAGE]) - {*queue.ids}:
            with suppress(Refusal):
                gone = card(tx, toolbox, user, call_in_sight(tx, user, id))
                fates[id] = gone.fate or f"It now waits for {gone.seen.waits_for}."
        theirs = {*queue.ids, *queue.unsent, *queue.of_teams}
        rows = (row for row in records.summaries(tx) if row.id in theirs)
        states = [(row.id, row.state, row.proposed_at, row.expires_at) for row in rows]
        outages = [id for id, listing in toolbox.listings.items() if not listing.healthy]
        stamp = tx.vault.digest(str([states, outages, queue.for_others, tx.epoch, tx.held]))
        return {"ids": queue.ids, "stamp": stamp, "fates": fates}

    return JSONResponse(await visit.read(load))


def _reason(visit: Visit) -> Keeping:
    return Keeping(f"/approvals/{visit.id}", f"reject {visit.id}", visit.id)


def _version(visit: Visit) -> Keeping:
    return Keeping(f"/approvals/{visit.id}/edit", f"edit {visit.id}", visit.id)


@pages.get("/approvals/{id}")
async def one(visit: Visit, error: Refusal | None = None) -> Response:
    shown = await with_thread(visit.app, await _card(visit), SECONDS_ALONE)
    typed = visit.form or await visit.typed(_reason(visit)) or FormData()
    return await visit.render(
        "approval.html",
        card=shown,
        error=error and Refusal(error.code, in_plain_words(error.message, shown.profile)),
        reason=str(typed.get("reason", "")),
        way_back=await _way_back(visit),
    )


@pages.get("/approvals/{id}/edit")
async def edit(visit: Visit, error: Refusal | None = None) -> Response:
    shown = await with_thread(visit.app, await _card(visit), SECONDS_ALONE)
    kept = None if error else await visit.typed(_version(visit))
    if not (error or kept or (shown.waits and shown.mine)):
        return visit.redirect(f"/approvals/{shown.call.id}")
    fields = boxes(shown.call.request.arguments or {}, shown.tool)
    posted = kept or visit.form
    typed = {name: str(posted[name]).replace("\r\n", "\n") for name in fields if name in posted}
    return await visit.render(
        "edit.html",
        card=shown,
        boxes=fields,
        typed=typed,
        left_out=posted.getlist("leave_out"),
        is_restored=bool(kept),
        has_changed=posted.get("version") not in (None, shown.call.request.version),
        error=error and Refusal(error.code, about_an_edit(error, shown.profile)),
        at_fault=error and box_at_fault(error, fields, typed, shown.profile),
        way_back=await _way_back(visit),
    )


@pages.post("/approvals/{id}/approve")
async def approve(visit: Visit) -> Response:
    await _card(visit)
    try:
        return await _approve(visit, None)
    except Refusal as refusal:
        return await one(visit, refusal)


@pages.post("/approvals/{id}/edit", keeps=_version)
async def approve_edited(visit: Visit) -> Response:
    shown = await _card(visit)
    if visit.field("start_again"):
        await visit.forget_typed(_version(visit))
        return visit.redirect(_version(visit).path)
    typed = {name: visit.field(name) for name in visit.form}
    before, depth = shown.call.request.arguments or {}, visit.app.settings.max_json_depth
    try:
        after = edited(before, shown.tool, typed, depth)
        if unwanted := visit.form.getlist("leave_out"):
            kept = (file for file in shown.call.request.files if file.id not in unwanted)
            after[ATTACHMENTS] = [file.reference._asdict() for file in kept]
        response = await _approve(visit, after)
    except Refusal as refusal:
        asks_again = refusal.code in (Code.OTHER_CUSTOMER, Code.PROPOSAL_REQUIRED)
        if not (asks_again and refusal.field == "version"):  # which would mean that it is saved
            await visit.keep_typed(_version(visit))
            return await edit(visit, refusal)
        response = await one(visit, refusal)
    await visit.forget_typed(_version(visit))
    return response


async def _approve(visit: Visit, arguments: dict[str, object] | None) -> Response:
    toolbox, knows = visit.app.toolbox, bool(visit.field("other_answer_seen"))
    way_back = await _way_back(visit)

    def objection(tx: Transaction, waits: CallView) -> Refusal | None:
        return objection_to_a_yes(tx, toolbox, waits, knows_of_other_answer=knows)

    seen = await visit.app.approvals.approve(
        visit.id,
        _by(visit),
        version=visit.field("version"),
        arguments=arguments,
        proposed_at=_round(visit),
        replies_seen=visit.field("replies_seen").split(),
        objection=objection,
    )
    shown, held_up = await visit.read(
        lambda tx: (
            card(tx, toolbox, visit.user, seen),
            why_not_gone(tx, seen, toolbox.tools.get(seen.call.tool)),
        )
    )
    if seen.call.state is State.PENDING:
        notice = f"Your yes is recorded. It still waits for {seen.waits_for}."
        return visit.redirect(way_back, notice, detail=shown.gist)
    when = held_up or "Until it has gone, this page lists it as approved and not gone."
    notice = f"Approved: {shown.gist or seen.call.tool}. {when}"
    return visit.redirect(way_back, notice, "warn" if held_up else "good")


@pages.post("/approvals/{id}/reject", keeps=_reason)
async def reject(visit: Visit) -> Response:
    shown, leave = await _card(visit), bool(visit.field("leave"))
    way_back = await _way_back(visit)
    said = visit.field("reason"), visit.field("version"), _round(visit)
    try:
        await visit.write(lambda tx: decisions.reject(tx, visit.id, _by(visit), *said, leave=leave))
    except Refusal as refusal:
        return await one(visit, refusal)
    await visit.forget_typed(_reason(visit))
    yours = " The message is yours now: no agent answers it by itself." if leave else ""
    return visit.redirect(way_back, f"Rejected. Nothing was sent.{yours}", detail=shown.gist)


@pages.post("/approvals/{id}/reopen")
async def reopen(visit: Visit) -> Response:
    await _card(visit)
    try:
        seen = await visit.app.approvals.reopen(visit.id, _by(visit))
    except Refusal as refusal:
        return await one(visit, refusal)
    return visit.redirect(f"/approvals/{seen.call.id}", "Reopened. It waits for a decision again.")


@pages.post("/approvals/{id}/note")
async def note(visit: Visit) -> Response:
    await visit.write(lambda tx: note_undelivered(tx, visit.id, visit.user))
    return visit.redirect("/approvals", "Noted. Activity keeps the record.")


@pages.post("/approvals/{id}/settle")
async def settle(visit: Visit) -> Response:
    await _card(visit)
    if (said := visit.field("outcome")) not in ("sent", "not_sent"):
        raise Refusal(Code.INVALID_INPUT, "Say whether it went through or not.", "outcome")
    way_back = await _way_back(visit)
    try:
        seen = await visit.app.settlements.settle(
            visit.id, _by(visit), sent=said == "sent", ticket_id=visit.field("ticket_id")
        )
    except Refusal as refusal:
        return await one(visit, refusal)
    outcome = "it went through" if said == "sent" else "it did not go through"
    return visit.redirect(way_back, f"Settled: {outcome}. {next_step(seen)}".strip())


async def _card(visit: Visit) -> Card:
    """Refuses a call that is out of the user's sight."""
    toolbox, user = visit.app.toolbox, visit.user
    return await visit.read(lambda tx: card(tx, toolbox, user, call_in_sight(tx, user, visit.id)))


def _round(visit: Visit) -> float:
    """When the proposal that was shown had been put before a person. No proposal matches 0."""
    try:
        return float(visit.field("proposed_at"))
    except ValueError:
        return 0


def _by(visit: Visit) -> Decider:
    return Decider(visit.user, "console")


def _cards(tx: Transaction, visit: Visit, ids: Sequence[str]) -> list[Card]:
    return [card(tx, visit.app.toolbox, visit.user, view_call(tx, id, text=False)) for id in ids]


def _number(text: str) -> int:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 9 else 0


async def _way_back(visit: Visit) -> str:
    """To where the proposal stands in the queue. The next one stands there once it is decided."""
    ids = await visit.read(lambda tx: queue_of(tx, visit.user).ids)
    place = ids.index(visit.id) if visit.id in ids else 0
    return (
        f"/approvals?skip={place // _PER_PAGE * _PER_PAGE}&place={place}#place"
        if place
        else "/approvals"
    )
