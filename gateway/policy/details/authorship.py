"""Which parts of a mail are its writer's words, which are quoted, and which are its signature."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile

from gateway.policy.details.brand import Brand
from gateway.policy.details.text import Plain, Span, before, matches

_LINE = re.compile(r"^[^\n]{1,1000}", re.MULTILINE)
_FORWARD = re.compile(
    r"[-_ \[*]{0,40}(?:begin |anfang der )?"
    r"(?:forwarded (?:message|from)|weitergeleitete[nr]? nachricht|fwd?:|wg:)"
)
_HISTORY = re.compile(
    r"[-_ *]{0,40}(?:original (?:message|mail)|urspru?e?ngliche nachricht|original-?nachricht)"
)
_ANY_HEADER = re.compile(r"\*?(?:from|von):")
_REPLY_HEADER = re.compile(
    r"gesendet: .{0,80}\nvon:|\*?(?:from|von|de|van|da) ?:.{0,200}\n"
    r"(?:\*?(?:sent|gesendet|envoye|enviado|verzonden|inviato) ?:"
    r"|(?:.{0,200}\n){2,3}\*?(?:subject|betreff|objet) ?:\*? ?(?:re|aw) ?:)"
)
_DATED = re.compile(r"\b(?:on|am) [^\n]{0,40}[0-9]{4}|[0-9]:[0-9]{2}|@")
_ATTRIBUTION = re.compile(r"\b(?:wrote|writes|schrieb|schreibt|geschrieben)\b.{0,120}: *$")
_QUOTE_FOLLOWS = re.compile(r"\s{0,20}>")
_QUOTATION = re.compile(r'"[^"]{30,900}"|(?<=[ :])\'[^\n]{30,300}?\'(?!\w)')
_MACHINE_SAYS = re.compile(
    r"(?:error(?: message)?|fehler(?:meldung)?)(?: is| says| reads| lautet)?:\s{1,4}[^\n.]{30,300}"
    r"|(?:says|shows) error [a-z-]{0,8}[0-9][\w-]{0,12}:? [^\n.]{30,300}"
)
_DISCLAIMER = re.compile(
    r"(?:this (?:e-?mail|message|communication)|diese (?:e-?mail|nachricht)|the information)"
    r"[^\n.]{0,120}(?:confidential|privileged|vertraulich)(?:[^\n]|\n(?!\n)){0,700}"
)
_OF_A_DISCLAIMER = re.compile(r"addressee|recipient|in error|adressat|empfanger|irrtumlich")
_CITES = re.compile(
    r"\b(?:you (?:wrote|said|say|told)|your (?:\w+ ){0,2}(?:says|said|states|reads)|web ?site|faq"
    r"|terms|policy|error|manual|schreiben sie|sie schr\w+|sie haben|agb|webseite|homepage"
    r"|app|screen|display|portal|contract|lease|clause|brochure|advert\w*|listing|message says"
    r"|\w*meldung|anleitung|heisst es|\w*vertrag|\w*bedingungen|\w*ordnung|prospekt|katalog"
    r"|(?:page|seite|section|abschnitt|kapitel|step|schritt) [0-9]+|(?:rule|hand)book|instructions"
    r"|(?:label|box|packaging|guide|description|leaflet) (?:says|said|states|reads)|handbuch"
    r"|\w+anleitung|etikett|\w*packung|\w*beschreibung|(?:ihre|eure)[mr] \w+ (?:steht|stand)"
    r"|(?:notice|sign|site|pop-?up|banner|tracking)\b[^\"\n]{0,50}\b(?:says|said|states|reads)"
    r"|your (?:site|text|newsletter)|your (?:letter|e-?mail)\b[^\"\n]{0,30}\b(?:says|said)"
    r"|laut (?:ihre|eure)[mr]|ihr schreibt|du schreibst)\b"
)
_AN_ERROR = re.compile(r"(?:err|error|fehler)\b")
_SOURCE_FOLLOWS = re.compile(r",? (?:so )?(?:steht|heisst|says|according to|\()[^\n.]{0,50}")
_CLOSING = re.compile(
    r" {0,8}(?:--|(?:(?:with )?(?:kind|kindest|best|warm|warmest|many|all the) )?"
    r"(?:regards|wishes|thanks|best)(?: again| and regards)?|thank you|cheers|warmly|take care"
    r"|(?:yours )?(?:sincerely|faithfully|truly)|yours|mfg|lg|vg|herzlich(?:st)?|bis bald"
    r"|alles (?:gute|liebe)|hochachtungsvoll|(?:\w{1,20} ){2,5}wunscht(?: ihnen| dir| euch)?"
    r"|(?:\w{1,20} ){0,3}(?:grue?ss(?:e|en|li)?)"
    r"(?: (?:aus|vom|von|und|nach) [\w -]{1,40})?)"
    r"(?:[,.! ]{0,4}|, [a-z-]{1,20}(?: [a-z.-]{1,20})? {0,4})$"
)
# A closing of the company's own making, such as "Happy riding,", has a first name below it.
_ANY_CLOSING = re.compile(
    r"(?<=[.!?]\n\n)[A-Z][a-z]{1,12}(?: [a-z]{2,12}){1,2}(?<! to)(?<! at)(?<! is),"
    r"\n{1,2}[A-Z][a-z]{1,20}(?: [A-Z]\.)?\n"
)
_CLOSING_WITH_A_NAME = re.compile(r"(?<=[.!?]\n\n)(?:LG|VG|MfG|Gruss) [A-Z][a-z]{1,20}\n")
_GREETING = re.compile(
    r" {0,8}(?:hi|hello|dear|hallo|moin|servus|gruezi|gruss gott"
    r"|guten (?:tag|morgen|abend)|sehr geehrte\w?|liebe\w?)\b(?! gru|@)"
)
_AFTERTHOUGHT = re.compile(r" {0,8}(?:p\.? ?s\b|nb\b|\[attached)")
# An order's confirmation goes on below the closing, with what is the customer's.
_HER_THINGS = (
    r"(?:order|address|details|parcel|number|phone|mobile|landline|e-?mail|iban|account(?! man)"
    r"|booking|reservation|appointment|enquiry|request|delivery"
    r"|\w{0,20}(?:bestellung|daten|adresse|anschrift|nummer|konto|bankverbindung|buchung|termin)"
    r"|reservierung|lieferung|a[dn](?!sprech|vis|d\b)\w+|auftrag)\b(?! team|-team)"
)
_HER_BLOCK = re.compile(
    r" {0,8}(?:(?:ship|deliver|bill|invoic|sold|sent)\w* (?:to|address)|tracking|refund|recipient"
    r"|(?:liefer|rechnungs|versand)a|lieferung an|sendungs|erstattung|empfa?e?nger"
    r"|(?:your|ihre?|deine?) (?:(?!advis|personal)[\w-]{1,30} ){0,2}" + _HER_THINGS + r"|name ?:"
    r"|(?:customer|client|guest|patient|booking|order|delivery|shipping|billing|collection)"
    r" (?:details|summary|address)|(?:kunden|buchungs|bestell|liefer)(?:daten|details|ubersicht))"
    r"|.{0,20}\b(?:for the refund|fu?e?r die erstattung)"
)
_OF_THIS_CASE = re.compile(
    r"\b(?:order|ticket|case|ref|booking|invoice|customer(?! (?:care|serv|supp|succ|rel|exp))"
    r"|bestellung|bestelln|vorgang|kundenn|kunde\b|kundin|auftrag|rechnungsn|buchungsn|ihr zeichen)"
)
_PASSES_ON = re.compile(
    r"\b(?:fyi|see below|message below|pasted|(?:she|he|customer) (?:wr[io]te|sa[iy])"
    r"|siehe unten|zur info|(?:kundin|kunde) schr|(?:mail|nachricht) (?:der kundin|des kunden))"
)
_BEFORE_OTHER_WORDS = re.compile(r'[">]|: *\n|---|\b(?:wrote|writes|said|says|schrieb|schreibt)')
_OF_THE_READER = re.compile(r"\b(?:your?|sie|ihnen|ihre[mnr]?|du|dir|deine?)\b")
_NAME_AND_JOB = re.compile(
    r"(?:[-~] ?)?(?:Dr\.? )?(?!M(?:rs?|s|iss)\b|Herr\b|Frau\b|Familie\b)"
    r"([A-Z][a-z]{1,20}(?: [A-Z][\w.'-]{0,20}){0,2})(?:\n|, | \| )[A-Za-z][A-Za-z &.,|-]{2,60}\n"
)
_MORE_BELOW = re.compile(r"\n {0,8}\n\s{0,8}[^\s>]")
_MOST_SIGNATURE_LINES, _MOST_LINES_WITH_NO_CLOSING = 12, 8
_LONGEST_PREVIEW = 300
_QUOTE_IN_A_PREVIEW = re.compile(r" > |-----(?:original|urspru)")
"""A list shows the start of a mail on one line, where a quote begins no line."""
_CLOSING_IN_A_PREVIEW = re.compile(r"[.!?] (?:\w+ ){0,2}(?:regards|sincerely|wishes|grue?ssen?)\b")


class Parts:
    """Offsets are those of the plain text."""

    def __init__(
        self, plain: Plain, *, is_ours: bool, is_signed: bool, brand: Brand | None = None
    ) -> None:
        self._text = text = plain.lower
        self._quoted: list[Span] = []
        own_lines: list[re.Match[str]] = []
        for line in matches(_LINE, text):
            if line[0].lstrip().startswith((">", "|")):
                self._quoted.append(line.span())
            elif _FORWARD.match(line[0]) or self._starts_history(line, is_ours, brand):
                # What a customer forwards is hers to keep private, unlike our mail that she quotes.
                if is_ours or not _FORWARD.match(line[0]):
                    self._quoted.append((line.start(), len(text)))
                break
            elif not line[0].isspace():
                own_lines.append(line)
        is_preview = len(text) <= _LONGEST_PREVIEW and "\n" not in text and not self._quoted
        if is_preview and (quote := _QUOTE_IN_A_PREVIEW.search(text)):
            self._quoted.append((quote.start(), len(text)))
        closing = _CLOSING_IN_A_PREVIEW.search(text) if is_preview and is_ours else None
        self._maybe_signature = [(closing.start(), len(text))] if closing else []
        self._citations = list(_citations(text))
        self._errors = [match.span() for match in matches(_MACHINE_SAYS, text)]
        notices = matches(_DISCLAIMER, text)
        self._disclaimers = [each.span() for each in notices if _OF_A_DISCLAIMER.search(each[0])]
        signed_lines = own_lines if is_ours and is_signed else []
        self._signature = list(_signature(signed_lines, self._quoted, plain.cased, brand))
        self._last_block: list[Span] = []
        if brand and not self._signature:
            self._last_block = _last_block(signed_lines, plain.cased, brand)

    def is_quoted(self, start: int, end: int) -> bool:
        return _holds(self._quoted, start) or _holds(self._quoted, end - 1)

    def is_cited(self, start: int, end: int) -> bool:
        """Whether it is given as the words of the company or of a product, or is a legal footer."""
        cited = self._citations, self._errors, self._disclaimers
        return any(_holds(spans, start) or _holds(spans, end - 1) for spans in cited)

    def is_signature(self, start: int, end: int) -> bool:
        return _holds(self._signature, start) and _holds(self._signature, end - 1)

    def is_in_last_block(self, start: int) -> bool:
        """In a mail of ours with no closing: whether it is in what looks like a signature."""
        return _holds(self._last_block, start)

    def may_be_signature(self, start: int) -> bool:
        """In a preview of our mail, where it cannot be told from what else follows the closing."""
        return _holds(self._maybe_signature, start) and not _holds(self._quoted, start)

    def _starts_history(self, line: re.Match[str], is_ours: bool, brand: Brand | None) -> bool:
        """Whether an older mail follows from here to the end, with no `>` before its lines.

        A customer's mail needs surer signs: a form has a "From:", and a doctor "wrote:" too.
        """
        if _HISTORY.match(line[0]):
            return True
        if ":" not in line[0]:
            return False
        is_from_us = is_ours or (brand and brand.is_named_in(*line.span()))
        if (_ANY_HEADER if is_from_us else _REPLY_HEADER).match(self._text, line.start()):
            return is_ours or line.start() > 0
        if not _ATTRIBUTION.search(line[0][-200:]) or _QUOTE_FOLLOWS.match(self._text, line.end()):
            return False
        return is_ours or bool(_DATED.search(before(self._text, line.end(), 160)))


def is_one_letter(text: str) -> bool:
    """Whether it opens with a greeting, and shows no sign of anyone else's words after that."""
    first, *lines = text.split("\n")
    if not _GREETING.match(first) or any(map(_GREETING.match, lines)):
        return False
    return not _PASSES_ON.search(text) and not _BEFORE_OTHER_WORDS.search(text)


