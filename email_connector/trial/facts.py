"""The amounts, dates and reference numbers in a text, in a form that ignores their spelling."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple

from email_connector.trial.contact_details import find_details

Kind = Literal["amount", "date", "reference"]


class Fact(NamedTuple):
    start: int
    end: int
    text: str
    # None for a plain number or a part of a link: never reported, but it can bear a fact out.
    kind: Kind | None
    value: str
    # What a writer may leave out: a currency, a year, the letters before a number.
    qualifier: str = ""


class Known:
    """What some texts say, to look a fact up in."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        self._qualifiers: defaultdict[str, set[str]] = defaultdict(set)
        for fact in facts:
            self._qualifiers[fact.value].add(fact.qualifier)

    def __contains__(self, fact: Fact) -> bool:
        for value in _readings(fact):
            known = self._qualifiers.get(value)
            if known and (not fact.qualifier or "" in known or fact.qualifier in known):
                return True
        return False


_MONTHS = {
    name: number
    for number, names in enumerate(
        [
            "january jan januar jänner janvier enero gennaio januari",
            "february feb februar février febrero febbraio februari",
            "march mar märz maerz mär mrz mars marzo maart",
            "april apr avril abril aprile",
            "may mai mayo maggio mei",
            "june jun juni juin junio giugno",
            "july jul juli juillet julio luglio",
            "august aug août agosto augustus",
            "september sep sept septembre septiembre settembre",
            "october oct oktober okt octobre octubre ottobre",
            "november nov novembre noviembre",
            "december dec dezember dez décembre diciembre dicembre",
        ],
        start=1,
    )
    for name in names.split()
}
_CURRENCIES = {
    **dict.fromkeys(["€", "eur", "euro", "euros"], "EUR"),
    **dict.fromkeys(["$", "us$", "usd", "cad", "aud", "dollar", "dollars"], "$"),
    **dict.fromkeys(["£", "gbp", "pounds"], "GBP"),
    **dict.fromkeys(["chf", "franken", "fr."], "CHF"),
    **dict.fromkeys(["¥", "jpy", "cny"], "¥"),
    **dict.fromkeys(["₹", "inr"], "INR"),
    **dict.fromkeys(["kr", "sek", "nok", "dkk"], "kr"),
    **dict.fromkeys(["zł", "pln"], "PLN"),
}
_PERCENT = ("%", "percent", "per cent", "prozent")


def _any_of(words: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(words, key=len, reverse=True)))


