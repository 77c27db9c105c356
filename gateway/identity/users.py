"""Users: the people who give mandates and approve. The rules for their names are agents' too."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import insert, select, update

from gateway.errors import Code, Refusal, nearest, quote
from gateway.store.database import Transaction, new_id
from gateway.store.tables.identity import users

_NAME = re.compile(r"\w[\w.@+'’ -]{0,63}")
_EMAIL = re.compile(r"""[^\s<>@,;:"()\[\]\\]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}""")


def handle(name: str) -> str:
    """What a name is looked up by. Letter case and spacing do not tell two names apart."""
    kept = name.encode(errors="replace").decode().replace("\0", "?")
    return " ".join(unicodedata.normalize("NFKC", kept).casefold().split())


def valid_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip())
    # Many scripts write vowels as marks, which \w does not match.
    spelled = name[:1] + "".join("a" if _is_mark(c) else c for c in name[1:])
    if not _NAME.fullmatch(spelled):
        message = (
            f"{quote(name)} cannot be a name. Use up to 64 letters, digits, spaces and . _ - @, "
            "starting with a letter or a digit."
        )
        raise Refusal(Code.INVALID_INPUT, message, "name")
    return name


def _is_mark(character: str) -> bool:
    """Not the few that are drawn as nothing, with which two names would look the same."""
    blank = re.search("VARIATION|JOINER|INHERENT", unicodedata.name(character, ""))
    return unicodedata.category(character) in ("Mn", "Mc") and not blank


@dataclass(frozen=True)
class User:
    id: str
    name: str
    email: str | None
    admin: bool
    removed: bool

    @property
    def did(self) -> str:
        return user_did(self.id)


def user_did(user_id: str) -> str:
    return f"did:hap:user:{user_id}"


def all_users(tx: Transaction) -> Mapping[str, User]:
    """By id, oldest first, with the removed ones: records still name them."""

    def load() -> dict[str, User]:
        rows = tx.execute(select(users).order_by(users.c.created_at, users.c.id))
        return {r.id: User(r.id, r.name, r.email, r.admin, r.handle is None) for r in rows}

    return tx.cached("users", load)


def current_users(tx: Transaction) -> list[User]:
    return [user for user in all_users(tx).values() if not user.removed]


def user_named(tx: Transaction, name: str) -> User:
    known = current_users(tx)
    for user in known:
        if handle(user.name) == handle(name):
            return user
    message = (
        f"There is no user {quote(name)}. {nearest(name, (user.name for user in known))} "
        "`hap-gateway user add NAME` adds one."
    )
    raise Refusal(Code.NOT_FOUND, message, "user")


def add_user(
    tx: Transaction,
    name: str,
    *,
    email: str | None = None,
    admin: bool = False,
    by: User | None = None,
) -> User:
    """The first user is an admin, so that someone is."""
    name, known = valid_name(name), current_users(tx)
    email = _free_email(email, known)
    for other in known:
        if handle(other.name) == handle(name):
            message = f"There is a user {other.name!r} already. Choose another name."
            raise Refusal(Code.INVALID_INPUT, message, "name")
    user = User(new_id(), name, email, admin or not known, removed=False)
    row = {"id": user.id, "name": name, "handle": handle(name), "email": email}
    tx.execute(insert(users), row | {"admin": user.admin, "created_at": tx.now})
    tx.record("user_added", user_id=user.id, name=name, admin=user.admin, by=by and by.id)
    tx.rights_changed()
    return user


def change_user(
    tx: Transaction, user: User, email: str | None, admin: bool, by: User | None
) -> User:
    """Only the user's own row. admin/accounts.py also sees to what depends on it."""
    if email != user.email:
        email = _free_email(email, [each for each in current_users(tx) if each.id != user.id])
    changed = replace(user, email=email, admin=admin)
    if changed != user:
        tx.execute(update(users).where(users.c.id == user.id).values(email=email, admin=admin))
        said = {"admin": admin, "new_email": email != user.email, "by": by and by.id}
        tx.record("user_edited", user_id=user.id, **said)
        tx.rights_changed()
    return changed


def _free_email(typed: str | None, others: Sequence[User]) -> str | None:
    email = (typed or "").strip().lower() or None
    if email and not (_EMAIL.fullmatch(email) and email.isprintable()):
        message = f"{quote(email)} is not an email address. Write it like dana@example.com."
        raise Refusal(Code.INVALID_INPUT, message, "email")
    for other in others:
        if email and other.email == email:
            message = f"The user {other.name!r} has that address already. Give another."
            raise Refusal(Code.INVALID_INPUT, message, "email")
    return email


def mark_removed(tx: Transaction, user: User, by: User | None) -> None:
    """Only the user's own row. admin/accounts.py also ends what depends on it."""
    tx.execute(update(users).where(users.c.id == user.id).values(handle=None, email=None))
    tx.record("user_removed", user_id=user.id, by=by and by.id)
    tx.rights_changed()


def require_present(tx: Transaction, user: User) -> None:
    if all_users(tx)[user.id].removed:
        raise Refusal(Code.NOT_FOUND, f"The user {user.name!r} was removed.", "user")
