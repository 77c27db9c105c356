"""Details that a mail only mentions, and that a reply gives as a thing's or a business's.

"The Regent Quay Hotel, 200 Basin Approach" and "a drive belt (912-0337-01)" are probably no one's,
but one mail is too little to be sure. So such a detail is let through only if two texts agree: the
mail in which it was read, and the reply. One of them must sound as if it were no customer's, and
the other must at least leave that open. Cards and passages are never only mentioned, and an email
address or an account only in our own words.

cues.py scores each of the two texts. This module says which score is enough, and where none is.
"""

import re
from collections.abc import Iterable, Set
from typing import NamedTuple

from gateway.policy.details.contacts import (
    is_a_mobile,
    is_of_money_back,
    names_her_details,
    speaks_of_her,
)
from gateway.policy.details.cues import score
from gateway.policy.details.everyday import EVERYDAY_WORDS, TIME_WORDS
from gateway.policy.details.labels import Label, label_before, opens_a_lock
from gateway.policy.details.names import is_of_her_home
from gateway.policy.details.published import called, is_a_public_number
from gateway.policy.details.runs import digits_of
from gateway.policy.details.text import Plain, before, without_umlauts, word_set
from gateway.policy.details.values import Detail, Kind, Prefix, Role

_LEAVES_IT_OPEN, _SOUNDS_PUBLIC = -2.0, 0.0
"""The scores to pass: odds of about 1 to 7, and even odds. They are cross-validated."""
_MAY_BE_HERS = 1.5
"""Is taken off after a word such as "deliver" or "ref.", which a depot or a model can have too."""
_LONGEST_TOWN = 40
"""Characters between a street and its postcode."""
_FEW_DIGITS = 4
"""So short a number is a record's only if its label stands right before it."""
_MOST_DIGITS = 10
"""A longer number is a parcel's, a card's or an account's."""
_CLAUSE_END = re.compile(
    r"\n|(?<=[a-z0-9)]{3})(?<!tel)(?<!ref)(?<!dept)(?<!ggf)(?<!bzw)(?<!evtl)[.!?;]\"? "
)
_WORD = re.compile(r"[a-z][a-z'-]+")
_PARAGRAPH_END = re.compile(r"\n[ >]*\n")
_NAMES_NOTHING = frozenset(map(without_umlauts, EVERYDAY_WORDS | TIME_WORDS)) - word_set(
    "our us uns unser unsere unserem unseren unserer"
)
_OF_A_RECORD = (Label.REFERENCE, Label.ACCOUNT, Label.CARD, Label.ENDING)
_OF_A_CUSTOMER = re.compile(
    r"\b(?:customers?(?! (?:care|serv|supp))|clients?|some(?:one|body)|another|mrs?|ms|miss"
    r"|her|him|she|neighbou?rs?|[a-z]+'s (?:phone|number|address|mobile|e-?mail)"
    r"|kund(?:e|in|en|innen)|jemand|ander\w*|herrn?|frau|familie|nachbar\w*)\b"
)
_OF_THE_READER = re.compile(r"\b(?:yours?|ihre?[mnrs]?|deine?[mnrs]?)\b")
_OF_A_SECRET = re.compile(r"(?:voucher|gift card|gutschein) ?-?(?:code|number|nummer)|\bpin\b")
_VOUCHER = re.compile(r"(?:-(?=[0-9]{0,3}[a-z])[a-z0-9]{4}){2}\b")
_SHORT_CODE = re.compile(r"[a-z]{2,4}-[0-9]{4,5}")
_GOES_TO = re.compile(r"\b(?:to|for|from|an|fur|von|nach|c/o):?(?: [\w&'.-]+){0,4},? ?\(?$")
_OF_THE_WRITER = re.compile(
    r"\b(?:my|me|mine|our|us|we|we'\w+|i'm|i am|liv(?:e|es|ing)|moved?|moving|stay\w*|mum|mom|dad"
    r"|mein\w*|mi(?:r|ch)|unser\w*|uns|wir|wohn[et]\w*|\w*zieh\w*|\w*zogen|mama|papa|oma|opa)\b"
)


class Whole(NamedTuple):
    detail: Detail
    """The first part that can be someone's, but reaching to the end of them all."""
    parts: list[Detail]


def wholes(found: Iterable[Detail]) -> list[Whole]:
    """Each number or postal address with its parts, such as the postcode, to be judged as one."""
    groups: list[Whole] = []
    others = (each for each in found if each.kind is not Kind.PASSAGE)
    for each in sorted(others, key=lambda each: (each.start, -each.end)):
        if not (groups and _belongs_to(groups[-1].detail, each)):
            groups.append(Whole(each, [each]))
            continue
        whole, parts = groups[-1]
        first = each if each.is_personal and not whole.is_personal else whole
        parts.append(each)
        groups[-1] = Whole(first._replace(end=max(whole.end, each.end)), parts)
    return groups


def _belongs_to(whole: Detail, part: Detail) -> bool:
    is_its_postcode = whole.key.startswith(Prefix.STREET) and part.key.startswith(Prefix.POSTCODE)
    return part.start < whole.end + (_LONGEST_TOWN if is_its_postcode else 0)


