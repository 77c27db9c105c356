"""The report as one HTML page, with no script and nothing to fetch."""

import re
from collections.abc import Iterable, Iterator, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from email_connector.trial.durations import duration
from email_connector.trial.facts import Fact
from email_connector.trial.runs import Finding, Run, by_urgency, differs, distinct

LABELS = {
    Finding.WRONG_RECIPIENT: "Sent to the wrong person",
    Finding.ANSWERED_TWICE: "Answered more than once",
    Finding.ADDED: "Facts added",
    Finding.OTHER_RECIPIENTS: "Also sent to others",
    Finding.UNANSWERED: "Not answered",
    Finding.MISSING: "Facts missing",
}

# These would act on a terminal, or show an amount's digits in another order than they were sent.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e]")


def page(runs: Sequence[Run]) -> str:
    templates = Environment(
        loader=PackageLoader("email_connector.trial"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(duration=duration, distinct=distinct, pieces=_pieces)
    order = by_urgency(runs)
    html = templates.get_template("report.html").render(
        runs=runs,
        order=order,
        differing=[case_id for case_id in order if differs(runs, case_id)],
        anchors={case_id: f"case-{number}" for number, case_id in enumerate(runs[0].cases, 1)},
        labels=LABELS,
    )
    return _CONTROLS.sub("\ufffd", html)


def _pieces(text: str, facts: Iterable[Fact]) -> Iterator[tuple[str, Fact | None]]:
    """The whole text, cut at the edges of the facts. The template escapes each piece."""
    position = 0
    for fact in sorted(set(facts), key=lambda fact: fact.start):
        yield text[position : fact.start], None
        yield fact.text, fact
        position = fact.end
    yield text[position:], None
