"""The device that a person signs in on: what it is called, and where its passkeys work."""

import ipaddress
import re
from contextlib import suppress
from urllib.parse import urlsplit

from gateway.errors import Code, Refusal
from gateway.identity import passkeys
from gateway.identity.passkeys import Challenge, RelyingParty
from gateway.web.console.pages import Visit
from gateway.web.hosts import is_loopback

# The first that fits counts: Edge also calls itself Chrome, and Chrome calls itself Safari.
_BROWSERS = {
    "Edge": "Edg",
    "Opera": "OPR/",
    "Firefox": "Firefox|FxiOS",
    "Chrome": "Chrom|CriOS",
    "Safari": "Safari",
}
_SYSTEMS = {
    "an iPhone": "iPhone", "an iPad": "iPad", "Android": "Android", "Windows": "Windows",
    "a Mac": "Macintosh", "a Chromebook": "CrOS", "Linux": "Linux",
}  # fmt: skip


def device_of(visit: Visit) -> str:
    """In our own words, since a browser may say anything."""
    said = visit.request.headers.get("user-agent", "")[:500]
    browser, system = (
        next((name for name, sign in known.items() if re.search(sign, said)), None)
        for known in (_BROWSERS, _SYSTEMS)
    )
    return f"{browser or 'A browser'} on {system}" if system else browser or "An unknown device"


def relying_party(url: str) -> RelyingParty | None:
    """Browsers make passkeys for a name behind https, and for localhost, but for no IP address."""
    parts = urlsplit(url.lower())
    port = (
        "" if parts.port in (None, {"http": 80, "https": 443}[parts.scheme]) else f":{parts.port}"
    )
    host = "localhost" if is_loopback(url) else parts.hostname or ""
    with suppress(ValueError):
        ipaddress.ip_address(host)
        return None
    is_secure = parts.scheme == "https" or host.rpartition(".")[2] == "localhost"
    return RelyingParty(host, f"{parts.scheme}://{host}{port}") if is_secure else None


def require_relying_party(url: str) -> RelyingParty:
    if party := relying_party(url):
        return party
    message = "Passkeys need a host name behind https. Have the operator set HAP_PUBLIC_URL to one."
    raise Refusal(Code.NOT_FOUND, message, "HAP_PUBLIC_URL")


async def new_challenge(visit: Visit) -> Challenge:
    challenge = await visit.read(passkeys.new_challenge)
    visit.cookies.keep("challenge", challenge, passkeys.CHALLENGE_SECONDS)
    return challenge


def take_challenge(visit: Visit) -> Challenge:
    if kept := visit.cookies.take("challenge"):
        return Challenge(*kept)
    message = "That took too long, or was not started in this browser. Try again."
    raise Refusal(Code.UNAUTHENTICATED, message, "passkey")
