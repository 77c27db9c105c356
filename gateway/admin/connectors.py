"""Managing connectors: looking at one, drafting its manifest, pinning its tools, signing in."""

import asyncio
import difflib
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import delete, insert, select

from gateway.catalog.catalog import SHIPPED, Catalog
from gateway.catalog.documents import read_document
from gateway.catalog.mailboxes import FIRST
from gateway.catalog.manifests import (
    Endpoint,
    HttpEndpoint,
    Manifest,
    definition_pin,
    parse_manifest,
)
from gateway.errors import Code, Refusal, nearest, quote
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.files import write_file
from gateway.store.tables.connectors import pinned_tools
from gateway.upstream.addresses import resolve
from gateway.upstream.connectors import Connectors
from gateway.upstream.grants import forget_grant
from gateway.upstream.listings import Listing, stored_listings
from gateway.upstream.replies import NoAnswer


@dataclass(frozen=True)
class ConnectorState:
    id: str
    state: Literal["up", "down", "needs_sign_in"]
    checked: bool
    """False where this shell lacks the manifest's variables, and the state is the stored one."""
    problem: str | None
    mode: str | None
    profile: str
    offered: list[str]
    denied: list[str]
    drifted: list[str]
    missing: list[str]
    """In the manifest, but not at the connector."""
    unlisted: list[str]
    """At the connector, but not in the manifest."""


def manifest_called(catalog: Catalog, id: str) -> Manifest:
    if id not in catalog.manifests:
        message = f"No connector is called {quote(id)}. {nearest(id, catalog.manifests)}"
        raise Refusal(Code.NOT_FOUND, f"{message} Manifests are read from HAP_PROFILES_DIR.", "ID")
    return catalog.manifests[id]


async def look_at(
    database: Database, settings: Settings, endpoints: Mapping[str, Endpoint]
) -> Mapping[str, Listing]:
    connectors = Connectors(database, settings)
    try:
        await connectors.configure(endpoints, watch=False)
        await asyncio.gather(*map(connectors.examine, endpoints))
        return connectors.listings
    finally:
        await connectors.close()


async def states(
    database: Database, settings: Settings, manifests: Sequence[Manifest]
) -> list[ConnectorState]:
    with database.read() as connection:
        stored = stored_listings(connection)
    endpoints = {
        each.id: each.mcp
        for each in manifests
        if each.id not in stored or _resolves(each.mcp, settings)
    }
    listings = {**stored, **await look_at(database, settings, endpoints)}
    return [_state(each, listings[each.id], each.id in endpoints) for each in manifests]


async def current_listing(database: Database, settings: Settings, manifest: Manifest) -> Listing:
    """The connector's tools now, or as a server last saw them if this shell cannot reach it."""
    listing = (await look_at(database, settings, {manifest.id: manifest.mcp}))[manifest.id]
    if listing.tools is None:
        raise unreachable(listing)
    return listing


def unreachable(listing: Listing) -> Refusal:
    message = f"Cannot read the tools of {listing.id}: {listing.problem}."
    return Refusal(Code.CONNECTOR_UNAVAILABLE, message)


def _resolves(endpoint: Endpoint, settings: Settings) -> bool:
    try:
        resolve(endpoint, settings.connector_environment())
    except NoAnswer:
        return False
    return True


def _state(manifest: Manifest, listing: Listing, checked: bool) -> ConnectorState:
    present = [tool["name"] for tool in listing.tools or ()]
    usable = [name for name, rule in manifest.tools.items() if rule.permission != "deny"]
    withheld = [name for name in drifted(manifest, listing) if name in usable]
    return ConnectorState(
        id=manifest.id,
        state="up" if listing.healthy else "needs_sign_in" if listing.needs_sign_in else "down",
        checked=checked,
        problem=listing.problem,
        mode=listing.mode,
        profile=manifest.profile,
        offered=[name for name in usable if name in present and name not in withheld],
        denied=[name for name in manifest.tools if name not in usable],
        drifted=withheld,
        missing=[] if listing.tools is None else [n for n in usable if n not in present],
        unlisted=[name for name in present if name not in manifest.tools],
    )


