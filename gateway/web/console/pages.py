"""What every page has in common: the visit and its cookies, signing in, and the CSRF check."""

import asyncio
import base64
import hmac
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import urlencode

from cryptography.exceptions import InvalidTag
from sqlalchemy.exc import SQLAlchemyError
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from gateway.admin.accounts import require_admin
from gateway.app import App
from gateway.errors import Code, Refusal
from gateway.identity.openid import Provider
from gateway.identity.sessions import Session, find_session
from gateway.identity.users import User
from gateway.rates import RateLimit
from gateway.store import disk
from gateway.store.database import Transaction
from gateway.store.vault import Vault
from gateway.web.console.frame import TEMPLATES, page_frame

T = TypeVar("T")
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
_STATUS = {
    Code.UNAUTHENTICATED: 401,
    Code.NOT_PERMITTED: 403,
    Code.NOT_FOUND: 404,
    Code.PROPOSAL_NOT_FOUND: 404,
    Code.MANDATE_NOT_FOUND: 404,
    Code.ALREADY_DECIDED: 409,
    Code.PROPOSAL_MISMATCH: 409,
    Code.PROPOSAL_EXPIRED: 409,
    Code.RATE_LIMITED: 429,
    Code.CONNECTOR_UNAVAILABLE: 503,
    Code.GATEWAY_UNAVAILABLE: 503,
}
log = logging.getLogger(__name__)
Audience = Literal["anyone", "users", "admins"]
_SMALL_FORM = 64 * 1024
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; form-action 'self'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Cookies:
    """One request's cookies, and the changes to them that its response will carry."""

    def __init__(self, request: Request, vault: Vault, url: str) -> None:
        self._sent, self._vault = request.cookies, vault
        self._secure = url.startswith("https:")
        # __Host- keeps a sibling domain from planting one. Browsers share cookies between ports,
        # so the name also tells two gateways on one host apart.
        self._prefix = f"{'__Host-' if self._secure else ''}hap_{vault.fingerprint[:6]}_"
        self._changes: dict[str, tuple[str, float | None]] = {}

    def get(self, name: str) -> str:
        changed = self._changes.get(name)
        return changed[0] if changed else self._sent.get(self._prefix + name, "")

    def set(self, name: str, value: str, seconds: float | None = None) -> None:
        self._changes[name] = value, seconds

    def drop(self, name: str) -> None:
        if self.get(name):
            self.set(name, "", 0)

    def keep(self, name: str, value: Any, seconds: float) -> None:
        """A JSON value for a later request, which the browser can neither read nor alter."""
        sealed = self._vault.encrypt([time.time() + seconds, value], f"cookie {name}")
        self.set(name, base64.urlsafe_b64encode(sealed).decode().rstrip("="), seconds)

    def take(self, name: str) -> Any:
        """What `keep` kept, once. None if nothing was, or too long ago."""
        text = self.get(name)
        self.drop(name)
        try:
            until, value = self._vault.decrypt(
                base64.urlsafe_b64decode(text + "=="), f"cookie {name}"
            )
        except (InvalidTag, ValueError):
            return None
        return value if until > time.time() else None

    def write(self, response: Response) -> None:
        for name, (value, seconds) in self._changes.items():
            age = None if seconds is None else round(seconds)
            response.set_cookie(
                self._prefix + name, value, age, secure=self._secure, httponly=True, samesite="lax"
            )


@dataclass(frozen=True)
class ConsoleSite:
    """What all visits share."""

    app: App
    url: str
    """The gateway's, with no slash at its end."""
    failed_sign_ins: RateLimit
    openid: Provider | None


