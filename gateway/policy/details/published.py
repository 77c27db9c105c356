"""Numbers that a business publishes, and that are nobody's secret in any mail."""

import re

from gateway.policy.details.everyday import BUSINESS_WORDS, EVERYDAY_WORDS, TIME_WORDS
from gateway.policy.details.labels import MONTHS, Label, is_a_parcels, label_before, label_of
from gateway.policy.details.runs import digits_of
from gateway.policy.details.text import Plain, before, is_german
from gateway.policy.details.values import Detail, Kind, Prefix

_SERVICE_NUMBER = re.compile(
    r"\(?(?:0800|0808|0180[1-7]?)(?:[ )/-]{0,3}[0-9]){6,7}\b"
    r"|0(?:30[036]|33[03]|34[34]|370|84[345]|870) [0-9]{3} ?[0-9]{4}\b"
    r"|(?:1[38]00|0818) [0-9]{3} [0-9]{3}\b(?! [0-9])"
    r"|(?:\+?1[ .-]?)?\(?8(?:00|33|44|55|66|77|88)[ ).-]{1,2}[0-9]{3}[ .-][0-9]{4}\b"
)
_NUMBER = r"(?:number|no|nr|nummer|code|id|id-?nr|identifier|identifikationsnummer)"
_OF_WHAT_IS_PUBLIC = re.compile(
    r"(?:\(code|\b(?:vat|ust|uid|umsatzsteuer|hr[ab]|fn|eori|weee|fca|abta|atol|creditor|gla?e?ubiger"
    r"|handelsregister|bug|known issue|outage|recall|pack|kit|biller|safety notice|test report"
    r"|[gh]st|npi|reply paid|nist"
    r"|(?:type|wras) approval|freepost licen[cs]e|operator's licen[cs]e|service programm?e?)"
    rf"[ .-]{{0,2}}(?:reg\w*\.? ?)?{_NUMBER}?"
    r"|\b(?:company|charity|service user|course|module|tour|route|batch|tariff|fee"
    r"|kurs|modul|chargen)"
    rf"[ -]?(?:reg\w*\.? )?{_NUMBER})(?: is| ist| lautet)?[ .:#-]{{0,3}}$"
)
# A label in capitals, as in VAT 416 2290 73, has been taken for the number's own first letters.
_PUBLIC_BY_ITS_FORM = re.compile(
    r"[a-z]{2} ?[0-9]{2} ?zzz|(?:hr[ab]|kb|cve|bug|rfc)[ -]?[0-9]|fsc[ -]c[0-9]"
    r"|(?:vat|ust|uid|fca|abta|atol|eori|weee|ein|cro|abn|acn|bsb|ean|upc|astm|npi) [a-z]?[0-9]"
)
_PRICE = r"(?:(?:[£$€]|eur|chf) ?[0-9]|[0-9.]{1,7},[0-9]{2} ?(?:€|eur|chf))"
_PRICE_FOLLOWS = re.compile(rf"\)?(?: is| at| for| fur| zu| kostet| costs)?[ ,:|-]{{1,40}}{_PRICE}")
_QUANTITY_BEFORE = re.compile(r"\b[0-9]{1,3} ?(?:[x×]|stk\.?|stuck|pcs) {1,4}$")
_QUANTITY_FOLLOWS = re.compile(r"\)?,? {1,4}(?:[x×] ?|qty:? |menge:? )[0-9]{1,3}\b")
# A line of an invoice: a count, the thing's name, its number, and a price in a column of its own.
_COUNTED_THING = re.compile(r"(?:^|\n) {0,4}[0-9]{1,3} ?[x×] [^\n]{3,50}$")
_PRICE_COLUMN = re.compile(rf"\)?(?: {{2,40}}| @ ){_PRICE}")
_WAS_PAID = re.compile(r" (?:paid|charged|bezahlt|gezahlt|uberwiesen|abgebucht|berechnet)")
_STARTS_A_ROW = re.compile(r"\n[ >|*-]{0,8}(?:[0-9]{1,2}[.)|]? {1,4})?$")
# A row of a statement has a date, or says how the payment stands. One of an order names a thing.
_ROW = re.compile(
    r"[ |-]{1,12}(?![^\n]{0,80}(?:[0-9][./][0-9]{1,2}[./][0-9]|paid|due|refund|offen|fallig|zahlt))"
    rf"[a-z]{{3}}[^\n]{{0,80}}?{_PRICE}[0-9.,]{{0,9}} {{0,4}}(?:\n|$)"
)
_ITEM_BEFORE = re.compile(
    r"\b(?:item|product|produkt|part|ersatzteil|catalog(?:ue)?|course|class|seminar|webinar|module?"
    r"|reise(?=-?n)|event|tour|route|tariff|batch|lot|element|recipe|\w{0,20}kurs|lehrgang|veranstaltungs?|chargen?(?=-?n)"
    r"|los(?=-?n)|partie|pramien?|motiv|dekor|sorten?|hotel(?=-?code))"
    rf"[ -]?{_NUMBER}?[ .:#]{{1,3}}$"
)
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_OF_TECHNOLOGY = re.compile(
    rf"(?<![0-9.]){_OCTET}(?:\.{_OCTET}){{3}}(?!\.?[0-9])"  # a server's address, or a version
    r"|(?<![0-9.])[1-9](?:\.[0-9]{1,2}){2}\.[0-9]{4,5}(?!\.?[0-9])"  # a version with its build
    r"|\b[0-9]{3}/[0-9]{2} ?z?r ?[0-9]{2}\b"  # a tyre's size
)
# A thing's name stands right before its number, as in "Earl Grey (Nr. 1420)".
_NAME_AND_NUMBER = re.compile(
    r"(?<=[\w,] )([A-Z][\w-]{1,30}),? (\()?(?:[Nn][or]\.?|Nummer|number) $"
)
_BOUGHT = re.compile(r"\b(?:[Oo]rdered|[Bb]ought|purchased|need|stock)(?: [\w-]+){0,3} (\w+) $")
_SENTENCE_GOES_ON = re.compile(r" (?:for|in|with|from|last) ")
_NOUN_BEFORE = re.compile(r"[a-z] ([A-Z][a-z]{3,30}) $")
_GEKAUFT = re.compile(r"(?: \w+){0,4} (?:bestellt|gekauft|bestellen|kaufen)\b")
_STOCK_FOLLOWS = re.compile(
    r"[),]?(?: (?:is|ist|still|back|no longer|noch|wieder|nicht|mehr|leider|derzeit)){0,4}"
    r" (?:(?:in|out of) stock|sold out|discontinued|lieferbar|vorratig|a[nu]f? lager|ausverkauft)"
)
_LAST_WORD = re.compile(r"(?<!\w)(?!(?:from|of|on|in|for|aus|von|zu|fur) $)(\w+)[.,]? \(?$")
_GERMAN_BATCH = re.compile(r"\b(?:charge|los):? $")
"""In English a charge is a payment."""
_NO_THING = EVERYDAY_WORDS | BUSINESS_WORDS | TIME_WORDS | MONTHS
_OWNS = re.compile(r"\b(?:my|your|mein\w*|ihre?[mnr]?|dein\w*) (?:[\w-]+ ){1,2}(?:is |ist )?\(?$")
_CLAUSE_END = re.compile(r"\n|(?<=[a-z]{5})[.!?] ")
_LETTERS = re.compile(r"[a-z]+")


