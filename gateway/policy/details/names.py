"""The name that stands just before a phone number or an address, and says whose it is.

Articles, prepositions and capitals show a name in any trade. The patterns therefore read the text
with its capitals, and end where the detail starts.
"""

import re

from gateway.policy.details.everyday import TIME_WORDS
from gateway.policy.details.labels import MONTHS
from gateway.policy.details.text import Plain, before
from gateway.policy.details.values import Detail, Kind

_NAME = r"(?:Dr\.|St\.|[A-Z][\w'-]{0,30}+|[0-9]{1,3}|&)"
_NOUN = (
    r"(?!(?:is|are|was|will|has|to|at|on|for|ist|wird|hat|an|auf|unter|number|mobile)\b)"
    r"[\w'-]{1,30}+"
)
_OUR = r"(?:[Oo]ur|[Uu]nser\w{0,2})"
_THE = r"(?:[Tt]he|[Dd](?:er|ie|as|em|en))"
_LEGAL_FORM = r"(?:Ltd|Inc|LLC|plc|GmbH|AG|KG|eG|e\. ?V)\.?"
_PUBLIC_PLACE = (
    r"(?:branch|showroom|post office|town hall|airport|terminal|meeting point|venue|reception"
    r"|(?:pick-?up|drop-?off|collection) point|\w*station|campus|clinic|hospital|pharmacy|library"
    r"|\w*filiale|geschaftsstelle|paketshop|rathaus|flughafen|treffpunkt|\w*klinik\w*|apotheke"
    r"|car park|parking (?:lot|garage)|parkhaus|\w*bahnhof|schauraum|werksverkauf"
    r"|(?:kurs|prufungs|veranstaltungs|abhol|ruckgabe)ort|(?:kunden|service)(?:cent(?:er|re)|zentrum))"
)
_PLACE = (
    r"(?i:\w*(?:shop|store|office|cent(?:re|er)|warehouse|depot|department|surgery|practice|partner"
    r"|hotel|school|studio|gym|club|lager|laden|buro|niederlassung|werkstatt|zentrum|zentrale|halle"
    r"|abteilung|praxis|geschaft|schule|standort|labor|[gstz]amt|ordination|spital)|lab"
    rf"|approved garage|supplier|dealer|repairer|ombuds\w+|schlichtungs\w+|{_PUBLIC_PLACE})"
)
_APPOSED = r"(?:[,:]\s| \()[ >]{0,8}(?:Unit )?$"
# Between a place and its address stand only its name or its town, and a word such as "at".
_THERE = (
    rf"(?: (?:{_NAME}|in|is|ist|liegt|befindet sich|address)){{0,4}}"
    r"(?:,? \(?(?:at|on|in|is|an der|der|am|unter|[Tt]el\.?)){0,3}"
    r"[ ,:(]{0,3}(?:\n[ >]{0,8})?(?:Unit )?"
    # Of a street abroad, such as Rue de la Paix, only the last word is taken for the address.
    r"(?:[A-Z][a-z]{2,12} (?:(?:de[ls]?|dels|dell[aeo]|dei|d[aiou]|l[ae]s?) ){1,2}"
    r"|(?:Via|Rue|Calle|Carrer|Avenida|Rua|Piazza) )?$"
)
# Only a name may stand between someone and their number, as in "our plumber Al Day (tel. _)".
_SOMEONES_NUMBER = re.compile(
    rf"\b(?:{_OUR}(?: {_NOUN}){{1,3}}|{_THE} {_NOUN},?(?= [A-Z]))(?:,? {_NAME}){{0,4}}"
    r"(?:[ ,:(-]{1,3}(?i:tel|telefon|phone|mobile?|direct|directly|direkt|is|on|at|unter)\.?){0,3}"
    r"[ ,:(-]{1,3}$"
)
_OUR_PLACE = re.compile(rf"\b{_OUR}(?: {_NOUN}){{1,3}}(?:,? {_NAME}){{0,7}}(?:{_APPOSED}|{_THERE})")
_A_PLACE = re.compile(
    rf"\b(?:{_PLACE}|{_LEGAL_FORM})"
    # A place may be a heading, with what it serves before the colon and its name after it.
    rf"(?:(?: (?:for|fur|in)(?: {_NOUN}){{1,2}})?(?:(?: is| ist| lautet)?:\s{_NAME})?){_THERE}"
)
_NAMED = (
    rf"(?: {_NAME})(?: (?:{_NAME}|in|of|and|fur|und|am|im|zum|zur|an der)){{0,4}}"
    r"(?:,\s| \()(?:Unit )?$"
)
# Something is "for" or "to" a person, but "at", "with" or "the" goes with a body.
_A_BODY = re.compile(
    rf"\b(?:{_THE}|[Aa]t|[Ww]ith|by|[Tt]ry|[Bb]eim?|[Ii]m|[Ii]ns|zum|is|ist|sind|are){_NAMED}"
    rf"|\b(?:[Aa]t|[Ww]ith|by|[Tt]ry|[Bb]eim?)(?: {_THE})?(?: {_NAME}){{1,4}}"
    r" (?:at|on|[ai]n der|am) $"
)
_ANY_NAME = re.compile(rf"\b(?!(?:to|an|auf|for|fur|as|als|of|von)\b)[a-z]{{2,20}}{_NAMED}")
_SOMEONE_ELSE = re.compile(
    r"[a-z,] (?!I\b|[A-Z][a-z]{2,5}day)[A-Z]\w|^\s*[A-Z]\w+(?::| [A-Z])|[a-z](?:[,:] | \()$"
    r"|\b(?:(?:is|are|them) (?:on|at) |(?:number|line) (?:is|for .*) |unter |uber |e?mail |call )$"
    r"|\b(?i:questions?|queries|enquiries|help|\w*fragen|hilfe)\b"
    r"|\b(?:team|desk|department) (?:on|at) $"
)
_PHONE_FOLLOWS = re.compile(r"[ ,(]{1,3}(?:(?:tel|telefon|phone|on)[.: ]{1,3})?[(+]?[0-9]{2}")
_TITLE = re.compile(r"\b(?:mrs?|ms|miss|herrn?|frau|familie)\b")
_GREETED = re.compile(
    r"(?:Hi|Hello|Dear|Hallo|Guten|Sehr|Lieber?)\b[^\n,]{0,40} ([A-Z][a-z]{2,30}),"
)
_CAPITALISED = re.compile(r"\b[A-Z][a-z]{2,30}")
# These name the customer or her home, whatever grammar stands around them.
_OF_THE_CUSTOMER = re.compile(
    r"\b(?:flat|apartment|house|cottage|home|property|farm|lodge|site|address|neighbou?r|tenant"
    r"|customer(?! (?:care|serv|supp))|client|guest|patient|member|\w*holder|recipient|owner"
    r"|record|system|haus|objekt|nachbar\w*|\w*(?:wohnung|adresse|anschrift|anschluss|mieter"
    r"|inhaber|nehmer|empfanger|vertragspartner|(?:bau|liefer|verbrauchs|nahme)stelle)(?:in)?)s?\b"
)
_OF_A_CALL_OUT = re.compile(
    r"\b(?:engineer|technician|driver|fitter|surveyor|crew|van\b|deliver|arriv|install|kommt"
    r"|home visit|\w*(?:techniker|monteur|fahrer\b|gutachter|meister|besuch\b|lieferung|montage))"
)
_OF_A_MEETING = re.compile(r"\b(?:team|visit|appointment|you|sie|ihnen|\w*termin)\b")
# These say where something is to be found. At her own address, something is done or supplied.
_LOCATES = re.compile(
    r"\b(?:there(?: is| are|'s)|es gibt|gibt es|nearest|closest)\b"
    r"[^_]*\b(?:at|on|in|is|der|am|ist),? _"
    r"|\b(?:(?:is|are)(?: located| based| situated)? (?:at|on)"
    r"|(?:liegt|liegen|befinde[nt] sich)(?: \w+)? (?:[ai]n der|am|im)) _"
    r"|\b(?:(?:in|at|from|outside|opposite|behind) the|im|beim|am) (?:[\w-]+ ){1,3}"
    r"(?:at|on|[ai]n der) _"
)
_OF_HER_AFFAIRS = re.compile(
    r"\b(?:your?|we|i|ihnen|ihre?[mnr]?|dein\w*|wir|ich|no|not|kein\w*|nicht|meter|fault|outage"
    r"|leak|supply|service|parcel|order|\w*zahler|\w*storung|\w*schaden|paket|sendung|keller"
    r"|kitchen|\w*room|appointment|\w*termin|collection|abholung|\w+day|\w+tag|mittwoch)\b"
)
# A shop or a school can be our customer too.
OF_A_SALE = re.compile(
    r"invoice|bill|deliver|ship|goes to|going to|rechnung|liefer|geht an|gehen an"
)
_YOURS = re.compile(r"\b(?:your|ihre?[mnr]?|deine?[mnr]?)\b")
_POSSESSIVE = re.compile(
    r"\b(?:[Yy]our|[Hh]er|[Hh]is|[Ii]hre?[mnr]?|[Dd]eine?[mnr]?) (?:(?!is |ist |liegt )\w+ ){0,2}$"
)

