"""Characters that a reader cannot see: control, invisible and direction-changing ones."""

import re
import unicodedata
from functools import lru_cache

# Letters and marks by category, but drawn as nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_EMOJI = "©®‼⁉™\u2139\u2194-\u27bf\u2934\u2935\u2b05-\u2b55\U0001f000-\U0001faff"
_JOINING = "\u0620-\u06d3\u0900-\u0dff"  # Arabic and Indic letters
_HARMLESS = re.compile(
    "([\u00a0\u2002-\u2009\u202f\u3000]"  # spaces that are seen as spaces
    f"|(?<=[{_EMOJI}])(?:\ufe0f?\u200d(?=[{_EMOJI}])|[\ufe0e\ufe0f])"  # the parts of an emoji
    "|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    f"|(?<=[{_JOINING}])[\u200c\u200d](?=[{_JOINING}]))"
)
_SEEN = b"\n\t" + bytes(range(0x20, 0x7F))
_PIECE = 16_384
"""A long text is folded in pieces, since no other thread runs during one step on a string."""


def hidden_in(text: str) -> set[str]:
    """The characters of the text that are not seen for what they are. Spaces and breaks are."""
    if text.isascii() and not text.encode().translate(None, _SEEN):
        return set()
    return {c for c in set(text) if not c.isprintable() or _BLANK.match(c)} - {"\n", "\t"}


def visible(text: str) -> str:
    """The text with each character that can deceive spelled out, as in ⟨U+202E⟩."""
    text = text.replace("\r\n", "\n")
    if not (names := {ord(c): spelled_out(c) for c in hidden_in(text)}):
        return text
    pieces = _HARMLESS.split(text)
    pieces[::2] = [piece.translate(names) for piece in pieces[::2]]
    return "".join(pieces)


def spelled_out(character: str) -> str:
    return f"⟨U+{ord(character):04X}⟩"


def folded(text: str) -> str:
    """The text without letter case, accents, Unicode form, hidden characters or runs of space.

    One character at a time: normalising a long run of accents takes quadratic time.
    """
    if len(text) <= _PIECE:
        return " ".join(_plain_text(text).split())
    pieces = [" "]
    for start in range(0, len(text), _PIECE):
        # The bars keep a space at either end, which may be all that parts two words.
        piece = " ".join(f"|{_plain_text(text[start : start + _PIECE])}|".split())[1:-1]
        if piece := piece.removeprefix(" ") if pieces[-1].endswith(" ") else piece:
            pieces.append(piece)
    return "".join(pieces).strip(" ")


def _plain_text(text: str) -> str:
    hidden = hidden_in(text)
    if text.isascii() and not hidden:
        return text.lower()
    plain = {ord(c): "" if c in hidden and not c.isspace() else _plain(c) for c in set(text)}
    return text.translate(plain)


@lru_cache(maxsize=4096)
def _plain(character: str) -> str:
    caseless = unicodedata.normalize("NFKD", character).upper().casefold()  # upper: for dotless i
    parts = unicodedata.normalize("NFKD", caseless)
    if len(parts) > 6:  # two ligatures spell whole phrases, and would swell a text 18 times
        return character
    return "".join(part for part in parts if not unicodedata.combining(part))
