"""Running `email-mcp`: one process, and one for each added mailbox, kept as the list says."""

import asyncio
import json
import logging
import os
import socket
import sys
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from dotenv.parser import parse_stream

from gateway.catalog.mailboxes import Mailbox, published_mailboxes
from gateway.catalog.manifests import StdioEndpoint
from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store.files import write_file
from gateway.upstream.addresses import one_line
from gateway.upstream.stdio import Child

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.2
START_SECONDS = 30
"""How long the gateway's own start waits for the mailboxes."""
FINISH_SECONDS = 12
"""`email-mcp` gives its calls in flight ten seconds when it is told to stop."""
LONGEST_PAUSE = 30
_INHERITED = {
    *("PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "LD_LIBRARY_PATH", "DATABASE_URL"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
}


def is_inherited(variable: str) -> bool:
    """Whether an added mailbox gets it from the gateway: only what any program needs to run."""
    return variable.upper() in _INHERITED or variable.startswith(("LC_", "PG", "PYTHON"))


def shared_settings(settings: Settings) -> dict[str, str]:
    """What every mailbox is told of the gateway's own settings."""
    shared = {
        "HAP_DATA_DIR": str(settings.data_dir),
        "HAP_TRUSTED_ISSUERS": f"@{settings.issuers_file}",
    }
    if settings.retention_days:
        shared["HAP_RETENTION_DAYS"] = str(settings.retention_days)
    return shared


class EmailProcess:
    """One `email-mcp serve`. It never outlives this process."""

    def __init__(
        self, host: str, port: int, environment: Mapping[str, str], options: Sequence[str] = ()
    ) -> None:
        serve = ("-P", "-m", "email_connector", "serve", "--host", host, "--port", str(port))
        self._child = Child(
            StdioEndpoint.model_construct(
                command=sys.executable, args=(*serve, *options), env=dict(environment)
            )
        )
        self._address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port
        self._said: list[str] = []
        self._listening = False
        self._relay = threading.Thread(target=self._relay_errors, daemon=True)
        self._relay.start()

    @property
    def alive(self) -> bool:
        return self._child.process.poll() is None

    async def started(self) -> None:
        """Raises Refusal, in the program's own words, if it ends before it listens."""
        while self.alive:
            with suppress(OSError):
                _, writer = await asyncio.open_connection(*self._address)
                writer.close()
                self._listening = True
                sys.stderr.writelines(self._said)
                return
            await asyncio.sleep(0.03)
        await asyncio.to_thread(self._relay.join, 1)
        raise Refusal(Code.CONNECTOR_UNAVAILABLE, "".join(self._said).strip() or "email-mcp ended.")

    async def stop(self, patience: float = 0) -> None:
        self._child.process.terminate()
        until = monotonic() + patience
        while self.alive and monotonic() < until:
            await asyncio.sleep(0.03)
        await self._child.stop()

    def _relay_errors(self) -> None:
        for line in self._child.process.stderr or ():
            (sys.stderr.write if self._listening else self._said.append)(
                line.decode(errors="replace")
            )


class SecretsFile:
    """`mailboxes.env`. It is read again only when it has changed."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._version: tuple[int, ...] = ()
        self._values: dict[str, str] = {}

    def values(self) -> dict[str, str]:
        if not self._file.is_file():
            return {}
        stat = self._file.stat()
        version = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if version != self._version:
            self._values, self._version = self._read(), version
        return self._values

    def _read(self) -> dict[str, str]:
        with self._file.open(encoding="utf-8-sig") as stream:
            entries = list(parse_stream(stream))
        for text, first in (each.original for each in entries if each.error):
            # The parser counts from the empty lines before an entry.
            line = first + text.removesuffix(text.lstrip()).count("\n")
            log.warning(
                "Line %d of %s cannot be read, and is left out. Write it as NAME='value', with "
                "\\' for an apostrophe.",
                *(line, self._file),
            )
        return {each.key: each.value or "" for each in entries if each.key}


class _Launch(NamedTuple):
    """All that a mailbox's process is started with. If any of it changes, it is started again."""

    mailbox: Mailbox
    environment: dict[str, str]


class _Kept(NamedTuple):
    launch: _Launch
    task: asyncio.Task[None]
    tried: asyncio.Event
    leave: asyncio.Event


class _Runner:
    def __init__(self, settings: Settings, host: str) -> None:
        self._settings, self._host = settings, host
        self._kept: dict[str, _Kept] = {}
        self._leaving: dict[asyncio.Task[None], int] = {}
        """The tasks whose processes are stopping, each with the port that it still holds."""
        self._problems: dict[str, str] = {}
        self._unreadable = ""
        self._secrets = SecretsFile(settings.mailbox_secrets_file)
        self._save_problems()

    async def tried(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(START_SECONDS):
                for kept in list(self._kept.values()):
                    await kept.tried.wait()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            self.look()

    def look(self) -> None:
        """Start and stop processes to match the published list, and wait for none of them."""
        try:
            wanted = self._wanted()
        except (Refusal, OSError, UnicodeError) as error:
            if str(error) != self._unreadable:
                log.error("The mailboxes stay as they are. %s", error)
            self._unreadable = str(error)
            return
        self._unreadable = ""
        for instance in [i for i, kept in self._kept.items() if wanted.get(i) != kept.launch]:
            self._dismiss(instance)
        for instance in wanted.keys() - self._kept.keys():
            launch, tried, leave = wanted[instance], asyncio.Event(), asyncio.Event()
            task = asyncio.create_task(self._keep(launch, tried, leave))
            self._kept[instance] = _Kept(launch, task, tried, leave)

    async def close(self) -> None:
        for instance in list(self._kept):
            self._dismiss(instance)
        await asyncio.gather(*self._leaving, return_exceptions=True)
        with suppress(OSError):
            _problems_file(self._settings).unlink()

    def _wanted(self) -> dict[str, _Launch]:
        settings = self._settings
        if not (mailboxes := published_mailboxes(settings.mailboxes_file)):
            return {}
        saved = self._secrets.values()
        values = {k: v for k, v in saved.items() if v} | {k: v for k, v in os.environ.items() if v}
        common = {name: value for name, value in os.environ.items() if is_inherited(name)}
        common |= shared_settings(settings) | {"HAP_MAILBOXES_FILE": str(settings.mailboxes_file)}
        return {
            each.instance: _Launch(
                each, {name: values[name] for name in each.variables if name in values} | common
            )
            for each in mailboxes
        }

    def _dismiss(self, instance: str) -> None:
        kept = self._kept.pop(instance)
        kept.leave.set()
        self._leaving[kept.task] = kept.launch.mailbox.port
        kept.task.add_done_callback(self._leaving.pop)
        if self._problems.pop(instance, None):
            self._save_problems()

    async def _keep(self, launch: _Launch, tried: asyncio.Event, leave: asyncio.Event) -> None:
        mailbox, pause = launch.mailbox, 1.0
        others = self._leaving.keys() - {asyncio.current_task()}
        if holders := [task for task in others if self._leaving[task] == mailbox.port]:
            await asyncio.wait(holders)
        while not leave.is_set():
            try:
                await self._run_once(launch, tried, leave)
                pause = 1.0
            except (Refusal, OSError) as failure:
                if not leave.is_set():
                    self._note(mailbox, str(failure))
                pause = min(2 * pause, LONGEST_PAUSE)
            tried.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(leave.wait(), pause)

    async def _run_once(self, launch: _Launch, tried: asyncio.Event, leave: asyncio.Event) -> None:
        mailbox = launch.mailbox
        if not is_free(self._host, mailbox.port):
            way_out = f"`hap-gateway mailbox edit {mailbox.name} --port PORT` gives it another."
            message = f"Its port, {mailbox.port}, cannot be used on {self._host}. {way_out}"
            raise Refusal(Code.CONNECTOR_UNAVAILABLE, message)
        options = "--mailbox", mailbox.full_name
        process = EmailProcess(self._host, mailbox.port, launch.environment, options)
        try:
            await process.started()
            self._note(mailbox, None)
            tried.set()
            while process.alive and not leave.is_set():
                await asyncio.sleep(LOOK_SECONDS)
            if not leave.is_set():
                log.warning("the mailbox %s has ended; starting it again", mailbox.name)
        finally:
            await process.stop(FINISH_SECONDS)

    def _note(self, mailbox: Mailbox, said: str | None) -> None:
        problem = said and one_line(said.splitlines()[-1].removeprefix("email-mcp: "))
        if problem == self._problems.get(mailbox.instance):
            return
        if problem:
            self._problems[mailbox.instance] = problem
            log.error("The mailbox %s cannot start. %s", mailbox.name, problem)
        else:
            del self._problems[mailbox.instance]
        self._save_problems()

    def _save_problems(self) -> None:
        with suppress(OSError):  # the log has them too
            write_file(_problems_file(self._settings), json.dumps(self._problems) + "\n")


@asynccontextmanager
async def added_mailboxes(settings: Settings, host: str) -> AsyncIterator[None]:
    """On entry each one listens, or has failed to start. One that fails stops no other."""
    runner = _Runner(settings, host)
    runner.look()
    following = asyncio.create_task(runner.follow())
    try:
        await runner.tried()
        yield
    finally:
        following.cancel()
        await runner.close()


def is_free(host: str, port: int) -> bool:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError:
        return False
    return True


def start_problems(settings: Settings) -> dict[str, str]:
    """By a mailbox's instance, why it cannot start, as the process that runs it has noted."""
    try:
        noted = json.loads(_problems_file(settings).read_bytes())
        return {instance: one_line(problem) for instance, problem in noted.items()}
    except (OSError, ValueError, AttributeError, TypeError):
        return {}


def _problems_file(settings: Settings) -> Path:
    return settings.mailboxes_file.with_suffix(".problems.json")
