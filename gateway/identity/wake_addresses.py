"""Where an agent is woken. The URL may hold a token, so it is kept as secret as the signing key."""

import base64
import secrets
from dataclasses import dataclass, field

from sqlalchemy import delete, insert, select, update

from gateway.identity.agents import Agent, end_thread_keys
from gateway.identity.users import User
from gateway.store import wake_ups
from gateway.store.database import Database, Transaction
from gateway.store.tables.wake_ups import wake_addresses

SECRET_PREFIX = "whsec_"
_CACHED = "wake addresses"


@dataclass(frozen=True)
class WakeAddress:
    url: str = field(repr=False)
    secret: str = field(repr=False)
    set_at: float
    set_by: str | None
    """A user's id. None for an operator at a terminal."""
    is_suspended: bool


def all_addresses(tx: Transaction) -> dict[str, WakeAddress]:
    """By the ids of the agents that have one."""

    def load() -> dict[str, WakeAddress]:
        found = {}
        for row in tx.execute(select(wake_addresses).order_by(wake_addresses.c.set_at)):
            url, secret = tx.vault.decrypt(row.sealed, f"wake address {row.agent_id}")
            found[row.agent_id] = WakeAddress(url, secret, row.set_at, row.set_by, row.is_suspended)
        return found

    return tx.cached(_CACHED, load)


def none_is_known(database: Database) -> bool:
    """From memory alone. Any transaction that sees a change of rights makes this false again."""
    return bool(database.last_cached(_CACHED) == {})


def set_address(tx: Transaction, agent: Agent, url: str, by: User | None) -> str:
    """Gives the new secret. All that is open is announced at the new address."""
    _clear(tx, agent)
    secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    sealed = tx.vault.encrypt([url, secret], f"wake address {agent.id}")
    row = {"agent_id": agent.id, "sealed": sealed, "set_at": tx.now, "set_by": by and by.id}
    tx.execute(insert(wake_addresses), row | {"is_suspended": False})
    _changed(tx, "agent_wake_set", agent, by)
    return secret


def remove_address(tx: Transaction, agent: Agent, by: User | None) -> None:
    if agent.id in all_addresses(tx):
        _clear(tx, agent)
        _changed(tx, "agent_wake_removed", agent, by)


def suspend_address(tx: Transaction, agent: Agent, by: User | None) -> None:
    """It is kept, so that people are told why the agent is not woken."""
    own = update(wake_addresses).where(wake_addresses.c.agent_id == agent.id)
    tx.execute(own.values(is_suspended=True))
    _changed(tx, "agent_wake_suspended", agent, by)


def _clear(tx: Transaction, agent: Agent) -> None:
    tx.execute(delete(wake_addresses).where(wake_addresses.c.agent_id == agent.id))
    wake_ups.forget(tx, agent.id)


def _changed(tx: Transaction, event: str, agent: Agent, by: User | None) -> None:
    tx.record(event, agent_id=agent.id, by=by and by.id)
    end_thread_keys(tx, agent)
