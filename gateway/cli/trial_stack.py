"""The throwaway gateway and mailbox of `trial run`, for as long as the agent works."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import uvloop
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from gateway.admin.addresses import listen
from gateway.app import App
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import Catalog, LiveCatalog, load_catalog
from gateway.catalog.documents import read_document
from gateway.catalog.mailboxes import publish_mailboxes
from gateway.cli.serving import HOST, simulator
from gateway.cli.terminal import say
from gateway.errors import Code, Invalid, Refusal
from gateway.hap.canonical import Json
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.telemetry import configure_logging
from gateway.trial import setting_up
from gateway.trial.record import joined
from gateway.trial.reporting import AGENTS_LOG, Report, mailboxes_export, prepare_folder
from gateway.trial.running import AgentRun, Ending, Plan
from gateway.trial.setting_up import Cast
from gateway.upstream.mailbox_processes import added_mailboxes
from gateway.web import server

_SECONDS_FOR_A_CASE, _SECONDS_TO_START = 60, 600


class Choices(NamedTuple):
    """What the person asks of the run."""

    package: Path
    mandate: Path
    command: Sequence[str]
    agent: str | None
    idle_seconds: float
    most_seconds: float | None
    wake_url: str | None


def run_agent(
    choices: Choices, report: Report, environment: Mapping[str, str]
) -> tuple[Json, bool]:
    """Gives the trial's record, and whether a signal cut it short. `environment` is the agent's."""
    package, count = _read_package(choices.package)
    terms = read_document(choices.mandate)
    seconds = choices.most_seconds or _SECONDS_TO_START + _SECONDS_FOR_A_CASE * count
    log, idle = report.folder / AGENTS_LOG, choices.idle_seconds
    plan = Plan(package, choices.command, environment, log, idle, seconds, choices.wake_url)
    with tempfile.TemporaryDirectory(prefix="hap-trial-") as temporary:
        settings, catalog, users_catalog = _move_into(Path(temporary))
        with closing(open_storage(settings)) as database:
            try:
                with database.write() as tx:
                    cast = setting_up.set_up(
                        tx, terms, users_catalog, catalog.current, choices.agent
                    )
            except Invalid as error:
                raise Invalid(error.problems, str(choices.mandate)) from None
            if cast.draft.file.rules.one_thread and not choices.wake_url:
                message = "Under one_thread an agent works only when it is woken. Give --wake-url."
                raise Refusal(Code.INVALID_INPUT, message, "--wake-url")
            prepare_folder(report)
            with _progress(count) as show:
                served = _serve(settings, database, catalog, cast, plan, show)
                ending, was_interrupted = uvloop.run(served)
            record = _record(database, catalog, cast, ending)
    if ending.warning:
        say(f"{ending.warning} Its output is in {log}.", aside=True)
    for warning in record["gateway"]["warnings"][bool(ending.warning) :]:
        say(warning, aside=True)
    return record, was_interrupted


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
