"""A reply without the history that it quotes."""

import re
from itertools import count, takewhile

import quotequail

_LONGEST_MARKER = 300  # quotequail's patterns are quadratic in a line's length
_HEADER_BLOCK_LINES = 10
_MOST_PROBES = 300  # each costs quotequail up to a millisecond
_MAY_BE_MARKER = re.compile(r"^[^:：]{1,25}[:：]|[:：]$|^---|^___")
_VERBS = "wrote|writes|schrieb|scritto|napisał|pisze|skrev|schreef|escribió|escreveu|écrit"
_ATTRIBUTION = re.compile(rf"(?:@|\b(?:{_VERBS})\b|写道|\d:\d\d).*[:：]$")
_ADDRESS = re.compile(r"\S@\S")
_TIME = re.compile(r"\d[:.]\d\d|\d{4}")
_LABELLED = re.compile(r"\*?[^\W\d][^:：]{0,20}[:：]")
_RULE = re.compile(r"[_-]{10,}")
_TITLED_RULE = re.compile(r"-{3,}[^-]{1,40}-{3,}")


def without_history(text: str, earlier: str | None = None) -> str:
    """Answers written above, below or between quoted lines all stay.

    Given the `earlier` messages' text, a line such as "> 50 pieces: 3.50 each" stays too: a line
    that starts with `>` goes only if those have it, or if a line before says who wrote it.
    """
    said = None if earlier is None else letters(earlier)
    is_attributed = False
    kept: list[str] = []
    quoting = False
    lines = text.split("\n")
    probes = count()
    for number, line in enumerate(lines):
        if line.startswith(">"):
            if not quoting and next(probes) < _MOST_PROBES:
                is_attributed |= _drop_attribution(kept)
            is_checked = said is not None and not is_attributed and next(probes) < _MOST_PROBES
            quoting = not is_checked or letters(line) in (said or "")
            if not quoting:
                kept.append(line)
        elif (
            _MAY_BE_MARKER.search(line[:_LONGEST_MARKER])
            and next(probes) < _MOST_PROBES
            and _starts_unmarked_history(lines, number)
        ):
            break
        elif line.strip():
            kept.append(line)
            quoting = False
        elif kept and kept[-1]:
            kept.append("")
    while kept and (not kept[-1] or _is_rule(kept[-1])):
        kept.pop()
    return "\n".join(kept)


def letters(text: str) -> str:
    """Quoting wraps lines anew, so only the letters and digits are compared."""
    return re.sub(r"\W+", "", text)


def _is_rule(line: str) -> bool:
    return bool(_RULE.fullmatch(line.strip()) or _TITLED_RULE.fullmatch(line.strip()))


def _drop_attribution(kept: list[str]) -> bool:
    """Removes "On …, Ana wrote:", which may have been wrapped, from before a quotation."""
    end = len(kept) - (kept[-1:] == [""])
    for length in (1, 2):
        if end >= length and _unwrap(kept[end - length : end]).get("type") == "reply":
            del kept[end - length :]
            return True
    if not (end and _ATTRIBUTION.search(last := kept[end - 1][-_LONGEST_MARKER:])):
        return False
    before = kept[end - 2] if end > 1 and (end == 2 or not kept[end - 3]) else ""
    is_wrapped = _TIME.search(before) and not _TIME.search(last)
    del kept[end - (2 if is_wrapped else 1) :]
    return True


def _is_header_block(block: list[str]) -> bool:
    """The sender, the date and more, each with its label, in whatever language."""
    labelled = list(takewhile(_LABELLED.match, (line[:_LONGEST_MARKER] for line in block)))
    if len(labelled) < 4 or not _ADDRESS.search(labelled[0]):
        return False
    has_a_name = "<" in labelled[0] or "[mailto:" in labelled[0]  # unlike a form's "Email: …"
    return has_a_name and any(re.search(r"\d[:.]\d\d", line) for line in labelled[1:3])


def _starts_unmarked_history(lines: list[str], number: int) -> bool:
    """Whether the older mail follows from here with no `>` before it, as Outlook writes it."""
    block = lines[number : number + _HEADER_BLOCK_LINES]
    following = next((line for line in block[1:] if line.strip()), "")
    if following.startswith(">") and not block[0].startswith("---"):
        return False
    line = block[0][:_LONGEST_MARKER]
    names_the_writer = _ATTRIBUTION.search(line) and "<" in line and _ADDRESS.search(line)
    if _is_header_block(block) or (names_the_writer and re.search(r"\d[:.]\d\d", line)):
        return True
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
