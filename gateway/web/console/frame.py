"""What surrounds every page: its navigation, and the banners."""

from collections.abc import Iterator
from typing import NamedTuple

from gateway.admin.calls import queue_of
from gateway.admin.permissions import may_know_of
from gateway.admin.teams import mandates_of_team
from gateway.admin.wake_ups import states_in_charge
from gateway.app import App
from gateway.errors import Code
from gateway.gate.toolbox import Toolbox
from gateway.identity.agents import all_are_paused
from gateway.identity.teams import all_teams
from gateway.identity.users import User
from gateway.mandates.signed import (
    all_mandates,
    connectors_at_stake,
    edited_profiles,
    revoked_agents,
    undecidable_above_a_cap,
)
from gateway.store.database import Transaction
from gateway.web.console.templating import STATIC, TEMPLATES, span

__all__ = ["STATIC", "TEMPLATES", "Banner", "Frame", "page_frame", "span"]

_MORE = "See Connectors", "/connectors"
_MOST_TROUBLES = 3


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
        text = f"What goes through {' or '.join(live)} reaches real people."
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
        elif not listing.up and (user.admin or listing.mode == "live" or _works_at(tx, user, id)):
            text = "Its calls fail. What was approved waits, and goes when it is back."
            yield Banner("warn", f"The connector {id} is down.", text, link)


def _works_at(tx: Transaction, user: User, connector: str) -> bool:
    theirs = (each for each in all_mandates(tx) if user.id in each.parties.users)
    return any(connector in connectors_at_stake(tx, mandate.terms) for mandate in theirs)


def _for_owner(tx: Transaction, user: User) -> Iterator[Banner]:
    own = all_mandates(tx, owner=user)
    in_use = (m for m in own if len(revoked_agents(tx, m)) < len(m.parties.agents))
    if expired := [m for m in in_use if m.status(tx.now) == "expired"]:
        title, at = f"Your mandate {expired[0].name} has expired.", f"/mandates/{expired[0].id}"
        text = f"So have {len(expired) - 1} more." if expired[1:] else "Its calls are refused."
        yield Banner(
            "bad", title, f"{text} If that is meant, revoke it.", ("Renew it", f"{at}/renew")
        )
    for mandate in own:
        if mandate.status(tx.now) == "active" and (gone := undecidable_above_a_cap(tx, mandate)):
            title = f"No one can decide above the cap of your mandate {mandate.name}."
            text = f"It needs {' and '.join(gone)}, who can no longer, so such mail waits in vain."
            yield Banner("warn", title, text, ("Name someone", f"/mandates/{mandate.id}/replace"))
    if ending := [m for m in own if m.about_to_expire(tx.now)]:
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
