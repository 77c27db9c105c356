"""Postal addresses. Each is known by its street and house number, or by a postcode with letters."""

import re
from collections.abc import Iterator

from gateway.policy.details.labels import MEASURE, MONTHS
from gateway.policy.details.text import before, matches, without_umlauts, word_set
from gateway.policy.details.values import Detail, Kind, Prefix

_HOUSE = re.compile(
    r"[0-9](?<![0-9][0-9])(?<![0-9][.,:/-][0-9])[0-9]{0,4}+(?![.,:][0-9]{1,2}\b)"
    r"(?P<rest>(?:[a-z]| [a-h](?= ?[,.\n/]| [0-9]|$))?(?: ?[-/] ?[0-9]{1,3}[a-z]?\b){0,3})(?!\w)"
)
_WORD = re.compile(r"[^\W_]+")

# The name comes first, as in Lindenstraße 12. It is read backwards from the number.
_REVERSED_NAME = re.compile(r"\s{0,4}(?:\.?rn\s)?\.?((?:[^\W\d_]{1,40}+(?:[ -]\.?|\s{2,3})?){1,5})")
_SURE_ENDING = re.compile(r"(?:str|weg|gasse|allee|platz|damm|ufer|chaussee|promenade|stieg|pfad)$")
_LIKELY_ENDING = re.compile(
    r"(?:ring|markt|hof|berg|park|graben|steig|wall|kamp|zeile|feld|garten|anger|rain|kai|quai"
    r"|gurtel|lande|deich|redder|twiete|winkel|grund|tor|matte?|halde|brucke|wiese|hohe|blick)$"
)
_NO_STREET = re.compile(
    r"(?:park|stell|sitz|arbeits|speicher|steck|lager|liege|fenster|kurs|listen)platz$"
    r"|(?:versand|post|rechts|ruck|zahlungs|feder|liefer|hin|vor|um)weg$"
)
_LEADS = word_set(
    "am im an auf zum zur beim hinter unter vor in rue via chemin route avenue piazza"
)
_ARTICLES = word_set("der den dem de du des la")
_SPEAKS_OF_AN_ADDRESS = re.compile(
    r"adress|anschrift|address|wohn|umzug|gezogen|ziehe|liefer|schick|\blive|moved|deliver|\bship"
)

# The number comes first, as in 12 Elm Street.
_SURE_TYPES = {
    "street": "st", "road": "rd", "avenue": "ave", "av": "ave", "lane": "ln", "boulevard": "blvd",
    "crescent": "cres", "terrace": "ter", "terr": "ter", "tce": "ter", "parkway": "pkwy",
    "highway": "hwy", "mews": "mews", "quay": "quay",
}  # fmt: skip
_TYPES = _SURE_TYPES | {
    "drive": "dr", "court": "ct", "crt": "ct", "place": "pl", "close": "cl", "square": "sq",
    "circle": "cir", "gardens": "gdns", "grove": "gr", "trail": "trl", "heights": "hts",
    "park": "pk", "parade": "pde", "plaza": "plz",
}  # fmt: skip
_TYPES |= {short: short for short in _TYPES.values()}
_TYPES |= {
    word: word
    for word in word_set("""
        way walk row hill rise view green wharf yard gate loop pike alley path vale end cottages
        villas meadow meadows fields chase croft crossing ridge run cove bank lawn lawns
    """)
}
_SURE = frozenset([*_SURE_TYPES, *_SURE_TYPES.values()])
_DIRECTIONS = word_set(
    "n s e w ne nw se sw north south east west northeast northwest southeast southwest"
)
_NO_NAME = MONTHS - {"may"} | word_set("""
    a an and are as at be but by for from has have i if in is it my of on or our so that this to
    was we were will with you your und oder ist die der das
""")
_NAME_AFTER = re.compile(
    r",?\s{1,3}((?:(?:[^\W\d_]|[0-9]{1,3}(?=st|nd|rd|th))[\w']{0,30}+\.?[\s-]{0,2}){1,5})"
)
_BOX = re.compile(r"\b(?:p\.? ?o\.? ?box|postfach) ?$")
_BOX_NUMBER = re.compile(r"(?:box|postfach) ?([0-9](?: ?[0-9]){1,7})\b")

