"""What the gate itself does to proposals: it makes them, and it ends them."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, func, select

from gateway.errors import Code, Refusal
from gateway.gate import records
from gateway.gate.records import Call, Json, Outcome, Request
from gateway.gate.states import State
from gateway.gate.tools import Toolbox
from gateway.mandates.signed import Mandate
from gateway.store.tables.calls import calls
from gateway.store.transactions import Transaction

WAITING = (State.PENDING, State.APPROVED)
CONNECTOR_CHANGED = "The connector, or the tool's mapping, changed after the call was made."


def proposed(now: float, mandate: Mandate, request: Request) -> Json:
    """The changes that put a call before a person."""
    above_cap = any(check.code is Code.APPROVAL_REQUIRED for check in request.checks)
    expires_at = min(now + mandate.terms.file.approval_timeout, mandate.grant.expires_at)
    return {
        "code": Code.APPROVAL_REQUIRED if above_cap else Code.PROPOSAL_REQUIRED,
        "mandate_id": mandate.id,
        "request": request,
        "ticket_id": None,
        "proposed_at": now,
        "expires_at": expires_at,
        "due_at": expires_at,
    }


def require_room(tx: Transaction, agent_id: str, limit: int) -> None:
    own = calls.c.open.is_not(None), calls.c.open.in_(WAITING), calls.c.agent_id == agent_id
    if tx.execute(select(func.count()).where(*own)).scalar_one() >= limit:
        message = f"{limit} proposals of this agent are open already. Wait until some are decided."
        raise Refusal(Code.TOO_MANY_PROPOSALS, message)


def expire(tx: Transaction, call: Call, why: str) -> Call:
    return records.move(tx, call, State.EXPIRED, code=Code.PROPOSAL_EXPIRED, outcome=Outcome(why))


def expire_where(tx: Transaction, condition: ColumnElement[bool], why: str) -> None:
    for call in records.open_calls(tx, WAITING, condition):
        expire(tx, call, why)


def unpinned(tx: Transaction, toolbox: Toolbox) -> Iterable[str]:
    """The proposals whose tool has changed or gone. A connector that is down proves nothing."""
    waiting = select(calls.c.id, calls.c.tool, calls.c.pin).where(
        calls.c.open.is_not(None), calls.c.open.in_(WAITING)
    )
    return [
        row.id
        for row in tx.execute(waiting)
        if (tool := toolbox.tools.get(row.tool)) is None
        or (tool.listing.up and tool.pin != row.pin)
    ]
