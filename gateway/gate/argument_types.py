"""Reading a value as the type that its schema wants: models send "10" for 10, and "a" for ["a"]."""

import re
from contextlib import suppress
from typing import Any

from gateway.gate.strict_json import read_json
from gateway.hap.schema_types import Admitted

_LONGEST_JSON_TEXT = 65_536
"""The request's limit on values has not counted those in a string, so such a string stays small."""
_DEEPEST_JSON_TEXT = 8
_TRUTHS = {"true": True, "false": False}
_SCHEMA_TYPES = {
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    str: {"string"},
    bool: {"boolean"},
    type(None): {"null"},
}
_SMALL_COUNT = re.compile("0|[1-9][0-9]{0,14}")
_SCALARS = frozenset({"boolean", "integer", "number"})


def as_declared(value: Any, admitted: Admitted, *, holds_addresses: bool) -> Any:
    """One argument's value. What cannot be read exactly stays as it is, and is refused later."""
    if isinstance(value, str):
        takes_string = "string" in admitted.types
        read = value if takes_string else _from_text(value, admitted.types)
        takes_strings = "array" in admitted.types and admitted.items.names("string")
        if takes_strings and not _was_read(read, admitted):
            return _as_list(value, takes_string, holds_addresses)
        value = read
    return _with_typed_parts(value, admitted) if isinstance(value, list | dict) else value


def _was_read(value: Any, admitted: Admitted) -> bool:
    """Whether a text has become a value that may stand here. Any other text is one item."""
    if isinstance(value, list):
        return all(_has_type(item, admitted.items.types) for item in value)
    return not isinstance(value, str)


def _has_type(value: Any, types: frozenset[str]) -> bool:
    return not types.isdisjoint(_SCHEMA_TYPES[type(value)])


def _as_list(text: str, takes_string: bool, holds_addresses: bool) -> Any:
    if takes_string and not holds_addresses:
        return text
    if text.lstrip().startswith("["):
        with suppress(ValueError):
            items, flaw = read_json(text, 2)
            if not flaw and all(isinstance(item, str) for item in items):
                return items
    if takes_string:
        return text
    return [text] if text.strip() or not holds_addresses else []


def _from_text(text: str, types: frozenset[str]) -> Any:
    """The value that the text spells in JSON, if that has one of the types. Otherwise the text."""
    if len(text) > _LONGEST_JSON_TEXT:
        return text
    if "boolean" in types and (word := text.strip().lower()) in _TRUTHS:
        return _TRUTHS[word]
    if _SMALL_COUNT.fullmatch(text) and _has_type(0, types):  # a list may hold a million
        return int(text)
    with suppress(ValueError):
        value, flaw = read_json(text, _DEEPEST_JSON_TEXT)
        if not flaw and not isinstance(value, str | None) and _has_type(value, types):
            return value
    return text


def _with_typed_parts(value: Any, admitted: Admitted) -> Any:
    """Inside a list or an object, only numbers, true and false are read from strings."""
    if admitted.is_anything:
        return value
    if isinstance(value, list):
        return [_with_typed_parts(item, admitted.items) for item in value]
    if isinstance(value, dict):
        return {key: _with_typed_parts(item, admitted.at(key)) for key, item in value.items()}
    if isinstance(value, str) and "string" not in admitted.types and admitted.types & _SCALARS:
        is_container = value.lstrip().startswith(("[", "{"))
        return value if is_container else _from_text(value, admitted.types)
    return value