_LETTERED_POSTCODE = re.compile(
    r"(?<![\w-])(?:[a-z]{1,2}[0-9][a-z0-9]? {0,2}[0-9][abd-hjlnp-uw-z]{2}"  # the United Kingdom
    r"|[a-z][0-9][a-z][ -]?[0-9][a-z][0-9]"  # Canada
    r"|[ac-fhknprtv-y][0-9][0-9w] ?"  # Ireland
    r"(?=[0-9]{0,3}[a-z])(?=[a-z]{0,3}[0-9])[0-9ac-fhknprtv-y]{4}"
    r")(?![\w-])"
)
_GAP = r"(?: {0,2}[,|·•/-]? {0,2}\n?[ >]{0,8})"
_FLAT = (
    r"(?i:(?:apt|apartment|suite|ste|unit|flat|floor|top|stiege|tur|whg|wohnung|#)\.? ?#?\w{1,4}\b"
    r"|[0-9]{1,2}\. ?(?:og|stock|etage)(?: links| rechts)?|[ns][ew]\b)"
)
_TOWN = r"[A-Z][A-Za-z'-]{1,30}+"
# What follows the street is part of the mark, and its postcode is then no order number.
_REST = re.compile(
    rf"\.?(?:{_GAP}{_FLAT}){{0,2}}(?P<town>{_GAP}(?:in )?(?:"
    rf"(?:(?:D|A|CH|DE|AT)[- ])?(?P<first>[0-9]{{4,5}}) {{1,2}}(?:St\. "
    rf"|Bad )?[A-Za-z][A-Za-z-]{{2,30}}"
    rf"|(?:{_TOWN}\.?{_GAP}){{1,6}}?(?:(?P<last>[0-9]{{5}})(?:-[0-9]{{4}})?\b"
    rf"|(?:[0-9]{{1,2}}{_GAP})?(?i:{_LETTERED_POSTCODE.pattern}))))?"
)
_IS_OF_AN_ORDER = re.compile(
    r"(?i)order|bestell|rechnung|invoice|nummer|number|\bnr\b|\bref|\btel|phone"
)


def postal_addresses(text: str, cased: str) -> tuple[list[Detail], list[tuple[int, int]]]:
    """The details, and the spans whose digits belong to an address and are no other number."""
    details: list[Detail] = []
    taken: list[tuple[int, int]] = []
    for house in matches(_HOUSE, text):
        start = house.start()
        if text[start - 1 : start].isalpha() and not _ends_in_a_street(text, start):
            continue
        for street in (*_named_before(text, cased, house), *_named_after(text, cased, house)):
            if not street.is_personal:
                details.append(street)
                continue
            end, postcode = _rest(cased, street.end)
            details.append(street._replace(end=end))
            taken.append((street.start, end))
            if postcode:
                details.append(Detail(Prefix.POSTCODE + postcode, Kind.POSTAL, end - 1, end, False))
    for match in matches(_LETTERED_POSTCODE, text):
        key = Prefix.POSTCODE + "".join(_WORD.findall(match[0]))
        # Without its space, it could as well be a model's name or a booking's code.
        is_sure = " " in match[0] or any(end == match.end() for _, end in taken[-50:])
        details.append(Detail(key, Kind.POSTAL, *match.span(), is_sure))
    for match in matches(_BOX_NUMBER, text):
        label = _BOX.search(text, max(match.start() - 8, 0), match.start(1))
        if label:
            end, _ = _rest(cased, match.end())
            key = f"{Prefix.STREET}box {match[1].replace(' ', '')}"
            details.append(Detail(key, Kind.POSTAL, label.start(), end))
            taken.append((label.start(), end))
    return details, taken


def _ends_in_a_street(text: str, position: int) -> bool:
    return before(text, position, 7).endswith(("str", "strasse", "weg", "gasse", "platz", "allee"))


def _rest(cased: str, position: int) -> tuple[int, str | None]:
    """Where the address ends, and its postcode if that has only digits."""
    rest = _REST.match(cased, position, position + 200)
    if not rest or rest[0] in ("", ".") or _IS_OF_AN_ORDER.search(rest[0]):
        return position, None
    return rest.end(), rest["first"] or rest["last"]


