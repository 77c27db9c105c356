"""Passages of text, known by a sample of their shingles: runs of a few words.

Of the shingles within each run of ten words one is chosen, by those words alone. Two texts that
share ten words therefore choose the same shingle there. This is winnowing (Schleimer, Wilkerson
and Aiken, 2003), except that the shingle with the most telling words is preferred.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, islice
from operator import sub
from zlib import crc32

from gateway.policy.details.everyday import EVERYDAY_WORDS
from gateway.policy.details.text import matches, without_umlauts
from gateway.policy.details.values import Detail, Kind, Prefix

_RUN = 10
_SHINGLE = 7
_CHOICES = _RUN - _SHINGLE + 1
_FEWEST_TELLING = 2
_BATCH = 4_096
_WORD = re.compile(r"[^\W_]{1,64}+(?:'[a-z]{1,2}\b|(?<=[0-9])(?:[.,:][0-9]{1,4}+){1,3})?")
# A word's weight has three fields, so that one sum over a shingle counts all three.
_TELLING = 1 << 40
_HASH = 1 << 8
_NUMBER = 1 << 4
_PLAIN = 1
_EVERYDAY = frozenset(map(without_umlauts, EVERYDAY_WORDS))


def passages(text: str, *, sampled: bool = True) -> Iterator[Detail]:
    stream = matches(_WORD, text)
    found = list(islice(stream, _BATCH))
    while len(found) >= (_RUN if sampled else _SHINGLE):
        yield from _shingles(found, sampled)
        more = list(islice(stream, _BATCH))
        found = found[1 - _RUN :] + more if more else []


def _shingles(found: list[re.Match[str]], sampled: bool) -> Iterator[Detail]:
    words, weights = zip(*[_word(match[0]) for match in found], strict=True)
    sums = [0, *accumulate(weights)]
    ranks = list(map(_rank, map(sub, sums[_SHINGLE:], sums)))
    chosen: Iterator[int] | range = range(len(ranks))
    if sampled:
        best = map(max, *(ranks[offset:] for offset in range(_CHOICES)))
        chosen = iter(dict.fromkeys(map(ranks.index, best, range(len(ranks)))))
    for first in chosen:
        if ranks[first]:
            key = Prefix.PASSAGE + " ".join(words[first : first + _SHINGLE])
            yield Detail(key, Kind.PASSAGE, found[first].start(), found[first + _SHINGLE - 1].end())


def _rank(weight: int) -> int:
    """It is 0 for an everyday phrase, and for a list of names and numbers, such as a product's."""
    is_a_list = weight % _HASH >= _NUMBER and weight % _NUMBER < 2
    return 0 if is_a_list or weight < _FEWEST_TELLING * _TELLING else weight


@lru_cache(maxsize=16_384)
def _word(written: str) -> tuple[str, int]:
    """Its spelling in a key, and its weight. The hash in that breaks ties between shingles."""
    word = without_umlauts(written.replace("'", "").replace(",", "."))
    if word in _EVERYDAY:
        sort = _PLAIN
    elif word.isalpha():
        sort = _TELLING if len(word) > 1 else 0
    else:
        sort = _NUMBER
    return word, sort + (crc32(word.encode()) >> 8) * _HASH