_GAP = r"[ \xa0\u202f\n]"
_START = r"(?<![\w#])(?<!\w[-/])(?<!\d[.,:])"
_END = r"(?!\w|[.,:/-]\d)"
_DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])"
_MONTH = r"(?P<month>1[0-2]|0?[1-9])"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_ANY_YEAR = r"(?P<year>(?:19|20)?\d\d)"
_NAME = rf"(?P<month>{_any_of(_MONTHS)})\b"
_ORDINAL = r"(?:st|nd|rd|th|er)?"
_DATES = [
    re.compile(_START + pattern, re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}(?:(?=T\d)|{_END})",
        rf"{_DAY}\.{_MONTH}\.{_ANY_YEAR}{_END}",
        rf"{_DAY}\. {_MONTH}\. {_YEAR}{_END}",
        # "It costs 12.10." ends a sentence, so a day without a year needs a word that leads to it.
        rf"(?:(?<=\b(?:am|ab) )|(?<=\b(?:bis|vom|zum|den|dem) )|(?<=tag, )|(?<=woch, ))"
        rf"{_DAY}\.{_MONTH}\.(?!\d)",
        rf"(?P<day>\d\d?)(?P<slash>[/-])(?P<month>\d\d?)(?P=slash){_ANY_YEAR}{_END}",
        rf"{_DAY}{_ORDINAL}(?:\.{_GAP}?|-|{_GAP}(?:of |de )?){_NAME}"
        rf"(?:\.?,?(?:-|{_GAP}(?:de )?){_YEAR}{_END})?",
        rf"{_NAME}\.?{_GAP}(?:the )?{_DAY}{_ORDINAL}{_END}(?:,?{_GAP}{_YEAR}{_END})?",
    )
]
_CURRENCY = _any_of(_CURRENCIES)
_NUMBER = (
    r"(?P<number>(?:[1-9]\d{0,2}(?P<group>[.,'’ \xa0\u202f])(?:\d\d,){0,3}\d{3}"
    r"(?:(?P=group)\d{3}){0,4}(?!\d)|\d{1,15})(?:[.,]\d{1,4})?)(?![.,]?\d)(?:[.,][-–]{1,2})?"
)
_AMOUNTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # In "3 EUR 84,50" the currency belongs to the second number.
        rf"(?<![\w.,])(?<![^\W\d][-/]){_NUMBER}{_GAP}?(?P<unit>{_CURRENCY}|{_any_of(_PERCENT)})"
        r"(?!\w| \d+[.,]\d\d(?!\.?\d))",
        rf"(?<![^\W\d])(?P<unit>{_CURRENCY}){_GAP}?{_NUMBER}",
    )
]
_BARE_AMOUNT = re.compile(
    rf"{_START}(?=[\d.,'’]{{1,24}}[.,]\d{{2,3}}\b){_NUMBER}(?P<unit>)(?!\w)", re.IGNORECASE
)
_UNITS = """
    mm cm dm m km qm m2 m3 m² m³ ft feet inch inches zoll meter meters metre metres mg g kg lb lbs
    oz gramm grams kilo ml cl l liter litre litres liters w kw kwh wh v mah ah hz ghz bar psi mb gb
    tb h hrs hours stunden std min minutes minuten uhr am pm a.m p.m o'clock °c °f
"""
_SIZE = r"\d{1,6}(?:[.,]\d{1,3}){0,2}"
_MEASURE = re.compile(
    rf"{_START}(?=[\d.,]{{1,12}}[.,]\d|\d{{1,6}} ?[x×] ?\d{{1,6}}[.,]\d)"
    rf"(?:{_SIZE}(?: ?[x×–-] ?| to | bis )){{0,2}}{_SIZE}{_GAP}?"
    rf"(?:{_any_of(_UNITS.split())})(?![\w'’-]| \d)",
    re.IGNORECASE,
)
_CLOCK = r"(?:[01]?\d|2[0-4])\.[0-5]\d"
_TIME = re.compile(rf"{_START}{_CLOCK}(?: ?[-–] ?{_CLOCK})?(?![.,]?\w)")
_OF_MONEY = re.compile(
    r"\b(?:costs?|price|total|refund|pa(?:y|id)|charged?|fee|kostet|preis|betrag|summe)"
    r"(?: of| is| you| von| ist|:)? $",
    re.IGNORECASE,
)
_CODE = re.compile(r"(?<![\w#])#?[A-Za-z0-9]{1,40}(?:[-/_.:][A-Za-z0-9]{1,40}){0,8}")
# The word in "SP-100-Dichtung", "order-4711" or "No.4711" is no part of the number.
_WORDS_AROUND = re.compile(r"^(?:(?:[A-Z]?[a-z]{4,}|N[or]|Ref)[-/.:])+|(?:[-/.][A-Z]?[a-z]{2,})+$")
_NO_REFERENCE = re.compile(
    r"\d+[a-z]{1,5}|\d+x\d+\w*|\d{1,3}(?:[-/.:]\d{1,3})*(?:[ap]m|h)?|\d{1,2}[AP]M|(?:19|20)\d\d"
)
_LINK = re.compile(r"\bhttps?://\S+")
_REACH = 30  # characters from a digit to the far end of its month, currency or label
_ACCOUNTS = ("iban", "account", "card")
_TAKEN = "\x00"


def find_facts(text: str) -> list[Fact]:
    """In order, and not overlapping."""
    return [
        fact._replace(start=start + fact.start, end=start + fact.end)
        for start, end in _around_digits(text)
        for fact in _facts(text[start:end])
    ]


def _around_digits(text: str) -> Iterator[tuple[int, int]]:
    """Every fact has a digit, so the prose between them need not pass a dozen patterns."""
    start = end = 0
    for digits in re.finditer(r"\d+", text):
        if cut := text.rfind(" ", end, max(0, digits.start() - _REACH)) + 1:
            if end:
                yield start, end
            start = cut
        if digits.end() + _REACH > end:
            space = text.find(" ", digits.end() + _REACH)
            end = len(text) if space < 0 else space
    if end:
        yield start, end


