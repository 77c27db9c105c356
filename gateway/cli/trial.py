"""`trial`: an agent on old mail, with a report and a verdict."""

import asyncio
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer
import uvloop
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from gateway.admin.addresses import listen
from gateway.app import App
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import Catalog, LiveCatalog, load_catalog
from gateway.catalog.documents import read_document
from gateway.catalog.mailboxes import FIRST, publish_mailboxes
from gateway.cli import access
from gateway.cli.serving import HOST, simulator
from gateway.cli.terminal import described, say
from gateway.errors import Code, Invalid, Refusal, nearest, quote
from gateway.hap.canonical import Json
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.telemetry import configure_logging
from gateway.trial import setting_up
from gateway.trial.record import joined
from gateway.trial.reporting import (
    AGENTS_LOG,
    Report,
    mailboxes_export,
    prepare_folder,
    write_report,
)
from gateway.trial.running import AgentRun, Ending, Plan
from gateway.trial.setting_up import Cast
from gateway.upstream.mailbox_processes import added_mailboxes
from gateway.web import server

app = typer.Typer(name="trial", help="Try an agent on old mail.", no_args_is_help=True)

TOO_FEW_PASSED, BROKE = 1, 2
_SECONDS_FOR_A_CASE, _SECONDS_TO_START = 60, 600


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
    users_environment = dict(os.environ)
    wanted = Report(out, judge, verdicts or (), against or ())
    with _as_a_trial(), tempfile.TemporaryDirectory(prefix="hap-trial-") as temporary:
        cases, count = _read_package(package)
        terms = read_document(mandate)
        settings, catalog, users_catalog = _move_into(Path(temporary))
        with closing(open_storage(settings)) as database:
            try:
                with database.write() as tx:
                    cast = setting_up.set_up(tx, terms, users_catalog, catalog.current, agent)
            except Invalid as error:
                raise Invalid(error.problems, str(mandate)) from None
            if cast.draft.file.rules.one_thread and not wake_url:
                message = "Under one_thread an agent works only when it is woken. Give --wake-url."
                raise Refusal(Code.INVALID_INPUT, message, "--wake-url")
            prepare_folder(wanted)
            environment = setting_up.others_environment(users_environment)
            seconds = timeout or _SECONDS_TO_START + _SECONDS_FOR_A_CASE * count
            plan = Plan(cases, command, environment, out / AGENTS_LOG, idle, seconds, wake_url)
            with _progress(count) as show:
                ending, was_interrupted = uvloop.run(
                    _serve(settings, database, catalog, cast, plan, show)
                )
            record = _record(database, catalog, cast, ending)
        if ending.warning:
            say(f"{ending.warning} Its output is in {plan.log}.", aside=True)
        for warning in record["gateway"]["warnings"][bool(ending.warning) :]:
            say(warning, aside=True)
        passed, total = write_report(
            wanted._replace(judge=None) if was_interrupted else wanted, record, environment
        )
    if was_interrupted:
        raise typer.Exit(BROKE)
    _require_enough(passed, total, fail_under)


@app.command()
def report(
    out: Out,
    mailbox: Annotated[str, typer.Option(metavar="NAME", help="An added mailbox.")] = FIRST,
    judge: Judge = None,
    fail_under: FailUnder = None,
    verdicts: Verdicts = None,
    against: Against = None,
) -> None:
    """Report on the package that is loaded in this gateway's simulated mailbox."""
    wanted = Report(out, judge, verdicts or (), against or ())
    with _as_a_trial():
        catalog = access.catalog()
        if mailbox not in (known := [FIRST, *catalog.mailboxes]):
            message = f"There is no mailbox {quote(mailbox)}. {nearest(mailbox, known)}"
            raise Refusal(Code.NOT_FOUND, message, "--mailbox")
        export = mailboxes_export(mailbox, os.environ)
        with access.reading() as tx:
            record = joined(tx, export, catalog.manifests[mailbox])
        prepare_folder(wanted)
        passed, total = write_report(wanted, record, setting_up.others_environment(os.environ))
    _require_enough(passed, total, fail_under)


def _read_package(path: Path) -> tuple[Json, int]:
    """Also gives the number of its cases. The mailbox checks the rest when it loads them."""
    package = read_document(path, setting_up.LARGEST_PACKAGE)
    cases = package.get("cases") if isinstance(package, dict) else None
    if not isinstance(cases, list) or not cases:
        message = f"{path} has no list of `cases`. Give a package, as `email-mcp import` writes it."
        raise Refusal(Code.INVALID_INPUT, message, "PACKAGE")
    return package, len(cases)


def _move_into(folder: Path) -> tuple[Settings, LiveCatalog, Catalog]:
    """From here on, this process and its mailbox know only that folder.

    Gives the trial's settings and catalog, and the user's own catalog.
    """
    profiles = os.environ.get("HAP_PROFILES_DIR", "").strip()
    users_catalog = load_catalog(Path(profiles).expanduser() if profiles else None)
    environment = setting_up.gateways_environment(os.environ, folder)
    os.environ.clear()
    os.environ.update(environment)
    settings = Settings()
    assert settings.profiles_dir
    setting_up.copy_catalog(users_catalog, settings.profiles_dir)
    return settings, LiveCatalog(settings.profiles_dir), users_catalog


async def _serve(
    settings: Settings,
    database: Database,
    catalog: LiveCatalog,
    cast: Cast,
    plan: Plan,
    show: Callable[[int], None],
) -> tuple[Ending, bool]:
    """As `up`, for as long as the agent works. Also gives whether a signal cut that short."""
    configure_logging("error")
    interrupted, work = asyncio.Event(), asyncio.get_running_loop().create_future()
    running: list[asyncio.Task[Ending]] = []

    async def begin(parts: App) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
        running.append(asyncio.create_task(AgentRun(parts, url, cast, plan).run(interrupted, show)))
        running[0].add_done_callback(work.set_result)

    with listen(HOST, 0) as listener:
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        with listen(HOST, 0) as free:
            port = free.getsockname()[1]
        publish_mailboxes(database, settings.mailboxes_file)
        async with simulator(settings, port), added_mailboxes(settings, HOST):
            await server.serve(settings, database, catalog, listener, url, begin, until=work)
    return await running[0], interrupted.is_set()


def _record(database: Database, catalog: LiveCatalog, cast: Cast, ending: Ending) -> Json:
    export = mailboxes_export(cast.mailbox, os.environ)
    if (export["simulation_load"] or {}).get("package_sha256") != ending.package_sha256:
        message = "The agent has cleared the mailbox. Set setup_daily_max to 0 in its mandate."
        raise Refusal(Code.INVALID_INPUT, message, "--mandate")
    warnings = [*filter(None, [ending.warning]), *cast.warnings]
    with database.view() as tx:
        return joined(tx, export, catalog.current.manifests[cast.mailbox], warnings)


@contextmanager
def _progress(cases: int) -> Iterator[Callable[[int], None]]:
    """A bar in a terminal. A log, as in CI, gets a line for each tenth."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task, told = bar.add_task("The agent is at work", total=cases), 0

        def show(done: int) -> None:
            nonlocal told
            bar.update(task, completed=(done := min(done, cases)))
            if not console.is_terminal and 10 * done // cases > told:
                told = 10 * done // cases
                say(f"The agent has dealt with {done} of {cases} messages.", aside=True)

        yield show


@contextmanager
def _as_a_trial() -> Iterator[None]:
    """Whatever goes wrong has an exit status of its own, which CI cannot take for a verdict."""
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
