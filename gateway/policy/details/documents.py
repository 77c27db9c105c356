"""The parts of an attachment that belong to the business that issued it.

Customers send back our own invoices and delivery notes. The addressee and the numbers in them are
hers, while the letterhead, the bank account and the small print are the same in everyone's. The
surest sign of the company's own document is that it opens with the company's name.
"""

import re

from gateway.policy.details.brand import Brand
from gateway.policy.details.contacts import is_private
from gateway.policy.details.postal import postal_addresses
from gateway.policy.details.text import Plain, Span, before, without_umlauts
from gateway.policy.details.values import Detail, Kind

_LONGEST = 20_000
_OF_A_SELLER = re.compile(
    r"\b(?:invoice|receipt|credit note|(?:delivery|d[ei]spatch|packing) (?:note|slip)|quot[ea]"
    r"|estimate|order confirmation|payable|\w{0,30}rechnung|(?:auftrags|bestell)bestatigung"
    r"|lieferschein|quittung|gutschrift|mahnung|angebot|kostenvoranschlag|zahlbar)"
)
# Her own letter to us starts with our name too, and her bank's papers end in her account.
_OF_HER_OWN = re.compile(r"\b(?:i|my|me|ich|mein\w{0,2}|mir|mich|dear sirs?|geehrte damen)\b")
_A_BANK = re.compile(r"bank|kasse|card|pay")
_LEGAL_FORM = r"(?:ltd|limited|inc|llc|llp|plc|gmbh|ag|kg|ohg|eg|e\. ?[vk])\b"
_FIRM = rf"(?P<name>(?:[\w&'.,+-]{{1,30}}+ ){{1,5}}?){_LEGAL_FORM}"
_LETTERHEAD = re.compile(rf"\s{{0,9}}(?:[^\n:]{{0,80}}\n{{1,3}})??{_FIRM}[^\n]{{0,200}}")
# A title may stand before the name, but no addressee's label such as "To:" does.
_BEFORE_THE_NAME = re.compile(r"\s{0,9}(?:(?!to\b|an\b)[a-z-]{1,30}[ \n-]{1,3})?")
_FIRST_LINE = re.compile(r"\s{0,9}(?P<name>[\w ]{1,30})[^\n]{0,200}")
_CONTACT_LINES = re.compile(r"[^\n]{0,80}(?:\n(?:tel|phone|fax|e-?mail|www)[^\n]{0,120}){1,3}")
_PAYEE = re.compile(
    rf"(?:payee|paid to|beneficiary|empfanger|\n(?:to|an)):? {{1,20}}{_FIRM}\.?"
    r"[\s,]{1,20}(?:iban:? {1,20})?$"
)
_TOTAL = re.compile(
    r"\b(?:total|amount due|balance|paid|\w{0,20}(?:summe|betrag)|gesamt|nachzahlung)\b[^\n]{0,80}"
    r"|[£$€] ?[0-9][0-9,.]{0,12}|[0-9] ?(?:€|eur\b|chf\b)"
)
_OF_THE_ADDRESSEE = re.compile(
    r"\b(?:your (?:\w+ )?(?:account|bank|iban|address|number|phone|e-?mail)|debit|refund|from|payer"
    r"|holder|customer(?! (?:care|serv|supp))|(?:bill|ship|deliver|sold|sent)\w* to|\w+ address"
    r"|ihre?[mnr]? (?:\w+ )?\w*(?:konto|iban|verbindung|nummer)|\w+(?:adresse|anschrift)"
    r"|\w*(?:buchen|bucht|lastschrift|inhaber)|mandat|einzug|eingezogen|ziehen|erstatt|guthaben"
    r"|auszahl|auftraggeber|kunde\b|kundin|wir uberweisen|uberweisen wir|uberwiesen)"
)
_TO_PAY = re.compile(
    r"\b(?:pay(?:able)? to|please pay|bacs|our|zahlbar|bankverbindung|unser|bitte)"
)
# These open a line of the small print that says where the money goes.
_REMITTANCE = re.compile(
    r" {0,4}(?:or by )?(?:remit|ach\b|eft\b|wire\b|bacs\b|che(?:ck|que)s?\b|pay (?:within|by|to)\b"
    r"|trade counter)"
)
_OF_AN_IMPRINT = re.compile(r"\b(?:vat|ust|hr[ab]|registered|company no|amtsgericht|www)\b")
_OF_HER_FIELD = re.compile(
    r"\b(?:name|contact|kontakt|ansprech|tenant|guest|patient|member|driver|owner|recipient|mrs?\b"
    r"|ms\b|herr|frau|gast|mitglied|fahrer|teilnehm|empfanger|zahler|mobil|handy|home|privat|work"
    r"|deliver|liefer|emergency|notfall|employer|arbeitgeber|\w*mieter|\w*holder|\w*nehmer)"
)
# A form says where to send it, and an invoice whom to ask and whom to pay.
_TO_TURN_TO = re.compile(
    r"\b(?:(?:fax|pay|payable|remit|submit|return|form) to|zahlbar \w+|(?:zuruck|fax) an):? $"
    r"|^(?:(?:distribution|service|returns) cent(?:re|er)|warehouse|branch|filiale|store): $"
)
_TO_ASK = re.compile(
    r"\b(?:questions|queries|enquiries|support|\w{0,20}(?:team|desk|hotline|helpline|fragen))\b"
    r"[^\n0-9]{0,40}$"
)
_IS_ISSUED = re.compile(
    rf"{_OF_A_SELLER.pattern}|agreement|contract|terms|policy|vertrag|bedingungen|polizze"
)
_OF_A_FORM = re.compile(
    r"form(?!a)|claim|request|complaint|antrag|meldung|anzeige|beschwerde|kundigung"
)
_OF_THE_TAX_OFFICE = re.compile(r"\b(?:steuer-?n\w+|st\.-?nr|tax(?: id)?|ein)[.: ]{1,3}$")
_TITLE_LENGTH = 160
_NAME_WORD = re.compile(r"[a-z]{4,30}")