@dataclass(frozen=True)
class ManifestDraft:
    """A manifest that has no tools yet, and where it will go."""

    document: dict[str, Any]
    manifest: Manifest
    path: Path


def endpoint_document(
    url: str | None, headers: Sequence[str], oauth: bool, command: Sequence[str], env: Sequence[str]
) -> dict[str, Any]:
    """A manifest's `mcp`, from the words of a command line."""
    document: dict[str, Any]
    if url and not (command or env):
        document = {"url": url, "headers": _pairs(headers, ":", "--header"), "oauth": oauth}
    elif command and not (url or headers or oauth):
        document = {"command": command[0], "args": command[1:], "env": _pairs(env, "=", "--env")}
    else:
        message = (
            "Give either --url (with --header or --oauth), or a command after -- (with --env)."
        )
        raise Refusal(Code.INVALID_INPUT, message, "--url")
    return {key: value for key, value in document.items() if value}


def _pairs(items: Sequence[str], separator: str, option: str) -> dict[str, str]:
    pairs = [item.partition(separator) for item in items]
    if not all(len(name.split()) == 1 and found for name, found, _ in pairs):
        message = f"{option} takes a name and a value, as in 'NAME{separator}${{VARIABLE}}'."
        raise Refusal(Code.INVALID_INPUT, message, option)
    return {name.strip(): value.strip() for name, _, value in pairs}


def start_draft(
    catalog: Catalog,
    settings: Settings,
    id: str,
    profile: str,
    mcp: dict[str, Any],
    *,
    errors_mean_not_run: bool = False,
) -> ManifestDraft:
    """Checks all that can be checked before a program is started or a person signs in."""
    if not any(each.answers_to(profile) for each in catalog.profiles.values()):
        profile = catalog.profile(profile).id
    document: dict[str, Any] = {"manifestVersion": "1", "id": id, "profile": profile, "mcp": mcp}
    document |= {"errorsMeanNotRun": errors_mean_not_run, "tools": {}}
    manifest = parse_manifest(document)
    if manifest.id.lower() in map(str.lower, catalog.mailboxes):
        raise Refusal(Code.INVALID_INPUT, f"A mailbox is called {id}. Choose another id.", "ID")
    path = (settings.profiles_dir or Path.cwd()) / f"{manifest.id}.manifest.json"
    if manifest.id in catalog.manifests or path.exists():
        taken = catalog.manifest_files.get(manifest.id, path)
        message = f"{taken} is already there. Edit that file, or choose another id."
        raise Refusal(Code.INVALID_INPUT, message, "ID")
    return ManifestDraft(document, manifest, path)


async def finish_draft(
    database: Database,
    settings: Settings,
    draft: ManifestDraft,
    invite: Callable[[str], Awaitable[str]],
) -> Listing:
    id, endpoint = draft.manifest.id, draft.manifest.mcp
    listing = (await look_at(database, settings, {id: endpoint}))[id]
    if listing.needs_sign_in:
        from gateway.upstream.sign_in import Registration, sign_in  # slow to import

        if not draft.document["mcp"].get("oauth"):
            message = f"{id} wants credentials. Add --oauth to sign in, or give a --header."
            raise Refusal(Code.CONNECTOR_REFUSED, message, "--oauth")
        await sign_in(database, id, sign_in_url(draft.manifest, settings), Registration(), invite)
        listing = (await look_at(database, settings, {id: endpoint}))[id]
    if not listing.up:
        raise unreachable(listing)
    definitions = listing.tools or ()
    # Every tool starts as a write: a read needs no ticket, and that is not the connector's to say.
    tools = {
        tool["name"]: {"category": "write", "permission": "deny", "pin": definition_pin(tool)}
        for tool in definitions
    }
    remember(database, definitions)
    text = json.dumps(draft.document | {"tools": tools}, indent=2) + "\n"
    write_file(draft.path, text, replace=False, mode=0o644)
    return listing


