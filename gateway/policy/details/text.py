"""A text in plain characters, and the way back to the offsets of the original."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache

from gateway.mandates.characters import folded

Span = tuple[int, int]

_PIECE = 16_384
"""A long text is searched in pieces, since no other thread runs during one search."""
_LONGEST_MATCH = 1_024
_UNUSUAL = re.compile(r"[^\n -~]")
_PUNCTUATION = dict.fromkeys("’‘‚ʼ´", "'") | dict.fromkeys("“”„«»", '"') | {"−": "-"}
_GERMAN = re.compile(
    r"\b(?:und|der|die|das|sie|wir|ich|ist|unter|ihre?|fur|mit|bei|zu|bis|auf|von|bitte|gmbh)\b"
)
_ENGLISH = re.compile(r"\b(?:the|and|you|your|is|on|at|to|my|we|i)\b")
BLANK = "\0"
"""Stands where a reader has taken a detail, so that the next reader does not take it again."""


class Plain:
    """The text without accents, hidden characters or other forms of digits, dashes and spaces."""

    def __init__(self, text: str) -> None:
        # From each of these offsets in the plain text on, the original is ahead by the shift.
        self._offsets = [0]
        self._shifts = [0]
        parts = []
        done = 0
        for match in matches(_UNUSUAL, text):
            plain = _plain(match[0])
            parts += [text[done : match.start()], plain]
            done = match.end()
            if len(plain) != 1:
                shift = self._shifts[-1]
                for index in range(1, len(plain)) if plain else [0]:
                    self._offsets.append(match.start() - shift + index)
                    self._shifts.append(shift - index if plain else shift + 1)
        self.is_cut_short = text.endswith("…")
        self.cased = "".join([*parts, text[done:]])
        self.lower = "".join(piece.lower() for piece in pieces(self.cased))

    def original(self, start: int, end: int) -> tuple[int, int]:
        if len(self._offsets) == 1:
            return start, end
        first = start + self._shifts[bisect_right(self._offsets, start) - 1]
        return first, end + self._shifts[bisect_right(self._offsets, end - 1) - 1]


@lru_cache(maxsize=4096)
def _plain(character: str) -> str:
    if character.isspace():
        return "\n" if character in "\x0b\x0c\x85\u2028\u2029" else " "
    if character in _PUNCTUATION:
        return _PUNCTUATION[character]
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    category = unicodedata.category(character)
    if category == "Pd":
        return "-"
    if category == "Cs":  # Half of a surrogate pair could not be encoded for a digest.
        return ""
    plain = folded(character)
    return plain.upper() if character.isupper() and plain.isascii() else plain


def pieces(text: str) -> Iterator[str]:
    return (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))


def matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """As `finditer`, for a pattern whose matches are short and never empty."""
    return pattern.finditer(text) if len(text) <= _PIECE else _matches_in_pieces(pattern, text)


def _matches_in_pieces(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    position = 0
    while position < len(text):
        limit = position + _PIECE
        for match in pattern.finditer(text, position, limit + _LONGEST_MATCH):
            if match.start() >= limit:
                break
            position = match.end()
            yield match
        position = max(position, limit)


def blanked(text: str, spans: Iterable[Span]) -> str:
    parts = []
    done = 0
    for start, end in sorted(spans):
        if end > done:
            parts += [text[done:start], BLANK * (end - max(start, done))]
            done = end
    return "".join([*parts, text[done:]])


def before(text: str, position: int, length: int) -> str:
    return text[max(position - length, 0) : position]


def is_german(text: str, position: int) -> bool:
    """A line of a form or a letterhead has no telling word, so more is read until there is one."""
    for reach in (60, 300):
        around = before(text, position + reach, 2 * reach)
        if lead := len(_GERMAN.findall(around)) - len(_ENGLISH.findall(around)):
            return lead > 0
    return False


def without_umlauts(words: str) -> str:
    """`Plain` has made Muller of Müller, and this makes the same of Mueller."""
    return words.replace("ae", "a").replace("oe", "o").replace("ue", "u")


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())
