"""Approvals: proposals, calls with an unknown outcome, proposals that lapsed, and bounces."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from starlette.responses import JSONResponse, Response

from gateway.admin.calls import LAPSED_DAYS, lapsed_for, next_step, queue_of
from gateway.admin.closings import note_undelivered, undelivered
from gateway.admin.permissions import call_in_sight
from gateway.approvals import decisions
from gateway.approvals.decisions import Decider
from gateway.approvals.views import view_call
from gateway.catalog.manifests import ATTACHMENTS
from gateway.errors import Code, Refusal
from gateway.gate.strict_json import read_json
from gateway.hap.canonical import Json
from gateway.identity.agents import Status
from gateway.mandates.characters import hidden_in, visible
from gateway.policy.tools import Tool
from gateway.store.calls.call import State
from gateway.store.database import Transaction
from gateway.web.console.cards import LABELS, TEXTS, Card, as_text, card, with_thread
from gateway.web.console.pages import Pages, Visit

# A slow mailbox must not hold up the list. A call's own page waits for longer.
SECONDS_IN_A_LIST, SECONDS_ALONE = 2, 15
_PER_PAGE = 10

pages = Pages()


@pages.get("/approvals")
async def approvals(visit: Visit) -> Response:
    toolbox, user = visit.app.toolbox, visit.user

    def load(tx: Transaction) -> tuple[list[Card], dict[str, Any]]:
        def cards(ids: Sequence[str]) -> list[Card]:
            return [card(tx, toolbox, user, view_call(tx, id, text=False)) for id in ids]

        queue = queue_of(tx, user)
        asked = visit.query("skip")
        skip = int(asked) if asked.isdecimal() and len(asked) < 9 else 0
        skip = skip if skip < len(queue.ids) else 0
        lapsed = cards(lapsed_for(tx, user, _PER_PAGE))
        return cards(queue.ids[skip : skip + _PER_PAGE]), {
            "queue": queue,
            "skip": skip,
            "of_teams": cards(queue.of_teams[:_PER_PAGE]),
            "lapsed": [each for each in lapsed if each.may_reopen],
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
        lapsed_days=LAPSED_DAYS,
        **rest,
    )


@pages.get("/waiting", "anyone")
async def waiting(visit: Visit) -> Response:
    """For the script, which has no use for a redirect to the sign-in page."""
    if visit.session is None:
        return JSONResponse({"message": "Sign in."}, 401)
    queue = await visit.read(lambda tx: queue_of(tx, visit.user))
    return JSONResponse({"ids": queue.ids})


@pages.get("/approvals/{id}")
async def one(visit: Visit, error: Refusal | None = None) -> Response:
    shown = await with_thread(visit.app, await _card(visit), SECONDS_ALONE)
    return await visit.render("approval.html", card=shown, error=error)


@pages.get("/approvals/{id}/edit")
async def edit(visit: Visit, error: Refusal | None = None) -> Response:
    shown = await with_thread(visit.app, await _card(visit), SECONDS_ALONE)
    if error is None and not (shown.waits and shown.mine):
        return visit.redirect(f"/approvals/{shown.call.id}")
    fields = boxes(shown.call.request.arguments or {}, shown.tool)
    return await visit.render("edit.html", card=shown, boxes=fields, error=error)


@pages.post("/approvals/{id}/approve")
async def approve(visit: Visit) -> Response:
    await _card(visit)
    try:
        return await _approve(visit, None)
    except Refusal as refusal:
        return await one(visit, refusal)


@pages.post("/approvals/{id}/edit")
async def approve_edited(visit: Visit) -> Response:
    shown = await _card(visit)
    typed = {name: visit.field(name) for name in visit.form}
    before, depth = shown.call.request.arguments or {}, visit.app.settings.max_json_depth
    try:
        after = edited(before, shown.tool, typed, depth)
        if unwanted := visit.form.getlist("leave_out"):
            kept = (file for file in shown.call.request.files if file.id not in unwanted)
            after[ATTACHMENTS] = [file.reference._asdict() for file in kept]
        return await _approve(visit, after)
    except Refusal as refusal:
        asks_again = refusal.code in (Code.OTHER_CUSTOMER, Code.PROPOSAL_REQUIRED)
        is_saved = asks_again and refusal.field == "version"
        return await (one if is_saved else edit)(visit, refusal)


async def _approve(visit: Visit, arguments: dict[str, object] | None) -> Response:
    seen = await visit.app.approvals.approve(
        visit.id,
        _by(visit),
        version=visit.field("version"),
        arguments=arguments,
        proposed_at=_round(visit),
        replies_seen=visit.field("replies_seen").split(),
    )
    if seen.call.state is State.PENDING:
        return visit.redirect(
            "/approvals", f"Your yes is recorded. It still waits for {seen.waits_for}."
        )
    listing = visit.app.connectors.listings.get(seen.call.connector or "")
    if seen.agent.status is Status.PAUSED:
        when = f"It is sent when {seen.agent.name} is resumed."
    elif listing and not listing.healthy:
        when = "It has not gone yet, since its connector is down. It goes when that is back."
    else:
        when = "Activity shows when it has gone through."
    return visit.redirect("/approvals", f"Approved. {when}")


@pages.post("/approvals/{id}/reject")
async def reject(visit: Visit) -> Response:
    await _card(visit)
    reason, version, leave = (
        visit.field("reason"),
        visit.field("version"),
        bool(visit.field("leave")),
    )
    try:
        await visit.write(
            lambda tx: decisions.reject(
                tx, visit.id, _by(visit), reason, version, _round(visit), leave=leave
            )
        )
    except Refusal as refusal:
        return await one(visit, refusal)
    yours = " The message is yours now: no agent answers it by itself." if leave else ""
    return visit.redirect("/approvals", f"Rejected. Nothing was sent.{yours}")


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
    try:
        seen = await visit.app.settlements.settle(
            visit.id, _by(visit), sent=said == "sent", ticket_id=visit.field("ticket_id")
        )
    except Refusal as refusal:
        return await one(visit, refusal)
    outcome = "it went through" if said == "sent" else "it did not go through"
    return visit.redirect("/approvals", f"Settled: {outcome}. {next_step(seen)}".strip())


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


class Box(NamedTuple):
    argument: str
    label: str
    shape: Literal["line", "text", "addresses", "json"]
    text: str
    """With hidden characters spelled out, so that a person can see and delete them."""


def boxes(arguments: Json, tool: Tool | None) -> dict[str, Box]:
    """By the field's name. What the agent left out is offered too, where it is text."""
    declared = tool.schema.get("properties", {}) if tool else {}
    addressed = tool.address_arguments if tool else ()
    found = {}
    for name in dict.fromkeys([*declared, *arguments]):
        if name == ATTACHMENTS and tool and tool.rule.attaches:
            continue  # the page has a box to tick for each file
        schema = declared.get(name)
        blank: Any = "" if isinstance(schema, dict) and schema.get("type") == "string" else None
        value = arguments.get(name, [] if name in addressed and blank is None else blank)
        label = LABELS.get(name, name) if addressed else name
        if isinstance(value, str):
            long = name in TEXTS or len(value) > 120 or "\n" in value
            box = Box(name, label, "text" if long else "line", value)
        elif name in addressed and isinstance(value, list) and set(map(type, value)) <= {str}:
            box = Box(name, label, "addresses", "\n".join(value))
        elif name in arguments:
            box = Box(name, label, "json", as_text(value))
        else:
            continue
        found[f"argument.{name}"] = box._replace(text=visible(box.text))
    return found


def edited(arguments: Json, tool: Tool | None, typed: Mapping[str, str], depth: int) -> Json:
    result = dict(arguments)
    required = tool.schema.get("required", ()) if tool else ()
    for field, box in boxes(arguments, tool).items():
        text = typed.get(field, box.text)
        if text == box.text:
            continue
        if not text.strip() and box.argument not in required:
            result.pop(box.argument, None)
            continue
        for character in hidden_in(as_text(arguments.get(box.argument, ""))):
            text = text.replace(visible(character), character)
        result[box.argument] = _value(box, text, depth)
    return result


def _value(box: Box, text: str, depth: int) -> Any:
    if box.shape == "addresses":
        return [line.strip() for line in text.split("\n") if line.strip()]
    if box.shape != "json":
        return text
    try:
        value, flaw = read_json(text, depth)
    except ValueError as error:
        value, flaw = None, f"{error}. Correct it."
    if flaw:
        message = f"{box.argument} is not usable JSON: {flaw}"
        raise Refusal(Code.INVALID_ARGUMENTS, message, box.argument)
    return value
