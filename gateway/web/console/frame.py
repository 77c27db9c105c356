"""What surrounds every page: how much waits, and what nobody should miss."""

from collections.abc import Iterator
from typing import NamedTuple

from gateway.admin.calls import queue_of
from gateway.app import App
from gateway.errors import Code
from gateway.gate.toolbox import Toolbox
from gateway.identity.users import User
from gateway.mandates.signed import all_mandates, edited_profiles
from gateway.store.database import Transaction
from gateway.web.console.templating import span


class Banner(NamedTuple):
    tone: str
    title: str
    text: str
    link: tuple[str, str] | None = None
    """Its words and its path."""


_MORE = "See Connectors", "/connectors"


class Frame(NamedTuple):
    waiting: int
    banners: list[Banner]


def page_frame(app: App, toolbox: Toolbox, user: User) -> Frame:
    with app.database.view() as tx:
        banners = [*_for_everyone(tx, toolbox), *_for_owner(tx, user)]
        if user.admin:
            banners += _for_admins(tx, app, toolbox)
        return Frame(len(queue_of(tx, user).ids), banners)


def _for_everyone(tx: Transaction, toolbox: Toolbox) -> Iterator[Banner]:
    if live := [id for id, listing in toolbox.listings.items() if listing.mode == "live"]:
        text = f"What goes through the connector {', '.join(live)} reaches real people."
        yield Banner("live", "Live: mail is real.", text)
    if tx.held:
        text = "A backup was restored. Nothing is sent until an operator resumes them."
        yield Banner("bad", "Changes are held.", text)


def _for_owner(tx: Transaction, user: User) -> Iterator[Banner]:
    if ending := [m for m in all_mandates(tx, owner=user) if m.about_to_expire(tx.now)]:
        first = min(ending, key=lambda mandate: mandate.grant.expires_at)
        title = f"Your mandate {first.name} expires in {span(first.grant.expires_at - tx.now)}."
        text = f"{len(ending)} of yours end soon." if ending[1:] else "Its calls are then refused."
        yield Banner("warn", title, text, ("Renew it", f"/mandates/{first.id}/renew"))


def _for_admins(tx: Transaction, app: App, toolbox: Toolbox) -> Iterator[Banner]:
    if app.catalog.problem:
        text = "The last good set stays in force."
        yield Banner("warn", "A profile or manifest is broken.", text, _MORE)
    if edited_profiles(tx, toolbox.catalog):
        text = "The signed version stays in force."
        yield Banner("warn", "A profile was edited after signing.", text, _MORE)
    for id, listing in toolbox.listings.items():
        if listing.needs_sign_in:
            yield Banner("warn", f"Sign in to the connector {id}.", "Until then it is down.", _MORE)
        elif not listing.up:
            yield Banner("warn", f"The connector {id} is down.", "Its calls fail.", _MORE)
    tools = toolbox.tools.values()
    if drifted := [t.name for t in tools if t.withheld and t.withheld.code is Code.TOOL_CHANGED]:
        yield Banner("warn", "Withheld from agents:", f"{', '.join(drifted)}.", _MORE)
