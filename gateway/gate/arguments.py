"""Reading a call's arguments, once. The value read here is checked, shown and forwarded."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any

from referencing.exceptions import Unresolvable

from gateway.catalog.manifests import ATTACHMENTS, Feed, ToolRule
from gateway.errors import Code, Refusal, quote
from gateway.gate.argument_types import as_declared
from gateway.hap.bounds import is_amount
from gateway.hap.canonical import Json, Value, Values, as_text
from gateway.hap.schemas import advice_on_key, schema_problems
from gateway.hap.windows import EXACT, exact, plain
from gateway.mandates.addresses import Address, read_address
from gateway.policy.reads import value_at
from gateway.policy.snapshot import UNREAD, Arguments, ParsedCall
from gateway.policy.tools import KEY, MOST_ATTACHMENTS, REVIEW, TICKET_ARGUMENTS, Tool
from gateway.store.calls.call import AttachedFile, Reference, Request

ADDED_BY_CLIENTS = ("toolCallId",)
"""n8n puts this into every call. No model chose it, so it is dropped."""
MAX_KEY_LENGTH = 256
MAX_REASON_LENGTH = 10_000
_LONGEST_REFERENCE = 1000
_DROPPED = (*TICKET_ARGUMENTS, *ADDED_BY_CLIENTS)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_SOURCE_PART = re.compile(r"[^\s,:]+")
_Pool = dict[tuple[str | None, Address | int], Value]
"""What feeds one field, by its transform and its place. An address has only one, so counts once."""


def parse_call(tool: Tool, given: Any, max_recipients: int, flaw: str | None = None) -> ParsedCall:
    """`flaw` is what `strict_json.read_json` found in the request."""
    if tool.unusable:
        return ParsedCall(tool, problem=tool.unusable)
    if flaw:
        return ParsedCall(tool, problem=Refusal(Code.INVALID_ARGUMENTS, flaw, "arguments"))
    try:
        return ParsedCall(tool, read_arguments(tool, given, max_recipients))
    except Refusal as problem:
        return ParsedCall(tool, problem=problem)


def skim_call(tool: Tool, given: Any, max_recipients: int, flaw: str | None = None) -> ParsedCall:
    """For a call that will be refused. A change is read as far as shows whether it is a repeat."""
    if tool.rule.is_change and not (tool.rule.is_setup or tool.unusable or flaw):
        with suppress(Refusal):
            values, _, key, _ = _tidied(tool, given, max_recipients)
            return ParsedCall(tool, Arguments(values, {}, (), None, key), UNREAD)
    return ParsedCall(tool, problem=UNREAD)


def parse_version(tool: Tool, values: Any, request: Request, max_recipients: int) -> ParsedCall:
    """A proposal's arguments, or an edit of them. Its key and its reason for review stay.

    So do its files, if it names no others.
    """
    call = parse_call(tool, values, max_recipients)
    kept = replace(call.arguments, key=request.key, review_reason=request.review_reason)
    return call._replace(arguments=with_known_files(kept, request.files))


def known_file(
    reference: Reference, answers: str | None, known: Sequence[AttachedFile]
) -> AttachedFile | None:
    """A part of a message is known only for an answer to the message that it was fetched for."""
    fitting = (file for file in known if file.answers in (None, answers))
    return next((file for file in fitting if file.reference == reference), None)


def with_known_files(arguments: Arguments, known: Sequence[AttachedFile]) -> Arguments:
    files = [known_file(each, arguments.answers, known) for each in arguments.references]
    return (
        replace(arguments, files=tuple(filter(None, files))) if files and all(files) else arguments
    )


def parse_approved(tool: Tool, request: Request, max_recipients: int) -> ParsedCall:
    """Today's schema must give the very values that the person approved."""
    call = parse_version(tool, request.arguments, request, max_recipients)
    if call.problem or call.arguments.values == request.arguments:
        return call
    message = "The tool's schema has changed. Make the call again."
    return ParsedCall(tool, problem=Refusal(Code.TOOL_CHANGED, message))


def read_arguments(tool: Tool, given: Any, max_recipients: int) -> Arguments:
    values, addresses, key, reason = _tidied(tool, given, max_recipients)
    if not tool.plainly_accepts(values):
        _require_schema(tool, values)
    return _arguments(tool, values, addresses, key, reason)


