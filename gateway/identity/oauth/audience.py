"""The one resource that tokens are for: this gateway's /mcp (RFC 8707)."""

from urllib.parse import urlsplit

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def origins(url: str) -> list[str]:
    """`url`, and for a gateway on loopback the other ways in which people type it."""
    parts = urlsplit(url)
    if parts.hostname not in LOOPBACK:
        return [url]
    port = f":{parts.port}" if parts.port else ""
    hosts = (f"[{host}]" if ":" in host else host for host in LOOPBACK)
    return [f"{parts.scheme}://{host}{port}" for host in hosts]


def origin_for(url: str, host: str) -> str:
    """A client refuses metadata that spells the address otherwise than it was given."""
    return next((o for o in origins(url) if o.partition("://")[2] == host.lower()), url)


def is_ours(url: str, resource: str) -> bool:
    return resource.lower().removesuffix("/").removesuffix("/mcp") in origins(url.lower())
