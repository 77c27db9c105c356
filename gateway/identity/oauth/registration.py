"""Storing a client: what one may ask for, and how often they may register (RFC 7591)."""

import math
from collections.abc import Iterable
from ipaddress import IPv6Address, IPv6Network, ip_address
from urllib.parse import urlsplit

from authlib.common.security import is_secure_transport
from mcp.server.auth.provider import RegistrationError
from mcp.shared.auth import OAuthClientInformationFull
from sqlalchemy import insert, select, update

from gateway.errors import Code, Refusal, quote
from gateway.identity.agents import digest_of
from gateway.store.database import Transaction
from gateway.store.tables.identity import oauth_clients

UNCLAIMED_SECONDS = 7 * 86400
MOST_REDIRECT_URIS = 10
LONGEST_REDIRECT_URI = 500
LONGEST_NAME = 100
NETWORKS = 50
"""It takes so many, each at its limit, to keep everyone else from registering."""

_HOUR = 3600
# A browser handles these itself, so none of them leads to an app.
_NO_APP = {
    "about",
    "blob",
    "data",
    "file",
    "ftp",
    "javascript",
    "vbscript",
    "view-source",
    "ws",
    "wss",
}


def network_of(address: str) -> str:
    """Whoever has one IPv6 address has a whole network of them."""
    try:
        parsed = ip_address(address)
    except ValueError:
        return address
    if isinstance(parsed, IPv6Address) and not parsed.ipv4_mapped:
        return str(IPv6Network((int(parsed), 48), strict=False))
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


def require_room(tx: Transaction, per_hour: int, network: str = "") -> None:
    """Anyone may register, so there is a limit for each network, and a far higher one for all."""
    created = oauth_clients.c.created_at
    newest = (
        select(created).where(created > tx.now - _HOUR, created <= tx.now).order_by(created.desc())
    )
    its_own = newest.where(oauth_clients.c.registered_from == tx.vault.digest(network))
    limits = (its_own, per_hour, "from this address"), (newest, NETWORKS * per_hour, "in all")
    for query, most, whose in limits:
        if at := tx.execute(query.offset(most - 1).limit(1)).scalar():
            wait = max(math.ceil(at + _HOUR - tx.now), 1)
            message = (
                f"Too many clients have registered {whose} (HAP_REGISTRATIONS_PER_HOUR). Try again "
                f"in {wait} s."
            )
            raise Refusal(Code.RATE_LIMITED, message, None, wait)


def check_redirect_uris(client: OAuthClientInformationFull) -> None:
    uris = [str(uri) for uri in client.redirect_uris or ()]
    if not 0 < len(uris) <= MOST_REDIRECT_URIS:
        message = f"redirect_uris must list 1 to {MOST_REDIRECT_URIS} addresses."
        raise RegistrationError("invalid_redirect_uri", message)
    check_spellings(uris)


def check_spellings(uris: Iterable[str]) -> None:
    for uri in uris:
        if not _may_receive_codes(uri):
            message = (
                f"redirect_uris: {quote(uri)} cannot be used. Give an https address, an http one "
                "on loopback, or an app's own scheme, with no fragment or user name, in up to "
                f"{LONGEST_REDIRECT_URI} characters."
            )
            raise RegistrationError("invalid_redirect_uri", message)


def _may_receive_codes(uri: str) -> bool:
    try:
        parts = urlsplit(uri)
    except ValueError:
        return False
    is_plain = uri.isascii() and uri.isprintable() and not set(" #\\") & set(uri)
    if len(uri) > LONGEST_REDIRECT_URI or not is_plain or "@" in parts.netloc:
        return False
    return is_secure_transport(uri) if parts.scheme == "http" else parts.scheme not in _NO_APP


def add_client(
    tx: Transaction, client: OAuthClientInformationFull, per_hour: int, network: str = ""
) -> None:
    require_room(tx, per_hour, network)
    uris = [str(uri) for uri in client.redirect_uris or ()]
    store_client(tx, client, uris, tx.vault.digest(network))


def store_client(
    tx: Transaction,
    client: OAuthClientInformationFull,
    redirect_uris: list[str],
    registered_from: str | None = None,
) -> None:
    """One that is known by its document may be stored already. It then keeps its grants."""
    name = "".join(c if c.isprintable() else " " for c in client.client_name or "")
    described = {
        "name": " ".join(name.split())[:LONGEST_NAME] or "A client with no name",
        "redirect_uris": redirect_uris,
    }
    known = update(oauth_clients).where(oauth_clients.c.id == client.client_id)
    if tx.execute(known.values(described)).rowcount:
        return
    row = {
        "id": client.client_id,
        "secret_digest": client.client_secret and digest_of(client.client_secret),
        "created_at": tx.now,
        "expires_at": tx.now + UNCLAIMED_SECONDS,
        "registered_from": registered_from,
    }
    tx.execute(insert(oauth_clients), row | described)
