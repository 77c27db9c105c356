"""Agents, and what they present as bearers: keys and OAuth access tokens, stored as hashes."""

import hashlib
import secrets
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import Row, delete, insert, select, update

from gateway.errors import Code, Refusal, nearest, quote
from gateway.identity.users import User, all_users, handle, valid_name
from gateway.store.database import Database, Transaction, new_id
from gateway.store.tables.base import state
from gateway.store.tables.identity import agents, credentials

FROM_KEY = "key"
"""The `grant_id` of an access token that an agent got with its key, as client credentials."""
ALL = "all"


class Status(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    REVOKED = "revoked"


@dataclass(frozen=True)
class Agent:
    id: str
    name: str
    status: Status
    created_at: float
    paused_with: str | None = None
    """Set if it was paused together with others: `ALL`, or the id of its team."""
    key_series: str | None = None
    """Only the thread keys that name this one hold."""


def _agent(row: Row[Any]) -> Agent:
    status = Status(row.status)
    return Agent(row.id, row.name, status, row.created_at, row.paused_with, row.key_series)


def all_agents(tx: Transaction) -> list[Agent]:
    """Oldest first, with the revoked ones."""
    return [_agent(row) for row in tx.execute(select(agents).order_by(agents.c.created_at))]


def agent_by_id(tx: Transaction, agent_id: str) -> Agent:
    """A user's id stands for that person calling by hand, with `hap-gateway call`."""

    def load() -> Agent:
        if row := tx.execute(select(agents).where(agents.c.id == agent_id)).first():
            return _agent(row)
        if user := all_users(tx).get(agent_id):
            status = Status.PAUSED if all_are_paused(tx) else Status.ACTIVE
            return Agent(
                user.id, f"{user.name} (by hand)", Status.REVOKED if user.removed else status, 0
            )
        raise Refusal(Code.NOT_FOUND, "No agent has that id.", "agent")

    return tx.cached(("agent", agent_id), load)


def agent_named(tx: Transaction, name: str) -> Agent:
    if row := tx.execute(select(agents).where(agents.c.handle == handle(name))).first():
        return _agent(row)
    known = [agent.name for agent in all_agents(tx) if agent.status is not Status.REVOKED]
    message = (
        f"There is no agent {quote(name)}, or it was revoked. {nearest(name, known[:50])} "
        "`hap-gateway agent add NAME` adds one."
    )
    raise Refusal(Code.NOT_FOUND, message, "agent")


def add_agent(tx: Transaction, name: str, by: User | None = None) -> Agent:
    """An agent with no credential yet."""
    name = valid_name(name)
    if tx.execute(select(agents.c.id).where(agents.c.handle == handle(name))).first():
        message = f"There is an agent {name!r} already. Choose another name, or replace its key."
        raise Refusal(Code.INVALID_INPUT, message, "name")
    agent = Agent(new_id(), name, Status.ACTIVE, tx.now)
    row = {"id": agent.id, "name": name, "handle": handle(name), "status": agent.status}
    tx.execute(insert(agents), row | {"created_at": tx.now})
    tx.record("agent_added", agent_id=agent.id, name=name, by=by and by.id)
    tx.rights_changed()
    if all_are_paused(tx):
        set_status(tx, agent, Status.PAUSED, by, ALL)
    return agent_by_id(tx, agent.id)


def all_are_paused(tx: Transaction) -> bool:
    """Then a new agent starts paused, and no one calls by hand. An admin may resume one by name."""
    return tx.cached("all paused", lambda: bool(tx.execute(select(state.c.all_paused)).scalar()))


def set_all_paused(tx: Transaction, paused: bool, by: User | None) -> None:
    """Only the mark. admin/accounts.py pauses or resumes each agent."""
    tx.execute(update(state).values(all_paused=paused))
    tx.record("all_paused" if paused else "all_resumed", by=by and by.id)
    tx.rights_changed()


def set_status(
    tx: Transaction,
    agent: Agent,
    status: Status,
    by: User | None = None,
    paused_with: str | None = None,
) -> None:
    """Only the agent's own row. admin/accounts.py also ends what depends on it."""
    before = agent_by_id(tx, agent.id)
    if before.status is Status.REVOKED:
        message = f"The agent {agent.name!r} was revoked, which is final. Add a new one."
        raise Refusal(Code.INVALID_INPUT, message, "agent")
    if (before.status, before.paused_with) != (status, paused_with):
        freed = {"handle": None} if status is Status.REVOKED else {}
        own = update(agents).where(agents.c.id == agent.id)
        tx.execute(own.values(status=status, paused_with=paused_with, **freed))
        event = "agent_resumed" if status is Status.ACTIVE else f"agent_{status}"
        tx.record(event, agent_id=agent.id, by=by and by.id)
        tx.rights_changed()
        if status is not Status.ACTIVE:
            end_thread_keys(tx, agent)


class ThreadKey(NamedTuple):
    """What the key of one wake-up reaches. `thread_keys.py` has its text."""

    connector: str
    target: str | None
    """The mailbox that was behind the connector."""
    message_id: str
    thread_id: str | None
    """None where the message is a thread of its own."""
    expires_at: float
    series: str | None
    correspondent: str | None = None
    """Where the thread is answered. Of our own mail, the key sees only what went there."""


def end_thread_keys(tx: Transaction, agent: Agent) -> None:
    """For good. The series is random, so that none comes round again after a restore."""
    tx.execute(update(agents).where(agents.c.id == agent.id).values(key_series=new_id()))
    tx.rights_changed()


class Caller(NamedTuple):
    """Who a request claims to be from. `confirm` says whether that still holds."""

    agent_id: str
    digest: str | None = None
    """None for a thread's key, and for a person at the command line, who has the database."""
    expires_at: float | None = None
    thread_key: ThreadKey | None = None


def digest_of(secret: str) -> str:
    """Secrets are 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def new_key(tx: Transaction, agent: Agent, by: User | None = None) -> str:
    """Give the agent a key, in place of any that it has."""
    end_thread_keys(tx, agent)
    key = "hap_" + secrets.token_urlsafe(32)
    old = credentials.c.grant_id.is_(None) | (credentials.c.grant_id == FROM_KEY)
    tx.execute(delete(credentials).where(credentials.c.agent_id == agent.id, old))
    tx.execute(insert(credentials), {"digest": digest_of(key), "agent_id": agent.id})
    tx.record("agent_key_issued", agent_id=agent.id, by=by and by.id)
    tx.rights_changed()
    return key


def has_key(tx: Transaction, agent: Agent) -> bool:
    its_own = credentials.c.agent_id == agent.id, credentials.c.grant_id.is_(None)
    return tx.execute(select(credentials.c.digest).where(*its_own)).first() is not None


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
    if (key := caller.thread_key) and (
        key.expires_at <= tx.latest
        or key.series != agent.key_series
        or agent.status is not Status.ACTIVE
    ):
        message = (
            "The wake-up's key has expired, or a person has ended it. Stop, and wait for the next."
        )
        raise Refusal(Code.UNAUTHENTICATED, message, "Authorization")
    return agent


def recognise(database: Database, secret: str) -> Caller | None:
    """From memory alone, and so perhaps out of date: enough to start a call, which confirms it."""
    caller: Caller | None = database.last_cached(("credential", digest_of(secret)))
    return caller


def authenticate(tx: Transaction, secret: str) -> Caller:
    caller = _holder(tx, digest_of(secret))
    confirm(tx, caller)
    return caller