def is_a_public_number(plain: Plain, detail: Detail) -> bool:
    """Whether it names a business, or something that all its customers share, in anyone's words."""
    if not detail.key.startswith(Prefix.NUMBER):
        return False
    text = plain.lower
    if detail.kind is Kind.REFERENCE and _is_an_item(plain, detail):
        return True
    if detail.kind is Kind.PHONE and len(digits_of(text[detail.start : detail.end])) > 10:
        return False  # "Our company number" is then a phone's, and no register's.
    return bool(
        _PUBLIC_BY_ITS_FORM.match(text, detail.start)
        or _OF_WHAT_IS_PUBLIC.search(before(text, detail.start, 48))
    )


def called(text: str, detail: Detail) -> Label | None:
    """What the number's own letters, or the words just before it, say that it is."""
    number = text[detail.start : detail.end]
    own = next(filter(None, map(label_of, _LETTERS.findall(number))), None)
    may_be_an_item = own is not Label.REFERENCE and not is_a_parcels(text, detail.start)
    if may_be_an_item and _ITEM_BEFORE.search(before(text, detail.start, 40)):
        return Label.ARTICLE
    label, is_direct = label_before(text, detail.start)
    return own or (label if is_direct and label else Label.REFERENCE if "#" in number else None)


def _is_an_item(plain: Plain, detail: Detail) -> bool:
    """A number with a quantity or a price is a catalogue's, unless it is called an order's."""
    text = plain.lower
    digits = digits_of(text[detail.start : detail.end])
    if called(text, detail) not in (None, Label.NUMBER, Label.ARTICLE):
        return False
    if len(digits) == 13 and digits.startswith(("978", "979")):
        return True  # It is a book's ISBN.
    if _WAS_PAID.match(text, detail.end):
        return False
    left = before(text, detail.start, 16)
    if _OF_TECHNOLOGY.search(text, detail.start, detail.end):
        return not _OWNS.search(before(text, detail.start, 48))
    if _GERMAN_BATCH.search(left):
        return is_german(text, detail.start)
    if len(digits) <= 6 and _follows_a_thing(plain, detail, len(digits)):
        return True
    if _QUANTITY_BEFORE.search(left) or _QUANTITY_FOLLOWS.match(text, detail.end):
        return True
    if len(digits) <= 10 and _PRICE_COLUMN.match(text, detail.end):
        line = _COUNTED_THING.search(before(text, detail.start, 64))
        if line and _names_no_record(line[0]):
            return True
    if len(digits) <= 8 and _STARTS_A_ROW.search(left) and _ROW.match(text, detail.end):
        return True
    longest = 8 if text.startswith(")", detail.end) else 6
    if len(digits) > longest or not _PRICE_FOLLOWS.match(text, detail.end):
        return False
    return label_before(text, detail.start).label in (None, Label.NUMBER)


