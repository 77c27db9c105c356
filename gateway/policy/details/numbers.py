"""Phone, account, card and reference numbers.

There is no table of formats. A number's key is its digits, whatever parts them and whatever letters
lead them. A neighbour may have joined a run of digits, or a prefix may have been left out, so the
run's likely parts have keys too.
"""

import re
from collections.abc import Iterator
from string import ascii_lowercase
from typing import NamedTuple

from gateway.policy.details.labels import YEAR, Label, label_before, label_of
from gateway.policy.details.runs import Run, digits_of, runs, stretches
from gateway.policy.details.text import before, matches
from gateway.policy.details.values import Detail, Kind, Prefix

_IBAN = re.compile(r"([a-z]{2}) ?[0-9]{2}(?:[\s>.-]{0,9}[a-z0-9]){11,32}")
_ACCOUNT_DIGITS = {"de": 10, "at": 11, "ch": 12, "gb": 8, "ie": 8, "nl": 10}
"""How many of an IBAN's last digits are the account number that people also give alone."""
# No country's calling code is the start of another's, so its first digits tell its length.
_COUNTRY = re.compile(r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[0-9]{3}")
_AMERICAN = re.compile(r"(?:1[ .-]*)?\(?[2-9][0-9]{2}[ ).-]+[0-9]{3}[ .-][0-9]{4}")
_QUANTITY = re.compile(
    rf"{YEAR}|[0-9]{{1,3}}(?:[.,'][0-9]{{3}})+|[1-9][0-9]?0{{3,}}"
    r"|[0-9]{1,2}(?:[ /.-]+[0-9]{1,2}){1,2}|[0-9]{1,3}0-[0-9]{1,3}0"
)
_POSTCODE = re.compile(r"(?:(?:D|A|CH)-)?[0-9]{4,5}|[0-9]{5}-[0-9]{4}")
_TOWN_AFTER = re.compile(r" {1,2}([A-Z][a-z]{2,})")
_STATE_BEFORE = re.compile(r"[a-z],? [A-Z]{2} {1,2}$")
_NO_SIGNS = re.compile(r"[^0-9a-z]+")
_PIECE = re.compile(r"(?<![^-/_.])[0-9]{4,}(?![^-/_.])")
_SIGN_BEFORE = re.compile(r"(?:\b([A-Za-z]{1,4}) |# ?|\(?\+ ?|\((?=[0-9]+\)))$")
_MASK_BEFORE = re.compile(r"(?:[*•]{2}|\.{3})[ -]?$")
_COUNT_BEFORE = re.compile(r"(?:[0-9] ?[x×] |\()$")
_CAPITALS_AFTER = re.compile(r" [A-Z]{1,4}\b")
_CAPITALS = re.compile(r"[A-Z](?<=[a-z:#.] [A-Z])[A-Z]{5}(?![\w-]| [A-Z]{2})")

_KINDS: dict[Label | None, Kind] = {
    Label.PHONE: Kind.PHONE,
    Label.ACCOUNT: Kind.ACCOUNT,
    Label.CARD: Kind.CARD,
}
_PERSONAL = (Label.REFERENCE, Label.NUMBER, Label.ACCOUNT, Label.CARD)


class _Number(NamedTuple):
    text: str
    cased: str
    start: int
    end: int
    lead: str
    """The letters before its first digit."""
    code: str
    """Its digits and letters from the first digit on."""
    digits: str
    label: Label | None
    direct_label: Label | None

    def detail(self, key: str, kind: Kind = Kind.REFERENCE, *, is_personal: bool = True) -> Detail:
        return Detail(key, kind, self.mark, self.end, is_personal)

    @property
    def written(self) -> str:
        return self.text[self.start : self.end]

    @property
    def mark(self) -> int:
        """Where it starts for a reader, to whom a `#`, a `+` or a loose prefix is part of it."""
        sign = _SIGN_BEFORE.search(before(self.cased, self.start, 5))
        if sign and (word := sign[1]) and (not word.isupper() or label_of(word.lower()) in _KINDS):
            return self.start
        if self.cased[self.start - 1 : self.start] == "(" and ")" in self.written:
            return self.start - 1
        return self.start - (len(sign[0]) if sign else 0)


def numbers(text: str, cased: str) -> Iterator[Detail]:
    for run in runs(text, cased):
        if run[-1][1] - run[0][0] >= 3:
            yield from _with_parts(text, cased, run)
    for match in matches(_CAPITALS, cased):
        # A booking's code may happen to have no digit.
        is_labelled = label_before(text, match.start()) == (Label.REFERENCE, True)
        yield Detail(Prefix.NUMBER + match[0].lower(), Kind.REFERENCE, *match.span(), is_labelled)


def _with_parts(text: str, cased: str, run: Run) -> Iterator[Detail]:
    label, is_direct = label_before(text, run[0][0])

    def read(start: int, end: int, label: Label | None) -> list[Detail]:
        signs = _NO_SIGNS.sub("", text[start:end])
        code = signs.lstrip(ascii_lowercase)
        lead = signs[: len(signs) - len(code)]
        own = label_of(lead) if lead else None
        labels = own or label, own or (label if is_direct else None)
        return list(_keys(_Number(text, cased, start, end, lead, code, digits_of(code), *labels)))

    start, end = run[0][0], run[-1][1]
    whole = read(start, end, label)
    yield from whole
    if text[start:end].isalnum():
        return
    kind = whole[0].kind if whole else Kind.REFERENCE
    seen = {detail.key for detail in whole}
    if label is None and whole and whole[0].is_personal and text[start].isalpha():
        label = Label.REFERENCE
    for part in _parts(text, run, kind):
        # A sort code is everyone's, but the account number after it is not.
        is_apart = label is Label.PUBLIC and part.start > start and part.end - part.start > 6
        for detail in read(part.start, part.end, None if is_apart else label):
            if detail.key not in seen:
                seen.add(detail.key)
                is_personal = detail.is_personal and part.is_personal
                yield detail._replace(
                    kind=kind if detail.kind is Kind.REFERENCE else detail.kind,
                    is_personal=is_personal,
                    is_sought=detail.is_sought and part.is_sought,
                )


class _Part(NamedTuple):
    start: int
    end: int
    is_personal: bool = True
    is_sought: bool = True


def _parts(text: str, run: Run, kind: Kind) -> Iterator[_Part]:
    """What may be a number by itself.

    Two numbers of one bank or one town have parts in common. A weak part is therefore only stored
    or only looked up, so that it can match nothing but a whole number.
    """
    start, end = run[0][0], run[-1][1]

    def has(span: tuple[int, int], digits: int) -> bool:
        count = len(digits_of(text[span[0] : span[1]]))
        is_area_code = span[0] == start and text[start] == "0" and count < 7
        return not is_area_code and (count >= digits or (count >= 3 and text[span[0]].isalpha()))

    is_reference = kind is Kind.REFERENCE
    if len(run) > 1:
        fewest = 5 if is_reference or kind is Kind.PHONE else 9
        yield from (_Part(*span) for span in stretches(text, run) if has(span, fewest))
    if len(run) > 2:
        trimmed = (run[1][0], end), (start, run[-2][1])
        yield from (_Part(*span, is_personal=False) for span in trimmed if has(span, 7))
    if _IBAN.fullmatch(text, start, end) and kind is Kind.ACCOUNT:
        return
    for group in run:
        if len(run) > 1 and has(group, 5 if is_reference else 6):
            yield _Part(*group)
        pieces = list(_PIECE.finditer(text[group[0] : group[1]]))
        for piece in pieces:
            # Only the last piece counts up, unless the group is a list such as 48213/48214.
            is_listed = len(piece[0]) == len(pieces[-1][0]) > 4
            if (is_listed or piece is pieces[-1]) and (is_reference or len(piece[0]) >= 6):
                span = group[0] + piece.start(), group[0] + piece.end()
                yield _Part(*span, is_sought=len(piece[0]) > 4)


def _keys(number: _Number) -> Iterator[Detail]:
    """The first is the key of all of the number."""
    digits, label = number.digits, number.direct_label
    if len(digits) > 40:
        return
    if label is Label.ARTICLE:
        key = _key(digits) if len(digits) > 6 or digits == number.code else _code_key(number)
        yield Detail(key, Kind.REFERENCE, number.start, number.end, False, False)
    elif _is_ending(number):
        yield Detail(Prefix.ENDING + digits, Kind.CARD, number.start, number.end)
    elif len(digits) < 4 or (len(digits) < 7 and digits != number.code):
        yield from _short_code(number)
    elif _is_postcode(number):
        yield number.detail(Prefix.POSTCODE + digits[:5], Kind.POSTAL, is_personal=False)
    elif label is Label.PUBLIC or (label not in _PERSONAL and _QUANTITY.fullmatch(number.written)):
        if len(digits) > 4:
            yield number.detail(_key(digits), is_personal=False)
    elif len(digits) < 7:
        yield from _short_number(number)
    elif iban := _iban(number):
        yield Detail(_key(digits), Kind.ACCOUNT, iban.start(), number.end)
        if length := _ACCOUNT_DIGITS.get(iban[1]):
            yield _tail(number, _key(digits[-length:]), Kind.ACCOUNT)
        yield _tail(number, Prefix.ENDING + digits[-4:], Kind.ACCOUNT)._replace(is_sought=False)
    else:
        yield from _long_number(number)


def _key(digits: str) -> str:
    """Zeros at the start are padding, or the prefix of a call within the country."""
    return Prefix.NUMBER + digits.lstrip("0").zfill(4)


def _code_key(number: _Number) -> str:
    is_enough = len(number.code) >= 4 or len(number.digits) == 3
    return Prefix.NUMBER + (number.code if is_enough else number.lead + number.code)


def _tail(number: _Number, key: str, kind: Kind) -> Detail:
    """Its span is less than the whole number's, so that knowing it does not clear the whole."""
    return Detail(key, kind, number.start + 1, number.end)


def _short_code(number: _Number) -> Iterator[Detail]:
    """Models are named just so, and only a label tells a booking's code from them."""
    is_long = len(number.lead + number.code) >= 5
    if is_long or (len(number.code) == 3 and number.direct_label in _PERSONAL):
        label = number.label if len(number.code) > 3 else number.direct_label
        yield number.detail(_code_key(number), is_personal=label in _PERSONAL)
    if number.code != number.digits and (more := _CAPITALS_AFTER.match(number.cased, number.end)):
        longer = number._replace(code=number.code + more[0][1:].lower(), end=more.end())
        yield longer.detail(_code_key(longer), is_personal=number.label in _PERSONAL)


def _short_number(number: _Number) -> Iterator[Detail]:
    """Of four to six digits, as many an order's number is, but also many a model's."""
    is_labelled = number.label in _PERSONAL
    is_listed_item = number.lead and _COUNT_BEFORE.search(before(number.text, number.start, 4))
    is_model = number.lead and number.written.isalnum() and len(number.digits) < 6
    is_likely = len(number.digits) > 4 and not is_listed_item and not is_model
    yield number.detail(_key(number.digits), is_personal=is_labelled or is_likely)
    if number.written.isdigit() and len(number.digits) == 5 and not is_labelled:
        # If the recipient knows it as a postcode, it is hers, whoever has it as an order's number.
        yield number.detail(Prefix.POSTCODE + number.digits, Kind.POSTAL, is_personal=False)


def _long_number(number: _Number) -> Iterator[Detail]:
    digits = number.digits
    abroad = _key(_COUNTRY.sub("", digits.lstrip("0"), count=1))
    if "+" in number.text[number.mark : number.start]:
        yield number.detail(abroad, Kind.PHONE)
        return
    if _AMERICAN.fullmatch(number.written):
        yield number.detail(_key(digits[-10:]), _KINDS.get(number.direct_label, Kind.PHONE))
        return
    kind = _kind(number)
    yield number.detail(_key(digits), kind)
    if kind in (Kind.CARD, Kind.ACCOUNT):
        yield _tail(number, Prefix.ENDING + digits[-4:], kind)._replace(is_sought=False)
    elif not number.lead and 10 <= len(digits.lstrip("0")) <= 14:
        # It may be a phone number whose country's code has two zeros, or nothing, before it.
        if digits.startswith("00"):
            yield number.detail(abroad, Kind.PHONE)
        elif len(digits) > 10 and digits.startswith(("1", "4", "353")):
            yield number.detail(abroad, Kind.PHONE, is_personal=number.label is Label.PHONE)


def _kind(number: _Number) -> Kind:
    if number.direct_label in _KINDS:
        return _KINDS[number.direct_label]
    if number.lead or number.direct_label is Label.REFERENCE:
        return Kind.REFERENCE
    if len(number.digits) in (15, 16) and number.digits[0] in "23456":
        return Kind.CARD
    is_phone = number.digits[0] == "0" or number.label is Label.PHONE
    return Kind.PHONE if is_phone and len(number.digits) <= 16 else Kind.REFERENCE


def _iban(number: _Number) -> re.Match[str] | None:
    """Its checksum is not tested: a mistyped IBAN gives as much away."""
    whole = _IBAN.fullmatch(number.text, number.start, number.end)
    loose = _IBAN.fullmatch(number.text, max(number.start - 3, 0), number.end)
    return whole or (
        loose if loose and loose[1] in _ACCOUNT_DIGITS and number.mark < number.start else None
    )


def _is_ending(number: _Number) -> bool:
    if len(number.code) != 4 or number.code != number.digits:
        return False
    if number.direct_label in (Label.ENDING, Label.CARD):
        return not re.fullmatch(YEAR, number.digits) and number.written[-4:].isdigit()
    return bool(_MASK_BEFORE.search(before(number.text, number.start, 4)))


def _is_postcode(number: _Number) -> bool:
    cased, start, end = number.cased, number.start, number.end
    if number.direct_label in _PERSONAL or not _POSTCODE.fullmatch(cased, start, end):
        return False
    town = _TOWN_AFTER.match(cased, end)
    if number.label is Label.POSTCODE or (town and not label_of(town[1].lower())):
        return True
    return end - start > 4 and bool(_STATE_BEFORE.search(before(cased, start, 8)))
