"""Where a text holds a street with its number, or a postcode with its town."""

import re
from collections.abc import Iterator
from typing import Literal

_NAME = r"[A-ZÄÖÜ][\w'’-]{1,30}+"
_HOUSE = r"[1-9]\d{0,3}(?: ?[a-z](?![\w.])|[a-z]\b)?(?:[-/]\d{1,3}){0,2}(?![\w%]|[.,:]\d)"
_ENGLISH_ENDS = (
    "Street|Road|Avenue|Lane|Drive|Close|Crescent|Way|Place|Court|Terrace|Gardens|Grove|Square|Hill"
    "|Row|Walk|Mews|Parade|Boulevard|Circle|Parkway|Highway|Quay|Wharf|St|Rd|Ave|Ln|Dr|Blvd|Ct|Cres"
)
_GERMAN_ENDS = r"stra(?:ß|ss)e|str\.?|weg|gasse|platz|allee|damm|ufer|chaussee|steig|pfad"
# These are no part of a street's name, though they may stand before it with a capital.
_NO_NAME = r"(?!(?:Die|Der|Das|In|An|Nach|Adresse|Anschrift|Bitte|Herrn?|Frau)\b)"
_STREETS = re.compile(
    rf"(?<![\w.,#-])[1-9]\d{{0,4}}[A-Za-z]?(?:[-/]\d{{1,4}})?,? "
    rf"(?:(?:(?:[NESW]{{1,2}}\.?|St\.?|{_NAME}|\d{{1,3}}(?:st|nd|rd|th)) ){{1,3}}"
    rf"(?:{_ENGLISH_ENDS}|{_ENGLISH_ENDS.upper()})"
    r"|(?!(?:days?|miles?|minutes?|mins?|the|on|in|of|for|to|and|off|new) )[a-z]{3,20} "
    r"(?:street|road|avenue|lane|crescent|terrace|rd|ave)"
    rf"|(?i:rue|avenue|boulevard) (?:(?:de la|des|de|du) )?{_NAME}(?: {_NAME})?)\b"
    rf"|\b(?:P\.? ?O\.? Box|Postfach) \d{{1,6}}(?: \d\d){{0,2}}\b"
    rf"|(?<![\w-])(?:[^\W\d_][\w-]{{1,40}}(?i:{_GERMAN_ENDS}|straat|laan)"
    rf"|(?:(?:Am|Im|Zum|Zur|An der|Auf de[rm]) [A-ZÄÖÜ]\w{{1,30}}en"
    rf"|{_NO_NAME}[A-ZÄÖÜ]\w{{1,30}}er?) (?=[A-Z])(?i:{_GERMAN_ENDS}|ring|markt)) ?{_HOUSE}"
    r"(?! ?(?:€|EUR|Euro|km|m\b|Uhr|Tage|Stück))"
    # Any other name is a street's only if a postcode and a town follow.
    rf"|\b(?:(?:Am|Im|Zum|Zur|An der|Auf de[rm]|In de[rn]|Via) )?{_NO_NAME}{_NAME} {_HOUSE}"
    r"(?=(?:, ?| ?\n[> ]{0,4})(?:[A-Z]{1,2}-)?\d{4,5} [A-ZÄÖÜ][a-zäöü])"
)
_TOWN = rf"(?:(?:Bad|St\.|Sankt) )?{_NAME}(?: (?:am|an der|im) {_NAME})?"
_BRITISH = r"[A-Z]{1,2}\d[A-Z\d]? \d[ABD-HJLNP-UW-Z]{2}"
_LETTERED = rf"(?:{_BRITISH}|[A-Z]\d[A-Z] \d[A-Z]\d)\b"
_GAP = r"(?:,? | ?,?\n[> ]{0,4})"
_TOWN_AFTER_A_STREET = re.compile(
    rf"(?:\.?{_GAP}(?:Apt|Flat|Suite|Unit|Top|#)\.? ?\w{{1,5}})?\.?{_GAP}(?:in )?"
    rf"(?P<town>(?:[A-Z]{{1,2}}-)?\d{{4,5}} (?:[A-Z]{{2}} )?{_TOWN}"
    rf"|(?:{_NAME}{_GAP}){{0,4}}?(?:(?i:{_LETTERED})|[A-Z]{{2,3}} \d{{4,5}}(?:-\d{{4}})?\b))"
)
_POSTCODE_ALONE = re.compile(rf"(?<![\w-]){_LETTERED}")


def postal_parts(text: str) -> Iterator[tuple[int, int, Literal["street", "town"]]]:
    """They may overlap, and are in no order."""
    for street in _STREETS.finditer(text):
        yield *street.span(), "street"
        if town := _TOWN_AFTER_A_STREET.match(text, street.end()):
            yield *town.span("town"), "town"
    for postcode in _POSTCODE_ALONE.finditer(text):
        yield *postcode.span(), "town"
