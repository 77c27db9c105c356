"""Phone, account, card and reference numbers.

There is no table of formats. Groups of digits that stand together are a run, and a run's key is its
digits, whatever parts them and whatever letters lead them. A neighbour may have joined the run, or
a prefix may have been left out, so a run's likely parts have keys too.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from gateway.policy.details.labels import (
    CURRENCY_BEFORE,
    MEASURE,
    MONTHS,
    UNIT,
    Label,
    Labelled,
    label_before,
    label_of,
)
from gateway.policy.details.text import before, matches
from gateway.policy.details.values import Detail, Kind, Prefix

Span = tuple[int, int]

# A group is found by its first digit, and the letters before that are read backwards.
_GROUP = re.compile(
    r"[0-9][a-z0-9]{0,63}+(?:(?:[-/._]|[,:'](?=[0-9]{2,3}\b))[a-z0-9]{1,40}+){0,12}"
)
_REVERSED_LEAD = re.compile(r"[a-z]{0,12}+(?:[-/_][a-z]{1,5}+){0,2}(?![a-z0-9])")
_TRAILING_WORDS = re.compile(r"(?:\.[a-z]+|[-/_][a-z]{5,})(?:[-/._][a-z]+)*$")
_JOINS = re.compile(r"[ )]{0,4}(?:[-/.] )?[ (]{0,4}|\)[-/.]|-?[ ]{0,4}\n[ >]{0,8}| [-/]|[-/.]\(")
_BANK_LETTERS = re.compile(r" {1,2}[a-z]{4} {1,2}")
_IBAN = re.compile(r"([a-z]{2}) ?[0-9]{2}(?:[\s>.-]*[a-z0-9]){11,32}")
_ACCOUNT_DIGITS = {"de": 10, "at": 11, "ch": 12, "gb": 8, "ie": 8, "nl": 10}
_MOST_GROUPS = 36

_DAY = r"(?:0?[1-9]|[12][0-9]|3[01])"
_MONTH = rf"(?:0?[1-9]|1[0-2]|{'|'.join(sorted(MONTHS))})"
_YEAR = r"(?:19|20)[0-9]{2}"
_DATE = (
    rf"(?:{_DAY}[./-]{_MONTH}|{_MONTH}[/-]{_DAY})[./-](?:{_YEAR}|[0-9]{{2}})"
    rf"|{_YEAR}[./-]{_MONTH}[./-]{_DAY}(?:t[0-9:.z-]+)?|{_MONTH}[./]{_YEAR}"
)
_EVERYDAY = re.compile(
    rf"(?:{_DAY}\.(?:{_MONTH}\.)?-)?(?:{_DATE})(?:-(?:{_DATE}))?|{_YEAR}[/-](?:{_YEAR}|[0-9]{{2}})"
    r"|[0-9]{1,2}:[0-9]{2}[0-9a-z:.-]*"  # a time
    r"|[0-9][0-9.,']*[.,][0-9]{2}[-/][0-9]+[.,][0-9]{2}"  # a range of amounts or times
    r"|[0-9]{1,6}[.,][0-9]{1,2}|[0-9]{1,3}(?:[.,'][0-9]{3})+[.,][0-9]{2}"  # an amount
    rf"|[0-9][0-9.,/-]{{0,9}}-?(?:{UNIT}|st|nd|rd|th|am|pm|er|x|day|tage)"  # a measure
    r"|[0-9.,]+(?:x[0-9.,]+){1,2}(?:mm|cm|m)?"  # a size
)
_ROUND = re.compile(
    rf"{_YEAR}|[0-9]{{1,3}}(?:[.,'][0-9]{{3}})+|[1-9][0-9]?0{{3,}}"
    rf"|[0-9]{{1,2}}(?:[ /.-]+[0-9]{{1,2}}){{1,2}}"
)
_NO_DIGITS = re.compile(r"[^0-9]+")
_NO_SIGNS = re.compile(r"[^0-9a-z]+")
_CODE = re.compile(r"[0-9].*")
_LAST_PIECE = re.compile(r"[-/_.]([0-9]{4,})$")
_PIECES = re.compile(r"[0-9]{5,}")
# No country's code is the start of another's, so its first digits tell its length.
_COUNTRY = re.compile(r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[0-9]{3}")
_AMERICAN = re.compile(r"(?:1[ .-]*)?\(?[2-9][0-9]{2}[ ).-]+[0-9]{3}[ .-][0-9]{4}")
_PREFIX = re.compile(r"(?:\b[A-Z]{1,4} |# ?|\+ ?|\(\+?)$")
_MASK = re.compile(r"(?:[*•]{2}|\.{3})[ -]?$")
_TOWN_AFTER = re.compile(r" {1,2}([A-Z][a-z]{2,})")
_STATE_BEFORE = re.compile(r"[a-z],? [A-Z]{2} {1,2}$")

_KINDS = {Label.PHONE: Kind.PHONE, Label.ACCOUNT: Kind.ACCOUNT, Label.CARD: Kind.CARD}
_PERSONAL = (Label.REFERENCE, Label.NUMBER, Label.ACCOUNT, Label.CARD)


def numbers(text: str, cased: str) -> Iterator[Detail]:
    for run in _runs(text):
        yield from _details(text, cased, run)


def _groups(text: str) -> Iterator[Span]:
    """Each word that has a digit, unless it is a date, a time, an amount or a measure."""
    done = 0
    for match in matches(_GROUP, text):
        start, end = match.span()
        if not match[0].isdigit() and (words := _TRAILING_WORDS.search(match[0])):
            end = start + words.start()
        if lead := _REVERSED_LEAD.match(text[max(start - 26, done) : start][::-1]):
            start -= lead.end()
        done = end
        if not _EVERYDAY.fullmatch(text, start, end):
            yield start, end


def _runs(text: str) -> Iterator[list[Span]]:
    run: list[Span] = []
    for group in _groups(text):
        if run and (len(run) == _MOST_GROUPS or not _is_joined(text, run[-1], group)):
            yield from _without_amounts(text, run)
            run = []
        run.append(group)
    yield from _without_amounts(text, run)


def _is_joined(text: str, left: Span, right: Span) -> bool:
    if _JOINS.fullmatch(text, left[1], right[0]):
        return True
    starts_an_iban = left[1] - left[0] == 4 and text[left[0] : left[0] + 2].isalpha()
    return starts_an_iban and bool(_BANK_LETTERS.fullmatch(text, left[1], right[0]))


def _without_amounts(text: str, run: list[Span]) -> Iterator[list[Span]]:
    if run and MEASURE.match(text, run[-1][1]) and text[run[-1][0]].isdigit():
        start, end = run.pop()
        if end - start == 3 and len(run) == 1 and run[0][1] - run[0][0] <= 3:
            return  # The thousands of "12 500 €" stood apart.
    if run and CURRENCY_BEFORE.search(before(text, run[0][0], 5)):
        del run[0]
    if run:
        yield run


def _details(text: str, cased: str, run: list[Span]) -> Iterator[Detail]:
    if run[-1][1] - run[0][0] < 3:
        return
    labelled = label_before(text, run[0][0])
    whole = list(_read(text, cased, run[0][0], run[-1][1], labelled))
    yield from whole
    if not whole and len(run) == 1:
        return
    kind = whole[0].kind if whole else Kind.REFERENCE
    is_personal = not whole or whole[0].is_personal
    seen = {detail.key for detail in whole}
    for start, end in _parts(text, run, kind):
        for part in _read(text, cased, start, end, labelled):
            if part.key not in seen:
                seen.add(part.key)
                yield part._replace(is_personal=part.is_personal and is_personal)


def _parts(text: str, run: list[Span], kind: Kind) -> Iterator[Span]:
    """The stretches of a run that may be a number by themselves."""
    start, end = run[0][0], run[-1][1]
    cuts = [
        (left[1], right[0])
        for left, right in pairwise(run)
        if text[left[1] : right[0]] != " " or text[right[0]].isalpha() or text[right[0]] == "0"
        if len(text[left[1] : right[0]].strip("() "))
        or end - start > 24 + 8 * (kind is Kind.ACCOUNT)
        or text[right[0]].isalpha()
    ]
    if cuts:
        edges = [start, *(edge for cut in cuts for edge in cut), end]
        stretches = zip(edges[::2], edges[1::2], strict=True)
        yield from (span for span in stretches if _is_enough(text, *span, start, 5))
    if len(run) > 2:
        trimmed = ((run[1][0], end), (start, run[-2][1]))
        yield from (span for span in trimmed if _count(text, *span) >= 7)
    if kind is Kind.ACCOUNT and _IBAN.fullmatch(text, start, end):
        return
    for group in run:
        if len(run) > 1 and _is_enough(text, *group, start, 5 if kind is Kind.REFERENCE else 6):
            yield group
        if last := _LAST_PIECE.search(text, *group):
            if kind is Kind.REFERENCE or len(last[1]) >= 6:
                yield last.span(1)
            if len(pieces := list(_PIECES.finditer(text, *group))) > 1 and kind is Kind.REFERENCE:
                yield from (piece.span() for piece in pieces if len(piece[0]) == len(last[1]))


def _count(text: str, start: int, end: int) -> int:
    return len(_NO_DIGITS.sub("", text[start:end]))


def _is_enough(text: str, start: int, end: int, first: int, digits: int) -> bool:
    count = _count(text, start, end)
    is_area_code = start == first and text[start] == "0" and count < 7
    return not is_area_code and (count >= digits or (count >= 3 and text[start].isalpha()))


def _read(text: str, cased: str, start: int, end: int, labelled: Labelled) -> Iterator[Detail]:
    """The keys of one number. The first is that of all of it."""
    written = text[start:end]
    digits = _NO_DIGITS.sub("", written)
    signs = _NO_SIGNS.sub("", written)
    code = signs.lstrip("abcdefghijklmnopqrstuvwxyz")
    lead = signs[: len(signs) - len(code)]
    label, is_direct = labelled
    if lead and (own := label_of(lead)):
        label, is_direct = own, True
    prefix = _PREFIX.search(cased, max(start - 5, 0), start)
    mark = (
        prefix.start()
        if prefix and not (prefix[0][0].isalpha() and label_of(prefix[0][:-1].lower()) in _KINDS)
        else start
    )
    if len(digits) > 40:
        return
    is_labelled = label in _PERSONAL
    if len(digits) == 4 == len(code) and (
        label is Label.ENDING or _MASK.search(before(text, start, 4))
    ):
        yield Detail(Prefix.ENDING + digits, Kind.CARD, start, end)
    elif code != digits and len(digits) < 7:
        if len(signs) >= 5:
            key = code if len(code) >= 4 else signs
            yield Detail(Prefix.NUMBER + key, Kind.REFERENCE, mark, end, is_labelled)
    elif len(digits) < 4:
        if (lead and len(signs) >= 5) or (is_labelled and is_direct and len(written) == 3):
            key = digits if len(digits) == 3 else signs
            yield Detail(Prefix.NUMBER + key, Kind.REFERENCE, mark, end, is_labelled and is_direct)
    elif label is Label.PUBLIC and is_direct:
        yield Detail(_key(digits), Kind.REFERENCE, mark, end, False)
    elif _is_postcode(cased, start, end, label, is_direct):
        yield Detail(Prefix.POSTCODE + digits[:5], Kind.POSTAL, start, end, False)
    elif not lead and _ROUND.fullmatch(written) and not (is_labelled and is_direct):
        if len(digits) > 4:
            yield Detail(_key(digits), Kind.REFERENCE, mark, end, False)
    elif len(digits) < 7:
        is_personal = (
            is_labelled
            or len(digits) == 6
            or (
                (len(digits) == 5 and written[len(lead)] != digits[0])
                or (not lead and len(digits) == 5)
            )
        )
        yield Detail(_key(digits), Kind.REFERENCE, mark, end, is_personal)
        if written == digits and len(digits) < 6 and not is_labelled:
            yield Detail(Prefix.POSTCODE + digits, Kind.POSTAL, mark, end, False)
    else:
        yield from _long_number(
            text, (mark, start, end), digits, lead, label if is_direct else None
        )


def _long_number(
    text: str, offsets: tuple[int, int, int], digits: str, lead: str, label: Label | None
) -> Iterator[Detail]:
    mark, start, end = offsets
    has_plus = "+" in text[mark:start]
    if not lead and (has_plus or (digits.startswith("00") and len(digits) <= 17)):
        national = _COUNTRY.sub("", digits.lstrip("0"), count=1)
        if has_plus or len(national) >= 7:
            yield Detail(_key(national), Kind.PHONE, mark, end)
            if has_plus:
                return
    if iban := _IBAN.fullmatch(text, start, end) or _IBAN.fullmatch(text, max(start - 3, 0), end):
        yield Detail(_key(digits), Kind.ACCOUNT, iban.start(), end)
        if length := _ACCOUNT_DIGITS.get(iban[1]):
            yield Detail(_key(digits[-length:]), Kind.ACCOUNT, end - length, end)
        yield Detail(Prefix.ENDING + digits[-4:], Kind.ACCOUNT, end - 4, end)
        return
    is_american = bool(_AMERICAN.fullmatch(text, start, end))
    if label in _KINDS:
        kind = _KINDS[label]
    elif lead or label is Label.REFERENCE:
        kind = Kind.REFERENCE
    elif 15 <= len(digits) <= 16 and digits[0] in "23456":
        kind = Kind.CARD
    else:
        kind = (
            Kind.PHONE if is_american or (digits[0] == "0" and len(digits) < 14) else Kind.REFERENCE
        )
    yield Detail(_key(digits[-10:] if is_american else digits), kind, mark, end)
    if kind in (Kind.CARD, Kind.ACCOUNT):
        yield Detail(Prefix.ENDING + digits[-4:], kind, end - 4, end)
    elif (
        not lead
        and 11 <= len(digits) <= 13
        and digits.startswith(("1", "4", "353"))
        and not is_american
    ):
        # It may be a phone number that has its country's code but no plus.
        yield Detail(_key(_COUNTRY.sub("", digits, count=1)), kind, mark, end, kind is Kind.PHONE)


def _key(digits: str) -> str:
    """Zeros at the start are padding, or the prefix with which a call within a country starts."""
    return Prefix.NUMBER + digits.lstrip("0").zfill(4)


def _is_postcode(cased: str, start: int, end: int, label: Label | None, is_direct: bool) -> bool:
    if not re.fullmatch(r"(?:(?:D|A|CH)-)?[0-9]{4,5}|[0-9]{5}-[0-9]{4}", cased[start:end]):
        return False
    if label is Label.POSTCODE:
        return True
    if label in _PERSONAL and is_direct:
        return False
    town = _TOWN_AFTER.match(cased, end)
    if town and not label_of(town[1].lower()):
        return True
    return end - start > 4 and bool(_STATE_BEFORE.search(before(cased, start, 8)))
