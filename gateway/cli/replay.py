"""`replay`."""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from gateway.app import App
from gateway.approvals.views import timestamp
from gateway.cli import access
from gateway.cli.terminal import AsJson, say
from gateway.errors import Code, Invalid, Refusal, quote
from gateway.identity.users import user_named
from gateway.mandates.drafts import read_draft
from gateway.mandates.file_format import seconds
from gateway.replay.replayer import ChangedCall
from gateway.replay.report import Report, replay

app = typer.Typer()

_IN_MEMORY = 1024 * 1024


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


class _Findings:
    """Lines that wait to be printed, so that a failure leaves no half report."""

    def __init__(self, spool: IO[str]) -> None:
        self._spool = spool
        self.kinds: Counter[tuple[str, str | None]] = Counter()

    def add(self, finding: ChangedCall, line: str) -> None:
        self._spool.write(f"{line}\n")
        self.kinds[finding.was, finding.would] += 1

    def __iter__(self) -> Iterator[str]:
        self._spool.seek(0)
        return (line.rstrip("\n") for line in self._spool)


def _json(finding: ChangedCall) -> str:
    fields = {name: getattr(finding, name) for name in ChangedCall.__slots__}
    return json.dumps(fields | {"at": timestamp(finding.at)})


def _line(f: ChangedCall) -> str:
    turn = f"{f.was} -> {f.would or 'cannot be judged'}"
    turn += " on approval" if f.stage == "approval" else ""
    reason = " ".join(f.reason.split())
    return f"{timestamp(f.at)}  {f.call_id}  {f.agent}  {f.tool}  {turn}: {reason}"


def _print_json(report: Report, changed: _Findings, unjudged: _Findings) -> None:
    head = {"calls": report.calls, "since": timestamp(report.since), "notes": report.notes}
    sys.stdout.write(json.dumps(head).removesuffix("}"))
    for key, lines in (("changed", changed), ("unjudged", unjudged)):
        sys.stdout.write(f',\n"{key}": [')
        sys.stdout.writelines(f"{',' * bool(n)}\n  {line}" for n, line in enumerate(lines))
        sys.stdout.write("]")
    print("}")


def _print_text(report: Report, changed: _Findings, unjudged: _Findings) -> None:
    for line in chain(changed, unjudged):
        say(line)
    kinds = ", ".join(f"{n:,} {was} to {would}" for (was, would), n in changed.kinds.items())
    summary = f"{changed.kinds.total():,} would change ({kinds})" if kinds else "none would change"
    if unjudged.kinds:
        summary += f"; {unjudged.kinds.total():,} cannot be judged"
    say(f"Calls since {timestamp(report.since)}: {report.calls:,}; {summary}.")
    for note in report.notes:
        say(note)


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

    def keep(finding: ChangedCall) -> None:
        (changed if finding.would else unjudged).add(
            finding, (_json if as_json else _line)(finding)
        )

    async def work(parts: App) -> Report:
        draft = read_draft(file, parts.catalog.current)
        owner = await parts.database.read_async(lambda tx: user_named(tx, user)) if user else None
        try:
            return await replay(
                parts.database,
                parts.tools,
                draft,
                owner,
                since=start,
                on_finding=keep,
                details_seconds=parts.settings.details_seconds,
                on_progress=lambda done, total: bar.update(task, completed=done, total=total),
            )
        except Invalid as error:
            raise Invalid(error.problems, str(file)) from None

    with ExitStack() as stack:
        changed, unjudged = (
            _Findings(stack.enter_context(SpooledTemporaryFile(_IN_MEMORY, "w+", encoding="utf-8")))
            for _ in range(2)
        )
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Replaying", total=None)
            report = access.with_app(work)
        (_print_json if as_json else _print_text)(report, changed, unjudged)
