"""One-time links that sign a user in."""

import secrets

from sqlalchemy import delete, insert, select

from gateway.errors import Code, Refusal
from gateway.identity.credentials import digest_of
from gateway.identity.users import User, all_users
from gateway.store.tables.identity import sign_in_links as links
from gateway.store.transactions import Transaction

LINK_MINUTES = 15


def new_link(tx: Transaction, user: User, url: str, by: User | None = None) -> str:
    """`url` is the gateway's."""
    secret = secrets.token_hex(32)  # no character that a chat or a terminal would cut off
    tx.execute(delete(links).where(links.c.expires_at <= tx.now))
    row = {"digest": digest_of(secret), "user_id": user.id}
    tx.execute(insert(links), row | {"expires_at": tx.now + LINK_MINUTES * 60})
    tx.record("sign_in_link_issued", user_id=user.id, by=by and by.id)
    return f"{url}/sign-in/{secret}"


def link_holder(tx: Transaction, secret: str) -> User:
    """Whom the link would sign in. Looking does not use it up."""
    current = (links.c.digest == digest_of(secret)) & (links.c.expires_at > tx.now)
    user_id = tx.execute(select(links.c.user_id).where(current)).scalar()
    if user_id is None or all_users(tx)[user_id].removed:
        message = (
            f"This sign-in link was used already, is more than {LINK_MINUTES} minutes old, or is "
            "incomplete. Ask an admin for a new one."
        )
        raise Refusal(Code.UNAUTHENTICATED, message, "link")
    return all_users(tx)[user_id]


def spend_link(tx: Transaction, secret: str) -> User:
    user = link_holder(tx, secret)
    tx.execute(delete(links).where(links.c.digest == digest_of(secret)))
    return user
