"""`hap-gateway`. A command's module is loaded only when it is needed, for a quick start."""

import os
import sys
from importlib import import_module
from typing import Annotated

import typer

# From a module to what it offers: its own name for a group, or else its single commands.
_MODULES = {
    "serving": ("up", "serve"),
    "diagnostics": ("doctor", "init", "check", "explain"),
    "demo": ("demo",),
    "trial": ("trial",),
    "user": ("user",),
    "agent": ("agent",),
    "team": ("team",),
    "grant": ("grant",),
    "mandate": ("mandate",),
    "approvals": ("approvals",),
    "calls": ("calls", "call"),
    "erase": ("erase",),
    "authority": ("tickets", "keys", "clock"),
    "audit": ("audit",),
    "backup": ("backup",),
    "replay": ("replay",),
    "connector": ("connector",),
    "mailbox": ("mailbox",),
}


def _version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"hap-gateway {version('hap-gateway')}")
        raise typer.Exit


def build(command: str = "") -> typer.Typer:
    app = typer.Typer(
        name="hap-gateway",
        help="Holds AI agents to the mandates that people gave them.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback()
    def options(
        _: Annotated[
            bool,
            typer.Option("--version", help="Show the version.", callback=_version, is_eager=True),
        ] = False,
    ) -> None:
        """Options that come before a command."""

    for name in [name for name, offers in _MODULES.items() if command in offers] or _MODULES:
        app.add_typer(import_module(f"gateway.cli.{name}").app)
    return app


def main() -> None:
    from gateway.cli.terminal import described

    try:
        build(sys.argv[1] if sys.argv[1:] else "")(prog_name="hap-gateway")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        if (message := described(error)) is None:
            raise
        sys.exit(message)
