"""Whose a detail is, given who holds its keys."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate

from gateway.policy.details.emails import email_addresses, is_open_to_all, writer_key
from gateway.policy.details.keys import details, given_as_a_things
from gateway.policy.details.passages import is_a_things_name
from gateway.policy.details.text import Plain, Span
from gateway.policy.details.values import Foreign, Found, Holders, Kind, Prefix, Role

MOST_HOLDERS = 8
NO_CUSTOMER = 0
"""The holder of what names none, such as a colleague's note. It makes no detail common."""
_MANY = 3
"""So many correspondents share a form's boilerplate, or were sent the same hotline."""
_MANY_FOR_A_WRITTEN_DETAIL = 5
"""A household or an office shares an address and an order, which stay theirs."""
_DOMAIN = re.compile(r"\*?@?((?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,63})")
_ADJOINING = re.compile(r"[\W_]{0,4}")


class Company:
    """The company's own details.

    `listed` is free text: numbers, addresses, paragraphs and domains. `addresses` are the email
    addresses and domains of the mailboxes, of the colleagues and of the relays.
    """

    def __init__(self, listed: Sequence[str], addresses: Collection[str]) -> None:
        self._keys: set[str] = set()
        self._domains: set[str] = set()
        for entry in (*listed, *addresses):
            plain = Plain(entry.strip())
            if domain := _DOMAIN.fullmatch(plain.lower):
                self._domains.add(domain[1])
            self._keys.update(detail.key for detail in details(plain, sampled=False))
        own = _email_keys(addresses)
        self._domains.update(d for key in own if not is_open_to_all(d := key.rpartition("@")[2]))
        self._keys.update([writer_key(key) for key in self._keys if key.startswith(Prefix.EMAIL)])

    def has(self, key: str) -> bool:
        """A domain does not cover the writer's key, so a customer who writes from it keeps hers."""
        if key.startswith(Prefix.EMAIL) and key.rpartition("@")[2] in self._domains:
            return True
        return key in self._keys


def foreign(
    text: str,
    found: Sequence[Found],
    holders: Mapping[str, Holders],
    company: Company,
    recipients: Collection[str],
) -> list[Foreign]:
    """The spans of the text that are other correspondents', in the order of the text."""
    own = _email_keys(recipients)
    suspects: list[Foreign] = []
    harmless: list[tuple[int, int]] = []
    mentioned: list[Foreign] = []
    roles: dict[str, Role] = {}
    for key, kind, start, end in found:
        held = holders.get(key)
        if key.startswith(Prefix.WRITER):
            # It matters only where the address's domain is all that makes it the company's.
            address = Prefix.EMAIL + key.removeprefix(Prefix.WRITER)
            is_free = address in own or (address in holders and _is_free(holders[address], kind))
            if is_free or company.has(key) or not company.has(address):
                continue
        if key in own or company.has(key) or (held and _is_free(held, kind)):
            if kind is not Kind.PASSAGE:
                harmless.append((start, end))
        elif held and (person := _owner(held, kind)) is not None:
            suspects.append(Foreign(kind, start, end, person))
        elif held and (doubtful := [each for each in held.first if each[0] <= Role.MENTIONED]):
            roles[key], person = max(doubtful)
            mentioned.append(Foreign(kind, start, end, person))
    if mentioned:
        suspects += _not_within(mentioned, given_as_a_things(text, roles))
    merged = _merged(text, _widened(_outside(suspects, harmless), found)) if suspects else []
    return [
        each
        for each in merged
        if each.kind is not Kind.PASSAGE or not is_a_things_name(text, each.start, each.end)
    ]


def _not_within(suspects: list[Foreign], spans: list[Span]) -> list[Foreign]:
    """The spans are in order, and do not overlap."""

    def is_within(each: Foreign) -> bool:
        index = bisect_right(spans, each.start, key=lambda span: span[0])
        return index > 0 and each.end <= spans[index - 1][1]

    return [each for each in suspects if not is_within(each)]


def _email_keys(addresses: Iterable[str]) -> set[str]:
    return {detail.key for each in addresses for detail in email_addresses(Plain(each).lower)}


def _is_free(held: Holders, kind: Kind) -> bool:
    """Whether the recipients know it, it is the company's, or too many hold it to be anyone's."""
    if held.is_known:
        return True
    is_written = kind is not Kind.PASSAGE and any(role == Role.WROTE for role, _ in held.first)
    signed_to = {person for role, person in held.first if role == Role.OURS}
    # A stranger can have one reply to her end in someone's number. A true signature goes to others.
    may_be_written = is_written or any(role == Role.MENTIONED for role, _ in held.first)
    if len(signed_to) >= (2 if may_be_written else 1):
        return True
    people = {person for role, person in held.first if role != Role.SAW} - {NO_CUSTOMER}
    return len(people) >= (_MANY_FOR_A_WRITTEN_DETAIL if is_written else _MANY)


def _owner(held: Holders, kind: Kind) -> int | None:
    # The words of our own mail are templates, which go to one customer after another.
    owning = [Role.WROTE] if kind is Kind.PASSAGE else [Role.WROTE, Role.WAS_SENT]
    owners = [person for role, person in held.first if role in owning]
    return min(owners, key=lambda person: person == NO_CUSTOMER, default=None)


def _outside(suspects: list[Foreign], harmless: list[tuple[int, int]]) -> list[Foreign]:
    """A harmless detail clears its parts, such as a bank code. A part never clears the whole."""
    harmless.sort()
    starts = [start for start, _ in harmless]
    reach = [0, *accumulate((end for _, end in harmless), max)]

    def is_cleared(each: Foreign) -> bool:
        if each.kind is Kind.PASSAGE:
            # Two mails that give the company's address share its words, and a few around it.
            middle = (each.start + each.end) // 2
            return reach[bisect_right(starts, middle)] > middle
        return each.kind is not Kind.EMAIL and reach[bisect_right(starts, each.start)] >= each.end

    return [each for each in suspects if not is_cleared(each)]


def _widened(suspects: list[Foreign], found: Sequence[Found]) -> list[Foreign]:
    """An IBAN is marked whole, even if only the account number at its end was known."""
    starts: dict[int, int] = {}
    for _, kind, start, end in found:
        if kind is Kind.ACCOUNT:
            starts[end] = min(start, starts.get(end, start))
    return [
        each._replace(start=min(each.start, starts.get(each.end, each.start))) for each in suspects
    ]


def _merged(text: str, suspects: list[Foreign]) -> list[Foreign]:
    """A merged span has the kind of its first and longest detail. A passage gives way to any."""
    merged: list[Foreign] = []
    latest: dict[int, int] = {}
    for each in sorted(suspects, key=lambda each: (each.start, -each.end)):
        index = latest.get(each.person)
        last = None if index is None else merged[index]
        if (
            index is not None
            and last
            and (each.start <= last.end or _ADJOINING.fullmatch(text, last.end, each.start))
        ):
            kind = each.kind if last.kind is Kind.PASSAGE else last.kind
            merged[index] = last._replace(kind=kind, end=max(last.end, each.end))
        else:
            latest[each.person] = len(merged)
            merged.append(each)
    return merged
