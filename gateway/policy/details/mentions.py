"""Details that a mail only mentions, and that a reply gives as a thing's or a business's.

"The Regent Quay Hotel, 200 Basin Approach" and "a drive belt (912-0337-01)" are probably no one's,
but one mail is too little to be sure. So such a detail is let through only if two texts agree. The
mail in which it was read has no word that makes it someone's, and the reply says whose it is.
Email addresses, mobile numbers, accounts, cards and passages are never only mentioned.
"""

import re
from collections.abc import Set

from gateway.policy.details.brand import Brand
from gateway.policy.details.contacts import is_offered, is_private, speaks_of_her
from gateway.policy.details.everyday import BUSINESS_WORDS, EVERYDAY_WORDS, TIME_WORDS
from gateway.policy.details.labels import MONTHS, Label, label_before, label_of
from gateway.policy.details.names import is_of_her_home
from gateway.policy.details.published import called, is_a_public_number, is_priced
from gateway.policy.details.runs import digits_of
from gateway.policy.details.text import Plain, before, without_umlauts, word_set
from gateway.policy.details.values import Detail, Kind

_CLAUSE_END = re.compile(r"\n|(?<=[a-z0-9)]{3})(?<!tel)(?<!ref)(?<!dept)[.!?;]\"? ")
_WORD = re.compile(r"[a-z][a-z'-]*")
_MOST_DIGITS = 10
"""A longer number is a parcel's, a card's or an account's."""
_OF_A_RECORD = (Label.REFERENCE, Label.ACCOUNT, Label.CARD, Label.ENDING)
_NO_NAME = frozenset(map(without_umlauts, EVERYDAY_WORDS | BUSINESS_WORDS | TIME_WORDS | MONTHS))
_NAMES_NO_ONE = _NO_NAME - word_set("our us uns unser unsere unserem unseren unserer")
_JOINS = word_set("is ist the der die das at on in an am unter uber no nr one tel phone telefon")
_OF_A_CUSTOMER = re.compile(
    r"\b(?:customers?|clients?|some(?:one|body)|another|mrs?|ms|miss|her|his|him|she|he"
    r"|kund(?:e|in|en|innen)|jemand|ander\w*|herrn?|frau|familie)\b"
)
_OF_THE_WRITER = re.compile(r"\b(?:my|me|mine|mein\w*|mi(?:r|ch))\b")
_OF_WHERE_SHE_IS = re.compile(
    r"\b(?:our|us|we|we'\w+|i'm|im|i am|this is|name|liv(?:e|ing)|moved?|moving|stay\w*|work\w*"
    r"|unser\w*|uns|wir|bin|wohn\w*|\w*zieh\w*|\w*zogen|umzug|erreich\w*|ruckruf|bitte|please)\b"
)
_OF_THE_READER = re.compile(r"\b(?:yours?|ihre?[mnrs]?|deine?[mnrs]?)\b")
_GOES_TO = re.compile(r"\b(?:to|for|from|an|fur|von|nach|c/o):?(?: [\w&'.-]+){0,4},? ?\(?$")
_PLACE_BEFORE = re.compile(
    r"[a-z,:] (?:[A-Z][\w'&-]{1,30},? ){1,5}(?:\w{1,5} ){0,2}\(?(?:\w+ \w+, )?$"
)
_APPOSED = re.compile(r"(?:, |\()#?(?:n[or]\. )?$")
_NAME_FOLLOWS = re.compile(r"\)?[ ,]{1,3}(?:in\. )?[A-Z][a-z]{2,30} [A-Z0-9]")


def is_only_mentioned(plain: Plain, detail: Detail, names: Set[str], *, by_us: bool) -> bool:
    """For a mail that was read. `names` are the words of its correspondent's name."""
    text, left = plain.lower, _clause_before(plain.lower, detail)
    words = _WORD.findall(left)
    if "|" in left or not names.isdisjoint(words):
        return False
    if detail.kind is Kind.REFERENCE:
        is_the_readers = by_us and _OF_THE_READER.search(left)
        return not is_the_readers and not _is_a_records(text, detail) and _has_a_name(plain, detail)
    if detail.kind not in (Kind.PHONE, Kind.POSTAL) or len(words) < 3 or _is_mobile(text, detail):
        return False
    if _OF_A_CUSTOMER.search(left[-64:]) or is_of_her_home(left[-48:]):
        return False
    if by_us:
        right = _CLAUSE_END.split(text[detail.end : detail.end + 24])[0]
        return not speaks_of_her(left[-64:], right)
    if _OF_THE_WRITER.search(left[-64:]) or _OF_WHERE_SHE_IS.search(left[-40:]):
        return False
    return not _GOES_TO.search(left)


def is_given_as_a_things(plain: Plain, detail: Detail) -> bool:
    """For a reply."""
    text, left = plain.lower, _clause_before(plain.lower, detail)
    if _OF_A_CUSTOMER.search(left):
        return False
    if detail.kind is Kind.REFERENCE:
        if called(text, detail) is Label.ARTICLE or is_a_public_number(plain, detail):
            return True
        is_for_sale = _has_a_name(plain, detail) or is_priced(text, detail)
        return is_for_sale and not _is_a_records(text, detail)
    if _NAMES_NO_ONE.issuperset(map(without_umlauts, _WORD.findall(left))):
        return False
    if is_offered(plain, detail, Brand(plain, "", "")):
        return True
    is_named = _PLACE_BEFORE.search(before(plain.cased, detail.start, len(left)))
    return bool(is_named) and not speaks_of_her(left) and not is_of_her_home(left)


def _clause_before(text: str, detail: Detail) -> str:
    return _CLAUSE_END.split(before(text, detail.start, 120))[-1]


def _is_mobile(text: str, detail: Detail) -> bool:
    return detail.kind is Kind.PHONE and is_private(text, detail)


def _is_a_records(text: str, detail: Detail) -> bool:
    """Whether it is called an order's or an account's, or is as long as a parcel's."""
    if len(digits_of(text[detail.start : detail.end])) > _MOST_DIGITS:
        return True
    label = label_before(text, detail.start).label
    is_called = called(text, detail) in _OF_A_RECORD and text[detail.start] != "#"
    return is_called or label in _OF_A_RECORD


def _has_a_name(plain: Plain, detail: Detail) -> bool:
    """One word alone before a number, as in "workspace 5521", rather labels some record."""
    if _NAME_FOLLOWS.match(plain.cased, detail.end):
        return True
    left = _clause_before(plain.lower, detail)
    words = [word for word in _WORD.findall(left) if word not in _JOINS]
    needed = 1 if _APPOSED.search(left) else 2
    return len(words) >= needed and all(
        without_umlauts(word) not in _NO_NAME and label_of(word) not in _OF_A_RECORD
        for word in words[-needed:]
    )
