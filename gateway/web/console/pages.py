"""What every page has in common: the visit, signing in, the CSRF check, and typed forms."""

import asyncio
import hmac
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit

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
from gateway.store import disk, typed_forms
from gateway.store.database import Transaction
from gateway.web.console.cookies import Cookies
from gateway.web.console.frame import page_frame
from gateway.web.console.templating import READERS_ZONE, TEMPLATES, ZONE_COOKIE, zone_named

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


@dataclass(frozen=True)
class ConsoleSite:
    """What all visits share."""

    app: App
    url: str
    """The gateway's, with no slash at its end."""
    failed_sign_ins: RateLimit
    openid: Provider | None


class Notice(NamedTuple):
    """What the next page says of an act, once."""

    text: str
    tone: str = "good"
    detail: str = ""


class Browser(NamedTuple):
    """Who last signed in here. Its cookie outlasts the session, and opens no page."""

    user_id: str
    id: str
    tokens: Sequence[str]
    """The CSRF tokens of their latest sessions in this browser."""


class Keeping(NamedTuple):
    """Where a form is shown again, if the sign-in ends before it is sent."""

    path: str
    name: str = ""
    """Under which what was typed is kept. A form with nothing to type has none."""
    call_id: str | None = None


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
        return self.token_of("session" if self.session else "visitor")

    def token_of(self, cookie: str) -> str:
        return self.app.database.vault.digest("csrf", self.cookies.get(cookie))

    @property
    def browser(self) -> Browser | None:
        kept = self.cookies.peek("browser")
        return Browser(*kept) if kept else None

    @property
    def browser_id(self) -> str:
        return browser.id if (browser := self.browser) else ""

    @property
    def zone(self) -> tzinfo:
        """The reader's. The script sets the cookie, and so does the account page."""
        return zone_named(self.request.cookies.get(ZONE_COOKIE, "")) or UTC

    def came_from(self, path: str | None = None) -> str:
        """The page of ours that led here, with its query, if it has that path. Otherwise empty."""
        with suppress(ValueError):
            url = urlsplit(self.request.headers.get("referer", ""))
            if path in (None, url.path):  # Browsers send it only within this site.
                return local_path(f"{url.path}?{url.query}" if url.query else url.path, "")
        return ""

    async def keep_typed(self, what: Keeping, fields: FormData | None = None) -> None:
        """For this user in this browser. By default, the form that was posted."""
        given = (self.form if fields is None else fields).multi_items()
        pairs = [(name, str(value)) for name, value in given if name != "csrf"]
        key = self._typed_key(what)
        await self.write(lambda tx: typed_forms.keep(tx, *key, pairs, what.call_id))

    async def typed(self, what: Keeping) -> FormData | None:
        key = self._typed_key(what)
        pairs = await self.read(lambda tx: typed_forms.find(tx, *key))
        return None if pairs is None else FormData([*pairs])

    async def forget_typed(self, what: Keeping) -> None:
        key = self._typed_key(what)
        if await self.typed(what) is not None:
            await self.write(lambda tx: typed_forms.forget(tx, *key))

    def _typed_key(self, what: Keeping) -> tuple[str, str]:
        browser = self.browser or Browser("", "", ())
        name = self.app.database.vault.digest("typed", self.browser_id, what.name)
        return self.user.id if self.session else browser.user_id, name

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
        # The script's look at a page must not use up what another tab is about to show.
        kept = None if "x-refresh" in self.request.headers else self.cookies.take("told")
        context["notice"] = kept and Notice(*kept)
        READERS_ZONE.set(self.zone)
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

    def redirect(
        self, path: str, notice: str = "", tone: str = "good", detail: str = ""
    ) -> Response:
        """The next page shows the notice, once."""
        if notice:
            self.cookies.keep("told", Notice(notice[:400], tone, detail[:100]), 60)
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
    keeps: Callable[[Visit], Keeping] | None = None


