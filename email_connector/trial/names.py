"""Which words in a correspondent's name and address name a person."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from email_connector.mail.reading import Address
from email_connector.trial.vocabulary import FILLERS, ROLES

# Letters, with the vowel signs of Indic scripts and Thai, which Unicode does not class as letters.
WORD = re.compile(r"(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0981-\u0dff\u0e00-\u0e4e])+")
UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_SEGMENTS = re.compile(r"[|()\[\]/]| [-–] | (?:via|from|at) ")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "ł": "l", "ı": "i"})
_LONGEST_NAME = 120


class Name(NamedTuple):
    word: str
    is_first: bool
    # A firm's name or a mailbox's may hold any word, so it is renamed only in its own cases.
    is_personal: bool


@lru_cache(maxsize=20_000)
def spelling(word: str) -> str:
    """One form for Müller, MÜLLER and Mueller."""
    return _unaccented(word.casefold().translate(_UMLAUTS))


def spellings(word: str) -> set[str]:
    """Muller too."""
    return {spelling(word), _unaccented(word.casefold())}


def names_of(address: Address, company_words: Collection[str]) -> list[Name]:
    """The words of the display name, then those before the @."""
    display = "" if "@" in address.name else address.name[:_LONGEST_NAME]
    names = []
    for number, segment in enumerate(_SEGMENTS.split(unicodedata.normalize("NFC", display))):
        surname, comma, rest = segment.partition(",")
        words = WORD.findall(f"{rest} {surname}" if comma else segment)
        is_company = all(spelling(word) in company_words for word in words)
        is_role = any(spelling(word) in ROLES for word in words)
        is_personal = number == 0 and not is_company and not is_role
        names += _names(words, is_personal, company_words)
    words = WORD.findall(address.email.partition("@")[0].partition("+")[0])
    is_personal = len(words) == 2 and not names and not any(spelling(w) in ROLES for w in words)
    return names + _names(words, is_personal, company_words)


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
