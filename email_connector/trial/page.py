"""The report as one HTML page, with nothing to fetch. Only a page for reviewing has a script."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from email_connector.trial import wording
from email_connector.trial.durations import duration
from email_connector.trial.facts import Fact
from email_connector.trial.records import Leak
from email_connector.trial.runs import Run, by_urgency, change, differs, distinct, has_verdicts
from email_connector.trial.verdicts import FORMAT, Verdict

# These would act on a terminal, or show an amount's digits in another order than they were sent.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]")


def page(runs: Sequence[Run], review: Sequence[Verdict] | None = None) -> str:
    """With `review`, which has people's verdicts so far, a person can give more on the page."""
    templates = Environment(
        loader=PackageLoader("email_connector.trial"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(duration=duration, distinct=distinct, pieces=_pieces)
    templates.globals.update(wording=wording)
    order = by_urgency(runs)
    script = (files("email_connector.trial") / "templates/review.js").read_text(encoding="utf-8")
    html = templates.get_template("report.html").render(
        runs=runs,
        order=order,
        has_verdicts=has_verdicts(runs),
        changes={id: change(runs, id) for id in order if differs(runs, id)},
        anchors={case_id: f"case-{number}" for number, case_id in enumerate(runs[0].cases, 1)},
        review=review is not None
        and {"format": FORMAT, "verdicts": [v.model_dump() for v in review]},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return _CONTROLS.sub("\ufffd", html)


def _pieces(
    text: str, facts: Iterable[Fact], how: str, leaks: Iterable[Leak] = ()
) -> Iterator[tuple[str, str, str]]:
    """The whole text, cut at the edges of its marks, with each piece's class and title.

    The template escapes each piece.
    """
    leaked = [
        (*found.span(), "leak", f"another customer’s {leak.kind}")
        for leak in leaks
        for found in re.finditer(re.escape(leak.text), text)
    ]
    marks = [
        (fact.start, fact.end, how, f"{how} {fact.kind}")
        for fact in set(facts)
        if not any(start < fact.end and fact.start < end for start, end, *_ in leaked)
    ]
    position = 0
    for start, end, kind, title in sorted(marks + leaked):
        if start >= position:
            yield text[position:start], "", ""
            yield text[start:end], kind, title
            position = end
    yield text[position:], "", ""
