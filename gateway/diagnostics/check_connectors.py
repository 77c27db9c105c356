"""`check --connect`: manifests, held against the tools that their connectors list."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from gateway.catalog.catalog import Catalog
from gateway.catalog.manifests import HttpEndpoint, Manifest
from gateway.diagnostics.check_warnings import (
    Doubt,
    Finding,
    profiles_of,
    unaccepted,
    unmapped_recipients,
)
from gateway.errors import Code, nearest, quote
from gateway.gate.toolbox import Toolbox
from gateway.policy.tools import TICKET_ARGUMENTS, Tool
from gateway.settings import Settings
from gateway.store.database import Database, open_database
from gateway.upstream.connector import Connector
from gateway.upstream.listings import Listing
from gateway.upstream.tokens import Tokens


def connector_findings(
    settings: Settings, catalog: Catalog, manifests: Mapping[Path, Manifest]
) -> Iterator[Finding]:
    listings = _listings(settings, list(manifests.values()))
    tools = Toolbox(catalog, listings).tools
    for file, manifest in manifests.items():
        listing = listings[manifest.id]
        if not listing.up:
            message = f"The connector cannot be reached: {listing.problem}."
            yield Finding("error", file, "mcp", message, Code.CONNECTOR_UNAVAILABLE)
            continue
        offered = [tool["name"] for tool in listing.tools or ()]
        for name, rule in manifest.tools.items():
            if rule.permission == "deny":
                continue
            if tool := tools.get(manifest.exposed(name)):
                yield from unaccepted(file, manifest, name, _doubts(catalog, tool))
            else:
                message = f"The connector has no such tool. {nearest(name, offered)}"
                yield from unaccepted(file, manifest, name, [("no-such-tool", "", message)])


def _listings(settings: Settings, manifests: list[Manifest]) -> dict[str, Listing]:
    """Nothing is stored: a draft's tools must not pass for those of the connector in use."""

    async def listing(manifest: Manifest, database: Database) -> Listing:
        tokens = Tokens(database, manifest.id)
        connector = Connector(manifest.mcp, Listing(manifest.id), settings, tokens, lambda _: None)
        try:
            await connector.refresh()
            return connector.listing
        finally:
            await connector.close()

    async def all_listings(database: Database) -> list[Listing]:
        return await asyncio.gather(*(listing(manifest, database) for manifest in manifests))

    with ExitStack() as stack:
        # Only a connector's OAuth tokens need the gateway's own database.
        stored_in = settings
        if not any(isinstance(each.mcp, HttpEndpoint) and each.mcp.oauth for each in manifests):
            scratch = Path(stack.enter_context(TemporaryDirectory()))
            stored_in = settings.model_copy(update={"data_dir": scratch, "database_url": ""})
        database = stack.enter_context(closing(open_database(stored_in)))
        return {each.id: each for each in asyncio.run(all_listings(database))}


def _doubts(catalog: Catalog, tool: Tool) -> Iterator[Doubt]:
    rule, declared = tool.rule, tool.declared
    if tool.withheld:
        yield "withheld", "", tool.withheld.message
    named = [
        *((f"executionMapping.{name}", name) for name in rule.execution_mapping),
        *(("requiredArgs", name) for name in rule.required_args),
        *(("blockedArgs", name) for name in rule.blocked_args),
        ("contentField", rule.content_field),
        ("answers.argument", rule.answers and rule.answers.argument),
        ("idempotency.argument", rule.idempotency and rule.idempotency.argument),
    ]
    for key, name in named:
        if name and name not in declared:
            message = f"The tool has no argument {quote(name)}. {nearest(name, declared)}"
            yield f"no-such-argument:{name}", key, message
    if rule.answers and (fetcher := tool.listing.tool(rule.answers.tool)):
        name, known = rule.answers.id_argument, fetcher.get("inputSchema", {}).get("properties", {})
        if name not in known:
            message = f"{rule.answers.tool} has no argument {quote(name)}. {nearest(name, known)}"
            yield f"no-such-argument:{name}", "answers.idArgument", message
    yield from map(unmapped_recipients, sorted(tool.blocked - set(rule.blocked_args)))
    for name in _unbound(catalog, tool) if rule.is_change else ():
        message = (
            f"Nothing binds the argument {quote(name)}: no limit sees it, and the ticket does not "
            "pin it. Map it, list it in blockedArgs, or accept this warning."
        )
        yield f"unbound:{name}", "", message


def _unbound(catalog: Catalog, tool: Tool) -> Iterator[str]:
    rule = tool.rule
    seen = {*rule.execution_mapping, *tool.blocked, *TICKET_ARGUMENTS, tool.key_argument}
    for profile in profiles_of(catalog, tool.manifest):
        binding, pinned = profile.binding, set[str | None]()
        if binding and binding.covers(rule.action_type):
            if (binding.version, binding.kind) == ("1", "jcs"):
                continue
            pinned = {*binding.fields} if binding.version == "2" else {rule.content_field}
        yield from (name for name in tool.declared if name not in seen and name not in pinned)
