"""What a person is shown of a mandate, of a draft beside those in force, and of an agent."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gateway.admin.permissions import may_know_agents, may_know_of
from gateway.catalog.catalog import Catalog
from gateway.hap.windows import DAY
from gateway.identity.agents import Status, agent_by_id
from gateway.identity.users import User, all_users, handle
from gateway.mandates.drafts import Draft
from gateway.mandates.signed import (
    Mandate,
    Parties,
    all_mandates,
    mandates_of,
    undecidable_above_a_cap,
)
from gateway.mandates.together import Held, defeats, powers
from gateway.mandates.words import Line, plain_words, replacement_note, sharing_notes
from gateway.store.database import Transaction
from gateway.upstream.listings import Listing, stored_listings


def title_of(tx: Transaction, mandate: Mandate) -> str:
    return f"{all_users(tx)[mandate.parties.owner].name}'s mandate {mandate.name!r}"


def why_suspended(tx: Transaction, mandate: Mandate) -> str:
    """Empty for one that is not."""
    return (
        ""
        if mandate.revoked_at
        else mandate.why_suspended(all_users(tx)[mandate.parties.owner].name)
    )


def mandate_summary(tx: Transaction, mandate: Mandate, catalog: Catalog) -> list[Line]:
    owner, notes = all_users(tx)[mandate.parties.owner].name, []
    if why := why_suspended(tx, mandate):
        notes.append(Line("Suspended", f"{why}, so it allows nothing", True))
    if gone := undecidable_above_a_cap(tx, mandate):
        text = f"no one can decide, since {' and '.join(gone)} can no longer. Name other approvers"
        notes.append(Line("Above the cap", text, True))
    words = plain_words(mandate.terms, catalog, owner, _listings(tx), is_tied=mandate.is_tied)
    return [*notes, *words, *defeats_of(tx, mandate, catalog)]


def defeats_of(tx: Transaction, mandate: Mandate, catalog: Catalog) -> list[Line]:
    if mandate.status(tx.now) != "active":
        return []
    beside = _beside(tx, mandate.parties.agents, [mandate])
    return [
        line for names, others in beside for line in defeats(mandate.terms, others, names, catalog)
    ]


def draft_summary(
    tx: Transaction, draft: Draft, parties: Parties, replaced: Sequence[Mandate], catalog: Catalog
) -> list[Line]:
    owner = all_users(tx)[parties.owner]
    sharing = [
        mandate
        for mandate in all_mandates(tx)
        if mandate.status(tx.now) == "active" and mandate.parties.counted_for == parties.counted_for
    ]
    lines = plain_words(draft, catalog, owner.name, _listings(tx))
    for old in replaced:
        whose = f"your mandate {old.name!r}" if old.parties.owner == owner.id else title_of(tx, old)
        lines.append(replacement_note(draft, parties, old, whose))
    lines += sharing_notes(draft, [each for each in sharing if each not in replaced])
    for names, others in _beside(tx, parties.agents, replaced):
        if others and not may_know_agents(tx, owner, parties.agents):
            text = (
                f"{names}: another user's mandate. Any one suffices, so this one cannot narrow it"
            )
            lines.append(Line("Also holds", text, True))
            continue
        if others:
            titles = ", ".join(each.title for each in others)
            lines.append(Line("Also holds", f"{names}: {titles}"))
        held = [Held(draft, parties.counted_for, "this mandate"), *others]
        lines += (
            Line("All together", f"{names}, at {place}:\n{text}", is_open)
            for place, text, is_open in _powers(tx, held, owner, catalog)
        )
        lines += defeats(draft, others, names, catalog)
    return lines


def still_allowed(tx: Transaction, ended: Mandate, catalog: Catalog) -> str:
    """After a revocation: who else's mandates still let its agents work at its connectors."""
    ids = {each.id for each in ended.terms.manifests(catalog)}
    return " ".join(
        f"{other.title} still lets {names} work at {', '.join(shared)}."
        for names, others in _beside(tx, ended.parties.agents, [ended])
        for other in others
        if (shared := sorted(ids & {each.id for each in other.terms.manifests(catalog)}))
    )


