"""What a user sees: an admin everything, a member the calls under mandates that name them."""

from gateway.approvals.views import CallView, view_call
from gateway.errors import Code, Refusal
from gateway.identity.users import User
from gateway.mandates.signed import Mandate, all_mandates, mandate_by_id
from gateway.store.transactions import Transaction


def call_in_sight(tx: Transaction, user: User, call_id: str) -> CallView:
    """Another's call is answered like one that does not exist."""
    try:
        seen = view_call(tx, call_id)
        if user.admin or seen.concerns(user):
            return seen
    except Refusal as refusal:
        if refusal.code is not Code.NOT_FOUND:
            raise
    raise Refusal(Code.NOT_FOUND, "There is no such call, or it is not yours to see.", "id")


def mandate_in_sight(tx: Transaction, user: User, mandate_id: str) -> Mandate:
    try:
        mandate = mandate_by_id(tx, mandate_id)
        if user.admin or user.id == mandate.parties.owner:
            return mandate
    except Refusal as refusal:
        if refusal.code is not Code.MANDATE_NOT_FOUND:
            raise
    raise Refusal(Code.NOT_FOUND, "There is no such mandate, or it is not yours to see.", "id")


def mandates_naming(tx: Transaction, user: User) -> list[Mandate]:
    """With those that have ended, since their calls remain."""
    return [m for m in all_mandates(tx, revoked=True) if user.id in m.parties.users]
