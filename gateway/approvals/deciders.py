"""Who may decide on a call, and the record of what they decided."""

from typing import NamedTuple

from sqlalchemy import insert

from gateway.approvals.views import CallView
from gateway.errors import Code, Refusal
from gateway.gate.records import Call
from gateway.identity.users import User
from gateway.store.tables.calls import decisions
from gateway.store.transactions import Transaction


class Decider(NamedTuple):
    user: User | None
    """None only for the approval webhook, for which the operator answers."""
    channel: str
    """terminal, console or webhook."""


def may_decide(seen: CallView, user: User | None) -> bool:
    if user is None:
        # Above a cap the mandate names its approvers, and the webhook cannot say who answered.
        return not seen.call.above_cap
    return any(user.id == decider.id for decider in seen.deciders)


def require_decider(seen: CallView, by: Decider) -> None:
    if not may_decide(seen, by.user):
        names = " or ".join(user.name for user in seen.deciders) or "a user who was removed"
        raise Refusal(
            Code.NOT_PERMITTED, f"Only {names} may decide on this call. Ask them.", "user"
        )


def record_verdict(tx: Transaction, call: Call, verdict: str, by: Decider) -> None:
    said = {
        "call_id": call.id,
        "verdict": verdict,
        "user_id": by.user.id if by.user else None,
        "channel": by.channel,
        # Keyed, since a plain hash of a short mail could be guessed after its text is erased.
        "version": tx.vault.digest(call.request.version),
    }
    tx.execute(insert(decisions), said | {"at": tx.now})
    tx.record("decision", **said, edited=call.request.edited)
