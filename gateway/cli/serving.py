"""`serve`, and `up`, which also runs the email connector and can load an example into it."""

import asyncio
import logging
import os
import secrets
import shlex
import socket
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Annotated, NamedTuple

import typer
import uvloop

from gateway.admin.addresses import DEFAULT_PORT, client_configurations, listen, served_url
from gateway.admin.mandates import apply_mandate
from gateway.app import App
from gateway.authority.keys import open_storage
from gateway.catalog.catalog import SHIPPED, LiveCatalog
from gateway.catalog.documents import read_document
from gateway.catalog.manifests import StdioEndpoint
from gateway.cli import access
from gateway.cli.terminal import say
from gateway.errors import Code, Refusal
from gateway.gate.pipeline import ToolCall
from gateway.identity.agents import Caller, add_agent, all_agents, new_key
from gateway.identity.sessions import LINK_MINUTES, new_link
from gateway.identity.users import add_user, current_users
from gateway.mandates.drafts import read_draft
from gateway.settings import Settings, require_usable_webhook
from gateway.store.database import Transaction
from gateway.store.files import write_file
from gateway.telemetry import configure_logging
from gateway.upstream.stdio import Child
from gateway.web import server
from gateway.web.server import supervise

log = logging.getLogger(__name__)
app = typer.Typer()

USER, AGENT, SETUP_AGENT = "admin", "helpdesk", "setup"
HOST = "127.0.0.1"
_GATEWAY_ONLY = ("HAP_", "APPROVAL_")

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


class _Process:
    def __init__(self, endpoint: StdioEndpoint, port: int) -> None:
        self._child, self._port = Child(endpoint), port
        self._said: list[str] = []
        self._listening = False
        self._relay = threading.Thread(target=self._relay_errors, daemon=True)
        self._relay.start()

    @property
    def alive(self) -> bool:
        return self._child.process.poll() is None

    async def started(self) -> None:
        while self.alive:
            with suppress(OSError):
                _, writer = await asyncio.open_connection(HOST, self._port)
                writer.close()
                self._listening = True
                sys.stderr.writelines(self._said)
                return
            await asyncio.sleep(0.03)
        await asyncio.to_thread(self._relay.join, 1)
        raise Refusal(Code.CONNECTOR_UNAVAILABLE, "".join(self._said).strip() or "email-mcp ended.")

    async def stop(self) -> None:
        self._child.process.terminate()
        await self._child.stop()

    def _relay_errors(self) -> None:
        for line in self._child.process.stderr or ():
            (sys.stderr.write if self._listening else self._said.append)(
                line.decode(errors="replace")
            )


@asynccontextmanager
async def simulator(settings: Settings, port: int) -> AsyncIterator[None]:
    """Listening on entry. It is started again if it dies, and never outlives this process."""
    listen(HOST, port, "--connector-port").close()
    token = settings.connector_environment().get("EMAIL_MCP_TOKEN") or secrets.token_urlsafe(32)
    found_at = {"EMAIL_MCP_URL": f"http://{HOST}:{port}/mcp", "EMAIL_MCP_TOKEN": token}
    write_file(settings.connectors_file, "".join(f"{k}='{v}'\n" for k, v in found_at.items()))
    os.environ.update(found_at)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_GATEWAY_ONLY)} | {
        "HAP_DATA_DIR": str(settings.data_dir),
        "HAP_TRUSTED_ISSUERS": f"@{settings.issuers_file}",
    }
    arguments = ("-P", "-m", "email_connector", "serve", "--host", HOST, "--port", str(port))
    endpoint = StdioEndpoint.model_construct(
        command=sys.executable, args=arguments, env=environment
    )
    process = _Process(endpoint, port)

    async def revive() -> None:
        nonlocal process
        while True:
            await asyncio.sleep(1)
            if not process.alive:
                log.warning("email-mcp has ended; starting it again")
                await process.stop()
                process = _Process(endpoint, port)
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


class MadeExample(NamedTuple):
    key: str
    inbox_problem: str | None


async def make_example(app: App) -> MadeExample | None:
    """What `--example` makes on the first start. None, and no change, if there are agents."""
    drafts = [
        read_draft(SHIPPED / f"{name}.mandate.json", app.catalog.current)
        for name in ("example", "setup")
    ]

    def make(tx: Transaction) -> tuple[str, Caller] | None:
        if all_agents(tx):
            return None
        owner = next(iter(current_users(tx)), None) or add_user(tx, USER)
        key = new_key(tx, add_agent(tx, AGENT))
        # Loading has an agent of its own, so that the helpdesk sees no sign of a simulation.
        loader = Caller(add_agent(tx, SETUP_AGENT).id)
        for draft in drafts:
            apply_mandate(tx, draft, owner)
        return key, loader

    if (made := await app.database.write_async(make)) is None:
        return None
    key, loader = made
    package = read_document(SHIPPED / "example.package.json")
    result = await app.gate.call(ToolCall(loader, "load_simulation", {"package": package}))
    return MadeExample(key, result["content"][0]["text"] if result.get("isError") else None)
