"""`explain`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.app import App
from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, labelled
from gateway.diagnostics.explain import Explanation, explain
from gateway.errors import Code, Refusal
from gateway.gate.strict_json import read_json
from gateway.hap.checks import Check
from gateway.identity.agents import agent_named
from gateway.mandates.signed import Mandate

app = typer.Typer()

_MEANINGS = {
    "allow": "The call would go through.",
    "review": "The call would wait for a person.",
    "refuse": "The call would be refused.",
}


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
    under = f" Mandate: {said.mandate.name}." if said.mandate else ""
    parts = [f"{said.decision}: {meaning or _MEANINGS[said.decision]}{under}", _listed(said.checks)]
    for verdict, mandate, checks, *_ in said.others:
        parts.append(f"Under {mandate and mandate.name} alone: {verdict}\n{_listed(checks)}")
    return "\n\n".join(parts)


@app.command("explain")
def explain_call(
    agent: Annotated[str, typer.Option(metavar="NAME", help="The agent that would call.")],
    tool: str,
    arguments: Annotated[
        str, typer.Argument(metavar="ARGS_JSON", help="A JSON object, @FILE, or - for stdin.")
    ] = "{}",
    as_json: AsJson = False,
) -> None:
    """Show what would happen to a call now, check by check. It changes nothing."""
    given = _arguments(arguments, access.settings().max_json_depth)

    async def work(parts: App) -> Explanation:
        caller = await parts.database.read_async(lambda tx: agent_named(tx, agent))
        return await explain(parts.settings, parts.database, parts.tools, caller, tool, given)

    said = access.with_app(work)
    others = [_json(each.verdict, each.mandate, each.checks) for each in said.others]
    more = {"repeat_of": said.repeat_of, "other_mandates": others}
    emit(as_json, _json(said.decision, said.mandate, said.checks) | more, _text(said))
