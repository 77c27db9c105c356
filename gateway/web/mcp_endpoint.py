"""/mcp: who is asking, within which limits, and the one reading of what they sent.

A plain tools/call is answered here, since the SDK's server would halve the throughput. Only what
the SDK would accept is taken, and a differential test holds the two to the same answers.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from mcp import types
from mcp.shared.inbound import InboundModernRoute, classify_inbound_request
from mcp_types.methods import validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from sqlalchemy.exc import SQLAlchemyError
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.app import App
from gateway.errors import Code, Refusal
from gateway.gate.pipeline import Gate, ToolCall
from gateway.gate.planning import LARGE_BYTES
from gateway.gate.strict_json import Parsed, TooDeep, count_values, read_json
from gateway.hap.canonical import Json
from gateway.identity.agents import Caller, authenticate, confirm, recognise, unauthenticated
from gateway.identity.thread_keys import holder_of
from gateway.rates import HeldBytes, RateLimit, Share
from gateway.settings import MEGABYTE
from gateway.upstream.messages import compact
from gateway.web.oauth import challenge
from gateway.web.results import SERVER_INFO, for_revision
from gateway.web.sdk import SdkRoute

Revision = Literal["legacy", "modern"]
_ENVELOPE = {"jsonrpc", "id", "method", "params"}
_PARAMS = {"name", "arguments", "_meta"}
_RESERVED = "io.modelcontextprotocol/"
_TRACE = ("traceparent", "tracestate")
_SMALL_BYTES, _FEW_VALUES = 4096, 256
_STATUS = {Code.UNAUTHENTICATED: 401, Code.RATE_LIMITED: 429, Code.GATEWAY_UNAVAILABLE: 503}


class TooLarge(Refusal):
    pass


class McpEndpoint:
    def __init__(self, app: App, sdk: SdkRoute, url: str) -> None:
        self._app, self._sdk, self._settings = app, sdk, app.settings
        self._server_info = dict(sdk.server.server_info_stamp)
        self._url = url
        rate, failures = (
            app.settings.agent_calls_per_second,
            app.settings.failed_sign_ins_per_minute,
        )
        self._calls = RateLimit(rate, rate)
        self._others = RateLimit(max(2 * rate, 50), max(4 * rate, 50))
        # Reading is done in turns, so large requests must not come faster than they are read.
        largest = max(app.settings.max_request_bytes, 16 * MEGABYTE)
        self._bytes = RateLimit(largest / 2, 4 * largest)
        # Small values take far longer to read and validate than the same bytes of text.
        most = max(app.settings.max_json_values, 1_000_000)
        self._values = RateLimit(most / 30, 2 * most)
        self._failures = RateLimit(failures / 60, failures)
        self._in_flight: Counter[str] = Counter()
        self._held = HeldBytes(largest)
        self._all_in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        try:
            caller = await self._caller(scope, headers, from_memory=scope["method"] == "POST")
            self._require_room(caller.agent_id)
            self._in_flight[caller.agent_id] += 1
            self._all_in_flight += 1
            share = Share(self._held, caller.agent_id)
            try:
                response = await self._serve(scope, receive, send, headers, caller, share)
            finally:
                share.give_back()
                self._in_flight[caller.agent_id] -= 1
                self._all_in_flight -= 1
        except Refusal as refusal:
            response = self._refused(refusal, headers)
        if response:
            await response(scope, receive, send)

    async def _caller(
        self, scope: Scope, headers: Mapping[str, str], *, from_memory: bool
    ) -> Caller:
        scheme, _, secret = headers.get("authorization", "").strip().partition(" ")
        if scheme.lower() != "bearer" or not (secret := secret.strip()):
            raise unauthenticated()
        database = self._app.database
        woken = holder_of(database.vault, secret)
        known = woken or recognise(database, secret)
        # An expired key of a thread must not use up its agent's rate.
        has_expired = (
            key := woken and woken.thread_key
        ) and key.expires_at <= database.remembered().now
        if from_memory and known and not has_expired:
            return known
        try:
            if woken:
                await database.read_async(partial(confirm, caller=woken))
            return woken or await database.read_async(lambda tx: authenticate(tx, secret))
        except SQLAlchemyError:
            message = "The gateway cannot use its database. Nothing was forwarded. Try again later."
            raise Refusal(Code.GATEWAY_UNAVAILABLE, message, None, 5) from None
        except Refusal:
            if woken or recognise(database, secret):
                raise  # a token that has run out is no guess, and only a 401 makes a client refresh
            # Only failures are slowed: agents behind one proxy must not lock each other out.
            if wait := self._failures.take((scope.get("client") or ("",))[0]):
                raise _limited("failed sign-ins", "HAP_FAILED_SIGN_INS_PER_MINUTE", wait) from None
            raise

    def _require_room(self, agent_id: str) -> None:
        if wait := self._calls.wait(agent_id):
            raise _limited("calls a second", "HAP_AGENT_CALLS_PER_SECOND", wait)
        if self._in_flight[agent_id] >= self._settings.agent_calls_in_flight:
            raise _limited("calls of this agent at once", "HAP_AGENT_CALLS_IN_FLIGHT", 1)
        if self._all_in_flight >= self._settings.max_calls_in_flight:
            raise _limited("calls at once", "HAP_MAX_CALLS_IN_FLIGHT", 1)

    async def _serve(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        headers: Mapping[str, str],
        caller: Caller,
        share: Share,
    ) -> Response | None:
        if scope["method"] != "POST":  # no sessions, so no stream to open and none to end
            return Response(status_code=405, headers={"Allow": "POST"})
        if (body := await self._body(receive, headers, caller, share)) is None:
            return None
        size = len(body)
        try:
            message, flaw = await self._read(body, caller)
        except ValueError as error:
            why = str(error) if isinstance(error, TooDeep) else "The body is not JSON in UTF-8."
            problem = {"code": types.PARSE_ERROR, "message": why}
            return _json({"jsonrpc": "2.0", "id": None, "error": problem}, 400)
        call = _tool_call(message, flaw, caller, headers, size)
        if call and size > LARGE_BYTES:
            body = self._for_the_sdk(message, body)
        if wait := (self._calls if call else self._others).take(caller.agent_id):
            raise _limited("calls a second", "HAP_AGENT_CALLS_PER_SECOND", wait)
        meta = message["params"].get("_meta") if call else None
        wants_progress = isinstance(meta, dict) and "progressToken" in meta and not flaw
        stream = wants_progress and "text/event-stream" in headers.get("accept", "")
        unique = len(headers) == len(scope["headers"])
        if (
            call
            and unique
            and not stream
            and (kind := plain_call(self._app.gate, message, headers))
        ):
            return _json(
                await answer_plain_call(
                    self._app.gate, call, message["id"], kind, self._server_info
                )
            )
        caller = await self._caller(scope, headers, from_memory=False)
        await self._sdk.serve(scope, receive, send, body, caller, call, stream=stream)
        return None

    async def _body(
        self, receive: Receive, headers: Mapping[str, str], caller: Caller, share: Share
    ) -> bytes | None:
        """None if the client has gone."""
        limit = self._settings.max_request_bytes
        chunks, size, more = [], 0, True
        while more and max(size, int(headers.get("content-length", 0))) <= limit:
            event = await receive()
            if event["type"] != "http.request":
                return None
            chunks.append(event.get("body", b""))
            if wait := self._bytes.take(caller.agent_id, len(chunks[-1])):
                raise _limited("bytes a second", "it follows HAP_MAX_REQUEST_BYTES", wait)
            size, more = size + len(chunks[-1]), event.get("more_body", False)
            if size > LARGE_BYTES and not share.grow_to(size):
                raise _limited("bytes at once", "it follows HAP_MAX_REQUEST_BYTES", 1)
        if more or size > limit:
            message = (
                f"The request is larger than {limit:,} bytes (HAP_MAX_REQUEST_BYTES). Send less."
            )
            raise TooLarge(Code.INVALID_INPUT, message, "Content-Length")
        return b"".join(chunks)

    async def _read(self, body: bytes, caller: Caller) -> Parsed:
        count = partial(count_values, body, self._settings.max_json_values)
        read = partial(read_json, body, self._settings.max_json_depth)
        if len(body) > LARGE_BYTES:
            self._require_few_values(await self._app.turns.heavy(caller.agent_id, count), caller)
            return await self._app.turns.heavy(caller.agent_id, read)
        if len(body) > _SMALL_BYTES:
            self._require_few_values(count(), caller)
        return read()

    def _for_the_sdk(self, message: Json, body: bytes) -> bytes:
        """A large call without its arguments, which the SDK would read again on the event loop."""
        params = message["params"]
        tool = self._app.toolbox.tools.get(params["name"])
        if not isinstance(params.get("arguments"), dict) or (tool and tool.mirrors_headers):
            return body
        with suppress(ValueError):
            return compact(message | {"params": params | {"arguments": {}}})
        return body

    def _require_few_values(self, values: int, caller: Caller) -> None:
        if values > (limit := self._settings.max_json_values):
            message = f"The JSON holds more than {limit:,} values (HAP_MAX_JSON_VALUES). Send less."
            raise TooLarge(Code.INVALID_INPUT, message)
        if values > _FEW_VALUES and (wait := self._values.take(caller.agent_id, values)):
            raise _limited("JSON values a second", "it follows HAP_MAX_JSON_VALUES", wait)

    def _refused(self, refusal: Refusal, headers: Mapping[str, str]) -> Response:
        said = {"status": "refused", "code": refusal.code, "message": refusal.message}
        details = {"field": refusal.field, "retry_after": refusal.retry_after}
        status = 413 if isinstance(refusal, TooLarge) else _STATUS.get(refusal.code, 500)
        response = _json(said | {k: v for k, v in details.items() if v}, status)
        if refusal.retry_after:
            response.headers["Retry-After"] = str(refusal.retry_after)
        if status == 401:
            invalid = ', error="invalid_token"' if "authorization" in headers else ""
            response.headers["WWW-Authenticate"] = challenge(self._url, headers) + invalid
        return response


def _tool_call(
    message: Any, flaw: str | None, caller: Caller, headers: Mapping[str, str], size: int
) -> ToolCall | None:
    is_call = isinstance(message, dict) and message.get("method") == "tools/call"
    params = message.get("params") if is_call else None
    if not isinstance(params, dict) or not isinstance(params.get("name"), str):
        return None
    arguments, meta = params.get("arguments"), params.get("_meta")
    carrier = meta if isinstance(meta, dict) and "traceparent" in meta else headers
    trace = {key: carrier[key] for key in _TRACE if isinstance(carrier.get(key), str)}
    return ToolCall(
        caller, params["name"], {} if arguments is None else arguments, flaw, None, trace, size
    )


def _limited(what: str, setting: str, wait: int) -> Refusal:
    message = f"Too many {what} ({setting}). Nothing was forwarded. Try again in {wait} s."
    return Refusal(Code.RATE_LIMITED, message, None, wait)


def _json(value: Any, status: int = 200) -> Response:
    return Response(compact(value), status, None, "application/json")


def plain_call(gate: Gate, message: Json, headers: Mapping[str, str]) -> Revision | None:
    """`message` is a tools/call with a name, and no header came twice."""
    params = message["params"]
    meta = params.get("_meta", {})
    well_formed = (
        message.keys() == _ENVELOPE
        and message["jsonrpc"] == "2.0"
        and (type(id := message["id"]) is int or (type(id) is str and id.isascii()))
        and params.keys() <= _PARAMS
        and isinstance(params.get("arguments", {}), dict)
        and isinstance(meta, dict)
        and type(meta.get("progressToken", 0)) in (int, str)
        and headers.get("content-type", "").partition(";")[0].strip() == "application/json"
    )
    if not well_formed:
        return None
    version = headers.get("mcp-protocol-version", "2025-03-26")
    if version in HANDSHAKE_PROTOCOL_VERSIONS:
        return None if any(key.startswith(_RESERVED) for key in meta) else "legacy"
    tool = gate.toolbox.tools.get(params["name"])
    route = classify_inbound_request(message, headers=headers)
    if not isinstance(route, InboundModernRoute) or (tool and tool.mirrors_headers):
        return None
    try:
        validate_client_request("tools/call", version, {"name": "", "_meta": meta})
    except ValueError:
        return None
    return "modern"


async def answer_plain_call(
    gate: Gate, call: ToolCall, id: Any, revision: Revision, server: Json
) -> Json:
    """The JSON-RPC response. Raises Refusal for a caller who is no agent."""
    try:
        result = for_revision(await gate.call(call), modern=revision == "modern")
    except Refusal as refusal:
        if refusal.code is not Code.TOOL_NOT_FOUND:
            raise
        error = {"code": types.INVALID_PARAMS, "message": refusal.message}
        return {"jsonrpc": "2.0", "id": id, "error": error}
    if revision == "modern":
        result |= {
            "resultType": "complete",
            "_meta": result.get("_meta", {}) | {SERVER_INFO: server},
        }
    return {"jsonrpc": "2.0", "id": id, "result": result}
