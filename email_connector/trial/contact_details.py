"""Where a text holds email and postal addresses, phone numbers and bank accounts.

Order numbers, amounts and dates look much like these, and a trial needs them intact. So a run of
digits counts only with a label before it, a checksum that holds, or a shape that little else has.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from email_connector.trial.postal import postal_parts

Kind = Literal["address", "iban", "account", "card", "phone", "street", "town"]

_ADDRESS = re.compile(r"(?<![\w.+%-])\w[\w.+%'-]{0,63}(?:@|%40)[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")
_IBAN = re.compile(r"\b[A-Za-z]{2}\d\d(?:[ \xa0-]?[A-Za-z0-9]){11,30}\b")
_GROUPED_IBAN = re.compile(
    r"[A-Z]{2}\d\d(?:[ \xa0][A-Z0-9]{4})(?:[ \xa0]\d{4}){2,6}(?: \d{1,3})?\b"
)
_DIGITS = re.compile(
    r"(?<![\w#+])(?<!\w[-/])(?<!\d[.,:])"
    r"[+(]{0,2}\d(?:(?:[ \xa0]?[-–/.()]{0,2}[ \xa0]?)\d){5,19}(?!\w)"
)
_NUMBER = r"(?:[ -]?(?:number|nummer|no|nr|n°|#))?"
_FILLER = r"(?:[\s.:#=]|\b(?:is|ist|lautet|me|us|on|at|unter|der|au|to)\b){0,10}$"
_ACCOUNT_LABEL = re.compile(
    r"\b(?:(?<!customer )account|acct|a/c|(?:bank|giro)?konto|kto|blz|bankleitzahl|sort code"
    rf"|routing|aba|bsb|compte|cuenta|rekening){_NUMBER}{_FILLER}",
    re.IGNORECASE,
)
_PHONE_LABEL = re.compile(
    r"(?:\b(?:t[eé]l(?:[eé](?:phone|fon|fono|foon|fax))?|phone|fon|mobile?|mob|cell|handy|fax"
    rf"|call|ring|whatsapp|durchwahl|rufnummer|hotline|erreichbar|my number){_NUMBER}"
    rf"|\b[tmfp] ?:){_FILLER}",
    re.IGNORECASE,
)
_REFERENCE_LABEL = re.compile(
    r"\b(?:order|invoice|tracking|parcel|ticket|ref(?:erence)?|article|item|part|serial|customer"
    r"|rma|returns?|case|claim|booking|quote|contract|policy|consignment|receipt|voucher|sku|po"
    r"|bestell(?:ung)?|auftrags?|rechnungs?|sendungs?|artikel|kunden|serien|retouren?|vorgangs?"
    r"|reklamations?|buchungs?|vertrags?|lieferschein|gutschein|angebots?|beleg|aktenzeichen)"
    rf"{_NUMBER}{_FILLER}",
    re.IGNORECASE,
)
# Other capitals just before a number are its prefix, as in "RGA 0301-234567".
_PREFIX = re.compile(r"\b(?!(?:UK|USA?|DE|AT|CH|ON|OR|SMS|DD|DDI|PH)\b)[A-Z]{2,4}[ :#]{1,2}$")
_PHONE_SHAPE = re.compile(
    r"\(?\+.*|\(?0\d{1,5}\)?[ \xa0/.–-].*|0[1-9]\d{8,10}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}|\d{3} \d{3} \d{4}"
)
_DATE_OR_TIMES = re.compile(
    r"(?:\d\d?([./-])\d\d?\1(?:19|20)\d\d|\d{4}-\d\d-\d\d)(?!\d)"
    r"|\d\d?\.\d\d(?:\.\d\d|\.)? ?[-–] ?\d"
)
_CARD_SHAPE = re.compile(r"[2-6]\d{3}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{5})")
_LABEL_REACH = 40


class Detail(NamedTuple):
    start: int
    end: int
    kind: Kind


def find_details(text: str) -> list[Detail]:
    """In order, and not overlapping."""
    found = [Detail(*match.span(), "address") for match in _ADDRESS.finditer(text)]
    found += [*_ibans(text), *_numbers(text), *map(Detail._make, postal_parts(text))]
    details: list[Detail] = []
    for detail in sorted(found, key=lambda detail: (detail.start, -detail.end)):
        if not details or detail.start >= details[-1].end:
            details.append(detail)
    return details


def email_addresses(text: str) -> list[str]:
    return _ADDRESS.findall(text) if "@" in text else []


def _ibans(text: str) -> Iterator[Detail]:
    position = 0
    while match := _IBAN.search(text, position):
        start = match.start()
        # The pattern runs on into the next word; the checksum says where the account ends.
        ends = [word.end() for word in re.finditer(r"\w+", match[0])][::-1]
        length = next((end for end in ends if _is_iban(match[0][:end])), 0)
        if not length and (mistyped := _GROUPED_IBAN.match(match[0])):
            length = mistyped.end()
        if not length and "iban" in text[max(0, start - 12) : start].lower():
            length = ends[-1] if ends[-1] >= 15 else 0
        if length:
            yield Detail(start, start + length, "iban")
        position = start + (length or 4)


def _is_iban(text: str) -> bool:
    compact = re.sub(r"\W", "", text)
    digits = "".join(str(int(character, 36)) for character in compact[4:] + compact[:4])
    # One string in 97 passes by chance, so one that is mostly words does not count.
    is_numeric = sum(map(str.isdigit, compact)) >= 0.6 * len(compact)
    return len(compact) >= 15 and is_numeric and int(digits) % 97 == 1


def _numbers(text: str) -> Iterator[Detail]:
    for match in _DIGITS.finditer(text):
        start, end = match.span()
        if match[0].startswith("(") and ")" not in match[0]:
            start += 1
        number = text[start:end]
        before = text[max(0, start - _LABEL_REACH) : start]
        if _DATE_OR_TIMES.match(number):
            continue
        if _CARD_SHAPE.fullmatch(number) and not _REFERENCE_LABEL.search(before):
            yield Detail(start, end, "card")
        elif _ACCOUNT_LABEL.search(before):
            yield Detail(start, end, "account")
        elif _PHONE_LABEL.search(before) or (
            sum(map(str.isdigit, number)) >= 9
            and _PHONE_SHAPE.fullmatch(number)
            and (number[0] == "+" or not _PREFIX.search(before))
            and not _REFERENCE_LABEL.search(before)
        ):
            yield Detail(start, end, "phone")
