"""`doctor`, `init`, `check` and `explain`."""

import asyncio
import json
import logging
import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.app import App
from gateway.catalog.mailboxes import FIRST, Mailbox, published_mailboxes
from gateway.cli import access
from gateway.cli.calls import foreign_shown
from gateway.cli.terminal import AsJson, emit, labelled, say
from gateway.diagnostics.check import check_files
from gateway.diagnostics.check_warnings import connector_findings
from gateway.diagnostics.doctor import examine
from gateway.diagnostics.explain import Explanation, explain
from gateway.diagnostics.init import scaffold
from gateway.errors import Check, Code, Refusal
from gateway.gate.strict_json import read_json
from gateway.identity.agents import agent_named
from gateway.mandates.signed import Mandate

app = typer.Typer()
_MEANINGS = {
    "allow": "The call would go through.",
    "review": "The call would wait for a person.",
    "refuse": "The call would be refused.",
}


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check settings, keys, database, connectors and mandates, and say how to mend each.

    An error exits 1, and a warning does not.
    """
    logging.getLogger("gateway").addHandler(logging.NullHandler())
    findings = asyncio.run(examine(access.settings()))
    text = labelled((f"{each.status:7}  {each.subject}", each.message) for each in findings)
    emit(as_json, [each._asdict() for each in findings], text)
    if wrong := [each.subject for each in findings if each.status == "error"]:
        raise Refusal(Code.GATEWAY_UNAVAILABLE, f"To be mended: {', '.join(dict.fromkeys(wrong))}.")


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
    mailbox: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An added mailbox that this machine does not know of."),
    ] = None,
) -> None:
    """Check profiles, manifests and mandate files. It needs no database."""
    settings = access.settings()
    assumed = [Mailbox(name, "assumed") for name in mailbox or () if name != FIRST]
    mailboxes = [*assumed, *published_mailboxes(settings.mailboxes_file)]
    checked = check_files(paths or [], settings.profiles_dir, mailboxes)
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


def _arguments(text: str, depth: int) -> Any:
    if text == "-" or text.startswith("@"):
        data = sys.stdin.buffer.read() if text == "-" else Path(text[1:]).read_bytes()
        text = data.decode("utf-8-sig")
    try:
        value, flaw = read_json(text, depth)
    except ValueError as error:
        flaw = f"""It is no JSON ({error}). Write it as '{{"id": "42"}}', or give @FILE."""
    if flaw:
        raise Refusal(Code.INVALID_INPUT, f"ARGS_JSON: {flaw}", "ARGS_JSON")
    return value


def _json(decision: str, mandate: Mandate | None, checks: Iterable[Check]) -> dict[str, Any]:
    return {
        "decision": decision,
        "mandate_id": mandate and mandate.id,
        "mandate": mandate and mandate.name,
        "checks": [check._asdict() for check in checks],
    }


def _listed(checks: Iterable[Check]) -> str:
    return labelled((f"{check.result:4}  {check.name}", check.detail) for check in checks)


def _text(said: Explanation) -> str:
    meaning = "The call would get an earlier one's answer." if said.repeat_of else ""
    if said.checks and said.checks[-1].code == "CONNECTOR_UNAVAILABLE":
        meaning = "The call would fail for now, and could be made again."
    under = f" Mandate: {said.mandate.name}." if said.mandate else ""
    parts = [f"{said.decision}: {meaning or _MEANINGS[said.decision]}{under}", _listed(said.checks)]
    parts += [labelled(foreign_shown(said.foreign))] if said.foreign else []
    for verdict, mandate, checks, *_ in said.others:
        parts.append(f"Under {mandate and mandate.name} alone: {verdict}\n{_listed(checks)}")
    return "\n\n".join(parts)


def _woken_for(parts: App, tool: str, text: str) -> tuple[str, str]:
    """Unless it names a connector, the message is one of the tool's own."""
    connector, _, id = text.partition(":")
    if id and connector in parts.catalog.current.manifests:
        return connector, id
    return (own.connector if (own := parts.toolbox.tools.get(tool)) else FIRST), text


@app.command("explain")
def explain_call(
    agent: Annotated[str, typer.Option(metavar="NAME", help="The agent that would call.")],
    tool: str,
    arguments: Annotated[
        str, typer.Argument(metavar="ARGS_JSON", help="A JSON object, @FILE, or - for stdin.")
    ] = "{}",
    as_json: AsJson = False,
    woken_for: Annotated[
        str | None,
        typer.Option(metavar="[CONNECTOR:]ID", help="As with the key of this message's wake-up."),
    ] = None,
) -> None:
    """Show what would happen to a call now, check by check. It changes nothing."""
    given = _arguments(arguments, access.settings().max_json_depth)

    async def work(parts: App) -> Explanation:
        caller = await parts.database.read_async(lambda tx: agent_named(tx, agent))
        woken = _woken_for(parts, tool, woken_for.strip()) if woken_for else None
        return await explain(
            parts.settings, parts.database, parts.tools, caller, tool, given, woken
        )

    said = access.with_app(work)
    others = [_json(each.verdict, each.mandate, each.checks) for each in said.others]
    more = {
        "repeat_of": said.repeat_of,
        "other_mandates": others,
        "other_customers": [each._asdict() for each in said.foreign],
    }
    emit(as_json, _json(said.decision, said.mandate, said.checks) | more, _text(said))
