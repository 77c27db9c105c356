"""The OAuth routes that clients call. The consent page, which people open, is the console's."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qsl

from authlib.oauth2.rfc6749 import InvalidRequestError, OAuth2Error
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull
from sqlalchemy.exc import SQLAlchemyError
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gateway.admin.client_documents import document_hosts
from gateway.app import App
from gateway.errors import Code, Refusal
from gateway.identity.oauth import clients, grants, registration, server
from gateway.identity.oauth.server import AUTH_METHODS, Reply, Server
from gateway.rates import RateLimit

LARGEST_REQUEST = 16 * 1024

_RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
# These routes read no cookie, so a client that runs in a web page may call them from anywhere.
_ANY_ORIGIN = Middleware(
    CORSMiddleware,
    allow_origins=["*"],
    allow_methods=["GET", "POST"],
    allow_headers=["*"],
    allow_private_network=True,
)


def challenge(url: str, headers: Mapping[str, str]) -> str:
    """The WWW-Authenticate of a 401, from which a client finds everything else."""
    origin = clients.origin_for(url, headers.get("host", ""))
    return f'Bearer resource_metadata="{origin}{_RESOURCE_METADATA}/mcp"'


def oauth_server_routes(app: App, url: str) -> list[Route]:
    endpoints = _Endpoints(app, url)
    return [
        _route("GET", f"{_RESOURCE_METADATA}/mcp", endpoints.resource_metadata),
        _route("GET", _RESOURCE_METADATA, endpoints.resource_metadata),
        _route("GET", "/.well-known/oauth-authorization-server", endpoints.server_metadata),
        _route("POST", "/oauth/register", endpoints.register),
        _route("POST", "/oauth/token", endpoints.token),
        _route("POST", "/oauth/revoke", endpoints.revoke),
    ]


class _Endpoints:
    def __init__(self, app: App, url: str) -> None:
        self._database, self._settings, self._url = app.database, app.settings, url
        failures = app.settings.failed_sign_ins_per_minute
        self._failures = RateLimit(failures / 60, failures)
        rate = app.settings.agent_calls_per_second
        self._requests = RateLimit(rate, rate)

    async def resource_metadata(self, request: Request) -> Response:
        origin = clients.origin_for(self._url, request.headers.get("host", ""))
        return JSONResponse(
            {
                "resource": f"{origin}/mcp",
                "resource_name": "HAP Gateway",
                "authorization_servers": [self._url],
                "bearer_methods_supported": ["header"],
            }
        )

    async def server_metadata(self, _: Request) -> Response:
        return JSONResponse(
            {
                "issuer": self._url,
                "authorization_endpoint": f"{self._url}/oauth/authorize",
                "token_endpoint": f"{self._url}/oauth/token",
                "registration_endpoint": f"{self._url}/oauth/register",
                "revocation_endpoint": f"{self._url}/oauth/revoke",
                "response_types_supported": ["code"],
                "response_modes_supported": ["query"],
                "grant_types_supported": [*clients.CODE_FLOW, "client_credentials"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": AUTH_METHODS,
                "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
                "authorization_response_iss_parameter_supported": True,
                "client_id_metadata_document_supported": bool(document_hosts(self._settings)),
            }
        )

    async def register(self, request: Request) -> Response:
        server.require_tls(self._url)
        network = registration.network_of(request.client.host if request.client else "")
        # Of a provider, the SDK's handler calls only register_client.
        provider: Any = SimpleNamespace(register_client=partial(self._add_client, network))
        return await RegistrationHandler(provider, ClientRegistrationOptions()).handle(request)

    async def _add_client(self, network: str, client: OAuthClientInformationFull) -> None:
        registration.check_redirect_uris(client)
        client.grant_types = list(clients.CODE_FLOW)  # the answer says what the client got
        per_hour = self._settings.registrations_per_hour
        # A look first, so that a flood past the limit does not take the write lock.
        await self._database.read_async(lambda tx: registration.require_room(tx, per_hour, network))
        await self._database.write_async(
            lambda tx: registration.add_client(tx, client, per_hour, network)
        )

    async def token(self, request: Request) -> Response:
        return await self._sign_in(request, Server.token)

    async def revoke(self, request: Request) -> Response:
        return await self._sign_in(request, Server.revoke)

    async def _sign_in(
        self, request: Request, step: Callable[[Server, server.Request], Reply]
    ) -> Response:
        asked = server.Request(
            self._url, await _form(request), request.headers.get("authorization", "")
        )
        agent_id = await self._database.read_async(
            lambda tx: grants.agent_behind(tx, asked.secrets)
        )
        if agent_id and (wait := self._requests.take(agent_id)):
            raise _limited("token requests a second", "HAP_AGENT_CALLS_PER_SECOND", wait)
        seconds = self._settings.access_token_seconds, self._settings.refresh_grace_seconds
        # A stranger's request changes nothing, so it must not get to take the write lock.
        reply = await (self._database.write_async if agent_id else self._database.read_async)(
            lambda tx: step(Server(tx, self._url, *seconds), asked)
        )
        # Only failures are slowed: clients behind one proxy must not lock each other out.
        address = request.client.host if request.client else ""
        if reply.status >= 400 and (wait := self._failures.take(address)):
            raise _limited("failed sign-ins", "HAP_FAILED_SIGN_INS_PER_MINUTE", wait)
        return JSONResponse(reply.body, reply.status, reply.headers)


def _limited(what: str, setting: str, wait: int) -> Refusal:
    return Refusal(Code.RATE_LIMITED, f"Too many {what} ({setting}). Wait {wait} s.", None, wait)


async def _form(request: Request) -> list[tuple[str, str]]:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/x-www-form-urlencoded":
        raise InvalidRequestError("Send the parameters as application/x-www-form-urlencoded.")
    return parse_qsl((await request.body()).decode(errors="replace").strip())


def _route(method: str, path: str, handler: Callable[[Request], Awaitable[Response]]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            if request.method == "OPTIONS":
                return Response(headers={"Allow": method})
            return await handler(request)
        except ClientDisconnect:
            return Response(status_code=400)
        except OAuth2Error as error:
            return JSONResponse(dict(error.get_body()), error.status_code)
        except Refusal as refusal:
            return _later(429, "too_many_requests", refusal.message, refusal.retry_after or 1)
        except SQLAlchemyError:
            message = "The gateway cannot use its database. Try again later."
            return _later(503, "temporarily_unavailable", message, 5)

    return Route(
        path,
        endpoint,
        methods=[method, "OPTIONS"],
        middleware=[_ANY_ORIGIN],
        max_body_size=LARGEST_REQUEST,
    )


def _later(status: int, error: str, message: str, seconds: int) -> Response:
    said = {"error": error, "error_description": message}
    return JSONResponse(said, status, {"Retry-After": str(seconds)})
