"""`call`: a person calls a tool through the gateway, under a mandate of their own."""

from typing import Annotated

import typer

from gateway.app import App
from gateway.cli import access
from gateway.cli.editing import assignments
from gateway.cli.terminal import AsJson, AsUser, emit, say
from gateway.gate.pipeline import ToolCall
from gateway.hap.canonical import Json
from gateway.identity.credentials import Caller
from gateway.identity.users import user_named

app = typer.Typer()


@app.command()
def call(
    tool: str,
    user: AsUser,
    given: Annotated[
        list[str] | None,
        typer.Option("--arg", metavar="NAME=VALUE", help="An argument. NAME=@FILE reads a file."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Call a tool as a person, under a mandate that you gave. A change gets a ticket, as ever."""

    async def work(parts: App) -> Json:
        person = await parts.database.read_async(lambda tx: user_named(tx, user))
        if known := parts.toolbox.tools.get(tool):
            await parts.connectors.ready(known.connector)
        arguments = assignments(given or [], parts.toolbox.tools.get(tool), parts.settings)
        return await parts.gate.call(ToolCall(Caller(person.id), tool, arguments))

    result = access.with_app(work)
    text = "\n".join(block.get("text", f"({block.get('type')})") for block in result["content"])
    if as_json or not result.get("isError"):
        emit(as_json, result, text)
    if result.get("isError"):
        files = [each.partition("=@")[2] for each in given or () if "=@" in each]
        say("".join(f"{file}: " for file in files) + text, aside=True)
        raise typer.Exit(1)
