"""Which documents a change may attach, and to whom they may go.

A source is checked before anything is fetched from it. gate/documents.py fetches.
"""

from collections.abc import Iterator, Sequence

from gateway.catalog.manifests import ATTACHMENTS, DocumentKind
from gateway.errors import Check, Code, Refusal, quote
from gateway.hap.canonical import Json, as_text
from gateway.hap.scope import items
from gateway.mandates.signed import Mandate
from gateway.policy import customers
from gateway.policy.reads import oldest_readable
from gateway.policy.snapshot import ParsedCall, Snapshot
from gateway.policy.threads import is_opened_to
from gateway.policy.tools import Tool
from gateway.store.calls.call import AttachedFile, Reference

LARGEST = 20_000_000
"""Bytes, of all the files of one change."""
UNFETCHED = Refusal(
    Code.GATEWAY_UNAVAILABLE, "Its attachments were not fetched. Make the call again.", ATTACHMENTS
)
"""What is decided of a call that passes all that can be checked without its files."""


def named(reference: Reference) -> str:
    """The agent reads this, so it has neither the file's name nor its owner."""
    return f"The {reference.kind[:48]} {quote(reference.id)}"


def kind_of(tool: Tool, reference: Reference) -> DocumentKind | None:
    source = tool.sources.get(reference.connector)
    return source.document_kinds.get(reference.kind) if source else None


def _takes_files(mandate: Mandate, tool: Tool) -> bool:
    """Only under a profile that limits their sources, and whose tickets bind them."""
    profile, binding = mandate.grant.profile, mandate.grant.profile.binding
    limits = any(each.names_sources and name in tool.fed for name, each in profile.scope.items())
    binds = binding and binding.covers(tool.rule.action_type) and ATTACHMENTS in binding.fields
    return bool(limits and binds)


def source_checks(mandate: Mandate, call: ParsedCall) -> Iterator[Check]:
    """They follow the scope's own check, which has compared each `connector:kind`."""
    tool, arguments, profile = call.tool, call.arguments, mandate.grant.profile
    for name, field in profile.scope.items() if arguments.values.get(ATTACHMENTS) else ():
        if field.names_sources and not items(as_text(arguments.context.get(name, ""))):
            detail = (
                f"The call does not show where its {ATTACHMENTS} come from, so {name} cannot be "
                "checked. Leave them out, or ask the operator to map them in the manifest."
            )
            yield Check(name, "fail", detail, Code.BOUND_EXCEEDED)
    if arguments.references and not _takes_files(mandate, tool):
        detail = (
            f"The mandate's profile, {profile.id}, allows no {ATTACHMENTS}. Leave them out, or "
            "ask for a mandate under a later one."
        )
        yield Check(ATTACHMENTS, "fail", detail, Code.BOUND_EXCEEDED)
    for reference in arguments.references:
        source, kind = tool.sources.get(reference.connector), kind_of(tool, reference)
        if not (source and kind and mandate.terms.covers(source)):
            detail = (
                f"None of the mandate's connectors is {quote(reference.connector)} with documents "
                f"of the kind {quote(reference.kind)}. Use one that {tool.name} lists."
            )
            yield Check(ATTACHMENTS, "fail", detail, Code.BOUND_EXCEEDED)
        elif kind.message_path and (source.id != tool.connector or arguments.answers is None):
            detail = (
                f"{named(reference)} can go only with an answer in its own thread. Name the "
                "message that this one answers, or leave it out."
            )
            yield Check(ATTACHMENTS, "fail", detail, Code.ATTACHMENT_REFUSED)


