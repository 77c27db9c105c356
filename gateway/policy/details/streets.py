"""A street's name and a house number, in either order.

Any name beside a small number is looked up. It is someone's only where the text shows it to be an
address: by a word such as Straße or Road, or by the postcode that follows.
"""

import re
from collections.abc import Iterator

from gateway.policy.details.everyday import EVERYDAY_WORDS
from gateway.policy.details.labels import MEASURE, MONTHS, Label, label_before, label_of
from gateway.policy.details.postcodes import rest_of_address
from gateway.policy.details.text import before, without_umlauts, word_set
from gateway.policy.details.values import Detail, Kind, Prefix

HOUSE = re.compile(
    r"(?P<number>[1-9](?<![0-9][0-9])(?<![0-9][.,:/-][0-9])[0-9]{0,4}+)(?![.,:][0-9]{1,2}\b)"
    r"(?:[a-z]| [a-h](?= ?[,.\n/]| [0-9]|$))?(?: ?[-/] ?(?P<last>[0-9]{1,4})[a-z]?\b){0,3}(?!\w)"
)
_WORD = re.compile(r"[\w']+")

# Where the name comes first, as in Lindenstraße 12, it is read backwards from the number.
_REVERSED_NAME = re.compile(r"\s{0,4}(?:\.?rn\s)?\.?((?:[^\W\d_]{1,40}+(?:[ -]\.?| {2,3})?){1,5})")
_SURE_ENDING = re.compile(r"(?:str|weg|gasse|allee|platz|damm|ufer|chaussee|promenade|stieg|pfad)$")
_LIKELY_ENDING = re.compile(
    r"(?:ring|markt|hof|berg|park|graben|steig|wall|kamp|zeile|feld|garten|anger|rain|kai|quai"
    r"|gurtel|deich|redder|twiete|winkel|grund|matte?|halde|brucke|wiese|hohe|blick|bach)$"
)
_NO_STREET = re.compile(
    r"(?:park|stell|sitz|arbeits|speicher|steck|lager|liege|fenster|kurs|listen)platz$"
    r"|(?:versand|rechts|zahlungs|feder|liefer)weg$"
)
_LEADS = word_set("""
    am im an auf zum zur beim hinter unter vor in strasse platz allee rue via chemin route piazza
""")
_ARTICLES = word_set("der den dem des de du la")
_SPEAKS_OF_AN_ADDRESS = re.compile(r"adress|anschrift|address|wohn|umzug|gezogen|ziehe|\ban:")
_STARTS_A_SENTENCE = re.compile(r"(?:^|[.!?\n])\s*$")

# Where the number comes first, as in 12 Elm Street, the street's type has one spelling in the key.
_SURE_TYPES = {
    "street": "st", "road": "rd", "avenue": "ave", "av": "ave", "lane": "ln", "boulevard": "blvd",
    "crescent": "cres", "terrace": "ter", "terr": "ter", "tce": "ter", "parkway": "pkwy",
    "highway": "hwy", "mews": "mews", "quay": "quay",
}  # fmt: skip
_LIKELY_TYPES = {
    "drive": "dr", "court": "ct", "crt": "ct", "place": "pl", "close": "cl", "square": "sq",
    "circle": "cir", "gardens": "gdns", "grove": "gr", "trail": "trl", "heights": "hts",
    "park": "pk", "parade": "pde", "plaza": "plz",
}  # fmt: skip
_UNSHORTENED_TYPES = word_set("""
    way walk row hill rise view green wharf yard gate loop pike alley path vale end cottages villas
    meadow meadows fields chase croft crossing ridge run cove bank lawn lawns
""")
_TYPES = _SURE_TYPES | _LIKELY_TYPES
_TYPES |= {word: word for word in (*_TYPES.values(), *_UNSHORTENED_TYPES)}
_SURE = frozenset([*_SURE_TYPES, *_SURE_TYPES.values()])
_DIRECTIONS = word_set("n s e w ne nw se sw north south east west")
_BEFORE_THE_NAME = word_set("st saint the rue chemin")
_SPELLINGS = {
    "first": "1st", "second": "2nd", "third": "3rd", "fourth": "4th", "fifth": "5th",
    "sixth": "6th", "seventh": "7th", "eighth": "8th", "ninth": "9th", "tenth": "10th",
    "mount": "mt", "fort": "ft", "north": "n", "south": "s", "east": "e", "west": "w",
}  # fmt: skip
_NO_NAME = MONTHS | word_set("""
    a an and are as at be but by for from has have i if in is it my of on or our so that this to
    was we were will with you your und oder ist die der das
""")
_NAME_AFTER = re.compile(
    r",?\s{1,3}((?:(?:[^\W\d_]|[0-9]{1,3}(?=st|nd|rd|th))[\w']{0,30}+\.?[\s-]{0,2}){1,5})"
)
# A name in another language, such as Heol y Berllan, has small words within it.
_PARTICLE_AND_NAME = re.compile(r"(?:[ -](?:yr?|na|an|del?|du|l[aeo]s?)){1,2}[ -][A-Z][a-z]{1,30}")


