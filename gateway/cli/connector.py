"""`connector`."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from typing import Annotated, Any

import typer

from gateway.admin import connectors as setup
from gateway.authority.keys import open_storage
from gateway.catalog.manifests import Manifest
from gateway.cli import access
from gateway.cli.terminal import AsJson, Yes, emit, require_yes, say, table
from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.upstream.listings import Listing

app = typer.Typer(
    name="connector", help="The MCP servers behind the gateway.", no_args_is_help=True
)

Id = Annotated[str, typer.Argument(metavar="ID", help="The id in its manifest.")]
Tools = Annotated[list[str] | None, typer.Argument(metavar="TOOL", help="Only these.")]


@contextmanager
def _opened() -> Iterator[tuple[Database, Settings]]:
    logging.getLogger("gateway").addHandler(logging.NullHandler())
    settings = access.settings()
    with closing(open_storage(settings)) as database:
        yield database, settings


@app.command()
def add(
    id: Annotated[str, typer.Argument(metavar="ID", help="A short name, such as crm.")],
    profile: Annotated[str, typer.Option(help="The id or name of the profile that governs it.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="A server on stdio, after --.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="A server on Streamable HTTP.")] = None,
    header: Annotated[list[str] | None, typer.Option(help="'Name: ${VARIABLE}'.")] = None,
    oauth: Annotated[bool, typer.Option("--oauth", help="Sign in to it in a browser.")] = False,
    env: Annotated[list[str] | None, typer.Option(help="'NAME=${VARIABLE}'.")] = None,
    as_json: AsJson = False,
    errors_mean_not_run: Annotated[
        bool,
        typer.Option(
            "--errors-mean-not-run",
            help="You know that it never gives an error after it has acted.",
        ),
    ] = False,
) -> None:
    """Read a server's tools, and draft a manifest in which all of them are denied."""
    mcp = setup.endpoint_document(url, header or (), oauth, command or (), env or ())
    with _opened() as (database, settings):
        draft = setup.start_draft(
            access.catalog(),
            settings,
            id,
            profile,
            mcp,
            errors_mean_not_run=errors_mean_not_run,
        )
        listing = asyncio.run(setup.finish_draft(database, settings, draft, _invite))
    tools = listing.tools or ()
    rows = [(tool["name"], ", ".join(_arguments(tool))) for tool in tools]
    text = table(("tool", "arguments"), rows, "It has no tools.")
    text += f"\n\nWrote {draft.path}. Every tool is denied until you map it."
    if settings.profiles_dir is None:
        text += " Put the file into a folder, and name that in HAP_PROFILES_DIR."
    if not errors_mean_not_run:
        text += (
            "\nA change that ends in an error may still have run, so it is not forwarded again. If "
            'this server never gives an error after it has acted, set "errorsMeanNotRun": true.'
        )
    names = [tool["name"] for tool in tools]
    emit(as_json, {"id": listing.id, "manifest": str(draft.path), "tools": names}, text)


def _arguments(tool: dict[str, Any]) -> list[str]:
    declared = tool["inputSchema"].get("properties")
    return list(declared) if isinstance(declared, dict) else []


@app.command("list")
def list_connectors(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="Only these.")] = None,
    as_json: AsJson = False,
) -> None:
    """Connect to each connector, and show its state and its tools."""
    with _opened() as (database, settings):
        catalog = access.catalog()
        manifests = [setup.manifest_called(catalog, id) for id in ids or catalog.manifests]
        states = asyncio.run(setup.states(database, settings, manifests))
    rows = [
        (s.id, s.state.replace("_", " "), s.mode, str(len(s.offered)), str(len(s.denied)))
        for s in states
    ]
    listed = table(("id", "state", "mode", "offered", "denied"), rows, "There are no connectors.")
    notes = "\n".join(f"{state.id}: {note}" for state in states for note in _notes(state))
    emit(as_json, [asdict(state) for state in states], f"{listed}\n\n{notes}".strip())


def _notes(state: setup.ConnectorState) -> Iterator[str]:
    if not state.checked:
        yield "this shell lacks its manifest's variables, so this is the last stored state"
    if state.problem:
        yield state.problem
    if state.drifted:
        way_out = f"`hap-gateway connector accept {state.id}`"
        yield f"changed, and withheld until {way_out}: {', '.join(state.drifted)}"
    if state.missing:
        yield f"in the manifest, but not at the connector: {', '.join(state.missing)}"
    if state.unlisted:
        yield f"not in the manifest: {', '.join(state.unlisted)}"


