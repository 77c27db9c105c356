"""Changes of who may do what that reach across several parts, for commands and console."""

from gateway.catalog.catalog import Catalog
from gateway.errors import Code, Refusal
from gateway.gate import proposals
from gateway.identity import agents, users
from gateway.identity.agents import Agent, Status
from gateway.identity.oauth.grants import end_grants_of, end_other_members_grants
from gateway.identity.users import User
from gateway.mandates import granting
from gateway.mandates.drafts import Draft
from gateway.mandates.signed import Mandate, all_mandates, mandate_by_id
from gateway.mandates.words import Line, plain_words, sharing_notes
from gateway.store.tables.calls import calls
from gateway.store.transactions import Transaction


def preview_mandate(tx: Transaction, draft: Draft, owner: User, catalog: Catalog) -> list[Line]:
    """What the owner is about to sign. Refuses what `apply_mandate` would."""
    granting.parties_of(tx, draft, owner)
    others = [m for m in all_mandates(tx, owner=owner) if m.status(tx.now) == "active"]
    notes = sharing_notes(draft, others, granting.predecessor(tx, draft, owner))
    return [*plain_words(draft, catalog, owner.name), *notes]


def apply_mandate(tx: Transaction, draft: Draft, owner: User) -> Mandate:
    _require_present(tx, owner)
    replaced = granting.predecessor(tx, draft, owner)
    mandate = granting.give(tx, draft, owner)
    end_other_members_grants(tx, mandate.parties.agents, owner)
    if replaced:
        granting.take_back(tx, replaced, owner, replaced_by=mandate.id)
        proposals.expire_where(tx, calls.c.mandate_id == replaced.id, "Its mandate was replaced.")
    return mandate


def revoke_mandate(tx: Transaction, mandate: Mandate, by: User) -> None:
    if not (by.admin or by.id == mandate.parties.owner):
        owner = users.all_users(tx)[mandate.parties.owner].name
        message = f"Only {owner}, who gave the mandate, or an admin may revoke it."
        raise Refusal(Code.NOT_PERMITTED, message, "user")
    latest = mandate
    while latest.replaced_by:
        latest = mandate_by_id(tx, latest.replaced_by)
    if latest is not mandate and latest.status(tx.now) == "active":
        message = f"That mandate was replaced by {latest.id}, which is in force. Revoke that one."
        raise Refusal(Code.MANDATE_REVOKED, message, "mandate")
    _revoke(tx, mandate, by)


def revoke_agent(tx: Transaction, agent: Agent, by: User | None = None) -> None:
    agents.set_status(tx, agent, Status.REVOKED, by)
    end_grants_of(tx, agent, by)
    proposals.expire_where(tx, calls.c.agent_id == agent.id, "Its agent was revoked.")


def remove_user(tx: Transaction, user: User, by: User | None = None) -> None:
    """Their mandates end, and so do their sessions, which are only good for a present user."""
    _require_present(tx, user)
    for mandate in all_mandates(tx, owner=user):
        _revoke(tx, mandate, by)
    end_grants_of(tx, user, by)
    users.mark_removed(tx, user, by)


def _revoke(tx: Transaction, mandate: Mandate, by: User | None) -> None:
    if mandate_by_id(tx, mandate.id).revoked_at is None:
        granting.take_back(tx, mandate, by)
        proposals.expire_where(tx, calls.c.mandate_id == mandate.id, "Its mandate was revoked.")


def _require_present(tx: Transaction, user: User) -> None:
    if users.all_users(tx)[user.id].removed:
        raise Refusal(Code.NOT_FOUND, f"The user {user.name!r} was removed.", "user")
