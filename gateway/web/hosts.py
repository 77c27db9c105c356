"""Host and Origin checks, which keep a web page from reaching the gateway by DNS rebinding.

A page whose origin passes may use /mcp, with a key or a token like any other client.
"""

from functools import lru_cache
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.errors import Code, quote
from gateway.settings import Settings

_LOOPBACK = frozenset({"127.0.0.1", "localhost", "::1"})
_COMPOSE_SERVICE = "gateway"
# A load balancer or a scraper asks for these by IP address.
_ANY_HOST = frozenset({"/healthz", "/readyz", "/metrics"})


@lru_cache(maxsize=256)
def _hostname(address: str) -> str:
    try:
        return urlsplit(address if "//" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def is_loopback(address: str) -> bool:
    return _hostname(address) in _LOOPBACK


def _listed(setting: str) -> list[str]:
    return setting.lower().replace(",", " ").split()


class KnownHosts:
    def __init__(self, app: ASGIApp, settings: Settings, url: str) -> None:
        self._app = app
        named = [url, *_listed(settings.allowed_hosts)]
        self._hosts = (_LOOPBACK | {_COMPOSE_SERVICE, *map(_hostname, named)}) - {""}
        self._origins = {url.lower(), *(o.rstrip("/") for o in _listed(settings.allowed_origins))}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        checked = scope["type"] == "http" and scope["path"] not in _ANY_HOST
        await ((checked and self._refusal(scope)) or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1")
        if "@" in host or "/" in host or _hostname(host) not in self._hosts:
            way_out = "Set HAP_PUBLIC_URL to that address, or add it to HAP_ALLOWED_HOSTS."
            return _refused(421, "Host", f"The host {quote(host)} is not this gateway's. {way_out}")
        if b"origin" in headers and scope["path"].startswith("/mcp"):
            origin = headers[b"origin"].decode("latin-1").lower()
            if origin not in self._origins and not is_loopback(origin):
                message = f"The origin {quote(origin)} is refused. Add it to HAP_ALLOWED_ORIGINS."
                return _refused(403, "Origin", message)
        return None


def open_to_known_origins(endpoint: ASGIApp) -> ASGIApp:
    """CORS for an endpoint that reads no cookie. `KnownHosts` has refused every other origin."""
    for_pages = CORSMiddleware(
        endpoint,
        allow_origins=["*"],
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        allow_private_network=True,
        expose_headers=["WWW-Authenticate", "Retry-After"],
    )

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        is_from_a_page = b"origin" in dict(scope["headers"])
        await (for_pages if is_from_a_page else endpoint)(scope, receive, send)

    return serve


def _refused(status: int, field: str, message: str) -> JSONResponse:
    said = {"status": "refused", "code": Code.NOT_PERMITTED, "message": message, "field": field}
    return JSONResponse(said, status)
