"""The parts of a gateway, put together, and the jobs that a server runs in the background."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from gateway.admin import ties
from gateway.admin.calls import Settlements
from gateway.admin.closings import Closings
from gateway.admin.going_live import MailboxWatch
from gateway.approvals.bounces import BounceWatch
from gateway.approvals.decisions import Approvals
from gateway.audit.sealing import seal
from gateway.authority import keys
from gateway.catalog.catalog import Catalog, LiveCatalog
from gateway.gate.forwarding import Forwarder
from gateway.gate.pipeline import Gate
from gateway.gate.timekeeping import Timekeeper
from gateway.gate.toolbox import LiveTools, Toolbox
from gateway.gate.turns import Turns
from gateway.gate.waiting import CallWatcher, OutcomeWaiter
from gateway.gate.worker import CallWorker, Settler
from gateway.identity.oauth import grants
from gateway.identity.teams import chats
from gateway.mandates.signed import edited_profiles
from gateway.settings import Settings
from gateway.store import details, disk, typed_forms
from gateway.store.batches import GroupCommit
from gateway.store.calls import files, search
from gateway.store.calls.retention import Retention
from gateway.store.clock import BACKWARD_SECONDS
from gateway.store.database import Database
from gateway.store.locks import END_STRANDED
from gateway.upstream.connectors import Connectors
from gateway.waking.announcer import Announcer

log = logging.getLogger(__name__)
T = TypeVar("T")
Job = Callable[[], Awaitable[object]]


class App:
    """Each part is handed what it needs. Only the web app and the commands hold the whole."""

    def __init__(
        self, settings: Settings, database: Database, catalog: LiveCatalog, connectors: Connectors
    ) -> None:
        self.settings, self.database = settings, database
        self.catalog, self.connectors = catalog, connectors
        self.tools = tools = LiveTools(catalog, connectors)
        self.watcher = CallWatcher(database)
        self.commits = commits = GroupCommit(database)
        self.turns = turns = Turns()
        waiter = OutcomeWaiter(database, self.watcher, settings, turns)
        self.forwarder = Forwarder(
            database, commits, connectors, self.watcher, settings.lease_seconds
        )
        self.settler = Settler(database, connectors, self.forwarder)
        self.gate = Gate(
            settings, database, tools, commits, self.forwarder, waiter, self.spawn, turns
        )
        self.worker = CallWorker(
            settings, database, tools, self.forwarder, self.settler, self.spawn
        )
        self.approvals = Approvals(settings, database, tools)
        self.settlements = Settlements(settings, database, tools, self.forwarder)
        self.closings = Closings(database, tools)
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def toolbox(self) -> Toolbox:
        return self.tools.current

    async def configure_connectors(self, *, serving: bool) -> None:
        """A server watches its connectors. A command starts from their stored tool lists."""
        endpoints = {id: manifest.mcp for id, manifest in self.catalog.current.manifests.items()}
        await self.connectors.configure(endpoints, watch=serving)

    async def tie_mandates(self) -> None:
        """Only a server does this, since a command may have other manifests."""
        catalog = self.catalog.current
        if await self.database.read_async(lambda tx: any(ties.due_ties(tx, catalog))):
            for said in await self.database.write_async(lambda tx: ties.tie_mandates(tx, catalog)):
                log.warning("%s", said)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that `drain` waits for."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def is_stopping(self) -> bool:
        return self.watcher.released

    async def drain(self) -> None:
        """Finish the calls in flight."""
        self.watcher.release()
        while running := [task for task in self._tasks if not task.done()]:  # one may spawn more
            await asyncio.gather(*running, return_exceptions=True)
        await self.forwarder.record_overdue()


@asynccontextmanager
async def open_app(
    settings: Settings, database: Database, catalog: LiveCatalog, *, serving: bool
) -> AsyncIterator[App]:
    app = App(settings, database, catalog, Connectors(database, settings))
    try:
        if serving:
            with suppress(SQLAlchemyError):  # as on a full disk: the job tries again
                await app.tie_mandates()
        await app.configure_connectors(serving=serving)
        yield app
    finally:
        await app.drain()
        app.commits.close()
        await app.connectors.close()


def _jobs(app: App, url: str) -> dict[str, tuple[float, Job]]:
    """By name: the pause between runs in seconds, and the job."""
    settings, database, worker = app.settings, app.database, app.worker
    retention = Retention(database, settings.retention_days)
    timekeeper = Timekeeper(database, settings.lease_seconds)
    announcer = Announcer(settings, database, app.tools, app.spawn, app.is_stopping)
    compared: Catalog | None = None
    chat: Job | None = None
    disk_was_full, spare_thread = False, ThreadPoolExecutor(1)

    async def reload() -> None:
        nonlocal compared
        if await asyncio.to_thread(app.catalog.reload):
            await app.configure_connectors(serving=True)
        if (catalog := app.catalog.current) is not compared:
            for warning in await database.read_async(lambda tx: edited_profiles(tx, catalog)):
                log.warning("%s", warning)
            compared = catalog

    async def publish_keys() -> None:
        """For a key that was started on another machine."""
        file = settings.issuers_file
        if not await database.read_async(lambda tx: keys.is_published(tx, file)):
            await database.write_async(lambda tx: keys.publish(tx, file))

    async def prune_sign_ins() -> None:
        """Not at the start, when a machine's clock is most often wrong."""
        if not database.steps or database.steps.seconds_watched >= BACKWARD_SECONDS:
            await database.write_async(grants.prune)
            await database.write_async(typed_forms.prune)

    async def watch_the_disk() -> None:
        nonlocal disk_was_full
        if (shortage := disk.shortage(settings)) and not disk_was_full:
            log.error("No call is taken. %s", shortage.message)
        disk_was_full = shortage is not None
        await asyncio.to_thread(disk.keep_reserve, settings)

    async def free_stranded_locks() -> None:
        def end_stranded() -> bool:
            with database.read() as connection:
                return bool(connection.execute(END_STRANDED).all())

        # The usual threads may all be waiting for those very locks.
        if await asyncio.get_running_loop().run_in_executor(spare_thread, end_stranded):
            log.warning("A connection to Postgres was cut off while it held locks. It is ended.")

    async def tell_chats() -> None:
        nonlocal chat
        if chat is None and (settings.notify_url or len(await database.read_async(chats))):
            from gateway.approvals.chat import ChatNotifier

            chat = ChatNotifier(settings, database, app.spawn, url, app.connectors).tick
        if chat:
            await chat()

    channels: dict[str, tuple[float, Job]] = {}
    # Like the chat, it is loaded only when it is set, since the HTTP client takes 5 MB.
    if settings.approval_url:
        from gateway.approvals.webhook import ApprovalWebhook

        webhook = ApprovalWebhook(settings, database, app.approvals, app.spawn, app.is_stopping)
        channels["webhook"] = min(0.25, settings.approval_poll_seconds), webhook.tick
    return {
        **channels,
        "chat": (0.5, tell_chats),
        "keys": (1, publish_keys),
        "calls": (0.2, worker.tick),
        "wake-ups": (0.25, announcer.tick),
        "guards": (600, worker.drop_stale_guards),
        "bounces": (10, BounceWatch(database, app.tools).tick),
        "oauth": (3600, prune_sign_ins),
        # A backlog is sealed in parts, so that stopping never waits for all of it.
        "seal": (1, lambda: asyncio.to_thread(seal, database, 50)),
        "retention": (retention.pause, retention.run),
        "details": (min(600, settings.details_seconds / 10), lambda: details.prune(database)),
        "files": (600, lambda: files.drop_unneeded(database)),
        "search": (10, lambda: search.make_searchable_gently(database)),
        "catalog": (0.5, reload),
        "ties": (0.5, app.tie_mandates),
        "mailboxes": (0.2, MailboxWatch(settings, database, app.tools).tick),
        "tools": (0.5, app.tools.log_warnings),
        "clock": (2, timekeeper.tick),
        "counts": (BACKWARD_SECONDS, timekeeper.redate),
        "storage": (2, watch_the_disk if database.is_sqlite else free_stranded_locks),
    }


@asynccontextmanager
async def background_jobs(app: App, url: str) -> AsyncIterator[None]:
    """Every replica runs every job. A lock picks the one that acts."""
    tasks = [asyncio.create_task(_repeat(name, *job)) for name, job in _jobs(app, url).items()]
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
