"""What `check` warns of: what is valid, and probably not what was meant.

With `--connect`, manifests are also held against the tools that their connectors list.
"""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from gateway.catalog.catalog import Catalog
from gateway.catalog.manifests import (
    ATTACHMENTS,
    HttpEndpoint,
    Manifest,
    ToolRule,
    escapes,
    fed_by,
    unfed,
)
from gateway.errors import Code, Invalid, nearest, quote
from gateway.gate.toolbox import Toolbox
from gateway.hap.mandates import unenforced_demands
from gateway.hap.profiles import Profile
from gateway.identity.users import handle
from gateway.mandates.breadth import covers
from gateway.mandates.drafts import Draft
from gateway.policy.tools import TICKET_ARGUMENTS, Tool, address_arguments
from gateway.settings import Settings
from gateway.store.database import Database, open_database
from gateway.upstream.connector import Connector
from gateway.upstream.listings import Listing
from gateway.upstream.tokens import Tokens

Doubt = tuple[str, str, str]
"""A warning's name, its key within a tool, and its message."""
_RECIPIENTS = ("to", "cc", "bcc", "reply_to")


class Finding(NamedTuple):
    severity: Literal["error", "warning"]
    file: Path
    path: str
    """Where in the JSON; empty for the file as a whole."""
    message: str
    code: str
    """An error's code, or the name by which a manifest accepts a warning."""

    def __str__(self) -> str:
        place = f"{self.path}: " if self.path else ""
        code = "" if self.code == "INVALID_FILE" else f" [{self.code}]"
        return f"{self.file}: {self.severity}: {place}{self.message}{code}"


def errors_in(error: Invalid) -> Iterator[Finding]:
    for problem in error.problems:
        yield Finding("error", Path(error.source), problem.path, problem.message, problem.code)


def unaccepted(
    file: Path, manifest: Manifest, tool: str, doubts: Iterable[Doubt]
) -> Iterator[Finding]:
    accepted = manifest.accept_warnings | manifest.tools[tool].accept_warnings
    for name, key, message in dict.fromkeys(doubts):
        if name not in accepted:
            yield Finding("warning", file, f"tools.{tool}.{key}".rstrip("."), message, name)


def profiles_of(catalog: Catalog, manifest: Manifest) -> list[Profile]:
    return [each for each in catalog.profiles.values() if each.answers_to(manifest.profile)]


def profile_warnings(
    catalog: Catalog, checked: Collection[Path], *, coverage: bool, in_use: Collection[str] = ()
) -> Iterator[Finding]:
    """`in_use` are the ids of the profiles that the checked mandates name."""
    for profile in catalog.profiles.values():
        file, manifests = catalog.profile_files[profile.id], catalog.manifests_of(profile)
        if file in checked:
            for demand in unenforced_demands(profile):
                message = f"No mandate can be signed under it: {demand.message}"
                yield Finding("warning", file, "", message, "unsignable")
        mapped_in = [f for m in manifests if (f := catalog.manifest_files[m.id]) in checked]
        # An upgrade brings newer profiles, which an older manifest need not feed.
        meant = {*in_use, *(manifest.profile for manifest in manifests)}
        is_newer = any(profile.is_at_least(id) for id in catalog.profiles if id != profile.id)
        matters = file in checked or profile.id in meant or not is_newer
        for name in unfed(profile, manifests) if coverage and matters else ():
            code = f"unfed:{name}"
            if any(code in manifest.accept_warnings for manifest in manifests):
                continue
            bound = profile.bounds.get(name)
            summed = bound is not None and bound.of in profile.summed_fields
            effect = "the calls that it limits are refused" if summed else "it limits nothing"
            if name in profile.scope and profile.scope[name].names_sources:
                effect = "no attachment is allowed"
            message = (
                f"No tool feeds {name} of {profile.id}, so {effect}. Map it in a manifest, or "
                "accept this warning there."
            )
            if file in checked:
                schema = "boundsSchema" if name in profile.bounds else "scopeSchema"
                schema = schema if schema in profile.document else "contextSchema"
                yield Finding("warning", file, f"{schema}.fields.{name}", message, code)
            elif mapped_in:
                yield Finding("warning", mapped_in[0], "tools", message, code)


