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
    r"(?: on| at)?|sie uns (?:\w+ )?unter|my direct (?:line|dial|number)(?: is)?"
    r"|meine durchwahl(?: ist| lautet)?"
    r"|(?:our (?:\w+ )?(?:tax|ein)\b|unsere steuer)[^_,0-9]{0,24}):? _"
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
    r"(?:[ ,:(-]{1,3}(?i:tel|telefon|phone|fax|durchwahl|direct|directly|direkt|is|on|at|unter"
    r"|erreichen sie|can be reached|lautet)\.?){0,3}[ ,:(-]{1,3}$"
)
_POSSESSIVE = re.compile(
    r"\b(?:[Yy]our|[Hh]er|[Hh]is|[Ii]hre?[mnr]?|[Dd]eine?[mnr]?) (?:\w+ ){0,2}$"
)
_HER_DETAILS = (
    r"your (?:(?:new|old|contact|home|work|daytime|other|telephone|cell|direct|landline) )?number"
    r"|your (?:\w+ ){0,2}(?:mobile|phone|address|e-?mail|account|iban|home|details)"
    r"|your (?:flat|house|property|premises)|ihrer wohnung|(?:pick|collect)\w* you\b"
    r"|(?:ihre?[mnr]?|deine?[mnr]?) (?:\w+ )?"
    r"(?:(?:telefon|ruf|mobil\w*|festnetz)?nummer|\w*(?:adresse|anschrift|konto|iban|handy)"
    r"|kontaktdaten)"
    r"|bei uns (?:steht|ist|sind|lautet)|(?:billed|invoiced|addressed|registered) (?:to|at)"
    r"|adressiert|eingetragen"
    r"|on file|records|we have for|we hold|you gave|hinterlegt|gespeichert|notiert|vermerkt"
    r"|(?:liefer|rechnungs)(?:adresse|anschrift)|(?:delivery|billing) address|kundin|kunde\b"
)
_OF_HER_DETAILS = re.compile(rf"\b(?:{_HER_DETAILS})")
_THEIRS = re.compile(
    r"\b(?:(?:call|ring|text|phone|reach|contact|e?mail|write to|visit|send)\w* (?:you|her|him)\b"
    r"|(?:we|i|will|'ll|going to) (?:\w+ )?(?:call|ring|rang|text|phone|write|e?mail)"
    r"|(?:we|i)(?:'ll|'ve| will| have| can| shall| should)? (?:sen[dt]|post|ship|deliver|collect)"
    r"|(?:my|her|his|me|she|mein\w*|mich|mir|ihn unter|customer's|the customer)\b(?! [ck]olle)"
    r"|updated|changed|noted|tried|went to|voicemail (?:at|on)"
    r"|gea?e?ndert|versucht|nicht erreicht|zu ihnen|bei ihnen|zu dir"
    r"|(?:wir|ich) (?:\w+ )?(?:rufen?|erreichen?|melden?|schicken?|senden?|liefern)\b"
    r"|(?:rufen?|erreichen?|melden?|schicken?|senden?|liefern) (?:wir|ich)"
    rf"|ruft|meldet sich|ru?e?ckruf|{_HER_DETAILS})"
)
_OPENING_HOURS = (
    r"opening hours|open (?:from|until|daily|mon\w*)|geoffnet|(?:offnungs|sprech)zeit\w*"
    r"|mon?(?:day)?(?:-| to )(?:fri?|sat?)(?:day)?|24/7|rund um die uhr"
)
_TO_CONTACT = re.compile(
    r"\b(?:our|us|unser\w*|uns|please|bitte|you can|you may|ko?e?nnen sie|kannst du|call|ring|fax"
    r"|contact|reach|reached|dial|phone the|write to|directly|direkt|erreich\w+|wenden|wende|hilft"
    r"|(?:rufen|wa?e?hlen|vereinbaren|buchen|erhalten) sie|(?:is|are) (?:on|at)|their"
    r"|\w*dienst|\w*service|support|desk|team|office|emergency|out.of.hours|notruf|notfall\w*"
    r"|colleague|kolleg\w+|can help|questions|fragen"
    rf"|(?:hot|help|info|care)?line|{_OPENING_HOURS}"
    r"|durchwahl|(?:handled|run|provided|managed|operated) by|zusta?e?ndig\w*|ansprechpartner\w*)\b"
)
_PUBLIC_PLACE = (
    r"(?:branch|showroom|post office|town hall|airport|terminal|meeting point|venue|reception"
    r"|(?:pick-?up|drop-?off|collection) point|\w*station|campus|clinic|hospital|pharmacy|library"
    r"|\w*filiale|geschaftsstelle|paketshop|rathaus|flughafen|treffpunkt|\w*klinik\w*|apotheke"
    r"|(?:kurs|veranstaltungs|abhol|ruckgabe)ort|(?:kunden|service)(?:cent(?:er|re)|zentrum))"
)
_PLACE = (
    r"(?:\w*(?:shop|store|office|cent(?:re|er)|warehouse|depot|department|surgery|practice|partner"
    r"|hotel|school|studio|gym|club|lager|laden|buro|niederlassung|werkstatt|zentrum|zentrale|halle"
    r"|abteilung|praxis|geschaft|schule|standort|labor|[gstz]amt)|lab|approved garage|supplier"
    rf"|stockist|dealer|repairer|handler|autohaus|wertstoffhof|{_PUBLIC_PLACE})"
)
# Between a place and its address stand only its name or its town, and a word such as "at".
_THERE = (
    r"(?: (?:Dr\.|St\.|[A-Z][\w'-]{0,30}+|[0-9]{1,3}|&|in|is|ist|address)){0,4}"
    r"(?:,? \(?(?:at|on|in|is|der|am|unter|[Tt]el\.?)){0,3}"
    r"[ ,:(]{0,3}(?:\n[ >]{0,8})?(?:Unit )?$"
)
# Whatever is "ours" at an address is a place, unless it is someone or something that comes to her.
_OUR_PLACE = re.compile(
    r"\b(?:our|unser\w{0,2}) (?:[\w-]{1,30}+ ){1,3}(?:at|in der) _"
    r"|\b(?:our|unser\w{0,2})(?: [\w-]{1,30}+){1,3}(?:[,:] | \( )_"
)
_OF_A_CALL_OUT = re.compile(
    r"\b(?:engineer|technician|driver|fitter|surveyor|team|crew|van|visit|appointment|deliver|arriv"
    r"|will|was\b|is\b|you|tenant|customer|client|ist\b|war\b|kommt|sie\b|ihnen"
    r"|\w*(?:techniker|monteur|fahrer|gutachter|meister|termin|besuch|lieferung|mieter))"
)
_A_PLACE = re.compile(rf"\b(?:(?i:{_PLACE})|Ltd|Inc|LLC|plc|GmbH|AG|KG|eG|e\. ?V)\.?{_THERE}")
# A shop or a school can be our customer too.
_OF_A_SALE = re.compile(
    r"invoice|bill|deliver|ship|goes to|going to|rechnung|liefer|geht an|gehen an"
)
_TO_VISIT = re.compile(
    rf"\b(?:(?:our|unser\w*) (?:[\w-]+ ){{0,2}}(?:{_PLACE}|address|\w*(?:adresse|anschrift|stelle))"
    rf"|{_PLACE} (?:is|ist|liegt|befindet)"
    r"|(?:takes? place|held|meets?|departs?|leaves) (?:at|in|from)|ombuds\w+|schlichtungs\w+"
    r"|(?:please|you (?:can|may|could)|welcome to|just|simply|or) (?:\w+ )?"
    r"(?:send|return|post|mail|bring|drop|visit|collect|pick|come|take|write|try|park)"
    r"|^(?:send|return|post|mail|bring|drop|visit|write)|(?:return|bring|drop) (?:it|them)"
    r"|(?:should|must|can) be (?:sent|returned|posted|mailed|collected)|(?:visit|find|see|to) us"
    r"|(?:call|pop|drop|stop|come|walk) (?:in|by)|che(?:ck|que)s (?:go|to)"
    r"|(?:senden|schicken|richten|bringen|besuchen|kommen|finden|geben) sie"
    rf"|sie finden|vorbeikommen|bitte an|(?:an|bei|zu) uns|{_OPENING_HOURS}"
    r"|schriftlich|abholen|abgeben|returns|retouren|ru?e?cksende\w*"
    r"|we(?: are|'re) (?:based |located )?at|we have moved|wir (?:sitzen|befinden)"
    r"|complaints go|you(?:'ll| will| can)? find|findet\b.*\bstatt|parking is|parkplatze)\b"
)
_TO_PAY = re.compile(
    r"\b(?:(?:our|unser\w*) (?:\w+ )?\w*(?:account|bank|iban|konto|verbindung)|pay(?:able)? to"
    r"|please (?:pay|transfer)|you can pay|payments? (?:can|should|go)|u?e?berweisen sie|zahlen sie"
    r"|bitte (?:\w+ ){0,6}u?e?berweisen|vorkasse|verwendungszweck"
    r"|(?:treuhand|spenden|geschafts|vereins)konto|(?:fees|rent) (?:is|are) paid"
    r"|as (?:the|your) reference)"
)
_OFFERS = {
    Kind.PHONE: _TO_CONTACT,
    Kind.EMAIL: _TO_CONTACT,
    Kind.POSTAL: _TO_VISIT,
    Kind.ACCOUNT: _TO_PAY,
}
# These patterns read the text with its capitals, since "Ihr Laden" is ours and "ihr Laden" is hers.
# At the start of a line, "Your office" is rather the label of a form's field.
_YOUR = r"(?<=[\w.,] )(?:[Yy]our|Ihre?[mnrs]?|[Ee]uer|[Ee]ure[mnr]?) (?:[\w-]+ ){0,2}"
_SAID_TO_BE_OURS = {
    Kind.PHONE: re.compile(
        rf"{_YOUR}(?i:{_BUSINESS}|{_PLACE}){_THERE}"
        r"|\b[Ii] (?:have |'ve )?(?:called|rang|phoned|dialled|dialed) $"
        r"|(?i:hotline|helpline|customer (?:service|care)s?|kunden(?:service|dienst)|notdienst)"
        r"[ :(]{1,3}(?:Tel\.:? )?$"
    ),
    Kind.POSTAL: re.compile(
        rf"(?:{_YOUR}(?i:{_PLACE})|(?:\b(?:[Tt]he|[Dd]er|[Ii]m|[Aa]m) (?:\w+ )?|\n)"
        rf"(?i:{_PUBLIC_PLACE})){_THERE}"
    ),
}
_SERVICE_MAILBOX = re.compile(
    r"(?:claims?|support|help|helpdesk|service|care|customer\w*|complaints|returns|warranty|privacy"
    r"|no-?reply|kunden\w+|schaden\w*|hilfe|beschwerde\w*|retouren?|garantie|datenschutz)[@.-]"
)
_OFFICE_MAILBOX = re.compile(
    r"(?:info|contact|hello|office|enquiries|inquiries|admin|reception|sales|bookings?|reservations"
    r"|repairs|team|kontakt|post|poststelle|zentrale|buero|empfang|praxis|termine?|notdienst)@"
)
_MINE = re.compile(r"\b(?:my|our|me|us|live|near|mein\w*|unser\w*|mich|mir|uns|wohne\w*)\b")