def _holds(spans: list[Span], position: int) -> bool:
    index = bisect_right(spans, position, key=lambda span: span[0])
    return index > 0 and position < spans[index - 1][1]


def _citations(text: str) -> Iterator[Span]:
    for match in matches(_QUOTATION, text):
        source = _SOURCE_FOLLOWS.match(text, match.end())
        around = before(text, match.start(), 80) + (source[0] if source else "")
        if _CITES.search(around) or _AN_ERROR.match(text, match.start() + 1):
            yield match.span()


def _signature(
    lines: list[re.Match[str]], quoted: list[Span], cased: str, brand: Brand | None
) -> Iterator[Span]:
    """The lines after the closing, unless there is a sign that someone else's mail was pasted in.

    In doubt there is no signature: that costs a needless approval, and the opposite costs a leak.
    """
    # A name follows a closing. If a sentence does, then "Thanks!" was only part of the mail.
    closings = [
        index
        for index, (line, following) in enumerate(pairwise(lines))
        if _CLOSING.match(line[0]) and not _is_a_sentence(following[0])
    ]
    closings = closings or [
        index
        for index, line in enumerate(lines)
        if _ANY_CLOSING.match(cased, line.start())
        or _CLOSING_WITH_A_NAME.match(cased, line.start())
    ]
    if not closings or closings[-1] - closings[0] > 3:
        return
    if _has_a_pasted_mail(lines, closings[0]):
        return
    closing, *signature = lines[closings[-1] :][: _MOST_SIGNATURE_LINES + 1]
    limit = next((start for start, _ in quoted if start > closing.start()), len(closing.string))
    for line in signature:
        if (
            line.start() > limit
            or _AFTERTHOUGHT.match(line[0])
            or _starts_her_block(line[0], brand)
        ):
            return
        if not _OF_THIS_CASE.search(line[0]):
            yield line.span()