def manifest_warnings(catalog: Catalog, manifests: Mapping[Path, Manifest]) -> Iterator[Finding]:
    for file, manifest in manifests.items():
        for name, rule in manifest.tools.items():
            if rule.permission != "deny" and (problem := manifest.name_problem(name)):
                yield from unaccepted(file, manifest, name, [("tool-name", "", problem)])
            if rule.is_change and rule.permission != "deny":
                yield from unaccepted(file, manifest, name, _doubts(catalog, manifest, rule))


def _doubts(catalog: Catalog, manifest: Manifest, rule: ToolRule) -> Iterator[Doubt]:
    action, fed = rule.action_type, fed_by(rule)
    addressed = address_arguments(catalog, manifest, rule)
    for profile in filter(rule.exists_under, profiles_of(catalog, manifest)):
        needed = [name for name, field in profile.scope.items() if action in field.required_for]
        needed += [b.of for b in profile.bounds.values() if b.of and action in b.required_for]
        needed += sorted(profile.summed_for(action))
        for name in (name for name in needed if name not in fed):
            message = f"gives no {name}, so a mandate that limits it refuses every call. Map it."
            yield f"missing:{name}", "executionMapping", message
        for bound in profile.bounds.values():
            if escapes(rule, bound, profile, catalog.manifests_of(profile)):
                message = (
                    f"gives no {bound.of}, so {bound.name} does not limit it. Map it, or accept "
                    "this warning."
                )
                yield f"unlimited:{bound.of}", "executionMapping", message
        binding = profile.binding
        if binding is None or not binding.covers(action):
            continue
        if (binding.version, binding.kind) == ("1", "text") and not rule.content_field:
            message = "is missing, so every call is refused. Name the argument with the text."
            yield "missing:contentField", "contentField", message
        known = {*rule.execution_mapping, *rule.blocked_args}
        for name in binding.fields if addressed else ():
            if name in _RECIPIENTS and name not in known:
                yield unmapped_recipients(name)
    first = next((name for name in _RECIPIENTS if name in addressed), None)
    for name in (name for name in addressed if name in _RECIPIENTS[:3] and first):
        fields = {feed.field for feed in rule.execution_mapping[name]}
        for feed in rule.execution_mapping[str(first)]:
            if feed.field not in fields:
                message = f"does not feed {feed.field} as {first} does, so it escapes that limit."
                yield f"partly-mapped:{name}", f"executionMapping.{name}", f"{message} Map it."


def unmapped_recipients(argument: str) -> Doubt:
    message = f"lacks {argument}, so agents cannot use it. Map it, or list it in blockedArgs."
    return f"unmapped:{argument}", "executionMapping", message


def mandate_warnings(catalog: Catalog, drafts: Mapping[Path, Draft]) -> Iterator[Finding]:
    earlier: set[Path] = set()
    for file, draft in drafts.items():
        for name, cap in draft.file.above_cap_caps.items():
            if name in draft.bounds and cap >= draft.bounds[name]:
                message = f"is not below the bound, {draft.bounds[name]}, so no one is ever asked."
                key = f"above_cap_caps.{name}"
                yield Finding("warning", file, key, f"{message} Lower it.", "idle-cap")
        for source in draft.idle_sources(catalog):
            offered = [
                f"{m.id}:{kind}" for m in draft.covered(catalog) for kind in m.document_kinds
            ]
            message = (
                f"allows {quote(source)}, which none of the mandate's connectors has. List its "
                f"connector in `connectors`, or correct it. {nearest(source, offered)}"
            )
            yield Finding("warning", file, "scope", message, "idle-source")
        manifests = draft.manifests(catalog)
        if draft.file.connectors is None and len(manifests) > 1:
            message = (
                f"is missing, so it would cover all of {', '.join(m.id for m in manifests)}. List "
                "those that it is meant for."
            )
            yield Finding("warning", file, "connectors", message, "all-connectors")
        for path, other in drafts.items():
            # Of the same name, one replaces the other. Of two equals, the second is told.
            rivals = handle(other.file.name) != handle(draft.file.name)
            if not (rivals and _allows_all_of(other, draft, catalog)):
                continue
            if path in earlier or not _allows_all_of(draft, other, catalog):
                message = (
                    f"is pointless: {other.file.name!r} in {path} allows its agents all of this, "
                    "and any one mandate suffices. Narrow that one, or remove this."
                )
                yield Finding("warning", file, "", message, "pointless")
                break
        earlier.add(file)


