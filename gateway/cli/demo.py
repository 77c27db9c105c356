"""`demo`."""

import typer

from gateway.cli.terminal import say
from gateway.operate.demo import run_demo

app = typer.Typer()


@app.command()
def demo() -> None:
    """Watch a scripted agent work against a throwaway gateway."""
    run_demo(say)
