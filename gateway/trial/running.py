"""The agent's command at work on a package, until it ends or is stopped."""

import asyncio
import json
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import NamedTuple
from urllib.parse import urlsplit

from gateway.admin import wake_ups
from gateway.app import App
from gateway.catalog.manifests import OWN_TOOLS, StdioEndpoint
from gateway.errors import Code, Refusal
from gateway.gate.pipeline import ToolCall
from gateway.hap.canonical import Json
from gateway.identity.agents import Caller, new_key
from gateway.store.calls import history
from gateway.trial.record import LOAD
from gateway.trial.setting_up import Cast
from gateway.upstream.stdio import Child

_LOOK_SECONDS = 0.25


@dataclass(frozen=True)
class Plan:
    package: Json
    command: Sequence[str]
    environment: Mapping[str, str]
    log: Path
    idle_seconds: float
    most_seconds: float
    wake_url: str | None = None


class Ending(NamedTuple):
    package_sha256: str
    warning: str | None
    """None if the agent ended by itself, and well."""


class AgentRun:
    def __init__(self, app: App, url: str, cast: Cast, plan: Plan) -> None:
        self._app, self._url, self._cast, self._plan = app, url, cast, plan
        self._manifest = app.catalog.current.manifests[cast.mailbox]

    async def run(self, interrupted: asyncio.Event, show: Callable[[int], None]) -> Ending:
        """`show` is told how many messages the agent has dealt with."""
        environment = await self._environment()
        # An agent that is woken has to listen before the mail comes. Any other finds it there.
        digest = "" if self._plan.wake_url else await self._load()
        child = self._start(environment)
        try:
            if self._plan.wake_url:
                await self._await_listening(child, interrupted)
                digest = await self._load()
            return Ending(digest, await self._watch(child, interrupted, show))
        finally:
            await child.stop(was_asked=False)

    async def _environment(self) -> dict[str, str]:
        agent, url, database = self._cast.agent, self._plan.wake_url, self._app.database
        key = await database.write_async(lambda tx: new_key(tx, agent))
        given = {"HAP_MCP_URL": f"{self._url}/mcp", "HAP_AGENT_KEY": key}
        if url:
            secret = await database.write_async(lambda tx: wake_ups.set_address(tx, agent, url))
            given["HAP_WAKE_SECRET"] = secret
        return {**self._plan.environment, **given}

    async def _load(self) -> str:
        """Gives the package's hash."""
        await self._app.connectors.ready(self._cast.mailbox)
        tool, arguments = self._manifest.exposed(LOAD), {"package": self._plan.package}
        result = await self._app.gate.call(ToolCall(Caller(self._cast.loader.id), tool, arguments))
        text = result["content"][0]["text"]
        if result.get("isError"):
            with suppress(ValueError, LookupError, TypeError):
                text = json.loads(text)["message"]
            problem = text.removeprefix("Error: ").replace("Package (inline): ", "")
            problem = problem.removesuffix(" Nothing was sent.")
            raise Refusal(Code.INVALID_INPUT, f"The package was not loaded: {problem}", "PACKAGE")
        return str(json.loads(text)["package_sha256"])

    def _start(self, environment: dict[str, str]) -> Child:
        program, arguments = self._plan.command[0], tuple(self._plan.command[1:])
        endpoint = StdioEndpoint.model_construct(command=program, args=arguments, env=environment)
        with self._plan.log.open("wb") as log:
            try:
                return Child(endpoint, log)
            except OSError as error:
                message = f"Cannot start {program}: {error.strerror}. Check the command after --."
                raise Refusal(Code.INVALID_INPUT, message, "COMMAND") from None

    async def _await_listening(self, child: Child, interrupted: asyncio.Event) -> None:
        """If it never listens, the watch will find that it has ended, or does nothing."""
        address, until = urlsplit(self._plan.wake_url or ""), monotonic() + self._plan.idle_seconds
        port = address.port or (443 if address.scheme == "https" else 80)
        while child.process.poll() is None and monotonic() < until and not interrupted.is_set():
            with suppress(OSError):
                (await asyncio.open_connection(address.hostname, port))[1].close()
                return
            await asyncio.sleep(_LOOK_SECONDS)

    async def _watch(
        self, child: Child, interrupted: asyncio.Event, show: Callable[[int], None]
    ) -> str | None:
        plan, agent_id = self._plan, self._cast.agent.id
        polls = [*OWN_TOOLS, self._manifest.exposed(self._manifest.lister or "list_messages")]
        began = last_call = monotonic()
        calls = 0
        while True:
            status = child.process.poll()
            read = self._app.database.read_async
            made, messages = await read(lambda tx: history.activity(tx, agent_id, polls))
            show(messages)
            if made > calls:
                calls, last_call = made, monotonic()
            if status is not None:
                return _crash(status)
            if interrupted.is_set():
                return "The trial was interrupted, and the agent was stopped."
            if monotonic() - last_call > plan.idle_seconds:
                return (
                    f"The agent did nothing for {plan.idle_seconds:g} s (--idle), and was stopped."
                )
            if monotonic() - began > plan.most_seconds:
                return f"The agent was stopped after {plan.most_seconds:g} s (--timeout)."
            await asyncio.sleep(_LOOK_SECONDS)


def _crash(status: int) -> str | None:
    if status < 0:
        return f"The agent crashed: it was ended by signal {-status} ({signal.strsignal(-status)})."
    return f"The agent crashed: it ended with status {status}." if status else None
