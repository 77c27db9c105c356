"""Finding a mandate's `ask_if` phrases in a call, in a time that follows the length of its text."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import re2

from gateway.mandates.characters import folded

_LONGEST_PATTERN = 20_000
"""Of the phrases that RE2 looks for in one pass. It has room for the states of about as many."""


class _Group(NamedTuple):
    phrases: list[str]
    patterns: Any
    """One for each phrase, and last one that matches any text."""


def phrase_in(value: Any, phrases: tuple[str, ...]) -> str | None:
    """Every string in the value is searched, whatever its case, accents or spacing."""
    text = "\n".join(map(folded, _texts(value))).encode()
    for group in _groups(phrases):
        # RE2 lets other threads run meanwhile. If it finds not even the last one, it gave up.
        first: int = min(group.patterns.Match(text) or [0])
        if first < len(group.phrases):
            return group.phrases[first]
    return None


@lru_cache(maxsize=1024)
def _groups(phrases: tuple[str, ...]) -> list[_Group]:
    groups: list[_Group] = []
    room = 0
    for phrase in phrases:
        pattern = _pattern(phrase)
        if len(pattern) > room:
            groups.append(_Group([], re2.Set.SearchSet()))
            room = _LONGEST_PATTERN
        groups[-1].phrases.append(phrase)
        groups[-1].patterns.Add(pattern)
        room -= len(pattern)
    for group in groups:
        group.patterns.Add("")
        group.patterns.Compile()
    return groups


def _pattern(phrase: str) -> str:
    """A phrase counts inside a longer word. With spaces between its letters it must start a word,
    or `refund` would be found in `software fundamentals`."""
    words = folded(phrase).split()
    letters = "".join(words)
    as_written = " ?".join(map(re.escape, words))
    spaced_out = " ?".join(map(re.escape, letters))
    # Not \b, which fails before "€" and in scripts that have no spaces.
    starts_word = "(?:^|[^a-z])" if letters[0].isalpha() else ""
    return f"{as_written}|{starts_word}{spaced_out}"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
