"""Signed mandates: the authority's grant, together with what only the gatekeeper knows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import select, update

from gateway.authority.grants import signed_profile, stored_grant
from gateway.authority.tickets import read_bucket, ticket_bucket
from gateway.catalog.catalog import Catalog
from gateway.catalog.mailboxes import current_mailboxes
from gateway.errors import Code, Refusal, nearest, quote
from gateway.hap import canonical
from gateway.hap.bounds import together, used
from gateway.hap.canonical import Json
from gateway.hap.mandates import Grant
from gateway.hap.profiles import Bound
from gateway.hap.windows import UNUSED, exact, plain
from gateway.identity.agents import Status, agent_by_id
from gateway.identity.teams import Team, all_teams
from gateway.identity.users import User, all_users, handle, user_did
from gateway.mandates.drafts import Draft, gate_content_hashes, signed_reach
from gateway.mandates.file_format import MandateFile
from gateway.store.database import Transaction
from gateway.store.tables.authority import mandate_agents, mandate_terms, mandates


@dataclass(frozen=True)
class Parties:
    """The ids of those whom a mandate names."""

    owner: str
    agents: tuple[str, ...]
    approvers: tuple[str, ...] = ()
    cap_approvers: tuple[str, ...] = ()

    team: str | None = None
    members: tuple[str, ...] = ()
    """Those of that team, at this moment."""
    barred: frozenset[str] = frozenset()
    """Those who have no say any more, though the mandate names them."""

    @property
    def users(self) -> set[str]:
        """Who sees its calls, and may have a say."""
        return {self.owner, *self.approvers, *self.cap_approvers, *self.members} - self.barred

    @property
    def counted_for(self) -> str:
        """The id of the team, or else of the user, whose mandates share their counts."""
        return self.team or self.owner

    def is_welcome_in(self, team: Team) -> bool:
        """Its owner has to lead the team, and it must not let another team's members in."""
        return self.owner in team.leads and self.team in (None, team.id)

    def among(self, teams: Sequence[Team]) -> "Parties":
        """As they stand in the teams that the mandate touches.

        Whoever has left one is barred. So is every outsider of one in which it is not welcome.
        """
        members = next((sorted(team.members) for team in teams if team.id == self.team), [])
        named = {self.owner, *self.approvers, *self.cap_approvers, *members}
        barred: set[str] = set()
        for team in teams:
            barred |= named & team.left if self.is_welcome_in(team) else named - team.members
        return replace(self, members=tuple(members), barred=frozenset(barred))


@dataclass(frozen=True)
class Mandate:
    grant: Grant
    terms: Draft
    parties: Parties
    signed: Mapping[str, Any]
    revoked_at: float | None = None
    replaced_by: str | None = None
    altered: tuple[str, ...] = ()
    """The parts that are stored otherwise than they were signed. Such a mandate allows nothing.
    It still loads, so that it can be shown and revoked, and stops no one else's work."""
    teams: tuple[Team, ...] = ()
    """The one that it names, and those of its agents and connectors."""
    is_tied: bool = False
    """Whether its connectors were fixed after it was signed."""

    @property
    def id(self) -> str:
        return self.grant.id

    @property
    def name(self) -> str:
        return self.terms.file.name

    @property
    def team(self) -> Team | None:
        """The one that it names."""
        return next((team for team in self.teams if team.id == self.parties.team), None)

    @property
    def suspended_by(self) -> Team | None:
        """A team that it touches, and in which it is not welcome. It then allows nothing."""
        for team in self.teams:
            if not self.parties.is_welcome_in(team):
                return team
        return None

    def why_suspended(self, owner: str = "its owner") -> str:
        """Empty for one that is not."""
        if (team := self.suspended_by) is None:
            return ""
        if self.parties.owner in team.leads:
            return f"it names another team than {team.name}, whose agent or connector it is over"
        cause = "has left" if self.parties.owner in team.left else "is no lead of"
        return f"{owner} {cause} the team {team.name}"

    @property
    def needs_every_cap_approver(self) -> bool:
        return self.terms.file.above_cap_approvals == "all"

    @property
    def alteration(self) -> Refusal | None:
        if not self.altered:
            return None
        message = (
            f"What is stored of mandate {self.id} is not what was signed: "
            f"{', '.join(self.altered)}. Tell the operator that the database was altered. The "
            "mandate's owner can revoke it, and give a new one."
        )
        code = Code.SCOPE_HASH_MISMATCH if "scope" in self.altered else Code.MALFORMED_MANDATE
        return Refusal(code, message, self.altered[0])

    def status(self, now: float) -> str:
        if self.revoked_at is not None:
            return "replaced" if self.replaced_by else "revoked"
        if self.altered:
            return "altered"
        if now >= self.grant.expires_at:
            return "expired"
        return "suspended" if self.suspended_by else "active"

    def about_to_expire(self, now: float) -> bool:
        ending = is_about_to_expire(self.grant.issued_at, self.grant.expires_at, now)
        return ending and self.status(now) == "active"


