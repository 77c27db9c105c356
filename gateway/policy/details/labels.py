"""What the words around a number say about it, in English and German."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from gateway.policy.details.text import BLANK, before, word_set


class Label(Enum):
    REFERENCE = auto()
    PHONE = auto()
    ACCOUNT = auto()
    CARD = auto()
    ENDING = auto()
    POSTCODE = auto()
    ARTICLE = auto()
    """It is surely a product's, and so is nobody's in the mail that calls it so."""
    PUBLIC = auto()
    """It is likely that of a product, an error, a standard or a bank, and the same for everyone."""
    NUMBER = auto()
    """Only "number" or "Nr.", with no word to say of what."""


class Labelled(NamedTuple):
    label: Label | None
    is_direct: bool
    """Whether only words such as "number" and "is" stand between the label and the number."""


YEAR = r"(?:19|20)[0-9]{2}"
MONTHS = word_set("""
    january february march april may june july august september october november december januar
    februar marz maerz mai juni juli oktober dezember janner jan feb mar apr jun jul aug sep sept
    oct okt nov dec dez
""")
_UNITS = """
    eur euro euros usd gbp chf cad fr franken dollars? pounds? cents? pence percent prozent
    mm cm m km mi miles meilen meters? metres? ft feet inch inches zoll qm m2 m3 sq
    mg g kg lbs? oz gramm grams? tonnen ml l liter litres? liters?
    w kw kwh mwh wh watts? v volts? mah hz khz mhz ghz rpm u/min umdrehungen ps nm psi btu lumen lm
    kb mb gb tb mbit mbps dpi px pixels? kcal grad degrees
    uhr h hrs hours? stunden? std mins? minutes? minuten seconds? sekunden
    days? tag tagen? werktagen? arbeitstagen? working business weeks? wochen? months? monaten?
    years? jahren? pcs pieces stuck stueck stk units items copies exemplare pages seiten
    points punkten? steps schritte people personen customers kunden times mal
"""
UNIT = "|".join(_UNITS.split())
MEASURE = re.compile(rf"(?:[.,]-{{1,2}})? ?(?:[€$£%°](?! ?[0-9])|(?:{UNIT})(?![\w'-]|\.[a-z]))")
CURRENCY_BEFORE = re.compile(r"(?:[€$£]|\b(?:eur|usd|gbp|chf|cad|fr\.)) ?$")

_NUMBER_WORDS = word_set("number numbers no nr num nummer nummern id # code")
_FILLERS = _NUMBER_WORDS | word_set("""
    is was are ist war sind lautet lautete reads mit with in on auf unter under
