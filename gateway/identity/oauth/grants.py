"""Grants: a user's leave for one client to act as one agent."""

from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from authlib.oauth2.rfc6749 import AuthorizationCodeMixin, TokenMixin
from sqlalchemy import ColumnElement, delete, insert, select, update

from gateway.errors import Code, Refusal, quote
from gateway.identity.agents import Agent, Status, agent_by_id, all_agents
from gateway.identity.credentials import digest_of
from gateway.identity.oauth.clients import Client
from gateway.identity.users import User, all_users
from gateway.store.ids import new_id
from gateway.store.tables.authority import mandate_agents, mandates
from gateway.store.tables.identity import credentials, oauth_clients, oauth_grants
from gateway.store.transactions import Transaction

CODE_SECONDS = 300


@dataclass(frozen=True)
class Grant(AuthorizationCodeMixin, TokenMixin):
    id: str
    client_id: str
    client_name: str
    agent: Agent
    user: User
    redirect_uri: str
    code_challenge: str
    created_at: float
    renewed_at: float | None
    """None until the client has spent its code."""
    code_challenge_method = "S256"

    @property
    def destination(self) -> str:
        return destination_of(self.redirect_uri)

    def get_redirect_uri(self) -> str:
        return self.redirect_uri

    def get_scope(self) -> str:
        return ""

    def check_client(self, client: Client) -> bool:
        return client.id == self.client_id


def destination_of(redirect_uri: str) -> str:
    """Who receives the code. Unlike its name, a client cannot make this up."""
    parts = urlsplit(redirect_uri)
    return parts.netloc if parts.scheme in ("http", "https") else f"{parts.scheme}://{parts.netloc}"


def grants_where(tx: Transaction, *conditions: ColumnElement[bool]) -> list[Grant]:
    """Those in force, newest first."""
    rows = tx.execute(
        select(oauth_grants, oauth_clients.c.name)
        .join(oauth_clients)
        .where(oauth_grants.c.expires_at > tx.now, *conditions)
        .order_by(oauth_grants.c.created_at.desc(), oauth_grants.c.id)
    ).all()
    return [
        Grant(
            row.id,
            row.client_id,
            row.name,
            agent_by_id(tx, row.agent_id),
            all_users(tx)[row.user_id],
            row.redirect_uri,
            row.code_challenge,
            row.created_at,
            row.renewed_at,
        )
        for row in rows
    ]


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


def grants_for(tx: Transaction, user: User) -> list[Grant]:
    """What a user may see and revoke: their own grants, and those that they could give now."""
    givers = _givers(tx)
    return [
        grant
        for grant in grants_where(tx)
        if user.admin or user.id == grant.user.id or givers.get(grant.agent.id) == {user.id}
    ]


def give_grant(
    tx: Transaction,
    user: User,
    agent_id: str,
    client: Client,
    *,
    code: str,
    code_challenge: str,
    redirect_uri: str,
) -> None:
    if agent_id not in {agent.id for agent in grantable_agents(tx, user)}:
        message = (
            "Only an admin, or the user who gave all of its mandates, may let a client act as an "
            "agent. Choose one of those listed."
        )
        raise Refusal(Code.NOT_PERMITTED, message, "agent")
    parties = {"client_id": client.id, "agent_id": agent_id, "user_id": user.id}
    row = {
        "id": new_id(),
        "code_digest": digest_of(code),
        "code_challenge": code_challenge,
        "redirect_uri": redirect_uri,
        "created_at": tx.now,
        "expires_at": tx.now + CODE_SECONDS,
    }
    tx.execute(insert(oauth_grants), row | parties)
    tx.execute(update(oauth_clients).where(oauth_clients.c.id == client.id).values(expires_at=None))
    tx.record("grant_given", grant_id=row["id"], **parties)


def revoke_grant(tx: Transaction, grant_id: str, by: User) -> Grant:
    for grant in grants_for(tx, by):
        if grant.id == grant_id.strip().lower():
            end_grants(tx, oauth_grants.c.id == grant.id, "revoked", by)
            return grant
    message = (
        f"There is no grant {quote(grant_id)} that {by.name} may revoke. It may have ended "
        "already: look at the list of grants."
    )
    raise Refusal(Code.NOT_FOUND, message, "grant")


def end_grants_of(tx: Transaction, party: Agent | User, by: User | None) -> None:
    if isinstance(party, Agent):
        end_grants(tx, oauth_grants.c.agent_id == party.id, "agent_revoked", by)
    else:
        end_grants(tx, oauth_grants.c.user_id == party.id, "user_removed", by)


def end_other_members_grants(tx: Transaction, agent_ids: Collection[str], owner: User) -> None:
    """When `owner` gives a mandate, which a client that another member let in must not use."""
    others = [user.id for user in all_users(tx).values() if not user.admin and user.id != owner.id]
    theirs = oauth_grants.c.agent_id.in_(agent_ids) & oauth_grants.c.user_id.in_(others)
    end_grants(tx, theirs, "mandate_of_another", owner)


def end_grants(
    tx: Transaction, which: ColumnElement[bool], reason: str, by: User | None = None
) -> None:
    """With all their tokens, at once and in every process."""
    theirs = credentials.c.grant_id.in_(select(oauth_grants.c.id).where(which))
    if tx.execute(delete(credentials).where(theirs)).rowcount:
        tx.rights_changed()
    ended = delete(oauth_grants).where(which).returning(oauth_grants.c.id, oauth_grants.c.agent_id)
    for row in tx.execute(ended).all():
        tx.record(
            "grant_ended", grant_id=row.id, agent_id=row.agent_id, reason=reason, by=by and by.id
        )