def _last_block(lines: list[re.Match[str]], cased: str, brand: Brand) -> list[Span]:
    """The few lines below the last sentence, from a name with a job or from the company's name."""
    ends = [index for index, line in enumerate(lines) if _ends_a_paragraph(line)]
    block = lines[ends[-1] + 1 :] if ends else []
    if not 0 < len(block) <= _MOST_LINES_WITH_NO_CLOSING or _has_a_pasted_mail(lines, -len(block)):
        return []
    if any(_is_a_sentence(each[0]) or each[0].endswith(":") for each in block):
        return []
    signer = _NAME_AND_JOB.match(cased, block[0].start())
    names, letter = signer[1].split() if signer else [], cased[: block[0].start()]
    if not names or any(brand.is_the_correspondent(each) or each in letter for each in names[:2]):
        block = list(dropwhile(lambda line: not brand.is_named_in(*line.span()), block))
    ours = takewhile(lambda line: not _starts_her_block(line[0], brand), block)
    return [line.span() for line in ours if not _OF_THIS_CASE.search(line[0])]


def _starts_her_block(line: str, brand: Brand | None) -> bool:
    """Whether it is a heading such as "Your delivery address", or is the reader's own name."""
    words = line.split()
    is_her_name = brand and len(words) == 2 and all(map(brand.is_the_correspondent, words))
    return bool(is_her_name or _HER_BLOCK.match(line))


def _has_a_pasted_mail(lines: list[re.Match[str]], end_of_text: int) -> bool:
    """Whether there is a second greeting, or a word such as "FYI" in the lines up to that one."""
    is_greeted_again = any(_GREETING.match(line[0]) for line in lines[1:])
    return is_greeted_again or any(_PASSES_ON.search(line[0]) for line in lines[:end_of_text])


def _ends_a_paragraph(line: re.Match[str]) -> bool:
    is_a_sentence = line[0].count(" ") > 2 and line[0].rstrip().rstrip('")').endswith(
        (".", "!", "?")
    )
    return is_a_sentence and bool(_MORE_BELOW.match(line.string, line.end()))


def _is_a_sentence(line: str) -> bool:
    gives_a_number = _OF_THE_READER.search(line) and any(map(str.isdigit, line))
    return bool(gives_a_number) or (len(line.split()) > 4 and line.rstrip()[-1] in ".:?")
