"""python -m bench.leaks.fit: fits the weights in gateway/policy/details/cues.tsv.

It is a logistic regression, and needs scikit-learn: pip install -e ".[fit]"
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from bench.leaks.examples import Example, examples_by_desk, sentences
from gateway.policy.details import cues

_FEWEST_SOURCES = 6
"""Desks or single sentences. A cue that fewer of them have is a name or an accident."""
_LEAST_WEIGHT = 0.07
_FREEDOM = 0.2
"""The inverse of the penalty on large weights."""


def fit(sources: Sequence[Sequence[Example]]) -> dict[str, float]:
    counts = Counter(cue for source in sources for cue in {c for each in source for c in each.cues})
    seen, labels, weights = zip(*(each for source in sources for each in source), strict=True)
    common = ({cue: 1 for cue in each if counts[cue] >= _FEWEST_SOURCES} for each in seen)
    columns = DictVectorizer()
    model = LogisticRegression(C=_FREEDOM, fit_intercept=False, max_iter=1000)
    model.fit(columns.fit_transform(common), labels, weights)
    fitted = zip(columns.feature_names_, model.coef_[0], strict=True)
    return {cue: round(weight, 2) for cue, weight in fitted if abs(weight) >= _LEAST_WEIGHT}


def main() -> None:
    weights = fit([*examples_by_desk(), *([each] for each in sentences())])
    lines = (f"{weight:+.2f}\t{cue}\n" for cue, weight in weights.items())
    Path(cues.__file__).with_suffix(".tsv").write_text("".join(lines), encoding="utf-8")
    print(f"{len(weights):,} cues have a weight.")


if __name__ == "__main__":
    main()