@app.command()
def pin(id: Id, tools: Tools = None, yes: Yes = False, as_json: AsJson = False) -> None:
    """Hold change tools to their present description and schema."""
    _repin(id, tools, setup.unpinned, yes, as_json, "No change tool is left to pin.")


@app.command()
def accept(id: Id, tools: Tools = None, yes: Yes = False, as_json: AsJson = False) -> None:
    """Show how pinned tools have changed, ask, and offer them again."""
    _repin(id, tools, setup.drifted, yes, as_json, "No pinned tool has changed.")


def _repin(
    id: str,
    chosen: list[str] | None,
    due: Callable[[Manifest, Listing], list[str]],
    yes: bool,
    as_json: bool,
    text: str,
) -> None:
    with _opened() as (database, settings):
        catalog = access.catalog()
        manifest = setup.manifest_called(catalog, id)
        listing = asyncio.run(setup.current_listing(database, settings, manifest))
        if not listing.up:
            say(f"Using the last stored tool list: {listing.problem}.", aside=True)
        repins = setup.repins(database, manifest, listing, due(manifest, listing), chosen or ())
        names = [each.tool for each in repins]
        for each in repins if not yes or due is setup.drifted else ():
            say("\n".join([each.tool, *each.difference, ""]), aside=as_json)
        if repins:
            if not yes:
                require_yes(f"Pin {', '.join(names)} as shown?", "Nothing was changed.")
            path = setup.write_pins(database, settings, catalog, id, repins)
            text = f"Pinned {', '.join(names)} in {path}."
    emit(as_json, {"id": id, "pinned": names}, text)


@app.command()
def login(
    id: Id,
    scope: Annotated[list[str] | None, typer.Option(help="Instead of those suggested.")] = None,
    client_id: Annotated[str | None, typer.Option(help="A client registered by hand.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the browser's return.")] = 0,
    refresh_token_file: Annotated[
        typer.FileText | None,
        typer.Option(encoding="utf-8-sig", help="Take over a connection. - is standard input."),
    ] = None,
    token_url: Annotated[
        str | None, typer.Option(help="For that token. Default: /oauth/token on the same host.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Sign the gateway in to a connector with OAuth."""
    from gateway.upstream.sign_in import Registration, sign_in, take_over  # slow to import

    if (token_url and not refresh_token_file) or (refresh_token_file and not client_id):
        message = "--token-url needs --refresh-token-file, and that needs --client-id. Add it."
        raise Refusal(Code.INVALID_INPUT, message, "--client-id")
    with _opened() as (database, settings):
        manifest = setup.manifest_called(access.catalog(), id)
        url = setup.sign_in_url(manifest, settings)
        secret = settings.connector_client_secret
        client = Registration(
            client_id,
            secret.get_secret_value() if secret else None,
            tuple(scope or ()) or None,
            port,
        )
        if refresh_token_file:
            take_over(database, id, url, client, refresh_token_file.read().strip(), token_url)
        else:
            asyncio.run(sign_in(database, id, url, client, _invite))
        listing = asyncio.run(setup.look_at(database, settings, {id: manifest.mcp}))[id]
    if not listing.up:
        message = f"The tokens of {id} are stored, but it cannot be used: {listing.problem}."
        raise Refusal(Code.CONNECTOR_UNAVAILABLE, message)
    emit(as_json, {"id": id, "signed_in": True}, f"Signed in to {id}.")


@app.command()
def logout(id: Id, as_json: AsJson = False) -> None:
    """Forget the gateway's tokens for a connector."""
    with _opened() as (database, _):
        setup.sign_out(database, id)
    text = f"Forgot the tokens of {id}. To revoke them, go to the service."
    emit(as_json, {"id": id, "signed_in": False}, text)


async def _invite(url: str) -> str:
    say(f"Open this link, and sign in:\n\n{url}\n", aside=True)
    say("If the browser ends on a page that does not load, paste its address here.", aside=True)
    loop, pasted = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read() -> None:
        # Unbuffered and in a daemon, since the command must be able to end while this waits.
        with suppress(OSError, RuntimeError), os.fdopen(os.dup(sys.stdin.fileno()), "rb", 0) as raw:
            for line in filter(bytes.strip, raw):
                loop.call_soon_threadsafe(pasted.put_nowait, line.decode(errors="replace").strip())

    threading.Thread(target=read, daemon=True).start()
    return await pasted.get()
