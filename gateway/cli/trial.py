"""`trial`: an agent on old mail, with a report and a verdict."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.terminal import described, say
from gateway.errors import Code, Refusal, nearest, quote
from gateway.trial.reporting import Report, mailboxes_export, prepare_folder, write_report

app = typer.Typer(name="trial", help="Try an agent on old mail.", no_args_is_help=True)

TOO_FEW_PASSED, BROKE = 1, 2


def _percentage(typed: str) -> Fraction:
    try:
        value = Fraction(typed.strip().removesuffix("%").strip().replace(",", "."))
    except (ValueError, ZeroDivisionError):
        value = Fraction(-1)
    if not 0 <= value <= 100:
        raise typer.BadParameter("give a percentage from 0 to 100, such as 90.")
    return value


Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the report is written.")]
Judge = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="A shell command that judges each case.")
]
FailUnder = Annotated[
    Fraction | None,
    typer.Option(metavar="PERCENT", parser=_percentage, help="Exit 1 if fewer of the cases pass."),
]
Verdicts = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="Verdicts that a report's page has saved.")
]
Against = Annotated[
    list[Path] | None, typer.Option(metavar="DIR", help="An earlier run's folder, to compare with.")
]


@app.command()
def run(
    package: Annotated[Path, typer.Argument(help="The cases, as from `email-mcp import`.")],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND…", help="Starts the agent.")],
    mandate: Annotated[Path, typer.Option(metavar="FILE", help="The agent's mandate.")],
    out: Out,
    judge: Judge = None,
    fail_under: FailUnder = None,
    verdicts: Verdicts = None,
    against: Against = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose key it gets. Default: the first's.")
    ] = None,
    idle: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, help="Stop an agent that is idle so long.")
    ] = 120,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0.1, help="Default: 10 minutes, and one for each case."
        ),
    ] = None,
    wake_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the agent listens for wake-ups.")
    ] = None,
) -> None:
    """Run an agent on a throwaway gateway and mailbox, and report what it did."""
    # Imported here, since it brings the whole server with it, and `report` needs none of that.
    from gateway.cli.trial_stack import Choices, run_agent
    from gateway.trial import setting_up

    wanted = Report(out, judge, verdicts or (), against or ())
    environment = setting_up.others_environment(os.environ)
    with _as_a_trial():
        choices = Choices(package, mandate, command, agent, idle, timeout, wake_url)
        record, was_interrupted = run_agent(choices, wanted, environment)
        wanted = wanted._replace(judge=None) if was_interrupted else wanted
        passed, total = write_report(wanted, record, environment)
    if was_interrupted:
        raise typer.Exit(BROKE)
    _require_enough(passed, total, fail_under)


@app.command()
def report(
    out: Out,
    mailbox: Annotated[str, typer.Option(metavar="NAME", help="An added mailbox.")] = "email",
    judge: Judge = None,
    fail_under: FailUnder = None,
    verdicts: Verdicts = None,
    against: Against = None,
) -> None:
    """Report on the package that is loaded in this gateway's simulated mailbox."""
    wanted = Report(out, judge, verdicts or (), against or ())
    gc.set_threshold(100_000)  # The join makes millions of small values, and no cycles.
    atexit.register(gc.freeze)  # or ending takes most of a second
    with _as_a_trial(), ThreadPoolExecutor(1) as thread:
        exporting = thread.submit(mailboxes_export, mailbox, os.environ)
        # These take a second to import, which the export uses too.
        from gateway.catalog.mailboxes import FIRST
        from gateway.cli import access
        from gateway.trial import setting_up
        from gateway.trial.record import joined

        catalog = access.catalog()
        if mailbox not in (known := [FIRST, *catalog.mailboxes]):
            message = f"There is no mailbox {quote(mailbox)}. {nearest(mailbox, known)}"
            raise Refusal(Code.NOT_FOUND, message, "--mailbox")
        export = exporting.result()
        thread.shutdown()  # before the join forks
        with access.reading() as tx:
            record = joined(tx, export, catalog.manifests[mailbox])
        prepare_folder(wanted)
        passed, total = write_report(wanted, record, setting_up.others_environment(os.environ))
    _require_enough(passed, total, fail_under)


@contextmanager
def _as_a_trial() -> Iterator[None]:
    """Whatever goes wrong has an exit status of its own, which CI cannot take for a verdict."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        raise typer.Exit(BROKE) from None
    except Exception as error:
        print(described(error) or traceback.format_exc(), file=sys.stderr)
        raise typer.Exit(BROKE) from None


def _require_enough(passed: int, total: int, least: Fraction | None) -> None:
    if least is not None and 100 * passed < least * total:
        say(f"Too few cases passed: --fail-under asks for {float(least):g} %.", aside=True)
        raise typer.Exit(TOO_FEW_PASSED)