# "Ihr Laden" is ours and "ihr Laden" is hers. At the start of a line, "Your office" is rather the
# label of a form's field.
_YOUR = r"(?<=[\w.,] )(?:[Yy]our|Ihre?[mnrs]?|[Ee]uer|[Ee]ure[mnr]?) "
# In "I await your call on _", the call is ours and the number is hers.
_WHAT_SHE_AWAITS = (
    r"(?i:call(?:-?back)?|reply|answer|response|message|text|feedback|quote|offer|confirmation|news"
    r"|\w*(?:anruf|ruckruf|rueckruf|antwort|meldung|nachricht|angebot|bestatigung|bescheid)|sms)\b"
)
_SAID_TO_BE_OURS = {
    Kind.PHONE: re.compile(
        rf"{_YOUR}(?:{_NOUN} )?(?!{_WHAT_SHE_AWAITS}){_NOUN}"
        rf"(?: (?!{_WHAT_SHE_AWAITS}){_NAME}){{0,3}}"
        r"(?: \((?:Tel\.:? )?| (?:on|at|unter) )$"
        rf"|{_YOUR}(?:[\w-]+ ){{0,2}}(?:{_PLACE}|(?i:\w*(?:line|desk|service|dienst))){_THERE}"
        r"|\b[Ii](?: have|'ve)? (?:called|rang|phoned|diall?ed|tried (?:calling|ringing)) $"
        rf"|{_YOUR}\w*nummer,? $"
        r"|(?i:hotline|helpline|customer (?:service|care)s?|kunden(?:service|dienst)|notdienst)"
        r"[ :(]{1,3}(?:Tel\.:? )?$"
    ),
    Kind.POSTAL: re.compile(
        rf"(?:{_YOUR}(?:[\w-]+ ){{0,2}}{_PLACE}|\b(?:Returns|Retouren)(?:, {_NAME}(?: {_NAME})?)?"
        r"|\b(?:their|ur) (?:\w+ )?(?:depot|branch|store|shop)"
        rf"|\b(?:went to|was (?:at|in)|visited) the (?:\w+ )?{_PLACE}"
        rf"|(?:\b(?:[Tt]he|[Dd]er|[Ii]m|[Aa]m) (?:\w+ )?|\n)(?i:{_PUBLIC_PLACE})){_THERE}"
    ),
}


