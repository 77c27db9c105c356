"""Telling a number or an address that a business publishes from one that is a customer's.

"The workshop is on 0113 496 0277" and "we will call you on 0113 496 0277" differ only in their
words. Our mail can name a third party in endless ways, but has few for its reader's own details.
So the patterns list those few, and names.py finds the third party by grammar.

A published detail protects nothing in that mail. It does not become the company's, so it stays
protected if someone else has written it.
"""

import re
from collections.abc import Container

from gateway.policy.details.authorship import is_one_letter
from gateway.policy.details.brand import Brand
from gateway.policy.details.emails import is_open_to_all
from gateway.policy.details.labels import MONTHS
from gateway.policy.details.names import (
    OF_A_SALE,
    follows_a_body,
    follows_a_place,
    follows_ours,
    is_located,
    is_of_her_home,
    named_owner,
    names_someone_else,
)
from gateway.policy.details.text import Plain, before, is_german
from gateway.policy.details.values import Detail, Kind, Prefix

# A colon holds a sentence open, so that an address below it is still part of it. The dot of an
# abbreviation or of a German date ends none.
_SENTENCE_END = re.compile(
    r"(?:[!?;]|(?:(?<=[a-z]{4})(?<!gmbh|inkl|zzgl|bzgl|evtl|exkl|dept)(?<!nr)(?<!str)"
    rf"|(?<=[0-9]{{2}})(?!\. (?:{'|'.join(sorted(MONTHS))}|und|oder|um|zwischen|in|an|unter)\b)"
    r"|(?<=[0-9][a-z]{2})|(?<= (?:it|us|an|ab|zu))|(?<= (?:ein|aus|auf|bei|mit|vor|uhr)))"
    r"\.)\s|(?<!:)\n[ >]{0,8}\n"
)
_REACH = 160
_LONGEST_LETTER = 1_500

