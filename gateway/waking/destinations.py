"""Where a wake-up may be posted. A team's lead types the address, and a wake-up holds a key."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from pydantic import HttpUrl, ValidationError

from gateway.errors import Code, Refusal

LONGEST_URL = 2000
RESERVED = "is a link-local, metadata or reserved address"
UNENCRYPTED = "is outside this machine and its private networks, and so needs https"

_PRIVATE = [
    ip_network(each)
    for each in (
        *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),
        *("::1/128", "fc00::/7"),
    )
]
# The clouds' metadata services that are not link-local, and "this network".
_FORBIDDEN = [
    ip_network(each)
    for each in (
        *("0.0.0.0/8", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.0/24"),
        *("fd00:ec2::/32", "fd20:ce::254/128"),
    )
]
_METADATA_NAMES = ("metadata", "metadata.google.internal", "metadata.goog", "instance-data")
_HOLDING_IPV4 = ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96")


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
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return RESERVED if host.rstrip(".") in _METADATA_NAMES else None
    if isinstance(address, IPv6Address) and any(address in each for each in _HOLDING_IPV4):
        address = IPv4Address(address.packed[-4:])
    is_special = address.is_link_local or address.is_multicast or address.is_reserved
    if (is_special and not address.is_loopback) or any(address in each for each in _FORBIDDEN):
        return RESERVED
    return None if is_encrypted or any(address in each for each in _PRIVATE) else UNENCRYPTED


def origin_of(url: str) -> str:
    """All of an address that people are shown: the rest may hold a token."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
