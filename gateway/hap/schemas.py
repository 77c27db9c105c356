"""JSON Schema's findings, as problems that a person or a model can act on."""

from collections.abc import Callable, Iterator
from typing import Any

import jsonschema_rs
from jsonschema import ValidationError
from jsonschema.protocols import Validator

from gateway.errors import Code, Problem, json_path, nearest, quote

UNKNOWN_KEY = "is not a known key."

_NOTES = {"title", "description", "default", "examples"}
_LIMITS = {"minLength", "maxLength", "minItems", "maxItems", "minimum", "maximum"}


def quick_test(schema: Any) -> Callable[[Any], bool]:
    """True only for a document in which `schema_problems` would find none. False says nothing.

    It is a native validator, for a valid schema whose every keyword it reads as jsonschema does.
    """
    try:
        native = jsonschema_rs.Draft202012Validator(schema) if _is_plain(schema) else None
    except (ValueError, RecursionError):
        native = None

    def passes(document: Any) -> bool:
        try:
            return native is not None and native.is_valid(document)
        except ValueError:  # such as half of a surrogate pair
            return False

    return passes


def _is_plain(schema: Any) -> bool:
    """No reference, pattern, format or other dialect, and no comparing of inexact numbers."""
    return isinstance(schema, bool) or (
        isinstance(schema, dict) and all(_is_plain_keyword(*each) for each in schema.items())
    )


def _is_plain_keyword(keyword: str, value: Any) -> bool:
    match keyword:
        case "properties":
            return all(map(_is_plain, value.values()))
        case "anyOf":
            return all(map(_is_plain, value))
        case "items" | "additionalProperties":
            return _is_plain(value)
        case "enum":
            return all(isinstance(choice, str) for choice in value)
    if keyword in _LIMITS:
        return type(value) is int and abs(value) < 2**31
    return keyword in ("type", "required", *_NOTES)


def schema_problems(validator: Validator, document: Any, code: Code) -> Iterator[Problem]:
    for error in validator.iter_errors(document):
        for steps, message in _describe(error):
            yield Problem(json_path([*error.absolute_path, *steps]), message, code)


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
                yield [key[:80]], f"{UNKNOWN_KEY} {nearest(key, known)}"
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