class Pages(list[Page]):
    """A module's pages. A handler may raise a Refusal, which is shown as a page of its own."""

    def get(self, path: str, audience: Audience = "users") -> Callable[[H], H]:
        return self._adding("GET", path, audience)

    def post(
        self,
        path: str,
        audience: Audience = "users",
        keeps: Callable[[Visit], Keeping] | None = None,
    ) -> Callable[[H], H]:
        return self._adding("POST", path, audience, keeps)

    def _adding(
        self,
        method: str,
        path: str,
        audience: Audience,
        keeps: Callable[[Visit], Keeping] | None = None,
    ) -> Callable[[H], H]:
        def add(handler: H) -> H:
            self.append(Page(method, path, audience, handler, keeps))
            return handler

        return add


def route(page: Page, site: ConsoleSite) -> Route:
    # Percent-encoding can triple a mail that is edited.
    most = _SMALL_FORM if page.audience == "anyone" else 3 * site.app.settings.max_request_bytes
    return Route(page.path, endpoint_of(page, site), methods=[page.method], max_body_size=most)


def endpoint_of(page: Page, site: ConsoleSite) -> Callable[[Request], Awaitable[Response]]:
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

    return endpoint


async def _answer(page: Page, visit: Visit) -> Response:
    if secret := visit.cookies.get("session"):
        visit.session = await visit.read(lambda tx: find_session(tx, secret))
    try:
        if visit.session is None and page.audience != "anyone":
            return await _to_sign_in(page, visit)
        if page.audience == "admins":
            require_admin(visit.user)
        if page.method == "POST":
            await _read_form(visit)
            # A second press of a sign-in button may come with the session that the first began.
            is_early = page.audience == "anyone" and visit.cookies.get("visitor")
            if not _has_token(
                visit, [visit.csrf_token, *[visit.token_of("visitor")] * bool(is_early)]
            ):
                return await _out_of_date(page, visit)
        return await page.handler(visit)
    except Refusal as refusal:
        return await visit.render("refusal.html", error=refusal)


async def _to_sign_in(page: Page, visit: Visit) -> Response:
    url, notice = visit.request.url, ""
    wanted = f"{url.path}?{url.query}" if url.query else url.path
    if page.method != "GET":
        wanted, notice = visit.came_from() or "/", "Your session had ended, so nothing was changed."
        if page.keeps and visit.browser:
            await _read_form(visit)
            wanted = (what := page.keeps(visit)).path
            if await _keep_for_its_user(visit, what):
                notice += " What you typed is kept: sign in again in this browser."
    path = "/sign-in" if wanted == "/" else f"/sign-in?{urlencode({'next': wanted})}"
    return visit.redirect(path, notice, "warn")


async def _out_of_date(page: Page, visit: Visit) -> Response:
    if page.keeps and await _keep_for_its_user(visit, what := page.keeps(visit)):
        notice = "You have signed in again since, so nothing was changed. Here is what you typed."
        return visit.redirect(what.path, notice, "warn")
    message = (
        "Nothing was changed: the form is out of date, or came from another site. Go back, "
        "reload the page, and try again. The console needs cookies."
    )
    raise Refusal(Code.NOT_PERMITTED, message, "csrf")


async def _keep_for_its_user(visit: Visit, what: Keeping) -> bool:
    """Only a form of an earlier session in this browser. It is shown, and never acted on."""
    browser = visit.browser
    if not (what.name and browser and _has_token(visit, browser.tokens)):
        return False
    if visit.session and visit.user.id != browser.user_id:
        return False
    await visit.keep_typed(what)
    return True


async def _read_form(visit: Visit) -> None:
    request, most = visit.request, 3 * visit.app.settings.max_request_bytes
    try:
        visit.form = await request.form(max_files=0, max_part_size=most)
    except HTTPException as error:
        message = f"The form cannot be read: {error.detail} Go back, and send less."
        raise Refusal(Code.INVALID_INPUT, message) from None


def _has_token(visit: Visit, tokens: Sequence[str]) -> bool:
    """Whether the form comes from this site, with one of them."""
    given = visit.field("csrf").encode(errors="replace")
    is_ours = visit.request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    return is_ours and any(hmac.compare_digest(given, token.encode()) for token in tokens)
