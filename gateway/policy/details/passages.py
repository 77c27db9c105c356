"""Passages of text, known by a sample of their shingles: runs of a few words.

Of the shingles within each run of ten words one is chosen, by those words alone. Two texts that
share ten words therefore choose the same shingle there, as in winnowing. The choice is that of a
mod-minimizer, with which neighbouring runs agree more often, so that there are fewer keys.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, islice, repeat
from operator import and_, sub
from zlib import crc32

from gateway.policy.details.everyday import BUSINESS_WORDS, EVERYDAY_WORDS, TIME_WORDS
from gateway.policy.details.labels import MONTHS, UNIT
from gateway.policy.details.text import BLANK, Plain, before, blanked, matches, without_umlauts
from gateway.policy.details.values import Detail, Kind, Prefix

_RUN = 10
_SHINGLE = 8
_CHOICES = _RUN - _SHINGLE + 1
_ANCHOR = _SHINGLE % _CHOICES
_FEWEST_TELLING = 2
_BATCH = 4_096
_WORD = re.compile(r"[^\W_]{1,64}+(?:'[a-z]{1,2}\b|(?<=[0-9])(?:[.,:][0-9]{1,4}+){1,3})?")
# A word's weight has five fields, so that one sum over a shingle gives all five.
_TELLING = 1 << 40
_BUSINESS = 1 << 36
_HASH = 1 << 8
_NUMBER = 1 << 4
_PLAIN = 1
_EVERYDAY = frozenset(map(without_umlauts, EVERYDAY_WORDS))
_OF_BUSINESS = frozenset(map(without_umlauts, BUSINESS_WORDS))

_OF_TIME = frozenset(map(without_umlauts, TIME_WORDS | MONTHS))
_UNIT = re.compile(UNIT)

_NAME_WORD = r"[A-Z](?<!\w.)(?!(?<=S)ie\b|(?<=I)h[rn]|(?<=T)he\b|(?<=M)ein|(?<=U)nser)"
_NAME = re.compile(
    rf"{_NAME_WORD}[a-z]\w{{0,40}}+"
    rf"(?:(?:[ -]| (?:of|and|&|of the) )(?:{_NAME_WORD}\w{{1,40}}+|[0-9]{{1,6}}+\b)){{1,12}}"
    # A title is short, stands in quotation marks, and is no sentence.
    r'|"[A-Z][\w\'-]{0,30}+(?:[ ,:&-]{1,3}[\w\'-]{1,30}+){1,6}"'
)
_PERSON = re.compile(r"\b(?:i was|my|me|he|his|him|she|her|mein\w*|mir|mich)\b")
_PERSON_REACH = 24
# An account of what happened has a person, a verb, a denial or a cause in it.
_OF_AN_ACCOUNT = re.compile(
    r"\b(?:i|we|my|our|me|us|he|his|him|she|her|they|their|is|are|was|were|has|have|had|been|will"
    r"|would|can|could|did|does|not|no|never|\w+n't|since|because|after|when|while|until|but|who"
    r"|(?:did|does|do|is|was|has|ca|wo)nt|ive"
    r"|\w{2,20}ed|came|went|fell|got|left|lost|took|broke|said|told|made|keeps?|ran|gave|found"
    r"|ich|wir|mein\w*|unser\w*|mi(?:r|ch)|uns|er|sie|sein\w*|ist|sind|war\w*|hat\w*|habe?n?|bin"
    r"|wird|wurden?|kann|muss|nicht|kein\w*|seit|weil|wegen|nach|als|aber|dass|sich"
    r"|\w{0,8}ge\w{3,16}(?:t|en)|kam|ging|liegt|steht|geht|kommt)\b"
)
_OF_BUYING = re.compile(
    r"\b(?:(?:i|we)(?: have|'ve)? (?:ordered|bought|booked|purchased)|(?:i|we)(?: would|'d) like"
    r"|it is|bestellt|gekauft|gebucht)\b"
)
_NAME_AMID_WORDS = re.compile(
    r"\b(?:[Tt]he|[Aa]n?|(?:[Dd](?:er|ie|as|e[nm])|[Ee]ine?n?|im) [A-Z]\w+) [A-Z][a-z]"
)
_WORDS_BEFORE = 4
_CATALOGUED = re.compile(r"\((?:art|sku|item|stock|model|part|ref|best|n[or])\b[^)]{0,12}[0-9]")
_NUMBER_FOLLOWS = 24
_NUMBER_SIGN = re.compile(r"\bno(?:\.|$)")


def passages(text: str, *, sampled: bool = True) -> Iterator[Detail]:
    stream = matches(_WORD, text)
    found = list(islice(stream, _BATCH))
    while len(found) >= (_RUN if sampled else _SHINGLE):
        yield from _shingles(found, sampled)
        more = list(islice(stream, _BATCH))
        found = found[1 - _RUN :] + more if more else []


def without_names(plain: Plain) -> str:
    """The text without its names of several words, such as a product's or a book's."""
    return blanked(plain.lower, (name.span() for name in matches(_NAME, plain.cased)))


def is_mostly_a_name(nameless: str, shingle: Detail) -> bool:
    """Whether names outweigh what else it tells, and it is not told of a person.

    Only the text that was read is asked, so the capitals of a reply make no difference.
    """
    rest = nameless[shingle.start : shingle.end]
    if BLANK not in rest:
        return False
    if _PERSON.search(nameless, max(shingle.start - _PERSON_REACH, 0), shingle.end):
        return False
    weights = [_word(word)[1] for word in _WORD.findall(rest)]
    return _SHINGLE - len(weights) > sum(weights) // _TELLING


def describes_a_thing(plain: Plain, shingle: Detail) -> bool:
    """Whether it names a thing, such as "the Isla in rose gold", and tells nothing that happened.

    Counts and dates describe one as well, as in "2 adults and 1 child from Leeds". The words
    around it are read too, so that ten words with a pronoun or a verb keep their key.
    """
    is_named = _NAME_AMID_WORDS.search(plain.cased, max(shingle.start - 48, 0), shingle.end)
    if not is_named and sum(word[0].isdigit() for word in shingle.key.split()) < 2:
        return False
    left = before(plain.lower, shingle.start, 80).split()[-_WORDS_BEFORE:]
    right = plain.lower[shingle.end : shingle.end + 80].lstrip(",.;:!?)").split()[: _RUN - _SHINGLE]
    words = " ".join([*left, plain.lower[shingle.start : shingle.end], *right])
    return not _OF_AN_ACCOUNT.search(_OF_BUYING.sub("", words))


def is_a_things_name(text: str, start: int, end: int) -> bool:
    """For all that a reply has in common with a mail, such as "the left-handed Tern OM-2 (no"."""
    plain = Plain(text[start : end + _NUMBER_FOLLOWS])
    words = _NUMBER_SIGN.sub("", Plain(text[start:end]).lower)
    is_short = len(words.split()) <= _RUN
    return is_short and bool(_CATALOGUED.search(plain.lower)) and not _OF_AN_ACCOUNT.search(words)


def _shingles(found: list[re.Match[str]], sampled: bool) -> Iterator[Detail]:
    words, weights = zip(*map(_word, map(re.Match.group, found)), strict=True)
    sums = [0, *accumulate(weights)]
    least = _FEWEST_TELLING * _TELLING
    totals = enumerate(map(sub, sums[_SHINGLE:], sums))
    ranks = {first: total for first, total in totals if total >= least and _tells(total)}
    for first in _chosen(sums, ranks) if sampled else ranks:
        key = Prefix.PASSAGE + " ".join(words[first : first + _SHINGLE])
        yield Detail(key, Kind.PASSAGE, found[first].start(), found[first + _SHINGLE - 1].end())


def _chosen(sums: list[int], ranks: dict[int, int]) -> list[int]:
    """Where the chosen shingles start. `ranks` has those that tell something, by their start.

    The two words with the highest hash anchor a run. If the shingle that they point to tells
    nothing, the run's best is taken, so that no run with a telling shingle goes without a key.
    """
    hashes = list(map(and_, map(sub, sums[_ANCHOR:], sums), repeat(0xFFFFFFFF))) if ranks else []
    reach, runs = _RUN - _ANCHOR + 1, len(sums) - _RUN
    chosen = set()
    done = 0
    for telling in ranks:
        for run in range(max(done, telling - _CHOICES + 1), done := min(telling + 1, runs)):
            window = hashes[run : run + reach]
            first = run + window.index(max(window)) % _CHOICES
            if first not in ranks:
                first = max(range(run, run + _CHOICES), key=lambda each: ranks.get(each, 0))
            chosen.add(first)
    return sorted(chosen)


def _tells(weight: int) -> bool:
    """Whether a shingle is neither standard wording nor a list of names and numbers."""
    is_a_list = weight % _HASH >= _NUMBER and weight % _NUMBER < 2
    return weight // _TELLING >= weight % _TELLING // _BUSINESS and not is_a_list


@lru_cache(maxsize=16_384)
def _word(written: str) -> tuple[str, int]:
    """Its spelling in a key, and its weight. The hash in that chooses among shingles."""
    word = without_umlauts(written.replace("'", "").replace(",", "."))
    if word in _EVERYDAY:
        sort = _PLAIN
    elif word in _OF_TIME or _UNIT.fullmatch(word):
        sort = 0
    elif word in _OF_BUSINESS:
        sort = _BUSINESS
    elif word.isalpha():
        sort = _TELLING if len(word) > 1 else 0
    else:
        sort = _NUMBER
    return word, sort + (crc32(word.encode()) >> 8) * _HASH
