"""`audit`. Verifying opens no database and reads no setting."""

import csv
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from time import monotonic
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import Progress

from gateway.approvals.views import timestamp
from gateway.audit import exporting
from gateway.audit.exporting import Export
from gateway.audit.mailboxes import MailboxAudit, Origin, origin_of
from gateway.audit.reconciling import Kind, Record, read_record
from gateway.audit.sealing import stored_entries
from gateway.audit.verifying import Broken, Verification
from gateway.catalog.catalog import load_catalog
from gateway.catalog.mailboxes import FIRST
from gateway.catalog.manifests import Manifest
from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, labelled, say, table
from gateway.errors import Code, Refusal, nearest, quote
from gateway.hap.canonical import Json
from gateway.hap.signatures import public_key

app = typer.Typer(name="audit", help="The evidence, and checking it.", no_args_is_help=True)

Issuers = Annotated[
    list[str] | None,
    typer.Option("--issuer", metavar="DID", help="Trust only this key and its successors."),
]
T = TypeVar("T")


@app.command()
def export(
    with_content: Annotated[
        bool, typer.Option("--with-content", help="With message text, addresses and intents.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="For a spreadsheet.")] = False,
) -> None:
    """Write the sealed log to stdout, as JSON Lines."""
    assert isinstance(sys.stdout, io.TextIOWrapper)
    encoding = "utf-8-sig" if as_csv else "utf-8"  # without the mark, Excel guesses
    sys.stdout.reconfigure(encoding=encoding, newline="", line_buffering=False)
    with access.database_to_read() as database:
        log = Export(database, with_content=with_content)
        lines: Iterable[str] = log.lines()
        if not sys.stdout.isatty():
            lines = tracked(lines, "Exporting", lambda: (log.written, log.head.n))
        if as_csv:
            csv.writer(sys.stdout).writerows(exporting.spreadsheet_rows(lines))
        else:
            sys.stdout.writelines(f"{line}\n" for line in lines)
    sys.stdout.flush()
    if log.damaged:
        message = (
            f"The database was altered after it was sealed, at or after entry {log.damaged}. "
            "The export is complete: keep it. `hap-gateway audit verify` names the entry."
        )
        raise Refusal(Code.EVIDENCE_BROKEN, message)


@app.command()
def verify(
    file: Annotated[Path, typer.Argument(help="An export, or - for stdin.", allow_dash=True)],
    issuer: Issuers = None,
    extends: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="The head of an earlier export, which must be in it."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check an export's signatures, chain and counts."""
    check = Verification(_dids(issuer), _head(extends))
    try:
        for _ in _verified(file, check):
            pass
    except Broken as broken:
        if as_json:
            place = {"line": broken.line, "entry": broken.entry, "message": broken.message}
            emit(True, {"valid": False, **place}, "")
        raise
    found: Json = {
        "entries": check.head.n,
        "mandates": len(check.recount.mandates),
        "tickets": check.recount.tickets,
        "exported_at": timestamp(check.header["at"]),
        "head": check.head.hash,
    }
    keys = [("key", did) for did in check.issuers]
    text = f"The export is whole and valid.\n\n{labelled([*found.items(), *keys])}"
    if not issuer:
        text += "\n\nThese keys were trusted on the file's own word. Pin one with --issuer DID."
    emit(as_json, {"valid": True, **found, "issuers": check.issuers, "pinned": bool(issuer)}, text)


@app.command()
def reconcile(
    record: Annotated[
        list[Path], typer.Argument(help="What `email-mcp export` printed, for each mailbox.")
    ],
    export: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Verify and use this export, not the database."),
    ] = None,
    issuer: Issuers = None,
    connector: Annotated[
        str | None, typer.Option(help="The id of the manifest, for a record that names no mailbox.")
    ] = None,
    allow_failed: Annotated[
        bool, typer.Option("--allow-failed", help="Accept tickets that both sides say failed.")
    ] = False,
    as_json: AsJson = False,
    complete: Annotated[
        bool, typer.Option("--all", help="Exit 1 if a mailbox's tickets have no record to match.")
    ] = False,
) -> None:
    """Set the tickets beside the mailboxes' records. A discrepancy exits 1."""
    if issuer and not export:
        raise Refusal(Code.INVALID_INPUT, "--issuer is for an export. Give --export FILE too.")
    manifests = load_catalog(access.settings().profiles_dir).manifests
    # A program that calls this function may give one path.
    read = map(read_record, [record] if isinstance(record, Path) else record)
    records = [(_origin(each, connector, manifests), each) for each in read]
    if export:
        audit = MailboxAudit(records, manifests, _verified(export, Verification(_dids(issuer))))
    else:
        with access.database_to_read() as database:
            audit = MailboxAudit(records, manifests, stored_entries(database))
    wrong = _report(audit, allow_failed, as_json)
    for name, count in audit.without_record.items():
        how = f"email-mcp export --mailbox {name}" if name not in manifests else "email-mcp export"
        message = f"NOT RECONCILED: {name} has {count} ticket{'s' * (count != 1)}, and no record"
        say(f"{message} was given for it. `{how}` prints one.", aside=as_json)
    for name in audit.unmatched:
        say(
            f"NOT RECONCILED: no ticket of {name} could be matched, since its record is older than "
            "they are, or of the other mode. Export it again, in the mode in which they were used. "
            "A live mailbox that has sent nothing yet has nothing to match.",
            aside=as_json,
        )
    if wrong:
        say(f"{wrong} discrepanc{'y' if wrong == 1 else 'ies'}.", aside=True)
    if wrong or (complete and (audit.without_record or audit.unmatched)):
        raise typer.Exit(1)


def _origin(record: Record, connector: str | None, manifests: Mapping[str, Manifest]) -> Origin:
    origin = origin_of(record, manifests)
    if connector in (None, origin.name):
        return origin
    if record.mailbox:
        message = f"That is the record of {quote(origin.name)}. Leave --connector out."
        raise Refusal(Code.INVALID_INPUT, message, "connector")
    if connector not in manifests:
        message = (
            f"There is no connector {quote(connector)}. {nearest(str(connector), manifests)} An "
            "added mailbox's record comes from `email-mcp export --mailbox NAME`."
        )
        raise Refusal(Code.NOT_FOUND, message, "connector")
    return Origin(connector)


def _report(audit: MailboxAudit, allow_failed: bool, as_json: bool) -> int:
    """Gives the number of discrepancies. With only the first mailbox, none is named."""
    names = [each.mailbox for each in audit.results]
    named = names != [FIRST] or bool(audit.without_record)
    wrong: list[Json] = []
    tallies: list[Json] = []
    totals: Counter[str] = Counter()
    lines = []
    for name, findings, counts in audit.results:
        excused = Kind.NEVER_HAPPENED if allow_failed else None
        where = {"mailbox": name} if named else {}
        wrong += (where | each._asdict() for each in findings if each.kind is not excused)
        tally = {**counts, "failed": sum(each.kind is Kind.NEVER_HAPPENED for each in findings)}
        totals.update(tally)
        tallies.append({**where, **tally})
        said = ", ".join(f"{n} {what.replace('_', ' ')}" for what, n in tally.items() if n)
        lines.append(f"Tickets{f' of {name}' * named}: {said or 'none'}.")
        if tally["other_mode"]:
            lines.append(
                "Those of the other mode were not compared: a record has either live mail "
                "(`EMAIL_MODE=live email-mcp export`) or simulated mail."
            )
    agree = f"The tickets and {', '.join(names) if named else 'the mailbox'} agree."
    if audit.unmatched.keys() >= set(names):
        agree = "No ticket could be compared."
    header = (*["mailbox"] * named, "finding", "ticket", "what")
    listed = table(header, (list(each.values()) for each in wrong), agree)
    more = {"mailboxes": tallies, "without_record": audit.without_record} if named else {}
    unmatched = {"unmatched": audit.unmatched} if audit.unmatched else {}
    emit(
        as_json,
        {"discrepancies": wrong, **totals, **more, **unmatched},
        "\n".join([listed, "", *lines]),
    )
    return len(wrong)


def _verified(file: Path, check: Verification) -> Iterator[Json]:
    with open(sys.stdin.fileno() if str(file) == "-" else file, "rb") as stream:  # noqa: PTH123
        # A byte that is no text spoils its line, which is then named like any other change.
        texts = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), "replace")
        yield from tracked(
            check.entries(texts), "Verifying", lambda: (check.head.n, check.header["entries"])
        )


