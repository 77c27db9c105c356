"""Signing the gateway in to a connector: the SDK's OAuth steps, and a loopback redirect."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from aiohttp import web
from authlib.common.security import is_secure_transport
from mcp.client import oauth
from yarl import URL

from gateway.errors import Code, Refusal
from gateway.store.database import Database, Transaction
from gateway.upstream.addresses import one_line
from gateway.upstream.grants import ConnectorGrant, store_grant
from gateway.upstream.refreshes import present_refresh_token

WAIT_SECONDS = 600

Invite = Callable[[str], Awaitable[str]]
"""Sends a person to a URL. May return the address that their browser could not reach afterwards."""


@dataclass(frozen=True)
class Registration:
    """What to use instead of registering anew, for services that want it done by hand."""

    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    scopes: tuple[str, ...] | None = None
    port: int = 0


async def sign_in(
    database: Database, id: str, url: str, registration: Registration, invite: Invite
) -> None:
    """Replaces the connector's grant, but only once there is a new one."""
    steps = oauth.OAuthSteps()
    try:
        with _listening(registration.port) as listener:
            settings = oauth.ServerSettings(
                redirect_uri=f"http://127.0.0.1:{listener.getsockname()[1]}/callback",
                # One listener serves one flow with one issuer, so none can be mixed up.
                allow_fixed_redirect_uri=True,
                scopes=registration.scopes,
            )
            context = oauth.StepContext(
                server_url=url, client_name="hap-gateway", settings=settings
            )
            discovery = await steps.discover(context)
            if registration.client_id:
                known = oauth.RegisteredClient(
                    issuer=discovery.authorization_server.issuer,
                    client_id=registration.client_id,
                    client_secret=registration.client_secret,
                )
                context = replace(context, settings=replace(settings, client=known))
            scopes = await steps.select_scopes(context, discovery)
            client = await steps.get_client(context, discovery, scopes)
            pending = await steps.start_authorization(context, discovery, client, scopes)
            callback = await _callback(listener, pending, invite)
        tokens = await steps.finish_authorization(context, pending, callback)
    except oauth.PreRegistrationRequiredError:
        message = (
            "The service does not let clients register themselves. Register one there with the "
            "redirect URI http://127.0.0.1:PORT/callback, then give --client-id and --port."
        )
        raise Refusal(Code.CONNECTOR_REFUSED, message, "--client-id") from None
    except (oauth.OAuthError, ValueError) as error:
        cause = one_line(str(error)).partition(". ")[0]  # the rest is advice for programmers
        message = f"The sign-in failed, and nothing was changed: {cause}. Mend that and try again."
        raise Refusal(Code.CONNECTOR_REFUSED, message) from None
    grant = ConnectorGrant(
        url=url,
        resource=discovery.resource,
        token_endpoint=discovery.authorization_server.token_endpoint,
        client_id=client.client_id,
        client_secret=client.client_secret,
        auth_method=(tokens.client or client).token_endpoint_auth_method,
    )
    answer = {
        "access_token": tokens.access_token,
        "refresh_token": tokens.refresh_token,
        "expires_in": tokens.expires_at and tokens.expires_at - tokens.issued_at,
    }

    await database.write_async(lambda tx: _keep(tx, id, grant.renewed(answer, tx.now)))


def take_over(
    database: Database,
    id: str,
    url: str,
    client: Registration,
    refresh_token: str,
    token_url: str | None,
) -> None:
    """Carry on another program's connection. Its refresh token is spent here, and so is checked."""
    endpoint = token_url or str(URL(url).with_path("/oauth/token"))
    if not is_secure_transport(endpoint):
        message = "A refresh token goes only to an https:// address. Give one in --token-url."
        raise Refusal(Code.INVALID_INPUT, message, "--token-url")
    if len(refresh_token.split()) != 1:
        message = "The file must hold the refresh token, and nothing else."
        raise Refusal(Code.INVALID_INPUT, message, "--refresh-token-file")
    grant = ConnectorGrant(
        url, url, endpoint, str(client.client_id), client.client_secret, refresh_token=refresh_token
    )
    with database.view() as tx:
        now = tx.now
    renewed = present_refresh_token(grant, now)
    if not isinstance(renewed, ConnectorGrant):
        cause = renewed or "its token endpoint cannot be reached"
        message = f"The sign-in failed: {cause}. Check the token, --client-id and --token-url."
        raise Refusal(Code.CONNECTOR_REFUSED, message)
    with database.write() as tx:
        _keep(tx, id, renewed)


def _keep(tx: Transaction, id: str, grant: ConnectorGrant) -> None:
    store_grant(tx, id, grant)
    tx.record("connector_signed_in", connector=id)


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        message = f"Cannot listen on port {port} for the browser's return. Give another --port."
        raise Refusal(Code.INVALID_INPUT, message, "--port") from None


async def _callback(
    listener: socket.socket, pending: oauth.PendingAuthorization, invite: Invite
) -> str:
    """The address that the service sent the browser back to, heard here or pasted."""
    heard: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def returned(request: web.BaseRequest) -> web.Response:
        if request.query.get("state") != pending.state or heard.done():
            return web.Response(status=404)
        heard.set_result(f"http://127.0.0.1{request.raw_path}")
        return web.Response(text="You can close this tab and return to the terminal.")

    runner = web.ServerRunner(web.Server(returned, access_log=None), shutdown_timeout=1)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    pasted = asyncio.ensure_future(invite(pending.url))
    try:
        done, _ = await asyncio.wait(
            [heard, pasted], timeout=WAIT_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        pasted.cancel()
        await runner.cleanup()
    if not done:
        message = f"Nobody signed in within {WAIT_SECONDS // 60} minutes. Run the command again."
        raise Refusal(Code.CONNECTOR_REFUSED, message)
    return done.pop().result()
