"""The keys of a text: those to store when it is read, and those to look up when it is sent.

Both sides read a text in the same way. Whether a number is someone's is settled when it is stored,
so a reply gives it away with whatever words around it.
"""

from collections.abc import Iterator, Sequence

from gateway.policy.details.authorship import Parts
from gateway.policy.details.emails import email_addresses, links, writer_key
from gateway.policy.details.numbers import numbers
from gateway.policy.details.passages import passages
from gateway.policy.details.postal import postal_addresses
from gateway.policy.details.text import Plain, blanked
from gateway.policy.details.values import Detail, Found, Kind, Role

_SHORTEST_IN_A_LINK = 8
"""A shorter number in a link, or in what a snippet cut off, matches another only by chance."""


def remembered(
    texts: Sequence[str], *, is_ours: bool, writer: str | None = None, is_signed: bool = True
) -> dict[str, Role]:
    """The keys to store for all the strings of one item that was served to an agent.

    `writer` is the address of the correspondent who wrote it. Without it, the first string that is
    an email address is taken for that. `is_signed` is false for an attachment of our mail, which
    may well end in someone else's signature.
    """
    roles: dict[str, Role] = {}
    for text in texts:
        plain = Plain(text)
        parts = Parts(plain.lower, is_ours=is_ours and is_signed)
        cut = len(plain.lower.rstrip(". ")) if text.endswith("…") else None
        for detail in details(plain):
            role = _role(detail, parts, is_ours)
            if detail.end == cut and detail.end - detail.start < _SHORTEST_IN_A_LINK:
                role = Role.SAW
            roles[detail.key] = min(role, roles.get(detail.key, role))
            if (
                writer is None
                and detail.kind is Kind.EMAIL
                and detail.end - detail.start == len(text)
            ):
                writer = text
    if writer and not is_ours:
        roles |= {writer_key(each.key): Role.WROTE for each in email_addresses(Plain(writer).lower)}
    return roles


def found_in(text: str) -> list[Found]:
    """The keys to look up for one string of a change."""
    plain = Plain(text)
    found = []
    for key, kind, start, end, _ in details(plain):
        found.append(Found(key, kind, *plain.original(start, end)))
        if kind is Kind.EMAIL:
            found.append(found[-1]._replace(key=writer_key(key)))
    return found


def details(plain: Plain, *, sampled: bool = True) -> Iterator[Detail]:
    addresses = list(email_addresses(plain.lower))
    yield from addresses
    text = blanked(plain.lower, ((each.start, each.end) for each in addresses))
    spans = links(text)
    for start, end in spans:
        # A link is the same for everyone, but it can carry a number that is known to be someone's.
        for each in numbers(text[start:end].replace("/", "\t"), plain.cased[start:end]):
            if each.end - each.start >= _SHORTEST_IN_A_LINK or each.is_personal:
                yield Detail(each.key, each.kind, start + each.start, start + each.end, False)
    text = blanked(text, spans)
    yield from passages(blanked(plain.lower, spans), sampled=sampled)
    streets, spans = postal_addresses(text, plain.cased)
    yield from streets
    yield from numbers(blanked(text, spans), plain.cased)


def _role(detail: Detail, parts: Parts, is_ours: bool) -> Role:
    span = detail.start, detail.end
    if not detail.is_personal:
        return Role.SAW
    if parts.is_signature(*span) and detail.kind is not Kind.CARD:
        return Role.OURS
    if detail.kind is Kind.PASSAGE and (parts.is_quoted(*span) or parts.is_cited(*span)):
        return Role.SAW
    return Role.WAS_SENT if is_ours or parts.is_quoted(*span) else Role.WROTE