def counted_with(tx: Transaction, mandate: Mandate) -> list[str]:
    """The names of the other mandates whose calls count toward this one's limits."""
    every = tx.memo("every mandate", lambda: all_mandates(tx, revoked=True))
    recent = (each for each in every if (each.revoked_at or tx.now) > tx.now - DAY)
    same = mandate.parties.counted_for, mandate.grant.profile.id
    names = (m.name for m in recent if (m.parties.counted_for, m.grant.profile.id) == same)
    return [name for name in dict.fromkeys(names) if handle(name) != handle(mandate.name)]


def agent_summary(
    tx: Transaction, agent_id: str, user: User | None, catalog: Catalog
) -> list[Line]:
    """What the agent may do under all of its mandates, and which of them another defeats."""
    held, name = _held_by(tx, agent_id, ()), agent_by_id(tx, agent_id).name
    lines = []
    for place, text, is_open in _powers(tx, held, user, catalog):
        lines.append(Line("May", f"At {place}:\n{text}", is_open))
    for each in held:
        others = [other for other in held if other is not each]
        for line in defeats(each.terms, others, name, catalog):
            lines.append(line._replace(text=f"Beside {each.title}: {line.text}"))
    return lines


class Change(NamedTuple):
    label: str
    was: str | None
    now: str | None


def changes(
    tx: Transaction, old: Mandate, draft: Draft, owner: User, catalog: Catalog
) -> list[Change]:
    """Between the plain words of a mandate, and those of the draft that would replace it."""

    def words(terms: Draft, giver: str) -> dict[str, str]:
        return {line.label: line.text for line in plain_words(terms, catalog, giver, _listings(tx))}

    was, now = words(old.terms, all_users(tx)[old.parties.owner].name), words(draft, owner.name)
    found = (Change(label, was.get(label), now.get(label)) for label in was | now)
    return [each for each in found if each.was != each.now]


def is_unchanged(old: Mandate, draft: Draft, parties: Parties, now: float) -> bool:
    """Whether a mandate in force has the draft's terms, whichever of a team's leads signed it."""
    owners = {old.parties.owner, parties.owner}  # a team's mandate leaves its own out above a cap

    def terms(of: Draft, named: Parties) -> tuple[Any, ...]:
        file = of.file
        rules = {k: set(v) if isinstance(v, tuple) else v for k, v in file.rules}
        scope = {name: set(value.split(",")) for name, value in of.scope.items()}
        plain = file.name, file.intent, file.commitment_mode, file.approval_timeout, of.ttl
        caps = (
            file.above_cap_caps,
            file.above_cap_approvals,
            set(map(handle, file.above_cap_approvers)),
        )
        ids = set(named.agents), set(named.approvers), set(named.cap_approvers) - owners
        reach = of.connectors, named.team, file.disclose_fields
        return of.profile.hash, of.bounds, scope, rules, plain, caps, ids, reach

    return old.status(now) == "active" and terms(old.terms, old.parties) == terms(draft, parties)


def _listings(tx: Transaction) -> dict[str, Listing]:
    return tx.memo("listings", lambda: stored_listings(tx.connection))


def _held_by(tx: Transaction, agent_id: str, besides: Sequence[Mandate]) -> list[Held]:
    return [
        Held(mandate.terms, mandate.parties.counted_for, title_of(tx, mandate))
        for mandate in mandates_of(tx, agent_id)
        if mandate.status(tx.now) == "active" and all(mandate.id != each.id for each in besides)
    ]


def _beside(
    tx: Transaction, agent_ids: Sequence[str], besides: Sequence[Mandate]
) -> Iterator[tuple[str, list[Held]]]:
    """The names of agents that hold the same other mandates, with those mandates."""
    names: dict[tuple[str, ...], list[str]] = defaultdict(list)
    held = {}
    for agent in (agent_by_id(tx, id) for id in agent_ids):
        if agent.status is not Status.REVOKED:
            others = _held_by(tx, agent.id, besides)
            held[titles := tuple(each.title for each in others)] = others
            names[titles].append(agent.name)
    return ((", ".join(names[titles]), others) for titles, others in held.items())


def _powers(
    tx: Transaction, held: Sequence[Held], user: User | None, catalog: Catalog
) -> Iterator[tuple[str, str, bool]]:
    """Without the connectors of teams that the user is not in."""
    manifests = [each for id, each in catalog.manifests.items() if may_know_of(tx, user, id)]
    return powers(held, manifests, _listings(tx))
