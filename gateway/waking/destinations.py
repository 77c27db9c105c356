"""Where a wake-up may be posted. A team's lead types the address, and a wake-up holds a key."""

from urllib.parse import urlsplit

from pydantic import HttpUrl, ValidationError

from gateway.errors import Code, Refusal
from gateway.upstream.networks import Reach, reach_of

LONGEST_URL = 2000
RESERVED = "is a link-local, metadata or reserved address"
UNENCRYPTED = "is outside this machine and its private networks, and so needs https"


def checked_url(text: str) -> str:
    """The URL as it is used, with a number in any spelling turned into a plain IP address."""
    text = text.strip()
    try:
        url = HttpUrl(text)
    except ValidationError:
        url = None
    is_plain = text.isprintable() and not {" ", "\\"} & set(text) and len(text) <= LONGEST_URL
    if not (url and url.host and is_plain and text.lower().startswith(("http://", "https://"))):
        message = (
            "That is no web address. Give a URL that starts with https:// or http:// and has no "
            f"spaces, in up to {LONGEST_URL} characters, such as http://127.0.0.1:8500/wake."
        )
        raise Refusal(Code.INVALID_INPUT, message, "url")
    if url.port == 0:
        raise Refusal(Code.INVALID_INPUT, "The URL's port is 0. Give the agent's port.", "url")
    if why := host_problem(url.host, is_encrypted=url.scheme == "https"):
        message = f"The URL's host {why}. Give the address at which the agent listens."
        if why == UNENCRYPTED:
            message = f"The URL's host {why}: a wake-up holds a key. Start the URL with https://."
        raise Refusal(Code.INVALID_INPUT, message, "url")
    return str(url).partition("#")[0]


def host_problem(host: str, *, is_encrypted: bool) -> str | None:
    """It completes "The host …". A name passes, and what it resolves to is judged at each try."""
    reach = reach_of(host)
    if reach is Reach.RESERVED:
        return RESERVED
    return None if is_encrypted or reach in (Reach.PRIVATE, Reach.NAME) else UNENCRYPTED


def origin_of(url: str) -> str:
    """All of an address that people are shown: the rest may hold a token."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