_OF_A_CASE = (
    r"(?:order|ref|booking|case|ticket|claim|policy|invoice|customer|member|tracking|serial)"
)
# In the sentence that these patterns read, an underscore stands for the detail.
_HER_DETAILS = (
    rf"your (?:(?!{_OF_A_CASE})\w+ ){{0,2}}(?:number|(?:direct|private) line)"
    r"|your (?:\w+ ){0,2}(?:mobile|(?:tele)?phone|landline|address|e-?mail|account|iban|home"
    r"|details)|our (?:system|database)|unsere[mr]? (?:system|datenbank)|_ for you\b"
    r"|your (?:flat|house|property|premises)|ihrer wohnung|(?:pick|collect)\w* you\b"
    r"|(?:ihre?[mnr]?|deine?[mnr]?) (?:\w+ )?"
    r"(?:(?:tel\.?|telefon|ruf|mobil\w*|festnetz|fax|bu?e?ro|kontakt|privat)?[ -]?(?:nummer|nr\b)"
    r"|\w*(?:adresse|anschrift|konto|iban|handy|natel|daten))"
    r"|bei uns (?:steht|ist|sind|lautet)|(?:billed|invoiced|addressed|registered) (?:to|at)"
    r"|adressiert|eingetragen|angegeben|on file|records|we have for|we hold|you gave"
    r"|is (?:still )?(?:right|correct)|noch (?:richtig|aktuell)"
    r"|hinterlegt|gespeichert|notiert|vermerkt"
    r"|(?:liefer|rechnungs)(?:adresse|anschrift)|(?:delivery|billing) address|kundin|kunde\b"
)
_OF_HER_DETAILS = re.compile(rf"\b(?:{_HER_DETAILS})")
_OF_HER = re.compile(
    r"\b(?:(?:call|ring|text|phone|reach|contact|e?mail|write to|visit|send)\w* (?:you|her|him)\b"
    r"|(?:we|i|will|ll|going to) (?:\w+ )?(?:call|ring|rang|text|phone|write|e?mail|contact|use)"
    r"|(?:we|i)(?:'ll|'ve| will| have| can| shall| should)? (?:sen[dt]|post|ship|deliver|collect)"
    r"|(?:my|her|his|me|she|mein\w*|mich|mir)\b(?! (?:[ck]olle|own|direct|durchwahl))(?=.*_)"
    r"|(?:a|the) call\b|erreicht (?:sie|dich)|(?:nutzen|verwenden) wir|wir (?:nutzen|verwenden)"
    r"|reach out|(?<!bitte )rufen sie (?:\w+ )?(?<!uns )unter|\w*gerufen"
    r"|customer's|the customer\b|wir (?:haben )?(?:sie|dich)\b|number for you"
    r"|(?:we|i)(?: have|'ve got| had| show) _|you (?:can be|are) |wir haben (?:\w+ )?_"
    r"|updated|changed|noted|added|removed|saved|tried|voicemail (?:at|on)|call-?back|left a"
    r"|gea?e?ndert|versucht|nicht erreicht|zu ihnen|bei ihnen|zu dir|bei dir"
    r"|(?:wir|ich) (?:\w+ )?(?:rufen?|erreichen?|melden?|schicken?|senden?|liefern)\b"
    r"|(?:rufen?|erreichen?|melden?|schicken?|senden?|liefern) (?:wir|ich)"
    r"|wird (?:sie|dich)\b|(?:sind sie|bist du|sie sind|du bist) (?:\w+ ){0,3}unter _"
    r"|(?:rufe|sende|schicke|u?e?berweise) (?:sie|dich|dir|ihnen)\b"
    # After a modal verb, what we are going to do stands at the end of the clause.
    r"|(?:wir|ich|wird)\b(?! (?:bitten|empfehlen|sind))[^,_]*_(?:, [0-9][^,]*|[^,]*)"
    r" (?:abholen|anrufen|erreichen|melden|liefern|zustellen|\w*schicken|\w*senden|u?e?berweisen)"
    rf"|ruft|meldet sich|ru?e?ckruf|{_HER_DETAILS})"
)
# A phone number or an email address is also hers if it is spoken of as a thing, or is sent to.
_OF_A_RECORD = re.compile(
    r"\b(?:(?:the|new|old|this) (?:contact )?(?:number|phone|mobile|landline|address|e-?mail)\b"
    r"(?! (?:for|of|to)\b)|(?:die|neue|alte) \w+(?:nummer|adresse)\b(?! (?:de[rs]|von))"
    r"|(?:(?:geht|lieferung|sendung) an|(?:goes|deliver\w*) to) .*[0-9].*, (?:tel|phone)\S* _"
    r"|(?:sent|went|goes|go|going|gone|e?mailed|texted|way|out) to _|an _|die nummer _ \w"
    r"|(?:yours?|ihre?[mnr]?|deine?[mnr]?)(?: \w+){0,3}(?:,? tel\.| is| ist| lautet|[,:]| \()? _"
    r"|log(?:ged)? ?in|sign(?:ed)? in|user|invit|linked|benutzer|anschluss|geschickt|gesendet"
    r"|verschickt|avisier|kontaktiert|benachrichtigt|informiert|(?:auf|under|has|hat) _"
    r"|_ (?:is|was|has|will|ist|wurde|wird)\b)"
)
_OUR_REGISTRATION = re.compile(
    r"\b(?:our (?:\w+ )?(?:tax|ein)\b|unsere steuer)[^,0-9]{0,24}$"
    r"|\bour (?:\w+ ){0,3}(?:membership|provider|registration) (?:number|no\.?|id) is $"
)
# Whoever is to pay us needs the bank's code too. Her own account is spoken of as hers.
_HOW_TO_PAY = re.compile(r"\b(?:routing|sort code|swift|bic|blz|aba|remit|wire|bacs|payee)\b")
_OF_A_PARTY = re.compile(
    r"\b(?:your|we|i|ihre?[mnr]?|deine?[mnr]?|wir|ich|from|von|paid|sent|payout|mandate?)\b"
    r"|holder|inhaber|\b(?:new|neue)"
)
_PAID_TO = re.compile(r"\b(?:pay|paid|remit|transfer|wire|zahl|u?e?berw|empfanger)")
_PAYEE_LINE = re.compile(
    r"\n(?:paid to|to|payee|beneficiary|empfanger): [a-z][a-z &.'-]{3,50}[0-9 -]{0,9}$"
)
_REST_OF_A_NAME = re.compile(r"[a-z]{0,20}(?: [A-Z&][A-Za-z.]{0,20}){0,4} [0-9 -]{0,9}")
_OF_MONEY_BACK = re.compile(
    r"refund|payout|debit|erstatt|gutschr|guthaben|lastschrift|abbuch|auszahl"
)
_HOURS = (
    r"opening hours|open (?:from|until|daily|mon\w*)|geoffnet|(?:offnungs|sprech)zeit\w*"
    r"|mon?(?:day|tag)?(?: ?- ?| to | bis )(?:fr|sa)\w*|24/7|rund um die uhr"
)
_YOU_MAY = r"(?:^|(?:please|you (?:can|may|could)|welcome to) (?:(?!we |i )\w+ )?)"
# German bids someone with the verb first, or with a modal verb and the main verb last.
_BITTE = r"(?:^|(?<=bitte )|(?<=, )|(?<=oder ))"
_DU_KANNST = r"(?:sie konnen|konnen sie|du kannst|kannst du|wenn sie|wenn du)\b"
# "Schicke es heute" may lack an "ich", so only a "bitte" makes that form a request.
_ASKS = r"(?:(?<=bitte )|(?=[^,]*bitte))"
_TO_CONTACT = (
    rf"{_YOU_MAY}(?:call|ring|phone|contact|reach|e?mail|write|fax|dial|try|ask)\b"
    r"|(?:call|ring|phone|reach|contact|e?mail) (?:us|me directly|them)|my direct|meine durchwahl"
    r"|(?<!you )can be (?:reached|contacted|faxed)|(?<!wir )(?:erreichen|wenden|wa?e?hlen) sie"
    r"|sie (?:erreichen|uns)|erreichst du|du erreichst"
    r"|rufen sie (?:bitte|uns|einfach|gerne?|dort)"
    rf"|{_BITTE}(?:ruf|schreib|wende dich|melde? dich)\b(?! ich)|{_ASKS}(?:rufe|schreibe)\b"
    r"|rufst du|melden sie sich bei"
    rf"|{_DU_KANNST}(?=[^,]*_[^,]*(?:anrufen|wenden|kontaktieren|nachfragen))"
)
_TO_VISIT = (
    r"(?:takes? place|held|meets?|departs?|leaves) (?:at|in|from)|findet\b(?=.*\bstatt)"
    rf"|(?:{_YOU_MAY}|(?:please|you can) (?:(?!we |i |will )[^ ]++ ){{1,24}}(?:and|or) )"
    r"(?:send|ship|return|post|mail|bring|drop|visit|collect|pick|come|take|write|try|park)\b"
    r"|by writing to"
    r"|(?:should|must|can) be (?:sent|returned|posted|mailed|collected)|(?:visit|find|see|to) us"
    r"|you(?:'ll| will| can)? find|sie finden|bitte an|(?:an|zu) uns"
    r"|(?<!wir )(?:senden|schicken|richten|bringen|besuchen|kommen|finden|geben|wenden) sie"
    rf"|{_BITTE}(?:schick|bring|komm)\b(?! ich)|{_ASKS}(?:schicke|sende|bringe)\b"
    r"|(?:findest|bringst|schickst|sendest) du|du findest|retournieren sie"
    r"|(?:ist|sind) an _[^.]* (?:zu |zuruckzu|einzu)(?:senden|schicken|richten)"
    rf"|(?:{_DU_KANNST}|bitte\b)(?=[^,]*_[^.]*"
    r"(?:(?:zuruck|ein)(?:schicken|senden)|retournieren|abgeben|vorbei\w+en))"
    r"|we(?: are|'re) (?:based |located )?at|wir (?:sitzen|befinden)|we have moved"
    r"|(?:our|unsere) (?:\w+ )?\w*(?:address|adresse|anschrift)"
)
_TO_PAY = (
    r"(?:our|unser\w*) (?:\w+[ -])?\w*(?:account|bank|iban|konto|verbindung)|pay(?:able)? to"
    r"|zahlbar|please (?:pay|transfer)|you can pay|payments? (?:can|should|go)"
    r"|u?e?berweisen sie|zahlen sie"
    r"|bitte (?:auf|an)\b|bitte(?= (?:\w+ ){0,6}u?e?berweisen)"
    rf"|{_ASKS}(?:u?e?berweise?|zahle?)\b|bitten (?:wir )?um (?:u?e?berweisung|\w*zahlung)"
    r"|erbitten wir"
)
# In "send us a photo, and then the new one goes to _" the request ends before the detail.
_NEW_CLAUSE = re.compile(r"(?:, dann|\bob|\bwhether) |, (?:falls|wenn|dass) (?=[^,:]*$)")
_BARE_LABEL = re.compile(r"^\s*(?:address|adresse|anschrift):")
_INVITATIONS = {
    Kind.PHONE: re.compile(rf"\b(?:{_TO_CONTACT})"),
    Kind.EMAIL: re.compile(rf"\b(?:{_TO_CONTACT}|{_TO_VISIT})"),
    Kind.POSTAL: re.compile(rf"\b(?:{_TO_VISIT})"),
    Kind.ACCOUNT: re.compile(rf"\b(?:{_TO_PAY})"),
}
# These speak of her, but only as the one who is to go there, call it or pay into it.
_IS_FOR_HER_USE = {
    Kind.POSTAL: re.compile(
        r"\b(?:your (?:nearest|closest|local)|(?:ihre?|deine?|die|der|das) nachst(?:gelegen)?e[rs]?"
        r"(?! \w*(?:termin|liefer|sendung|paket|ables|besuch|abhol|box|wartung)))"
        r" (?:[\w-]+ ){1,2}(?:is|ist|liegt) (?:(?!to |you|ihr|bei )[^ _]+ ){0,5}_"
        r"|\bcan be (?:contacted|found|written to) at _"
        r"|^(?:retouren|rucksendungen) (?:\w+ ){0,4}gehen an [^_]*_"
        r"|\b(?:retouren?|rucksende)a(?:dresse|nschrift)(?: lautet| ist)?:? _"
    ),
    Kind.PHONE: re.compile(
        r"\b(?:give (?:us|them) a (?:call|ring)|number to (?:call|ring))(?: \w+)?:? _"
        r"|\b(?:your (?:\w+ )?(?:manager|advis[eo]r|handler)|ihre? (?:\w+ )?"
        r"(?:ansprechpartner|sachbearbeiter|\w*berater)(?:in)?) (?:is|ist) "
        r"(?:\w+ ){0,2}\w+, (?:tel\. )?_"
    ),
    Kind.ACCOUNT: re.compile(
        r"\b(?:please (?:pay|transfer)) (?:(?!from )[^ _]+ ){0,8}to _|\bpayments? use _"
        rf"|\b(?:{_DU_KANNST}|bitte|ist|sind)"
        r" (?:(?!ihr|dein|von |wir )[^ _]+ ){0,5}auf (?:das konto )?_"
        r" (?:zu )?(?:u?e?berweisen|zahlen|ein(?:zu)?zahlen)"
    ),
}
_CALL_ME = re.compile(
    r"\b(?:(?:call|ring|reach|phone) me|give me a (?:call|ring)|i'm|i am)"
    r"(?: directly| (?:in|at) the \w+)? (?:on|at) _"
    r"|\b(?:sie mich|erreichen mich)\b[^_]{0,24}_"
)
_COLLEAGUE = r"(?:my|our|mein\w*|unser\w*) (?:colleague|kolleg\w+)"
# These are weaker, and count only where nothing in the sentence speaks of her.
_HINTS = {
    Kind.PHONE: re.compile(rf"\b(?:our|unser\w*|their|{_COLLEAGUE}|durchwahl|fax|{_HOURS})\b"),
    Kind.EMAIL: re.compile(rf"\b(?:their|{_COLLEAGUE})\b"),
    Kind.POSTAL: re.compile(
        rf"\b(?:{_HOURS}|schriftlich|abgeben|abholen|vorbeikommen|bei uns|returns|retouren"
        r"|ru?e?cksende\w*|(?:che(?:ck|que)s|complaints) go|parking|parkplatze"
        r"|near you|in (?:ihrer|deiner) nahe"
        r"|(?:call|pop|drop|stop|come|walk) (?:in|by)|(?:return|bring|drop) (?:it|them))\b"
    ),
    Kind.ACCOUNT: re.compile(
        r"vorkasse|verwendungszweck|(?:treuhand|spenden|geschafts|vereins)konto|per u?e?berweisung"
        r"|(?:fees|rent) (?:is|are) paid|as (?:the|your) reference|by bank transfer"
    ),
}
# Britain's mobile numbers start like Stuttgart's landlines, and Germany's like Manchester's.
_GAP = r"[ (0)-]{0,6}"
_MOBILE_ABROAD = rf"(?:\+|00)(?:49{_GAP}1[5-7]|4[14]{_GAP}7|43{_GAP}6(?!62)[5-9]|353{_GAP}8)"
_GERMAN_MOBILE = re.compile(rf"\(?(?:{_MOBILE_ABROAD}|01[5-7]|06(?!62)[5-9][0-9]\b|07[5-9]\b)")
_ENGLISH_MOBILE = re.compile(rf"\(?(?:{_MOBILE_ABROAD}|07|08[3-9]\b|01[5-7][0-9] ?[0-9]{{7}})")
_PERSONAL_MAILBOX = re.compile(r"[^@]*[._0-9]")
_FIELD = re.compile(
    r"(?:^|[\n|])[ >*-]{0,8}(?:(?:[\w.'-]{1,30}+ ){0,2}[\w.'-]{1,30}+, ){0,4}(?:\w{1,12} )?"
    r"(?:(?:tel|\w*phone|telefon|mobile?|cell|handy|festnetz|e-?mail|[ck]onta[ck]t|to|an|cc"
    r"|landline|work|daytime|evening|private?|number|(?:ruf)?nummer)"
    r"[ -]?(?:number|no|nummer|nr|address|adresse)?[.: ]{0,4}|(?<![a-z] ))[<(]?$"
)
_GOES_ON = re.compile(
    r"(?:[,)]{0,2} (?:or|oder|bzw\.|[/|·])|,) \(?(?:(?:by|per|on|at|unter|telefonisch|phone|call"
    r"|tel|telefon|fax)[.:]{0,2} ){0,3}$"
)

