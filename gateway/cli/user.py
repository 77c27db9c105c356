"""`user`."""

from typing import Annotated, Any

import typer

from gateway.admin import accounts
from gateway.admin.addresses import known_url
from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, table
from gateway.errors import Code, Refusal
from gateway.identity.sessions import LINK_MINUTES
from gateway.identity.users import User, current_users, user_named

app = typer.Typer(
    name="user", help="The people who give mandates and approve.", no_args_is_help=True
)


def _json(user: User) -> dict[str, Any]:
    return {"name": user.name, "user_id": user.id, "email": user.email, "admin": user.admin}


@app.command()
def add(
    name: str,
    email: Annotated[str | None, typer.Option(help="As your OpenID provider knows them.")] = None,
    admin: Annotated[bool, typer.Option("--admin", help="The first user always is one.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add a user."""
    with access.writing() as tx:
        user = accounts.create_user(tx, name, email, admin=admin)
    emit(as_json, _json(user), f"Added {user.name}, as {'an admin' if user.admin else 'a member'}.")


@app.command()
def edit(
    name: str,
    email: Annotated[str | None, typer.Option(help='A new address; "" takes it away.')] = None,
    admin: Annotated[bool | None, typer.Option("--admin/--member", help="A new role.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change a user's address or role."""
    if email is None and admin is None:
        raise Refusal(Code.INVALID_INPUT, "Say what to change: --email, --admin or --member.")
    with access.writing() as tx:
        user = user_named(tx, name)
        wanted = user.email if email is None else email
        user = accounts.edit_user(tx, user, wanted, admin=user.admin if admin is None else admin)
    role = "an admin" if user.admin else "a member"
    emit(as_json, _json(user), f"{user.name} is {role}, with {user.email or 'no address'}.")


@app.command("list")
def list_users(as_json: AsJson = False) -> None:
    """List the users."""
    with access.reading() as tx:
        users = current_users(tx)
    rows = [(user.name, "admin" if user.admin else "member", user.email) for user in users]
    empty = "There are no users. `hap-gateway user add NAME` adds one."
    emit(as_json, [_json(user) for user in users], table(("name", "role", "email"), rows, empty))


@app.command()
def link(name: str, as_json: AsJson = False) -> None:
    """Print a link that signs a user in to the console, once."""
    with access.writing() as tx:
        user = user_named(tx, name)
        url = accounts.issue_link(tx, user, known_url(tx, access.settings()))
    emit(as_json, {"name": user.name, "url": url, "expires_in": LINK_MINUTES * 60}, url)


@app.command("sign-out")
def sign_out(
    name: str,
    as_json: AsJson = False,
    passkeys: Annotated[bool, typer.Option("--passkeys", help="Remove those too.")] = False,
) -> None:
    """End a user's console sessions, unused sign-in links and connected clients."""
    with access.writing() as tx:
        user = user_named(tx, name)
        removed = f" Passkeys removed: {accounts.remove_passkeys(tx, user)}." if passkeys else ""
        said = accounts.sign_out_everywhere(tx, user)
    emit(as_json, _json(user), said + removed)


@app.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a user, and end their sessions and mandates."""
    with access.writing() as tx:
        user = user_named(tx, name)
        ended = accounts.what_ends_with(tx, user)
        accounts.remove_user(tx, user)
    lines = [f"{heading}: {'; '.join(listed)}." for heading, listed in ended.items()]
    said = f"Removed {user.name}. Their sessions and mandates have ended."
    emit(as_json, _json(user), "\n".join([said, *lines]))
