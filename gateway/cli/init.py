"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.terminal import AsJson, emit
from gateway.operate.scaffolding import scaffold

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