_SERVICE_MAILBOX = re.compile(
    r"(?:claims?|support|help|helpdesk|service|care|customer\w*|complaints|returns|warranty|privacy"
    r"|no-?reply|kunden\w+|schaden\w*|hilfe|beschwerde\w*|retouren?|garantie|datenschutz)[@.-]"
)
# Nobody rings her own number, pays into her own account or returns goods to herself.
_WAS_USED_BY_HER = {
    Kind.PHONE: re.compile(
        r"\b(?:i(?: have|'ve)?(?: been| keep| kept)? (?:call|ring|phon|diall?)ing|i(?:'ve)? tried"
        r"|(?<!if )(?:nobody|no one) (?:answers|answered|picks up) (?:on|at)) _"
        r"|\b(?:ich habe?|habe? ich|^hab) (?:\w+ ){0,3}(?:unter|die|bei) _ angerufen"
        r"|_ (?:geht|hebt|nimmt|erreiche ich|erreicht man) (?:niemand|keine)"
        r"|\bich unter (?:der )?_ (?:niemand|keine)"
    ),
    Kind.ACCOUNT: re.compile(
        r"\bi(?: have|'ve)? (?:paid|transferred) (?:[^ _]+ ){0,4}to (?:your (?:bank )?account )?_"
        r"|\b(?:ich habe?|habe? ich) (?:[^ _]+ ){0,8}auf (?:(?:ihr|euer) konto )?_"
        r" (?:u?e?berwiesen|(?:ein)?[bg]ezahlt)"
    ),
    Kind.POSTAL: re.compile(
        r"\bi(?: have|'ve)? (?:returned \w+|sent \w+ back) to _"
        r"|\b(?:ich habe?|habe? ich) (?:[^ _]+ ){0,6}an _ (?:zuruckge(?:schickt|s[ae]nd)|retourn)"
        r"|\bbought \w+ (?:in|at) the (?:\w+ )?(?:shop|store)(?:,| at| on) _"
        r"|\b(?:ich war|war ich|gekauft|trainiere) (?:\w+ )?im (?:markt|laden|studio)"
        r",? (?:[ai]n der )?_"
    ),
}
# These speak of no one in particular, and so of a business.
_RANG_A_BUSINESS = re.compile(
    r"\b(?<!you )(?:rang|called|phoned|tried(?: ringing| calling)?)"
    r" (?:them|the (?:\w+ )?(?:store|shop|branch|depot)) (?:on|at) $"
    r"|\b(?:rang|called|tried) the (?:[\w-]+ )?number on the \w+,? $"
    r"|\b(?:text|card|letter|leaflet|box|site|sign)\b.{0,40} (?:said|says) (?:to )?(?:ring|call) $"
)
_NEAR_OURS = re.compile(r"near your \w+ (?:at|on) $")
_MINE = re.compile(r"\b(?:my|our|me|us|live|near|mein\w*|unser\w*|mich|mir|uns|wohne\w*)\b")


