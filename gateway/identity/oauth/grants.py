"""Grants: a user's leave for one client to act as one agent."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from authlib.oauth2.rfc6749 import AuthorizationCodeMixin, TokenMixin
from sqlalchemy import ColumnElement, delete, insert, select, update

from gateway.identity.agents import Agent, agent_by_id
from gateway.identity.credentials import digest_of
from gateway.identity.oauth.clients import Client
from gateway.identity.users import User, all_users
from gateway.store.ids import new_id
from gateway.store.tables.identity import credentials, oauth_clients, oauth_grants
from gateway.store.transactions import Transaction

CODE_SECONDS = 300


@dataclass(frozen=True)
class ClientGrant(AuthorizationCodeMixin, TokenMixin):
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


def grants_where(tx: Transaction, *conditions: ColumnElement[bool]) -> list[ClientGrant]:
    """Those in force, newest first."""
    rows = tx.execute(
        select(oauth_grants, oauth_clients.c.name)
        .join(oauth_clients)
        .where(oauth_grants.c.expires_at > tx.now, *conditions)
        .order_by(oauth_grants.c.created_at.desc(), oauth_grants.c.id)
    ).all()
    return [
        ClientGrant(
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


def add_grant(
    tx: Transaction,
    user: User,
    agent_id: str,
    client: Client,
    *,
    code: str,
    code_challenge: str,
    redirect_uri: str,
) -> None:
    """admin/client_grants.py has made sure that this user may."""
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


def end_grants_of(tx: Transaction, party: Agent | User, by: User | None) -> None:
    if isinstance(party, Agent):
        end_grants(tx, oauth_grants.c.agent_id == party.id, "agent_revoked", by)
    else:
        end_grants(tx, oauth_grants.c.user_id == party.id, "user_removed", by)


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
