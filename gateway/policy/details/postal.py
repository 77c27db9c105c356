"""Postal addresses. Each is known by its street and house number, or by a postcode with letters."""

import re
from collections.abc import Iterator

from gateway.policy.details.postcodes import LETTERED_POSTCODE, rest_of_address
from gateway.policy.details.streets import HOUSE, named_after, named_before
from gateway.policy.details.text import Span, before, matches
from gateway.policy.details.values import Detail, Kind, Prefix

_BOX = re.compile(r"(?:p\.? ?o\.? ?box|postfach) ?([0-9](?: ?[0-9]){1,6})\b")
_GLUED_ENDINGS = ("str", "strasse", "weg", "gasse", "platz", "allee")


def postal_addresses(text: str, cased: str) -> tuple[list[Detail], list[Span]]:
    """The details, and the spans whose digits belong to an address and so are no other number."""
    details: list[Detail] = []
    taken: list[Span] = []
    for street in _streets(text, cased):
        if not street.is_personal:
            details.append(street)
            continue
        end, postcode, *_ = rest_of_address(cased, street.end)
        details.append(street._replace(end=end))
        taken.append((street.start, end))
        if postcode:
            key = Prefix.POSTCODE + postcode
            details.append(Detail(key, Kind.POSTAL, street.end, end, False, False))
    ends = {end for _, end in taken}
    for match in matches(LETTERED_POSTCODE, text):
        key = Prefix.POSTCODE + match[0].replace(" ", "").replace("-", "")
        # Alone and without its space, it could as well be a model's name.
        is_sure = " " in match[0] or match.end() in ends
        details.append(Detail(key, Kind.POSTAL, *match.span(), is_sure))
    return details, taken


def _streets(text: str, cased: str) -> Iterator[Detail]:
    for box in matches(_BOX, text):
        yield Detail(f"{Prefix.STREET}box {box[1].replace(' ', '')}", Kind.POSTAL, *box.span())
    for house in matches(HOUSE, text):
        lead = before(text, house.start(), 7)
        if not lead[-1:].isalpha() or lead.endswith(_GLUED_ENDINGS):
            if not lead.rstrip()[-1:].isdigit():  # or it is a group of a longer number
                yield from named_before(text, cased, house)
            yield from named_after(text, cased, house)
