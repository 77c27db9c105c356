"""Which parts of a mail are its writer's words, which are quoted, and which are its signature."""

import re
from bisect import bisect_right
from collections.abc import Iterator

from gateway.policy.details.text import before, matches

Span = tuple[int, int]

_LINE = re.compile(r"^[^\n]{1,1000}", re.MULTILINE)
_FORWARD = re.compile(
    r"[-_ \[*]{0,40}(?:begin |anfang der )?"
    r"(?:forwarded (?:message|from)|weitergeleitete[nr]? nachricht|fwd?:|wg:)"
)
_HISTORY = re.compile(
    r"[-_ *]{0,40}(?:original (?:message|mail)|urspru?e?ngliche nachricht|original-?nachricht)"
    r"|\*?(?:from|von):.{0,200}\n(?:.{0,200}\n){0,2}?\*?(?:sent|date|to|gesendet|datum|an):"
)
_ATTRIBUTION = re.compile(r"\b(?:wrote|writes|schrieb|schreibt|geschrieben)\b.{0,120}: *$")
_QUOTE_FOLLOWS = re.compile(r"\s{0,20}>")
_QUOTATION = re.compile(r'"[^"]{30,900}"')
_CITES = re.compile(
    r"\b(?:you (?:wrote|said|say|told)|your (?:\w+ ){0,2}(?:says|said|states|reads)|web ?site|faq"
    r"|terms|policy|error|manual|schreiben sie|sie schr\w+|sie haben|agb|webseite|homepage"
    r"|\w*meldung|anleitung|heisst es)\b"
)
_CLOSING = re.compile(
    r" {0,8}(?:--|(?:(?:with )?(?:kind|kindest|best|warm|warmest|many|all the) )?"
    r"(?:regards|wishes|thanks|best)(?: again| and regards)?|thank you|cheers|warmly|take care"
    r"|(?:yours )?(?:sincerely|faithfully|truly)|yours|mfg|lg|vg"
    r"|(?:\w{1,20} ){0,3}(?:gruss|grue?ss(?:e|en|li))(?: (?:aus|vom"
    r"|von) [\w -]{1,40})?)[,.! ]{0,4}$"
)
_GREETING = re.compile(
    r" {0,8}(?:hi|hello|dear|hallo|guten (?:tag|morgen|abend)|sehr geehrte\w?|liebe\w?"
    r"|moin)\b(?! gru)"
)
_AFTERTHOUGHT = re.compile(r" {0,8}(?:p\.? ?s\b|nb\b|\[attached)")
_OF_THIS_CASE = re.compile(
    r"\b(?:order|ticket|case|ref|reference|booking|invoice|customer(?! (?:care|serv|supp|succ"
    r"|rel|exp))"
    r"|bestellung|bestelln|vorgang|kundenn|kunde\b|kundin|auftrag|rechnungsn|buchungsn"
    r"|ihr zeichen)\w*\b"
)
_MOST_SIGNATURE_LINES = 12


class Parts:
    """Offsets are those of the plain text, in lower case, that is given."""

    def __init__(self, text: str, *, is_ours: bool) -> None:
        self._text = text
        self._quoted: list[Span] = []
        own_lines: list[re.Match[str]] = []
        for line in matches(_LINE, text):
            if line[0].lstrip().startswith((">", "|")):
                self._quoted.append(line.span())
            elif _FORWARD.match(line[0]) or self._starts_history(line):
                # What a customer forwards is hers to keep private, unlike our mail that she quotes.
                if is_ours or not _FORWARD.match(line[0]):
                    self._quoted.append((line.start(), len(text)))
                break
            elif not line[0].isspace():
                own_lines.append(line)
        self._citations = list(_citations(text))
        self._signature = list(_signature(own_lines, self._quoted)) if is_ours else []

    def is_quoted(self, start: int, end: int) -> bool:
        return _holds(self._quoted, start) or _holds(self._quoted, end - 1)

    def is_cited(self, start: int, end: int) -> bool:
        """Whether it is in quotation marks, and given as the words of the company or a product."""
        return _holds(self._citations, start) or _holds(self._citations, end - 1)

    def is_signature(self, start: int, end: int) -> bool:
        return _holds(self._signature, start) and _holds(self._signature, end - 1)

    def _starts_history(self, line: re.Match[str]) -> bool:
        """Whether an older mail follows from here to the end, with no `>` before its lines."""
        if _HISTORY.match(self._text, line.start()):
            return True
        is_attribution = ":" in line[0] and _ATTRIBUTION.search(line[0][-200:])
        return bool(is_attribution) and not _QUOTE_FOLLOWS.match(self._text, line.end())


def _holds(spans: list[Span], position: int) -> bool:
    index = bisect_right(spans, position, key=lambda span: span[0])
    return index > 0 and position < spans[index - 1][1]


def _citations(text: str) -> Iterator[Span]:
    for match in matches(_QUOTATION, text):
        if _CITES.search(before(text, match.start(), 80)):
            yield match.span()


def _signature(lines: list[re.Match[str]], quoted: list[Span]) -> Iterator[Span]:
    """The lines after the closing, unless there is a sign that someone else's mail was pasted in.

    In doubt there is no signature: that costs a needless approval, and the opposite costs a leak.
    """
    closings = [index for index, line in enumerate(lines) if _CLOSING.match(line[0])]
    if not closings or closings[-1] - closings[0] > 3:
        return
    if any(_GREETING.match(line[0]) for line in lines[1:]):
        return
    closing = lines[closings[0]]
    limit = next((start for start, _ in quoted if start > closing.start()), len(closing.string))
    for line in lines[closings[0] + 1 :][:_MOST_SIGNATURE_LINES]:
        if line.start() > limit or _AFTERTHOUGHT.match(line[0]):
            return
        if not _OF_THIS_CASE.search(line[0]):
            yield line.span()
