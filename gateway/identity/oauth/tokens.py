"""Access tokens and refresh tokens. Only hashes are stored."""

import secrets

from sqlalchemy import delete, insert, select, union_all, update

from gateway.identity.credentials import FROM_KEY, digest_of
from gateway.identity.oauth.grants import ClientGrant, end_grants, grants_where
from gateway.store.tables.identity import credentials, oauth_clients, oauth_grants
from gateway.store.tables.identity import oauth_refresh_tokens as refresh_tokens
from gateway.store.transactions import Transaction

IDLE_SECONDS = 30 * 86400
RACE_SECONDS = 10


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


def is_reused(tx: Transaction, token: str) -> bool:
    stored = select(refresh_tokens.c.spent_at).where(refresh_tokens.c.digest == digest_of(token))
    spent_at: float | None = tx.execute(stored).scalar()
    return spent_at is not None and tx.now > spent_at + RACE_SECONDS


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
    end_grants(tx, oauth_grants.c.expires_at <= tx.now, "expired")
    tx.execute(delete(refresh_tokens).where(refresh_tokens.c.expires_at <= tx.now))
    tx.execute(delete(oauth_clients).where(oauth_clients.c.expires_at <= tx.now))
    if tx.execute(delete(credentials).where(credentials.c.expires_at <= tx.now)).rowcount:
        tx.rights_changed()
