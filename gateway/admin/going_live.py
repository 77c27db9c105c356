"""Which mandates send real mail, for each place that has to say so."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gateway.catalog.catalog import Catalog
from gateway.catalog.mailboxes import publish_mailboxes
from gateway.catalog.manifests import ToolRule
from gateway.gate.toolbox import LiveTools
from gateway.hap.mandates import Mode
from gateway.identity.users import all_users
from gateway.mandates.signed import Mandate, all_mandates
from gateway.settings import Settings
from gateway.store.database import Database, Transaction
from gateway.upstream.listings import Listing

log = logging.getLogger(__name__)

_REVIEW = {
    Mode.AUTOMATIC: "without a person's approval",
    Mode.REVIEW: "once a person approves",
    Mode.REVIEW_ABOVE_CAP: "without a person's approval, up to its caps",
}


class Holder(NamedTuple):
    """A mandate over a mailbox, as a person is shown it."""

    mandate_id: str
    name: str
    owner: str
    agents: tuple[str, ...]
    commitment_mode: Mode

    def __str__(self) -> str:
        return f"{self.name}, given by {self.owner} to {', '.join(self.agents)}"

    @property
    def review(self) -> str:
        return _REVIEW[self.commitment_mode]


def live_connectors(catalog: Catalog, listings: Mapping[str, Listing]) -> list[str]:
    """Those that say that they are live, and the added mailboxes that will be once they start."""
    return [
        id
        for id in catalog.manifests
        if (id in listings and listings[id].mode == "live")
        or (id in catalog.mailboxes and catalog.mailboxes[id].is_live)
    ]


def mandates_over(tx: Transaction, catalog: Catalog, connector: str) -> list[Mandate]:
    """With those that are suspended, since they can hold again with no new signature."""
    manifest = catalog.manifests.get(connector)
    return [
        mandate
        for mandate in all_mandates(tx)
        if manifest
        and mandate.status(tx.now) in ("active", "suspended")
        and mandate.terms.profile.answers_to(manifest.profile)
        and mandate.terms.covers(manifest)
    ]


def allowed_changes(mandate: Mandate, catalog: Catalog, connector: str) -> list[ToolRule]:
    rules = catalog.manifests[connector].under(mandate.terms.profile).tools.values()
    return [
        rule
        for rule in rules
        if rule.is_change and rule.permission != "deny" and mandate.terms.allows(rule.action_type)
    ]


def sends_mail(mandate: Mandate, catalog: Catalog, connector: str) -> bool:
    changes = allowed_changes(mandate, catalog, connector)
    return any(not rule.is_setup and rule.effect != "file" for rule in changes)


def holder(tx: Transaction, mandate: Mandate) -> Holder:
    file, owner = mandate.terms.file, all_users(tx)[mandate.parties.owner]
    return Holder(mandate.id, file.name, owner.name, file.agents, file.commitment_mode)


def real_senders(tx: Transaction, catalog: Catalog, connector: str) -> list[Holder]:
    """The mandates under which mail leaves that mailbox, when it is live."""
    over = (each for each in mandates_over(tx, catalog, connector) if not each.suspended_by)
    return [holder(tx, mandate) for mandate in over if sends_mail(mandate, catalog, connector)]


def senders_in_words(senders: Sequence[Holder]) -> list[str]:
    lines = [f"The mandate {each}, sends real mail {each.review}." for each in senders]
    return lines or ["No mandate sends from it yet."]


class MailboxWatch:
    """A server's job: it publishes the added mailboxes, and logs each one that goes live."""

    def __init__(self, settings: Settings, database: Database, tools: LiveTools) -> None:
        self._settings, self._database, self._tools = settings, database, tools
        self._published: Catalog | None = None
        self._announced: set[tuple[str, str]] = set()

    async def tick(self) -> None:
        catalog, listings = self._tools.current.catalog, self._tools.current.listings
        file = self._settings.mailboxes_file
        if catalog is not self._published or (catalog.mailboxes and not file.exists()):
            await asyncio.to_thread(publish_mailboxes, self._database, file)
            self._published = catalog
        live = {(id, catalog.manifests[id].instance) for id in live_connectors(catalog, listings)}
        for id, _ in sorted(live - self._announced):
            senders = await self._database.read_async(
                partial(real_senders, catalog=catalog, connector=id)
            )
            log.warning("The mailbox %s is live. %s", id, " ".join(senders_in_words(senders)))
        self._announced = live
