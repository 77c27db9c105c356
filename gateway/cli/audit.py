"""`audit`. Verifying opens no database and reads no setting."""

import csv
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from time import monotonic
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import Progress

from gateway.approvals.views import timestamp
from gateway.audit import exporting
from gateway.audit.exporting import Export
from gateway.audit.reconciling import Kind, Reconciliation, read_record
from gateway.audit.sealing import stored_entries
from gateway.audit.verifying import Broken, Verification
from gateway.catalog.catalog import load_catalog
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
    record: Annotated[Path, typer.Argument(help="What `email-mcp export` printed.")],
    export: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Verify and use this export, not the database."),
    ] = None,
    issuer: Issuers = None,
    connector: Annotated[str, typer.Option(help="The id of the mailbox's manifest.")] = "email",
    allow_failed: Annotated[
        bool, typer.Option("--allow-failed", help="Accept tickets that both sides say failed.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Set the tickets beside the mailbox's record. A discrepancy exits 1."""
    if issuer and not export:
        raise Refusal(Code.INVALID_INPUT, "--issuer is for an export. Give --export FILE too.")
    settings, mailbox = access.settings(), read_record(record)
    manifests = load_catalog(settings.profiles_dir).manifests
    if (manifest := manifests.get(connector)) is None:
        message = f"There is no connector {quote(connector)}. {nearest(connector, manifests)}"
        raise Refusal(Code.NOT_FOUND, message, "connector")
    tools = {manifest.exposed(tool): tool for tool in manifest.tools}
    if export:
        result = Reconciliation(mailbox, tools, _verified(export, Verification(_dids(issuer))))
    else:
        with access.database_to_read() as database:
            result = Reconciliation(mailbox, tools, stored_entries(database))
    failed = [each for each in result.findings if each.kind is Kind.NEVER_HAPPENED]
    wrong = [e for e in result.findings if not (allow_failed and e.kind is Kind.NEVER_HAPPENED)]
    tally = result.tally | {"failed": len(failed)}
    listed = table(("finding", "ticket", "what"), wrong, "The tickets and the mailbox agree.")
    counts = ", ".join(f"{n} {name.replace('_', ' ')}" for name, n in tally.items() if n)
    found = {"discrepancies": [each._asdict() for each in wrong], **tally}
    emit(as_json, found, f"{listed}\n\nTickets: {counts or 'none'}.")
    if wrong:
        say(f"{len(wrong)} discrepanc{'y' if len(wrong) == 1 else 'ies'}.", aside=True)
        raise typer.Exit(1)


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
