"""Signing in and out."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from starlette.responses import Response

from gateway.errors import Code, Refusal
from gateway.identity.openid import Provider, user_of
from gateway.identity.sessions import end_session, link_holder, spend_link, start_session
from gateway.identity.users import User
from gateway.store.database import Transaction
from gateway.web.console.pages import Pages, Visit, local_path

pages = Pages()

CALLBACK = "/openid/callback"
_SECONDS_TO_SIGN_IN = 15 * 60
_LONGEST_PATH = 2800  # what a cookie holds, once sealed


@contextmanager
def _attempt(visit: Visit) -> Iterator[None]:
    """A good link always works, so that nobody behind the same proxy can lock a user out."""
    try:
        yield
    except Refusal:
        _refuse_if(visit.site.failed_sign_ins.take(_address(visit)))
        raise


def _address(visit: Visit) -> str:
    return visit.request.client.host if visit.request.client else ""


def _refuse_if(wait: int) -> None:
    if wait:
        message = f"Too many sign-ins have failed from this address. Wait {wait} seconds."
        raise Refusal(Code.RATE_LIMITED, message, retry_after=wait)


def _start(tx: Transaction, visit: Visit, user: User, method: str) -> str:
    if visit.session:
        end_session(tx, visit.session)
    return start_session(tx, user, method, visit.app.settings.session_hours)


def _enter(visit: Visit, secret: str) -> Response:
    visit.cookies.set("session", secret, visit.app.settings.session_hours * 3600)
    visit.cookies.drop("visitor")
    return visit.redirect(visit.cookies.take("next") or "/")


@pages.get("/sign-in", "anyone")
async def welcome(visit: Visit) -> Response:
    wanted = local_path(visit.query("next"), "")
    if visit.session:
        return visit.redirect(wanted or "/")
    if 0 < len(wanted) <= _LONGEST_PATH:
        # In a cookie, since the person may come back by a link that knows nothing of it.
        visit.cookies.keep("next", wanted, _SECONDS_TO_SIGN_IN)
    return await visit.render("sign_in.html", holder=None)


@pages.get("/sign-in/{id}", "anyone")
async def offer_link(visit: Visit) -> Response:
    """A link preview gets no further than this."""
    with _attempt(visit):
        holder = await visit.read(lambda tx: link_holder(tx, visit.id))
    return await visit.render("sign_in.html", holder=holder)


@pages.post("/sign-in/{id}", "anyone")
async def use_link(visit: Visit) -> Response:
    def work(tx: Transaction) -> str:
        return _start(tx, visit, spend_link(tx, visit.id), "link")

    with _attempt(visit):
        # A wrong link must not get to take the write lock.
        await visit.read(lambda tx: link_holder(tx, visit.id))
        return _enter(visit, await visit.write(work))


@pages.get("/openid/start", "anyone")
async def to_provider(visit: Visit) -> Response:
    provider = _provider(visit)
    if visit.request.url.netloc != urlsplit(visit.url).netloc and not visit.query("moved"):
        # The provider returns to the public address, and the cookie has to be there too.
        return visit.redirect(f"{visit.url}/openid/start?moved=1")
    with _attempt(visit):
        address, begun = await provider.begin()
    visit.cookies.keep("openid", begun, _SECONDS_TO_SIGN_IN)
    return visit.redirect(address)


@pages.get(CALLBACK, "anyone")
async def from_provider(visit: Visit) -> Response:
    provider = _provider(visit)
    with _attempt(visit):
        account = await provider.finish(visit.request.query_params, visit.cookies.take("openid"))
        secret = await visit.write(lambda tx: _start(tx, visit, user_of(tx, account), "openid"))
    return _enter(visit, secret)


def _provider(visit: Visit) -> Provider:
    if visit.site.openid is None:
        message = "No OpenID provider is set (HAP_OIDC_ISSUER). Ask an admin for a sign-in link."
        raise Refusal(Code.NOT_FOUND, message, "HAP_OIDC_ISSUER")
    _refuse_if(visit.site.failed_sign_ins.wait(_address(visit)))
    return visit.site.openid


@pages.post("/sign-out")
async def sign_out(visit: Visit) -> Response:
    session = visit.session
    assert session
    await visit.write(lambda tx: end_session(tx, session))
    visit.cookies.drop("session")
    return visit.redirect("/sign-in", "You are signed out.")
