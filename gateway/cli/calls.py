"""`calls`."""

from typing import Annotated

import typer

from gateway.app import App
from gateway.approvals.decisions import Decider
from gateway.approvals.views import CallView, recent_calls, unknown_calls, verdicts, view_call
from gateway.cli import access
from gateway.cli.showing import shown
from gateway.cli.terminal import AsJson, AsUser, emit, labelled, table
from gateway.identity.agents import agent_named
from gateway.identity.users import user_named

app = typer.Typer(name="calls", help="Every call, and what became of it.", no_args_is_help=True)

CallId = Annotated[str, typer.Argument(metavar="ID")]


@app.command("list")
def list_calls(
    unknown: Annotated[bool, typer.Option("--unknown", help="Only those to settle.")] = False,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000)] = 100,
    as_json: AsJson = False,
) -> None:
    """List the latest calls, newest first."""
    with access.reading() as tx:
        only = agent_named(tx, agent) if agent else None
        found = unknown_calls(tx) if unknown else recent_calls(tx, limit, only)
    listed = [seen.as_json() for seen in found if only is None or seen.agent.id == only.id]
    columns = ("call_id", "at", "agent", "tool", "state", "code")
    rows = [[call[column] for column in columns] for call in listed]
    emit(as_json, listed, table(("id", *columns[1:]), rows, "There are no such calls."))


@app.command()
def show(call_id: CallId, as_json: AsJson = False) -> None:
    """Show a call with its arguments, and each check that ran."""
    with access.reading() as tx:
        seen = view_call(tx, call_id)
        decided = verdicts(tx, seen.call.id)
    checks = [(f"{c.result:4}  {c.name}", c.detail) for c in seen.call.request.checks]
    text = shown(seen, decided) + (f"\n\n{labelled(checks)}" if checks else "")
    emit(as_json, seen.as_json() | {"decisions": [v._asdict() for v in decided]}, text)


@app.command()
def settle(
    call_id: CallId,
    user: AsUser,
    sent: Annotated[
        bool, typer.Option("--sent/--not-sent", help="What you found, by looking at the mailbox.")
    ],
    as_json: AsJson = False,
) -> None:
    """Say what became of a call whose outcome is unknown."""

    async def work(parts: App) -> CallView:
        person = await parts.database.read_async(lambda tx: user_named(tx, user))
        return await parts.settlements.settle(call_id, Decider(person, "terminal"), sent=sent)

    seen = access.with_app(work)
    emit(as_json, seen.as_json(), f"The call is settled as {seen.call.state}.")
