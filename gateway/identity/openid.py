"""Signing users in through the company's OpenID Connect provider. Authlib speaks the protocol."""

import hmac
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.common.security import is_secure_transport
from sqlalchemy import delete, insert, select

from gateway.errors import Code, Refusal, quote
from gateway.identity.users import User, all_users, current_users
from gateway.settings import Settings
from gateway.store.database import Transaction
from gateway.store.tables.identity import openid_accounts as accounts

log = logging.getLogger(__name__)
GOOGLE, _ENTRA = "https://accounts.google.com", "https://login.microsoftonline.com/"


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

    async def begin(self, *, choose_account: bool = False) -> tuple[str, dict[str, str]]:
        """Where to send the browser, and what it has to bring back to `finish`."""
        if not (self._settings.oidc_client_id and is_secure_transport(self._issuer + "/")):
            message = "Set HAP_OIDC_ISSUER to the provider's https address, and HAP_OIDC_CLIENT_ID."
            raise Refusal(Code.GATEWAY_UNAVAILABLE, message, "HAP_OIDC_ISSUER")
        with _talking():
            metadata = await self._require_issuer()
            # Google and Entra have a chooser, unlisted. Any provider can ask to sign in again.
            has_chooser = self._issuer.startswith((GOOGLE, _ENTRA)) or "select_account" in (
                metadata.get("prompt_values_supported") or ()
            )
            asked = (
                {"prompt": "select_account" if has_chooser else "login"} if choose_account else {}
            )
            begun = await self._client.create_authorization_url(self._redirect_uri, **asked)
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
        return account_of(signed, told, self._settings)

    async def _require_issuer(self) -> dict[str, Any]:
        metadata: dict[str, Any] = await self._client.load_server_metadata()
        if str(metadata.get("issuer")).rstrip("/") != self._issuer:
            message = (
                f"The provider calls itself {quote(metadata.get('issuer'), 200)}. Set "
                "HAP_OIDC_ISSUER to the issuer of your own organisation."
            )
            raise Refusal(Code.GATEWAY_UNAVAILABLE, message, "HAP_OIDC_ISSUER")
        return metadata


def account_of(signed: Mapping[str, Any], told: Mapping[str, Any], settings: Settings) -> Account:
    """`signed` are the ID token's claims, and `told` those that hold the address."""
    given = told.get("email")
    # In lower case the Kelvin sign is a k, which would be someone else's address.
    email = given.strip().lower() if isinstance(given, str) and "\u212a" not in given else None
    # Entra sends no email_verified. Its xms_edov says that the address's domain is the tenant's.
    said = told.get("email_verified", told.get("xms_edov"))
    is_verified = settings.oidc_trust_email if said is None else str(said).lower() in ("true", "1")
    _require_the_company(signed, email or "", settings.oidc_hosted_domains)
    return Account(signed["iss"], str(signed["sub"]), email, is_verified)


def _require_the_company(signed: Mapping[str, Any], email: str, listed: str) -> None:
    """Anyone can open a private Google account under a company's address, and keep it after they
    have left. Only `hd` says that the company manages an account."""
    hosted, domain = str(signed.get("hd") or "").lower(), email.rpartition("@")[2]
    if wanted := re.findall(r"[^\s,;@]+", listed.lower()):
        is_managed = hosted in wanted
    elif hosted:
        is_managed = hosted == domain
    else:
        is_googles = GOOGLE.endswith(str(signed["iss"]).rstrip("/"))  # with or without https://
        is_managed = not is_googles or domain in ("gmail.com", "googlemail.com")
    if not is_managed:
        whose = f"belongs to {quote(hosted)}" if hosted else "is a private one"
        raise _refused(
            f"That account {whose}. Choose your company's account. If it is the company's, have "
            "the operator check HAP_OIDC_HOSTED_DOMAINS."
        )


def forget_account(tx: Transaction, user: User) -> None:
    """The user's address then finds their account afresh."""
    tx.execute(delete(accounts).where(accounts.c.user_id == user.id))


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
            f"The provider does not say that {quote(account.email)} is verified. With Entra, "
            "add the claim xms_edov. If another provider never says so, and people cannot choose "
            "their own address there, set HAP_OIDC_TRUST_EMAIL."
        )
    user = next((user for user in current_users(tx) if user.email == account.email), None)
    if user is None:
        raise _refused(f"No user has the address {quote(account.email)}. Ask an admin to add you.")
    if any(row.user_id == user.id for row in rows):
        raise _refused(
            f"{quote(account.email)} first signed in with another account at the provider. Ask an "
            "admin to take the user's address away, and then give it again."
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
