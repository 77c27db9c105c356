"""JSON Schema's findings, as problems that a person or a model can act on."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from jsonschema import ValidationError
from jsonschema.protocols import Validator
from pydantic_core import CoreSchema, SchemaError, SchemaValidator, core_schema

from gateway.errors import Code, Problem, json_path, nearest, quote

UNKNOWN_KEY = "is not a known key."

_HIDDEN_RECIPIENTS = re.compile("b[_ -]?cc|^cc[io]$|blind|hidden.?(c|recipient)", re.IGNORECASE)
_NOTES = {"title", "description", "default", "examples"}
_LIMITS = {
    "string": {"minLength": "min_length", "maxLength": "max_length"},
    "array": {"minItems": "min_length", "maxItems": "max_length"},
    "integer": {"minimum": "ge", "maximum": "le"},
}
"""For each type, its keywords as pydantic-core calls them."""
_NOTHING = core_schema.literal_schema([object()])


def quick_test(schema: Any) -> Callable[[Any], bool]:
    """True only for a document in which `schema_problems` would find none. False says nothing.

    It is pydantic's native validator, for the plain parts of a valid schema.
    """
    try:
        native = SchemaValidator(_plain_part(schema))
    except (SchemaError, RecursionError):
        native = SchemaValidator(_NOTHING)
    return partial(native.isinstance_python, strict=True)


def _plain_part(schema: Any) -> CoreSchema:
    """Nothing passes a part that has any other keyword, such as a reference or a pattern."""
    if not isinstance(schema, dict):
        return core_schema.any_schema() if schema is True else _NOTHING
    rest = {key: value for key, value in schema.items() if key not in _NOTES}
    kind = rest.pop("type", None)
    limits: dict[str, Any] = {
        name: rest.pop(keyword)
        for keyword, name in _LIMITS.get(str(kind), {}).items()
        if type(rest.get(keyword)) is int
    }
    match kind, sorted(rest):
        case "string", []:
            return core_schema.str_schema(**limits)
        case "string", ["enum"] if not limits and set(map(type, rest["enum"])) == {str}:
            return core_schema.literal_schema(rest["enum"])
        case "integer", []:
            return core_schema.int_schema(**limits)
        case "number", []:
            return core_schema.float_schema()
        case "boolean", []:
            return core_schema.bool_schema()
        case "null", []:
            return core_schema.none_schema()
        case "array", [] | ["items"]:
            return core_schema.list_schema(_plain_part(rest.get("items", True)), **limits)
        case "object", keys if set(keys) <= {"properties", "required", "additionalProperties"}:
            return _plain_object(rest)
        case None, ["anyOf"]:
            return core_schema.union_schema(list(map(_plain_part, rest["anyOf"])))
    return _NOTHING


def _plain_object(schema: dict[str, Any]) -> CoreSchema:
    required = schema.get("required", ())
    parts = dict.fromkeys(required, False) | schema.get("properties", {})
    fields = {
        name: core_schema.typed_dict_field(_plain_part(part), required=name in required)
        for name, part in parts.items()
    }
    is_open = schema.get("additionalProperties", True) is True
    return core_schema.typed_dict_schema(fields, extra_behavior="ignore" if is_open else "forbid")


def schema_problems(validator: Validator, document: Any, code: Code) -> Iterator[Problem]:
    for error in validator.iter_errors(document):
        for steps, message in _describe(error):
            yield Problem(json_path([*error.absolute_path, *steps]), message, code)


def advice_on_key(key: str, known: Collection[str]) -> str:
    """For a key that is not known. An agent that is told of cc in place of bcc will use it."""
    if not _HIDDEN_RECIPIENTS.search(key[:100]):
        return nearest(key, known)
    if hidden := [each for each in known if _HIDDEN_RECIPIENTS.search(each)]:
        return nearest(key, hidden)
    return (
        "It cannot send hidden copies. Leave these addresses out altogether: anywhere else, every "
        "recipient would see them."
    )


def _describe(error: ValidationError) -> Iterator[tuple[list[str], str]]:
    # jsonschema's own messages repeat the whole value, which may be a mail or a megabyte.
    wanted: Any = error.validator_value
    found: Any = error.instance
    schema: Any = error.schema
    match error.validator:
        case "required":
            yield from (([key], "is missing. Add it.") for key in wanted if key not in found)
        case "additionalProperties" if "patternProperties" not in schema:
            known = schema.get("properties", {})
            for key in (key for key in found if key not in known):
                yield [key[:80]], f"{UNKNOWN_KEY} {advice_on_key(key, known)}"
        case "type":
            kinds = " or ".join(wanted) if isinstance(wanted, list) else wanted
            yield [], f"must be of type {kinds}, not {quote(found)}."
        case "enum":
            yield [], f"cannot be {quote(found)}. {nearest(str(found), map(str, wanted))}"
        case "uniqueItems":
            yield [], "lists a value twice. Remove one."
        case "minItems" | "minLength" if wanted == 1:
            yield [], "must not be empty."
        case rule:
            yield [], f"{quote(found)} does not meet {rule} {quote(wanted, 200)}."