def _tidied(
    tool: Tool, given: Any, max_recipients: int
) -> tuple[Json, dict[str, list[Address]], str | None, str | None]:
    """The values and their addresses, the idempotency key, and the reason for a review."""
    if not isinstance(given, dict):
        raise _invalid("arguments", "must be an object.")
    declared = tool.schema.get("properties", {})
    values = {k: v for k, v in given.items() if k in declared or k not in _DROPPED}
    key = reason = None
    if tool.rule.is_change:
        key = _own_text(values, KEY, MAX_KEY_LENGTH)
        if tool.key_argument not in (None, KEY):
            key = _own_text(values, str(tool.key_argument), MAX_KEY_LENGTH) or key
        reason = _own_text(values, REVIEW, MAX_REASON_LENGTH)
    required = tool.schema.get("required", ())
    for name, value in list(values.items()):
        if name not in declared and (value is not None or name not in tool.declared):
            known = tool.shown["inputSchema"].get("properties", {})
            advice = advice_on_key(name, known)
            raise _invalid(name[:80], f"is not an argument of {tool.name}. {advice}")
        values[name] = value = as_declared(
            value, tool.admitted.at(name), holds_addresses=name in tool.address_arguments
        )
        answers_nothing = value == "" and tool.rule.answers and name == tool.rule.answers.argument
        names_documents = name == ATTACHMENTS and tool.rule.attaches
        is_empty = value is None or answers_nothing or (names_documents and value in ([], ""))
        if is_empty and name not in required:
            del values[name]
        elif names_documents and isinstance(value, dict | list):
            values[name] = _distinct_documents(value if isinstance(value, list) else [value])
    return values, _read_addresses(tool, values, max_recipients), key, reason


def _distinct_documents(given: list[Any]) -> list[Any]:
    """Models give an order's number as a number."""
    if len(given) > MOST_ATTACHMENTS:
        raise _invalid(ATTACHMENTS, f"names over {MOST_ATTACHMENTS} documents. Attach fewer.")
    named = [
        each | {"id": str(each["id"])} if type(value_at(each, "id")) is int else each
        for each in given
    ]
    return [each for place, each in enumerate(named) if each not in named[:place]]


def _require_schema(tool: Tool, values: Json) -> None:
    try:
        found = schema_problems(tool.validator, values, Code.INVALID_ARGUMENTS)
        problems = list(islice(found, 5))
    except (Unresolvable, RecursionError, ValueError):  # the last for a key into a list
        message = (
            f"The schema of {tool.name} has a $ref that cannot be followed. Tell the operator."
        )
        raise Refusal(Code.TOOL_CHANGED, message, "name") from None
    if problems:
        message = " ".join(f"{p.path or 'The arguments:'} {p.message}" for p in problems)
        first = problems[0].path.partition("[")[0].partition(".")[0]
        raise Refusal(Code.INVALID_ARGUMENTS, message, first or "arguments")


def recorded_arguments(tool: Tool, values: Json, key: str | None, reason: str | None) -> Arguments:
    """For values that `read_arguments` gave earlier. They are not held to today's schema."""
    return _arguments(tool, values, _read_addresses(tool, values, sys.maxsize), key, reason)


def _arguments(
    tool: Tool,
    values: Json,
    addresses: Mapping[str, list[Address]],
    key: str | None,
    reason: str | None,
) -> Arguments:
    answers = values.get(tool.rule.answers.argument) if tool.rule.answers else None
    recipients = [(n, each) for n in tool.recipient_arguments for each in addresses.get(n, ())]
    return Arguments(
        values,
        execution_context(tool.rule, values, addresses),
        tuple(recipients),
        None if answers is None else str(answers) if type(answers) is int else as_text(answers),
        key,
        reason,
        tuple(map(_reference, values.get(ATTACHMENTS, ()))) if tool.rule.attaches else (),
    )


def _reference(given: Any) -> Reference:
    """The source takes the id for whatever it means there, which may be a file's name."""
    match given:
        case {"connector": str(connector), "kind": str(kind), "id": str(id)}:
            parts = connector + kind + id
        case _:
            raise _invalid(ATTACHMENTS, "must each be {connector, kind, id}.")
    if len(parts) > _LONGEST_REFERENCE:
        flaw = f"has over {_LONGEST_REFERENCE:,} characters"
    elif _CONTROL.search(parts):
        flaw = "has a line break, or another control character"
    elif ".." in id:
        flaw = "has .., and so could be a path"
    else:
        return Reference(connector, kind, id)
    message = f"{quote(id)} in {ATTACHMENTS} {flaw}. Give a document's own id."
    raise Refusal(Code.ATTACHMENT_REFUSED, message, ATTACHMENTS)


