"""`serve`, and `up`, which also runs the mailboxes and can load an example into the first."""

import asyncio
import fcntl
import logging
import os
import secrets
import shlex
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from typing import Annotated

import typer
import uvloop

from gateway.admin.addresses import DEFAULT_PORT, client_configurations, listen, served_url
from gateway.admin.going_live import live_connectors, real_senders, senders_in_words
from gateway.admin.mailbox_settings import KNOWN
from gateway.app import App
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import LiveCatalog
from gateway.catalog.mailboxes import FIRST, publish_mailboxes, published_mailboxes
from gateway.cli import access
from gateway.cli.example import AGENT, MadeExample, make_example
from gateway.cli.terminal import say
from gateway.errors import Code, Refusal
from gateway.identity.agents import all_agents
from gateway.identity.sessions import LINK_MINUTES, new_link
from gateway.identity.users import current_users
from gateway.settings import Settings, require_usable_webhook
from gateway.store.database import Transaction
from gateway.store.files import write_file
from gateway.telemetry import configure_logging
from gateway.upstream.mailbox_processes import (
    EmailProcess,
    added_mailboxes,
    shared_settings,
    start_problems,
)
from gateway.web import server
from gateway.web.server import supervise

log = logging.getLogger(__name__)
app = typer.Typer()

HOST = "127.0.0.1"
_GATEWAY_ONLY = ("HAP_", "APPROVAL_")

Port = Annotated[int, typer.Option(min=1, max=65535, help="The gateway's port.")]
ConnectorPort = Annotated[int, typer.Option(min=1, max=65535, help="The first mailbox's port.")]
Example = Annotated[
    bool,
    typer.Option("--example", help="On the first start, make an agent, a mandate and an inbox."),
]


@app.command()
def up(
    example: Example = False, port: Port = DEFAULT_PORT, connector_port: ConnectorPort = 8401
) -> None:
    """Run the gateway and every mailbox, on loopback."""
    settings = access.settings()
    require_usable_webhook(settings)
    configure_logging(settings.log_level)
    catalog, url = LiveCatalog(settings.profiles_dir), served_url(settings, HOST, port)

    async def run() -> None:
        publish_mailboxes(database, settings.mailboxes_file)
        async with simulator(settings, connector_port), added_mailboxes(settings, HOST):
            await server.serve(
                settings,
                database,
                catalog,
                listener,
                url,
                lambda parts: _greet(parts, url, example),
            )

    with (
        _using(settings, alone=True),
        listen(HOST, port) as listener,
        closing(open_storage(settings)) as database,
    ):
        uvloop.run(run())


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = HOST,
    port: Port = DEFAULT_PORT,
    workers: Annotated[int, typer.Option(min=1, max=64, help="How many processes.")] = 1,
    example: Example = False,
) -> None:
    """Run the gateway alone."""
    settings = access.settings()
    require_usable_webhook(settings)
    url = served_url(settings, host, port)
    with _using(settings, alone=False), listen(host, port) as listener:
        if workers == 1:
            _serve(settings, listener, url, example)
            return
        # What would stop every worker is said once, here.
        LiveCatalog(settings.profiles_dir)
        open_storage(settings).close()
        configure_logging(settings.log_level)
        supervise(workers, _serve, settings, listener, url, example)


@contextmanager
def _using(settings: Settings, *, alone: bool) -> Iterator[None]:
    """Marks the data directory as in use, for as long as this process lives.

    `up` must find it unused, since it tells every gateway there where its simulator is.
    """
    folder = settings.data_dir
    with ExitStack() as stack:
        if alone or not settings.database_url:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                message = f"{folder} cannot be written. Mend that, or set another HAP_DATA_DIR."
                raise Refusal(Code.INVALID_INPUT, message, "HAP_DATA_DIR")
        if os.access(folder, os.W_OK):
            mark = stack.enter_context((folder / "in-use.lock").open("a+"))
            try:
                if alone:
                    fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                message = (
                    f"{folder} is in use by a running gateway. A second `up` there would move its "
                    "mailbox, and so end its open proposals. Stop that one, or give this one "
                    "another HAP_DATA_DIR and other ports (--port, --connector-port)."
                )
                raise Refusal(Code.INVALID_INPUT, message, "HAP_DATA_DIR") from None
            fcntl.flock(mark, fcntl.LOCK_SH)
        yield


def _serve(settings: Settings, listener: socket.socket, url: str, example: bool) -> None:
    configure_logging(settings.log_level)
    catalog = LiveCatalog(settings.profiles_dir)

    async def ready(parts: App) -> None:
        log.info("serving at %s", url, extra={"fields": {"pid": os.getpid()}})
        if example:
            await _greet(parts, url, example, logged=True)

    with closing(open_storage(settings)) as database:
        uvloop.run(server.serve(settings, database, catalog, listener, url, ready))


