"""What `up` adds to a gateway: the email connector as a process, and the example in it."""

import asyncio
import logging
import os
import secrets
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from gateway.admin.addresses import listen
from gateway.admin.mandates import apply_mandate
from gateway.app import App
from gateway.catalog.catalog import SHIPPED
from gateway.catalog.documents import read_document
from gateway.catalog.manifests import StdioEndpoint
from gateway.errors import Code, Refusal
from gateway.gate.pipeline import ToolCall
from gateway.identity.agents import add_agent, all_agents
from gateway.identity.credentials import Caller, new_key
from gateway.identity.users import add_user, current_users
from gateway.mandates.drafts import read_draft
from gateway.settings import Settings
from gateway.store.files import write_file
from gateway.store.transactions import Transaction
from gateway.upstream.children import Child

log = logging.getLogger(__name__)

USER, AGENT, SETUP_AGENT = "admin", "helpdesk", "setup"
HOST = "127.0.0.1"
_GATEWAY_ONLY = ("HAP_", "APPROVAL_")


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


class Example(NamedTuple):
    key: str
    inbox_problem: str | None


async def make_example(app: App) -> Example | None:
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
    return Example(key, result["content"][0]["text"] if result.get("isError") else None)
