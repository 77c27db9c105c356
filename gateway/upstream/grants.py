"""The gateway's OAuth grant at a connector: encrypted, and shared by all processes."""

import secrets
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

from sqlalchemy import delete, insert, select, update

from gateway.store.database import Transaction
from gateway.store.tables.connectors import connector_grants as grants

EARLY_SECONDS = 60
NEVER = 1e18

# The stored format: its keys, which never change, in the order of `ConnectorGrant`'s fields.
_STORED = (
    *("url", "resource", "token_endpoint", "client_id", "client_secret", "auth_method"),
    *("access_token", "refresh_token", "refresh_at", "expires_at"),
)


@dataclass(frozen=True, repr=False)
class ConnectorGrant:
    url: str  # the only address that the access token may be sent to
    resource: str
    token_endpoint: str
    client_id: str
    client_secret: str | None = None
    auth_method: str | None = None
    access_token: str = ""
    refresh_token: str | None = None
    refresh_at: float = 0
    expires_at: float = 0

    def renewed(self, answer: Mapping[str, Any], asked_at: float) -> "ConnectorGrant":
        """With a token endpoint's answer. Raises ValueError if that holds no usable token."""
        token, refresh_token = answer.get("access_token"), answer.get("refresh_token")
        if not (isinstance(token, str) and token and token.isascii() and token.isprintable()):
            raise ValueError("the answer holds no access token")
        life = float(answer.get("expires_in") or NEVER)
        return replace(
            self,
            access_token=token,
            refresh_token=str(refresh_token) if refresh_token else self.refresh_token,
            refresh_at=asked_at + life - min(EARLY_SECONDS, life / 2),
            expires_at=asked_at + life,
        )


@dataclass(frozen=True)
class Held:
    """A stored grant, as it was at `now` on the database's clock."""

    grant: ConnectorGrant
    version: str
    refreshing_until: float | None
    ended: str | None
    now: float


def held_grant(tx: Transaction, id: str) -> Held | None:
    row = tx.execute(select(grants).where(grants.c.id == id)).one_or_none()
    if row is None:
        return None
    stored = tx.vault.decrypt(row.sealed, _place(id))
    grant = ConnectorGrant(*(stored[key] for key in _STORED))
    return Held(grant, row.version, row.refreshing_until, row.ended, tx.now)


def store_grant(tx: Transaction, id: str, grant: ConnectorGrant) -> None:
    forget_grant(tx, id)
    tx.execute(insert(grants).values(id=id, **_columns(tx, id, grant)))


def forget_grant(tx: Transaction, id: str) -> bool:
    return tx.execute(delete(grants).where(grants.c.id == id)).rowcount > 0


def claim_refresh(tx: Transaction, id: str, version: str, seconds: float) -> bool:
    """Take the one right to present this version's refresh token. It never passes to another."""
    unclaimed = (
        grants.c.id == id,
        grants.c.version == version,
        grants.c.refreshing_until.is_(None),
    )
    claim = update(grants).where(*unclaimed).values(refreshing_until=tx.now + seconds)
    return tx.execute(claim).rowcount == 1


def finish_refresh(tx: Transaction, id: str, version: str, outcome: ConnectorGrant | str) -> None:
    """Store the grant to go on with, or why there is none, unless a sign-in came in between."""
    values = (
        _columns(tx, id, outcome) if isinstance(outcome, ConnectorGrant) else {"ended": outcome}
    )
    tx.execute(update(grants).where(grants.c.id == id, grants.c.version == version).values(values))


def _columns(tx: Transaction, id: str, grant: ConnectorGrant) -> dict[str, Any]:
    sealed = tx.vault.encrypt(dict(zip(_STORED, astuple(grant), strict=True)), _place(id))
    return {"sealed": sealed, "version": secrets.token_hex(8), "refreshing_until": None}


def _place(id: str) -> str:
    return f"connector_grants/{id}"
