"""`init` and `check`: the operator's files."""

import json
import logging
import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, say
from gateway.diagnostics.check import check_files
from gateway.diagnostics.check_connectors import connector_findings
from gateway.diagnostics.init import scaffold

app = typer.Typer()


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")], as_json: AsJson = False) -> None:
    """Write a profile, a manifest and a mandate to edit, with their JSON Schemas."""
    written = list(map(str, scaffold(folder)))
    place = shlex.quote(str(folder.absolute()))
    lines = [
        *(f"Wrote {name}" for name in written),
        "\nSet this for the gateway and for your commands, and edit the files. Then:",
        f"  export HAP_PROFILES_DIR={place}",
        "  hap-gateway check --strict",
        f"  hap-gateway mandate apply {place}/support.mandate.json --as USER",
    ]
    emit(as_json, {"files": written}, "\n".join(lines))


def _counted(counts: Counter[str]) -> str:
    return ", ".join(
        f"{count} {noun}{'s' * (count != 1)}" for noun, count in sorted(counts.items())
    )


@app.command()
def check(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Files or folders. Default: HAP_PROFILES_DIR, or the shipped files."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    connect: Annotated[
        bool, typer.Option("--connect", help="Also compare manifests with their connectors' tools.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check profiles, manifests and mandate files. It needs no database."""
    settings = access.settings()
    checked = check_files(paths or [], settings.profiles_dir)
    findings = checked.findings
    if connect:
        logging.getLogger("gateway").addHandler(logging.NullHandler())
        findings = [*findings, *connector_findings(settings, checked.catalog, checked.manifests)]
    findings = sorted(dict.fromkeys(findings), key=lambda finding: finding.file)
    severities: Counter[str] = Counter(finding.severity for finding in findings)
    failed = bool(severities["error"] or (strict and findings))
    if as_json:
        report = {
            "ok": not failed,
            "files": [{"file": str(path), "kind": kind} for path, kind in checked.kinds.items()],
            "skipped": list(map(str, checked.skipped)),
            "problems": [each._asdict() | {"file": str(each.file)} for each in findings],
        }
        print(json.dumps(report, indent=2))
    else:
        for finding in findings:
            say(str(finding).replace("\n", "\\n"), aside=True)
    kinds = _counted(Counter(checked.kinds.values()))
    summary = f"{_counted(severities) or 'No problems'}{' in ' * bool(kinds)}{kinds}."
    if failed or not as_json:
        say(summary, aside=failed)
    raise typer.Exit(int(failed))
