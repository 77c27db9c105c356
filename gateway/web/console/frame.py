"""What surrounds every page, and Jinja, set up so that whatever a template prints is text."""

import hashlib
import re
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from gateway.admin.calls import NOT_SENT_WARNING, queue_of
from gateway.admin.permissions import may_know_of
from gateway.admin.teams import mandates_of_team
from gateway.admin.wake_ups import states_in_charge
from gateway.app import App
from gateway.errors import Code
from gateway.gate.toolbox import Toolbox
from gateway.identity.agents import all_are_paused
from gateway.identity.teams import all_teams
from gateway.identity.users import User
from gateway.mandates.characters import visible
from gateway.mandates.signed import all_mandates, edited_profiles
from gateway.mandates.words import duration
from gateway.store.database import Transaction
from gateway.web.console.cards import LABELS, as_text

_MORE = "See Connectors", "/connectors"
_MOST_TROUBLES = 3
STATIC = Path(__file__).parent / "static"
_SPELLED_OUT = re.compile(r"(?:⟨U\+[0-9A-F]{4,6}⟩)+")


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value)
    return "" if value is None else value


def _marked(text: str, foreign: Collection[str] = ()) -> Markup:
    """For text that a person has to judge. Spelled-out characters are highlighted, and so are the
    `foreign` parts, which are other customers' details."""
    if foreign:
        longest_first = sorted(foreign, key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, longest_first))})", text)
        frames = cycle((Markup("{}"), Markup('<mark class="foreign">{}</mark>')))
        return Markup().join(next(frames).format(_marked(part)) for part in parts)
    return Markup(_SPELLED_OUT.sub(r"<mark>\g<0></mark>", str(escape(visible(text)))))


def _verbatim(text: str) -> Markup:
    """For the value of a form's field, which has to come back as it went."""
    return escape(text.encode(errors="replace").decode())


def _moment(seconds: float) -> Markup:
    """In UTC. The script rewrites it in the reader's time zone."""
    at = datetime.fromtimestamp(seconds, UTC)
    return Markup('<time datetime="{:%Y-%m-%dT%H:%M:%SZ}">{:%d %b %Y, %H:%M} UTC</time>').format(
        at, at
    )


def span(seconds: float) -> str:
    """Rounded, as people say it."""
    sizes = (s for s in (86_400, 3600, 60) if abs(seconds) >= 1.5 * s)
    size = next(sizes, 60)
    return duration(max(round(abs(seconds) / size), 1) * size)


@cache
def _static(name: str) -> str:
    """The address changes with the content, so that no browser keeps an old one."""
    return f"/static/{name}?v={hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:8]}"


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    "verbatim": _verbatim,
    "moment": _moment,
    "span": span,
    "marked": _marked,
    "as_text": as_text,
    "number": "{:,}".format,
}
TEMPLATES.globals |= {"static": _static, "LABELS": LABELS, "NOT_SENT_WARNING": NOT_SENT_WARNING}


class Banner(NamedTuple):
    tone: str
    title: str
    text: str
    link: tuple[str, str] | None = None
    """Its words and its path."""


class Frame(NamedTuple):
    waiting: int
    banners: list[Banner]
    sections: tuple[str, ...] = ()


def page_frame(app: App, toolbox: Toolbox, user: User) -> Frame:
    with app.database.view() as tx:
        banners = [*_for_everyone(tx, toolbox, user), *_for_owner(tx, user)]
        banners += _outages(tx, toolbox, user)
        banners += _for_leads(tx, user)
        banners += _wake_ups(tx, user)
        if user.admin:
            banners += _for_admins(tx, app, toolbox)
        return Frame(len(queue_of(tx, user).ids), banners, tuple(_sections(tx, user)))


def _sections(tx: Transaction, user: User) -> Iterator[str]:
    yield from ("approvals", "mandates", "activity")
    if user.admin or all_teams(tx).led_by(user):
        yield "agents"
    if user.admin or all_teams(tx).joined_by(user):
        yield "teams"
    if user.admin:
        yield from ("connectors", "users")