def is_offered(plain: Plain, detail: Detail) -> bool:
    """For a detail in our own words, also where a customer quotes them."""
    left, right = _sentence(plain.lower, detail)
    sentence = " ".join(f"{left} _ {right}".replace(">", " ").split())
    if _SURELY_OURS.search(sentence):
        return True
    if _has_a_named_owner(plain, detail, sentence):
        return not _OF_HER_DETAILS.search(left)
    if _THEIRS.search(sentence):
        return False
    if detail.kind is Kind.POSTAL and _follows(_A_PLACE, plain, detail):
        return not _OF_A_SALE.search(left)
    offer = _OFFERS.get(detail.kind)
    is_a_role = _is_a_role(detail, _OFFICE_MAILBOX) or _is_a_role(detail, _SERVICE_MAILBOX)
    return is_a_role or bool(offer and offer.search(sentence))


def is_said_to_be_ours(plain: Plain, detail: Detail) -> bool:
    """For a detail in a customer's words, such as "your shop at 12 Elm Street"."""
    said = _SAID_TO_BE_OURS.get(detail.kind)
    is_said = said and said.search(before(plain.cased, detail.start, 70))
    if not is_said and not _is_a_role(detail, _SERVICE_MAILBOX):
        return False
    return not _MINE.search(_sentence(plain.lower, detail)[0][-32:])