@dataclass
class Visit:
    site: ConsoleSite
    request: Request
    cookies: Cookies
    session: Session | None = None
    form: FormData = field(default_factory=FormData)

    @property
    def app(self) -> App:
        return self.site.app

    @property
    def url(self) -> str:
        return self.site.url

    @property
    def user(self) -> User:
        """Not for a public page."""
        assert self.session
        return self.session.user

    @property
    def csrf_token(self) -> str:
        """Tied to the session or, before there is one, to a cookie that serves only this."""
        if self.session is None and not self.cookies.get("visitor"):
            self.cookies.set("visitor", secrets.token_urlsafe(32))
        secret = self.cookies.get("session" if self.session else "visitor")
        return self.app.database.vault.digest("csrf", secret)

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self.app.database.read_async(work)

    async def write(self, work: Callable[[Transaction], T]) -> T:
        disk.make_room(self.app.settings)
        return await self.app.database.write_async(work)

    def field(self, name: str) -> str:
        """A form's field, with the line ends that the person typed; empty if it is absent."""
        return str(self.form.get(name, "")).replace("\r\n", "\n")

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "").replace("\0", "").strip()

    @property
    def id(self) -> str:
        """The path's `{id}`."""
        return str(self.request.path_params["id"]).replace("\0", "")

    async def render(
        self,
        template: str,
        *,
        error: Refusal | None = None,
        forms_may_leave: bool = False,
        **context: Any,
    ) -> Response:
        """`forms_may_leave` is for a page whose form is answered by a redirect to another site."""
        context |= {"visit": self, "error": error, "csrf_token": self.csrf_token}
        context["notice"] = self.cookies.take("notice")
        context["now"] = time.time()
        if self.session:
            context["load_frame"] = partial(page_frame, self.app, self.app.toolbox, self.user)
        html = await asyncio.to_thread(TEMPLATES.get_template(template).render, context)
        response = HTMLResponse(html, _STATUS.get(error.code, 422) if error else 200)
        if forms_may_leave:
            response.headers["Content-Security-Policy"] = POLICY
        if error and error.retry_after:
            response.headers["Retry-After"] = str(error.retry_after)
        return response

    def redirect(self, path: str, notice: str = "") -> Response:
        """The next page shows the notice, once."""
        if notice:
            self.cookies.keep("notice", notice[:300], 60)
        return RedirectResponse(path, 303)


def local_path(text: str, otherwise: str = "/") -> str:
    """The text if a browser would take it for a path on this site, so that it is safe to go to."""
    plain = text.isascii() and text.isprintable() and "\\" not in text
    return text if plain and text.startswith("/") and not text.startswith("//") else otherwise


Handler = Callable[[Visit], Awaitable[Response]]
H = TypeVar("H", bound=Handler)


class Page(NamedTuple):
    method: str
    path: str
    audience: Audience
    handler: Handler


class Pages(list[Page]):
    """A module's pages. A handler may raise a Refusal, which is shown as a page of its own."""

    def get(self, path: str, audience: Audience = "users") -> Callable[[H], H]:
        return self._adding("GET", path, audience)

    def post(self, path: str, audience: Audience = "users") -> Callable[[H], H]:
        return self._adding("POST", path, audience)

    def _adding(self, method: str, path: str, audience: Audience) -> Callable[[H], H]:
        def add(handler: H) -> H:
            self.append(Page(method, path, audience, handler))
            return handler

        return add


def route(page: Page, site: ConsoleSite) -> Route:
    async def endpoint(request: Request) -> Response:
        cookies = Cookies(request, site.app.database.vault, site.url)
        visit = Visit(site, request, cookies)
        try:
            response = await _answer(page, visit)
        except SQLAlchemyError as error:
            log.error("The console cannot use the database: %s", type(error).__name__)
            visit.session = None  # the frame around a user's page needs the database too
            message = "The database cannot be reached. Try again in a moment."
            response = await visit.render(
                "refusal.html", error=Refusal(Code.GATEWAY_UNAVAILABLE, message)
            )
        cookies.write(response)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    # Percent-encoding can triple a mail that is edited.
    most = _SMALL_FORM if page.audience == "anyone" else 3 * site.app.settings.max_request_bytes
    return Route(page.path, endpoint, methods=[page.method], max_body_size=most)


async def _answer(page: Page, visit: Visit) -> Response:
    if secret := visit.cookies.get("session"):
        visit.session = await visit.read(lambda tx: find_session(tx, secret))
    if visit.session is None and page.audience != "anyone":
        return _to_sign_in(page, visit)
    try:
        if page.audience == "admins":
            require_admin(visit.user)
        if page.method == "POST":
            await _read_form(visit)
        return await page.handler(visit)
    except Refusal as refusal:
        return await visit.render("refusal.html", error=refusal)


def _to_sign_in(page: Page, visit: Visit) -> Response:
    url = visit.request.url
    wanted = f"{url.path}?{url.query}" if url.query else url.path
    if page.method != "GET":
        return visit.redirect("/sign-in", "Your session had ended, so nothing was changed.")
    return visit.redirect(
        "/sign-in" if wanted == "/" else f"/sign-in?{urlencode({'next': wanted})}"
    )


async def _read_form(visit: Visit) -> None:
    request, most = visit.request, 3 * visit.app.settings.max_request_bytes
    try:
        visit.form = await request.form(max_files=0, max_part_size=most)
    except HTTPException as error:
        message = f"The form cannot be read: {error.detail} Go back, and send less."
        raise Refusal(Code.INVALID_INPUT, message) from None
    token = visit.field("csrf").encode(errors="replace")
    foreign = request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
    if foreign or not hmac.compare_digest(token, visit.csrf_token.encode()):
        message = (
            "Nothing was changed: the form is out of date, or came from another site. Go back, "
            "reload the page, and try again. The console needs cookies."
        )
        raise Refusal(Code.NOT_PERMITTED, message, "csrf")
