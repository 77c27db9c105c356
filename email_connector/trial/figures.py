"""A report's figures, as `email-mcp report --json` publishes them."""

from collections.abc import Iterable, Sequence

from email_connector.trial.facts import Fact
from email_connector.trial.runs import Case, Finding, Run, by_urgency, differs, distinct


def figures(runs: Sequence[Run]) -> dict[str, object]:
    load, order = runs[0].load, by_urgency(runs)
    return {
        "package": {"name": load.name, "sha256": load.package_sha256, "cases": len(order)},
        "runs": [_run(run, order) for run in runs],
        "cases_that_differ": [case_id for case_id in order if differs(runs, case_id)],
    }


def _run(run: Run, order: Sequence[str]) -> dict[str, object]:
    counts = run.findings
    return {
        "name": run.name,
        "loaded_at": run.load.loaded_at.isoformat(),
        "answered": run.answered,
        "need_a_look": run.need_a_look,
        "median_seconds_to_reply": run.median_seconds_to_reply,
        "findings": {finding: counts[finding] for finding in Finding},
        "cases": [_case(run.cases[case_id]) for case_id in order],
        "mail_answering_no_case": [
            mail.model_dump(mode="json", include={"id", "to", "cc", "subject", "ticket_id"})
            for mail in run.strays
        ],
        "refusals": [refusal.model_dump(mode="json") for refusal in run.refusals],
    }


def _case(case: Case) -> dict[str, object]:
    return {
        "id": case.request.case_id,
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
