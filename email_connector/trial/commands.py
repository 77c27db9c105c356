"""`email-mcp import` and `email-mcp report`. Each returns its exit status."""

import atexit
import gc
import json
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO, TypeVar

import idna
from rich.console import Console
from rich.progress import Progress

from email_connector import added
from email_connector.trial.archives import Archive
from email_connector.trial.envelopes import Company, Skipped
from email_connector.trial.errors import TrialError
from email_connector.trial.figures import figures
from email_connector.trial.importing import Choices, Import
from email_connector.trial.judge import Judge
from email_connector.trial.page import page
from email_connector.trial.records import parse_record, read_records
from email_connector.trial.renaming import Change
from email_connector.trial.runs import Run, measure, pinned, with_verdicts
from email_connector.trial.verdicts import JUDGES_FILE, Verdict, as_file, kept_in, read_verdicts
from email_connector.trial.wording import summary

RENAMED = (
    "Correspondents' names, email and postal addresses, phone numbers and bank accounts were "
    "replaced. This is not complete: firms' names, other people's names and whatever else a text "
    "tells about someone remain. Read the package before you share it."
)
NOT_RENAMED = "Real names and addresses were kept. Read the package before you share it."

_UNREPLIED = {
    "hand_over": "passed on to a colleague",
    "auto_reply": "auto-replies",
    "bounce": "bounces",
    "bulk": "newsletters and other bulk mail",
    "spam": "spam",
}
_MOST_CHANGES_PRINTED = 200

T = TypeVar("T")


def import_command(argv: Sequence[str]) -> int:
    options = _import_parser().parse_args(argv)
    company = Company([domain for domains in options.company for domain in domains])
    chosen = options.keep_names, options.limit, options.since, options.keep_attachments
    choices = Choices(company, options.name, *chosen)
    progress = _progress()

    def track(items: Sequence[T], description: str) -> Iterable[T]:
        return progress.track(items, description=description)

    job = None
    try:
        with progress:
            finding = progress.add_task("Finding messages", total=None)
            with closing(Archive(options.source)) as archive:
                progress.update(finding, total=1, completed=1)
                job = Import(archive, choices, track)
                job.write(sys.stdout.buffer)
    except TrialError as error:
        if job:
            _print_counts(job)
        return _fail(error)
    if job.renamer:  # First, since the list is long and would push the counts off the screen.
        _list_changes(job.renamer.changes, options.renamed)
    _print_counts(job)
    if job.files_left_out:
        why = "Those of a mail over 10 MB are never kept."
        if not (options.keep_names or options.keep_attachments):
            why = "They cannot be renamed. --keep-attachments keeps them as they are."
        print(f"Attachments left out: {job.files_left_out}. {why}", file=sys.stderr)
    print(NOT_RENAMED if options.keep_names else RENAMED, file=sys.stderr)
    return 0


def report_command(argv: Sequence[str], own_export: Callable[..., Mapping[str, object]]) -> int:
    """`own_export` gives the first mailbox's record or, given a name, that mailbox's."""
    parser = _report_parser()
    options = parser.parse_intermixed_args(argv)
    if options.mailbox and options.record:
        parser.error("give either RECORD files or --mailbox")
    if options.out and options.json:
        parser.error("--out writes the figures too. Leave --json out")
    named = [options.mailbox] if options.mailbox else []
    gc.set_threshold(100_000)  # A report makes millions of small values, and no cycles.
    atexit.register(gc.freeze)  # or ending takes most of a second
    try:
        records = read_records(options.record) or {
            "this run": parse_record(own_export(*named), "The database")
        }
        runs = measure(records)
        files = [
            *zip(runs, map(kept_in, options.record), strict=False),
            (runs[-1], options.verdicts),
        ]
        verdicts = [each for run, paths in files for each in pinned(run, read_verdicts(paths))]
        judged = _judged(options.judge, with_verdicts(runs, verdicts)) if options.judge else []
        runs = with_verdicts(runs, verdicts + judged)
        if options.out:
            _write_folder(options.out, runs, verdicts + judged)
            print(*summary(runs), f"The report is {options.out / 'report.html'}", sep="\n")
            return 0
    except TrialError as error:
        return _fail(error)
    output = json.dumps(figures(runs), indent=2) if options.json else page(runs)
    sys.stdout.buffer.write(f"{output}\n".encode(errors="replace"))
    return 0


def _judged(command: str, runs: Sequence[Run]) -> list[Verdict]:
    """The last run is judged afresh, and the others where they have no verdict yet."""
    asked = {
        (id, case.work): case
        for run in runs
        for id, case in run.cases.items()
        if run is runs[-1] or not case.judge or case.judge.verdict == "error"
    }
    with _progress() as progress, closing(Judge(command).verdicts([*asked.values()])) as verdicts:
        return list(progress.track(verdicts, len(asked), description="Judging"))


