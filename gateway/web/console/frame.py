"""What surrounds every page: how much waits, and what nobody should miss."""

from collections.abc import Iterator
from typing import NamedTuple

from gateway.authority.grants import signed_profile
from gateway.gate.gate import Gate
from gateway.gate.tools import Toolbox
from gateway.hap.errors import Code
from gateway.identity.users import User
from gateway.store.transactions import Transaction
from gateway.web.console.queues import queue_of


class Banner(NamedTuple):
    tone: str
    title: str
    text: str
    explained: bool = False
    """Whether the Connectors page says more."""


class Frame(NamedTuple):
    waiting: int
    banners: list[Banner]


def frame(gate: Gate, toolbox: Toolbox, user: User) -> Frame:
    with gate.database.view() as tx:
        banners = [*_for_everyone(tx, toolbox)]
        if user.admin:
            banners += _for_admins(tx, gate, toolbox)
        return Frame(len(queue_of(tx, user).ids), banners)


def edited_profiles(tx: Transaction, toolbox: Toolbox) -> list[str]:
    """Those whose file is no longer what mandates were signed under."""
    return [
        profile.id
        for profile in toolbox.catalog.profiles.values()
        if (signed := signed_profile(tx, profile.id)) and signed.hash != profile.hash
    ]


def _for_everyone(tx: Transaction, toolbox: Toolbox) -> Iterator[Banner]:
    if live := [id for id, listing in toolbox.listings.items() if listing.mode == "live"]:
        text = f"What goes through the connector {', '.join(live)} reaches real people."
        yield Banner("live", "Live: mail is real.", text)
    if tx.held:
        text = "A backup was restored. Nothing is sent until an operator resumes."
        yield Banner("bad", "Changes are held.", text)


def _for_admins(tx: Transaction, gate: Gate, toolbox: Toolbox) -> Iterator[Banner]:
    if gate.catalog.problem:
        text = "The last good set stays in force."
        yield Banner("warn", "A profile or manifest is broken.", text, True)
    if edited := edited_profiles(tx, toolbox):
        yield Banner("warn", "A profile was edited after signing:", f"{', '.join(edited)}.", True)
    for id, listing in toolbox.listings.items():
        if listing.needs_sign_in:
            yield Banner("warn", f"Sign in to the connector {id}.", "Until then it is down.", True)
        elif not listing.up:
            yield Banner("warn", f"The connector {id} is down.", "Its calls fail.", True)
    tools = toolbox.tools.values()
    if drifted := [t.name for t in tools if t.withheld and t.withheld.code is Code.TOOL_CHANGED]:
        yield Banner("warn", "Withheld from agents:", f"{', '.join(drifted)}.", True)
