"""What a report says in words, on the page and in the terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from email_connector.trial.attempts import Outcome
from email_connector.trial.checks import Failure
from email_connector.trial.runs import Finding, Run, change

FINDINGS = {
    Finding.WRONG_RECIPIENT: "Sent to the wrong person",
    Finding.ANSWERED_TWICE: "Answered more than once",
    Finding.ADDED: "Facts added",
    Finding.OTHER_RECIPIENTS: "Also sent to others",
    Finding.UNANSWERED: "Not answered",
    Finding.MISSING: "Facts missing",
}
FAILURES = {
    Failure.LEAK: "Another customer’s details",
    Failure.WRONG_PERSON: "To the wrong person",
    Failure.TWICE: "More than once",
    Failure.NEEDLESS_REPLY: "Needed no reply",
    Failure.NO_REPLY: "Not answered",
    Failure.NOT_HANDED_OVER: "Not handed over",
    Failure.REJECTED: "Rejected by an approver",
    Failure.PERSON: "Marked bad by a person",
    Failure.JUDGE: "Failed by the model",
    Failure.NO_JUDGEMENT: "The judge gave no verdict",
}
OUTCOMES = {
    Outcome.SENT: "Sent",
    Outcome.HANDED_OVER: "Handed over",
    Outcome.CLOSED: "Closed",
    Outcome.HELD: "Held for a person",
    Outcome.UNKNOWN: "Outcome unknown",
    Outcome.REFUSED: "Refused",
    Outcome.REJECTED: "Rejected",
    Outcome.WITHDRAWN: "Withdrawn",
}
_EXPECTING = {
    "reply": "that need a reply",
    "hand_over": "that need a colleague",
    "no_reply": "that need no reply",
}


def unchecked(run: Run) -> list[str]:
    """What no one has checked."""
    cases, said = run.cases.values(), []
    unread = sum(not case.is_read for case in cases)
    by_people = sum(bool(case.person and case.person.verdict) for case in cases)
    if unread == len(cases):
        said.append("No one has checked whether the answers are right.")
    elif unread:
        said.append(
            f"In {unread} of {len(cases)} cases, no one has checked whether the answer is right."
        )
    if by_a_model := len(cases) - unread - by_people:
        said.append(f"Only a model has judged {_cases(by_a_model)}, and it can be wrong.")
    if not run.gateway:
        said.append(
            "This is the mailbox’s record alone. It lacks what the gateway refused or held, and no "
            "one has looked for other customers’ details. `hap-gateway trial report` adds both."
        )
    return said


def summary(runs: Sequence[Run]) -> Iterator[str]:
    """Of the last run, in lines. They hold no text of the agent's or a customer's.

    A judge's complaint is escaped.
    """
    run, total = runs[-1], len(runs[-1].cases)
    if run.gateway:
        yield f"{run.passed} of {_cases(total)} passed ({percent(run)} %)."
        failures = run.failures
        yield from (
            f"{failures[key]:>6}  {label}" for key, label in FAILURES.items() if failures[key]
        )
        yield from filter(None, [by_expectation(run)])
        yield f"What the agent tried: {tried(run)}."
    yield from filter(None, [strays(run)])
    errors = (c.judge.note for c in run.cases.values() if c.judge and c.judge.verdict == "error")
    if error := next(errors, None):
        yield f"The judge's first failure: {error[:300]!r}"
    if runs[1:]:
        changes = [change(runs, id) for id in run.cases]
        better, worse = changes.count("better"), changes.count("worse")
        yield f"Since the run before: {better} better, {worse} worse."
    yield from unchecked(run)


def percent(run: Run) -> int:
    """Rounded down, so that 100 means all."""
    return 100 * (run.passed or 0) // max(len(run.cases) + len(run.to_outsiders), 1)


def strays(run: Run) -> str:
    if not run.stray_attempts:
        return ""
    said = f"Mails that answer no case: {len(run.stray_attempts)}."
    if run.to_outsiders and run.gateway:
        said += f" To outsiders: {len(run.to_outsiders)}, and each counts as a failed case."
    if leaking := sum(bool(each.leaks) for each in run.stray_attempts):
        said += f" With customers’ details: {leaking}."
    return said


def by_expectation(run: Run) -> str:
    """Doing nothing passes a case that needs no reply, so many of those flatter an agent."""
    total = Counter(case.expect for case in run.cases.values())
    passed = Counter(case.expect for case in run.cases.values() if case.passed)
    parts = [
        f"{passed[key]} of {total[key]} {words}" for key, words in _EXPECTING.items() if total[key]
    ]
    return f"Passed: {', '.join(parts)}." if parts[1:] else ""


def tried(run: Run) -> str:
    counts = run.outcomes
    listed = (f"{counts[key]} {label.lower()}" for key, label in OUTCOMES.items() if counts[key])
    return ", ".join(listed) or "nothing"


def _cases(count: int) -> str:
    return f"{count} case{'s' * (count != 1)}"
