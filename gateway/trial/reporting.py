"""Having `email-mcp` export its record, and write the report. The two programs share no code."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gateway.errors import Code, Refusal
from gateway.hap.canonical import Json
from gateway.store.files import write_file

RECORD, AGENTS_LOG, _VERDICTS = "record.json", "agent.log", "verdicts.json"
_OF_ONE_RUN = (RECORD, "report.html", "report.json", "judge.json")
"""A person's verdicts.json stays: each verdict in it names the work that it is of."""
_EMAIL_MCP = (sys.executable, "-P", "-m", "email_connector")


class Report(NamedTuple):
    """What the person asks of the report."""

    folder: Path
    judge: str | None
    verdicts: Sequence[Path]
    against: Sequence[Path]


def prepare_folder(report: Report) -> None:
    """Before the work, so that a mistake costs no run, and no old report passes for this one's."""
    for path in (*report.verdicts, *(each / RECORD for each in report.against)):
        path.open("rb").close()
    if any(report.folder.resolve() == each.resolve() for each in report.against):
        message = "--out is also given as --against, and would replace it. Choose another folder."
        raise Refusal(Code.INVALID_INPUT, message, "--out")
    if len({each.resolve() for each in report.against}) < len(report.against):
        raise Refusal(Code.INVALID_INPUT, "--against names one run twice. Drop one.", "--against")
    if (report.folder / RECORD).exists() and _names_no_work(own := report.folder / _VERDICTS):
        message = (
            f"{own} has verdicts with no `work`, which would pass for verdicts on this new run. "
            "Move that file away, or choose another --out."
        )
        raise Refusal(Code.INVALID_INPUT, message, "--out")
    report.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in _OF_ONE_RUN:
        (report.folder / name).unlink(missing_ok=True)


def _names_no_work(verdicts: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # the report's job
        return any(not each.get("work") for each in json.loads(verdicts.read_bytes())["verdicts"])
    return False


def mailboxes_export(mailbox: str, environment: Mapping[str, str]) -> Json:
    named = ("--mailbox", mailbox)
    ran = subprocess.run([*_EMAIL_MCP, "export", *named], env=environment, capture_output=True)
    if ran.returncode:
        raise Refusal(Code.CONNECTOR_UNAVAILABLE, ran.stderr.decode(errors="replace").strip())
    export: Json = json.loads(ran.stdout)
    return export


def write_report(report: Report, record: Json, environment: Mapping[str, str]) -> tuple[int, int]:
    """It prints the summary. Gives how many cases passed, and out of how many.

    A mail to an outsider that answers no case counts as one more case, which has failed.
    """
    folder = report.folder
    write_file(folder / RECORD, json.dumps(record))
    options = [f"--out={folder}", *(f"--verdicts={each}" for each in report.verdicts)]
    options += [f"--judge={report.judge}"] if report.judge else []
    runs = [str(each.absolute()) for each in (*report.against, folder)]
    if subprocess.run([*_EMAIL_MCP, "report", *runs, *options], env=environment).returncode:
        message = (
            f"There is no report, but the run is kept in {folder / RECORD}. Mend the above, and "
            f"run `email-mcp report {folder} --out {folder}`."
        )
        raise Refusal(Code.INVALID_INPUT, message)
    figures = json.loads((folder / "report.json").read_bytes())
    last = figures["runs"][-1]
    return last["passed"], figures["package"]["cases"] + last["mails_to_outsiders"]