def is_about_to_expire(start: float, end: float, now: float) -> bool:
    """Whether a mandate or a proposal is in the last tenth of its life."""
    return end - now < (end - start) / 10


def mandate_by_id(tx: Transaction, mandate_id: str) -> Mandate:
    def load() -> Mandate:
        stored = stored_grant(tx, mandate_id)
        grant, payload = stored.grant, stored.signed["payload"]
        kept, replaced_by = stored_terms(tx, mandate_id)
        file, signed = MandateFile.model_validate(kept["file"]), kept.get("connectors")
        terms = Draft(
            file, grant.profile, grant.bounds, kept["scope"], signed or kept.get("tie", signed)
        )
        agents, *people = (tuple(kept[key]) for key in ("agents", "approvers", "cap_approvers"))
        parties = Parties(stored.user_id, agents, people[0], people[1], kept.get("team"))
        altered = [*_altered(terms, parties, payload, signed_reach(signed, agents, parties.team))]
        altered += ["team"] * (stored.team_id != parties.team)
        teams = all_teams(tx).touched(parties.team, agents, connectors_at_stake(tx, terms))
        standing = stored.revoked_at, replaced_by, tuple(altered), teams, bool(kept.get("tie"))
        return Mandate(grant, terms, parties.among(teams), stored.signed, *standing)

    return tx.cached(("mandate", mandate_id), load)


def connectors_at_stake(tx: Transaction, terms: Draft) -> Collection[str]:
    """The ids of those that it covers. Until it is tied, those of any team that it might."""
    if terms.connectors is not None:
        return terms.connectors
    return all_teams(tx).of_connector.keys() - {each.name for each in current_mailboxes(tx)}


def _altered(
    terms: Draft, parties: Parties, payload: Mapping[str, Any], reach: Json
) -> Iterator[str]:
    if canonical.scope_hash(terms.scope, tuple(terms.profile.scope)) != payload["scope_hash"]:
        yield "scope"
    hashes = gate_content_hashes(terms.file.gate_contents() | reach)
    signed = payload["gate_content_hashes"]
    yield from sorted(name for name in hashes | signed if hashes.get(name) != signed.get(name))
    if list(map(user_did, parties.cap_approvers)) != payload.get("above_cap_approvers", []):
        yield "above_cap_approvers"


def stored_terms(tx: Transaction, mandate_id: str) -> tuple[Json, str | None]:
    """Unchecked: the mandate's file, scope and parties, and the id of the one that replaced it."""
    row = tx.execute(select(mandate_terms).where(mandate_terms.c.mandate_id == mandate_id)).one()
    return tx.vault.decrypt(row.sealed, mandate_id), row.replaced_by


def untied_mandates(tx: Transaction) -> list[Mandate]:
    def load() -> list[str]:
        untied = select(mandate_terms.c.mandate_id).where(mandate_terms.c.untied)
        return sorted(tx.execute(untied).scalars())

    return [mandate_by_id(tx, mandate_id) for mandate_id in tx.cached("untied mandates", load)]


def save_tie(tx: Transaction, mandate_id: str, connectors: Mapping[str, str]) -> None:
    """With no `connectors`, the mandate waits for its profile's first."""
    kept = stored_terms(tx, mandate_id)[0] | {"tie": dict(connectors)}
    tied = {"sealed": tx.vault.encrypt(kept, mandate_id), "untied": not connectors}
    tx.execute(update(mandate_terms).where(mandate_terms.c.mandate_id == mandate_id).values(tied))
    tx.record("mandate_tied", mandate_id=mandate_id, connectors=dict(connectors))
    tx.rights_changed()


