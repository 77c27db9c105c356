"""Signing in and out."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from starlette.responses import Response

from gateway.errors import Code, Refusal
from gateway.identity import passkeys
from gateway.identity.openid import Provider, user_of
from gateway.identity.sessions import (
    end_session,
    find_session,
    link_holder,
    spend_link,
    start_session,
)
from gateway.identity.users import User
from gateway.store.database import Transaction
from gateway.web.console.devices import (
    device_of,
    new_challenge,
    relying_party,
    require_relying_party,
    take_challenge,
)
from gateway.web.console.pages import Browser, Pages, Visit, local_path
from gateway.web.hosts import is_loopback

pages = Pages()

CALLBACK = "/openid/callback"
_SECONDS_TO_PRESS, _SECONDS_TO_SIGN_IN = 120, 15 * 60
_SECONDS_TO_COME_BACK = 86_400
"""An admin may take a while to make a link."""
_SECONDS_OF_A_BROWSER = 366 * 86_400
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


def _hours(visit: Visit, stays: bool) -> float:
    settings = visit.app.settings
    return max(settings.session_hours, 24 * settings.stay_signed_in_days * stays)


def _start(
    tx: Transaction, visit: Visit, user: User, method: str, stays: bool, secret: str | None = None
) -> str:
    if visit.session:
        end_session(tx, visit.session)
    return start_session(tx, user, method, _hours(visit, stays), device_of(visit), secret)


def _enter(visit: Visit, user: User, secret: str, stays: bool) -> Response:
    visit.cookies.set("session", secret, _hours(visit, stays) * 3600)
    known = visit.browser
    if known is None or known.user_id != user.id:
        known = Browser(user.id, secrets.token_urlsafe(16), ())
    tokens = [*known.tokens[-2:], visit.token_of("session")]
    known = known._replace(id=visit.cookies.take("moved") or known.id, tokens=tokens)
    visit.cookies.keep("browser", known, _SECONDS_OF_A_BROWSER)
    visit.cookies.drop("refused")
    return visit.redirect(visit.cookies.take("next") or "/")


def _note_a_move(visit: Visit) -> None:
    """From 127.0.0.1 to localhost. It is the same browser, and has to find what it typed there."""
    if is_loopback(visit.url) and visit.query("browser"):
        visit.cookies.keep("moved", visit.query("browser")[:64], _SECONDS_TO_SIGN_IN)


@pages.get("/sign-in", "anyone")
async def welcome(visit: Visit) -> Response:
    _note_a_move(visit)
    wanted = local_path(visit.query("next"), "")
    if visit.session:
        return visit.redirect(wanted or "/")
    if 0 < len(wanted) <= _LONGEST_PATH:
        # In a cookie, since the person may come back by a link that knows nothing of it.
        visit.cookies.keep("next", wanted, _SECONDS_TO_COME_BACK)
    return await visit.render("sign_in.html", holder=None, party=relying_party(visit.url))


@pages.get("/sign-in/{id}", "anyone")
async def offer_link(visit: Visit) -> Response:
    """A link preview gets no further than this."""
    with _attempt(visit):
        holder = await visit.read(lambda tx: link_holder(tx, visit.id))
    is_moving = bool(visit.query("passkey")) and is_loopback(visit.url)
    if is_moving:  # See `account.move_to_localhost`.
        _note_a_move(visit)
        visit.cookies.keep("next", "/account?passkey=1", _SECONDS_TO_SIGN_IN)
    return await visit.render("sign_in.html", holder=holder, is_moving=is_moving)


@pages.post("/sign-in/{id}", "anyone")
async def use_link(visit: Visit) -> Response:
    """The same browser with the same link gets the same session, so a second press does no harm."""
    secret = visit.app.database.vault.digest("session of a link", visit.id, visit.field("csrf"))
    stays = bool(visit.field("stay"))

    def just_begun(tx: Transaction) -> User | None:
        session = find_session(tx, secret)
        return session.user if session and session.created_at > tx.now - _SECONDS_TO_PRESS else None

    def work(tx: Transaction) -> User:
        if (user := just_begun(tx)) is None:
            _start(tx, visit, user := spend_link(tx, visit.id), "link", stays, secret)
        return user

    with _attempt(visit):
        # A wrong link must not get to take the write lock.
        await visit.read(lambda tx: just_begun(tx) or link_holder(tx, visit.id))
        return _enter(visit, await visit.write(work), secret, stays)


@pages.post("/passkeys/options", "anyone")
async def passkey_options(visit: Visit) -> Response:
    party = require_relying_party(visit.url)
    challenge = await new_challenge(visit)
    return Response(passkeys.options_to_sign_in(party, challenge), media_type="application/json")


@pages.post("/passkeys/sign-in", "anyone")
async def use_passkey(visit: Visit) -> Response:
    party, stays = require_relying_party(visit.url), bool(visit.field("stay"))
    with _attempt(visit):
        challenge, answer = take_challenge(visit), visit.field("answer")
        proof = await visit.read(lambda tx: passkeys.check_answer(tx, party, challenge, answer))
        secret = await visit.write(
            lambda tx: _start(tx, visit, passkeys.spend(tx, proof, challenge), "passkey", stays)
        )
    return _enter(visit, proof.user, secret, stays)


@pages.get("/openid/start", "anyone")
async def to_provider(visit: Visit) -> Response:
    provider = _provider(visit)
    if visit.request.url.netloc != urlsplit(visit.url).netloc and not visit.query("moved"):
        # The provider returns to the public address, and the cookie has to be there too.
        return visit.redirect(f"{visit.url}/openid/start?moved=1&{visit.request.url.query}")
    with _attempt(visit):
        # After a refusal, the provider would at once send back the same account.
        address, begun = await provider.begin(choose_account=bool(visit.cookies.get("refused")))
    visit.cookies.keep("openid", begun | {"stay": visit.query("stay")[:2]}, _SECONDS_TO_SIGN_IN)
    return visit.redirect(address)


@pages.get(CALLBACK, "anyone")
async def from_provider(visit: Visit) -> Response:
    provider = _provider(visit)
    begun = visit.cookies.take("openid")
    stays = bool(begun and begun.get("stay"))

    def work(tx: Transaction) -> tuple[User, str]:
        user = user_of(tx, account)
        return user, _start(tx, visit, user, "openid", stays)

    visit.cookies.set("refused", "yes", _SECONDS_TO_COME_BACK)  # until `_enter` drops it
    with _attempt(visit):
        account = await provider.finish(visit.request.query_params, begun)
        user, secret = await visit.write(work)
    return _enter(visit, user, secret, stays)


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
    for name in ("session", "browser"):
        visit.cookies.drop(name)
    return visit.redirect("/sign-in", "You are signed out.")
