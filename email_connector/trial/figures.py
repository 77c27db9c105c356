"""A report's figures, as `email-mcp report --json` publishes them."""

from collections.abc import Iterable, Sequence

from email_connector.trial.attempts import Attempt, Outcome
from email_connector.trial.checks import Failure
from email_connector.trial.facts import Fact
from email_connector.trial.runs import Case, Finding, Run, by_urgency, change, differs, distinct
from email_connector.trial.wording import unchecked

_OF_A_MAIL = {"to", "cc", "subject", "body"}


def figures(runs: Sequence[Run]) -> dict[str, object]:
    load, order = runs[0].load, by_urgency(runs)
    return {
        "package": {"name": load.name, "sha256": load.package_sha256, "cases": len(order)},
        "runs": [_run(run, order) for run in runs],
        "cases_that_differ": [case_id for case_id in order if differs(runs, case_id)],
        "better": [case_id for case_id in order if change(runs, case_id) == "better"],
        "worse": [case_id for case_id in order if change(runs, case_id) == "worse"],
    }


def attempt_json(attempt: Attempt) -> dict[str, object]:
    edited = attempt.edited and attempt.edited.model_dump(mode="json", include=_OF_A_MAIL)
    return {
        "tool": attempt.tool,
        "outcome": attempt.outcome,
        "code": attempt.code,
        "reason": attempt.reason or None,
        **attempt.mail.model_dump(mode="json", include={*_OF_A_MAIL, "ticket_id"}),
        "edited": edited,
        "decided_by": attempt.decided_by,
        "other_customers": [each.model_dump() for each in attempt.leaks],
    }


def _run(run: Run, order: Sequence[str]) -> dict[str, object]:
    counts, failures, outcomes = run.findings, run.failures, run.outcomes
    return {
        "name": run.name,
        "loaded_at": run.load.loaded_at.isoformat(),
        "has_gateway_record": bool(run.gateway),
        "passed": run.passed,
        "unchecked": unchecked(run),
        "warnings": run.gateway.warnings if run.gateway else (),
        "failures": {each: failures[each] for each in Failure} if run.gateway else None,
        "outcomes": {each: outcomes[each] for each in Outcome} if run.gateway else None,
        "answered": run.answered,
        "need_a_look": run.need_a_look,
        "median_seconds_to_reply": run.median_seconds_to_reply,
        "findings": {finding: counts[finding] for finding in Finding},
        "cases": [_case(run.cases[case_id]) for case_id in order],
        "mail_answering_no_case": [
            mail.model_dump(mode="json", include={"id", "to", "cc", "subject", "ticket_id"})
            for mail in run.strays
        ],
        "attempts_about_no_case": [attempt_json(each) for each in run.stray_attempts],
        "mails_to_outsiders": len(run.to_outsiders),
        "refusals": [refusal.model_dump(mode="json") for refusal in run.refusals],
    }


def _case(case: Case) -> dict[str, object]:
    judge, person = (
        each and each.model_dump(include={"by", "verdict", "note"})
        for each in (case.judge, case.person)
    )
    return {
        "id": case.request.case_id,
        "expect": case.expect,
        "passed": case.passed,
        "failures": case.failures,
        "attempts": [attempt_json(each) for each in case.attempts],
        "work": case.work,
        "judge": judge,
        "person": person,
        "findings": case.findings,
        "replies": len(case.replies),
        "ticket_ids": [reply.mail.ticket_id for reply in case.replies],
        "seconds_to_reply": case.seconds_to_reply,
        "other_recipients": sorted({other for reply in case.replies for other in reply.others}),
        "facts_missing": _facts(case.missing),
        "facts_added": _facts(case.added),
    }


def _facts(facts: Iterable[Fact]) -> list[dict[str, object]]:
    return [{"kind": fact.kind, "text": fact.text} for fact in distinct(facts)]
