"""Console sessions, and the one-time links that start one. A removed user's are no good."""

import secrets
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, delete, insert, select, update

from gateway.errors import Code, Refusal
from gateway.identity.agents import digest_of
from gateway.identity.users import User, all_users
from gateway.store.database import Transaction, new_id
from gateway.store.tables.identity import sessions, sign_in_links

LINK_MINUTES = 15


@dataclass(frozen=True)
class Session:
    id: str
    user: User
    method: str
    """link, passkey or openid."""
    created_at: float
    expires_at: float
    device: str | None = None


def _session(tx: Transaction, row: Row[Any]) -> Session:
    user = all_users(tx)[row.user_id]
    return Session(row.id, user, row.method, row.created_at, row.expires_at, row.device)


def start_session(
    tx: Transaction,
    user: User,
    method: str,
    hours: float,
    device: str | None = None,
    secret: str | None = None,
) -> str:
    """Gives the secret for the browser's cookie."""
    secret, session_id = secret or secrets.token_urlsafe(32), new_id()
    tx.execute(delete(sessions).where(sessions.c.expires_at <= tx.now))
    row: dict[str, object] = {
        "id": session_id,
        "digest": digest_of(secret),
        "user_id": user.id,
        "method": method,
    }
    row |= {"device": device, "created_at": tx.now, "expires_at": tx.now + hours * 3600}
    tx.execute(insert(sessions), row)
    tx.record("signed_in", user_id=user.id, session_id=session_id, method=method)
    return secret


def find_session(tx: Transaction, secret: str) -> Session | None:
    current = (sessions.c.digest == digest_of(secret)) & (sessions.c.expires_at > tx.now)
    row = tx.execute(select(sessions).where(current)).first()
    session = _session(tx, row) if row else None
    return None if session is None or session.user.removed else session


def current_sessions(tx: Transaction) -> list[Session]:
    """Newest first."""
    query = select(sessions).where(sessions.c.expires_at > tx.now)
    found = [_session(tx, row) for row in tx.execute(query.order_by(sessions.c.id.desc())).all()]
    return [session for session in found if not session.user.removed]


def prolong(tx: Transaction, session: Session, days: float) -> None:
    """Counted from its start, so that asking again gains nothing."""
    until = max(session.created_at + days * 86_400, session.expires_at)
    tx.execute(update(sessions).where(sessions.c.id == session.id).values(expires_at=until))
    tx.record("session_prolonged", user_id=session.user.id, session_id=session.id)


def end_session(tx: Transaction, session: Session) -> None:
    tx.execute(delete(sessions).where(sessions.c.id == session.id))
    tx.record("signed_out", user_id=session.user.id, session_id=session.id)


def end_all_sessions(tx: Transaction, user: User, by: User | None = None) -> None:
    """Unused sign-in links end too, since each is a session to come."""
    for table in (sessions, sign_in_links):
        tx.execute(delete(table).where(table.c.user_id == user.id))
    tx.record("signed_out_everywhere", user_id=user.id, by=by and by.id)


def new_link(tx: Transaction, user: User, url: str, by: User | None = None) -> str:
    """`url` is the gateway's."""
    secret = secrets.token_hex(32)  # no character that a chat or a terminal would cut off
    tx.execute(delete(sign_in_links).where(sign_in_links.c.expires_at <= tx.now))
    row = {"digest": digest_of(secret), "user_id": user.id}
    tx.execute(insert(sign_in_links), row | {"expires_at": tx.now + LINK_MINUTES * 60})
    tx.record("sign_in_link_issued", user_id=user.id, by=by and by.id)
    return f"{url}/sign-in/{secret}"


def link_holder(tx: Transaction, secret: str) -> User:
    """Whom the link would sign in. Looking does not use it up."""
    current = (sign_in_links.c.digest == digest_of(secret)) & (sign_in_links.c.expires_at > tx.now)
    user_id = tx.execute(select(sign_in_links.c.user_id).where(current)).scalar()
    if user_id is None or all_users(tx)[user_id].removed:
        message = (
            f"This sign-in link was used already, is more than {LINK_MINUTES} minutes old, or is "
            "incomplete. Ask an admin for a new one."
        )
        raise Refusal(Code.UNAUTHENTICATED, message, "link")
    return all_users(tx)[user_id]


def spend_link(tx: Transaction, secret: str) -> User:
    user = link_holder(tx, secret)
    tx.execute(delete(sign_in_links).where(sign_in_links.c.digest == digest_of(secret)))
    return user
