"""What follows the street in an address: the flat, the town and the postcode."""

import re
from typing import NamedTuple

from gateway.policy.details.labels import MEASURE, label_of

_BRITISH = r"[a-z]{1,2}[0-9][a-z0-9]? {0,2}[0-9][abd-hjlnp-uw-z]{2}"
_CANADIAN = r"[a-z][0-9][a-z][ -]?[0-9][a-z][0-9]"
_IRISH = r"[ac-fhknprtv-y][0-9][0-9w] ?(?=[0-9]{0,3}[a-z])[0-9ac-fhknprtv-y]{4}(?<![a-z]{4})"
LETTERED_POSTCODE = re.compile(
    rf"\b(?=[a-z][a-z]?[0-9])(?<!-)(?:{_BRITISH}|{_CANADIAN}|{_IRISH})(?![\w-])"
)

_GAP = r"(?> {0,2}[,|·•/-]? {0,2}\n?[ >]{0,8})"
_FLAT = (
    r"(?i:(?:(?:apt|apartment|suite|ste|unit|flat|floor|top|stiege|tur|whg|wohnung)\.? ?#?|#)"
    r"(?:[0-9]{1,4}[a-z]?|[a-z])\b|[0-9]{1,2}\. ?(?:og|stock|etage)(?: links| rechts)?|[ns][ew]\b)"
)
_CODE_THEN_TOWN = (
    r"(?:(?:D|A|CH|DE|AT)[- ])?(?P<first>(?!20[1-3][0-9] )[0-9]{4,5}) {1,2}"
    r"(?:St\. |Bad )?[A-Za-z][A-Za-z-]{2,30}"
)
_TOWN_THEN_CODE = (
    rf"(?:[A-Z][A-Za-z'-]{{0,30}}+\.?{_GAP}){{1,6}}?(?:(?P<last>[0-9]{{5}})(?:-[0-9]{{4}})?\b"
    rf"|(?:[0-9]{{1,2}}{_GAP})?(?i:{LETTERED_POSTCODE.pattern}))"
)
_REST = re.compile(
    rf"\.?(?P<flat>{_GAP}{_FLAT}){{0,2}}"
    rf"(?P<town>{_GAP}(?:in )?(?:{_CODE_THEN_TOWN}|{_TOWN_THEN_CODE}))?"
)
_LAST_WORD = re.compile(r"([A-Za-z]+)[^A-Za-z]*$")


class Rest(NamedTuple):
    end: int
    postcode: str | None
    """If it has only digits. Those must not be taken for an order's number."""
    is_code_first: bool = False
    """Whether a postcode and a town follow, as in Germany."""
    is_town_first: bool = False
    """Whether a town and a postcode follow, as in Britain and America."""


def rest_of_address(cased: str, position: int) -> Rest:
    rest = _REST.match(cased, position, position + 200)
    if rest and rest["town"] and not _is_another_number(rest):
        first = rest["first"]
        return Rest(rest.end(), first or rest["last"], bool(first), not first)
    return Rest(rest.end("flat") if rest and rest["flat"] else position, None)


def _is_another_number(rest: re.Match[str]) -> bool:
    if rest["first"]:
        return bool(MEASURE.match(rest["town"].lower(), rest.end("first") - rest.start("town")))
    if rest["last"] and rest.string[rest.start("last") - 1] == "-":
        return True  # A code such as K-30718 is no town with its postcode.
    word = _LAST_WORD.search(rest["town"]) if rest["last"] else None
    is_state = word and len(word[1]) == 2 and word[1].isupper()
    return bool(
        word and not is_state and (label_of(word[1].lower()) or word[1] in ("No", "Number"))
    )