def _way_in(tx: Transaction, url: str, with_link: bool) -> str:
    if admin := next((user for user in current_users(tx) if user.admin), None):
        if not with_link:
            return f"{url}  (to sign in: `hap-gateway user link {shlex.quote(admin.name)}`)"
        note = f"signs {admin.name} in, once, within {LINK_MINUTES} minutes"
        return f"{new_link(tx, admin, url)}  ({note})"
    return f"{url}  (to sign in: `hap-gateway user add NAME`, then `hap-gateway user link NAME`)"


def _mailbox(parts: App, live: bool) -> str:
    """Nothing is promised of a connector that has not itself said that it is a simulation."""
    if live:
        return "LIVE: MAIL IS REAL, AND IS SENT"
    listings = parts.connectors.listings.values()
    others = [each.id for each in listings if not (each.up and each.mode == "simulation")]
    if others:
        return f"not known to be simulated, so calls may be real: {', '.join(others)}"
    return "simulated: no mail leaves"


def _each_mailbox(parts: App, tx: Transaction) -> Iterator[str]:
    """A line for each, if there are several or one is live, and who sends from a live one."""
    catalog, listings = parts.catalog.current, parts.connectors.listings
    live, problems = live_connectors(catalog, listings), start_problems(parts.settings)
    for id in dict.fromkeys([FIRST, *catalog.mailboxes, *live] if catalog.mailboxes else live):
        manifest, listing = catalog.manifests[id], listings[id]
        address = manifest.address or listing.mailbox
        state = "LIVE" if id in live else "simulated" if listing.mode == "simulation" else "down"
        if problem := problems.get(manifest.instance):
            state = f"CANNOT START. {problem}"
        yield f"{id}{f' ({address})' if address else ''}: {state}"
        if id in live:
            yield from (f"  {line}" for line in senders_in_words(real_senders(tx, catalog, id)))


async def _greet(parts: App, url: str, example: bool, *, logged: bool = False) -> None:
    """A service's output is `logged`, so only its very first start prints a secret."""
    live = live_connectors(parts.catalog.current, parts.connectors.listings)

    def greet(tx: Transaction, made: MadeExample | None) -> None:
        way_in = _way_in(tx, url, made is not None or not logged)
        say("hap-gateway is running. Ctrl-C stops it.\n")
        say(f"  MCP URL    {url}/mcp")
        say(f"  Mailbox    {_mailbox(parts, bool(live))}")
        for line in _each_mailbox(parts, tx):
            say(f"             {line}")
        say(f"  Console    {way_in}")
        if made is None:
            has_it = example and any(each.name == AGENT for each in all_agents(tx))
            way = f"key {AGENT}` replaces that agent's" if has_it else "add NAME` makes one"
            say(f"  Agent key  `hap-gateway agent {way}\n")
            return
        say(f"  Agent key  {made.key}  (the agent {AGENT}; shown only now)\n")
        client, configuration = next(iter(client_configurations(f"{url}/mcp", made.key).items()))
        say(f"For {client}, and most other clients:\n\n{configuration}\n")
        if made.inbox_problem and FIRST not in live:
            say(f"The example inbox was not loaded: {made.inbox_problem}", aside=True)

    if not (example and await make_example(parts, greet)):
        await parts.database.write_async(lambda tx: greet(tx, None))


@asynccontextmanager
async def simulator(settings: Settings, port: int) -> AsyncIterator[None]:
    """Listening on entry. It is started again if it dies, and never outlives this process."""
    listen(HOST, port, "--connector-port").close()
    token = settings.connector_environment().get("EMAIL_MCP_TOKEN") or secrets.token_urlsafe(32)
    found_at = {"EMAIL_MCP_URL": f"http://{HOST}:{port}/mcp", "EMAIL_MCP_TOKEN": token}
    write_file(settings.connectors_file, "".join(f"{k}='{v}'\n" for k, v in found_at.items()))
    os.environ.update(found_at)
    # A variable that an added mailbox shares with this one is among this one's own settings.
    of_others = {v for each in published_mailboxes(settings.mailboxes_file) for v in each.variables}
    environment = shared_settings(settings) | {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_GATEWAY_ONLY) and (name in KNOWN or name not in of_others)
    }
    process = EmailProcess(HOST, port, environment)

    async def revive() -> None:
        nonlocal process
        while True:
            await asyncio.sleep(1)
            if not process.alive:
                log.warning("email-mcp has ended; starting it again")
                await process.stop()
                process = EmailProcess(HOST, port, environment)
                try:
                    await process.started()
                except Refusal as failure:
                    log.error(failure.message)

    reviver = None
    try:
        await process.started()
        reviver = asyncio.create_task(revive())
        yield
    finally:
        if reviver:
            reviver.cancel()
        await process.stop()