def _for_everyone(tx: Transaction, toolbox: Toolbox, user: User) -> Iterator[Banner]:
    if live := [
        id
        for id, listing in toolbox.listings.items()
        if listing.mode == "live" and may_know_of(tx, user, id)
    ]:
        text = f"What goes through the connector {', '.join(live)} reaches real people."
        yield Banner("live", "Live: mail is real.", text)
    if tx.held:
        text = "A backup was restored. Nothing is sent until an operator resumes them."
        yield Banner("bad", "Changes are held.", text)
    if all_are_paused(tx):
        text = "An admin has stopped them. What is approved waits until they are resumed."
        yield Banner("bad", "All agents are paused.", text)


def _outages(tx: Transaction, toolbox: Toolbox, user: User) -> Iterator[Banner]:
    """A mailbox's people learn of its outage, since the replies that they approve wait for it."""
    link = _MORE if user.admin else None
    for id, listing in toolbox.listings.items():
        if not may_know_of(tx, user, id):
            continue
        if listing.outages:
            text = f"{listing.effect} What was approved waits, and goes when it is back."
            yield Banner("warn", f"The server behind the connector {id} is down.", text, link)
        elif listing.needs_sign_in and user.admin:
            yield Banner("warn", f"Sign in to the connector {id}.", "Until then it is down.", link)
        elif not listing.up and (user.admin or listing.mode == "live"):
            yield Banner("warn", f"The connector {id} is down.", "Its calls fail.", link)


def _for_owner(tx: Transaction, user: User) -> Iterator[Banner]:
    if ending := [m for m in all_mandates(tx, owner=user) if m.about_to_expire(tx.now)]:
        first = min(ending, key=lambda mandate: mandate.grant.expires_at)
        title = f"Your mandate {first.name} expires in {span(first.grant.expires_at - tx.now)}."
        text = f"{len(ending)} of yours end soon." if ending[1:] else "Its calls are then refused."
        yield Banner("warn", title, text, ("Renew it", f"/mandates/{first.id}/renew"))


def _for_leads(tx: Transaction, user: User) -> Iterator[Banner]:
    for team in all_teams(tx).led_by(user):
        link = "Sign it again, or revoke it", f"/teams/{team.id}"
        halted = [m for m in mandates_of_team(tx, team) if m.status(tx.now) == "suspended"]
        if left := [m.name for m in halted if m.parties.owner in team.left]:
            title = f"Someone who has left {team.name} had signed {', '.join(left)}."
            yield Banner("warn", title, "What they signed is suspended.", link)
        if own := [m.name for m in halted if m.team == team and m.parties.owner not in team.left]:
            yield Banner(
                "warn", f"A mandate of {team.name} is suspended:", f"{', '.join(own)}.", link
            )


def _wake_ups(tx: Transaction, user: User) -> Iterator[Banner]:
    """Customers wait meanwhile, so it is on every page of those who can mend it."""
    troubles = [(s.agent, each) for s in states_in_charge(tx, user) for each in s.troubles]
    for agent, trouble in troubles[:_MOST_TROUBLES]:
        yield Banner("warn", trouble.what, "", ("See its wake-ups", f"/agents/{agent.id}#wake-ups"))
    if rest := len(troubles[_MOST_TROUBLES:]):
        yield Banner("warn", f"And {rest} more about wake-ups.", "", ("See Agents", "/agents"))


def _for_admins(tx: Transaction, app: App, toolbox: Toolbox) -> Iterator[Banner]:
    if app.catalog.problem:
        text = "The last good set stays in force."
        yield Banner("warn", "A profile or manifest is broken.", text, _MORE)
    if edited_profiles(tx, toolbox.catalog):
        text = "The signed version stays in force."
        yield Banner("warn", "A profile was edited after signing.", text, _MORE)
    tools = toolbox.tools.values()
    if drifted := [t.name for t in tools if t.withheld and t.withheld.code is Code.TOOL_CHANGED]:
        yield Banner("warn", "Withheld from agents:", f"{', '.join(drifted)}.", _MORE)
