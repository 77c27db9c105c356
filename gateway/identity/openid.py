"""Signing users in through the company's OpenID Connect provider. Authlib speaks the protocol."""

import hmac
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.common.security import is_secure_transport
from sqlalchemy import insert, select

from gateway.errors import Code, Refusal, quote
from gateway.identity.users import User, all_users, current_users
from gateway.settings import Settings
from gateway.store.database import Transaction
from gateway.store.tables.identity import openid_accounts as accounts

log = logging.getLogger(__name__)


class Account(NamedTuple):
    """Whom the provider vouched for."""

    issuer: str
    subject: str
    email: str | None
    verified: bool


class Provider:
    def __init__(self, settings: Settings, redirect_uri: str) -> None:
        from authlib.integrations.starlette_client import OAuth  # it takes 2 MB

        self._settings, self._redirect_uri = settings, redirect_uri
        self._issuer = (settings.oidc_issuer or "").rstrip("/")
        secret = settings.oidc_client_secret
        self._client = OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=secret.get_secret_value() if secret else None,
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            client_kwargs={"scope": "openid email", "code_challenge_method": "S256", "timeout": 10},
        )

    async def begin(self) -> tuple[str, dict[str, str]]:
        """Where to send the browser, and what it has to bring back to `finish`."""
        if not (self._settings.oidc_client_id and is_secure_transport(self._issuer + "/")):
            message = "Set HAP_OIDC_ISSUER to the provider's https address, and HAP_OIDC_CLIENT_ID."
            raise Refusal(Code.GATEWAY_UNAVAILABLE, message, "HAP_OIDC_ISSUER")
        with _talking():
            await self._require_issuer()
            begun = await self._client.create_authorization_url(self._redirect_uri)
        return begun["url"], {key: begun[key] for key in ("state", "nonce", "code_verifier")}

    async def finish(self, answer: Mapping[str, str], begun: Mapping[str, str] | None) -> Account:
        state = answer.get("state", "").encode()
        if begun is None or not hmac.compare_digest(state, begun["state"].encode()):
            raise _refused("This sign-in was not started in this browser, or took too long.")
        if "code" not in answer:
            raise _refused(f"The provider did not sign you in ({quote(answer.get('error'))}).")
        with _talking():
            metadata = await self._require_issuer()
            token = await self._client.fetch_access_token(
                self._redirect_uri, code=answer["code"], code_verifier=begun["code_verifier"]
            )
            signed = await self._client.parse_id_token(token, nonce=begun["nonce"])
            if signed is None:
                raise _refused("The provider sent no ID token.")
            told, token["userinfo"] = signed, signed
            if "email" not in signed and "userinfo_endpoint" in metadata:
                told = await self._client.userinfo(token=token)
        email, verified = told.get("email"), told.get("email_verified")
        trusted = verified is None and self._settings.oidc_trust_email
        return Account(
            signed["iss"],
            str(signed["sub"]),
            # In lower case the Kelvin sign is a k, which would be someone else's address.
            email.strip().lower() if isinstance(email, str) and "\u212a" not in email else None,
            trusted or verified is True or verified == "true",
        )

    async def _require_issuer(self) -> dict[str, Any]:
        metadata: dict[str, Any] = await self._client.load_server_metadata()
        if str(metadata.get("issuer")).rstrip("/") != self._issuer:
            message = (
                f"The provider calls itself {quote(metadata.get('issuer'), 200)}. Set "
                "HAP_OIDC_ISSUER to the issuer of your own organisation."
            )
            raise Refusal(Code.GATEWAY_UNAVAILABLE, message, "HAP_OIDC_ISSUER")
        return metadata


def user_of(tx: Transaction, account: Account) -> User:
    """The address finds a user only the first time, since it may later pass to another person."""
    rows = tx.execute(select(accounts).where(accounts.c.issuer == account.issuer)).all()
    subject = tx.vault.digest("openid", account.subject)
    for row in rows:
        if row.subject == subject and not all_users(tx)[row.user_id].removed:
            return all_users(tx)[row.user_id]
    if not account.email:
        raise _refused("The provider gave no email address. Have it release the scope `email`.")
    if not account.verified:
        raise _refused(
            f"The provider does not say that {quote(account.email)} is verified. If it never "
            "does, and people cannot choose their own address there, set HAP_OIDC_TRUST_EMAIL."
        )
    user = next((user for user in current_users(tx) if user.email == account.email), None)
    if user is None:
        raise _refused(f"No user has the address {quote(account.email)}. Ask an admin to add you.")
    if any(row.user_id == user.id for row in rows):
        raise _refused(
            f"{quote(account.email)} first signed in with another account at the provider. Ask an "
            "admin to remove the user and add them again."
        )
    tx.execute(insert(accounts), {"user_id": user.id, "issuer": account.issuer, "subject": subject})
    return user


def _refused(message: str) -> Refusal:
    return Refusal(Code.UNAUTHENTICATED, message)


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        log.warning("OpenID sign-in failed: %s", quote(error.error))
        raise _refused(
            f"The sign-in failed ({quote(error.error)}). Try again; if it stays so, have the "
            "operator check HAP_OIDC_CLIENT_ID and HAP_OIDC_CLIENT_SECRET."
        ) from None
    except (httpx2.HTTPError, ValueError, RuntimeError) as error:
        log.warning("The OpenID provider is unusable: %s", type(error).__name__)
        message = (
            "The OpenID provider cannot be reached, or its answer cannot be read. Try again, have "
            "the operator check HAP_OIDC_ISSUER, or ask an admin for a sign-in link."
        )
        raise Refusal(Code.GATEWAY_UNAVAILABLE, message, "HAP_OIDC_ISSUER") from None
