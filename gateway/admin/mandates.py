"""Giving, renewing and revoking mandates, with all that follows from it."""

from collections.abc import Callable
from dataclasses import replace

from sqlalchemy import insert, select, update

from gateway.admin.client_grants import end_other_members_grants
from gateway.admin.permissions import mandate_in_sight, may_see_and_revoke, require_may_renew
from gateway.authority import grants
from gateway.catalog.catalog import Catalog
from gateway.errors import Code, Invalid, Problem, Refusal
from gateway.gate import proposals
from gateway.identity.agents import Agent, Status, agent_by_id, agent_named
from gateway.identity.users import User, all_users, handle, require_present, user_named
from gateway.mandates.drafts import Draft, signed_reach
from gateway.mandates.signed import Mandate, Parties, all_mandates, mandate_by_id
from gateway.mandates.words import Line, plain_words, sharing_notes
from gateway.store.calls import records
from gateway.store.database import Transaction
from gateway.store.tables.authority import mandate_agents, mandate_terms, mandates


def preview_mandate(tx: Transaction, draft: Draft, owner: User, catalog: Catalog) -> list[Line]:
    """What the owner is about to sign. Refuses what `apply_mandate` would."""
    parties_of(tx, draft, owner)
    others = [m for m in all_mandates(tx, owner=owner) if m.status(tx.now) == "active"]
    notes = sharing_notes(draft, others, predecessor(tx, draft, owner))
    return [*plain_words(draft, catalog, owner.name), *notes]


def apply_mandate(tx: Transaction, draft: Draft, owner: User) -> Mandate:
    require_present(tx, owner)
    replaced = predecessor(tx, draft, owner)
    mandate = give(tx, draft, owner)
    end_other_members_grants(tx, mandate.parties.agents, owner)
    if replaced:
        end_mandate(tx, replaced, owner, replaced_by=mandate.id)
    return mandate


def terms_to_renew(tx: Transaction, mandate_id: str, user: User) -> Draft:
    """Without those who are gone, so that a newcomer who took an old name is not named."""
    mandate = mandate_in_sight(tx, user, mandate_id)
    require_may_renew(user, mandate)
    if mandate.alteration:
        raise mandate.alteration
    parties, known = mandate.parties, all_users(tx)
    holders = (agent_by_id(tx, id) for id in parties.agents)
    present = {
        "agents": [agent.name for agent in holders if agent.status is not Status.REVOKED],
        "approvers": [known[id].name for id in parties.approvers if not known[id].removed],
        "above_cap_approvers": [
            known[id].name for id in parties.cap_approvers if not known[id].removed
        ],
    }
    return replace(mandate.terms, file=mandate.terms.file.model_copy(update=present))


def revoke_mandate(tx: Transaction, mandate: Mandate, by: User) -> None:
    if not may_see_and_revoke(by, mandate):
        owner = all_users(tx)[mandate.parties.owner].name
        message = f"Only {owner}, who gave the mandate, or an admin may revoke it."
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

    parties = Parties(
        owner.id,
        ids("agents", agent_named),
        ids("approvers", user_named),
        ids("above_cap_approvers", user_named),
    )
    if problems:
        raise Invalid(problems)
    grants.require_unchanged(tx, draft.profile)
    return parties


def predecessor(tx: Transaction, draft: Draft, owner: User) -> Mandate | None:
    """The mandate that this draft would replace: the owner's own, of the same name."""
    theirs = mandates.c.user_id == owner.id, mandates.c.revoked_at.is_(None)
    same = select(mandates.c.id).join(mandate_terms).where(*theirs)
    mandate_id = tx.execute(same.where(mandate_terms.c.name == handle(draft.file.name))).scalar()
    return mandate_by_id(tx, mandate_id) if mandate_id else None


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
