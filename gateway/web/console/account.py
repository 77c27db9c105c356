"""A user's own page: their devices, their passkeys and their time zone."""

from urllib.parse import urlencode

from starlette.responses import Response

from gateway.admin import accounts
from gateway.errors import Code, Refusal, quote
from gateway.identity import passkeys
from gateway.identity.sessions import end_session, new_link, prolong
from gateway.store.database import Transaction
from gateway.web.console.devices import (
    device_of,
    new_challenge,
    relying_party,
    require_relying_party,
    take_challenge,
)
from gateway.web.console.pages import Pages, Visit
from gateway.web.console.templating import ZONE_COOKIE, zone_named, zone_names
from gateway.web.hosts import is_loopback

pages = Pages()

_YEAR = 365 * 86_400


@pages.get("/account")
async def account(visit: Visit, error: Refusal | None = None) -> Response:
    user = visit.user
    own, keys = await visit.read(
        lambda tx: (accounts.sessions_of(tx, user), passkeys.passkeys_of(tx, user))
    )
    return await visit.render(
        "account.html",
        error=error,
        forms_may_leave=is_loopback(visit.url),
        sessions=own,
        passkeys=keys,
        party=relying_party(visit.url),
        zones=sorted(name for name in zone_names() if "/" in name and name[:4] != "Etc/"),
    )


@pages.post("/account/sessions/{id}/end")
async def end_own_session(visit: Visit) -> Response:
    def work(tx: Transaction) -> None:
        for session in accounts.sessions_of(tx, visit.user):
            if session.id == visit.id:
                end_session(tx, session)

    await visit.write(work)
    return visit.redirect("/account", "That session has ended.")


@pages.post("/account/stay")
async def stay_signed_in(visit: Visit) -> Response:
    session, days = visit.session, visit.app.settings.stay_signed_in_days
    assert session
    if not days:
        message = "The operator has turned that off (HAP_STAY_SIGNED_IN_DAYS). Add a passkey."
        raise Refusal(Code.NOT_PERMITTED, message)
    await visit.write(lambda tx: prolong(tx, session, days))
    visit.cookies.set("session", visit.cookies.get("session"), days * 86_400)
    return visit.redirect("/account", f"You stay signed in on this device for {days} days.")


@pages.post("/account/passkeys/options")
async def passkey_options(visit: Visit) -> Response:
    party, challenge = require_relying_party(visit.url), await new_challenge(visit)
    options = await visit.read(lambda tx: passkeys.options_to_add(tx, visit.user, party, challenge))
    return Response(options, media_type="application/json")


@pages.post("/account/passkeys")
async def add_passkey(visit: Visit) -> Response:
    try:
        given = require_relying_party(visit.url), take_challenge(visit), visit.field("answer")
        await visit.write(lambda tx: passkeys.add_passkey(tx, visit.user, *given, device_of(visit)))
    except Refusal as refusal:
        return await account(visit, refusal)
    return visit.redirect("/account", "The passkey is added. From now on, it signs you in.")


@pages.post("/account/passkeys/move")
async def move_to_localhost(visit: Visit) -> Response:
    """127.0.0.1 can have no passkey, and localhost has other cookies. A link bridges them."""
    origin = require_relying_party(visit.url).origin
    if not is_loopback(visit.url):
        raise Refusal(Code.NOT_FOUND, f"Passkeys work at {origin}. Sign in there, and add it.")
    session, hours = visit.session, visit.app.settings.session_hours
    assert session

    def work(tx: Transaction) -> str:
        end_session(tx, session)  # or signing out over there would leave this one open
        return new_link(tx, visit.user, origin, visit.user)

    stays = session.expires_at - session.created_at > hours * 3600 + 60
    moving = {"passkey": "stay" if stays else "1", "browser": visit.browser_id}
    return visit.redirect(f"{await visit.write(work)}?{urlencode(moving)}")


@pages.post("/account/passkeys/{id}/remove")
async def remove_passkey(visit: Visit) -> Response:
    await visit.write(lambda tx: passkeys.remove_passkeys(tx, visit.user, visit.user, visit.id))
    return visit.redirect("/account", "That passkey no longer signs you in.")


@pages.post("/account/zone")
async def choose_zone(visit: Visit) -> Response:
    """For a browser with no JavaScript, which cannot tell its own."""
    if zone_named(name := visit.field("zone")) is None:
        message = f"{quote(name)} is no time zone. Choose one from the list."
        return await account(visit, Refusal(Code.INVALID_INPUT, message, "zone"))
    response = visit.redirect("/account", f"Days and times are now those of {name}.")
    response.set_cookie(ZONE_COOKIE, name, _YEAR, samesite="lax")
    return response
