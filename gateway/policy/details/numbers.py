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
from gateway.policy.details.runs import Run, digits_of, parts, runs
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
_STATE_BEFORE = re.compile(
    r"[a-z],? (?:A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|N[CDEHJMVY]|O[HKR]"
    r"|P[AR]|RI|S[CD]|T[NX]|UT|V[AT]|W[AIVY]) {1,2}$"
)
_CAMPAIGN = re.compile(rf"[a-z]{{5,}}-?(?:[0-9]{{1,2}}|{YEAR})")
_NO_SIGNS = re.compile(r"[^0-9a-z]+")
_SIGN_BEFORE = re.compile(r"(?:\b([A-Z]{1,4}|re|rg|kd|inv|ord|rma) |# ?|\(?\+ ?)$")
_MASK_BEFORE = re.compile(r"(?:[*•]{2}|\.{3})[ -]?$")
_COUNT_BEFORE = re.compile(r"(?:[0-9] ?[x×] |\()$")
_CAPITALS_AFTER = re.compile(r" [A-Z]{1,4}\b")
_CAPITALS = re.compile(
    r"[A-Z](?:(?<=[a-z:#.] [A-Z])[A-Z]{5}|[A-Z]{3}(?:-[A-Z]{4}){2,3})(?![\w-]| [A-Z]{2})"
)

_KINDS: dict[Label | None, Kind] = {
    Label.PHONE: Kind.PHONE,
    Label.ACCOUNT: Kind.ACCOUNT,
    Label.CARD: Kind.CARD,
}
_PERSONAL = (Label.REFERENCE, Label.NUMBER, Label.ACCOUNT, Label.CARD)
_NO_CHANCE = 9
"""With so many digits, a product's or an error's number does not match a customer's by chance."""


class _Number(NamedTuple):
    text: str
    cased: str
    mark: int
    """Where it starts for a reader, to whom a `#`, a `+` or a loose prefix is part of it."""
    start: int
    end: int
    written: str
    lead: str
    """The letters before its first digit."""
    code: str
    """Its digits and letters from the first digit on."""
    digits: str
    label: Label | None
    direct_label: Label | None

    def detail(self, key: str, kind: Kind = Kind.REFERENCE, *, is_personal: bool = True) -> Detail:
        return Detail(key, kind, self.mark, self.end, is_personal)


def numbers(text: str, cased: str) -> Iterator[Detail]:
    for run in runs(text, cased):
        if run[-1][1] - run[0][0] >= 3:
            yield from _with_parts(text, cased, run)
    for match in matches(_CAPITALS, cased):
        # A booking's or a voucher's code may happen to have no digit.
        is_labelled = label_before(text, match.start()) == (Label.REFERENCE, True)
        key = Prefix.NUMBER + match[0].lower().replace("-", "")
        yield Detail(key, Kind.REFERENCE, *match.span(), is_labelled)


def _with_parts(text: str, cased: str, run: Run) -> Iterator[Detail]:
    label, is_direct = label_before(text, run[0][0])

    def read(start: int, end: int, label: Label | None) -> list[Detail]:
        written = text[start:end]
        signs = _NO_SIGNS.sub("", written)
        code = signs.lstrip(ascii_lowercase)
        lead = signs[: len(signs) - len(code)]
        own = label_of(lead) if lead else None
        place = text, cased, _mark(cased, start, end), start, end, written
        labels = own or label, own or (label if is_direct else None)
        return list(_keys(_Number(*place, lead, code, digits_of(code), *labels)))

    start, end = run[0][0], run[-1][1]
    whole = read(start, end, label)
    yield from whole
    if text[start:end].isalnum():
        return
    kind = whole[0].kind if whole else Kind.REFERENCE
    seen = {detail.key for detail in whole}
    if label is None and whole and whole[0].is_personal and text[start].isalpha():
        label = Label.REFERENCE
    for part in parts(text, run, kind):
        # A sort code is everyone's, but the account number after it is not.
        is_apart = label is Label.PUBLIC and part.start > start and part.end - part.start > 6
        for each in read(part.start, part.end, None if is_apart else label):
            if each.key not in seen:
                seen.add(each.key)
                yield each._replace(
                    kind=kind if each.kind is Kind.REFERENCE else each.kind,
                    is_personal=each.is_personal and part.is_personal,
                    is_sought=each.is_sought and part.is_sought,
                )


