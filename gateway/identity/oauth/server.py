"""Authlib's authorization server, over one transaction.

A whole request runs under the write lock, so a code or a token is spent once on any replica.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from authlib.common.security import is_secure_transport
from authlib.oauth2 import rfc6749, rfc7009, rfc7636, rfc9207
from authlib.oauth2.rfc6749 import InvalidGrantError, InvalidRequestError, OAuth2Error
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload
from authlib.oauth2.rfc6749.util import extract_basic_authorization

from gateway.identity.agents import digest_of
from gateway.identity.oauth import clients, grants
from gateway.identity.oauth.clients import Client
from gateway.identity.oauth.grants import ClientGrant, add_grant, end_grants, grants_where
from gateway.identity.users import User
from gateway.store.database import Transaction
from gateway.store.tables.identity import oauth_grants

# "none" is last because some clients take the first, even when they hold a secret.
AUTH_METHODS = ["client_secret_basic", "client_secret_post", "none"]


class Reply(NamedTuple):
    status: int
    body: Any
    headers: Mapping[str, str]


def require_tls(url: str) -> None:
    if not is_secure_transport(url):
        raise InvalidRequestError(
            "OAuth needs https, except on loopback. Put the gateway behind TLS and set "
            "HAP_PUBLIC_URL to that address, or use a bearer key."
        )


class Request(rfc6749.OAuth2Request[Client, User]):
    def __init__(
        self, url: str, parameters: Iterable[tuple[str, str]], authorization: str = ""
    ) -> None:
        require_tls(url)
        super().__init__("POST", url, headers={"Authorization": authorization})
        values: dict[str, str] = {}
        for name, value in parameters:
            if value and name != "scope" and values.setdefault(name, value) != value:
                raise InvalidRequestError("A parameter has two values. Send each one once.")
        self.payload = BasicOAuth2Payload(values)
        self.agent_id = ""
        """The agent that the user chose on the consent page."""

    @property
    def form(self) -> Mapping[str, str]:
        return self.payload.data

    @property
    def secrets(self) -> list[str]:
        sent = [self.form.get(name) for name in ("code", "refresh_token", "token", "client_secret")]
        return [each for each in (*sent, extract_basic_authorization(self.headers)[1]) if each]

    def require_our_resource(self) -> None:
        """Clients of 2025-03-26 name none, and there is only one."""
        if not clients.is_ours(self.uri, self.form.get("resource", self.uri)):
            said = f"The 'resource' is not this gateway. Tokens are only for {self.uri}/mcp."
            raise OAuth2Error(said, error="invalid_target")


class Server(rfc6749.AuthorizationServer[Client, User, Reply]):
    def __init__(
        self,
        tx: Transaction,
        url: str,
        access_token_seconds: int,
        grace_seconds: int = grants.RACE_SECONDS,
    ) -> None:
        super().__init__()
        self.tx, self.url, self._seconds = tx, url, access_token_seconds
        self.grace_seconds = grace_seconds
        self.register_grant(_CodeFlow, [_Pkce()])
        self.register_grant(_Refresh)
        self.register_grant(_ClientCredentials)
        self.register_endpoint(_Revocation(tx))
        self.register_extension(_Issuer(url))
        self.register_token_generator("default", self._issue)

    def token(self, request: Request) -> Reply:
        request.require_our_resource()
        return self.create_token_response(request)

    def revoke(self, request: Request) -> Reply:
        return self.create_endpoint_response(_Revocation.ENDPOINT_NAME, request)

    def query_client(self, client_id: str) -> Client | None:
        registered = clients.registered_client(self.tx, client_id)
        return registered or clients.headless_client(self.tx, client_id)

    def _issue(self, client: Client, request: Request, **_: Any) -> dict[str, Any]:
        grant: ClientGrant | None = request.authorization_code or request.refresh_token
        agent_id = grant.agent.id if grant else client.id
        access = grants.new_access_token(self.tx, agent_id, grant, self._seconds)
        issued = {"token_type": "Bearer", "access_token": access, "expires_in": self._seconds}
        if grant:
            spent = request.form["refresh_token"] if request.refresh_token else None
            issued["refresh_token"] = grants.next_refresh_token(self.tx, grant, spent)
        return issued

    def save_token(self, token: dict[str, Any], request: Any) -> None:
        """`_issue` has stored the tokens already."""

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Nothing listens."""

    def create_oauth2_request(self, request: Request) -> Request:
        return request

    def handle_response(
        self, status: int | None, body: Any, headers: list[tuple[str, str]]
    ) -> Reply:
        return Reply(status or 200, body, dict(headers))