def is_offered(plain: Plain, detail: Detail, brand: Brand) -> bool:
    """For a detail in our own words, also where a customer quotes them."""
    invitation = _INVITATIONS.get(detail.kind)
    if detail.kind is not Kind.CARD and _OUR_REGISTRATION.search(
        before(plain.lower, detail.start, 48)
    ):
        return True
    if invitation is None:
        return False
    left, right = _sentence(plain.lower, detail)
    sentence = " ".join(f"{left.replace('_', ' ')} _ {right}".replace(">", " ").split())
    # "If your phone is lost, please ring _" has words of both kinds, and the later ones count.
    gap = sentence.index("_")
    begins = max((each.end() for each in _NEW_CLAUSE.finditer(sentence, 0, gap)), default=0)
    invited = [each.start() for each in invitation.finditer(sentence, begins) if each.start() < gap]
    clause = sentence[max(invited, default=0) :]
    lead = clause.partition("_")[0]
    if detail.kind is Kind.PHONE and _is_the_writers(plain, detail, sentence):
        return True
    owner = named_owner(plain, detail)
    if owner and not _OF_HER.search(f"{owner}_"):
        return not _OF_HER_DETAILS.search(lead)
    if (said := _IS_FOR_HER_USE.get(detail.kind)) and said.search(sentence):
        return detail.kind is not Kind.ACCOUNT or not _OF_MONEY_BACK.search(sentence)
    if _OF_HER.search(clause) or (detail.kind is Kind.ACCOUNT and _OF_MONEY_BACK.search(left)):
        return False
    if detail.kind is Kind.POSTAL and follows_a_place(plain, detail):
        return not OF_A_SALE.search(lead)
    if invited or _is_a_service_mailbox(detail) or _HINTS[detail.kind].search(sentence):
        return True
    if detail.kind is Kind.POSTAL:
        is_ours = brand.may_lead_to(detail.start) and not is_of_her_home(_BARE_LABEL.sub("", left))
        return is_ours or follows_a_body(plain, detail, left) or is_located(sentence)
    if detail.kind is Kind.ACCOUNT:
        return bool(_HOW_TO_PAY.search(sentence)) and not _OF_A_PARTY.search(sentence)
    if is_private(plain.lower, detail):
        return False
    is_a_record = _OF_A_RECORD.search(sentence) or _FIELD.search(left)
    return not is_a_record and names_someone_else(plain, detail, left)