def _follows_a_thing(plain: Plain, detail: Detail, digits: int) -> bool:
    """Whether it is given as the number of something on sale, with no word for an order near it."""
    left = _CLAUSE_END.split(before(plain.cased, detail.start, 80))[-1]
    if _STOCK_FOLLOWS.match(plain.lower, detail.end):
        return bool(_LAST_WORD.search(left)) and _names_no_record(left)
    if (thing := _NAME_AND_NUMBER.search(left)) and (thing[2] or digits <= 4):
        if _OWNS.search(left[: thing.end(1) + 1].lower()):
            return False
    elif digits > 5 or not plain.lower[detail.start].isalpha():
        return False
    elif _SENTENCE_GOES_ON.match(plain.lower, detail.end):
        thing = _BOUGHT.search(left)
    else:
        thing = _NOUN_BEFORE.search(left) if _GEKAUFT.match(plain.lower, detail.end) else None
    if not thing or thing[1].lower() in _NO_THING:
        return False
    return _names_no_record(left[: thing.end(1)])


def _names_no_record(words: str) -> bool:
    labels = map(label_of, _LETTERS.findall(words.lower()))
    return all(each in (None, Label.ARTICLE, Label.PUBLIC) for each in labels)


def end_of_service_number(text: str, position: int) -> int | None:
    """Only a business has a phone number that is free or of no place, and it publishes that."""
    number = _SERVICE_NUMBER.match(text, position)
    return number.end() if number else None
