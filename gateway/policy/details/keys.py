"""The keys of a text: those to store when it is read, and those to look up when it is sent.

Both sides read a text in the same way. A detail that is stored as someone's is a leak whatever
words a reply puts around it. Only for one that is stored as doubtful do the reply's words count.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import takewhile

from gateway.policy.details.authorship import Parts
from gateway.policy.details.brand import Brand
from gateway.policy.details.contacts import (
    follows_the_company,
    goes_on_from,
    is_a_mobile,
    is_offered,
    is_said_to_be_ours,
)
from gateway.policy.details.documents import Document
from gateway.policy.details.emails import email_addresses, links, writer_key
from gateway.policy.details.labels import Label
from gateway.policy.details.mentions import (
    doubtful_role,
    is_given_as_a_things,
    may_be_a_case_number,
    wholes,
)
from gateway.policy.details.numbers import numbers
from gateway.policy.details.passages import (
    describes_a_thing,
    is_mostly_a_name,
    passages,
    without_names,
)
from gateway.policy.details.postal import postal_addresses
from gateway.policy.details.published import called, end_of_service_number, is_a_public_number
from gateway.policy.details.text import Plain, Span, before, blanked
from gateway.policy.details.values import Detail, Found, Kind, Prefix, Role

_BARE_ADDRESS = re.compile(r"[^\s@]{1,64}@[^\s@]{1,255}")
_CONTACTS = (Kind.EMAIL, Kind.POSTAL, Kind.PHONE)
_STRONGEST_FIRST = (Role.OURS, Role.WROTE, Role.WAS_SENT, Role.MENTIONED, Role.DESCRIBED, Role.SAW)
_SURELY_UNIQUE = 8
"""A shorter number in a link, or in what a snippet cut off, matches another only by chance."""


def remembered(
    texts: Sequence[str],
    *,
    is_ours: bool,
    writer: str | None = None,
    is_signed: bool = True,
    mailbox: str = "",
) -> dict[str, Role]:
    """The keys to store for all the strings of one item that was served to an agent.

    `writer` is the address of the correspondent who wrote it, or to whom we did. Without it, the
    first string that is an email address is taken for that. `is_signed` is false for an attachment,
    which may well end in someone else's signature, or be a document that a business issued.
    `mailbox` is the company's address, whose domain gives its name.
    """
    if writer is None:
        writer = next((text for text in texts if _BARE_ADDRESS.fullmatch(text)), "")
    roles: dict[str, Role] = {}
    names = name_words(writer)
    # For each reference number, what the words before it call it anywhere in this item.
    labels: dict[str, set[Label | None]] = defaultdict(set)
    for plain in map(Plain, texts):
        brand = Brand(plain, mailbox, writer)
        parts = Parts(plain, is_ours=is_ours, is_signed=is_signed, brand=brand)
        document = None if is_signed else Document(plain, writer, brand)
        found = dict(_roles(plain, parts, brand, document, is_ours))
        found |= _doubtful_roles(plain, found, parts, names, is_ours)
        for detail, role in found.items():
            roles[detail.key] = min(role, roles.get(detail.key, role), key=_STRONGEST_FIRST.index)
            if detail.kind is Kind.REFERENCE:
                labels[detail.key].add(called(plain.lower, detail))
    for key, its_labels in labels.items():
        if its_labels - {None} in ({Label.ARTICLE}, {Label.PUBLIC}):
            roles[key] = Role.SAW
    for address in email_addresses(Plain(writer).lower):
        if not is_ours:
            roles[writer_key(address.key)] = Role.WROTE
        # A business that is our customer keeps its own mailboxes, whatever they are called.
        domain = address.key.rpartition("@")[2]
        for key, role in roles.items():
            if role is Role.SAW and key.endswith(f"@{domain}"):
                roles[key] = Role.WAS_SENT if is_ours else Role.WROTE
    return roles


def name_words(address: str) -> set[str]:
    return set(re.findall("[a-z]{3,}", Plain(address.partition("@")[0]).lower))


def found_in(text: str) -> list[Found]:
    """The keys to look up for one string of a change."""
    plain = Plain(text)
    found = [
        Found(key, kind, *plain.original(start, end))
        for key, kind, start, end, _, is_sought in details(plain)
        if is_sought
    ]
    emails = takewhile(lambda each: each.kind is Kind.EMAIL, found)  # they come first
    return found + [each._replace(key=writer_key(each.key)) for each in emails]


def given_as_a_things(text: str, roles: Mapping[str, Role]) -> list[Span]:
    """Where a change gives a detail that has one of these keys as a thing's or a business's."""
    plain, spans = Plain(text), []
    for whole, parts in wholes(details(plain)):
        # MENTIONED asks more of the reply than DESCRIBED does, and is the higher number.
        its_roles = [roles[each.key] for each in parts if each.key in roles]
        if its_roles and is_given_as_a_things(plain, whole, max(its_roles)):
            spans.append(plain.original(parts[0].start, whole.end))
    return spans


def details(plain: Plain, *, sampled: bool = True) -> Iterator[Detail]:
    addresses = list(email_addresses(plain.lower))
    yield from addresses
    text = blanked(plain.lower, ((each.start, each.end) for each in addresses))
    spans = links(text)
    for start, end in spans:
        # A link is the same for everyone, but it can carry a number that is known to be someone's.
        for each in numbers(text[start:end].replace("/", "\t"), plain.cased[start:end]):
            if each.end - each.start >= _SURELY_UNIQUE or each.is_personal:
                yield each._replace(
                    start=start + each.start, end=start + each.end, is_personal=False
                )
    text = blanked(text, spans)
    yield from passages(text, sampled=sampled)
    streets, spans = postal_addresses(text, plain.cased)
    yield from streets
    yield from numbers(blanked(text, spans), plain.cased)


def _doubtful_roles(
    plain: Plain, roles: Mapping[Detail, Role], parts: Parts, names: Set[str], is_ours: bool
) -> dict[Detail, Role]:
    """For the details that are neither surely the correspondent's nor surely no one's."""
    doubtful: dict[Detail, Role] = {}
    for whole, its_parts in wholes(roles):
        owned = [each for each in its_parts if roles[each] in (Role.WROTE, Role.WAS_SENT)]
        by_us = is_ours != parts.is_quoted(whole.start, whole.end)
        if not owned:
            is_seen = roles[its_parts[0]] is Role.SAW
            if is_seen and may_be_a_case_number(plain, whole, names, by_us=by_us):
                doubtful[its_parts[0]] = Role.MENTIONED
        elif whole.kind not in (Kind.ACCOUNT, Kind.CARD) and parts.is_in_last_block(whole.start):
            doubtful |= dict.fromkeys(owned, Role.DESCRIBED)
        elif (role := doubtful_role(plain, whole, names, by_us=by_us)) is not None:
            doubtful |= dict.fromkeys(owned, role)
    return doubtful


def _roles(
    plain: Plain, parts: Parts, brand: Brand, document: Document | None, is_ours: bool
) -> Iterator[tuple[Detail, Role]]:
    nameless = without_names(plain)
    cut = len(plain.lower.rstrip(". ")) if plain.is_cut_short else None
    # A number's parts follow it, and are public if it is. So is the postcode that ends an address.
    public = range(0)
    public_ends = set()
    contact_ends: set[int] = set()
    for detail in details(plain):
        is_the_issuers = document and document.is_the_issuers(detail)
        role = Role.SAW if is_the_issuers else _role(plain, detail, parts, brand, is_ours)
        if role is Role.WAS_SENT and goes_on_from(plain, detail, contact_ends):
            role = Role.SAW
        if role is Role.SAW and detail.is_personal and detail.kind in _CONTACTS:
            contact_ends.add(detail.end)
        if detail.kind is Kind.PASSAGE:
            if role is Role.WROTE and (
                is_mostly_a_name(nameless, detail) or describes_a_thing(plain, detail)
            ):
                role = Role.SAW
        elif detail.end in public_ends or (detail.start in public and detail.end in public):
            role = Role.SAW
        elif end := end_of_service_number(plain.lower, detail.start):
            public = range(detail.start, end + 1)
            role = Role.SAW if detail.end <= end else role
        elif role is Role.SAW and detail.is_personal:
            public = range(detail.start, detail.end + 1)
            if detail.key.startswith(Prefix.STREET):
                public_ends.add(detail.end)
        is_cut_short = detail.end == cut and detail.end - detail.start < _SURELY_UNIQUE
        yield detail, Role.SAW if is_cut_short else role


def _role(plain: Plain, detail: Detail, parts: Parts, brand: Brand, is_ours: bool) -> Role:
    span = detail.start, detail.end
    if parts.is_signature(*span) and detail.kind is not Kind.CARD:
        # A link there, to track a parcel or to unsubscribe, can carry the reader's own number.
        word = before(plain.lower, detail.start, 200).rpartition("\n")[2].rpartition(" ")[2]
        return Role.SAW if "/" in word and not detail.is_personal else Role.OURS
    if not detail.is_personal or parts.may_be_signature(detail.start):
        return Role.SAW
    is_quoted = parts.is_quoted(*span)
    if detail.kind is Kind.PASSAGE:
        is_public = is_quoted or parts.is_cited(*span)
    else:
        # What our mail quotes is a customer's, and what a customer quotes is ours.
        are_our_words = is_ours != is_quoted
        is_her_mobile = not are_our_words and is_a_mobile(plain.lower, detail)
        is_public = not is_her_mobile and (
            is_a_public_number(plain, detail)
            or (are_our_words and is_offered(plain, detail, brand))
            or (not are_our_words and is_said_to_be_ours(plain, detail))
            or follows_the_company(plain, detail, brand)
        )
    if is_public:
        return Role.SAW
    return Role.WAS_SENT if is_ours or is_quoted else Role.WROTE
