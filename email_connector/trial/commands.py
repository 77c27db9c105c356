"""`email-mcp import` and `email-mcp report`. Each returns its exit status."""

import json
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import idna
from rich.console import Console
from rich.progress import Progress

from email_connector import added
from email_connector.trial.archives import Archive
from email_connector.trial.envelopes import Company, Skipped
from email_connector.trial.errors import TrialError
from email_connector.trial.figures import figures
from email_connector.trial.importing import Choices, Import
from email_connector.trial.page import page
from email_connector.trial.records import parse_record, read_records
from email_connector.trial.runs import measure

RENAMED = (
    "Correspondents' names and addresses, phone numbers and bank accounts were replaced. "
    "This is not complete: postal addresses, other people's names and whatever else a text "
    "tells about someone remain. Read the package before you share it."
)
NOT_RENAMED = "Real names and addresses were kept. Read the package before you share it."

T = TypeVar("T")


def import_command(argv: Sequence[str]) -> int:
    options = _import_parser().parse_args(argv)
    company = Company([domain for domains in options.company for domain in domains])
    choices = Choices(company, options.name, options.keep_names, options.limit, options.since)
    console = Console(stderr=True)
    progress = Progress(console=console, redirect_stdout=False, disable=not console.is_terminal)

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
    _print_counts(job)
    print(NOT_RENAMED if options.keep_names else RENAMED, file=sys.stderr)
    return 0


def report_command(argv: Sequence[str], own_export: Callable[..., Mapping[str, object]]) -> int:
    """`own_export` gives the first mailbox's record or, given a name, that mailbox's."""
    parser = ArgumentParser(
        prog="email-mcp report",
        description="Write a page that sets the agent's replies beside the people's.",
    )
    parser.add_argument(
        "record",
        nargs="*",
        type=Path,
        metavar="RECORD",
        help="a file from `email-mcp export`; several are compared (default: this database)",
    )
    parser.add_argument("--json", action="store_true", help="write the figures, not the page")
    parser.add_argument("--mailbox", metavar="NAME", help=added.HELP)
    options = parser.parse_intermixed_args(argv)
    if options.mailbox and options.record:
        parser.error("give either RECORD files or --mailbox")
    named = [options.mailbox] if options.mailbox else []
    try:
        records = read_records(options.record) or {
            "this run": parse_record(own_export(*named), "The database")
        }
        runs = measure(records)
    except TrialError as error:
        return _fail(error)
    output = json.dumps(figures(runs), indent=2) if options.json else page(runs)
    sys.stdout.buffer.write(f"{output}\n".encode(errors="replace"))
    return 0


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
    add("--limit", type=_count, metavar="N", help="only the newest N cases")
    add("--since", type=_day, metavar="YYYY-MM-DD", help="only requests from this day (UTC) on")
    return parser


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
    if job.skipped.total():
        print("Messages skipped:", file=sys.stderr)
    for kind in Skipped:
        if job.skipped[kind]:
            print(f"{job.skipped[kind]:>8} {kind}", file=sys.stderr)


def _fail(error: TrialError) -> int:
    print(error, file=sys.stderr)
    return 1
