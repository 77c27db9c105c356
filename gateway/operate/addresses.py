"""The address at which people and agents reach the gateway."""

from sqlalchemy import select, update

from gateway.settings import Settings
from gateway.store.tables.base import state
from gateway.store.transactions import Transaction

DEFAULT_PORT = 8400


def served_url(settings: Settings, host: str, port: int) -> str:
    local = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
    return settings.public_url or f"http://{f'[{local}]' if ':' in local else local}:{port}"


def remember_url(tx: Transaction, url: str) -> None:
    tx.execute(update(state).values(url=url))


def known_url(tx: Transaction, settings: Settings) -> str:
    """For a command, which does not know the server's port."""
    last: str | None = tx.execute(select(state.c.url)).scalar()
    return settings.public_url or last or served_url(settings, "", DEFAULT_PORT)
