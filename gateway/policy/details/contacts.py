"""Telling a number or an address that our mail offers to a customer from one that is hers.

"Our workshop is on 0113 496 0277" and "we will call you on 0113 496 0277" differ only in their
words. A detail that is offered protects nothing in that mail. It does not become the company's, so
it stays protected if someone else has written it.
"""

import re

from gateway.policy.details.text import before
from gateway.policy.details.values import Detail, Kind

# A colon holds a sentence open, so that an address below it is still part of it.
_SENTENCE_END = re.compile(r"(?:[!?;]|(?<=[a-z]{4}|..[0-9]{2})(?<!\bgmbh)\.)\s|(?<!:)\n[ >]{0,8}\n")
_REACH = 160

# In the sentence that these patterns read, an underscore stands for the detail.
_SURELY_OURS = re.compile(
    r"\b(?:(?:call|ring|phone|reach|contact|e?mail) (?:us|me directly)(?: on| at)?|sie uns unter"
    r"|(?:my|our) direct (?:line|dial)(?: is)?|(?:meine|unsere) durchwahl(?: ist| lautet)?"
    r"|(?:our (?:vat|company|tax|creditor)|unsere? (?:ust|steuer|glaub))[^_,0-9]{0,24}):? _"
)
_THEIRS = re.compile(
    r"\b(?:(?:call|ring|text|phone|reach|contact|e?mail|write to|visit|send)\w* (?:you|her|him)\b"
    r"|(?:we|i|will|'ll|going to) (?:\w+ )?(?:call|ring|rang|text|phone|write|e?mail)"
    r"|(?:we|i)(?:'ll|'ve| will| have| can| shall| should)? (?:sen[dt]|post|ship|deliver|collect)"
    r"|your (?:\w+ ){0,2}(?:number|mobile|phone|address|e-?mail|account|iban|home|details)"
    r"|(?:my|her|his|me|she|mein\w*|mich|mir|ihn|kundin|kunde|customer's|the customer)\b"
    r"|on file|records|updated|changed|noted|tried|went to|we have for|we hold|you gave"
    r"|hinterlegt|gespeichert|notiert|vermerkt|gea?e?ndert|versucht|zu ihnen|bei ihnen|zu dir"
    r"|(?:ihre?[mnr]?|deine?[mnr]?) (?:\w+ )?\w*(?:nummer|adresse|anschrift|konto|iban|handy)"
    r"|(?:wir|ich) (?:\w+ )?(?:rufen?|erreichen?|melden?|schicken?|senden?|liefern)\b"
    r"|(?:rufen?|erreichen?|melden?|schicken?|senden?|liefern) (?:wir|ich)"
    r"|ruft|meldet sich|ru?e?ckruf|liefer(?:adresse|anschrift))"
)
_TO_CONTACT = re.compile(
    r"\b(?:our|us|unser\w*|uns|please|bitte|you can|you may|ko?e?nnen sie|kannst du|call|ring|fax"
    r"|contact|reach|reached|dial|phone the|write to|directly|direkt|erreich\w+|wenden|wende|hilft"
    r"|(?:rufen|wa?e?hlen|vereinbaren|buchen|erhalten) sie|(?:is|are) (?:on|at)|their|\w*line"
    r"|\w*dienst|\w*service|support|desk|team|office|emergency|out.of.hours|notruf|notfall\w*)\b"
)
_PLACE = (
    r"\w*(?:shop|store|branch|office|cent(?:re|er)|warehouse|depot|showroom|department|clinic"
    r"|surgery|practice|partner|hotel|lager|filiale|laden|buro|niederlassung|werkstatt|stelle"
    r"|zentrum|zentrale|abteilung|praxis|geschaft)"
)
_TO_VISIT = re.compile(
    rf"\b(?:(?:our|unser\w*) (?:[\w-]+ ){{0,2}}(?:{_PLACE}|address|\w*adresse|\w*anschrift)"
    rf"|{_PLACE} (?:is|ist|liegt|befindet)"
    r"|(?:please|you can|you may|just|simply|or) (?:\w+ )?"
    r"(?:send|return|post|mail|bring|drop|visit|collect|pick|come|take|write)"
    r"|^(?:send|return|post|mail|bring|drop|visit|write)|(?:return|bring|drop) (?:it|them)"
    r"|(?:should|must|can) be (?:sent|returned|posted|mailed|collected)|(?:visit|find|to) us"
    r"|(?:senden|schicken|richten|bringen|besuchen|kommen|finden|geben) sie|bitte an|an uns|bei uns"
    r"|schriftlich|abholen|abgeben|filiale|returns|retouren|ru?e?cksende\w*|we are at|we're at)\b"
)
_TO_PAY = re.compile(
    r"\b(?:(?:our|unser\w*) (?:\w+ )?\w*(?:account|bank|iban|konto|verbindung)|pay(?:able)? to"
    r"|please (?:pay|transfer)|you can pay|payments? (?:can|should)|u?e?berweisen sie|zahlen sie"
    r"|bitte (?:\w+ ){0,6}u?e?berweisen)"
)
_OFFERS = {
    Kind.PHONE: _TO_CONTACT,
    Kind.EMAIL: _TO_CONTACT,
    Kind.POSTAL: _TO_VISIT,
    Kind.ACCOUNT: _TO_PAY,
}
_YOUR_PLACE = re.compile(
    r"\b(?:your|ihre[mnr]?|eure[mnr]?) (?:\w+ )?\w*(?:hotline|helpline|shop|store|branch|showroom"
    r"|filiale|laden|kundenservice|kundendienst)\b[^.!?\n]{0,16}$"
)
_FREE_NUMBER = re.compile(
    r"\(?(?:0800|0808)(?:[ )/-]{0,3}[0-9]){6,7}\b"
    r"|(?:\+?1[ .-]?)?\(?8(?:00|33|44|55|66|77|88)[ ).-]{1,2}[0-9]{3}[ .-][0-9]{4}\b"
)


def is_offered(text: str, detail: Detail) -> bool:
    """For a detail in our own words, also where a customer quotes them."""
    left = _SENTENCE_END.split(before(text, detail.start, _REACH))[-1]
    end = _SENTENCE_END.search(text, detail.end, detail.end + _REACH // 4)
    right = text[detail.end : end.start() if end else detail.end + _REACH // 4].partition("\n")[0]
    sentence = " ".join(f"{left} _ {right}".replace(">", " ").split())
    if _SURELY_OURS.search(sentence):
        return True
    offer = _OFFERS.get(detail.kind)
    return bool(offer and offer.search(sentence)) and not _THEIRS.search(sentence)


def is_said_to_be_ours(text: str, detail: Detail) -> bool:
    """For a detail in a customer's words, such as "your shop at 12 Elm Street"."""
    is_contact = detail.kind in (Kind.PHONE, Kind.POSTAL)
    return is_contact and bool(_YOUR_PLACE.search(before(text, detail.start, 60)))


def end_of_free_number(text: str, position: int) -> int | None:
    """Only a business has a phone number that is free to call, and it publishes that."""
    number = _FREE_NUMBER.match(text, position)
    return number.end() if number else None
