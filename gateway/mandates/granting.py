"""Giving a mandate, and taking it back. admin/mandates.py also ends its proposals."""

from collections.abc import Callable

from sqlalchemy import insert, select, update

from gateway.authority import grants
from gateway.errors import Invalid, Problem, Refusal
from gateway.identity.agents import Agent, agent_named
from gateway.identity.names import handle
from gateway.identity.users import User, all_users, user_named
from gateway.mandates.drafts import Draft
from gateway.mandates.signed import Mandate, Parties, mandate_by_id
from gateway.store.tables.authority import mandate_agents, mandate_terms, mandates
from gateway.store.transactions import Transaction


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
    same = select(mandates.c.id).join(mandate_terms)
    mandate_id = tx.execute(
        same.where(
            mandates.c.user_id == owner.id,
            mandates.c.revoked_at.is_(None),
            mandate_terms.c.name == handle(draft.file.name),
        )
    ).scalar()
    return mandate_by_id(tx, mandate_id) if mandate_id else None


def give(tx: Transaction, draft: Draft, owner: User) -> Mandate:
    parties = parties_of(tx, draft, owner)
    dids = tuple(all_users(tx)[user_id].did for user_id in parties.cap_approvers)
    mandate_id = grants.sign(tx, draft.request(owner.did, dids), draft.profile, owner.id)
    file = draft.file.model_dump(mode="json", by_alias=True, exclude_none=True)
    kept = {
        "file": file | {"profile": draft.profile.id},
        "scope": draft.scope,
        "agents": parties.agents,
        "approvers": parties.approvers,
        "cap_approvers": parties.cap_approvers,
    }
    row = {"mandate_id": mandate_id, "name": handle(draft.file.name)}
    tx.execute(insert(mandate_terms), row | {"sealed": tx.vault.encrypt(kept, mandate_id)})
    holders = [{"mandate_id": mandate_id, "agent_id": agent_id} for agent_id in parties.agents]
    tx.execute(insert(mandate_agents), holders)
    tx.record("mandate_signed", mandate_id=mandate_id, user_id=owner.id, agents=parties.agents)
    tx.rights_changed()
    return mandate_by_id(tx, mandate_id)


def take_back(
    tx: Transaction, mandate: Mandate, by: User | None, replaced_by: str | None = None
) -> None:
    own = mandate_terms.c.mandate_id == mandate.id
    tx.execute(update(mandate_terms).where(own).values(replaced_by=replaced_by))
    grants.revoke(tx, mandate.id)
    tx.record("mandate_revoked", mandate_id=mandate.id, by=by and by.id, replaced_by=replaced_by)
