"""Which words in a correspondent's name and address name a person."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from email_connector.mail.reading import Address
from email_connector.trial.vocabulary import FILLERS, ROLES, TITLES, TRADES

# Letters, with the vowel signs of Indic scripts and Thai, which Unicode does not class as letters.
WORD = re.compile(r"(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0981-\u0dff\u0e00-\u0e4e])+")
UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_SEGMENTS = re.compile(r"[|()\[\]/]| [-–] | (?:via|from|at) ")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "ł": "l", "ı": "i"})
_LONGEST_NAME = 120


class Name(NamedTuple):
    word: str
    is_first: bool
    # What stands before the @ may be any word, so it is renamed only in its own cases.
    is_personal: bool


@lru_cache(maxsize=20_000)
def spelling(word: str) -> str:
    """One form for Müller, MÜLLER and Mueller."""
    return _unaccented(word.casefold().translate(_UMLAUTS))


def spellings(word: str) -> set[str]:
    """Muller too."""
    return {spelling(word), _unaccented(word.casefold())}


def names_of(address: Address, company_words: Collection[str]) -> list[Name]:
    """The words of the display name, then those before the @. A firm's name has none."""
    display = "" if "@" in address.name else address.name[:_LONGEST_NAME]
    local, _, domain = address.email.lower().partition("@")
    in_the_address = WORD.findall(local.partition("+")[0])
    names, of_a_firm = [], set()
    for number, segment in enumerate(_SEGMENTS.split(unicodedata.normalize("NFC", display))):
        surname, comma, rest = segment.partition(",")
        words = WORD.findall(f"{rest} {surname}" if comma else segment)
        is_company = all(spelling(word) in company_words for word in words)
        if number == 0 and not is_company and not _is_a_firm(words, domain):
            names += _names(words, True, company_words)
        else:
            people = _people_in_a_firm(words, in_the_address, domain)
            names += _names(people, bool(people[1:]), company_words)
            of_a_firm |= set(map(spelling, words)) - set(map(spelling, people))
    words = [word for word in in_the_address if spelling(word) not in of_a_firm]
    is_personal = len(words) == 2 and not names and not _is_a_firm(in_the_address, domain)
    return names + _names(words, is_personal, company_words)


def _is_a_firm(words: list[str], domain: str) -> bool:
    """Many people have a domain of their two names, but hardly of three."""
    forms = list(map(spelling, words))
    is_the_domain = len(forms) > 2 and "".join(forms) in domain.replace("-", "")
    return is_the_domain or any(form in ROLES or form in TRADES for form in forms)


def _people_in_a_firm(words: list[str], in_the_address: list[str], domain: str) -> list[str]:
    """As in "Praxis Dr. Roth", or "Sales Ana Roth <a.roth@…>"."""
    forms = list(map(spelling, words))
    is_named = [form in in_the_address and form not in domain for form in forms]
    return [
        word
        for at, word in enumerate(words)
        if forms[at] not in TRADES
        and (any(is_named[at : at + 2]) or not TITLES.isdisjoint(forms[max(0, at - 2) : at]))
    ]


def _names(words: list[str], is_personal: bool, company_words: Collection[str]) -> list[Name]:
    words = [
        word
        for word in words
        if (len(word) > 1 or UNSPACED.match(word))
        and spelling(word) not in ROLES
        and spelling(word) not in FILLERS
        and (is_personal or spelling(word) not in company_words)
    ]
    return [
        Name(word, is_personal and number < max(1, len(words) - 1), is_personal)
        for number, word in enumerate(words)
    ]


def _unaccented(word: str) -> str:
    if word.isascii():
        return word
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word))
