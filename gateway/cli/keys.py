"""`keys`."""

import typer
from sqlalchemy import select

from gateway.approvals.views import timestamp
from gateway.authority import keys
from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, table
from gateway.store.tables.authority import signing_keys

app = typer.Typer(name="keys", help="The keys that sign.", no_args_is_help=True)


@app.command()
def rotate(as_json: AsJson = False) -> None:
    """Start a new signing key. What older keys signed stays valid."""
    file = access.settings().issuers_file
    with access.writing() as tx:
        did = keys.rotate(tx, file)
    text = f"{did} signs from now on.\nConnectors that read {file} know it; tell any other."
    emit(as_json, {"issuer": did}, text)


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the public keys, oldest first."""
    with access.reading() as tx:
        rows = tx.execute(select(signing_keys).order_by(signing_keys.c.created_at)).all()
    listed = [
        {
            "issuer": row.did,
            "started_at": timestamp(row.created_at),
            "retired_at": row.retired_at and timestamp(row.retired_at),
        }
        for row in rows
    ]
    shown = [list(key.values()) for key in listed]
    emit(as_json, listed, table(("issuer", "started", "retired"), shown, ""))