def _dids(given: list[str] | None) -> list[str]:
    dids = [
        did
        for each in given or ()
        for did in re.findall(r"[^\s,;]+", re.sub("#.*", "", each)) or [each]
    ]
    for did in dids:
        try:
            public_key(did)
        except ValueError:
            message = f"--issuer {quote(did)} is no did:key. `hap-gateway keys list` shows them."
            raise Refusal(Code.INVALID_INPUT, message, "issuer") from None
    return dids


def _head(given: str | None) -> str | None:
    if given is None:
        return None
    if match := re.fullmatch(r"(?:sha256:)?([0-9a-f]{64})", given.strip().lower()):
        return f"sha256:{match[1]}"
    message = f"--extends {quote(given)} is no hash. Give the `head` that `audit verify` printed."
    raise Refusal(Code.INVALID_INPUT, message, "extends")


def tracked(
    items: Iterable[T], title: str, position: Callable[[], tuple[int, int | None]]
) -> Iterator[T]:
    """With a progress bar, if stderr is a terminal. `position` gives how much is done, of what."""
    if not sys.stderr.isatty():
        yield from items
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task, due = bar.add_task(title, total=None), 0.0
        for item in items:
            yield item
            if monotonic() >= due:
                done, total = position()
                bar.update(task, completed=done, total=total)
                due = monotonic() + 0.1