@lru_cache(maxsize=10_000)  # Signatures, templates and quotes come again and again.
def _facts(text: str) -> list[Fact]:
    facts: list[Fact] = []
    rest = text

    def take(found: Iterable[Fact]) -> None:
        nonlocal rest
        pieces, position = [], 0
        for fact in found:
            facts.append(fact)
            pieces += [rest[position : fact.start], _TAKEN * (fact.end - fact.start)]
            position = fact.end
        if pieces:
            rest = "".join([*pieces, rest[position:]])

    take(_details(text))
    take(_links(rest))
    for pattern in _DATES:
        take(filter(None, map(_date, pattern.finditer(rest))))
    for pattern in _AMOUNTS:
        take(map(_amount, pattern.finditer(rest)))
    take(Fact(*measure.span(), measure[0], None, "") for measure in _MEASURE.finditer(rest))
    take(filter(None, map(_time, _TIME.finditer(rest))))
    take(map(_amount, _BARE_AMOUNT.finditer(rest)))
    take(filter(None, map(_reference, _CODE.finditer(rest))))
    return sorted(facts, key=lambda fact: fact.start)


def _details(text: str) -> Iterator[Fact]:
    """A bank account is a reference number. A phone number or an address is not."""
    for start, end, kind in find_details(text):
        found = text[start:end]
        value = re.sub(r"\W", "", found).upper()
        yield Fact(start, end, found, "reference" if kind in _ACCOUNTS else None, value)


def _links(text: str) -> Iterator[Fact]:
    for link in _LINK.finditer(text):
        for code in re.compile(r"[A-Za-z0-9-]+").finditer(text, *link.span()):
            found = _reference(code) or Fact(*code.span(), code[0], None, "")
            yield found._replace(kind=None)


def _date(match: re.Match[str]) -> Fact | None:
    name, day, year = match["month"], int(match["day"]), match.groupdict().get("year") or ""
    month = int(name) if name.isdigit() else _MONTHS.get(name.lower(), 0)
    either_way = False
    if "slash" in match.groupdict():
        either_way = day != month and max(day, month) <= 12
        if month > 12:
            day, month = month, day
    if not (1 <= month <= 12 and 1 <= day <= 31) or (name == "may" and not year):
        return None
    value = f"{day}/{month}{'?' * either_way}"
    return Fact(*match.span(), match[0], "date", value, year[-2:])


def _readings(fact: Fact) -> list[str]:
    """03/04 may be 3 April or 4 March, so it agrees with both, but not with 04/03."""
    if fact.kind != "date":
        return [fact.value]
    day, month = fact.value.rstrip("?").split("/")
    if fact.value.endswith("?"):
        return [fact.value, f"{day}/{month}", f"{month}/{day}"]
    return [fact.value, f"{day}/{month}?", f"{month}/{day}?"]


def _time(match: re.Match[str]) -> Fact | None:
    """10.30 is taken for a time unless a word says that it is money. It can still bear one out."""
    if _OF_MONEY.search(match.string[max(0, match.start() - 20) : match.start()]):
        return None
    is_single = len(match[0]) <= len("10.30")
    value = f"{Decimal(match[0]).normalize():f}" if is_single else ""
    return Fact(*match.span(), match[0], None, value)


def _amount(match: re.Match[str]) -> Fact:
    digits = match["number"]
    if group := match["group"]:
        # The last mark is the decimal one unless exactly three digits follow it.
        whole, fraction = re.split(r"[.,](?=(?:\d\d?|\d{4})$)|$", digits, maxsplit=1)
        digits = f"{whole.replace(group, '')}.{fraction}" if fraction else whole.replace(group, "")
    whole, _, fraction = digits.replace(",", ".").rpartition(".")
    number = Decimal(f"{whole.replace('.', '')}.{fraction}" if whole else fraction)
    value, unit = f"{number.normalize():f}", match["unit"].lower()
    if unit in _PERCENT:
        return Fact(*match.span(), match[0], "amount", f"{value}%")
    return Fact(*match.span(), match[0], "amount", value, _CURRENCIES.get(unit, ""))


def _reference(match: re.Match[str]) -> Fact | None:
    if match[0].isalpha():
        return None
    code = _WORDS_AROUND.sub("", match[0])
    start = match.start() + match[0].find(code)
    compact = re.sub(r"[\W_]", "", code).upper()
    if sum(map(str.isdigit, compact)) < 2 or len(code) < 3:
        return None
    kind: Kind | None = "reference"
    if _NO_REFERENCE.fullmatch(code):
        if not code.isdigit():
            return None
        kind = None
    letters = re.match("[A-Z]*", compact)
    prefix = letters[0] if letters and compact[letters.end() :].isdigit() else ""
    return Fact(start, start + len(code), code, kind, compact.removeprefix(prefix), prefix)
