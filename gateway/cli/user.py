"""`user`."""

from typing import Annotated, Any

import typer

from gateway.admin import accounts
from gateway.admin.addresses import known_url
from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, table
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
def sign_out(name: str, as_json: AsJson = False) -> None:
    """End a user's console sessions and unused sign-in links."""
    with access.writing() as tx:
        user = user_named(tx, name)
        accounts.sign_out_everywhere(tx, user)
    emit(as_json, _json(user), f"{user.name} is signed out everywhere.")


@app.command()
def remove(name: str, as_json: AsJson = False) -> None:
    """Remove a user, and end their sessions and mandates."""
    from gateway.mandates.signed import all_mandates  # slow to import

    with access.writing() as tx:
        user = user_named(tx, name)
        signed = [mandate.name for mandate in all_mandates(tx, owner=user)]
        accounts.remove_user(tx, user)
    named = f": {', '.join(signed)}" if signed else ""
    emit(
        as_json, _json(user), f"Removed {user.name}. Their sessions and mandates have ended{named}."
    )
