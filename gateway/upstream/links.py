"""One MCP conversation with a connector, in whichever revision it speaks."""

import asyncio
import itertools
import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from time import monotonic
from typing import Any

from gateway.catalog.manifests import HttpEndpoint
from gateway.upstream import messages, replies
from gateway.upstream.addresses import Address
from gateway.upstream.http import HttpTransport
from gateway.upstream.listings import sound_tools
from gateway.upstream.messages import RESERVED_META, Message, is_number, member
from gateway.upstream.replies import Answered, MaybeRun, NoAnswer, NotRun, Reply
from gateway.upstream.stdio import StdioTransport
from gateway.upstream.tokens import Tokens

OnProgress = Callable[[float, float | None, str | None], Awaitable[None]]

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
MOST_PAGES = 1_000
MOST_TOOLS = 10_000
LIST_SECONDS = 10.0
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 0.5  # before a request is continued
START_SECONDS = 60.0  # npx and uvx may first have to install the connector

_CLIENT = {"name": "hap-gateway", "version": version("hap-gateway")}
_ENVELOPE = {
    f"{RESERVED_META}protocolVersion": MODERN,
    f"{RESERVED_META}clientCapabilities": {},
    f"{RESERVED_META}clientInfo": _CLIENT,
}
_PLAIN_NAME = re.compile(r"[\w./-]+", re.ASCII)
_UNSUPPORTED = "the connector speaks no MCP revision that the gateway does"

log = logging.getLogger(__name__)


