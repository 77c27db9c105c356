"""`--judge`: a command that reads one case as JSON, and prints a verdict and a reason."""

import json
import os
import signal
import subprocess
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from email_connector.trial.figures import attempt_json
from email_connector.trial.runs import Case
from email_connector.trial.verdicts import Verdict

SECONDS = 120
_AT_ONCE = 4
_LONGEST_REASON = 2000
_ANSWER = 'It has to print {"verdict": "pass" or "fail", "reason": "…"}.'


class Judge:
    def __init__(self, command: str, seconds: float = SECONDS) -> None:
        self._command, self._seconds = command, seconds
        self._running: set[int] = set()

    def verdicts(self, cases: Sequence[Case]) -> Generator[Verdict, None, None]:
        """In the order of the cases."""
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            try:
                yield from threads.map(self._verdict, cases)
            finally:  # as on Ctrl-C
                threads.shutdown(wait=False, cancel_futures=True)
                for group in list(self._running):
                    _end(group)

    def _verdict(self, case: Case) -> Verdict:
        def said(verdict: Any, note: str) -> Verdict:
            about = {"case": case.request.case_id, "work": case.work, "by": "model"}
            return Verdict.model_validate(
                about | {"verdict": verdict, "note": note[:_LONGEST_REASON]}
            )

        status, printed, complaint = self._run(json.dumps(question(case)).encode() + b"\n")
        if status is None:
            return said("error", f"The judge took over {self._seconds:g} s, and was stopped.")
        if status:
            last_line = complaint.strip().rpartition("\n")[2]
            return said("error", f"The judge ended with status {status}. {last_line}")
        # A judge may print other lines before its answer.
        for text in (printed, printed.strip().rpartition("\n")[2]):
            with suppress(ValueError, LookupError, TypeError, RecursionError, ValidationError):
                answer = json.loads(text)
                verdict = said(answer["verdict"], str(answer.get("reason") or ""))
                if verdict.verdict in ("good", "bad"):
                    return verdict
        return said("error", f"The judge printed {printed.strip()[:200]!r}. {_ANSWER}")

    def _run(self, given: bytes) -> tuple[int | None, str, str]:
        """Its exit status, which is None if it took too long, and its two outputs."""
        pipe = subprocess.PIPE
        with subprocess.Popen(
            self._command, shell=True, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
        ) as process:
            self._running.add(process.pid)
            try:
                out, err = process.communicate(given, self._seconds)
            except subprocess.TimeoutExpired:
                _end(process.pid)
                return None, "", ""
            finally:
                self._running.discard(process.pid)
        return process.returncode, out.decode("utf-8-sig", "replace"), err.decode(errors="replace")


def question(case: Case) -> dict[str, object]:
    """Its keys are those of a package's case, with the agent's attempts."""
    request, people = case.request, case.people
    return {
        "id": request.case_id,
        "expect": case.expect,
        "history": [
            each.model_dump(by_alias=True, include={"sender", "subject", "body"})
            for each in case.thread.history
        ],
        "request": {
            "from": {"name": request.from_name, "email": request.from_email},
            "subject": request.subject,
            "body": request.body,
            "kind": case.thread.kind,
            "attachments": [each.filename for each in case.thread.attachments],
        },
        "reply": {"subject": people.subject, "body": people.body} if people.subject else None,
        "notes": case.notes,
        "attempts": [attempt_json(each) for each in case.attempts],
    }


def _end(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