def _invalid(name: str, problem: str) -> Refusal:
    return Refusal(Code.INVALID_ARGUMENTS, f"{name} {problem}", name)


def _own_text(values: Json, name: str, limit: int) -> str | None:
    """Take out one of the gateway's own arguments. Models fill unused ones with ""."""
    value = values.pop(name, None)
    if value is not None and not (isinstance(value, str) and len(value) <= limit):
        raise _invalid(name, f"must be a string of at most {limit} characters, or be left out.")
    return (value or "").strip() or None


def _read_addresses(tool: Tool, values: Json, limit: int) -> dict[str, list[Address]]:
    """Also trims the addresses in `values`, and drops an optional list that is empty."""
    addresses: dict[str, list[Address]] = {}
    room = limit
    for name in filter(values.__contains__, tool.address_arguments):
        value = values[name]
        items = value if isinstance(value, list) else [value]
        if (room := room - len(items)) < 0:
            raise _invalid(name, f"brings the call above {limit} addresses. Write to fewer.")
        if not items and name not in tool.schema.get("required", ()):
            del values[name]
            continue
        trimmed = [item.strip(" \t") if isinstance(item, str) else item for item in items]
        values[name] = trimmed if isinstance(value, list) else trimmed[0]
        addresses[name] = [_address(name, item) for item in trimmed]
    return addresses


def _address(argument: str, item: Any) -> Address:
    try:
        if isinstance(item, dict) and set(item) <= {"email", "name"}:
            bare, name = item.get("email"), item.get("name") or ""
            if isinstance(bare, str) and isinstance(name, str):
                return read_address(f'"{name}" <{bare}>')
        if not isinstance(item, str):
            raise ValueError("it is not a string")
        return read_address(item)
    except ValueError as error:
        message = (
            f"{quote(item)} in {argument} is not one address: {error}. Give one address per list "
            "item, as ana@example.com or Ana Ruiz <ana@example.com>."
        )
        raise Refusal(Code.INVALID_ADDRESS, message, argument) from None


def execution_context(
    rule: ToolRule, values: Mapping[str, Any], addresses: Mapping[str, Sequence[Address]]
) -> Values:
    """What the mandate's bounds and scope are compared with, as the manifest maps it."""
    pools: dict[str, _Pool] = {}
    for argument, feeds in rule.execution_mapping.items():
        if (value := addresses.get(argument, values.get(argument))) is not None:
            for feed in feeds:
                pool, transform = pools.setdefault(feed.field, {}), feed.transform
                for item in value if isinstance(value, list) else [value]:
                    pool[transform, item if type(item) is Address else len(pool)] = _part(
                        feed, item
                    )
                if transform == "length":
                    pool[transform, len(pool)] = 0  # so that an empty list counts 0
    context = rule.static_execution | {field: _pooled(pool) for field, pool in pools.items()}
    return {field: value for field, value in context.items() if not field.startswith("_")}


def _pooled(pool: _Pool) -> Value:
    """Numbers add up, and anything else is joined with commas."""
    parts: list[Any] = list(pool.values())
    kinds = set(map(type, parts))
    if kinds == {int} and min(parts) >= 0 and is_amount(total := sum(parts)):
        return total
    if not parts or str in kinds:
        texts = [part if isinstance(part, str) else json.dumps(part) for part in parts]
        if {transform for transform, _ in pool} == {"join_domains"}:
            texts = sorted(set(texts))
        return ",".join(texts)
    # One number that cannot be counted must not hide in a sum.
    wrong = next((part for part in parts if not is_amount(part)), None)
    return plain(reduce(EXACT.add, map(exact, parts))) if wrong is None else wrong


def _part(feed: Feed, item: Any) -> Value:
    if feed.transform == "length":
        return 1
    if isinstance(item, Address):
        return item.domain if feed.transform == "join_domains" else item.bare
    if type(item) in (int, float) and not feed.transform:
        number: int | float = item
        if feed.divisor and is_amount(number):
            return plain(EXACT.divide(exact(number), exact(feed.divisor)))
        return number
    if feed.transform == "join_sources":
        source = item if isinstance(item, dict) else {}
        parts = [source.get("connector"), source.get("kind")]
        named = all(isinstance(part, str) and _SOURCE_PART.fullmatch(part) for part in parts)
        return ":".join(map(str, parts)) if named else "(no connector and kind)"
    if isinstance(item, dict) and isinstance(item.get("email"), str):
        item = item["email"]
    return item if isinstance(item, str) else json.dumps(item)