def _mark(cased: str, start: int, end: int) -> int:
    if cased[start - 1 : start] == "(" and ")" in cased[start:end]:
        return start - 1
    sign = _SIGN_BEFORE.search(cased, max(start - 5, 0), start)
    return sign.start() if sign and label_of((sign[1] or "").lower()) not in _KINDS else start


def _keys(number: _Number) -> Iterator[Detail]:
    """The first is the key of all of the number."""
    digits, label = number.digits, number.direct_label
    if len(digits) > 40:
        return
    if label is Label.ARTICLE or (label is Label.PUBLIC and len(digits) >= _NO_CHANCE):
        # Calling someone's number an article's in a reply must not hide it.
        unlabelled = number._replace(label=None, direct_label=None)
        yield from (each._replace(is_personal=False) for each in _keys(unlabelled))
    elif _is_ending(number):
        yield Detail(Prefix.ENDING + digits, Kind.CARD, number.start, number.end)
    elif _needs_its_letters(number):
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
            yield _tail(number, _key(digits[-length:]), Kind.ACCOUNT, is_sought=True)
        yield _tail(number, Prefix.ENDING + digits[-4:], Kind.ACCOUNT)
    else:
        yield from _long_number(number)


def _key(digits: str) -> str:
    """Zeros at the start are padding, or the prefix of a call within the country."""
    return Prefix.NUMBER + digits.lstrip("0").zfill(4)


def _needs_its_letters(number: _Number) -> bool:
    """Whether its digits alone are too few, or too scattered, to tell it from another."""
    count = len(number.digits)
    if count >= 7 or (count == 6 and number.digits in number.written):
        return False
    return count < 4 or number.digits != number.code


def _code_key(number: _Number) -> str:
    is_enough = len(number.code) >= 4 or len(number.digits) == 3
    return Prefix.NUMBER + (number.code if is_enough else number.lead + number.code)


def _tail(number: _Number, key: str, kind: Kind, *, is_sought: bool = False) -> Detail:
    """Its span is less than the whole number's, so that knowing it does not clear the whole."""
    return Detail(key, kind, number.start + 1, number.end, True, is_sought)


def _short_code(number: _Number) -> Iterator[Detail]:
    """Models are named just so, and only a label tells a booking's code from them."""
    is_long = len(number.lead + number.code) >= 5
    is_personal = _is_labelled_directly(number)
    if is_long or (len(number.code) == 3 and number.direct_label in _PERSONAL):
        yield number.detail(_code_key(number), is_personal=is_personal)
    if number.code != number.digits and (more := _CAPITALS_AFTER.match(number.cased, number.end)):
        longer = number._replace(code=number.code + more[0][1:].lower(), end=more.end())
        yield longer.detail(_code_key(longer), is_personal=is_personal)


def _is_labelled_directly(number: _Number) -> bool:
    """A word and a number, as in WELCOME10, make a code that every customer gets."""
    return number.direct_label in _PERSONAL and not _CAMPAIGN.fullmatch(number.written)


def _short_number(number: _Number) -> Iterator[Detail]:
    """Of four to six digits, as many an order's number is, but also many a model's."""
    is_labelled = _is_labelled_directly(number) if number.lead else number.label in _PERSONAL
    is_counted = _COUNT_BEFORE.search(before(number.text, number.start, 4))
    is_listed_item = number.lead and is_counted and number.label not in _PERSONAL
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
        yield _tail(number, Prefix.ENDING + digits[-4:], kind)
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
    if len(number.code) != 4 or number.code != number.digits or number.lead.strip("x"):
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
