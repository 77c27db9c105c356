"""`tickets`, `keys` and `clock`."""

import json

import typer
from sqlalchemy import select

from gateway.approvals.views import timestamp
from gateway.authority import keys
from gateway.authority.tickets import all_tickets
from gateway.cli import access
from gateway.cli.terminal import AsJson, Yes, emit, require_yes, say, table
from gateway.gate.timekeeping import accept_clock
from gateway.store.tables.authority import signing_keys

ticket_commands = typer.Typer(
    name="tickets", help="The signed permission for each change.", no_args_is_help=True
)


@ticket_commands.command("list")
def list_tickets(as_json: AsJson = False) -> None:
    """List the signed tickets, oldest first."""
    count = 0
    with access.reading() as tx:
        for count, ticket in enumerate(all_tickets(tx), 1):
            if as_json:  # streamed, since there may be millions
                print("[" if count == 1 else ",", json.dumps(ticket), sep="")
            else:
                say(f"{ticket['id']}  {timestamp(ticket['timestamp'])}  {ticket['action']}")
    if as_json:
        print("]" if count else "[]")
    elif not count:
        say("There are no tickets. Each change that an agent makes gets one.")


key_commands = typer.Typer(name="keys", help="The keys that sign.", no_args_is_help=True)


@key_commands.command()
def rotate(as_json: AsJson = False) -> None:
    """Start a new signing key. What older keys signed stays valid."""
    file = access.settings().issuers_file
    with access.writing() as tx:
        did = keys.rotate(tx, file)
    text = (
        f"{did} signs from now on.\nConnectors that read {file} know it, and refuse new tickets "
        "from the old key. Give any other the new key, and take the old one away."
    )
    emit(as_json, {"issuer": did}, text)


@key_commands.command("list")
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


clock_commands = typer.Typer(
    name="clock", help="The time that limits are counted by.", no_args_is_help=True
)


@clock_commands.command()
def accept(as_json: AsJson = False, yes: Yes = False) -> None:
    """After the clock has gone back: say that it is right now, so that all goes by it at once."""
    with access.reading() as tx:
        now = timestamp(tx.now)
    if not yes:
        require_yes(f"The database's clock says {now}. Is that right?", "Nothing was changed.")
    with access.writing() as tx:
        accept_clock(tx)
    emit(as_json, {"accepted": now}, "Limits and mandates go by this clock from now on.")


app = typer.Typer()
app.add_typer(ticket_commands)
app.add_typer(key_commands)
app.add_typer(clock_commands)