def is_said_to_be_ours(plain: Plain, detail: Detail) -> bool:
    """For a detail in a customer's words, such as "your shop at 12 Elm Street"."""
    left, right = _sentence(plain.lower, detail)
    if (used := _WAS_USED_BY_HER.get(detail.kind)) and used.search(f"{left}_{right}"):
        return not _MINE.search(f"{left} {right}")
    if detail.kind is Kind.PHONE and _RANG_A_BUSINESS.search(left):
        return not _MINE.search(left)
    if not follows_ours(plain, detail) and not _is_a_service_mailbox(detail):
        return False
    return not _MINE.search(_NEAR_OURS.sub("", left[-32:]))


def follows_the_company(plain: Plain, detail: Detail, brand: Brand) -> bool:
    """For anyone's words. A mobile number after the company's name is rather the writer's."""
    if _PAYEE_LINE.search(before(plain.lower, detail.start, 80)):
        since = brand.words_since(detail.start) or ""
        if _REST_OF_A_NAME.fullmatch(since) and detail.kind is not Kind.CARD:
            return True
    if detail.kind not in _INVITATIONS or not brand.leads_to(detail.start):
        return False
    left = _sentence(plain.lower, detail)[0]
    if detail.kind is Kind.ACCOUNT:
        # Her account with the company follows its name as well, but nothing is paid to that.
        return bool(_PAID_TO.search(left)) and not _OF_MONEY_BACK.search(left)
    return detail.kind is Kind.POSTAL or not is_private(plain.lower, detail)


