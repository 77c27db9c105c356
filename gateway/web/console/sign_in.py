"""Signing in and out."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.responses import Response

from gateway.hap.errors import Code, Refusal
from gateway.identity.sessions import end_session, start_session
from gateway.identity.sign_in_links import link_holder, spend_link
from gateway.store.transactions import Transaction
from gateway.web.console.routing import Pages
from gateway.web.console.visits import Visit, local_path

pages = Pages()

_SECONDS_TO_SIGN_IN = 15 * 60
_LONGEST_PATH = 2800  # what a cookie holds, once sealed


@contextmanager
def _attempt(visit: Visit) -> Iterator[None]:
    """Only failures are limited, so that nobody behind the same proxy can lock a user out."""
    try:
        yield
    except Refusal:
        client = visit.request.client
        if wait := visit.failed_sign_ins.take(client.host if client else ""):
            message = f"Too many sign-ins have failed from this address. Wait {wait} seconds."
            raise Refusal(Code.RATE_LIMITED, message, retry_after=wait) from None
        raise


def _enter(visit: Visit, secret: str) -> Response:
    visit.cookies.set("session", secret, visit.gate.settings.session_hours * 3600)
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
        holder = await visit.gate.database.look(lambda tx: link_holder(tx, visit.id))
    return await visit.render("sign_in.html", holder=holder)


@pages.post("/sign-in/{id}", "anyone")
async def use_link(visit: Visit) -> Response:
    def work(tx: Transaction) -> str:
        user = spend_link(tx, visit.id)
        if visit.session:
            end_session(tx, visit.session)
        return start_session(tx, user, "link", visit.gate.settings.session_hours)

    with _attempt(visit):
        # A wrong link must not get to take the write lock.
        await visit.gate.database.look(lambda tx: link_holder(tx, visit.id))
        return _enter(visit, await visit.gate.database.run(work))


@pages.post("/sign-out")
async def sign_out(visit: Visit) -> Response:
    session = visit.session
    assert session
    await visit.gate.database.run(lambda tx: end_session(tx, session))
    visit.cookies.drop("session")
    return visit.redirect("/sign-in", "You are signed out.")