def _sentence(text: str, detail: Detail) -> tuple[str, str]:
    """What stands before the detail in its sentence, and what stands after it."""
    left = _SENTENCE_END.split(before(text, detail.start, _REACH))[-1]
    end = _SENTENCE_END.search(text, detail.end, detail.end + _REACH // 4)
    right = text[detail.end : end.start() if end else detail.end + _REACH // 4]
    return left, right.partition("\n")[0]


def _has_a_named_owner(plain: Plain, detail: Detail, sentence: str) -> bool:
    """Whether the words just before it say that it is a business's, as "our lockbox at" does."""
    if detail.kind is Kind.POSTAL:
        place = _OUR_PLACE.search(sentence)
        return bool(place and not _OF_A_CALL_OUT.search(place[0]))
    return detail.kind in (Kind.PHONE, Kind.EMAIL) and _follows(_OF_A_BUSINESS, plain, detail)


def _follows(owner: re.Pattern[str], plain: Plain, detail: Detail) -> bool:
    """It does not count for "your shop" or "Ihre Firma", which may be the customer's own."""
    words = before(plain.cased, detail.start, 100)
    found = owner.search(words)
    return bool(found and not _POSSESSIVE.search(words, 0, found.start()))


def _is_a_role(detail: Detail, mailbox: re.Pattern[str]) -> bool:
    return detail.kind is Kind.EMAIL and bool(mailbox.match(detail.key, len(Prefix.EMAIL)))
