"""Reading an agent's JSON, so that what is checked is exactly what was sent."""

import json
import re
from decimal import Decimal
from typing import Any, NamedTuple

from gateway.catalog.documents import nests_deeper, no_constants, unique_keys
from gateway.errors import quote

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class Parsed(NamedTuple):
    value: Any
    flaw: str | None
    """Why two programs might read this JSON differently. With a flaw, nothing may be done."""


class TooDeep(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"The JSON nests more than {limit} levels deep (HAP_MAX_JSON_DEPTH).")


class _Flaw(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    try:
        return unique_keys(pairs)
    except ValueError as error:
        raise _Flaw(str(error)) from None


def _number(text: str) -> float:
    number = float(text)
    if (
        len(text) > 400
        or len(text.lower().partition("e")[2]) > 6
        or (Decimal(text) != Decimal(repr(number)))
    ):
        raise _Flaw(f"The number {quote(text)} would be rounded. Shorten it, or send a string.")
    return number


_STRICT = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=_number, parse_constant=no_constants
)


def count_values(data: bytes, most: int) -> int:
    """How many values the JSON holds, without building them. Above `most` it is not exact."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * most:  # a value and its key have four
        return most + 1
    bones = b"0".join(unescaped.split(b'"')[::2]).translate(None, b" \t\r\n")
    empty = bones.count(b"[]") + bones.count(b"{}")
    return 1 + bones.count(b",") + bones.count(b"[") + bones.count(b"{") - empty


def read_json(data: bytes | str, max_depth: int) -> Parsed:
    """Raises ValueError for what is not JSON at all."""
    text = data.decode("utf-8-sig") if isinstance(data, bytes) else data
    try:
        try:
            value, flaw = _STRICT.decode(text), None
        except _Flaw as error:
            value, flaw = json.loads(text, parse_constant=no_constants), str(error)
    except RecursionError:
        raise TooDeep(max_depth) from None
    if text.count("{") + text.count("[") > max_depth and nests_deeper(value, max_depth):
        raise TooDeep(max_depth)
    if isinstance(data, str) or _SURROGATE.search(text):
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            flaw = "A string holds half of a surrogate pair. Send the whole character."
    return Parsed(value, flaw)
