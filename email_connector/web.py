"""Streamable HTTP at /mcp, behind a bearer token, and /healthz."""

import gc
import hmac
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from pydantic_core import from_json, to_json
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from email_connector.connector import Connector
from email_connector.errors import SetupError
from email_connector.server import mcp_server

MAX_REQUEST_BYTES = 64 * 1024 * 1024

_MODERN = "2026-07-28"
_RESERVED = "io.modelcontextprotocol/"


class _Endpoint:
    def __init__(self, connector: Connector, token: str) -> None:
        self._connector = connector
        self._token = token.encode()
        server = mcp_server(connector)
        server.streamable_http_app(
            stateless_http=True,
            json_response=True,
            max_request_body_size=MAX_REQUEST_BYTES,
            # A page that rebinds a name to this address still lacks the token.
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        self.sdk = server.session_manager

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            token.strip().encode("latin-1"), self._token
        ):
            problem = {"error": "Send EMAIL_MCP_TOKEN as a bearer token."}
            response: Response = JSONResponse(problem, 401, {"WWW-Authenticate": "Bearer"})
        elif request.method != "POST":
            response = Response(status_code=405, headers={"Allow": "POST"})
        elif (body := await _body(request)) is None:
            problem = {"error": f"A request may have at most {MAX_REQUEST_BYTES} bytes."}
            response = JSONResponse(problem, 413)
        elif answer := await self._direct_call(request, body):
            response = Response(to_json(answer), media_type="application/json")
        else:
            return await self.sdk.handle_request(scope, _replay(body, receive), send)
        return await response(scope, receive, send)

    async def _direct_call(self, request: Request, body: bytes) -> dict[str, Any] | None:
        """Answer a faultless tools/call of the current revision, which is what the gateway sends.

        The SDK would cost more than the call itself. All else, errors too, is left to it.
        """
        headers = request.headers
        if headers.get("mcp-method") != "tools/call":
            return None
        try:
            message = from_json(body, allow_inf_nan=False)
        except ValueError:
            return None
        match message:
            case {
                "jsonrpc": "2.0",
                "id": int() | str() as id,
                "method": "tools/call",
                "params": {"name": str(tool), "arguments": dict(arguments), "_meta": dict(meta)},
            } if (
                headers.get("mcp-name") == tool
                and headers.get("mcp-protocol-version") == _MODERN
                and meta.get(f"{_RESERVED}protocolVersion") == _MODERN
                and f"{_RESERVED}clientCapabilities" in meta
            ):
                result = await self._connector.call_tool(tool, arguments, meta.get("hap"))
                return {"jsonrpc": "2.0", "id": id, "result": result | {"resultType": "complete"}}
        return None


async def _body(request: Request) -> bytes | None:
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            return None
    return bytes(body)


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again


def application(connector: Connector, token: str) -> Starlette:
    endpoint = _Endpoint(connector, token)

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def gone(request: Request, error: Exception) -> Response:
        return Response(status_code=400)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with endpoint.sdk.run():
            yield
        await connector.close()

    return Starlette(
        routes=[Route("/mcp", endpoint), Route("/mcp/", endpoint), Route("/healthz", health)],
        exception_handlers={ClientDisconnect: gone},
        lifespan=lifespan,
    )


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        message = f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port."
        raise SetupError(message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(connector: Connector, token: str, listener: socket.socket) -> None:
    config = uvicorn.Config(
        application(connector, token),
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        # Longer than a client keeps an idle connection, so that no call meets one that is closing.
        timeout_keep_alive=620,
        timeout_graceful_shutdown=10,
    )
    gc.freeze()  # or each full collection walks all that the SDK built on import
    uvicorn.Server(config).run([listener])
