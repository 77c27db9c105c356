"""Tickets: the signed permission for one change (HAP, "Mandate Tickets")."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gateway.errors import Check, Code, Refusal, quote
from gateway.hap import bounds, signatures
from gateway.hap.canonical import Values
from gateway.hap.mandates import VERSION, Grant, Mode
from gateway.hap.profiles import Profile
from gateway.hap.windows import NO_OTHERS, OtherUsage, Usage, plain

Ticket = Mapping[str, Any]
"""A ticket in its wire form, which is what is signed, stored and forwarded."""


@dataclass(frozen=True)
class TicketRequest:
    """All that the authority learns of a call: never an address or a text."""

    mandate_id: str
    bounds_hash: str
    action: str
    action_type: str
    context: Values
    content_hash: str | None = None
    proposal_id: str | None = None
    """Set only for a proposal that a person approved."""


def standing_checks(grant: Grant, revoked: bool, now: int) -> Iterator[Check]:
    if revoked:
        detail = "The mandate was revoked. Ask its owner for a new one."
        yield Check("mandate", "fail", detail, Code.MANDATE_REVOKED)
    elif now >= grant.expires_at:
        detail = "The mandate has expired. Ask its owner to renew it."
        yield Check("mandate", "fail", detail, Code.MANDATE_EXPIRED)
    else:
        yield Check("mandate", "pass", "The mandate is in force.")


def action_type_checks(profile: Profile, action_type: str) -> Iterator[Check]:
    if action_type not in profile.action_types:
        detail = f"{profile.id} has no action type {quote(action_type)}. Correct the manifest."
        yield Check("action_type", "fail", detail, Code.INVALID_ACTION_TYPE)


def mode_checks(
    grant: Grant, action_type: str, context: Values, usage: Usage, others: OtherUsage = NO_OTHERS
) -> Iterator[Check]:
    if grant.mode is Mode.REVIEW:
        detail = "Under this mandate a person approves every change."
        yield Check("commitment_mode", "ask", detail, Code.PROPOSAL_REQUIRED)
    yield from bounds.cap_checks(grant.profile, grant.caps, action_type, context, usage, others)


def authorize(
    grant: Grant,
    revoked: bool,
    request: TicketRequest,
    usage: Usage,
    now: int,
    others: OtherUsage | None = None,
) -> None:
    """HAP, "Ticket Issuance", in the order listed there. Raises the first refusal.

    With `others`, sums and counts are checked as HAP 0.8 says. Without, they are checked as 0.7
    says, which older tickets were held to: each action type apart, and an absent value as 0.
    """
    for check in _issuance_checks(grant, revoked, request, usage, now, others):
        if check.result != "pass":
            raise check.refusal()


def _issuance_checks(
    grant: Grant,
    revoked: bool,
    request: TicketRequest,
    usage: Usage,
    now: int,
    others: OtherUsage | None,
) -> Iterator[Check]:
    profile, action_type, context = grant.profile, request.action_type, request.context
    if (request.mandate_id, request.bounds_hash) != (grant.id, grant.bounds_hash):
        yield Check("mandate", "fail", "No mandate has these bounds.", Code.MANDATE_NOT_FOUND)
    yield from action_type_checks(profile, action_type)
    yield from standing_checks(grant, revoked, now)
    yield from bounds.per_transaction_checks(
        profile, grant.bounds, action_type, context, (), grant.caps
    )
    if others is not None:
        yield from bounds.unmapped_checks(profile, grant.limited, action_type, context)
    others = others or NO_OTHERS
    yield from bounds.cumulative_checks(profile, grant.bounds, action_type, context, usage, others)
    if request.proposal_id is None:
        yield from mode_checks(grant, action_type, context, usage, others)


def cumulative_state(profile: Profile, usage: Usage) -> dict[str, dict[str, int | float]]:
    """A ticket's cumulativeState, from a usage that includes the ticket."""
    summed = profile.summed_fields
    return {
        str(window): {
            "amount": plain(usage[window].sum(summed[0])) if summed else 0,
            "count": usage[window].count,
        }
        for window in profile.windows
    }


def sign_ticket(
    grant: Grant,
    request: TicketRequest,
    usage: Usage,
    signer: signatures.Signer,
    *,
    ticket_id: str,
    user_id: str,
    now: int,
    group_id: str | None = None,
) -> Ticket:
    """`usage` includes this ticket."""
    ticket: dict[str, Any] = {
        "id": ticket_id,
        "mandateId": grant.id,
        "version": VERSION,
        "issuer": signer.did,
        "groupId": group_id,
        "userId": user_id,
        "boundsHash": grant.bounds_hash,
        "profileId": grant.profile.id,
        "action": request.action,
        "actionType": request.action_type,
        "executionContext": dict(request.context),
        "cumulativeState": cumulative_state(grant.profile, usage),
        "limits": dict(grant.bounds),
        "timestamp": now,
    }
    if request.content_hash is not None:
        ticket["contentHash"] = request.content_hash
        ticket["contentBinding"] = grant.profile.document["content_binding"]
    if request.proposal_id is not None:
        ticket["proposalId"] = request.proposal_id
    return ticket | {"signature": signer.sign(ticket)}


def verify_ticket(ticket: Ticket, issuers: Collection[str]) -> None:
    """HAP, "Ticket Verification": a trusted issuer, and the key from its DID alone."""
    issuer, signature = ticket.get("issuer"), ticket.get("signature")
    if not isinstance(issuer, str) or issuer not in issuers or not isinstance(signature, str):
        raise Refusal(Code.INVALID_SIGNATURE, "No trusted issuer signed the ticket.", "issuer")
    signatures.verify({k: v for k, v in ticket.items() if k != "signature"}, signature, issuer)
