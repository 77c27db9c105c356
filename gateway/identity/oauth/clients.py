"""OAuth clients, registered or headless, and the one resource that their tokens are for: /mcp."""

import hmac
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from authlib.oauth2.rfc6749 import ClientMixin
from sqlalchemy import select

from gateway.identity.agents import digest_of
from gateway.identity.users import handle
from gateway.store.database import Transaction
from gateway.store.tables.identity import agents, credentials, oauth_clients

LOOPBACK = ("127.0.0.1", "localhost", "::1")
CODE_FLOW = ("authorization_code", "refresh_token")
_PORT = re.compile(r":\d{1,5}(?=[/?]|$)")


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


@dataclass(frozen=True)
class Client(ClientMixin):
    id: str
    name: str
    secret_digest: str | None
    redirect_uris: tuple[str, ...] = ()
    agent_id: str | None = None
    """For a headless agent, whose name is its client id and whose key is its secret."""

    def get_client_id(self) -> str:
        return self.id

    def get_default_redirect_uri(self) -> str | None:
        """A document can change between the consent page and the yes, so it has no default."""
        has_one = len(self.redirect_uris) == 1 and not described_by(self.id)
        return self.redirect_uris[0] if has_one else None

    def get_allowed_scope(self, scope: str | None) -> str:
        """Mandates say what an agent may do, so there are no OAuth scopes."""
        return ""

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return _comparable(redirect_uri) in map(_comparable, self.redirect_uris)

    def check_client_secret(self, client_secret: str) -> bool:
        return hmac.compare_digest(self.secret_digest or "", digest_of(client_secret))

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return (method == "none") == (self.secret_digest is None)

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type == "client_credentials" if self.agent_id else grant_type in CODE_FLOW


def described_by(client_id: str) -> str | None:
    """The host of the client's metadata document. None for a client that registered itself."""
    return urlsplit(client_id).netloc if client_id.startswith("https://") else None


def _comparable(uri: str) -> str:
    """RFC 8252, 7.3: an app on the user's own machine listens on whichever port is free."""
    for host in LOOPBACK:
        start = f"http://[{host}]" if ":" in host else f"http://{host}"
        if uri.startswith(start) and (port := _PORT.match(uri, len(start))):
            return start + uri[port.end() :]
    return uri


def registered_client(tx: Transaction, client_id: str) -> Client | None:
    if not client_id.isprintable():
        return None
    row = tx.execute(select(oauth_clients).where(oauth_clients.c.id == client_id)).first()
    return Client(row.id, row.name, row.secret_digest, tuple(row.redirect_uris)) if row else None


def headless_client(tx: Transaction, name: str) -> Client | None:
    row = tx.execute(
        select(agents.c.id, agents.c.name, credentials.c.digest)
        .join(credentials)
        .where(agents.c.handle == handle(name), credentials.c.grant_id.is_(None))
    ).first()
    return Client(row.id, row.name, row.digest, agent_id=row.id) if row else None
