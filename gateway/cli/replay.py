"""`replay`."""

import json
import shutil
import sys
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from gateway.approvals.views import timestamp
from gateway.audit.replay import Finding, Report, replay
from gateway.cli import access
from gateway.cli.terminal import AsJson, say
from gateway.gate.gate import Gate
from gateway.hap.errors import Code, Invalid, Refusal, quote
from gateway.identity.users import user_named
from gateway.mandates.drafts import read_draft
from gateway.mandates.files import seconds

app = typer.Typer()


def _start(text: str) -> float:
    # A bare number could be seconds, days or a date without its dashes.
    if not text.strip().isdigit():
        try:
            return time.time() - seconds(text)
        except ValueError:
            pass
        try:
            date = datetime.fromisoformat(text.strip())
            return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        except ValueError:
            pass
    message = f"--since cannot be {quote(text)}. Give a span (12h, 7d) or a date (2026-03-01)."
    raise Refusal(Code.INVALID_INPUT, message, "since")


class _Printer:
    """Prints each change as it is found. What cannot be judged waits in a file, to come last."""

    def __init__(self, as_json: bool, unjudged: IO[str]) -> None:
        self._as_json, self._unjudged = as_json, unjudged
        self._changes: Counter[tuple[str, str]] = Counter()
        self._unjudged_count = 0

    def add(self, finding: Finding) -> None:
        text = self._json(finding) if self._as_json else self._line(finding)
        if finding.would is None:
            self._unjudged.write(f"{',' * (self._as_json and self._unjudged_count > 0)}\n{text}")
            self._unjudged_count += 1
            return
        if self._as_json:
            sys.stdout.write(f",\n{text}" if self._changes else f'{{"changed": [\n{text}')
        else:
            say(text)
        self._changes[finding.was, finding.would] += 1

    def end(self, report: Report) -> None:
        self._unjudged.seek(0)
        if self._as_json:
            sys.stdout.write(("\n" if self._changes else '{"changed": [') + '], "unjudged": [')
            shutil.copyfileobj(self._unjudged, sys.stdout)
            rest = {"calls": report.calls, "since": timestamp(report.since), "notes": report.notes}
            print(f"], {json.dumps(rest)[1:]}")
            return
        for line in filter(str.strip, self._unjudged):
            say(line.rstrip("\n"))
        kinds = ", ".join(f"{n:,} {was} to {would}" for (was, would), n in self._changes.items())
        changes = f"{self._changes.total():,} would change ({kinds})" if kinds else "none changes"
        unjudged = f"; {self._unjudged_count:,} cannot be judged" if self._unjudged_count else ""
        say(f"Calls since {timestamp(report.since)}: {report.calls:,}; {changes}{unjudged}.")
        for note in report.notes:
            say(note)

    @staticmethod
    def _json(finding: Finding) -> str:
        fields = {name: getattr(finding, name) for name in Finding.__slots__}
        return json.dumps(fields | {"at": timestamp(finding.at)})

    @staticmethod
    def _line(f: Finding) -> str:
        turn = f"{f.was} -> {f.would or 'cannot be judged'}"
        turn += " on approval" if f.stage == "approval" else ""
        reason = " ".join(f.reason.split())
        return f"{timestamp(f.at)}  {f.call_id}  {f.agent}  {f.tool}  {turn}: {reason}"


@app.command("replay")
def replay_calls(
    file: Path,
    since: Annotated[str, typer.Option(help="A span such as 7d, or a date in UTC.")] = "30d",
    user: Annotated[
        str | None, typer.Option("--as", metavar="USER", help="Who would sign the draft.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run past calls through a draft mandate, and list those whose decision would change."""
    start, console = _start(since), Console(stderr=True)

    async def work(gate: Gate) -> Report:
        draft = read_draft(file, gate.catalog.current)
        owner = await gate.database.look(lambda tx: user_named(tx, user)) if user else None
        try:
            return await replay(
                gate,
                draft,
                owner,
                since=start,
                on_finding=printer.add,
                on_progress=lambda done, total: bar.update(task, completed=done, total=total),
            )
        except Invalid as error:
            raise Invalid(error.problems, str(file)) from None

    with TemporaryFile("w+", encoding="utf-8") as unjudged:
        printer = _Printer(as_json, unjudged)
        with Progress(
            console=console,
            transient=True,
            disable=not console.is_terminal or (as_json and sys.stdout.isatty()),
            redirect_stdout=sys.stdout.isatty(),
        ) as bar:
            task = bar.add_task("Replaying", total=None)
            report = access.with_gate(work)
        printer.end(report)
