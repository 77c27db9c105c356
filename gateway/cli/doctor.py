"""`doctor`."""

import asyncio
import logging

import typer

from gateway.cli import access
from gateway.cli.terminal import AsJson, emit, labelled
from gateway.diagnostics.doctor import examine
from gateway.errors import Code, Refusal

app = typer.Typer()


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Check settings, keys, database, connectors and mandates, and say how to mend each."""
    logging.getLogger("gateway").addHandler(logging.NullHandler())
    findings = asyncio.run(examine(access.settings()))
    text = labelled((f"{each.status:7}  {each.subject}", each.message) for each in findings)
    emit(as_json, [each._asdict() for each in findings], text)
    if wrong := [each.subject for each in findings if each.status == "error"]:
        raise Refusal(Code.GATEWAY_UNAVAILABLE, f"To be mended: {', '.join(dict.fromkeys(wrong))}.")