def named_before(text: str, cased: str, house: re.Match[str]) -> Iterator[Detail]:
    if len(house["number"]) > 3 or MEASURE.match(text, house.end()):
        return
    found = _REVERSED_NAME.match(before(text, house.start(), 80)[::-1])
    if not found or found[1].partition(" ")[0][::-1] in _NO_NAME:
        return
    words = list(_WORD.finditer(text, house.start() - found.end(1), house.start() - found.start(1)))
    name = _spelled_out(words[-1][0], text[words[-1].end()] == ".")
    ending = _SURE_ENDING.search(name) or _LIKELY_ENDING.search(name)
    first = len(words) - 1
    if ending and ending.start() == 0 and first > 0:
        first -= 1
        name = without_umlauts(words[first][0]) + name
    if len(name) < 4 or (not ending and (name in EVERYDAY_WORDS or label_of(name))):
        return
    is_capitalised = cased[words[-1].start()].isupper() or cased[words[first].start()].isupper()
    lead = _lead(words, cased)
    if ending and ending.re is _SURE_ENDING and not _NO_STREET.search(name):
        is_sure = is_capitalised or first == len(words) - 1 or ending[0] == "str"
    elif rest_of_address(cased, house.end()).is_code_first:
        is_sure = True
    elif not is_capitalised and not ending:
        return
    elif lead is not None:
        # Only a street's name has a capital in "Im" within a sentence.
        is_sure = bool(ending) or not _STARTS_A_SENTENCE.search(before(text, lead, 4))
    else:
        is_sure = bool(ending and _SPEAKS_OF_AN_ADDRESS.search(before(text, house.start(), 70)))
    while first > 0 and text[words[first].start() - 1] == "-":
        first -= 1
    start = words[first].start() if lead is None else min(lead, words[first].start())
    yield Detail(
        f"{Prefix.STREET}{name} {house['number']}", Kind.POSTAL, start, house.end(), is_sure
    )


def _spelled_out(word: str, has_a_dot: bool) -> str:
    name = without_umlauts(word.replace("strasse", "str"))
    if name.endswith("pl"):
        return f"{name}atz"
    # In Austria, Färbergasse is also written Färberg.
    is_gasse = has_a_dot and name.endswith("g") and not name.endswith(("weg", "ung", "ing", "tag"))
    return f"{name}asse" if is_gasse else name


def _lead(words: list[re.Match[str]], cased: str) -> int | None:
    """Where a name such as Am Markt or An der Alten Mühle starts."""
    for word in reversed(words[:-1]):
        is_capitalised = cased[word.start()].isupper()
        if word[0] in _LEADS:
            return word.start() if is_capitalised else None
        if not is_capitalised and word[0] not in _ARTICLES and not word[0].endswith("en"):
            break
    return None


def named_after(text: str, cased: str, house: re.Match[str]) -> Iterator[Detail]:
    found = _NAME_AFTER.match(text, house.end())
    if not found:
        return
    words = list(_WORD.finditer(text, *found.span(1)))
    if words[0][0] in _NO_NAME:
        return
    is_measure = bool(MEASURE.match(text, house.end()))
    if len(words) > 2 and words[0][0] in _DIRECTIONS and words[1][0] not in _SURE:
        is_measure = False
        del words[0]
    named = words[1] if words[0][0] in _BEFORE_THE_NAME and len(words) > 1 else words[0]
    name = without_umlauts(_SPELLINGS.get(named[0], named[0]).replace("'", ""))
    is_capitalised = not cased[named.start()].islower()
    if is_measure and not is_capitalised:
        return
    if last := _type(words):
        name, end = f"{name} {_TYPES[last[0]]}", last.end()
        is_sure = last[0] in _SURE and (is_capitalised or not _has_everyday_word(words, last))
        is_sure |= is_capitalised and cased[last.start()].isupper() and not is_measure
    elif is_capitalised and not is_measure and len(name) > 3 and named[0] not in EVERYDAY_WORDS:
        if len(house["number"]) > 4:
            return  # It is a postcode and its town.
        end, is_sure = named.end(), words[0][0] in ("rue", "chemin")
        more = _PARTICLE_AND_NAME.match(cased, end)
        if more and rest_of_address(cased, more.end()).is_town_first:
            end = more.end()
    else:
        return
    is_sure = is_sure or rest_of_address(cased, end).is_town_first
    if is_sure and _is_another_number(text, house, found.start(1)):
        return
    # In Canada, 1204-88 Bloor Street is flat 1204 of house 88.
    for number in filter(None, house.group("number", "last")):
        yield Detail(f"{Prefix.STREET}{number} {name}", Kind.POSTAL, house.start(), end, is_sure)


def _is_another_number(text: str, house: re.Match[str], name_start: int) -> bool:
    """An order's number, or the end of a phone number, may stand just before a name and a town."""
    if "\n" in text[house.end() : name_start] and before(text, house.start(), 2)[:1].isdigit():
        return True
    is_on_its_line = before(text, house.start(), 1) != "\n"
    return (
        is_on_its_line
        and label_before(text, house.start()) == (Label.REFERENCE, True)
        and len(house["number"]) > 3
    )


def _type(words: list[re.Match[str]]) -> re.Match[str] | None:
    """The last of the types that follow the name, as Road is in Church Hill Road."""
    last = None
    for word in words[1:]:
        if word[0] in _NO_NAME or (last and (last[0] in _SURE or word[0] not in _TYPES)):
            break
        if word[0] in _TYPES:
            last = word
    return last


def _has_everyday_word(words: list[re.Match[str]], last: re.Match[str]) -> bool:
    return any(
        word[0] in EVERYDAY_WORDS and word[0] != "new" for word in words[: words.index(last)]
    )