def speaks_of_her(left: str, right: str = "") -> bool:
    """For the words of ours around a detail."""
    return bool(_OF_HER.search(f"{left}_{right}"))


def is_of_money_back(words: str) -> bool:
    return bool(_OF_MONEY_BACK.search(words))


def names_her_details(words: str) -> bool:
    """For words of ours, such as "your number" or "on file"."""
    return bool(_OF_HER_DETAILS.search(words))


def goes_on_from(plain: Plain, detail: Detail, ends: Container[int]) -> bool:
    """Whether it is another way to reach whoever has the published detail that ends just before."""
    if detail.kind is not Kind.PHONE or is_private(plain.lower, detail):
        return False
    joint = _GOES_ON.search(plain.lower, max(detail.start - 40, 0), detail.start)
    return bool(joint and joint.start() in ends)


def _is_the_writers(plain: Plain, detail: Detail, sentence: str) -> bool:
    """In our mail "call me" is a colleague's, unless a customer's words may have been pasted in."""
    if not _CALL_ME.search(sentence) or is_private(plain.lower, detail):
        return False
    return detail.start <= _LONGEST_LETTER and is_one_letter(plain.lower[: detail.start])


def _sentence(text: str, detail: Detail) -> tuple[str, str]:
    """What stands before the detail in its sentence, and what stands after it."""
    left = _SENTENCE_END.split(before(text, detail.start, _REACH))[-1]
    end = _SENTENCE_END.search(text, detail.end, detail.end + _REACH // 4)
    right = text[detail.end : end.start() if end else detail.end + _REACH // 4]
    return left, right.partition("\n")[0]


def is_private(text: str, detail: Detail) -> bool:
    """Whether it is a mobile number, or a mailbox that is named for a person or open to anyone."""
    if detail.kind is Kind.EMAIL:
        address = detail.key.removeprefix(Prefix.EMAIL)
        return bool(_PERSONAL_MAILBOX.match(address)) or is_open_to_all(address.rpartition("@")[2])
    mobile = _GERMAN_MOBILE if is_german(text, detail.start) else _ENGLISH_MOBILE
    return bool(mobile.match(text, detail.start))


def is_a_mobile(text: str, detail: Detail) -> bool:
    return detail.kind is Kind.PHONE and is_private(text, detail)


def _is_a_service_mailbox(detail: Detail) -> bool:
    return detail.kind is Kind.EMAIL and bool(_SERVICE_MAILBOX.match(detail.key, len(Prefix.EMAIL)))
