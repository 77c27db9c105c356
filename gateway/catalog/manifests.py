"""Manifests: reading one, holding it against its profiles, and pinning its tools.

manifest_format.py has the keys. Its names are imported from here.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic.alias_generators import to_snake

from gateway.catalog.documents import parse_what_is_sound
from gateway.catalog.manifest_format import (
    ATTACHMENTS,
    Answers,
    Constant,
    Details,
    DocumentKind,
    EitherEndpoint,
    Endpoint,
    Feed,
    Feeds,
    HttpEndpoint,
    Idempotency,
    Manifest,
    ReadRule,
    Reasons,
    StdioEndpoint,
    ThreadFacts,
    Threads,
    ToolRule,
    Words,
)
from gateway.errors import Code, Invalid, Problem, nearest, quote
from gateway.hap.canonical import Json, json_hash
from gateway.hap.profiles import Bound, Kind, Profile

__all__ = [
    "ATTACHMENTS",
    "OWN_TOOLS",
    "Answers",
    "Constant",
    "Details",
    "DocumentKind",
    "EitherEndpoint",
    "Endpoint",
    "Feed",
    "Feeds",
    "HttpEndpoint",
    "Idempotency",
    "Manifest",
    "ReadRule",
    "Reasons",
    "StdioEndpoint",
    "ThreadFacts",
    "Threads",
    "ToolRule",
    "Words",
    "definition_pin",
    "escapes",
    "fed_by",
    "parse_manifest",
    "pinned_mapping",
    "profile_problems",
    "unfed",
]

OWN_TOOLS = ("my_mandates", "check_approval", "withdraw_proposal")
# What only describes a tool, or tells more of what it reads. A change of these ends no proposal.
_UNPINNED = {
    *("pin", "acceptWarnings", "actionLabel", "hideUnlessAuthorized", "exposedAs"),
    *("thread", "openArgument", "waitArgument"),
}
_UNPINNED_OF_A_READ = {*_UNPINNED, "idArgument", "messages"}


def parse_manifest(document: Any, profiles: Sequence[Profile] = ()) -> Manifest:
    """Given `profiles`, a refusal also lists what does not fit them."""
    stand_ins = {"id": "-", "profile": "", "mcp": {"url": "-"}}
    manifest, problems = parse_what_is_sound(Manifest, document, stand_ins, "tools")
    # A tool that could not be read may be a read.
    reads = [name for name in map(str.strip, document["tools"]) if not _is_change(manifest, name)]
    problems += [
        Problem(f"tools.{name}.{key}", message)
        for name, rule in manifest.tools.items()
        if rule.permission != "deny"
        for key, message in _rule_problems(rule, reads)
    ]
    if manifest.threads:
        problems += _thread_problems(manifest, manifest.threads.tool, reads)
    problems += _details_problems(manifest.details) if manifest.details else ()
    problems += [
        Problem(f"documents.{kind}{key}", message)
        for kind, document in manifest.documents.items()
        for key, message in _document_problems(manifest, kind, document)
    ]
    if problems and profiles and manifest.profile:
        reported = {problem.path for problem in problems}
        problems += [p for p in profile_problems(manifest, profiles) if p.path not in reported]
    if problems:
        raise Invalid(problems)
    return manifest


def _is_change(manifest: Manifest, tool: str) -> bool:
    return tool in manifest.tools and manifest.tools[tool].is_change


def _thread_problems(manifest: Manifest, name: str, reads: Sequence[str]) -> Iterator[Problem]:
    fetcher = manifest.tools.get(name)
    if name not in reads:
        yield Problem("threads.tool", f"is no read tool. {nearest(name, reads)}")
    elif fetcher and not (fetcher.read and fetcher.read.id_argument):
        yield Problem("threads.tool", "has no read.idArgument, so it cannot fetch one. Add that.")


def _details_problems(details: Details) -> Iterator[Problem]:
    if not (details.owner_paths or details.except_tools):
        yield Problem(
            "details.ownerPaths", "is missing. Say where an item has its person's address."
        )
    if details.ours_if and not details.recipient_paths:
        yield Problem("details.recipientPaths", "is missing, and oursIf needs it. Add it.")
    paths = *details.owner_paths, *details.reader_paths, *details.recipient_paths
    for path in (each for each in paths if each.startswith("$.") or "[" in each):
        message = (
            f"{quote(path)} is no path. Give only keys, with dots between, as in customer.email."
        )
        yield Problem("details", message)


def _document_problems(
    manifest: Manifest, kind: str, document: DocumentKind
) -> Iterator[tuple[str, str]]:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,48}", kind):
        yield "", "is no name for a kind. Use letters, digits and hyphens, as in return-label."
    rule = manifest.tools.get(document.tool)
    if rule and (rule.is_change or rule.permission == "deny"):
        yield ".tool", "is a write, or is denied, and a fetch gets no ticket. Name a read tool."
    if document.for_anyone == bool(document.owner_paths):
        yield "", 'needs either ownerPaths, where its owner is named, or "forAnyone": true.'
    if (lister := document.list_tool) and _is_change(manifest, lister):
        yield ".listTool", "is a write. Name a read tool."
    elif lister and not document.for_anyone:
        yield ".listTool", "would show a thread's key other people's documents. Remove it."
    if document.message_path and not document.owner_paths:
        yield ".messagePath", "needs ownerPaths, since a message is someone's. Add them."
    if document.answers_argument and not document.message_path:
        yield ".answersArgument", "only works with messagePath. Add that, or remove it."


def _rule_problems(rule: ToolRule, reads: Sequence[str]) -> Iterator[tuple[str, str]]:
    if (rule.bound_field is None) != (rule.required_value is None):
        yield "boundField", "and requiredValue only work together. Give both."
    for argument, feeds in rule.execution_mapping.items():
        for feed in feeds:
            if feed.field == "action_type" or feed.field in rule.static_execution:
                yield f"executionMapping.{argument}", f"feeds {feed.field}, which is a constant."
            if feed.transform and feed.divisor:
                yield f"executionMapping.{argument}", "takes a transform or a divisor, not both."
    if rule.is_change:
        if not rule.action_type:
            yield "staticExecution.action_type", "is missing, and every write needs one. Add it."
        if rule.read or rule.read_governance:
            yield "category", "is write, but the tool has a read's keys. Remove one or the other."
        if rule.answers and rule.answers.tool not in reads:
            yield "answers.tool", f"is no read tool. {nearest(rule.answers.tool, reads)}"
        if rule.answers and (whole := rule.answers.thread.tool) and whole not in reads:
            yield "answers.thread.tool", f"is no read tool. {nearest(whole, reads)}"
        return
    if rule.permission == "ask":
        yield "permission", "ask needs a ticket to approve. Make the tool's category write."
    if rule.execution_mapping or rule.answers or rule.idempotency or rule.setup:
        yield "category", "is read, but the tool has a write's keys. Remove one or the other."
    limited = rule.read and (rule.read.age_bound or rule.read.count_bound)
    if not (rule.bound_field or limited or rule.read_governance):
        yield (
            "boundField",
            'is missing, so nothing governs this read. Add it, or "read", or "readGovernance": '
            '"none" with a readGovernanceReason.',
        )
    if rule.read_governance and not rule.read_governance_reason:
        yield "readGovernanceReason", "is missing. Say why this read needs no bound."
    if rule.read and bool(rule.read.age_bound) != bool(rule.read.date_path):
        yield "read.datePath", "and ageBound only work together. Give both."


def profile_problems(manifest: Manifest, profiles: Sequence[Profile]) -> Iterator[Problem]:
    """What the manifest names and none of its profiles has."""
    own = [profile for profile in profiles if profile.answers_to(manifest.profile)]
    if not own:
        known = [*(p.id for p in profiles), *(p.name for p in profiles)]
        message = f"no profile is called that. {nearest(manifest.profile, known)}"
        yield Problem("profile", message, Code.PROFILE_NOT_FOUND)
        return
    bounds = [bound for profile in own for bound in profile.bounds.values()]
    actions = [action for profile in own for action in profile.action_types]
    fields = [
        name
        for profile in own
        for name in (*profile.scope, *profile.document["executionContextSchema"]["fields"])
    ] + [bound.of for bound in bounds if bound.of]
    has_sources = any(each.names_sources for profile in own for each in profile.scope.values())

    def of_kind(kind: Kind) -> list[str]:
        return [bound.name for bound in bounds if bound.kind is kind]

    for name, rule in manifest.tools.items():
        if not any(map(rule.exists_under, profiles)):
            ids = [profile.id for profile in profiles]
            message = f"no profile is called that. {nearest(rule.only_under[0], ids)}"
            yield Problem(f"tools.{name}.onlyUnder", message, Code.PROFILE_NOT_FOUND)
        if rule.permission == "deny" or not any(map(rule.exists_under, own)):
            continue
        read = rule.read or ReadRule()
        flags = [value for b in bounds if b.name == rule.bound_field for value in b.values]
        references = [
            ("staticExecution.action_type", rule.action_type if rule.is_change else None, actions),
            ("boundField", rule.bound_field, of_kind(Kind.ENUM)),
            ("requiredValue", rule.required_value if flags else None, flags),
            ("read.ageBound", read.age_bound, of_kind(Kind.PER_TRANSACTION)),
            ("read.countBound", read.count_bound, of_kind(Kind.COUNT)),
            *(
                (f"executionMapping.{argument}", feed.field, fields)
                for argument, feeds in rule.execution_mapping.items()
                for feed in feeds
                if not feed.field.startswith("_")
                if has_sources or feed.transform != "join_sources"  # or nothing can be attached
            ),
        ]
        for key, value, known in references:
            if value is not None and value not in known:
                code = Code.INVALID_ACTION_TYPE if known is actions else Code.INVALID_FILE
                message = f"the profile has no {quote(value)}. {nearest(value, known)}"
                yield Problem(f"tools.{name}.{key}", message, code)


def fed_by(rule: ToolRule) -> set[str]:
    """The fields of the execution context that a tool gives."""
    mapped = (feed.field for feeds in rule.execution_mapping.values() for feed in feeds)
    return {*mapped, *rule.static_execution} if rule.is_change else set()


def unfed(profile: Profile, manifests: Sequence[Manifest]) -> Iterator[str]:
    """The bounds and scope fields that no tool is held to. Empty while there is no tool."""
    rules = [
        rule for each in manifests for rule in each.tools.values() if rule.permission != "deny"
    ]
    if rules:
        for name, bound in profile.bounds.items():
            if not any(_is_held_to(rule, bound) for rule in rules):
                yield name
        yield from (name for name in profile.scope if not any(name in fed_by(r) for r in rules))


def escapes(rule: ToolRule, bound: Bound, profile: Profile, manifests: Sequence[Manifest]) -> bool:
    """Whether a tool gives no value for a limit on one call that other changes are held to."""
    return (
        bound.kind is Kind.PER_TRANSACTION
        and rule.is_change
        and not (rule.is_setup or rule.permission == "deny" or rule.effect == "file")
        and bound.of not in {*fed_by(rule), *profile.summed_for(rule.action_type)}
        and rule.action_type not in bound.required_for
        and any(bound.of in fed_by(other) for each in manifests for other in each.tools.values())
    )


def _is_held_to(rule: ToolRule, bound: Bound) -> bool:
    if bound.kind is Kind.ENUM:
        return rule.bound_field == bound.name
    if not rule.is_change:
        return rule.read is not None and bound.name in (rule.read.age_bound, rule.read.count_bound)
    return bound.governs(rule.action_type) and (bound.of is None or bound.of in fed_by(rule))


def pinned_mapping(rule: ToolRule) -> Json:
    """What a call pins of its tool's rule. It is hashed and stored, so this is a format.

    It has the manifest file's own keys, in snake case, and no Python name. A key that has its
    default is left out, so that a new optional key changes no older pin.
    """

    def respelled(part: Json, unpinned: set[str] = _UNPINNED) -> Json:
        return {to_snake(key): value for key, value in part.items() if key not in unpinned}

    written = rule.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    if rule.attaches:  # a call pins its files themselves, and one without any is as it was
        del written["executionMapping"][ATTACHMENTS]
    for key in written.keys() & {"read", "answers", "idempotency"}:
        written[key] = respelled(written[key], _UNPINNED_OF_A_READ if key == "read" else _UNPINNED)
    return respelled(written)


def definition_pin(definition: Mapping[str, Any]) -> str:
    """What a manifest's `pin` holds for a tool as its connector lists it."""
    return json_hash(
        {key: _signable(definition.get(key)) for key in ("description", "inputSchema")}
    )


def _signable(value: Any) -> Any:
    """Schemas give 2^63 as a maximum, which JCS cannot write as a whole number."""
    if isinstance(value, dict):
        return {key: _signable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_signable(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) >= 2**53 else value