def sign_in_url(manifest: Manifest, settings: Settings) -> str:
    try:
        endpoint = resolve(manifest.mcp, settings.connector_environment()).endpoint
    except NoAnswer as failure:
        message = f"Cannot sign in to {manifest.id}: {failure}. Mend that and try again."
        raise Refusal(Code.INVALID_INPUT, message) from None
    if not isinstance(endpoint, HttpEndpoint):
        message = f'{manifest.id} is a program, not a URL. Give it its credentials in "env".'
        raise Refusal(Code.INVALID_INPUT, message, "ID")
    if endpoint.headers and not endpoint.oauth:
        message = f'{manifest.id} signs in with "headers". Add "oauth": true to its "mcp" first.'
        raise Refusal(Code.INVALID_INPUT, message, "ID")
    return endpoint.url


def sign_out(database: Database, id: str) -> None:
    with database.write() as tx:
        if not forget_grant(tx, id):
            message = f"The gateway is not signed in to {quote(id)}. See `connector list`."
            raise Refusal(Code.NOT_FOUND, message, "ID")
        tx.record("connector_signed_out", connector=id)


@dataclass(frozen=True)
class Repin:
    tool: str
    definition: Mapping[str, Any]
    difference: list[str]
    """A unified diff against what was pinned; against nothing, if that is not known here."""


def drifted(manifest: Manifest, listing: Listing) -> list[str]:
    return [
        name
        for name, rule in manifest.tools.items()
        if rule.pin and (tool := listing.tool(name)) and definition_pin(tool) != rule.pin
    ]


def unpinned(manifest: Manifest, listing: Listing) -> list[str]:
    return [
        name
        for name, rule in manifest.tools.items()
        if rule.is_change and not rule.pin and listing.tool(name)
    ]


def repins(
    database: Database,
    manifest: Manifest,
    listing: Listing,
    due: Sequence[str],
    chosen: Sequence[str],
) -> list[Repin]:
    """For each tool that is due, or for those of them that the operator chose."""
    for name in (name for name in chosen if name not in manifest.tools):
        message = f"The manifest has no tool {quote(name)}. {nearest(name, manifest.tools)}"
        raise Refusal(Code.NOT_FOUND, message, "TOOL")
    found = []
    with database.read() as connection:
        for name in (name for name in due if not chosen or name in chosen):
            pinned = pinned_tools.c.pin == manifest.tools[name].pin
            old = connection.scalar(select(pinned_tools.c.definition).where(pinned))
            definition = listing.tool(name) or {}
            before, after = _lines(json.loads(old)) if old else [], _lines(definition)
            lines = difflib.unified_diff(before, after, "pinned", "now", lineterm="")
            found.append(Repin(name, definition, list(lines)))
    return found


def write_pins(
    database: Database, settings: Settings, catalog: Catalog, id: str, pins: Sequence[Repin]
) -> Path:
    """An added mailbox is mapped by the first one's manifest, so its pins go there."""
    id = FIRST if id in catalog.mailboxes else id
    source = target = catalog.manifest_files[id]
    if source.parent == SHIPPED and settings.profiles_dir != SHIPPED:
        if settings.profiles_dir is None:
            message = f"{id} is a shipped manifest. Set HAP_PROFILES_DIR to a folder for your copy."
            raise Refusal(Code.INVALID_INPUT, message, "HAP_PROFILES_DIR")
        target = settings.profiles_dir / source.name
    document = read_document(source)
    for each in pins:
        document["tools"][each.tool]["pin"] = definition_pin(each.definition)
    remember(database, (each.definition for each in pins))
    text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    write_file(target.resolve(), text, mode=source.stat().st_mode & 0o777)
    with database.write() as tx:
        for each in pins:
            pin = definition_pin(each.definition)
            tx.record("tool_pinned", connector=id, tool=each.tool, pin=pin)
    return target


def remember(database: Database, definitions: Iterable[Mapping[str, Any]]) -> None:
    with database.write() as tx:
        for definition in definitions:
            pin = definition_pin(definition)
            tx.execute(delete(pinned_tools).where(pinned_tools.c.pin == pin))
            tx.execute(insert(pinned_tools).values(pin=pin, definition=json.dumps(definition)))


def _lines(definition: Mapping[str, Any]) -> list[str]:
    pinned = {key: definition.get(key) for key in ("description", "inputSchema")}
    # In ASCII, so that an invisible character in a description shows as what it is.
    return json.dumps(pinned, indent=2, sort_keys=True).splitlines()
