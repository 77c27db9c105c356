"""What a server does besides answering requests. Every replica runs every job."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from sqlalchemy.exc import SQLAlchemyError

from gateway.audit.sealing import seal
from gateway.authority import keys
from gateway.catalog.catalog import Catalog
from gateway.gate.gate import Gate
from gateway.gate.worker import Worker
from gateway.identity.oauth import tokens
from gateway.mandates.signed import edited_profiles
from gateway.operate.retention import Retention
from gateway.operate.wiring import configure_connectors

log = logging.getLogger(__name__)

Job = Callable[[], Awaitable[object]]


def _jobs(gate: Gate, url: str) -> dict[str, tuple[float, Job]]:
    """By name: the pause between runs in seconds, and the job."""
    worker = Worker(gate)
    retention = Retention(gate.database, gate.settings.retention_days)

    compared: Catalog | None = None

    async def reload() -> None:
        nonlocal compared
        if await asyncio.to_thread(gate.catalog.reload):
            await configure_connectors(gate, serving=True)
        if (catalog := gate.catalog.current) is not compared:
            for warning in await gate.database.read_async(lambda tx: edited_profiles(tx, catalog)):
                log.warning("%s", warning)
            compared = catalog

    async def publish_keys() -> None:
        """For a key that was started on another machine."""
        file = gate.settings.issuers_file
        if not await gate.database.read_async(lambda tx: keys.is_published(tx, file)):
            await gate.database.write_async(lambda tx: keys.publish(tx, file))

    channels: dict[str, tuple[float, Job]] = {}
    # Loaded only when they are set, since their HTTP client takes 5 MB.
    if gate.settings.approval_url:
        from gateway.approvals.webhook import Webhook

        channels["webhook"] = min(0.25, gate.settings.approval_poll_seconds), Webhook(gate).tick
    if gate.settings.notify_url:
        from gateway.approvals.chat import Chat

        channels["chat"] = 0.5, Chat(gate, url).tick
    return {
        **channels,
        "keys": (1, publish_keys),
        "calls": (0.2, worker.tick),
        "guards": (600, worker.drop_lapsed_guards),
        "oauth": (3600, lambda: gate.database.write_async(tokens.prune)),
        # A backlog is sealed in parts, so that stopping never waits for all of it.
        "seal": (1, lambda: asyncio.to_thread(seal, gate.database, 50)),
        "retention": (retention.pause, retention.run),
        "catalog": (0.5, reload),
    }


@asynccontextmanager
async def background_jobs(gate: Gate, url: str) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(_repeat(name, *job)) for name, job in _jobs(gate, url).items()]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _repeat(name: str, pause: float, job: Job) -> None:
    failing = False
    while True:
        try:
            await job()
            failing = False
        except Exception as error:
            if not failing:  # once an outage, not five times a second
                expected = isinstance(error, SQLAlchemyError | OSError)
                kind = type(error).__name__
                log.error("the job %s failed (%s); retrying", name, kind, exc_info=not expected)
            failing = True
        await asyncio.sleep(pause)
