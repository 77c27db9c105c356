"""The exact bytes that are hashed and signed (HAP, "Signing Canonicalization")."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import orjson
import rfc8785

from gateway.errors import Code, Refusal

Json = dict[str, Any]
Number = int | float
Value = str | Number
Values = Mapping[str, Value]

MOST_ACCENTS = 100
"""On one letter. Unicode's stream-safe format, which any language fits, allows 30."""

_SCALARS = frozenset({str, int, bool, type(None)})
_UNESCAPED = "".join(chr(byte) for byte in range(0x20, 0x7F) if chr(byte) not in "=%")


def sha256(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def jcs(value: Any) -> bytes:
    """RFC 8785. orjson is many times faster, and gives the same bytes for what is `_plain`."""
    with suppress(orjson.JSONEncodeError):
        quick = orjson.dumps(value, option=orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER)
        if _plain(value):
            return quick
    return rfc8785.dumps(value)


def _plain(value: Any) -> bool:
    """Without a float, which orjson spells otherwise, or a key that it might sort otherwise."""
    others: list[Any] = [[value]]
    for other in others:
        if type(other) is dict and "".join(other).isascii():
            items: Iterable[Any] = other.values()
        elif type(other) is list:
            items = other
        else:
            return False
        if not _SCALARS.issuperset(map(type, items)):
            others += [item for item in items if type(item) not in _SCALARS]
    return True


def json_hash(value: Any) -> str:
    return sha256(jcs(value))


def as_text(value: Any) -> str:
    """A string as it is; anything else as JCS writes it, so that 20.0 is `20`."""
    if isinstance(value, str):
        return value
    # JCS refuses a whole number beyond 2^53, which a call may well give as an id.
    return str(value) if type(value) is int else jcs(value).decode()


def canonical_string(values: Values, key_order: Sequence[str], code: Code) -> str:
    """HAP, "Bounds & Scope Canonicalization". `code` is what a line break is refused with."""
    records = []
    for key in key_order:
        if key not in values:
            continue
        text = as_text(values[key])
        if "\n" in text or "\r" in text:
            raise Refusal(code, f"{key} holds a line break. Write it on one line.", key)
        records.append(f"{key}={quote(text, safe=_UNESCAPED)}")
    return "\n".join(records)


def bounds_hash(bounds: Values, key_order: Sequence[str]) -> str:
    return sha256(canonical_string(bounds, key_order, Code.BOUNDS_INVALID_VALUE).encode())


def scope_hash(scope: Values, key_order: Sequence[str]) -> str:
    return sha256(canonical_string(scope, key_order, Code.SCOPE_INVALID_VALUE).encode())


def piles_up_accents(text: str) -> bool:
    """Ask before normalising someone's text: that sorts each run of accents in quadratic time."""
    if text.isascii() or not _accents_in(text[::MOST_ACCENTS]):
        return False
    accent = f"[{_accents_in(text)}]"
    return re.search(f"(?<!{accent}){accent}{{{MOST_ACCENTS + 1}}}", text) is not None


def _accents_in(text: str) -> str:
    """A few characters become accents only when they are decomposed."""
    found = (c for c in set(text) if unicodedata.combining(unicodedata.normalize("NFKD", c)[0]))
    return "".join(sorted(found))


def normal_lines(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n").split("\n")


def intent_hash(intent: str) -> str:
    return sha256("\n".join(line.rstrip() for line in normal_lines(intent)).strip().encode())
