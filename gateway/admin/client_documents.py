"""OAuth clients whose id is the https address of a document that describes them.

The document is fetched when a signed-in user opens the consent page, and stored like a
registration. So no stranger can make the gateway fetch anything, and tokens need no fetch.
"""

import asyncio
import socket
from collections.abc import Collection, Iterable
from urllib.parse import unquote, urlsplit

import aiohttp
from mcp.server.auth.provider import RegistrationError
from mcp.shared.auth import OAuthClientInformationFull
from pydantic import HttpUrl, ValidationError
from yarl import URL

from gateway.errors import Code, Refusal, quote
from gateway.identity.oauth import registration
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.upstream.messages import decode
from gateway.upstream.networks import Reach, reach_of
from gateway.upstream.requests import proxy_for

SETTING = "HAP_CLIENT_DOCUMENT_HOSTS"
ANY_PUBLIC_HOST = "public"
LARGEST_DOCUMENT = 16 * 1024
LONGEST_ID = 500
FETCH_SECONDS = 10
_CONNECT_SECONDS = 3


class DocumentRefused(Refusal):
    way_back = None
    """Without its document, no address is known to be the client's."""

    def __init__(self, client_id: str, problem: str, way_out: str = "Tell its maker.") -> None:
        message = f"The client's description at {quote(client_id, 200)} {problem}. {way_out}"
        super().__init__(Code.INVALID_INPUT, message, "client_id")


def document_hosts(settings: Settings) -> set[str]:
    """Host names, and perhaps the word for any public host. Empty if documents are turned off."""
    return set(settings.client_document_hosts.lower().replace(",", " ").split()) - {"none"}


def allowed_document(settings: Settings, query: Iterable[tuple[str, str]]) -> str | None:
    """The id of a consent request's client, if that is a document's address. Its host is checked.

    Empty values are passed over, as the OAuth server does. That server refuses two different ids.
    """
    client_id = next((value for name, value in query if name == "client_id" and value), "")
    if "://" not in client_id:
        return None
    host, hosts = checked_id(client_id).raw_host or "", document_hosts(settings)
    if host not in hosts and ANY_PUBLIC_HOST not in hosts:
        raise DocumentRefused(client_id, "is on a host that is not allowed", _add_host(host))
    return client_id


def _add_host(host: str) -> str:
    return f"If it is to be trusted, ask the operator to add {host} to {SETTING}."


async def learn_client(database: Database, settings: Settings, client_id: str) -> None:
    """Fetches and stores the document of an id that `allowed_document` gave."""
    document = await _fetch(client_id, checked_id(client_id), document_hosts(settings))
    client, redirect_uris = client_in(client_id, document)
    await database.write_async(lambda tx: registration.store_client(tx, client, redirect_uris))


def checked_id(client_id: str) -> URL:
    """The address, with a number in any spelling turned into a plain IP address."""
    try:
        url, parts = URL(str(HttpUrl(client_id)), encoded=True), urlsplit(client_id)
    except ValueError:
        raise DocumentRefused(client_id, "is at no web address") from None
    is_plain = client_id.isascii() and client_id.isprintable() and not set(" #\\") & set(client_id)
    has_path = parts.path.strip("/") and not {".", ".."} & set(unquote(parts.path).split("/"))
    is_https = client_id.startswith("https://") and "@" not in parts.netloc
    if not (is_plain and has_path and is_https and len(client_id) <= LONGEST_ID):
        problem = (
            "needs an https address with a path, and with no user name, fragment or dots for a "
            f"folder, in up to {LONGEST_ID} characters"
        )
        raise DocumentRefused(client_id, problem)
    return url


def may_fetch_from(host: str, addresses: Collection[str], hosts: Collection[str]) -> bool:
    """Only a host that the operator has named may have a private address."""
    is_named = host in hosts and host != ANY_PUBLIC_HOST
    allowed = {Reach.PUBLIC, Reach.PRIVATE} if is_named else {Reach.PUBLIC}
    return all(reach_of(address) in allowed for address in addresses)


async def _fetch(client_id: str, url: URL, hosts: Collection[str]) -> bytes:
    host = url.raw_host or ""
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(
                host, url.port, type=socket.SOCK_STREAM
            )
            addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
            if not may_fetch_from(host, addresses, hosts):
                problem = "is at an address that is not public"
                raise DocumentRefused(client_id, problem, _add_host(host))
            for address in addresses[:-1]:
                try:
                    return await _get(client_id, url, address)
                except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                    continue
            return await _get(client_id, url, addresses[-1])
    except aiohttp.ClientConnectorCertificateError:
        raise DocumentRefused(client_id, "has a certificate that is not valid for it") from None
    except (aiohttp.ClientError, OSError, ValueError):
        way_out = (
            "Load this page again. If the gateway cannot reach the internet, ask the operator to "
            f"set {SETTING} to none. Clients then register themselves."
        )
        raise DocumentRefused(client_id, "cannot be fetched", way_out) from None


async def _get(client_id: str, url: URL, address: str) -> bytes:
    """From the address that was checked, also through a proxy: a name may resolve anew."""
    headers = {
        "Host": url.host_port_subcomponent or "",
        "Accept": "application/json",
        "Accept-Encoding": "identity",
        "User-Agent": "hap-gateway",
    }
    timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
    async with (
        aiohttp.ClientSession(timeout=timeout, auto_decompress=False) as session,
        session.get(
            url.with_host(address),
            headers=headers,
            server_hostname=url.raw_host,
            allow_redirects=False,
            proxy=proxy_for(url),
        ) as answer,
    ):
        if answer.status != 200:
            raise DocumentRefused(client_id, f"answers with status {answer.status}, and not 200")
        try:
            await answer.content.readexactly(LARGEST_DOCUMENT + 1)
        except asyncio.IncompleteReadError as whole:
            return whole.partial
    raise DocumentRefused(client_id, f"is larger than {LARGEST_DOCUMENT:,} bytes")


def client_in(client_id: str, data: bytes) -> tuple[OAuthClientInformationFull, list[str]]:
    """With its redirect URIs as they are written: such a client is never told another spelling."""
    if (document := decode(data)) is None:
        raise DocumentRefused(client_id, "is no JSON object")
    if document.get("client_id") != client_id:
        raise DocumentRefused(client_id, "does not have that very address as its client_id")
    offered = document.get("token_endpoint_auth_methods_supported")
    methods = [document.get("token_endpoint_auth_method") or "none"]
    methods += offered if isinstance(offered, list) else []
    if "none" not in methods or "client_secret" in document:
        problem = "has a secret, or lacks the token_endpoint_auth_method none"
        raise DocumentRefused(client_id, problem)
    try:
        client = OAuthClientInformationFull.model_validate(
            {key: document.get(key) for key in ("client_id", "client_name", "redirect_uris")}
        )
        registration.check_redirect_uris(client)
        registration.check_spellings(document["redirect_uris"])
    except ValidationError:
        raise DocumentRefused(client_id, "has a wrong client_name or redirect_uris") from None
    except RegistrationError as error:
        raise DocumentRefused(client_id, "is wrong", str(error.error_description)) from None
    return client, document["redirect_uris"]
