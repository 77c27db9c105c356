"""Signing and verifying mandates (HAP, "Mandates")."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from gateway.errors import Code, Invalid, Problem, Refusal, nearest
from gateway.hap import canonical, signatures
from gateway.hap.bounds import bounds_problems, is_amount
from gateway.hap.canonical import Values
from gateway.hap.profiles import Kind, Profile
from gateway.hap.scope import KINDS

VERSION = "0.7"
_HEADER = {"typ": "HAP-mandate", "alg": "EdDSA"}
_GATES = ("bounds", "intent", "commitment", "mandate_owner", "decision_owner")


class Mode(StrEnum):
    AUTOMATIC = "automatic"
    REVIEW = "review"
    REVIEW_ABOVE_CAP = "review_above_cap"


@dataclass(frozen=True)
class MandateRequest:
    """All that the authority learns of a mandate: its bounds, and hashes of the rest."""

    profile_id: str
    profile_hash: str
    bounds: Values
    bounds_hash: str
    scope_hash: str
    gate_content_hashes: Mapping[str, str]
    owner_did: str
    mode: Mode
    ttl: int
    caps: Values = field(default_factory=dict)
    cap_approvers: tuple[str, ...] = ()
    disclose_fields: tuple[str, ...] | None = None
    supported_versions: tuple[str, ...] = (VERSION,)


@dataclass(frozen=True)
class Grant:
    """A mandate whose signature was verified, with the profile and the bounds that it signs."""

    id: str
    profile: Profile
    bounds: Values
    bounds_hash: str
    mode: Mode
    caps: Values
    issued_at: int
    expires_at: int

    @property
    def limited(self) -> set[str]:
        """The bounds that it sets, or caps."""
        return {*self.bounds, *self.caps}


def unenforced_demands(profile: Profile) -> Iterator[Problem]:
    """What a profile asks for and this implementation cannot do. It is never half obeyed."""

    def demand(what: str, code: Code = Code.PROFILE_INVALID) -> Problem:
        message = f"{profile.id} demands {what}, which this gateway cannot do. Use another profile."
        return Problem("profile", message, code)

    signature = profile.document.get("ownerSignature", {})
    if signature.get("required", "minBinding" in signature):
        yield demand("the owner's own signature", Code.OWNER_SIGNATURE_REQUIRED)
    for gate in profile.document["requiredGates"]:
        if gate not in _GATES:
            yield demand(f"the gate {gate!r}")
    for name, scope in profile.scope.items():
        if scope.binds_reads:
            yield demand(f"that {name} restricts reads too")
        for kind in (kind for kind in scope.kinds if kind not in KINDS):
            yield demand(f"a {kind!r} check of {name}")


def request_problems(request: MandateRequest, profile: Profile) -> Iterator[Problem]:
    if VERSION not in request.supported_versions:
        yield Problem("version", f"only HAP {VERSION} is spoken here.", Code.VERSION_UNSUPPORTED)
    if (request.profile_id, request.profile_hash) != (profile.id, profile.hash):
        message = "differs from the authority's copy. Raise its version."
        yield Problem("profile", message, Code.PROFILE_HASH_MISMATCH)
    yield from unenforced_demands(profile)
    if not profile.allows_mode(request.mode):
        allowed = " or ".join(filter(profile.allows_mode, Mode))
        message = f"cannot be {request.mode} under {profile.id}. Set it to {allowed}."
        yield Problem("commitment_mode", message, Code.COMMITMENT_MODE_NOT_ALLOWED)
    if "profile" not in request.bounds:
        yield Problem("bounds", "are missing, or name no profile.", Code.MALFORMED_MANDATE)
    if wrong := list(bounds_problems(profile, request.bounds)):
        yield from wrong
    elif canonical.bounds_hash(request.bounds, profile.bounds_order) != request.bounds_hash:
        yield Problem("bounds", "do not match their hash.", Code.BOUNDS_HASH_MISMATCH)
    if not request.scope_hash:
        yield Problem("scope_hash", "is missing.", Code.MALFORMED_MANDATE)
    if not 0 < request.ttl <= profile.ttl_max:
        days = profile.ttl_max / 86_400
        message = (
            f"must be above 0 and at most {profile.ttl_max} s ({days:g} days) in this profile."
        )
        yield Problem("ttl", message, Code.MALFORMED_MANDATE)
    if not set(request.disclose_fields or ()) <= set(profile.document.get("disclose_fields", ())):
        message = "may only narrow the profile's own list."
        yield Problem("disclose_fields", message, Code.MALFORMED_MANDATE)
    for path, message in _cap_problems(request, profile):
        yield Problem(path, message, Code.ABOVE_CAP_CONFIG_INVALID)


def _cap_problems(request: MandateRequest, profile: Profile) -> Iterator[tuple[str, str]]:
    given = {"above_cap_caps": request.caps, "above_cap_approvers": request.cap_approvers}
    for key, value in given.items():
        if request.mode is Mode.REVIEW_ABOVE_CAP and not value:
            yield key, "is missing, and commitment_mode review_above_cap needs it. Add it."
        elif request.mode is not Mode.REVIEW_ABOVE_CAP and value:
            yield key, "only works with commitment_mode review_above_cap. Set that, or remove it."
    numeric = [
        name for name, b in profile.bounds.items() if b.kind is not Kind.ENUM and b.applies_to != ()
    ]
    for name, cap in request.caps.items():
        if name not in numeric:
            yield f"above_cap_caps.{name}", f"is no numeric bound. {nearest(name, numeric)}"
        elif not is_amount(cap):
            yield f"above_cap_caps.{name}", "must be a number from 0 up."


def sign_mandate(
    request: MandateRequest, profile: Profile, signer: signatures.Signer, mandate_id: str, now: int
) -> dict[str, Any]:
    """The mandate in HAP's wire form."""
    if problems := list(request_problems(request, profile)):
        raise Invalid(problems)
    payload: dict[str, Any] = {
        "mandate_id": mandate_id,
        "version": VERSION,
        "profile_id": profile.id,
        "profile_hash": profile.hash,
        "issuer": signer.did,
        "bounds_hash": request.bounds_hash,
        "scope_hash": request.scope_hash,
        "execution_context_hash": canonical.json_hash(profile.document["executionContextSchema"]),
        "mandate_owners": [{"did": request.owner_did}],
        "gate_content_hashes": dict(request.gate_content_hashes),
        "commitment_mode": request.mode.value,
        "issued_at": now,
        "expires_at": now + request.ttl,
    }
    if request.mode is Mode.REVIEW_ABOVE_CAP:
        payload["above_cap_caps"] = dict(request.caps)
        payload["above_cap_approvers"] = list(request.cap_approvers)
    if request.disclose_fields is not None:
        payload["disclose_fields"] = list(request.disclose_fields)
    return {"header": dict(_HEADER), "payload": payload, "signature": signer.sign(payload)}


def verify_mandate(
    signed: Mapping[str, Any], bounds: Values, profile: Profile, issuers: Collection[str]
) -> Grant:
    """HAP, "Validation Steps" 2 to 4, but for the scope and the expiry."""
    payload = signed["payload"]
    if (payload["profile_id"], payload["profile_hash"]) != (profile.id, profile.hash):
        raise Refusal(Code.PROFILE_HASH_MISMATCH, "The mandate was signed under another profile.")
    if canonical.bounds_hash(bounds, profile.bounds_order) != payload["bounds_hash"]:
        raise Refusal(Code.BOUNDS_HASH_MISMATCH, "These are not the bounds that were signed.")
    if payload["issuer"] not in issuers:
        raise Refusal(Code.INVALID_SIGNATURE, "The mandate's issuer is not trusted.", "issuer")
    signatures.verify(payload, signed["signature"], payload["issuer"])
    return Grant(
        id=payload["mandate_id"],
        profile=profile,
        bounds=bounds,
        bounds_hash=payload["bounds_hash"],
        mode=Mode(payload["commitment_mode"]),
        caps=payload.get("above_cap_caps", {}),
        issued_at=payload["issued_at"],
        expires_at=payload["expires_at"],
    )
