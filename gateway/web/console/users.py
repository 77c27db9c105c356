"""Users: adding, editing and removing them, and ending their sessions."""

from collections import Counter
from typing import Any

from starlette.responses import Response

from gateway.admin import accounts
from gateway.errors import Code, Refusal
from gateway.identity.passkeys import passkeys_of
from gateway.identity.sessions import LINK_MINUTES, current_sessions
from gateway.identity.users import User, all_users, current_users
from gateway.store.database import Transaction
from gateway.web.console.pages import Pages, Visit

pages = Pages()


@pages.get("/users", "admins")
async def users(visit: Visit, error: Refusal | None = None) -> Response:
    listed, sessions = await visit.read(lambda tx: (current_users(tx), current_sessions(tx)))
    return await visit.render(
        "users.html",
        users=listed,
        sessions=Counter(session.user.id for session in sessions),
        link=visit.cookies.take("link"),
        link_minutes=LINK_MINUTES,
        error=error,
    )


@pages.post("/users", "admins")
async def add(visit: Visit) -> Response:
    name, email, admin = visit.field("name"), visit.field("email"), visit.field("role") == "admin"
    try:
        user = await visit.write(
            lambda tx: accounts.create_user(tx, name, email, admin=admin, by=visit.user)
        )
    except Refusal as refusal:
        return await users(visit, refusal)
    return visit.redirect("/users", f"Added {user.name}.")


@pages.post("/users/{id}/link", "admins")
async def link(visit: Visit) -> Response:
    def work(tx: Transaction) -> dict[str, str]:
        user = _user(tx, visit)
        return {"name": user.name, "url": accounts.issue_link(tx, user, visit.url, visit.user)}

    visit.cookies.keep("link", await visit.write(work), 60)
    return visit.redirect("/users")


@pages.post("/users/{id}/sign-out", "admins")
async def sign_out(visit: Visit) -> Response:
    said = await visit.write(
        lambda tx: accounts.sign_out_everywhere(tx, _user(tx, visit), visit.user)
    )
    return visit.redirect("/users", said)


@pages.get("/users/{id}", "admins")
async def one(visit: Visit, error: Refusal | None = None) -> Response:
    def load(tx: Transaction) -> dict[str, Any]:
        user = _user(tx, visit)
        return {
            "user": user,
            "ends": accounts.what_ends_with(tx, user),
            "passkeys": passkeys_of(tx, user),
            "stamp": _stamp(tx, user),
        }

    return await visit.render("user.html", error=error, **await visit.read(load))


@pages.post("/users/{id}", "admins")
async def edit(visit: Visit) -> Response:
    email, admin = visit.field("email"), visit.field("role") == "admin"
    try:
        user = await visit.write(
            lambda tx: accounts.edit_user(
                tx, _as_shown(tx, visit), email, admin=admin, by=visit.user
            )
        )
    except Refusal as refusal:
        return await one(visit, refusal)
    is_out = user.id == visit.user.id and not user.admin
    return visit.redirect("/account" if is_out else "/users", f"Saved {user.name}.")


@pages.post("/users/{id}/passkeys/remove", "admins")
async def remove_passkeys(visit: Visit) -> Response:
    await visit.write(lambda tx: accounts.remove_passkeys(tx, _user(tx, visit), visit.user))
    return visit.redirect(f"/users/{visit.id}", "Their passkeys no longer sign them in.")


@pages.post("/users/{id}/remove", "admins")
async def remove(visit: Visit) -> Response:
    try:
        await visit.write(lambda tx: accounts.remove_user(tx, _as_shown(tx, visit), visit.user))
    except Refusal as refusal:
        return await one(visit, refusal)
    return visit.redirect("/users", "Removed. Their sessions and mandates have ended.")


def _stamp(tx: Transaction, user: User) -> str:
    """It changes with what the user's page says."""
    return tx.vault.digest(str([user.email, user.admin, accounts.what_ends_with(tx, user)]))


def _as_shown(tx: Transaction, visit: Visit) -> User:
    """An old page must not undo a demotion, or end a mandate that it did not list."""
    user = _user(tx, visit)
    if visit.field("stamp") not in ("", _stamp(tx, user)):
        message = (
            f"Nothing was changed: {user.name}’s role, address or work has changed since you "
            "opened this page. It now shows how things stand. Look, and try again."
        )
        raise Refusal(Code.INVALID_INPUT, message, "stamp")
    return user


def _user(tx: Transaction, visit: Visit) -> User:
    if (user := all_users(tx).get(visit.id)) and not user.removed:
        return user
    raise Refusal(Code.NOT_FOUND, "There is no such user. Choose one from the list.", "id")
