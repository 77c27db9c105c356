"""What every page has in common: signing in, the CSRF check, and the security headers."""

import hmac
import logging
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, TypeVar
from urllib.parse import urlencode

from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.admin.permissions import require_admin
from gateway.errors import Code, Refusal
from gateway.identity.sessions import find_session
from gateway.web.console.visits import POLICY, ConsoleSite, Cookies, Visit

log = logging.getLogger(__name__)

Handler = Callable[[Visit], Awaitable[Response]]
H = TypeVar("H", bound=Handler)
Audience = Literal["anyone", "users", "admins"]

_SMALL_FORM = 64 * 1024
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; form-action 'self'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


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
        visit.session = await visit.app.database.read_async(lambda tx: find_session(tx, secret))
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
