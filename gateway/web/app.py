"""The routes."""

from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.gate.gate import Gate
from gateway.web.console.routes import console_routes
from gateway.web.endpoint import McpEndpoint
from gateway.web.health import health_routes
from gateway.web.hosts import KnownHosts
from gateway.web.metrics import metrics_route
from gateway.web.oauth import oauth_routes
from gateway.web.sdk import SdkRoute


def build_app(gate: Gate, sdk: SdkRoute, url: str) -> ASGIApp:
    """`url` is where people and agents reach the gateway, with no slash at its end."""
    mcp = McpEndpoint(gate, sdk, url)
    pages = Starlette(
        routes=[
            *health_routes(gate),
            *oauth_routes(gate, url),
            *console_routes(gate, url),
            metrics_route(gate),
        ]
    )

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await (mcp if scope["path"] in ("/mcp", "/mcp/") else pages)(scope, receive, send)

    return KnownHosts(route, gate.settings, url)
