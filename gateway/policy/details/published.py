"""Numbers that a business publishes, and that are nobody's secret in any mail."""

import re

from gateway.policy.details.labels import Label, label_before, label_of
from gateway.policy.details.runs import digits_of
from gateway.policy.details.text import before
from gateway.policy.details.values import Detail, Kind, Prefix

_SERVICE_NUMBER = re.compile(
    r"\(?(?:0800|0808|0180[1-7]?)(?:[ )/-]{0,3}[0-9]){6,7}\b"
    r"|0(?:30[03]|33[03]|34[34]|370|84[345]|870) [0-9]{3} ?[0-9]{4}\b"
    r"|(?:\+?1[ .-]?)?\(?8(?:00|33|44|55|66|77|88)[ ).-]{1,2}[0-9]{3}[ .-][0-9]{4}\b"
)
_NUMBER = r"(?:number|no|nr|nummer|code|id|id-?nr|identifier|identifikationsnummer)"
_OF_WHAT_IS_PUBLIC = re.compile(
    r"(?:\(code|\b(?:vat|ust|uid|umsatzsteuer|hr[ab]|fn|eori|weee|fca|abta|atol|creditor|gla?e?ubiger"
    r"|handelsregister|bug|known issue|outage|recall|pack|kit)"
    rf"[ .-]{{0,2}}(?:reg\w*\.? ?)?{_NUMBER}?"
    r"|\b(?:company|charity|service user|course|module|tour|route|batch|tariff|fee"
    r"|kurs|modul|chargen)"
    rf"[ -]?(?:reg\w*\.? )?{_NUMBER})(?: is| ist| lautet)?[ .:#-]{{0,3}}$"
)
_PUBLIC_BY_ITS_FORM = re.compile(r"[a-z]{2} ?[0-9]{2} ?zzz|(?:hr[ab]|kb|cve|bug|rfc)[ -]?[0-9]")
_PRICE_FOLLOWS = re.compile(
    r"\)?(?: is| at| for| fur| zu| kostet| costs)?[ ,:|-]{1,40}"
    r"(?:(?:[£$€]|eur|chf) ?[0-9]|[0-9.]{1,7},[0-9]{2} ?(?:€|eur|chf))"
)
_LETTERS = re.compile(r"[a-z]+")


def is_a_public_number(text: str, detail: Detail) -> bool:
    """Whether it names a business, or something that all its customers share, in anyone's words."""
    if not detail.key.startswith(Prefix.NUMBER):
        return False
    if detail.kind is Kind.REFERENCE and _is_an_item(text, detail):
        return True
    return bool(
        _PUBLIC_BY_ITS_FORM.match(text, detail.start)
        or _OF_WHAT_IS_PUBLIC.search(before(text, detail.start, 48))
    )


def _is_an_item(text: str, detail: Detail) -> bool:
    """A short number with a price after it is a catalogue's, unless it is called an order's."""
    number = text[detail.start : detail.end]
    if len(digits_of(number)) > 6 or not _PRICE_FOLLOWS.match(text, detail.end):
        return False
    labels = label_before(text, detail.start).label, *map(label_of, _LETTERS.findall(number))
    return "#" not in number and all(label in (None, Label.NUMBER) for label in labels)


def end_of_service_number(text: str, position: int) -> int | None:
    """Only a business has a phone number that is free or of no place, and it publishes that."""
    number = _SERVICE_NUMBER.match(text, position)
    return number.end() if number else None
