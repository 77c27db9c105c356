"""`erase`, which removes one customer's text."""

from typing import Annotated

import typer

from gateway.admin.erasures import OUT_OF_REACH, Erasures, Report, calls_to_erase, customer_address
from gateway.cli import access
from gateway.cli.calls import make_searchable
from gateway.cli.terminal import AsJson, AsUser, Yes, emit, labelled, require_yes, say
from gateway.identity.users import user_named

app = typer.Typer()


@app.command()
def erase(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="The customer's mail address.")],
    user: AsUser,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase one customer's text from the gateway and its mailboxes. If any is left, it exits 1."""
    customer = customer_address(address)
    with access.reading() as tx:
        person = user_named(tx, user)
        calls_to_erase(tx, person)
    make_searchable()
    if not yes:
        shown = access.with_app(lambda p: Erasures(p.database, p.tools).preview(customer, person))
        say(_shown(f"This erases, of {customer}:", shown), aside=True)
        for each in shown.left_to_do:
            say(f"\n{each}", aside=True)
        require_yes("\nIt cannot be undone. Erase it?", "Nothing was erased.")
    done = access.with_app(lambda p: Erasures(p.database, p.tools).erase(customer, person))
    heading = "Erased in part:" if done.left_to_do else "Erased:"
    emit(as_json, done.as_json(), _shown(heading, done, with_limits=yes))
    if done.left_to_do:
        say("\n".join(["", *done.left_to_do]), aside=True)
        raise typer.Exit(1)


def _shown(heading: str, report: Report, *, with_limits: bool = True) -> str:
    parts = [heading, labelled((f"  {place}", what) for place, what in report.lines)]
    if report.is_for_teams:
        parts.append("That is only what belongs to the teams that you lead. An admin erases all.")
    if with_limits:
        parts.append("\n".join(["It does not reach:", *(f"  - {each}" for each in OUT_OF_REACH)]))
    return "\n\n".join(parts)
