"""`grant`."""

from typing import Annotated, Any

import typer

from gateway.admin.client_grants import revoke_grant
from gateway.cli import access
from gateway.cli.terminal import AsJson, AsUser, emit, table
from gateway.identity.oauth.grants import ClientGrant, grants_where
from gateway.identity.users import user_named

app = typer.Typer(
    name="grant", help="The clients that signed in with OAuth, as agents.", no_args_is_help=True
)


def _json(grant: ClientGrant) -> dict[str, Any]:
    return {
        "grant_id": grant.id,
        "client_id": grant.client_id,
        "client": grant.client_name,
        "redirect_uri": grant.redirect_uri,
        "agent": grant.agent.name,
        "user": grant.user.name,
        "created_at": grant.created_at,
        "renewed_at": grant.renewed_at,
    }


@app.command("list")
def list_grants(as_json: AsJson = False) -> None:
    """List the grants in force, newest first."""
    with access.reading() as tx:
        grants = grants_where(tx)
    header = ("id", "acts as", "allowed by", "address", "client")
    rows = [(g.id, g.agent.name, g.user.name, g.destination, g.client_name) for g in grants]
    emit(as_json, [_json(g) for g in grants], table(header, rows, "No client has signed in."))


@app.command()
def revoke(
    grant_id: Annotated[str, typer.Argument(metavar="ID")], user: AsUser, as_json: AsJson = False
) -> None:
    """Sign a client out. Its tokens stop working at once."""
    with access.writing() as tx:
        grant = revoke_grant(tx, grant_id, user_named(tx, user))
    emit(as_json, _json(grant), f"Revoked. The client no longer acts as {grant.agent.name}.")
