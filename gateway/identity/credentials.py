"""What agents present as bearers: keys and OAuth access tokens. Only hashes are stored."""

import hashlib
import secrets
from typing import NamedTuple

from sqlalchemy import delete, insert, select

from gateway.errors import Code, Refusal
from gateway.identity.agents import Agent, Status, agent_by_id
from gateway.identity.users import User
from gateway.store.database import Database
from gateway.store.tables.identity import credentials
from gateway.store.transactions import Transaction

FROM_KEY = "key"
"""The `grant_id` of an access token that an agent got with its key, as client credentials."""


class Caller(NamedTuple):
    """Who a request claims to be from. `confirm` says whether that still holds."""

    agent_id: str
    digest: str | None = None
    """None for a person at the command line, who has the database itself."""
    expires_at: float | None = None


def digest_of(secret: str) -> str:
    """Secrets are 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def new_key(tx: Transaction, agent: Agent, by: User | None = None) -> str:
    """Give the agent a key, in place of any that it has."""
    key = "hap_" + secrets.token_urlsafe(32)
    old = credentials.c.grant_id.is_(None) | (credentials.c.grant_id == FROM_KEY)
    tx.execute(delete(credentials).where(credentials.c.agent_id == agent.id, old))
    tx.execute(insert(credentials), {"digest": digest_of(key), "agent_id": agent.id})
    tx.record("agent_key_issued", agent_id=agent.id, by=by and by.id)
    tx.rights_changed()
    return key


def unauthenticated() -> Refusal:
    message = (
        "The bearer key or token is missing, unknown, expired or revoked. Send the header "
        "`Authorization: Bearer KEY`, with a key from `hap-gateway agent add`, or sign in."
    )
    return Refusal(Code.UNAUTHENTICATED, message, "Authorization")


def _holder(tx: Transaction, digest: str) -> Caller:
    def load() -> Caller:
        row = tx.execute(select(credentials).where(credentials.c.digest == digest)).first()
        if row is None:
            raise unauthenticated()
        return Caller(row.agent_id, digest, row.expires_at)

    return tx.cached(("credential", digest), load)


def confirm(tx: Transaction, caller: Caller) -> Agent:
    if caller.digest:
        caller = _holder(tx, caller.digest)
    agent = agent_by_id(tx, caller.agent_id)
    if agent.status is Status.REVOKED or (caller.expires_at and caller.expires_at <= tx.now):
        raise unauthenticated()
    return agent


def recognise(database: Database, secret: str) -> Caller | None:
    """From memory alone, and so perhaps out of date: enough to start a call, which confirms it."""
    caller: Caller | None = database.last_cached(("credential", digest_of(secret)))
    return caller


def authenticate(tx: Transaction, secret: str) -> Caller:
    caller = _holder(tx, digest_of(secret))
    confirm(tx, caller)
    return caller
