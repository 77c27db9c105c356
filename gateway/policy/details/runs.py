"""Runs of digits: groups that stand together, and may be one number however they are parted."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from gateway.policy.details.labels import CURRENCY_BEFORE, MEASURE, MONTHS, UNIT, YEAR, label_of
from gateway.policy.details.text import Span, before, matches
from gateway.policy.details.values import Kind

Run = list[Span]

# A group is found by its first digit, and the letters before that are read backwards.
_GROUP = re.compile(
    r"[0-9][a-z0-9]{0,63}+(?:(?:[-/._]|[,:'](?=[0-9]{2,3}\b))[a-z0-9]{1,40}+){0,20}"
)
_REVERSED_LEAD = re.compile(r"[a-z]{0,12}+(?:[-/_][a-z]{1,5}+){0,3}(?![a-z0-9])")
_REVERSED_WORDS = re.compile(r"(?:[a-z]++[-/._])*(?:[a-z]++\.|[a-z]{5,}+[-/_])")
_JOINS = re.compile(r"[ )]{0,4}(?:[-/.·] )?[ (]{0,4}|\)?[-/.]\(?| [-/]|-? {0,4}\n[ >]{0,8}")
_LETTERS_BETWEEN = re.compile(r"\s{1,2}[A-Za-z]{1,4}\s{1,2}")
# What looks like a measure, as 84W does in 1Z 84W 2F7 03, may be a group of a longer code.
_WITHIN_A_CODE = re.compile(
    r"(?:(?<=[0-9][A-Z] )|(?<=[A-Z][0-9] )|(?<=[0-9]{3} ))[0-9]{1,3}[A-Z]{1,2}"
    r"(?: (?=[A-Z]{0,3}[0-9])[0-9A-Z]{2,4}\b){2}"
)
_IBAN_START = re.compile(r"[a-z]{2}[0-9]{2}")
_NO_DIGITS = re.compile(r"[^0-9]+")
_PIECE = re.compile(r"(?<![^-/_.])[0-9]{4,}(?![^-/_.])")
_MOST_GROUPS = 36
_LONGEST_AMOUNT = 10
"""With more digits, a number is no amount or measure, whatever unit stands beside it."""
_USUAL_LENGTHS = {Kind.PHONE: range(12), Kind.CARD: (15, 16), Kind.ACCOUNT: range(16, 21)}
"""With so many digits, a number has hardly been joined by a neighbour."""

_DAY = r"(?:0?[1-9]|[12][0-9]|3[01])"
_MONTH = rf"(?:0?[1-9]|1[0-2]|{'|'.join(sorted(MONTHS))})"
_DATE = (
    rf"(?:{_DAY}[./-]{_MONTH}|{_MONTH}[/-]{_DAY})[./-](?:{YEAR}|[0-9]{{2}})"
    rf"|{YEAR}[./-]{_MONTH}[./-]{_DAY}(?:t[0-9:.z-]+)?|(?:{_MONTH}|q[1-4])[./-]{YEAR}"
)
_EVERYDAY = re.compile(
    rf"(?:{_DAY}\.(?:{_MONTH}\.)?[-/])?(?:{_DATE})(?:-(?:{_DATE}))?"
    rf"|{YEAR}[/-](?:{YEAR}|[0-3][0-9])"  # a season, or a month
    r"|(?:0[1-9]|1[0-2])/[23][0-9]"  # when a card expires
    r"|[0-9]{1,2}:[0-9]{2}[0-9a-z:.-]*"  # a time
    r"|[0-9]{1,6}[.,][0-9]{2}\.?[-/][0-9]{1,6}[.,][0-9]{2}"  # a range of amounts, days or times
    r"|[0-9]{1,6}[.,][0-9]{1,2}|[1-9][0-9]{0,2}(?:[.,'][0-9]{3})+[.,][0-9]{2}"  # an amount
    rf"|[0-9][0-9.,/-]{{0,6}}(?:{UNIT}|st|nd|rd|th|am|pm|er|x)"  # a measure
    r"|[0-9.,]{1,6}(?:x[0-9.,]{1,6}){1,2}(?:mm|cm|m)?"  # a size
)


class Part(NamedTuple):
    start: int
    end: int
    is_personal: bool = True
    is_sought: bool = True


def runs(text: str, cased: str) -> Iterator[Run]:
    run: Run = []
    for group in _groups(text, cased):
        if run and (len(run) == _MOST_GROUPS or not _is_joined(text, cased, run[-1], group)):
            yield from _without_amounts(text, run)
            run = []
        run.append(group)
    if run:
        yield from _without_amounts(text, run)


def digits_of(text: str) -> str:
    return _NO_DIGITS.sub("", text)


def parts(text: str, run: Run, kind: Kind) -> Iterator[Part]:
    """What may be a number by itself.

    Two numbers of one bank or one town have parts in common. A weak part is therefore only stored
    or only looked up, so that it can match nothing but a whole number.
    """
    start, end = run[0][0], run[-1][1]
    is_reference = kind is Kind.REFERENCE

    def has(span: Span, digits: int) -> bool:
        count = len(digits_of(text[span[0] : span[1]]))
        is_area_code = span[0] == start and text[start] == "0" and count < 7
        return not is_area_code and (count >= digits or (count >= 3 and text[span[0]].isalpha()))

    cut = _stretches(text, run)
    if len(cut) > 1:
        fewest = 5 if is_reference or kind is Kind.PHONE else 9
        yield from (Part(*span) for span in cut if has(span, fewest))
    if len(run) > 2 and len(digits_of(text[start:end])) not in _USUAL_LENGTHS.get(kind, ()):
        trimmed = (run[1][0], end), (start, run[-2][1])
        yield from (Part(*span, is_personal=False) for span in trimmed if has(span, 7))
    if kind is Kind.ACCOUNT and text[start].isalpha():
        return
    for first, last in run:
        if len(run) > 1 and last - first > 3 and has((first, last), 5 if is_reference else 6):
            yield Part(first, last)
        pieces = [] if text[first:last].isalnum() else list(_PIECE.finditer(text[first:last]))
        for piece in pieces:
            # Only the last piece counts up, unless the group is a list such as 48213/48214.
            is_listed = len(piece[0]) == len(pieces[-1][0]) > 4
            if (is_listed or piece is pieces[-1]) and (is_reference or len(piece[0]) >= 6):
                yield Part(first + piece.start(), first + piece.end(), True, len(piece[0]) > 4)


def _stretches(text: str, run: Run) -> list[Span]:
    """The run, cut wherever more than a space parts two groups, or another number may begin."""
    edges = [run[0][0]]
    for (_, end), (start, _) in pairwise(run):
        may_begin = text[start].isalpha() or (
            text[start] == "0" and 9 <= len(digits_of(text[edges[-1] : end])) <= 12
        )
        if may_begin or text[end:start].strip("() "):
            edges += [end, start]
    edges.append(run[-1][1])
    return list(zip(edges[::2], edges[1::2], strict=True))


def _groups(text: str, cased: str) -> Iterator[Span]:
    """Each word that has a digit, unless it is a date, a time, an amount or a measure."""
    done = 0
    for match in matches(_GROUP, text):
        start, end = match.span()
        if text[end - 1].isalpha() and (words := _REVERSED_WORDS.match(match[0][::-1])):
            end -= words.end()
        if lead := _REVERSED_LEAD.match(text[max(start - 32, done) : start][::-1]):
            start -= lead.end()
        done = end
        is_everyday = not text[start:end].isdigit() and _EVERYDAY.fullmatch(text, start, end)
        if not is_everyday or _WITHIN_A_CODE.match(cased, start):
            yield start, end


def _is_joined(text: str, cased: str, left: Span, right: Span) -> bool:
    if _JOINS.fullmatch(text, left[1], right[0]):
        return True
    letters = _LETTERS_BETWEEN.fullmatch(cased, left[1], right[0])
    if not letters or MEASURE.match(text, left[1]) or label_of(letters[0].strip().lower()):
        return False
    return letters[0].isupper() or bool(_IBAN_START.fullmatch(text, *left))


def _without_amounts(text: str, run: Run) -> Iterator[Run]:
    if (
        len(run) <= 2
        and sum(end - start for start, end in run) > _LONGEST_AMOUNT
        and all(text[start:end].isdigit() for start, end in run)
    ):
        yield run
        return
    if CURRENCY_BEFORE.search(before(text, run[0][0], 5)):
        run = run[1:]
    if run and MEASURE.match(text, run[-1][1]) and text[run[-1][0]].isdigit():
        if len(run) == 2 and all(end - start <= 3 for start, end in run):
            return  # The thousands of "12 500 €" stand apart.
        if len(run) > 2:
            yield run  # What looks like a unit may end the number, as GB ends a parcel's.
        run = run[:-1]
    if run:
        yield run