def _allows_all_of(wide: Draft, narrow: Draft, catalog: Catalog) -> bool:
    manifests = narrow.manifests(catalog)
    return all(map(wide.covers, narrow.covered(catalog))) and covers(wide, narrow, manifests)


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
        yield from _source_findings(file, manifest, listing)
        for name, rule in manifest.tools.items():
            if rule.permission == "deny":
                continue
            if tool := tools.get(manifest.exposed(name)):
                yield from unaccepted(file, manifest, name, _listed_tool_doubts(catalog, tool))
            else:
                message = f"The connector has no such tool. {nearest(name, offered)}"
                yield from unaccepted(file, manifest, name, [("no-such-tool", "", message)])


def _source_findings(file: Path, manifest: Manifest, listing: Listing) -> Iterator[Finding]:
    for kind, document in manifest.documents.items():
        if fetcher := listing.tool(document.tool):
            known = fetcher.get("inputSchema", {}).get("properties", {})
            given = document.id_argument, document.answers_argument, *document.arguments
            for name in (name for name in given if name and name not in known):
                message = f"{document.tool} has no argument {quote(name)}. {nearest(name, known)}"
                yield Finding("warning", file, f"documents.{kind}", message, "no-such-argument")
        elif not listing.target:  # a mailbox does not list the tool for this
            offered = (tool["name"] for tool in listing.tools or ())
            message = f"The connector has no such tool. {nearest(document.tool, offered)}"
            yield Finding("warning", file, f"documents.{kind}.tool", message, "no-such-tool")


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


def _listed_tool_doubts(catalog: Catalog, tool: Tool) -> Iterator[Doubt]:
    rule, declared = tool.rule, tool.declared
    if tool.withheld:
        yield "withheld", "", tool.withheld.message
    named = [
        *((f"executionMapping.{name}", name) for name in rule.execution_mapping),
        *(("requiredArgs", name) for name in rule.required_args),
        *(("blockedArgs", name) for name in rule.blocked_args),
        ("contentField", rule.content_field),
        ("answers.argument", rule.answers and rule.answers.argument),
        ("read.openArgument", rule.read and rule.read.open_argument),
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
    yield from map(unmapped_recipients, sorted(tool.blocked - {*rule.blocked_args, ATTACHMENTS}))
    for name in _unbound(catalog, tool) if rule.is_change else ():
        message = (
            f"Nothing binds the argument {quote(name)}: no limit sees it, and the ticket does not "
            "pin it. Map it, list it in blockedArgs, or accept this warning."
        )
        yield f"unbound:{name}", "", message


def _unbound(catalog: Catalog, tool: Tool) -> Iterator[str]:
    rule = tool.rule
    seen = {*rule.execution_mapping, *tool.blocked, *TICKET_ARGUMENTS, tool.key_argument}
    for profile in filter(tool.exists_under, catalog.profiles.values()):
        binding, pinned = profile.binding, set[str | None]()
        if binding and binding.covers(rule.action_type):
            if (binding.version, binding.kind) == ("1", "jcs"):
                continue
            pinned = {*binding.fields} if binding.version == "2" else {rule.content_field}
        yield from (name for name in tool.declared if name not in seen and name not in pinned)
