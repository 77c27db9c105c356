"""Passages of text, known by a sample of their shingles: runs of a few words.

Of the shingles within each run of ten words one is chosen, by those words alone. Two texts that
share ten words therefore choose the same shingle there. This is winnowing (Schleimer, Wilkerson
and Aiken, 2003), except that the shingle with the most telling words is preferred.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, islice
from zlib import crc32

from gateway.policy.details.everyday import EVERYDAY_WORDS
from gateway.policy.details.text import matches, without_umlauts
from gateway.policy.details.values import Detail, Kind, Prefix

_RUN = 10
_SHINGLE = 7
_CHOICES = _RUN - _SHINGLE + 1
_FEWEST_TELLING = 2
_BATCH = 4_096
_WORD = re.compile(r"[^\W_]{1,64}+(?:'[a-z]{1,2}\b)?")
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
    ranks = [high - low for low, high in zip(sums, sums[_SHINGLE:], strict=False)]
    chosen: Iterator[int] | range = range(len(ranks))
    if sampled:
        best = map(max, *(ranks[offset:] for offset in range(_CHOICES)))
        chosen = iter(dict.fromkeys(map(ranks.index, best, range(len(ranks)))))
    for first in chosen:
        if ranks[first] >> 32 >= _FEWEST_TELLING:
            key = Prefix.PASSAGE + " ".join(words[first : first + _SHINGLE])
            yield Detail(key, Kind.PASSAGE, found[first].start(), found[first + _SHINGLE - 1].end())


@lru_cache(maxsize=16_384)
def _word(written: str) -> tuple[str, int]:
    """Its spelling and its weight, whose high bits count it as telling and low bits break ties."""
    word = without_umlauts(written.replace("'", ""))
    is_telling = word not in _EVERYDAY and word.isalpha() and len(word) > 1
    return word, is_telling << 32 | crc32(word.encode()) >> 8