def file_checks(mandate: Mandate, call: ParsedCall, snapshot: Snapshot) -> Iterator[Check]:
    rules, recipients = mandate.terms.file.rules, customers.recipients_of(call, snapshot.message)
    for file in call.arguments.files:
        if file.answers is not None:
            yield from _reading_checks(mandate, call.tool, file, snapshot.now)
        if file.owners is None:
            yield Check(ATTACHMENTS, "pass", f"{named(file.reference)} is for anyone.")
            continue
        others = [each for each in recipients if each not in file.owners]
        if recipients and not others:
            yield Check(ATTACHMENTS, "pass", f"{named(file.reference)} goes only to its owner.")
            continue
        detail = f"{named(file.reference)} does not belong to {quote((*others, 'a recipient')[0])}."
        is_a_leak = customers.is_watched(rules, call.tool) and (
            not recipients or customers.outsiders(rules, others)
        )
        if is_a_leak and rules.other_customers == "refuse":
            yield Check(ATTACHMENTS, "fail", f"{detail} Leave it out.", Code.OTHER_CUSTOMER)
        else:
            code = Code.OTHER_CUSTOMER if is_a_leak else Code.PROPOSAL_REQUIRED
            yield Check(ATTACHMENTS, "ask", detail, code)


def _reading_checks(
    mandate: Mandate, tool: Tool, file: AttachedFile, now: float
) -> Iterator[Check]:
    """A part of a message is attached only if the mandate lets the agent read that message."""
    threads, bounds = tool.manifest.threads, mandate.grant.bounds
    assert threads
    fetcher = tool.manifest.tools[threads.tool]
    shut_out = fetcher.bound_field and bounds.get(fetcher.bound_field) != fetcher.required_value
    if shut_out or (fetcher.read and bounds.get(fetcher.read.count_bound or "") == 0):
        detail = f"{named(file.reference)} is in a message, and the mandate allows no reading."
        yield Check(ATTACHMENTS, "fail", f"{detail} Leave it out.", Code.ACCESS_DENIED)
    oldest = oldest_readable(mandate, fetcher.read, int(now))
    if oldest is not None and (file.date is None or file.date < oldest):
        detail = f"{named(file.reference)} is older than the mandate's read window. Leave it out."
        yield Check(ATTACHMENTS, "fail", detail, Code.OUTSIDE_READ_WINDOW)


def reach_refusal(call: ParsedCall, snapshot: Snapshot) -> Refusal | None:
    """A thread's key attaches nothing from a connector that it does not reach, and nothing that is
    another correspondent's."""
    if (key := snapshot.thread_key) is None:
        return None
    for reference in call.arguments.references:
        connector, standing = reference.connector, (snapshot.mandates, snapshot.now)
        if connector != key.connector and not is_opened_to(key, connector, *standing):
            why = f"thread_key_connectors does not name the connector {quote(connector)}"
            return outside_the_thread(why)
    # A replayed call's key is not known, and one that was judged then had kept to its thread.
    for file in call.arguments.files if key.message_id else ():
        if (
            file.answers is None
            and file.owners is not None
            and key.correspondent not in file.owners
        ):
            return outside_the_thread(f"{quote(file.reference.id)} is not its correspondent's")
    return None


def outside_the_thread(why: str) -> Refusal:
    message = f"This key reaches only the thread of its wake-up, and {why}. Leave that out."
    return Refusal(Code.OUTSIDE_THREAD, message, ATTACHMENTS)


def shown_under(tool: Tool, mandates: Sequence[Mandate]) -> Json:
    """The entry in the tools/list of an agent with these mandates for the tool.

    It names the sources that the agent can use, as the list names only the tools that it can.
    """
    schema = tool.shown["inputSchema"]
    if not (tool.rule.attaches and ATTACHMENTS in (properties := schema.get("properties", {}))):
        return tool.shown
    own = [mandate for mandate in mandates if _takes_files(mandate, tool)]
    kinds = [
        f'connector "{id}", kind "{name}": {kind.description or "id names one."}'
        for id, source in tool.sources.items()
        for name, kind in source.document_kinds.items()
        if id == tool.connector or not kind.message_path
        if any(m.terms.covers(source) and f"{id}:{name}".lower() in m.terms.sources for m in own)
    ]
    usable = [properties[ATTACHMENTS]["description"], *kinds]
    description = "\n".join(usable) if kinds else "Leave this out: your mandates allow none."
    properties = properties | {ATTACHMENTS: properties[ATTACHMENTS] | {"description": description}}
    if not own:
        del properties[ATTACHMENTS]
    return tool.shown | {"inputSchema": schema | {"properties": properties}}
