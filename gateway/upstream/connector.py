"""One connector: whether it is up, what it offers, and getting it back when it is not."""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from gateway.catalog.manifests import Endpoint, HttpEndpoint
from gateway.settings import Settings
from gateway.upstream import replies
from gateway.upstream.addresses import Address, one_line, resolve
from gateway.upstream.links import Link, OnProgress
from gateway.upstream.listings import Listing
from gateway.upstream.messages import member
from gateway.upstream.replies import Answered, MaybeRun, NoAnswer, NotRun, Reply
from gateway.upstream.tokens import REREAD_SECONDS, Tokens

FRESH_SECONDS = 0.2  # an answer this recent shows that the connector is up
PATIENCE_SECONDS = 3.0  # how long a call waits for a check; some clients give up after 5
RELIST_SECONDS = 2.0
HOSTED_RELIST_SECONDS = 60.0  # a service behind https may count requests against a budget
RESTART_SECONDS = 10.0  # the longest pause between starts of a child that keeps failing
LONGEST_BUDGET_PAUSE = 300.0
CHECK = "hap/check"
CHANGED = "the connector changed while the call was on its way"

log = logging.getLogger(__name__)


class Connector:
    """A check lists the tools, connecting first if need be. One runs at a time, shared by all."""

    def __init__(
        self,
        endpoint: Endpoint,
        listing: Listing,
        settings: Settings,
        tokens: Tokens,
        on_change: Callable[["Connector"], None],
    ) -> None:
        self.endpoint = endpoint
        self.listing = listing if listing.up else replace(listing, outages=())
        self.tried = asyncio.Event()
        self._last_outages = listing.outages
        self._settings = settings
        self._tokens = tokens
        self._on_change = on_change
        self._link: Link | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._check: asyncio.Task[None] | None = None
        self._closing: set[asyncio.Task[None]] = set()
        self._closed = False
        self._down = NotRun(replies.UNREACHABLE)
        self._check_began = self._answered_at = -math.inf
        self._patience = PATIENCE_SECONDS
        self._pause = 0.0
        self._failures = 0
        # A doubt is cleared only by a check that began after it arose.
        self._doubts = self._doubts_cleared = 0
        self._timed_out = False
        self._hurry = asyncio.Event()

    def watch(self) -> None:
        self._watcher = self._watcher or asyncio.create_task(self._watch())

    async def ready(self) -> bool:
        if self._trusted() and monotonic() - self._answered_at < FRESH_SECONDS:
            return True
        doubts = self._doubts
        while not self._closed:
            check = self._checking()
            await asyncio.wait([check], timeout=self._patience_left() if self._watcher else None)
            if not check.done() and not self._patience_left():
                return self._trusted() and self._busy()
            if check.done() and self._doubts_cleared >= doubts:
                return self._link is not None
        return False

    async def refresh(self) -> None:
        self._doubts += 1
        doubts = self._doubts
        while self._doubts_cleared < doubts and not self._closed:
            await asyncio.wait([self._checking()])

    async def check_servers(self) -> None:
        """Have a live mailbox try its servers now. Its tool list only has what it last found."""
        if self.listing.up and self.listing.mode == "live":
            await self.request(CHECK, {})
            await self.refresh()

    async def request(
        self, method: str, params: dict[str, Any], on_progress: OnProgress | None = None
    ) -> Reply:
        known = self.listing
        for _ in range(2):
            link = self._link if self._trusted() or await self.ready() else None
            if link is None:
                return self._down
            if method == "tools/call" and not _same_offer(known, self.listing, params["name"]):
                return NotRun(CHANGED)
            reply = await self._send(link, method, params, on_progress)
            # Only a request that an ended session turned away unread is sent a second time.
            if not (isinstance(reply, NotRun) and reply.reason == replies.SESSION_ENDED):
                break
        return reply

    async def close(self, *, drain: bool = False) -> None:
        self._closed = True
        self.tried.set()
        running = [task for task in (self._watcher, self._check) if task]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        self._retire_link(drain=drain)
        await asyncio.gather(*self._closing, return_exceptions=True)
        self._tokens.close()

    def _patience_left(self) -> float:
        """Waiting for a token is not the connector's silence, and has a time limit of its own."""
        silent_since = max(self._check_began, self._tokens.renewing_at)
        return max(silent_since + self._patience - monotonic(), 0)

    def _trusted(self) -> bool:
        return self._link is not None and self._doubts == self._doubts_cleared

    def _busy(self) -> bool:
        """Silence is no outage while calls are in flight, until one of them times out."""
        return self._link is not None and self._link.calls_in_flight > 0 and not self._timed_out

    def _doubt(self) -> None:
        self._doubts += 1
        self._hurry.set()

    async def _send(
        self, link: Link, method: str, params: dict[str, Any], on_progress: OnProgress | None
    ) -> Reply:
        link.calls_in_flight += 1
        try:
            reply = await link.request(
                method, params, self._settings.connector_timeout, on_progress
            )
        except NoAnswer as failure:
            self._timed_out |= failure.reply.reason == replies.TIMED_OUT
            self._doubt()
            reply = failure.reply
        except Exception as error:
            log.error("a request to %s raised %s", self.listing.id, type(error).__name__)
            self._doubt()
            reply = MaybeRun(replies.LOST, type(error).__name__)
        else:
            self._answered_at = monotonic()
        finally:
            link.calls_in_flight -= 1
        if isinstance(reply, Answered):
            return reply
        if isinstance(reply, MaybeRun):
            reply = replace(reply, words=one_line(link.address.redacted(reply.words)))
        return replace(reply, detail=one_line(link.address.redacted(reply.detail)))

    async def _watch(self) -> None:
        while True:
            self._hurry.clear()
            await asyncio.wait([self._checking()])
            # Checks keep their distance, however often calls fail or changes are announced.
            await asyncio.sleep(FRESH_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(max(self._pause, self._interval())):
                    await self._hurry.wait()

    def _interval(self) -> float:
        endpoint = self._link.address.endpoint if self._link else self.endpoint
        if self.listing.needs_sign_in:
            usual = REREAD_SECONDS  # such a check asks only the database
        elif not isinstance(endpoint, HttpEndpoint):
            usual = RELIST_SECONDS if self._link else RESTART_SECONDS
        elif endpoint.url.lower().startswith("https:") and not self.listing.target:
            usual = HOSTED_RELIST_SECONDS
        else:
            usual = RELIST_SECONDS
        return usual if self._link else min(usual, 0.1 * 2.0 ** min(self._failures, 10))

    def _checking(self) -> asyncio.Task[None]:
        if self._check is None or self._check.done():
            self._check_began = monotonic()
            self._check = asyncio.create_task(self._run_check(self._doubts))
        return self._check

    async def _run_check(self, doubts: int) -> None:
        self._pause = 0.0
        address = None
        try:
            if self._link is None or not await self._still_up(self._link):
                address = resolve(self.endpoint, self._settings.connector_environment())
                await self._connect(address)
        except NoAnswer as failure:
            self._went_down(failure.reply, address)
        except Exception as error:
            detail = f"connecting raised {type(error).__name__}"
            self._went_down(NotRun(replies.UNREACHABLE, detail=detail), address)
        self._doubts_cleared = doubts
        self.tried.set()

    async def _still_up(self, link: Link) -> bool:
        try:
            await self._list(link)
        except NoAnswer as failure:
            reply = failure.reply
            if isinstance(reply, NotRun) and reply.retry_after is not None:
                self._pause = min(reply.retry_after, LONGEST_BUDGET_PAUSE)
                self._answered_at = monotonic()
            elif reply.reason != replies.TIMED_OUT:
                self._retire_link(drain=True)
                return False
            elif not self._busy() and self._answered_at < self._check_began:
                raise
        return True

    async def _connect(self, address: Address) -> None:
        link = Link(address, self._settings.max_result_bytes, self._tokens, self._hurry.set)
        try:
            await link.open()
            await self._list(link)
        except BaseException:
            self._in_background(link.close())
            raise
        self._link = link

    async def _list(self, link: Link) -> None:
        began = monotonic()
        tools, hap = await link.list_tools()
        # A connector that always takes long to list its tools is slow, not down.
        self._patience = max(PATIENCE_SECONDS, 2 * (monotonic() - began))
        self._answered_at, self._timed_out, self._failures = monotonic(), False, 0
        self._down = NotRun(replies.UNREACHABLE)
        mode, target, mailbox = (member(hap, key) for key in ("mode", "target", "address"))
        said = ((kind, member(hap, "outages", kind)) for kind in ("read", "change"))
        outages = {kind: one_line(link.address.redacted(str(why))) for kind, why in said if why}
        # A connector that has just been restarted knows of no outage, and has ended none.
        untried = member(hap, "untried")
        for kind in self._last_outages if isinstance(untried, list) else ():
            if kind in untried:
                outages.setdefault(kind, "A server was down, and has not been tried again yet.")
        self._last_outages = tuple(outages)
        listing = Listing(
            id=self.listing.id,
            up=True,
            problem=" ".join(outages.values()) or None,
            outages=tuple(outages),
            tools=tools,
            address=link.address.digest,
            mode=mode if isinstance(mode, str) else None,
            target=target if isinstance(target, str) else None,
            mailbox=one_line(mailbox) if isinstance(mailbox, str) else None,
        )
        if listing != self.listing:
            self._publish(listing)

    def _went_down(self, reply: NotRun | MaybeRun, address: Address | None) -> None:
        address = address or (self._link.address if self._link else None)
        problem = reply.detail or reply.reason
        problem = one_line(address.redacted(problem) if address else problem)
        needs_sign_in = reply.reason == replies.SIGN_IN
        wait = reply.retry_after if isinstance(reply, NotRun) else None
        reason = reply.reason if needs_sign_in or wait is not None else replies.UNREACHABLE
        self._down = NotRun(reason, retry_after=wait, detail=problem)
        self._pause = min(wait or 0, LONGEST_BUDGET_PAUSE)
        self._failures += 1
        self._retire_link(drain=True)
        listing = replace(
            self.listing, up=False, problem=problem, outages=(), needs_sign_in=needs_sign_in
        )
        if listing != self.listing:
            self._publish(listing)

    def _publish(self, listing: Listing) -> None:
        self.listing = listing
        self._on_change(self)

    def _retire_link(self, *, drain: bool) -> None:
        link, self._link = self._link, None
        if link:
            self._in_background(self._close_link(link, drain))

    async def _close_link(self, link: Link, drain: bool) -> None:
        try:
            # Cutting a call off would turn an outcome that is about to be known into an unknown.
            while drain and link.calls_in_flight:
                await asyncio.sleep(0.05)
        finally:
            await link.close()

    def _in_background(self, closing: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(closing)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


def _same_offer(known: Listing, now: Listing, tool: str) -> bool:
    """Whether a call that was checked against `known` still means the same."""
    return (
        known is now
        or known.tools is None
        or (known.address, known.mode, known.target, known.tool(tool))
        == (now.address, now.mode, now.target, now.tool(tool))
    )
