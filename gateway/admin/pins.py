"""Pins: holding a tool to the description and schema that an operator has seen."""

import difflib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import delete, insert, select

from gateway.catalog.catalog import SHIPPED, Catalog
from gateway.catalog.documents import read_document
from gateway.catalog.manifests import Manifest
from gateway.catalog.pins import definition_pin
from gateway.errors import Code, Refusal, nearest, quote
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.files import write_file
from gateway.store.tables.connectors import pinned_tools
from gateway.upstream.listings import Listing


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
