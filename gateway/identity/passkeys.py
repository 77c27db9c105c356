"""Passkeys. The library `webauthn` speaks the protocol; it is imported late, since it is large."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, insert, select, update

from gateway.errors import Code, Refusal
from gateway.identity.users import User, all_users
from gateway.store.database import Transaction, new_id
from gateway.store.tables.identity import passkeys

MOST_FOR_A_USER = 20
CHALLENGE_SECONDS = 300


class RelyingParty(NamedTuple):
    """A passkey works only for the host name at which it was made."""

    host: str
    origin: str


class Challenge(NamedTuple):
    text: str
    made_at: float

    @property
    def value(self) -> bytes:
        return self.text.encode()


@dataclass(frozen=True)
class Passkey:
    id: str
    user_id: str
    credential_id: str
    device: str
    created_at: float
    used_at: float | None


def new_challenge(tx: Transaction) -> Challenge:
    return Challenge(secrets.token_hex(32), tx.now)


def passkeys_of(tx: Transaction, user: User) -> list[Passkey]:
    """Oldest first."""
    rows = tx.execute(select(passkeys).where(passkeys.c.user_id == user.id).order_by("id"))
    return [
        Passkey(r.id, r.user_id, r.credential_id, r.device, r.created_at, r.used_at) for r in rows
    ]


def options_to_add(tx: Transaction, user: User, site: RelyingParty, challenge: Challenge) -> str:
    """JSON, for the browser. The device has to check a PIN, a finger or a face."""
    import webauthn
    from webauthn.helpers import structs

    known = (webauthn.base64url_to_bytes(each.credential_id) for each in passkeys_of(tx, user))
    options = webauthn.generate_registration_options(
        rp_id=site.host,
        rp_name="HAP Gateway",
        user_name=user.name,
        user_id=user.id.encode(),
        challenge=challenge.value,
        exclude_credentials=[structs.PublicKeyCredentialDescriptor(id) for id in known],
        authenticator_selection=structs.AuthenticatorSelectionCriteria(
            resident_key=structs.ResidentKeyRequirement.REQUIRED,
            user_verification=structs.UserVerificationRequirement.REQUIRED,
        ),
    )
    return webauthn.options_to_json(options)


def options_to_sign_in(site: RelyingParty, challenge: Challenge) -> str:
    import webauthn
    from webauthn.helpers.structs import UserVerificationRequirement

    options = webauthn.generate_authentication_options(
        rp_id=site.host,
        challenge=challenge.value,
        user_verification=UserVerificationRequirement.REQUIRED,
    )
    return webauthn.options_to_json(options)


def add_passkey(
    tx: Transaction, user: User, site: RelyingParty, challenge: Challenge, answer: str, device: str
) -> None:
    import webauthn
    from webauthn.helpers import bytes_to_base64url

    if len(passkeys_of(tx, user)) >= MOST_FOR_A_USER:
        message = f"You have {MOST_FOR_A_USER} passkeys already. Remove one first."
        raise Refusal(Code.INVALID_INPUT, message, "passkey")
    with _checking():
        made = webauthn.verify_registration_response(
            credential=answer,
            expected_challenge=challenge.value,
            expected_rp_id=site.host,
            expected_origin=site.origin,
            require_user_verification=True,
        )
    credential_id, id = bytes_to_base64url(made.credential_id), new_id()
    if _row(tx, credential_id):
        raise Refusal(Code.INVALID_INPUT, "That passkey has been added already.", "passkey")
    key = {"public_key": made.credential_public_key, "sign_count": made.sign_count}
    row = {"id": id, "user_id": user.id, "credential_id": credential_id, "device": device}
    tx.execute(insert(passkeys), row | key | {"created_at": tx.now})
    tx.record("passkey_added", user_id=user.id, passkey_id=id)


class Proof(NamedTuple):
    """That someone has just used a passkey."""

    user: User
    passkey_id: str
    sign_count: int


def check_answer(tx: Transaction, site: RelyingParty, challenge: Challenge, answer: str) -> Proof:
    """It writes nothing, so that a stranger's try need not take the write lock."""
    import webauthn
    from webauthn.helpers import bytes_to_base64url, parse_authentication_credential_json

    with _checking():
        credential = parse_authentication_credential_json(answer)
        row = _row(tx, bytes_to_base64url(credential.raw_id))
        if row is None or all_users(tx)[row.user_id].removed:
            message = "That passkey is not known here, or was removed. Ask an admin for a link."
            raise Refusal(Code.UNAUTHENTICATED, message, "passkey")
        checked = webauthn.verify_authentication_response(
            credential=credential,
            expected_challenge=challenge.value,
            expected_rp_id=site.host,
            expected_origin=site.origin,
            credential_public_key=row.public_key,
            credential_current_sign_count=row.sign_count,
            require_user_verification=True,
        )
    return Proof(all_users(tx)[row.user_id], row.id, checked.new_sign_count)


def spend(tx: Transaction, proof: Proof, challenge: Challenge) -> User:
    """An answer signs in once, even with a passkey that counts no uses."""
    c = passkeys.c
    is_new = c.used_at.is_(None) | (c.used_at < challenge.made_at)
    used = update(passkeys).values(used_at=challenge.made_at, sign_count=proof.sign_count)
    if not tx.execute(used.where(c.id == proof.passkey_id, is_new)).rowcount:
        raise Refusal(Code.UNAUTHENTICATED, "That sign-in is out of date. Try again.", "passkey")
    return proof.user


def remove_passkeys(
    tx: Transaction, user: User, by: User | None, passkey_id: str | None = None
) -> int:
    """With no `passkey_id`, all of the user's. Gives how many there were."""
    which: list[ColumnElement[bool]] = [passkeys.c.user_id == user.id]
    which += [] if passkey_id is None else [passkeys.c.id == passkey_id]
    ids = tx.execute(delete(passkeys).where(*which).returning(passkeys.c.id)).scalars().all()
    for id in ids:
        tx.record("passkey_removed", user_id=user.id, passkey_id=id, by=by and by.id)
    return len(ids)


def _row(tx: Transaction, credential_id: str) -> Any:
    return tx.execute(select(passkeys).where(passkeys.c.credential_id == credential_id)).first()


@contextmanager
def _checking() -> Iterator[None]:
    from webauthn.helpers.exceptions import WebAuthnException

    try:
        yield
    # The library lets the errors of its parsers through, for bytes that no browser would send.
    except (WebAuthnException, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        message = "The passkey's answer could not be checked. Try again, or use a sign-in link."
        raise Refusal(Code.UNAUTHENTICATED, message, "passkey") from None
