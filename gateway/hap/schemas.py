"""JSON Schema's findings, as problems that a person or a model can act on."""

from collections.abc import Iterator
from typing import Any

from jsonschema import ValidationError
from jsonschema.protocols import Validator

from gateway.errors import Code, Problem, json_path, nearest, quote

UNKNOWN_KEY = "is not a known key."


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
