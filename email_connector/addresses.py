"""One address, bare or as `Name <address>`."""

import re
from typing import NamedTuple

LONGEST = 998  # a header line, in RFC 5322

# Without the characters that would make it a list, a group, a comment or a second header.
_WORD = r'[^\s\x00-\x1f\x7f@,;:<>()\[\]\\"]+'
_BARE = re.compile(rf"{_WORD}@{_WORD}\.{_WORD}")
_NAMED = re.compile(r'(?:"((?:[^"\\]|\\.)*)"[ \t]*|([^<>@]*))<([^<>]*)>')
_BREAKS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")


class Address(NamedTuple):
    name: str
    email: str


def is_bare(value: object) -> bool:
    return isinstance(value, str) and len(value) <= LONGEST and bool(_BARE.fullmatch(value))


def parse(value: object) -> Address | None:
    if not isinstance(value, str) or len(value) > LONGEST or _BREAKS.search(value):
        return None
    if is_bare(value):
        return Address("", value)
    named = _NAMED.fullmatch(value)
    if not named or not is_bare(named[3]):
        return None
    name = named[2] if named[1] is None else re.sub(r"\\(.)", r"\1", named[1])
    return Address(name.strip(), named[3])
