"""Presenting a refresh token to a connector's token endpoint."""

import httpx2
from authlib.integrations.httpx_client import OAuth2Client, OAuthError

from gateway.upstream.grants import ConnectorGrant

TIMEOUT = httpx2.Timeout(10, connect=5)
_FINAL = (
    *("invalid_grant", "invalid_client", "unauthorized_client", "unsupported_grant_type"),
    *("invalid_request", "invalid_scope", "invalid_target", "invalid_token", "access_denied"),
)
"""OAuth's errors that say no for good. Any other may be a front end's, or a passing one."""


class _Outage(Exception):
    pass


def present_refresh_token(grant: ConnectorGrant, now: float) -> ConnectorGrant | str | None:
    """The renewed grant; or why the grant has ended; or None if the token may be tried again."""
    try:
        with OAuth2Client(
            grant.client_id,
            grant.client_secret,
            token_endpoint_auth_method=grant.auth_method,
            timeout=TIMEOUT,
        ) as client:
            client.register_compliance_hook("refresh_token_response", _unless_outage)
            answer = client.refresh_token(
                grant.token_endpoint, grant.refresh_token, resource=grant.resource
            )
        return grant.renewed(answer, now)
    except OAuthError as error:
        if error.error not in _FINAL:
            return None
        return f"its refresh token was refused ({str(error.error)[:40]!a})"
    except (httpx2.HTTPError, ValueError, TypeError, _Outage):
        # If the server took the token after all, trying again costs a sign-in: so would giving up.
        return None


def _unless_outage(response: httpx2.Response) -> httpx2.Response:
    if response.status_code in (408, 429) or response.is_server_error:
        raise _Outage
    return response
