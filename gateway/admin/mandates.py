"""Giving, renewing and revoking mandates, with all that follows from it."""

from dataclasses import replace

from gateway.admin.client_grants import end_other_members_grants
from gateway.admin.permissions import mandate_in_sight, may_see_and_revoke, require_may_renew
from gateway.catalog.catalog import Catalog
from gateway.errors import Code, Refusal
from gateway.gate import proposals
from gateway.identity import users
from gateway.identity.agents import Status, agent_by_id
from gateway.identity.users import User, require_present
from gateway.mandates import granting
from gateway.mandates.drafts import Draft
from gateway.mandates.signed import Mandate, all_mandates, mandate_by_id
from gateway.mandates.words import Line, plain_words, sharing_notes
from gateway.store.calls import records
from gateway.store.transactions import Transaction


def preview_mandate(tx: Transaction, draft: Draft, owner: User, catalog: Catalog) -> list[Line]:
    """What the owner is about to sign. Refuses what `apply_mandate` would."""
    granting.parties_of(tx, draft, owner)
    others = [m for m in all_mandates(tx, owner=owner) if m.status(tx.now) == "active"]
    notes = sharing_notes(draft, others, granting.predecessor(tx, draft, owner))
    return [*plain_words(draft, catalog, owner.name), *notes]


def apply_mandate(tx: Transaction, draft: Draft, owner: User) -> Mandate:
    require_present(tx, owner)
    replaced = granting.predecessor(tx, draft, owner)
    mandate = granting.give(tx, draft, owner)
    end_other_members_grants(tx, mandate.parties.agents, owner)
    if replaced:
        granting.take_back(tx, replaced, owner, replaced_by=mandate.id)
        proposals.expire_all(
            tx, records.waiting_under_mandate(tx, replaced.id), "Its mandate was replaced."
        )
    return mandate


def terms_to_renew(tx: Transaction, mandate_id: str, user: User) -> Draft:
    """Without those who are gone, so that a newcomer who took an old name is not named."""
    mandate = mandate_in_sight(tx, user, mandate_id)
    require_may_renew(user, mandate)
    parties, known = mandate.parties, users.all_users(tx)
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
        owner = users.all_users(tx)[mandate.parties.owner].name
        message = f"Only {owner}, who gave the mandate, or an admin may revoke it."
        raise Refusal(Code.NOT_PERMITTED, message, "user")
    latest = mandate
    while latest.replaced_by:
        latest = mandate_by_id(tx, latest.replaced_by)
    if latest is not mandate and latest.status(tx.now) == "active":
        message = f"That mandate was replaced by {latest.id}, which is in force. Revoke that one."
        raise Refusal(Code.MANDATE_REVOKED, message, "mandate")
    end_mandate(tx, mandate, by)


def end_mandate(tx: Transaction, mandate: Mandate, by: User | None) -> None:
    if mandate_by_id(tx, mandate.id).revoked_at is None:
        granting.take_back(tx, mandate, by)
        proposals.expire_all(
            tx, records.waiting_under_mandate(tx, mandate.id), "Its mandate was revoked."
        )