def _named_before(text: str, cased: str, house: re.Match[str]) -> Iterator[Detail]:
    number = text[house.start() : house.start("rest")]
    found = _REVERSED_NAME.match(before(text, house.start(), 80)[::-1])
    if not found or len(number) > 3 or number[0] == "0":
        return
    offset = house.start() - found.end(1)
    words = list(_WORD.finditer(text, offset, house.start() - found.start(1)))
    name = without_umlauts(words[-1][0].replace("strasse", "str"))
    name = name.removesuffix("pl") + "platz" if name.endswith("pl") else name
    ending = _SURE_ENDING.search(name) or _LIKELY_ENDING.search(name)
    first = len(words) - 1
    if ending and ending.start() == 0 and first > 0:
        first -= 1
        name = without_umlauts(words[first][0]) + name
    if len(name) < 4 or name in _NO_NAME or MEASURE.match(text, house.end()):
        return
    lead = _lead(words, cased)
    is_capitalised = cased[words[first].start()].isupper()
    if ending and ending.re is _SURE_ENDING and not _NO_STREET.search(name):
        is_sure = is_capitalised or first == len(words) - 1 or ending[0] == "str"
    elif (rest := _REST.match(cased, house.end(), house.end() + 200)) and rest["first"]:
        is_sure = is_capitalised and not _IS_OF_AN_ORDER.search(name + rest[0])
    elif not ending and lead is None:
        return
    else:
        is_sure = is_capitalised and (
            (lead is not None and (bool(ending) or cased[words[lead].start()].isupper()))
            or bool(ending and _SPEAKS_OF_AN_ADDRESS.search(before(text, offset + 20, 80)))
        )
    while first > 0 and text[words[first].start() - 1] == "-":
        first -= 1
    if lead is not None and cased[words[lead].start()].isupper():
        first = min(first, lead)
    key = f"{Prefix.STREET}{name} {number}"
    yield Detail(key, Kind.POSTAL, words[first].start(), house.end(), is_sure)


def _lead(words: list[re.Match[str]], cased: str) -> int | None:
    """Which word starts a name such as Am Markt or An der Alten Mühle."""
    for index in range(len(words) - 2, -1, -1):
        word = words[index][0]
        if word in _LEADS:
            return index
        if (
            word not in _ARTICLES
            and not word.endswith("en")
            and cased[words[index].start()].islower()
        ):
            break
    return None


def _named_after(text: str, cased: str, house: re.Match[str]) -> Iterator[Detail]:
    found = _NAME_AFTER.match(text, house.end())
    if not found:
        return
    number = text[house.start() : house.start("rest")]
    words = list(re.compile(r"[\w']+").finditer(text, *found.span(1)))
    while len(words) > 2 and words[0][0] in _DIRECTIONS and words[1][0] not in _TYPES:
        del words[0]
    if words[0][0] in _NO_NAME or (MEASURE.match(text, house.end()) and len(words[0][0]) > 1):
        return
    named = words[1] if words[0][0] in ("st", "saint", "the") and len(words) > 1 else words[0]
    name = named[0].replace("'", "")
    last = None
    for word in words[1:]:
        if word[0] in _NO_NAME or (last and (last[0] in _SURE or word[0] not in _TYPES)):
            break
        if word[0] in _TYPES:
            last = word
    is_capitalised = not cased[named.start()].islower()
    if last:
        is_sure = last[0] in _SURE or (is_capitalised and cased[last.start()].isupper())
        is_sure = is_sure or _rest(cased, last.end())[0] > last.end()
        key = f"{Prefix.STREET}{number} {name} {_TYPES[last[0]]}"
        yield Detail(key, Kind.POSTAL, house.start(), last.end(), is_sure)
    elif is_capitalised and len(number) < 5 and len(name) > 3:
        rest = _REST.match(cased, named.end(), named.end() + 200)
        is_sure = bool(rest and rest["town"] and not rest["first"]) and not _IS_OF_AN_ORDER.search(
            name
        )
        key = f"{Prefix.STREET}{number} {name}"
        yield Detail(key, Kind.POSTAL, house.start(), named.end(), is_sure)
