"""Telling a number or an address that a business publishes from one that is a customer's.

"Our workshop is on 0113 496 0277" and "we will call you on 0113 496 0277" differ only in their
words. A published detail protects nothing in that mail. It does not become the company's, so
it stays protected if someone else has written it.
"""

import re

from gateway.policy.details.text import Plain, before
from gateway.policy.details.values import Detail, Kind, Prefix

# A colon holds a sentence open, so that an address below it is still part of it.
_SENTENCE_END = re.compile(r"(?:[!?;]|(?<=[a-z]{4}|..[0-9]{2})(?<!\bgmbh)\.)\s|(?<!:)\n[ >]{0,8}\n")
_REACH = 160

# In the sentence that these patterns read, an underscore stands for the detail.
_SURELY_OURS = re.compile(
    r"\b(?:(?:call|ring|phone|reach|contact|e?mail) (?:us|me directly|them(?: directly)?)"
    r"(?: on| at)?|sie (?:uns|mich) (?:\w+ )?unter|my direct (?:line|dial|number)(?: is)?"
    r"|meine durchwahl(?: ist| lautet)?|(?:our tax|unsere steuer)[^_,0-9]{0,24}):? _"
)
_BUSINESS = (
    r"(?:\w*(?:hotline|desk|service|dienst|zentrale|abteilung|behorde|werke|praxis|klinik|apotheke"
    r"|werkstatt|betrieb|techniker|monteur|versicherer|versicherung|(?:[gt]s|leit)stelle|[gstz]amt)"
    r"|line|helpline|airline|team|department|support|reception|branch|depot|council|authority"
    r"|ombudsman|agency|police|clinic|hospital|pharmacy|insurer|insurance|assurance|assistance"
    r"|carrier|courier|contractor|supplier|manufacturer|installer|engineer|technician|plumber"
    r"|electrician|locksmith|caretaker|workshop|firma|filiale|buchhaltung|sekretariat|empfang"
    r"|polizei|spedition|hersteller|hausmeister|elektriker|installateur|gutachter|notruf)"
)
# Only a name may stand between the business and its number, as in "our plumber Al Day (tel. _)".
_OF_A_BUSINESS = re.compile(
    rf"\b(?i:{_BUSINESS})s?(?:[ ,:(-]{{1,3}}[A-Z&][\w&'-]{{0,30}}+\.?){{0,4}}"
    r"(?:[ ,:(-]{1,3}(?i:tel|telefon|phone|fax|durchwahl|direct|directly|direkt|is|on|at|unter)\.?)"
    r"{0,3}[ ,:(-]{1,3}$"
)
_POSSESSIVE = re.compile(r"\b(?:[Yy]our|[Hh]er|[Hh]is|[Ii]hre?[mnr]?|[Dd]eine?[mnr]?) (?:\w+ )?$")
_HER_DETAILS = (
    r"your (?:\w+ ){0,2}(?:number|mobile|phone|address|e-?mail|account|iban|home|details)"
    r"|your (?:flat|house|property|premises)|ihrer wohnung|(?:pick|collect)\w* you\b"
    r"|(?:ihre?[mnr]?|deine?[mnr]?) (?:\w+ )?\w*(?:nummer|adresse|anschrift|konto|iban|handy|daten)"
    r"|on file|records|we have for|we hold|you gave|hinterlegt|gespeichert|notiert|vermerkt"
    r"|(?:liefer|rechnungs)(?:adresse|anschrift)|(?:delivery|billing) address|kundin|kunde\b"
)
_OF_HER_DETAILS = re.compile(rf"\b(?:{_HER_DETAILS})")
_THEIRS = re.compile(
    r"\b(?:(?:call|ring|text|phone|reach|contact|e?mail|write to|visit|send)\w* (?:you|her|him)\b"
    r"|(?:we|i|will|'ll|going to) (?:\w+ )?(?:call|ring|rang|text|phone|write|e?mail)"
    r"|(?:we|i)(?:'ll|'ve| will| have| can| shall| should)? (?:sen[dt]|post|ship|deliver|collect)"
    r"|(?:my|her|his|me|she|mein\w*|mich|mir|ihn|customer's|the customer)\b"
    r"|updated|changed|noted|tried|went to|gea?e?ndert|versucht|zu ihnen|bei ihnen|zu dir"
    r"|(?:wir|ich) (?:\w+ )?(?:rufen?|erreichen?|melden?|schicken?|senden?|liefern)\b"
    r"|(?:rufen?|erreichen?|melden?|schicken?|senden?|liefern) (?:wir|ich)"
    rf"|ruft|meldet sich|ru?e?ckruf|{_HER_DETAILS})"
)
_TO_CONTACT = re.compile(
    r"\b(?:our|us|unser\w*|uns|please|bitte|you can|you may|ko?e?nnen sie|kannst du|call|ring|fax"
    r"|contact|reach|reached|dial|phone the|write to|directly|direkt|erreich\w+|wenden|wende|hilft"
    r"|(?:rufen|wa?e?hlen|vereinbaren|buchen|erhalten) sie|(?:is|are) (?:on|at)|their"
    r"|\w*dienst|\w*service|support|desk|team|office|emergency|out.of.hours|notruf|notfall\w*"
    r"|(?:hot|help|info|care)?line"
    r"|durchwahl|(?:handled|run|provided|managed|operated) by|zusta?e?ndig\w*|ansprechpartner\w*)\b"
)
_PLACE = (
    r"\w*(?:shop|store|branch|office|cent(?:re|er)|warehouse|depot|showroom|department|clinic"
    r"|surgery|practice|partner|hotel|lager|filiale|laden|buro|niederlassung|werkstatt|stelle"
    r"|zentrum|zentrale|abteilung|praxis|geschaft|station|campus|studio|workshop|klinik|standort)"
)
_PUBLIC_PLACE = (
    r"(?:branch|showroom|parcel ?shop|post office|town hall|airport|terminal|meeting point|venue"
    r"|\w*filiale|geschaftsstelle|paketshop|rathaus|flughafen|treffpunkt|(?:kurs|veranstaltungs)ort)"
)
_TO_VISIT = re.compile(
    rf"\b(?:(?:our|unser\w*) (?:[\w-]+ ){{0,2}}(?:{_PLACE}|address|\w*adresse|\w*anschrift)"
    rf"|{_PLACE} (?:is|ist|liegt|befindet)|{_PUBLIC_PLACE}(?:[ ,:(]{{1,3}}\w+){{0,3}}[ ,:(]{{1,3}}_"
    r"|(?:takes? place|held|meets?|departs?|leaves) (?:at|in|from)|ombuds\w+|schlichtungs\w+"
    r"|(?:please|you can|you may|just|simply|or) (?:\w+ )?"
    r"(?:send|return|post|mail|bring|drop|visit|collect|pick|come|take|write)"
    r"|^(?:send|return|post|mail|bring|drop|visit|write)|(?:return|bring|drop) (?:it|them)"
    r"|(?:should|must|can) be (?:sent|returned|posted|mailed|collected)|(?:visit|find|to) us"
    r"|(?:senden|schicken|richten|bringen|besuchen|kommen|finden|geben) sie|bitte an|an uns|bei uns"
    r"|schriftlich|abholen|abgeben|returns|retouren|ru?e?cksende\w*|we are at|we're at)\b"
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
# These patterns read the text with its capitals, since "Ihr Konto" is ours and "ihr Konto" is hers.
_YOUR = r"\b(?:[Yy]our|Ihre?[mnrs]?|[Ee]uer|[Ee]ure[mnr]?) (?:[\w-]+ ){0,2}"
_THERE = r"(?: in [A-Z]\w+)?(?:[ ,:(]{1,3}(?:at|on|in|der|am|unter|[Tt]el\.?)){0,2}[ ,:(]{1,3}$"
_SAID_TO_BE_OURS = {
    Kind.PHONE: re.compile(
        rf"{_YOUR}(?i:{_BUSINESS}|{_PLACE}|number|\w*nummer){_THERE}"
        r"|\b[Ii] (?:have |'ve )?(?:called|rang|phoned|dialled|dialed) $"
    ),
    Kind.POSTAL: re.compile(
        rf"(?:{_YOUR}(?i:{_PLACE})|\b(?:[Tt]he|[Dd]er) (?:\w+ )?(?i:{_PUBLIC_PLACE})){_THERE}"
    ),
    Kind.ACCOUNT: re.compile(
        rf"{_YOUR}(?i:account|iban|\w*konto|bankverbindung)[ ,:(]+(?:IBAN:? )?$"
    ),
}
_SERVICE_NUMBER = re.compile(
    r"\(?(?:0800|0808|0180[1-7]?)(?:[ )/-]{0,3}[0-9]){6,7}\b"
    r"|0(?:30[03]|33[03]|34[34]|370|84[345]|870) [0-9]{3} ?[0-9]{4}\b"
    r"|(?:\+?1[ .-]?)?\(?8(?:00|33|44|55|66|77|88)[ ).-]{1,2}[0-9]{3}[ .-][0-9]{4}\b"
)
_NUMBER = r"(?:number|no|nr|nummer|code|id|id-?nr|identifier|identifikationsnummer)"
_OF_WHAT_IS_PUBLIC = re.compile(
    r"\b(?:(?:vat|ust|uid|umsatzsteuer|hr[ab]|fn|eori|weee|fca|abta|atol|creditor|gla?e?ubiger"
    rf"|handelsregister|bug|known issue|outage|recall)[ .-]{{0,2}}(?:reg\w*\.? ?)?{_NUMBER}?"
    r"|(?:company|charity|service user|course|module|tour|route|batch|tariff|kurs|modul|chargen)"
    rf"[ -]?(?:reg\w*\.? )?{_NUMBER})(?: is| ist| lautet)?[ .:#-]{{0,3}}$"
)
_PUBLIC_BY_ITS_FORM = re.compile(r"[a-z]{2} ?[0-9]{2} ?zzz|(?:hr[ab]|kb|cve|bug|rfc)[ -]?[0-9]")
_SERVICE_MAILBOX = re.compile(
    r"(?:claims?|support|help|helpdesk|service|care|customer\w*|complaints|returns|warranty|privacy"
    r"|no-?reply|kunden\w+|schaden\w*|hilfe|beschwerde\w*|retouren?|garantie|datenschutz)[@.-]"
)
_OFFICE_MAILBOX = re.compile(
    r"(?:info|contact|hello|office|enquiries|inquiries|admin|reception|sales|bookings?|reservations"
    r"|repairs|team|kontakt|post|poststelle|zentrale|buero|empfang|praxis|termine?|notdienst)@"
)
_MINE = re.compile(r"\b(?:my|our|me|us|mein\w*|unser\w*|mich|mir|uns)\b")


def is_offered(plain: Plain, detail: Detail) -> bool:
    """For a detail in our own words, also where a customer quotes them."""
    left, right = _sentence(plain.lower, detail)
    sentence = " ".join(f"{left} _ {right}".replace(">", " ").split())
    if _SURELY_OURS.search(sentence):
        return True
    if detail.kind in (Kind.PHONE, Kind.EMAIL) and _follows_a_business(plain, detail):
        return not _OF_HER_DETAILS.search(left)
    offer = _OFFERS.get(detail.kind)
    is_an_offer = (offer and offer.search(sentence)) or _is_a_role(detail, _OFFICE_MAILBOX)
    return bool(is_an_offer or _is_a_role(detail, _SERVICE_MAILBOX)) and not _THEIRS.search(
        sentence
    )


def is_said_to_be_ours(plain: Plain, detail: Detail) -> bool:
    """For a detail in a customer's words, such as "your shop at 12 Elm Street"."""
    if _is_a_role(detail, _SERVICE_MAILBOX):
        return not _MINE.search(_sentence(plain.lower, detail)[0][-40:])
    said = _SAID_TO_BE_OURS.get(detail.kind)
    return bool(said and said.search(before(plain.cased, detail.start, 70)))


def is_a_public_number(text: str, detail: Detail) -> bool:
    """Whether it names a business, or something that all its customers share, in anyone's words."""
    return detail.key.startswith(Prefix.NUMBER) and bool(
        _PUBLIC_BY_ITS_FORM.match(text, detail.start)
        or _OF_WHAT_IS_PUBLIC.search(before(text, detail.start, 48))
    )


def end_of_service_number(text: str, position: int) -> int | None:
    """Only a business has a phone number that is free or of no place, and it publishes that."""
    number = _SERVICE_NUMBER.match(text, position)
    return number.end() if number else None


def _sentence(text: str, detail: Detail) -> tuple[str, str]:
    """What stands before the detail in its sentence, and what stands after it."""
    left = _SENTENCE_END.split(before(text, detail.start, _REACH))[-1]
    end = _SENTENCE_END.search(text, detail.end, detail.end + _REACH // 4)
    right = text[detail.end : end.start() if end else detail.end + _REACH // 4]
    return left, right.partition("\n")[0]


def _follows_a_business(plain: Plain, detail: Detail) -> bool:
    """It does not count for "your branch" or "Ihre Firma", which may be the customer's own."""
    words = before(plain.cased, detail.start, 100)
    business = _OF_A_BUSINESS.search(words)
    return bool(business and not _POSSESSIVE.search(words, 0, business.start()))


def _is_a_role(detail: Detail, mailbox: re.Pattern[str]) -> bool:
    return detail.kind is Kind.EMAIL and bool(mailbox.match(detail.key, len(Prefix.EMAIL)))
