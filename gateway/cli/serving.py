"""`up` and `serve`."""

import logging
import os
import shlex
import socket
from contextlib import closing
from typing import Annotated

import typer
import uvloop

from gateway.admin.addresses import DEFAULT_PORT, client_configurations, listen, served_url
from gateway.app import App
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import LiveCatalog
from gateway.cli import access
from gateway.cli.simulator import AGENT, HOST, make_example, simulator
from gateway.cli.terminal import say
from gateway.identity.sessions import LINK_MINUTES, new_link
from gateway.identity.users import current_users
from gateway.settings import Settings, require_usable_webhook
from gateway.store.transactions import Transaction
from gateway.telemetry import configure_logging
from gateway.web import server
from gateway.web.workers import supervise

log = logging.getLogger(__name__)
app = typer.Typer()

Port = Annotated[int, typer.Option(min=1, max=65535)]
Example = Annotated[
    bool,
    typer.Option("--example", help="On the first start, make an agent, a mandate and an inbox."),
]


@app.command()
def up(example: Example = False, port: Port = DEFAULT_PORT, connector_port: Port = 8401) -> None:
    """Run the gateway and the simulator, on loopback."""
    settings = access.settings()
    require_usable_webhook(settings)
    configure_logging(settings.log_level)
    catalog, url = LiveCatalog(settings.profiles_dir), served_url(settings, HOST, port)

    async def run() -> None:
        async with simulator(settings, connector_port):
            await server.serve(
                settings,
                database,
                catalog,
                listener,
                url,
                lambda parts: _greet(parts, url, example),
            )

    with listen(HOST, port) as listener, closing(open_storage(settings)) as database:
        uvloop.run(run())


@app.command()
def serve(
    host: str = HOST,
    port: Port = DEFAULT_PORT,
    workers: Annotated[int, typer.Option(min=1, max=64, help="Processes.")] = 1,
    example: Example = False,
) -> None:
    """Run the gateway alone."""
    settings = access.settings()
    require_usable_webhook(settings)
    url = served_url(settings, host, port)
    with listen(host, port) as listener:
        if workers == 1:
            _serve(settings, listener, url, example)
            return
        # What would stop every worker is said once, here.
        LiveCatalog(settings.profiles_dir)
        open_storage(settings).close()
        configure_logging(settings.log_level)
        supervise(workers, _serve, settings, listener, url, example)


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


async def _greet(parts: App, url: str, example: bool, *, logged: bool = False) -> None:
    """A service's output is `logged`, so only its very first start prints a secret."""
    live = any(listing.mode == "live" for listing in parts.connectors.listings.values())
    made = await make_example(parts) if example else None
    say("hap-gateway is running. Ctrl-C stops it.\n")
    say(f"  MCP URL    {url}/mcp")
    say(f"  Mailbox    {_mailbox(parts, live)}")
    with_link = made is not None or not logged
    say(f"  Console    {await parts.database.write_async(lambda tx: _way_in(tx, url, with_link))}")
    if made is None:
        way = (
            f"agent key {AGENT}` replaces that agent's" if example else "agent add NAME` makes one"
        )
        say(f"  Agent key  `hap-gateway {way}\n")
        return
    say(f"  Agent key  {made.key}  (the agent {AGENT}; shown only now)\n")
    client, configuration = next(iter(client_configurations(f"{url}/mcp", made.key).items()))
    say(f"For {client}, and most other clients:\n\n{configuration}\n")
    if made.inbox_problem and not live:
        say(f"The example inbox was not loaded: {made.inbox_problem}", aside=True)
