"""Giving, renewing and revoking mandates, with all that follows from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from sqlalchemy import insert, select, update

from gateway.admin.client_grants import end_other_members_grants
from gateway.admin.permissions import (
    mandate_in_sight,
    may_give_over,
    may_renew,
    may_see_and_revoke,
    require_may_renew,
)
from gateway.admin.summaries import draft_summary, is_unchanged
from gateway.approvals.renewals import keep_proposals
from gateway.authority import grants
from gateway.catalog.catalog import Catalog
from gateway.errors import Code, Invalid, Problem, Refusal
from gateway.gate import proposals
from gateway.gate.toolbox import Toolbox
from gateway.hap.canonical import json_hash
from gateway.identity.agents import Agent, Status, agent_by_id, agent_named
from gateway.identity.teams import Team, all_teams, team_named
from gateway.identity.users import User, all_users, handle, require_present, user_named
from gateway.mandates.drafts import Draft, signed_reach
from gateway.mandates.signed import (
    Mandate,
    Parties,
    all_mandates,
    connectors_at_stake,
    mandate_by_id,
)
from gateway.mandates.words import Line
from gateway.settings import Settings
from gateway.store.calls import records
from gateway.store.calls.call import WAITING
from gateway.store.database import Transaction
from gateway.store.tables.authority import mandate_agents, mandate_terms, mandates
from gateway.upstream.listings import stored_listings


def preview_mandate(tx: Transaction, draft: Draft, owner: User, catalog: Catalog) -> list[Line]:
    """What the owner is about to sign. Refuses what `apply_mandate` would."""
    parties = parties_of(tx, draft, owner)
    return draft_summary(tx, draft, parties, predecessors(tx, draft, owner), catalog)


def unchanged_mandate(tx: Transaction, draft: Draft, owner: User) -> Mandate | None:
    """The one in force that the draft would only sign again.

    A file that names no connectors has not changed because its profile has gained one.
    """
    if (old := predecessor(tx, draft, owner)) is None:
        return None
    if old.terms.file.connectors is None and draft.file.connectors is None:
        draft = replace(draft, connectors=old.terms.connectors)
    return old if is_unchanged(old, draft, parties_of(tx, draft, owner), tx.now) else None


def apply_mandate(
    tx: Transaction,
    draft: Draft,
    owner: User,
    catalog: Catalog | None = None,
    settings: Settings | None = None,
) -> Mandate:
    """Given the `catalog` and the `settings`, it can judge waiting proposals, and so keep them."""
    require_present(tx, owner)
    parties_of(tx, draft, owner)
    replaced = predecessors(tx, draft, owner)
    mandate = give(tx, draft, owner)
    for old in replaced:
        if catalog and settings:
            toolbox = Toolbox(catalog, stored_listings(tx.connection))
            keep_proposals(tx, old, mandate, toolbox, settings.max_recipients)
        end_mandate(tx, old, owner, replaced_by=mandate.id)
    end_other_members_grants(tx, mandate.parties.agents, owner)
    return mandate


def sign_and_tell(
    tx: Transaction, draft: Draft, owner: User, catalog: Catalog, settings: Settings
) -> tuple[Mandate, str]:
    """`apply_mandate`, with a sentence on what became of any proposals that waited."""

    def waiting(under: Sequence[Mandate]) -> int:
        ids = {mandate.id for mandate in under}
        return sum(row.mandate_id in ids for row in records.summaries(tx, WAITING))

    before = waiting(predecessors(tx, draft, owner))
    mandate = apply_mandate(tx, draft, owner, catalog, settings)
    kept = waiting([mandate])
    fate = f"Open proposals: {kept} kept"
    if lost := before - kept:
        fate += f", and {lost} expired, which can be reopened"
    return mandate, f"{fate}." if before else ""


def terms_to_renew(
    tx: Transaction, mandate_id: str, user: User, catalog: Catalog | None = None
) -> Draft:
    """Without whoever and whatever is gone, so that a newcomer of an old name is not named."""
    mandate = mandate_in_sight(tx, user, mandate_id)
    require_may_renew(user, mandate)
    require_not_ended(mandate)
    if mandate.alteration:
        raise mandate.alteration
    parties, known = mandate.parties, all_users(tx)

    def names(ids: Sequence[str]) -> list[str]:
        left = {id for team in mandate.teams for id in team.left}
        return [known[id].name for id in ids if not known[id].removed and id not in left]

    holders = (agent_by_id(tx, id) for id in parties.agents)
    present = {
        "agents": [agent.name for agent in holders if agent.status is not Status.REVOKED],
        "approvers": names(parties.approvers),
        "above_cap_approvers": names(parties.cap_approvers),
        "team": mandate.team.name if mandate.team and not mandate.team.removed else None,
    }
    if catalog and mandate.terms.connectors != {}:
        present["connectors"] = [manifest.id for manifest in mandate.terms.covered(catalog)]
    return replace(mandate.terms, file=mandate.terms.file.model_copy(update=present))


def require_not_ended(mandate: Mandate) -> None:
    """A page that was left open must not bring back terms that someone has since ended."""
    if mandate.revoked_at:
        message = (
            f"This version of {mandate.name} was replaced, so its terms are not signed again. "
            "Open the mandate that is in force."
            if mandate.replaced_by
            else f"{mandate.name} was revoked, so its terms are not signed again. Give a new one."
        )
        raise Refusal(Code.PROPOSAL_MISMATCH, message, "mandate")


def versions_so_far(tx: Transaction, draft: Draft, owner: User) -> str:
    """It changes whenever a mandate that the draft would replace is signed, replaced or revoked."""
    own = (
        m
        for m in all_mandates(tx, owner=owner, revoked=True)
        if handle(m.name) == handle(draft.file.name)
    )
    return json_hash([[m.id, bool(m.revoked_at)] for m in (*own, *predecessors(tx, draft, owner))])


def revoke_mandate(tx: Transaction, mandate: Mandate, by: User) -> None:
    if not may_see_and_revoke(by, mandate):
        owner = all_users(tx)[mandate.parties.owner].name
        message = f"Only {owner}, who gave the mandate, or an admin may revoke it."
        if mandate.teams:
            message += f" So may a lead of the team {mandate.teams[0].name}."
        raise Refusal(Code.NOT_PERMITTED, message, "user")
    latest = mandate
    while latest.replaced_by:
        latest = mandate_by_id(tx, latest.replaced_by)
    if latest is not mandate and latest.status(tx.now) == "active":
        message = f"That mandate was replaced by {latest.id}, which is in force. Revoke that one."
        raise Refusal(Code.MANDATE_REVOKED, message, "mandate")
    end_mandate(tx, mandate, by)


def end_mandate(tx: Transaction, mandate: Mandate, by: User | None, replaced_by: str = "") -> None:
    if mandate_by_id(tx, mandate.id).revoked_at is None:
        take_back(tx, mandate, by, replaced_by or None)
        why = f"Its mandate was {'replaced' if replaced_by else 'revoked'}."
        proposals.expire_all(tx, records.waiting_under_mandate(tx, mandate.id), why)


def parties_of(tx: Transaction, draft: Draft, owner: User) -> Parties:
    """Find everyone whom the draft names, and refuse it if it cannot be signed here."""
    problems: list[Problem] = []

    def ids(key: str, find: Callable[[Transaction, str], Agent | User]) -> tuple[str, ...]:
        found = []
        for index, name in enumerate(getattr(draft.file, key)):
            try:
                found.append(find(tx, name).id)
            except Refusal as error:
                problems.append(Problem(f"{key}[{index}]", error.message))
        return tuple(dict.fromkeys(found))

    named = ids("agents", agent_named), ids("approvers", user_named)
    cap_approvers, team = ids("above_cap_approvers", user_named), None
    try:
        team = team_named(tx, draft.file.team).id if draft.file.team else None
    except Refusal as error:
        problems.append(Problem("team", error.message))
    if team and cap_approvers:  # HAP: the owner never counts as an approver
        cap_approvers = tuple(id for id in cap_approvers if id != owner.id)
        if not cap_approvers:
            message = (
                "Above a cap, the owner of a team's mandate is no approver. Name another user."
            )
            problems.append(Problem("above_cap_approvers", message, Code.NOT_PERMITTED))
    parties = Parties(owner.id, *named, cap_approvers, team)
    if problems := [*problems, *_team_problems(tx, draft, parties)]:
        raise Invalid(problems)
    grants.require_unchanged(tx, draft.profile)
    return parties


def _team_problems(tx: Transaction, draft: Draft, parties: Parties) -> Iterator[Problem]:
    teams, users = all_teams(tx), all_users(tx)
    owner = users[parties.owner]

    def foreign(path: str, what: str, team: Team | None, way_out: str) -> Iterator[Problem]:
        if team and not may_give_over(owner, team):
            message = f"Only a lead of the team {team.name} may give a mandate {what}. {way_out}"
            yield Problem(path, message, Code.NOT_PERMITTED)
        elif team and not parties.is_welcome_in(team):
            message = (
                f"A mandate {what} cannot name another team than {team.name}, since that would "
                "let outsiders decide. Give each team a mandate of its own."
            )
            yield Problem(path, message, Code.NOT_PERMITTED)

    yield from foreign("team", "that names it", teams.by_id.get(parties.team or ""), "Ask one.")
    for id in parties.agents:
        to = f"to {agent_by_id(tx, id).name}"
        yield from foreign("agents", to, teams.of_agent.get(id), "Ask one.")
    covered = connectors_at_stake(tx, draft)
    way_out = "Ask one, or take it out."
    if draft.file.connectors is None:
        way_out = "With no `connectors`, a mandate covers all of its profile. Name those you mean."
    for id in covered:
        yield from foreign("connectors", f"over {id}", teams.of_connector.get(id), way_out)
    for team in teams.touched(parties.team, parties.agents, covered):
        named = {"approvers": parties.approvers, "above_cap_approvers": parties.cap_approvers}
        for path, ids in named.items():
            for name in (users[id].name for id in ids if id in team.left):
                message = f"{name} has left the team {team.name}, and decides nothing more."
                yield Problem(
                    path,
                    f"{message} Take the name out, or let them join again.",
                    Code.NOT_PERMITTED,
                )


def predecessors(tx: Transaction, draft: Draft, owner: User) -> list[Mandate]:
    """The mandates of its name that the draft replaces.

    They are the owner's own and, for a lead, those that others gave to one of the same agents.
    """
    named = mandate_terms.c.name == handle(draft.file.name), mandates.c.revoked_at.is_(None)
    ids = tx.execute(select(mandates.c.id).join(mandate_terms).where(*named)).scalars().all()
    agents = set(map(handle, draft.file.agents))

    def is_replaced(old: Mandate) -> bool:
        shares_an_agent = not agents.isdisjoint(map(handle, old.terms.file.agents))
        return old.parties.owner == owner.id or (shares_an_agent and may_renew(owner, old))

    found = filter(is_replaced, (mandate_by_id(tx, id) for id in ids))
    return sorted(found, key=lambda old: old.parties.owner != owner.id)


def predecessor(tx: Transaction, draft: Draft, owner: User) -> Mandate | None:
    return next(iter(predecessors(tx, draft, owner)), None)


def give(tx: Transaction, draft: Draft, owner: User) -> Mandate:
    parties = parties_of(tx, draft, owner)
    dids = tuple(all_users(tx)[user_id].did for user_id in parties.cap_approvers)
    reach = signed_reach(draft.connectors, parties.agents, parties.team)
    request = draft.request(owner.did, dids, reach)
    mandate_id = grants.sign(tx, request, draft.profile, owner.id, parties.team)
    file = draft.file.model_dump(mode="json", by_alias=True, exclude_none=True)
    kept = {
        "file": file | {"profile": draft.profile.id},
        "scope": draft.scope,
        "agents": parties.agents,
        "approvers": parties.approvers,
        "cap_approvers": parties.cap_approvers,
    } | reach
    row = {
        "mandate_id": mandate_id,
        "name": handle(draft.file.name),
        "untied": not draft.connectors,
    }
    tx.execute(insert(mandate_terms), row | {"sealed": tx.vault.encrypt(kept, mandate_id)})
    holders = [{"mandate_id": mandate_id, "agent_id": agent_id} for agent_id in parties.agents]
    tx.execute(insert(mandate_agents), holders)
    named = {"agents": parties.agents, "approvers": parties.approvers} | reach
    tx.record("mandate_signed", mandate_id=mandate_id, user_id=owner.id, **named)
    tx.rights_changed()
    return mandate_by_id(tx, mandate_id)


def take_back(
    tx: Transaction, mandate: Mandate, by: User | None, replaced_by: str | None = None
) -> None:
    own = mandate_terms.c.mandate_id == mandate.id
    tx.execute(update(mandate_terms).where(own).values(replaced_by=replaced_by))
    grants.revoke(tx, mandate.id)
    tx.record("mandate_revoked", mandate_id=mandate.id, by=by and by.id, replaced_by=replaced_by)
