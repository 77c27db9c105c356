"""A reply without the history that it quotes."""

import re
from itertools import count

import quotequail

_LONGEST_MARKER = 300  # quotequail's patterns are quadratic in a line's length
_HEADER_BLOCK_LINES = 10
_MOST_PROBES = 300  # each costs quotequail up to a millisecond
_MAY_BE_MARKER = re.compile(r"^[^:]{1,25}:|:$|^---|^___")
_ATTRIBUTION = re.compile(r"(?:@|\b(?:wrote|writes|schrieb|scritto|napisał)\b|\d:\d\d).*[:：]$")
_RULE = re.compile(r"[_-]{10,}")


def without_history(text: str) -> str:
    """Answers written above, below or between quoted lines all stay."""
    kept: list[str] = []
    quoting = False
    lines = text.split("\n")
    probes = count()
    for number, line in enumerate(lines):
        if line.startswith(">"):
            if not quoting and next(probes) < _MOST_PROBES:
                _drop_attribution(kept)
            quoting = True
        elif (
            _MAY_BE_MARKER.search(line)
            and next(probes) < _MOST_PROBES
            and _starts_unmarked_history(lines, number)
        ):
            break
        elif line.strip():
            kept.append(line)
            quoting = False
        elif kept and kept[-1]:
            kept.append("")
    while kept and (not kept[-1] or _RULE.fullmatch(kept[-1].strip())):
        kept.pop()
    return "\n".join(kept)


def _drop_attribution(kept: list[str]) -> None:
    """Removes "On …, Ana wrote:", which may have been wrapped, from before a quotation."""
    end = len(kept) - (kept[-1:] == [""])
    for length in (1, 2):
        if end >= length and _unwrap(kept[end - length : end]).get("type") == "reply":
            del kept[end - length :]
            return
    if end and _ATTRIBUTION.search(kept[end - 1][-_LONGEST_MARKER:]):
        del kept[end - 1 :]


def _starts_unmarked_history(lines: list[str], number: int) -> bool:
    """Whether the older mail follows from here with no `>` before it, as Outlook writes it."""
    block = lines[number : number + _HEADER_BLOCK_LINES]
    following = next((line for line in block[1:] if line.strip()), "")
    if following.startswith(">") and not block[0].startswith("---"):
        return False
    found = _unwrap(block)
    if not found or "text_top" in found:
        return False
    if found["type"] == "reply" or block[0].startswith("---"):
        if found["type"] != "reply":
            return True
        # "On Monday our supplier wrote:" is an answer; a program gives a date or an address.
        return not following.startswith(">") and bool(re.search(r"\d{4}|\d:\d\d|@", block[0]))
    # "From: Hamburg / To: Graz / Date: 3 May" is an answer, not a header.
    is_header = "from" in found and ("subject" in found or "@" in found["from"])
    return is_header and _unwrap(block[1:]).get("from") != found["from"]


def _unwrap(lines: list[str]) -> dict[str, str]:
    probe = "\n".join(line[:_LONGEST_MARKER].replace(" : ", ": ", 1) for line in lines)
    return quotequail.unwrap(probe) or {}