def named_owner(plain: Plain, detail: Detail) -> str:
    """The words that say whose it is, such as "our lockbox at" or "the caretaker Al Day (".

    Whatever is "ours" at an address is a place, unless it is someone who comes to her.
    """
    if detail.kind is Kind.POSTAL:
        owner = _owner(_OUR_PLACE, plain, detail)
        return "" if _OF_A_CALL_OUT.search(owner) or _OF_A_MEETING.search(owner) else owner
    return "" if detail.kind is Kind.ACCOUNT else _owner(_SOMEONES_NUMBER, plain, detail)


def follows_a_place(plain: Plain, detail: Detail) -> bool:
    return bool(_owner(_A_PLACE, plain, detail))


def follows_ours(plain: Plain, detail: Detail) -> bool:
    """For a customer's words, in which "your shop" is the company's."""
    said = _SAID_TO_BE_OURS.get(detail.kind)
    return bool(said and said.search(before(plain.cased, detail.start, 70)))


def names_someone_else(plain: Plain, detail: Detail, left: str) -> bool:
    """Whether the start of the sentence, `left`, has anyone whose the detail could be."""
    cased = before(plain.cased, detail.start, len(left))
    return bool(_SOMEONE_ELSE.search(cased)) and not _OF_THE_CUSTOMER.search(left[-32:])


def follows_a_body(plain: Plain, detail: Detail, left: str) -> bool:
    """A name with an address, amid a sentence that sends nothing there, is someone to turn to."""
    has_a_phone = _PHONE_FOLLOWS.match(plain.lower, detail.end)
    name = _owner(_A_BODY, plain, detail) or (has_a_phone and _owner(_ANY_NAME, plain, detail))
    if not name or is_of_her_home(left):
        return False
    is_a_day = name.strip(" ,(").rpartition(" ")[2] in MONTHS | TIME_WORDS
    return not is_a_day and bool(has_a_phone or not _TITLE.search(name))


def is_of_her_home(words: str) -> bool:
    """Whether they name the customer or her home, or send something or someone there."""
    return any(each.search(words) for each in (_OF_THE_CUSTOMER, OF_A_SALE, _OF_A_CALL_OUT))


def is_located(sentence: str) -> bool:
    """Whether it says where a place is, and has no word for her. An underscore is the address."""
    if not _LOCATES.search(sentence):
        return False
    return not _OF_HER_AFFAIRS.search(sentence) and not is_of_her_home(sentence)


def _owner(pattern: re.Pattern[str], plain: Plain, detail: Detail) -> str:
    """The words just before the detail that name whose it is, unless they may name the customer.

    She may be "your shop" or "the tenant", or have the name with which the mail greets her.
    """
    words = before(plain.cased, detail.start, 100)
    found = pattern.search(words)
    if not found or _POSSESSIVE.search(words, 0, found.start()):
        return ""
    owner = found[0].lower()
    if _YOURS.search(owner) or (pattern is not _A_PLACE and _OF_THE_CUSTOMER.search(owner)):
        return ""
    greeting = _GREETED.match(plain.cased)
    return "" if greeting and greeting[1] in _CAPITALISED.findall(found[0]) else owner
