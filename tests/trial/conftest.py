import json
from types import SimpleNamespace

from tests.trial.agents import FORM, TEAM

TERMS = {
    "profile": "hap-gateway/email@1.1",
    "scope": None,
    "rules": {
        "reply_only": True,
        "also_allowed": [TEAM],
        "relays": [FORM],
        "second_reply": "refuse",
        "ask_if": ["refund"],
    },
}


def report_in(folder):
    figures = json.loads((folder / "report.json").read_text())
    run = figures["runs"][-1]
    cases = {case["id"]: case for case in run["cases"]}
    return SimpleNamespace(
        figures=figures,
        run=run,
        cases=cases,
        failures={id: case["failures"] for id, case in cases.items() if not case["passed"]},
        page=(folder / "report.html").read_text(),
    )