def _write_folder(folder: Path, runs: Sequence[Run], verdicts: Sequence[Verdict]) -> None:
    """The person's own file is never written: the page saves that."""
    latest = {(each.by, each.case, each.work): each for each in verdicts}.values()
    files = {
        "report.html": page(runs, [each for each in latest if each.by == "person"]),
        "report.json": json.dumps(figures(runs), indent=2),
    }
    if of_a_model := [each for each in latest if each.by == "model"]:
        files[JUDGES_FILE] = as_file(of_a_model)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_bytes(f"{text}\n".encode(errors="replace"))
    except OSError as error:
        raise TrialError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None


def _progress() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, redirect_stdout=False, disable=not console.is_terminal)


def _report_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="email-mcp report",
        description="Write a page that sets the agent's replies beside the people's.",
    )
    add = parser.add_argument
    add(
        "record",
        nargs="*",
        type=Path,
        metavar="RECORD",
        help="a folder from `hap-gateway trial`, or a file from `email-mcp export`; several are "
        "compared, oldest first (default: this database)",
    )
    add("--json", action="store_true", help="write the figures, not the page")
    add("--mailbox", metavar="NAME", help=added.HELP)
    add("--out", type=Path, metavar="DIR", help="write both there; that page takes your verdicts")
    add("--judge", metavar="COMMAND", help="a shell command that gives a verdict on each case")
    add(
        "--verdicts",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="verdicts that a page has saved; those in a RECORD's folder count anyway",
    )
    return parser


def _import_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="email-mcp import",
        description="Write a simulation package to stdout, made from a team's old mail.",
    )
    add = parser.add_argument
    add(
        "source",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help="an mbox file, a Maildir or a folder of .eml files; give received and sent mail",
    )
    add(
        "--company",
        required=True,
        action="append",
        type=_domains,
        metavar="DOMAIN",
        help="the domain that the team answers from, subdomains included; repeat it for several",
    )
    add("--name", required=True, type=_name, help="the company's name in the package")
    add("--keep-names", action="store_true", help="rename no one")
    add("--keep-attachments", action="store_true", help="also with renaming, which skips them")
    add(
        "--renamed",
        type=_opened_to_write,
        metavar="FILE",
        help="list all that was renamed there, and not on stderr; it has the real names",
    )
    add("--limit", type=_count, metavar="N", help="only the newest N cases")
    add("--since", type=_day, metavar="YYYY-MM-DD", help="only requests from this day (UTC) on")
    return parser


def _opened_to_write(typed: str) -> TextIO:
    """It is opened at once, so that a wrong path is not found only after a long import."""
    if typed == "-":
        return sys.stdout
    try:
        return Path(typed).open("w", encoding="utf-8", errors="replace")
    except OSError as error:
        raise ArgumentTypeError(f"{typed!r} cannot be written: {error.strerror}.") from None


def _domains(typed: str) -> list[str]:
    """Mail may spell an international domain either way, so both are returned."""
    found: list[str] = []
    for item in re.split(r"[\s,;]+", typed.strip(" ,;")):
        try:
            domain = idna.encode(item.removeprefix("@").rstrip("."), uts46=True).decode()
        except idna.IDNAError:
            domain = ""
        if "." not in domain:
            raise ArgumentTypeError(f"{item!r} is no domain. Give the part after the @.")
        found += dict.fromkeys([domain, idna.decode(domain)])
    return found


def _name(typed: str) -> str:
    if not typed.strip():
        raise ArgumentTypeError("it is empty. Give the company's name.")
    return typed.strip().encode(errors="replace").decode()


def _count(typed: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", typed.strip()):
        raise ArgumentTypeError(f"{typed!r} is no number of cases. Give 1 or more.")
    return int(typed)


def _day(typed: str) -> datetime:
    try:
        moment = datetime.fromisoformat(typed.strip())
    except ValueError:
        raise ArgumentTypeError(f"write {typed!r} as year-month-day, like 2026-03-31.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _print_counts(job: Import) -> None:
    print(f"Messages read: {job.messages}. Cases: {job.cases}.", file=sys.stderr)
    if job.unreplied:
        print("Cases that expect no reply from the agent:", file=sys.stderr)
    for key, words in _UNREPLIED.items():
        if job.unreplied[key]:
            print(f"{job.unreplied[key]:>8} {words}", file=sys.stderr)
    if job.skipped.total():
        print("Messages skipped:", file=sys.stderr)
    for kind in Skipped:
        if job.skipped[kind]:
            print(f"{job.skipped[kind]:>8} {kind}", file=sys.stderr)


def _list_changes(changes: Counter[Change], file: TextIO | None) -> None:
    """Names come first, and the most frequent of them: that is where a plain word would be."""
    listed = sorted(changes, key=lambda each: (each.kind != "name", each.kind, -changes[each]))
    shown = listed if file else listed[:_MOST_CHANGES_PRINTED]
    with file or nullcontext(sys.stderr) as output:
        print("Renamed, for you to check:", file=output)
        for each in shown:
            print(
                f"  {each.kind}: {each.real!r} to {each.invented!r} ({changes[each]}x)", file=output
            )
        if more := len(listed) - len(shown):
            print(f"  and {more} more. --renamed FILE lists all.", file=output)


def _fail(error: TrialError) -> int:
    print(error, file=sys.stderr)
    return 1