def doubtful_role(plain: Plain, detail: Detail, names: Set[str], *, by_us: bool) -> Role | None:
    """For a mail that was read, unless the detail is its correspondent's, who has these `names`."""
    text, left = plain.lower, _clause_before(plain.lower, detail)
    if not _may_be_mentioned(text, detail) or not names.isdisjoint(_WORD.findall(left)):
        return None
    if _is_said_to_be_hers(text, detail, left, by_us):
        return None
    if detail.kind is Kind.REFERENCE:
        may_be_hers = _has_a_records_label(text, detail) or (by_us and _OF_THE_READER.search(left))
    else:
        may_be_hers = is_of_her_home(left[-48:]) or (by_us and speaks_of_her(left[-64:]))
    odds = score(plain, detail, names, by_us=by_us) - (_MAY_BE_HERS if may_be_hers else 0)
    if detail.kind is Kind.ACCOUNT:  # both texts must give it as the company's
        return Role.MENTIONED if odds > _SOUNDS_PUBLIC else None
    if odds > _SOUNDS_PUBLIC and (by_us or detail.kind is Kind.REFERENCE):
        return Role.DESCRIBED
    return Role.MENTIONED if odds > _LEAVES_IT_OPEN else None


def may_be_a_case_number(plain: Plain, detail: Detail, names: Set[str], *, by_us: bool) -> bool:
    """For a short code with no label, such as QU-7736, which by its form could be a model's."""
    text = plain.lower
    if detail.is_personal or not _SHORT_CODE.fullmatch(text, detail.start, detail.end):
        return False
    is_a_things = called(text, detail) in (Label.ARTICLE, Label.PUBLIC)
    return not is_a_things and score(plain, detail, names, by_us=by_us) < _SOUNDS_PUBLIC


def is_given_as_a_things(plain: Plain, detail: Detail, role: Role) -> bool:
    """For a reply. `role` is the strongest that the detail has in what was read."""
    text, left = plain.lower, _clause_before(plain.lower, detail)
    if not _may_be_mentioned(text, detail) or _OF_A_CUSTOMER.search(left):
        return False
    if detail.kind is Kind.ACCOUNT and _is_called_hers(text, detail):
        return False
    is_an_article = called(text, detail) is Label.ARTICLE or is_a_public_number(plain, detail)
    if detail.kind is Kind.REFERENCE and is_an_article:
        return True
    is_enough_if_open = role is Role.DESCRIBED and not _is_called_hers(text, detail)
    least = _LEAVES_IT_OPEN if is_enough_if_open else _SOUNDS_PUBLIC
    return score(plain, detail, frozenset(), by_us=True) > least


def _may_be_mentioned(text: str, detail: Detail) -> bool:
    """One that stands alone, or among words such as "here it is", gives nothing to judge by."""
    if detail.kind is Kind.REFERENCE:
        number = text[detail.start : detail.end].partition(" x")[0]  # without a phone's extension
        may_be = len(digits_of(number)) <= _MOST_DIGITS
    else:
        may_be = detail.kind is not Kind.CARD
    earlier = _PARAGRAPH_END.split(before(text, detail.start, 80))[-1]
    later = _CLAUSE_END.split(text[detail.end : detail.end + 60])[0]
    words = map(without_umlauts, _WORD.findall(f"{earlier} {later}"))
    return may_be and not _NAMES_NOTHING.issuperset(words)


def _is_said_to_be_hers(text: str, detail: Detail, left: str, by_us: bool) -> bool:
    """For a mail that was read. No score overrules this."""
    if detail.kind is Kind.REFERENCE:
        is_a_voucher = _VOUCHER.search(text, detail.start, detail.end)
        is_a_secret = opens_a_lock(text, detail.start) or _OF_A_SECRET.search(left[-24:])
        return bool(is_a_voucher or is_a_secret)
    is_mobile = is_a_mobile(text, detail)
    if len(_WORD.findall(left)) < (2 if by_us and not is_mobile else 3):
        return True  # as in a signature, or in a form's field
    if by_us:
        return _is_called_hers(text, detail)
    said = _OF_THE_WRITER.search(left[-64:]) or _GOES_TO.search(left)
    return bool(said) or is_mobile or detail.kind in (Kind.EMAIL, Kind.ACCOUNT)


def _is_called_hers(text: str, detail: Detail) -> bool:
    """In our own words, such as "your number is _"."""
    right = _CLAUSE_END.split(text[detail.end : detail.end + 24])[0]
    left = _clause_before(text, detail)[-64:]
    if detail.kind is Kind.ACCOUNT and (is_of_money_back(left) or speaks_of_her(left, right)):
        return True
    return names_her_details(f"{left}_{right}") or left.endswith((" her on ", " him on "))


def _clause_before(text: str, detail: Detail) -> str:
    return _CLAUSE_END.split(before(text, detail.start, 120))[-1]


def _has_a_records_label(text: str, detail: Detail) -> bool:
    """Whether it is called an order's or an account's."""
    label, is_direct = label_before(text, detail.start)
    if not is_direct and len(digits_of(text[detail.start : detail.end])) <= _FEW_DIGITS:
        label = None
    is_called = called(text, detail) in _OF_A_RECORD and text[detail.start] != "#"
    return is_called or label in _OF_A_RECORD
