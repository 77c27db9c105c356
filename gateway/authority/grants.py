"""Signing mandates, revoking them, and reading them back verified."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import insert, select, update

from gateway.authority import keys
from gateway.errors import Code, Invalid, Problem, Refusal
from gateway.hap.mandates import Grant, MandateRequest, sign_mandate, verify_mandate
from gateway.hap.profiles import Profile, parse_profile
from gateway.store.database import Transaction, new_id
from gateway.store.tables.authority import mandates, profiles


@dataclass(frozen=True)
class StoredGrant:
    grant: Grant
    user_id: str
    signed: Mapping[str, Any]
    revoked_at: float | None
    team_id: str | None = None


def signed_profile(tx: Transaction, profile_id: str) -> Profile | None:
    """The profile as it was when the first mandate was signed under it."""

    def load() -> Profile | None:
        found = select(profiles.c.document).where(profiles.c.id == profile_id)
        document = tx.execute(found).scalar()
        return parse_profile(document) if document else None

    return tx.cached(("profile", profile_id), load)


def require_unchanged(tx: Transaction, profile: Profile) -> None:
    if (kept := signed_profile(tx, profile.id)) and kept.hash != profile.hash:
        message = (
            f"{profile.id} was edited after a mandate was signed under it. Raise the version in "
            "the profile's id, and name the new id here."
        )
        raise Invalid([Problem("profile", message, Code.PROFILE_HASH_MISMATCH)])


def sign(
    tx: Transaction,
    request: MandateRequest,
    profile: Profile,
    user_id: str,
    team_id: str | None = None,
) -> str:
    require_unchanged(tx, profile)
    if signed_profile(tx, profile.id) is None:
        tx.execute(insert(profiles), {"id": profile.id, "document": profile.document})
    mandate_id = new_id()
    signed = sign_mandate(request, profile, keys.signer(tx), mandate_id, int(tx.now))
    row = {
        "id": mandate_id,
        "user_id": user_id,
        "team_id": team_id,
        "profile_id": profile.id,
        "signed": signed,
        "bounds": request.bounds,
        "created_at": tx.now,
        "expires_at": signed["payload"]["expires_at"],
    }
    tx.execute(insert(mandates), row)
    tx.rights_changed()
    return mandate_id


def revoke(tx: Transaction, mandate_id: str) -> None:
    live = (mandates.c.id == mandate_id) & mandates.c.revoked_at.is_(None)
    tx.execute(update(mandates).where(live).values(revoked_at=tx.now))
    tx.rights_changed()


def stored_grant(tx: Transaction, mandate_id: str) -> StoredGrant:
    def load() -> StoredGrant:
        row = tx.execute(select(mandates).where(mandates.c.id == mandate_id)).first()
        if row is None or (profile := signed_profile(tx, row.profile_id)) is None:
            raise Refusal(Code.MANDATE_NOT_FOUND, "No mandate has that id.", "mandate")
        issuers = tx.cached("issuers", lambda: keys.issuers(tx))
        grant = verify_mandate(row.signed, row.bounds, profile, issuers)
        return StoredGrant(grant, row.user_id, row.signed, row.revoked_at, row.team_id)

    return tx.cached(("grant", mandate_id), load)