class Link:
    """Every method that talks to the connector may raise NoAnswer."""

    def __init__(
        self,
        address: Address,
        limit: int,
        tokens: Tokens,
        on_list_changed: Callable[[], None],
    ) -> None:
        self.address = address
        self.calls_in_flight = 0
        self._on_list_changed = on_list_changed
        self._ids = itertools.count(1)
        self._revision: str | None = None
        self._listed: dict[str, dict[str, Any]] = {}
        self._tools: tuple[dict[str, Any], ...] = ()
        self._mirrored: dict[str, Any] = {}
        self._transport = (
            HttpTransport(address.endpoint, limit, tokens)
            if isinstance(address.endpoint, HttpEndpoint)
            else StdioTransport(address.endpoint, limit, partial(self._heard, None))
        )

    async def open(self) -> None:
        if isinstance(self._transport, StdioTransport):
            await self._transport.open()
            # Older programs may exit or stay silent on a request that precedes the handshake.
            refusal = await self._initialize(START_SECONDS)
            if refusal and not await self._discover():
                raise NoAnswer(refusal)
        elif not await self._discover() and (refusal := await self._initialize(LIST_SECONDS)):
            raise NoAnswer(refusal)

    async def close(self) -> None:
        await self._transport.close()

    async def request(
        self,
        method: str,
        params: dict[str, Any],
        seconds: float,
        on_progress: OnProgress | None = None,
    ) -> Reply:
        deadline = monotonic() + seconds
        answer = await self._exchange(method, params, seconds, on_progress)
        if messages.state_to_continue(answer) is None:
            return messages.reply_from(answer)
        # The connector has begun. Whatever fails from here on is no proof that nothing ran.
        try:
            reply = await self._continue(answer, method, params, deadline, on_progress)
        except NoAnswer as failure:
            raise NoAnswer(replies.in_doubt(failure.reply)) from failure
        return reply if isinstance(reply, Answered) else replies.in_doubt(reply)

    async def _continue(
        self,
        answer: Message,
        method: str,
        params: dict[str, Any],
        deadline: float,
        on_progress: OnProgress | None,
    ) -> Reply:
        """Give the connector its own state back, in the same request, until it has a result."""
        pause = FIRST_PAUSE_SECONDS
        while (state := messages.state_to_continue(answer)) is not None:
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
            if (left := deadline - monotonic()) <= 0:
                return MaybeRun(replies.TIMED_OUT, "it kept asking to be called again")
            again = params | {"requestState": state}
            answer = await self._exchange(method, again, left, on_progress)
        return messages.reply_from(answer)

    async def _exchange(
        self, method: str, params: dict[str, Any], seconds: float, on_progress: OnProgress | None
    ) -> Message:
        id = next(self._ids)
        meta = dict(params.get("_meta") or ())
        headers = self._version_header()
        if on_progress:
            meta["progressToken"] = id
        if self._revision == MODERN:
            meta |= _ENVELOPE
            headers["Mcp-Method"] = method
            if method == "tools/call":
                headers |= self._call_headers(params["name"], params["arguments"])
        if meta:
            params = {**params, "_meta": meta}
        request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        listener = partial(self._heard, on_progress)
        return await self._transport.exchange(request, headers, listener, seconds)

    async def list_tools(self) -> tuple[tuple[dict[str, Any], ...], Any]:
        """The tools of every page, and the list's `_meta.hap`."""
        tools: dict[str, dict[str, Any]] = {}
        params: dict[str, Any] = {}
        hap = None
        followed = set[str]()
        for _ in range(MOST_PAGES):
            result = await self._page(params)
            page, cursor = result.get("tools"), result.get("nextCursor")
            if not isinstance(page, list):
                raise NoAnswer(MaybeRun(replies.MALFORMED, "its tool list is malformed"))
            for tool in page:
                if isinstance(member(tool, "name"), str):
                    tools.setdefault(tool["name"], tool)
            hap = hap or member(result, "_meta", "hap")
            # MCP says that "" is a cursor, but some servers mean the end by it. Asked for that
            # page, they start again, and so give a cursor that was followed already.
            is_circle = repr(cursor) in followed
            if cursor is None or (is_circle and repr("") in followed):
                if tools != self._listed:
                    self._learn(tools)
                return self._tools, hap
            if is_circle or len(tools) > MOST_TOOLS:
                break
            followed.add(repr(cursor))
            params = {"cursor": cursor}
        detail = f"its tool list does not end within {MOST_PAGES} pages and {MOST_TOOLS} tools"
        raise NoAnswer(MaybeRun(replies.MALFORMED, detail))

    async def _page(self, params: dict[str, Any]) -> dict[str, Any]:
        reply = await self.request("tools/list", params, LIST_SECONDS)
        if isinstance(reply, Answered):
            return reply.result
        if (
            params.get("cursor") == ""
            and isinstance(reply, MaybeRun)
            and reply.reason != replies.MALFORMED
        ):
            return {"tools": []}  # it meant the end of the list, and knows no such page
        raise NoAnswer(reply)

    def _learn(self, tools: dict[str, dict[str, Any]]) -> None:
        self._listed, self._tools = tools, sound_tools(tools.values())
        self._mirrored = {
            tool["name"]: tool["inputSchema"]
            for tool in self._tools
            if "x-mcp-header" in repr(tool.get("inputSchema"))
        }

    def _version_header(self) -> dict[str, str]:
        return {"MCP-Protocol-Version": self._revision} if self._revision else {}

    def _call_headers(self, tool: str, arguments: dict[str, Any]) -> dict[str, str]:
        schema = self._mirrored.get(tool)
        if schema is None and _PLAIN_NAME.fullmatch(tool):
            return {"Mcp-Name": tool}
        from mcp.shared import inbound  # slow to import, and few connectors need it

        headers = {"Mcp-Name": inbound.encode_header_value(tool)}
        if inbound.find_invalid_x_mcp_header(schema) is None:
            headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
        return headers

    async def _discover(self) -> bool:
        self._revision = MODERN
        try:
            reply = await self.request("server/discover", {}, LIST_SECONDS)
        except NoAnswer as failure:
            # An older server refuses this in any number of ways, but an outage says nothing.
            if failure.reply.reason in (replies.UNREACHABLE, replies.TIMED_OUT, replies.SIGN_IN):
                raise
            return False
        offered = reply.result.get("supportedVersions") if isinstance(reply, Answered) else None
        return isinstance(offered, list) and MODERN in offered

    async def _initialize(self, seconds: float) -> NotRun | MaybeRun | None:
        """Shake hands as the earlier revisions do; returns the connector's refusal, if any."""
        self._revision = None
        params = {"protocolVersion": LEGACY[0], "capabilities": {}, "clientInfo": _CLIENT}
        reply = await self.request("initialize", params, seconds)
        if not isinstance(reply, Answered):
            return reply
        revision = reply.result.get("protocolVersion")
        if revision not in LEGACY:
            return NotRun(_UNSUPPORTED, detail=f"it wants the unknown MCP revision {revision}")
        self._revision = revision
        notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        listener = partial(self._heard, None)
        await self._transport.exchange(notice, self._version_header(), listener, LIST_SECONDS)
        return None

    async def _heard(self, on_progress: OnProgress | None, notice: Message) -> None:
        method = notice.get("method")
        if method == "notifications/tools/list_changed":
            self._on_list_changed()
        elif method == "notifications/progress" and on_progress:
            done, total, text = (
                member(notice, "params", key) for key in ("progress", "total", "message")
            )
            if not is_number(done):
                return
            try:
                await on_progress(
                    done,
                    total if is_number(total) else None,
                    text if isinstance(text, str) else None,
                )
            except Exception:
                # The agent has gone away. The call's outcome must still be learnt.
                log.debug("progress could not be passed on")
