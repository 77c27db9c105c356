"""Which user may see or do what. The console and the commands hold no such rule themselves.

An admin sees everything, and manages users and agents (accounts.py). A member sees the calls under
mandates that name them. Any user may give a mandate. Who may approve a call is its mandate's to
say, and an admin is no exception: see `policy.decision.deciders`.
"""

from sqlalchemy import select

from gateway.approvals.views import CallView, view_call
from gateway.catalog.manifests import OWN_TOOLS
from gateway.errors import Code, Refusal
from gateway.identity.agents import Agent, Status, all_agents
from gateway.identity.oauth.grants import ClientGrant, grants_where
from gateway.identity.users import User, all_users
from gateway.mandates.signed import Mandate, all_mandates, mandate_by_id
from gateway.store.calls.history import CallFilter
from gateway.store.database import Transaction
from gateway.store.tables.authority import mandate_agents, mandates


def may_see_and_settle(user: User, mandate: Mandate | None) -> bool:
    """Of a call under this mandate. An admin may settle too: the mandate's people may be gone."""
    return user.admin or (mandate is not None and user.id in mandate.parties.users)


def may_see_and_revoke(user: User, mandate: Mandate) -> bool:
    return user.admin or user.id == mandate.parties.owner


def require_may_renew(user: User, mandate: Mandate) -> None:
    if mandate.parties.owner != user.id:
        message = "Only the user who gave a mandate may renew or replace it. Ask them."
        raise Refusal(Code.NOT_PERMITTED, message, "user")


def call_in_sight(tx: Transaction, user: User, call_id: str) -> CallView:
    """A call that the user may not see is refused like one that does not exist."""
    try:
        seen = view_call(tx, call_id)
        if may_see_and_settle(user, seen.mandate):
            return seen
    except Refusal as refusal:
        if refusal.code is not Code.NOT_FOUND:
            raise
    raise Refusal(Code.NOT_FOUND, "There is no such call, or it is not yours to see.", "id")


def mandate_in_sight(tx: Transaction, user: User, mandate_id: str) -> Mandate:
    try:
        mandate = mandate_by_id(tx, mandate_id)
        if may_see_and_revoke(user, mandate):
            return mandate
    except Refusal as refusal:
        if refusal.code is not Code.MANDATE_NOT_FOUND:
            raise
    raise Refusal(Code.NOT_FOUND, "There is no such mandate, or it is not yours to see.", "id")


def mandates_naming(tx: Transaction, user: User) -> list[Mandate]:
    """With those that have ended, since their calls remain."""
    return [m for m in all_mandates(tx, revoked=True) if user.id in m.parties.users]


def mandates_in_sight(tx: Transaction, user: User) -> list[Mandate]:
    return [m for m in all_mandates(tx, revoked=True) if may_see_and_revoke(user, m)]


def activity_in_sight(tx: Transaction, user: User) -> tuple[CallFilter, list[Agent]]:
    """The calls that a user may list, and the agents that they may pick from.

    Agents poll the gateway's own tools so often that those calls would bury the rest.
    """
    if user.admin:
        return CallFilter(hidden_tools=OWN_TOOLS), all_agents(tx)
    mandates = mandates_naming(tx, user)
    # An owner may call by hand, as well.
    callers = {id for m in mandates for id in (m.parties.owner, *m.parties.agents)}
    theirs = CallFilter([mandate.id for mandate in mandates], callers, OWN_TOOLS)
    return theirs, [agent for agent in all_agents(tx) if agent.id in callers]


def _givers(tx: Transaction) -> dict[str, set[str]]:
    """For each agent, the users whose mandates it holds."""
    in_force = mandates.c.revoked_at.is_(None) & (mandates.c.expires_at > tx.now)
    held = select(mandate_agents.c.agent_id, mandates.c.user_id).join(mandates).where(in_force)
    givers: dict[str, set[str]] = {}
    for row in tx.execute(held):
        givers.setdefault(row.agent_id, set()).add(row.user_id)
    return givers


def grantable_agents(tx: Transaction, user: User) -> list[Agent]:
    """Any agent for an admin. A member must not come by the use of another user's mandate."""
    user, givers = all_users(tx)[user.id], _givers(tx)
    present = [agent for agent in all_agents(tx) if agent.status is not Status.REVOKED]
    return [
        a for a in present if not user.removed and (user.admin or givers.get(a.id) == {user.id})
    ]


def require_may_grant(tx: Transaction, user: User, agent_id: str) -> None:
    if agent_id not in {agent.id for agent in grantable_agents(tx, user)}:
        message = (
            "Only an admin, or the user who gave all of its mandates, may let a client act as an "
            "agent. Choose one of those listed."
        )
        raise Refusal(Code.NOT_PERMITTED, message, "agent")


def grants_for(tx: Transaction, user: User) -> list[ClientGrant]:
    """What a user may see and revoke: their own grants, and those that they could give now."""
    givers = _givers(tx)
    return [
        grant
        for grant in grants_where(tx)
        if user.admin or user.id == grant.user.id or givers.get(grant.agent.id) == {user.id}
    ]