""")
_ARTICLES = word_set("the der die")
_ENDS_IN_NUMBER = re.compile(r"s?(?:nummern?|nr|code|id)$")
_PATTERNS = {
    Label.ENDING: "ending|ends|endet|endend.*|endung|endziffern?|ziffern|digits|stellen|four|x{4,}",
    Label.POSTCODE: "plz|postleitzahl(?:en)?|zip|postcodes?|post|postal",
    Label.ARTICLE: """
        art|.*artikel|articles?|skus?|ean|gtin|upc|isbn|asin|pzn|mfr|mpn|.*modell?|models""",
    Label.PUBLIC: """
        items?|typ|type
        |products?|produkt|parts?|.*teile?|catalog(?:ue)?|katalog|style|serie|series|version|firmware
        |build|update|release|error|fehler|fehlermeldung|din|iso|en|ral|pantone|farb|farbe|colou?r
        |blz|bankleitzahl|sort|routing|transit|flight|flug|train|zug|ice|form|formular|port|promo
        |discount|rabatt|aktions?|tarif|size|grosse|groesse|mod|material|oem?""",
    Label.PHONE: """
        tel|.*telefon.*|.*phone|mobile?|mobil.*|cell|handy|fax|call|ruf|.*ruf|festnetz|hotline
        |whatsapp|durchwahl|landline|erreichbar|erreichen
        |(?:buro|notfall|notdienst|service|storungs)nummer""",
    Label.ACCOUNT: "iban|accounts?|acct|acc|.*konto|kto|bankverbindung",
    Label.CARD: "cards?|.*karte|.*karten|visa|mastercard|amex",
    Label.REFERENCE: """
        orders?|ord|po|invoices?|inv|refs?|references?|bookings?|reservations?|confirmation
        |tickets?|case|claims?|policy|polizze|contract|customer|cust|client|member|membership|patient
        |tracking|shipment|parcel|consignment|rma|receipt|quote|job|serial|sn|licen[cs]e
        |subscription|transaction|voucher|meter|passport|pnr|plate|registration|reg|pin|tenancy
        |application|prescription|student|employee|loan|permit|bill
        |bestell.*|.*bestellung|.*auftrag|.*auftrage|.*rechnung|.*rechnungen|rg|kd|kunden?
        |.*buchung|.*reservierung|.*vorgang|.*vertrag|.*referenz|.*zeichen|az|.*sendung|paket
        |retouren?|reklamation|schadens?|fall|police|.*schein|mitglied|.*zahler|.*zaehler|serien
        |offerte|dossier|quittung|mahnung|akte|.*ausweis
        |beleg|.*gutschrift|angebot|abo|antrag|lizenz|.*kennung|verwendungszweck""",
}
_LABELS = re.compile(
    "|".join(f"(?P<{label.name}>{''.join(words.split())})" for label, words in _PATTERNS.items())
)
_WORD = re.compile(rf"[a-z]+|#|[0-9]+|[!?{BLANK}]|\n\s*\n|(?<=[a-z]{{6}})(?<!nr)\.\s")
_MOST_WORDS = 5
_LOCK = (
    r"(?:door|gate|key|safe|lock|lockbox|access|entry|entrance|alarm|garage|keypad"
    r"|tue?re?|(?<!mo)tor|zugangs?|zutritts?|eingangs?|schlue?ssel\w{0,8}|tresor|schloss)"
)
_OPENS_A_LOCK = re.compile(
    rf"(?:{_LOCK} ?-?code"
    rf"|\bcode (?:for|to|of|on|at|fur|von|vom|zu[mr]?|am|an|de[rs])"
    rf"(?: [a-z]+){{0,3}} [a-z]*{_LOCK})"
    # The rest of the sentence may stand before the number, and so may another code.
    r"[^.!?\n0-9]{0,48}(?:\n|[0-9]{3,8}(?: or | and | oder | und | ?/ ?))?$"
)
_OF_A_PARCEL = re.compile(r"[a-z]{0,4}[0-9]{15}|[a-z]{2}[0-9]{9}[a-z]{2}\b")
"""The post calls a parcel an "item". No article's number is this long, or has the post's form."""


def opens_a_lock(text: str, position: int) -> bool:
    """Whether the number there is given as the code of a door, a key safe or the like."""
    left = before(text, position, 70)
    return "code" in left and bool(_OPENS_A_LOCK.search(left))


def is_a_parcels(text: str, position: int) -> bool:
    return bool(_OF_A_PARCEL.match(text, position))


def label_before(text: str, position: int) -> Labelled:
    """The nearest label among the few words before a number, within its sentence."""
    if opens_a_lock(text, position):
        return Labelled(Label.REFERENCE, True)
    is_direct = True
    says_number = False
    for word in _WORD.findall(before(text, position, 70))[: -_MOST_WORDS - 1 : -1]:
        # "Rechnung mit der Nummer 4471" gives a number, and "order the XR-5000" does not.
        if word in _FILLERS or (says_number and word in _ARTICLES):
            says_number |= is_direct and word in _NUMBER_WORDS
        elif not word[0].isalnum():
            break
        elif label := label_of(word):
            if label in (Label.ARTICLE, Label.PUBLIC) and is_a_parcels(text, position):
                label = Label.REFERENCE
            if is_direct or not says_number:
                return Labelled(label, is_direct)
            break
        else:
            is_direct = False
    return Labelled(Label.NUMBER if says_number else None, says_number)


@lru_cache(maxsize=4096)
def label_of(word: str) -> Label | None:
    stem = _ENDS_IN_NUMBER.sub("", word)
    if found := _LABELS.fullmatch(word) or _LABELS.fullmatch(stem):
        return Label[found.lastgroup or ""]
    return Label.REFERENCE if word.endswith(("nummer", "nr")) else None
