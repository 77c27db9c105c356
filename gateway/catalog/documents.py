"""Reading the JSON files that people write, and saying what is wrong in them."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from gateway.errors import Invalid, Problem, json_path, nearest, quote

MAX_FILE_BYTES = 2 * 1024 * 1024
MAX_FILE_DEPTH = 32


def read_document(path: Path, max_bytes: int = MAX_FILE_BYTES) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise Invalid([Problem("", f"is larger than {max_bytes:,} bytes. Shorten it.")])
        return parse_document(data)
    except OSError as error:
        raise Invalid([Problem("", f"cannot be read: {error.strerror}.")], str(path)) from None
    except Invalid as error:
        raise Invalid(error.problems, str(path)) from None


def parse_document(data: bytes) -> Any:
    try:
        document = json.loads(
            data, object_pairs_hook=_distinct_keys, parse_constant=no_constants, parse_float=_finite
        )
        if nests_deeper(document, MAX_FILE_DEPTH):
            raise RecursionError
        json.dumps(document, ensure_ascii=False).encode()  # refuses half a surrogate pair
        return document
    except json.JSONDecodeError as error:
        message = (
            f"line {error.lineno}, column {error.colno}: {error.msg}. JSON takes straight double "
            "quotes, no comments, and no comma before a closing bracket."
        )
        message = message if error.doc.strip() else "is empty. It needs a JSON object, in braces."
    except UnicodeError:
        message = "is not valid Unicode text. Save it as UTF-8."
    except RecursionError:
        message = f"nests more than {MAX_FILE_DEPTH} levels deep. Flatten it."
    except ValueError as error:
        message = str(error)
    raise Invalid([Problem("", message)])


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"The key {quote(key)} appears twice in one object. Keep one.")
            seen.add(key)
    return found


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys are trimmed later, so one with a space after it must not override its twin."""
    unique_keys([(key.strip(), None) for key, _ in pairs])
    return dict(pairs)


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"The number {quote(text)} is too large. Write a smaller one.")
    return number


def no_constants(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number. Write a number.")


def nests_deeper(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    return True


class Document(BaseModel):
    """A part of a file: frozen, and with no key that we would silently ignore."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", str_strip_whitespace=True, use_attribute_docstrings=True
    )

    @model_validator(mode="wrap")
    @classmethod
    def _name_the_nearest_key(cls, data: Any, parse: Any) -> Any:
        try:
            return parse(data)
        except ValidationError as error:
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            details = [_reworded(detail, keys) for detail in error.errors()]
            raise ValidationError.from_exception_data(cls.__name__, details) from None


def _reworded(error: ErrorDetails, keys: Sequence[str]) -> InitErrorDetails:
    found, context = error["input"], error.get("ctx", {})
    match error["type"]:
        case "worded":
            message = error["msg"]
        case "extra_forbidden":
            message = f"is not a known key. {nearest(str(error['loc'][-1]), keys)}"
        case "missing":
            message = "is missing. Add it."
        case "value_error":
            message = str(context["error"])
        case "enum" | "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            message = f"cannot be {quote(found)}. {nearest(str(found), choices)}"
        case "too_short" | "string_too_short":
            message = "must not be empty."
        case "model_type" | "dict_type":
            message = "must be an object, in braces."
        case "tuple_type" | "list_type":
            message = "must be a list, in square brackets."
        case _:
            message = error["msg"].removeprefix("Input ").removeprefix("String ") + "."
    worded = PydanticCustomError("worded", "{message}", {"message": message})
    return {"type": worded, "loc": error["loc"], "input": found}


D = TypeVar("D", bound=Document)


def json_schema(model: type[Document]) -> dict[str, Any]:
    """For editors. The shipped *.schema.json files are this, and a test holds them to it."""
    return {"$schema": GenerateJsonSchema.schema_dialect} | model.model_json_schema()


def parse_what_is_sound(
    model: type[D], document: Any, stand_ins: Mapping[str, Any], collection: str = ""
) -> tuple[D, list[Problem]]:
    """The document without its faulty keys, so that what is left can be checked too.

    `stand_ins` replace required keys. Of the key `collection`, only the faulty entries go.
    """
    try:
        return model.model_validate(document), []
    except ValidationError as error:
        problems = list(dict.fromkeys(_problems(error)))
        faulty = {detail["loc"][:2] for detail in error.errors()}
    if not isinstance(document, dict):
        raise Invalid(problems)
    lost = {place[0] for place in faulty if place[0] != collection or len(place) == 1}
    kept = {key: value for key, value in document.items() if key not in lost}
    if collection in kept:
        entries = kept[collection].items()
        kept[collection] = {k: v for k, v in entries if (collection, k) not in faulty}
    try:
        return model.model_validate({**stand_ins, **kept}), problems
    except ValidationError:
        raise Invalid(problems) from None


def _problems(error: ValidationError) -> Iterator[Problem]:
    details = error.errors()
    parents = {detail["loc"][:-1] for detail in details}
    for detail in details:
        place = detail["loc"]
        # A list is reported as empty too when each of its items was wrong.
        if place not in parents or detail["msg"] != "must not be empty.":
            steps = (step for step in place if not str(step).startswith("<"))  # a union's tag
            yield Problem(json_path(steps), detail["msg"])


def _word(value: Any) -> Any:
    return re.sub(r"[ -]", "_", value.strip().lower()) if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [item for item in re.split(r"[,;\r\n]", value) if item.strip()]
    return value


AnyCase = BeforeValidator(_word)
"""For a keyword: `Review above cap` is `review_above_cap`."""

Names = Annotated[tuple[str, ...], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
"""A list, or one string with commas."""
