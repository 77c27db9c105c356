"""Grants, each a user's permission for one client to act as one agent, and their tokens."""

import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

from authlib.oauth2.rfc6749 import AuthorizationCodeMixin, TokenMixin
from sqlalchemy import ColumnElement, delete, insert, select, union_all, update

from gateway.identity.agents import FROM_KEY, Agent, agent_by_id, digest_of
from gateway.identity.oauth.clients import Client
from gateway.identity.users import User, all_users
from gateway.settings import Settings
from gateway.store.database import Transaction, new_id
from gateway.store.tables.identity import credentials, oauth_clients, oauth_grants
from gateway.store.tables.identity import oauth_refresh_tokens as refresh_tokens

CODE_SECONDS = 300
IDLE_SECONDS = 30 * 86400
RACE_SECONDS: int = Settings.model_fields["refresh_grace_seconds"].default
"""How long a spent refresh token still works, since two windows of a client share their tokens."""
MOST_REFRESHES_BEHIND = 100
"""Finding a token's newest successor takes a step for each refresh since, under the write lock."""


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


def end_grants_of_signed_out(tx: Transaction, user: User, by: User | None) -> None:
    end_grants(tx, oauth_grants.c.user_id == user.id, "user_signed_out", by)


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


def new_access_token(
    tx: Transaction, agent_id: str, grant: ClientGrant | None, seconds: int
) -> str:
    token = "hapa_" + secrets.token_urlsafe(32)
    row = {"digest": digest_of(token), "agent_id": agent_id, "expires_at": tx.now + seconds}
    tx.execute(insert(credentials), row | {"grant_id": grant.id if grant else FROM_KEY})
    return token


def next_refresh_token(tx: Transaction, grant: ClientGrant, spent: str | None) -> str:
    """A token has one successor, so refreshes that race get the same one and never fork a grant."""
    expires_at = tx.now + IDLE_SECONDS
    renewed = update(oauth_grants).values(renewed_at=tx.now, expires_at=expires_at)
    tx.execute(renewed.where(oauth_grants.c.id == grant.id))
    token = spent or secrets.token_urlsafe(32)
    unspent = (refresh_tokens.c.digest == digest_of(token)) & refresh_tokens.c.spent_at.is_(None)
    tx.execute(update(refresh_tokens).where(unspent).values(spent_at=tx.now))
    while True:
        token = "hapr_" + tx.vault.digest("refresh token after", token)
        stored = select(refresh_tokens).where(refresh_tokens.c.digest == digest_of(token))
        if (row := tx.execute(stored).first()) is None:
            new = {"digest": digest_of(token), "grant_id": grant.id, "expires_at": expires_at}
            tx.execute(insert(refresh_tokens), new)
        if row is None or row.spent_at is None:
            return token


def grant_of_refresh_token(tx: Transaction, token: str) -> ClientGrant | None:
    """Whether the token is spent or not."""
    holder = select(refresh_tokens.c.grant_id).where(refresh_tokens.c.digest == digest_of(token))
    return next(iter(grants_where(tx, oauth_grants.c.id.in_(holder))), None)


def grant_of_access_token(tx: Transaction, token: str) -> ClientGrant | None:
    holder = select(credentials.c.grant_id).where(credentials.c.digest == digest_of(token))
    return next(iter(grants_where(tx, oauth_grants.c.id.in_(holder))), None)


def is_reused(tx: Transaction, token: str, grace_seconds: int = RACE_SECONDS) -> bool:
    """Whether it was spent so long ago that someone else must have a copy of it."""
    tokens = refresh_tokens.c
    row = tx.execute(select(refresh_tokens).where(tokens.digest == digest_of(token))).first()
    if row is None or row.spent_at is None:
        return False
    since = select(tokens.digest).where(
        tokens.grant_id == row.grant_id, tokens.spent_at >= row.spent_at
    )
    is_far_behind = tx.execute(since.offset(MOST_REFRESHES_BEHIND).limit(1)).first() is not None
    return is_far_behind or bool(tx.now > row.spent_at + grace_seconds)


def agent_behind(tx: Transaction, presented: list[str]) -> str | None:
    """The agent's id, if one of these is a key, a code or a token of this gateway."""
    digests = [digest_of(secret) for secret in presented]
    granted = select(oauth_grants.c.agent_id)
    found = union_all(
        select(credentials.c.agent_id).where(credentials.c.digest.in_(digests)),
        granted.where(oauth_grants.c.code_digest.in_(digests)),
        granted.join(refresh_tokens).where(refresh_tokens.c.digest.in_(digests)),
    )
    agent_id: str | None = tx.execute(found).scalar()
    return agent_id


def prune(tx: Transaction) -> None:
    end_grants(tx, oauth_grants.c.expires_at <= tx.earliest, "expired")
    tx.execute(delete(refresh_tokens).where(refresh_tokens.c.expires_at <= tx.earliest))
    tx.execute(delete(oauth_clients).where(oauth_clients.c.expires_at <= tx.earliest))
    if tx.execute(delete(credentials).where(credentials.c.expires_at <= tx.earliest)).rowcount:
        tx.rights_changed()
