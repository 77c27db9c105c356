"""`tickets`."""

import json
from datetime import UTC, datetime

import typer

from gateway.authority.issuing import all_tickets
from gateway.cli import access
from gateway.cli.terminal import AsJson, say

app = typer.Typer(
    name="tickets", help="The signed permission for each change.", no_args_is_help=True
)


@app.command("list")
def list_tickets(as_json: AsJson = False) -> None:
    """List the signed tickets, oldest first."""
    count = 0
    with access.reading() as tx:
        for count, ticket in enumerate(all_tickets(tx), 1):
            if as_json:  # streamed, since there may be millions
                print("[" if count == 1 else ",", json.dumps(ticket), sep="")
            else:
                at = datetime.fromtimestamp(ticket["timestamp"], UTC)
                say(f"{ticket['id']}  {at:%Y-%m-%dT%H:%M:%SZ}  {ticket['action']}")
    if as_json:
        print("]" if count else "[]")
    elif not count:
        say("There are no tickets. Each change that an agent makes gets one.")
