"""How much the sentence around a number or an address sounds as if it were no customer's.

A cue is something that can be seen there, such as the word "our" before it. cues.tsv gives each cue
a weight, and a detail's score is their sum. The weights were fitted to model-written mail by
bench/leaks/fit.py, which has to be run again after any change to the cues.
"""

import re
from collections.abc import Set
from functools import cache
from importlib.resources import files

from gateway.policy.details.text import Plain, before
from gateway.policy.details.values import Detail, Kind

_SENTENCE_END = re.compile(
    r"\n[ >]*\n[ >]*|(?<=[a-z0-9)]{3})(?<![Tt]el)(?<![Rr]ef)(?<![Ss]tr)(?<![Aa]rt)[.!?]\"?\s"
)
_TOKEN = re.compile(r"[A-Za-z][A-Za-z']*|[0-9]+|[\n(),:|@£$€#]|[.!?;](?=\s)")
_MOST_BEFORE, _NEAR, _MOST_AFTER = 14, 6, 8
_ENDING = 5
"""Letters. The end of a German compound says what it is, as in "Gästewohnung"."""


def score(plain: Plain, detail: Detail, names: Set[str], *, by_us: bool) -> float:
    """The log-odds that it is a business's or a thing's. `names` are the correspondent's."""
    weights = _weights()
    return sum(weights.get(cue, 0.0) for cue in cues(plain, detail, names, by_us=by_us))


def cues(plain: Plain, detail: Detail, names: Set[str], *, by_us: bool) -> list[str]:
    """Each counts three times: in general, for this sort of detail, and for who is speaking."""
    text = plain.cased
    left = _TOKEN.findall(_SENTENCE_END.split(before(text, detail.start, 160))[-1])[-_MOST_BEFORE:]
    right = _TOKEN.findall(_SENTENCE_END.split(text[detail.end : detail.end + 100])[0])
    earlier = [_word(each, names) for each in left]
    later = [_word(each, names) for each in right[:_MOST_AFTER]]
    seen = [
        *(f"before {word}" for word in earlier),
        *(f"before -{word[-_ENDING:]}" for word in earlier if len(word) > _ENDING + 2),
        *(f"near {word}" for word in earlier[-_NEAR:]),
        *(f"after {word}" for word in later),
        *(" ".join([*earlier[-count:], "_"]) for count in (1, 2)),
        *(" ".join(["shape", *map(_shape, left[-count:]), "_"]) for count in (2, 3)),
        " ".join(["_", *later[:1]]),
        " ".join(["shape _", *map(_shape, right[:2])]),
        f"words {min(len(left), 8) // 2 * 2}",
    ]
    sort, voice = "number" if detail.kind is Kind.REFERENCE else "contact", "us" if by_us else "her"
    found = [f"{scope}: {cue}" for cue in seen for scope in ("any", sort, voice)]
    found += [f"{detail.kind}: by {voice}"]
    if detail.kind not in (Kind.POSTAL, Kind.EMAIL):
        form = re.sub("[a-z]+", "a", re.sub("[0-9]", "9", plain.lower[detail.start : detail.end]))
        found += [f"{detail.kind}: form {' '.join(form.split())}"]
        found += [f"{detail.kind}: digits {form.count('9')}"]
    return list(dict.fromkeys(found))


def _word(token: str, names: Set[str]) -> str:
    word = token.lower()
    return "NAME" if word in names else "9" if word.isdigit() else "¶" if word == "\n" else word


def _shape(token: str) -> str:
    if not token[0].isalpha():
        return _word(token, frozenset())
    return "x" if token[0].islower() else "XX" if token.isupper() and token[1:] else "Xx"


@cache
def _weights() -> dict[str, float]:
    lines = files(__package__).joinpath("cues.tsv").read_text("utf-8").splitlines()
    return {cue: float(weight) for weight, cue in (line.split("\t") for line in lines)}