class _CodeFlow(rfc6749.AuthorizationCodeGrant[Client, User, ClientGrant]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    server: Server
    request: Request

    def validate_requested_scope(self) -> None:
        self.request.require_our_resource()

    def save_authorization_code(self, code: str, request: Any) -> None:
        assert self.redirect_uri
        add_grant(
            self.server.tx,
            request.user,
            request.agent_id,
            request.client,
            code=code,
            code_challenge=request.form["code_challenge"],
            redirect_uri=self.redirect_uri,
        )

    def query_authorization_code(self, code: str, client: Client) -> ClientGrant | None:
        for grant in grants_where(self.server.tx, oauth_grants.c.code_digest == digest_of(code)):
            if grant.check_client(client):
                # OAuth 2.1 lets a client leave the address out here, since PKCE binds the code.
                return (
                    grant
                    if "redirect_uri" in self.request.form
                    else replace(grant, redirect_uri="")
                )
        return None

    def authenticate_user(self, authorization_code: ClientGrant) -> User:
        """This comes after PKCE, so that someone who only saw the code cannot end the grant."""
        if authorization_code.renewed_at is not None:
            end_grants(self.server.tx, oauth_grants.c.id == authorization_code.id, "code_reused")
            raise InvalidGrantError(
                "The 'code' was used before, so its grant ended. Sign in again."
            )
        return authorization_code.user

    def delete_authorization_code(self, authorization_code: ClientGrant) -> None:
        """Renewing the grant has spent it."""


class _Pkce(rfc7636.CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]  # noqa: RUF012

    def is_code_challenge_required(self, request: Any) -> bool:
        return True


class _Refresh(rfc6749.RefreshTokenGrant[Client, User, ClientGrant]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    server: Server

    def authenticate_refresh_token(self, refresh_token: str) -> ClientGrant:
        if grant := grants.grant_of_refresh_token(self.server.tx, refresh_token):
            return grant
        raise InvalidGrantError("The 'refresh_token' is unknown or has ended. Sign in again.")

    def authenticate_user(self, refresh_token: ClientGrant) -> User:
        token = self.request.form["refresh_token"]
        if grants.is_reused(self.server.tx, token, self.server.grace_seconds):
            which = oauth_grants.c.id == refresh_token.id
            end_grants(self.server.tx, which, "refresh_token_reused")
            raise InvalidGrantError(
                "The 'refresh_token' was used before, so its grant ended. Sign in again."
            )
        return refresh_token.user

    def revoke_old_credential(self, refresh_token: ClientGrant) -> None:
        """Its successor has spent it. Old access tokens run out, as calls may be using them."""


class _ClientCredentials(rfc6749.ClientCredentialsGrant[Client, User]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS


class _Revocation(rfc7009.RevocationEndpoint[Client, User, ClientGrant]):
    def __init__(self, tx: Transaction) -> None:
        super().__init__()
        self._tx = tx

    def check_params(self, request: Any, client: Client) -> None:
        super().check_params(request, client)
        if client.agent_id:
            said = "Tokens that were got with a key end with it. Run: hap-gateway agent key NAME"
            raise rfc6749.UnsupportedTokenTypeError(said)

    def query_token(self, token_string: str, token_type_hint: str) -> ClientGrant | None:
        if token_type_hint == "refresh_token":
            return grants.grant_of_refresh_token(self._tx, token_string)
        return grants.grant_of_access_token(self._tx, token_string)

    def revoke_token(self, token: ClientGrant, request: Any) -> None:
        end_grants(self._tx, oauth_grants.c.id == token.id, "signed_out")


class _Issuer(rfc9207.IssuerParameter):
    def __init__(self, url: str) -> None:
        self._url = url

    def get_issuer(self) -> str:
        return self._url
