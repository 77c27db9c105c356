"""What the gate itself does to proposals: it makes them, and it ends them."""

from collections.abc import Iterable
from dataclasses import replace

from gateway.errors import Code, Refusal
from gateway.mandates.signed import Mandate
from gateway.store.calls import records
from gateway.store.calls.call import WAITING, Call, Changes, Outcome, Request, State
from gateway.store.database import Transaction

CONNECTOR_CHANGED = (
    "The connector, or the tool's mapping, changed after the call was made, as when a mailbox goes "
    "live."
)


def code_of(request: Request) -> Code:
    """That of a call while it waits."""
    codes = {check.code for check in request.checks}
    telling = (code for code in (Code.APPROVAL_REQUIRED, Code.OTHER_CUSTOMER) if code in codes)
    return next(telling, Code.PROPOSAL_REQUIRED)


def proposed(now: float, mandate: Mandate, request: Request, why: str = "") -> Changes:
    """The changes that put a call before a person. `why` is for one that comes back."""
    expires_at = min(now + mandate.terms.file.approval_timeout, mandate.grant.expires_at)
    changes: Changes = {
        "code": code_of(request),
        "mandate_id": mandate.id,
        "request": replace(request, yeses=()) if request.yeses else request,
        "ticket_id": None,
        "proposed_at": now,
        "expires_at": expires_at,
        "due_at": expires_at,
    }
    return changes | {"outcome": Outcome(why)} if why else changes


def expire(tx: Transaction, call: Call, why: str) -> Call:
    return records.save_transition(
        tx, call, State.EXPIRED, code=Code.PROPOSAL_EXPIRED, outcome=Outcome(why)
    )


def withdraw(tx: Transaction, call: Call) -> Call:
    """An agent takes its own proposal back. Whoever is first, it or a person, wins."""
    if not is_to_withdraw(tx, call):
        return call
    return records.save_transition(tx, call, State.WITHDRAWN, code=Code.PROPOSAL_WITHDRAWN)


def is_to_withdraw(tx: Transaction, call: Call) -> bool:
    """False if it is withdrawn already. Raises Refusal if it cannot be."""
    if call.state is State.WITHDRAWN:
        return False
    if not call.waits(tx.now):
        state = "expired" if call.state is State.PENDING else call.state
        message = (
            f"The call is {state}, and only one that waits for a person can be withdrawn. "
            "check_approval says what became of it."
        )
        raise Refusal(Code.ALREADY_DECIDED, message, "proposal_id")
    if records.has_had_a_yes(tx, call.id):  # or it would vanish from before its approver's eyes
        message = "A person has approved the call, so only a person can end it. Leave it to them."
        raise Refusal(Code.ALREADY_DECIDED, message, "proposal_id")
    return True


def expire_all(tx: Transaction, calls: Iterable[Call], why: str) -> None:
    for call in calls:
        if call.state in WAITING:
            expire(tx, call, why)