def mandates_of(tx: Transaction, agent_id: str) -> Sequence[Mandate]:
    """What an agent holds, newest first; for a user's id, what that user gave.

    The last one revoked is among them, so that a refusal can say so.
    """

    def load() -> list[Mandate]:
        held = select(mandate_agents.c.mandate_id).where(mandate_agents.c.agent_id == agent_id)
        by_hand = agent_id in all_users(tx)
        rows = tx.execute(
            select(mandates.c.id, mandates.c.revoked_at)
            .where(mandates.c.user_id == agent_id if by_hand else mandates.c.id.in_(held))
            .order_by(mandates.c.created_at.desc(), mandates.c.id.desc())
        ).all()
        revoked = sorted((r for r in rows if r.revoked_at), key=lambda r: r.revoked_at)
        ids = [row.id for row in (*(r for r in rows if not r.revoked_at), *revoked[-1:])]
        found = (mandate_by_id(tx, mandate_id) for mandate_id in ids)
        return [m for m in found if agent_id in (m.parties.owner, *m.parties.agents)]

    return tx.cached(("mandates of", agent_id), load)


def all_mandates(
    tx: Transaction, *, owner: User | None = None, revoked: bool = False
) -> list[Mandate]:
    """Oldest first."""
    query = select(mandates.c.id).order_by(mandates.c.created_at, mandates.c.id)
    if owner:
        query = query.where(mandates.c.user_id == owner.id)
    if not revoked:
        query = query.where(mandates.c.revoked_at.is_(None))
    return [mandate_by_id(tx, mandate_id) for mandate_id in tx.execute(query).scalars().all()]


def revoked_agents(tx: Transaction, mandate: Mandate) -> list[str]:
    """Names that the mandate still shows, though a new agent of such a name does not hold it."""
    agents = (agent_by_id(tx, agent_id) for agent_id in mandate.parties.agents)
    return [agent.name for agent in agents if agent.status is Status.REVOKED]


def undecidable_above_a_cap(tx: Transaction, mandate: Mandate, without: str = "") -> list[str]:
    """If a call above its cap would wait in vain: the names of the cap approvers who are gone."""
    parties = mandate.parties
    named = [all_users(tx)[id] for id in parties.cap_approvers]
    gone = [user.name for user in named if user.removed or user.id in {without, *parties.barred}]
    return gone if mandate.needs_every_cap_approver or len(gone) == len(named) else []


def edited_profiles(tx: Transaction, catalog: Catalog) -> list[str]:
    """What to tell the operator of each profile that differs from the one that was signed."""
    return [
        f"{catalog.profile_files[profile.id]} was edited after a mandate was signed under "
        f"{profile.id}, so the signed version stays in force. Raise the version in its id, and "
        "apply the mandates again."
        for profile in catalog.profiles.values()
        if (signed := signed_profile(tx, profile.id)) and signed.hash != profile.hash
    ]


def find_mandate(tx: Transaction, reference: str) -> Mandate:
    """By id, or by a name that only one mandate in force has."""
    wanted = handle(reference)
    if tx.execute(select(mandates.c.id).where(mandates.c.id == wanted)).first():
        return mandate_by_id(tx, wanted)
    live = all_mandates(tx)
    named = [mandate for mandate in live if handle(mandate.name) == wanted]
    if len(named) == 1:
        return named[0]
    message = (
        f"Several users have a mandate {quote(reference)}. Give its id."
        if named
        else f"There is no mandate {quote(reference)}. {nearest(reference, (m.name for m in live))}"
    )
    raise Refusal(Code.MANDATE_NOT_FOUND, message, "mandate")


class Allowance(NamedTuple):
    bound: Bound
    action_type: str | None
    """None for reads. A bound that governs several has the same figures for each of them."""
    limit: int | float
    used: int | float
    left: int | float


def allowances(tx: Transaction, mandate: Mandate) -> Iterator[Allowance]:
    profile, owner = mandate.grant.profile, mandate.parties.counted_for
    for name, bound in profile.bounds.items():
        if bound.window is None or name not in mandate.grant.bounds:
            continue
        limit = exact(mandate.grant.bounds[name])
        actions = list(filter(bound.governs, profile.action_types))
        usages = {each: ticket_bucket(tx, owner, profile.id, each).usage for each in actions}
        reads = UNUSED if actions else read_bucket(tx, owner, profile.id, name).usage
        spent = used(bound, together(bound, reads, usages))
        left = plain(limit - min(spent, limit))
        for action in (*actions,) or (None,):
            yield Allowance(bound, action, plain(limit), plain(spent), left)