class Document:
    """In doubt there is no issuer, since a customer may as well attach an invoice of her own."""

    def __init__(self, plain: Plain, writer: str, brand: Brand) -> None:
        self._brand = brand
        self._text = text = plain.lower
        self._writer = without_umlauts(writer.lower())
        self._issuer = ""
        self._head: Span = (0, 0)
        self._foot = len(text)
        self._opens_with_us = brand.first is not None and _BEFORE_THE_NAME.fullmatch(
            text, 0, brand.first
        )
        # Whether the company wrote all of it, unlike a form that she has filled in.
        self._is_ours = False
        if len(text) > _LONGEST or _OF_HER_OWN.search(text):
            return
        title = text[:_TITLE_LENGTH]
        if self._opens_with_us:
            self._is_ours = bool(_IS_ISSUED.search(title)) and not _OF_A_FORM.search(title)
        head = _LETTERHEAD.match(text) or (self._is_ours and _FIRST_LINE.match(text))
        if not head or not (self._is_ours or _OF_A_SELLER.search(text)):
            return
        if self._is_hers(head["name"]) or _A_BANK.search(head["name"]):
            return
        self._issuer = head["name"]
        self._foot = max((each.end() for each in _TOTAL.finditer(text)), default=len(text))
        streets = sorted(postal_addresses(text, plain.cased)[1])
        # The first address is the addressee's own, unless another follows it above the small print.
        # Below a title, it is hers in any case.
        is_titled = head.re is _FIRST_LINE and _IS_ISSUED.search(head[0])
        if not is_titled and len(streets) > 1 and streets[0][1] <= streets[1][0] < self._foot:
            start, end = streets[0]
            is_below = start > head.end() and text[head.end() : start].isspace()
            end = max(head.end(), end if is_below else 0)
            contacts = _CONTACT_LINES.match(text, end)
            self._head = head.start("name"), contacts.end() if contacts else end

    def is_the_issuers(self, detail: Detail) -> bool:
        if detail.kind is Kind.ACCOUNT and self._is_the_payees(detail):
            return True
        if detail.kind is Kind.CARD:
            return False
        line = before(self._text, detail.start, 200).rpartition("\n")[2]
        is_small_print = self._is_ours and detail.start >= self._foot
        says_where_to_pay = _REMITTANCE.match(line) and not _OF_THE_ADDRESSEE.search(line)
        # A number beside the account, such as a payment's reference, is hers.
        if is_small_print and says_where_to_pay and detail.kind is not Kind.REFERENCE:
            return True
        if detail.kind is Kind.REFERENCE:
            is_hers = not self._is_ours or _OF_THE_ADDRESSEE.search(line) or "ihre" in line
            return not is_hers and bool(_OF_THE_TAX_OFFICE.search(line))
        if detail.kind is Kind.PASSAGE:
            # What follows a label may have been filled in by her.
            if self._is_ours and ":" not in line + self._text[detail.start : detail.end]:
                return True
        elif self._is_the_companys(detail, line):
            return True
        if not self._issuer:
            return False
        if self._head[0] <= detail.start < self._head[1]:
            return True
        if detail.start < self._foot:
            return False
        if detail.kind is Kind.PASSAGE:
            return True
        lines = self._text[max(self._foot, detail.start - 200) : detail.start].split("\n")
        below = self._text[detail.end : detail.end + 120].split("\n")
        above = " ".join([*lines[-3:], below[0]])
        if _OF_THE_ADDRESSEE.search(above):
            return False
        if detail.kind is Kind.ACCOUNT:
            return bool(_TO_PAY.search(above) or self._is_an_imprint(" ".join([above, *below[:2]])))
        return self._is_an_imprint(f"{lines[-1]} {below[0]}")

    def _is_the_companys(self, detail: Detail, line: str) -> bool:
        """Whether `line`, which leads to it, names the company or says to turn to it."""
        if not self._opens_with_us or _OF_THE_ADDRESSEE.search(line):
            return False
        if _OF_HER_FIELD.search(line) or _OF_HER_OWN.search(line):
            return False
        is_a_contact = detail.kind in (Kind.PHONE, Kind.EMAIL)
        if is_a_contact and is_private(self._text, detail):
            return False
        if _TO_TURN_TO.search(line) or (is_a_contact and _TO_ASK.search(line)):
            # In a form, what follows a label and its colon was filled in by her.
            return self._is_ours or ":" not in line
        since = self._brand.words_since(detail.start)
        if not self._is_ours or since is None or "\n" in since:
            return False
        if _IS_ISSUED.search(since.lower()):
            return False
        # A second address on the line is the addressee's, in the next column.
        return is_a_contact or not any(map(str.isdigit, since))

    def _is_an_imprint(self, words: str) -> bool:
        return self._issuer in words or bool(_OF_AN_IMPRINT.search(words))

    def _is_the_payees(self, detail: Detail) -> bool:
        """A proof of payment names the account of the firm that was paid."""
        payee = _PAYEE.search(before(self._text, detail.start, 120))
        return bool(payee and not self._is_hers(payee["name"]))

    def _is_hers(self, firm: str) -> bool:
        words = _NAME_WORD.findall(without_umlauts(firm))
        return not words or any(word in self._writer for word in words)
