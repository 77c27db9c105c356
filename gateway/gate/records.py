"""The record of a call. This is the only module that writes the `calls` table."""

import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, bindparam, insert, select, update

from gateway.errors import Code, Refusal
from gateway.gate.states import OPEN, State, require_legal
from gateway.hap.checks import Check
from gateway.store.tables.calls import calls
from gateway.store.transactions import Transaction
from gateway.store.vault import Vault

Json = dict[str, Any]


class Facts(NamedTuple):
    """What the gateway looked up about the thing that a call answers."""

    sender: str | None = None
    date: float | None = None
    problem: str | None = None
    """Why it cannot be answered."""


@dataclass(frozen=True, slots=True)
class Request:
    """What was asked, and how it was judged. Stored encrypted; erased after the retention."""

    arguments: Json | None = None
    """As checked, shown and forwarded. None if they were unreadable, or were erased."""
    original: Json | None = None
    """The agent's own version, if a person edited it."""
    key: str | None = None
    review_reason: str | None = None
    facts: Facts | None = None
    checks: tuple[Check, ...] = ()

    @property
    def version(self) -> str:
        """What a decision names, so that it binds what the person saw."""
        text = json.dumps(self.arguments, sort_keys=True)
        return "sha256:" + hashlib.sha256(text.encode()).hexdigest()

    @property
    def edited(self) -> list[str]:
        """The arguments that a person changed."""
        now, before = self.arguments or {}, self.original
        return (
            [k for k in before | now if before.get(k) != now.get(k)] if before is not None else []
        )


@dataclass(frozen=True, slots=True)
class Outcome:
    """How it ended, or why it waits. Stored and erased as the request is."""

    message: str = ""
    field: str | None = None
    retry_after: int | None = None
    result: Json | None = None
    """The connector's own, for a change."""


@dataclass(frozen=True)
class Call:
    id: str
    at: float
    agent_id: str
    tool: str
    """The name that the agent used."""
    connector: str | None = None
    kind: str | None = None
    """read, change, or own (the gateway's two tools); None for a tool that does not exist."""
    decision: str | None = None
    """allow, review or refuse, as first decided; None where no decision was needed."""
    state: State = State.NEW
    code: Code | None = None
    mandate_id: str | None = None
    ticket_id: str | None = None
    repeat_of: str | None = None
    pin: str | None = None
    """The connector's address and the tool's mapping, hashed, when the call was made."""
    answers: str | None = None
    """A digest of the thing that it answers."""
    proposed_at: float | None = None
    """When it last became a proposal."""
    expires_at: float | None = None
    due_at: float | None = None
    """When the worker next has to look at it. For an executing call, the end of its lease."""
    settled_at: float | None = None
    request: Request = field(default_factory=Request)
    outcome: Outcome = field(default_factory=Outcome)

    def but(self, **changes: Any) -> "Call":
        """`dataclasses.replace`, at a tenth of the cost: a call is copied six times on its way."""
        copy = object.__new__(Call)
        vars(copy).update(vars(self), **changes)
        return copy

    @property
    def above_cap(self) -> bool:
        return any(check.code is Code.APPROVAL_REQUIRED for check in self.request.checks)

    def for_logs(self) -> dict[str, str | None]:
        """Nothing that an agent wrote, not even the name of a tool that does not exist."""
        return {
            "call_id": self.id,
            "agent_id": self.agent_id,
            "tool": self.tool if self.kind else None,
            "decision": self.decision,
            "state": self.state.value,
            "code": self.code and self.code.value,
            "ticket_id": self.ticket_id,
        }


_FIXED = ("id", "at", "agent_id", "tool", "connector", "kind", "decision", "repeat_of")
_MOVING = (
    *("state", "code", "mandate_id", "ticket_id", "pin", "answers"),
    *("proposed_at", "expires_at", "due_at", "settled_at"),
)
_INSERT = insert(calls)
_UPDATE = update(calls).where(calls.c.id == bindparam("call_id"))
_BY_IDS = select(calls).where(calls.c.id.in_(bindparam("ids", expanding=True)))
_STANDING = select(calls.c.id, calls.c.state, calls.c.ticket_id).where(
    calls.c.id.in_(bindparam("ids", expanding=True))
)


def moved(call: Call, state: State, now: float, **changes: Any) -> Call:
    """The call in its next state, not stored yet."""
    require_legal(call.state, state)
    fresh: Json = {"code": None, "due_at": None, "outcome": Outcome()}
    return call.but(state=state, settled_at=None if state in OPEN else now, **fresh | changes)


def because(refusal: Refusal) -> Json:
    """A refusal as changes to a call."""
    outcome = Outcome(refusal.message, refusal.field, refusal.retry_after)
    return {"code": refusal.code, "outcome": outcome}


def add(tx: Transaction, call: Call) -> Call:
    row = {name: getattr(call, name) for name in _FIXED} | _moving(tx.vault, call)
    tx.defer(_INSERT, row | {"sealed_request": _seal_request(tx.vault, call)})
    if call.state is State.PENDING:
        _record_event(tx, call)
    return call


def move(tx: Transaction, call: Call, state: State, **changes: Any) -> Call:
    """Change the state of a call that this transaction has read, or has seen the standing of."""
    after = moved(call, state, tx.now, **changes)
    row = {"call_id": call.id} | _moving(tx.vault, after)
    if after.request is call.request:
        tx.defer(_UPDATE, row)
    else:
        tx.execute(_UPDATE, row | {"sealed_request": _seal_request(tx.vault, after)})
    if state not in (State.EXECUTING, State.APPROVED):  # the ticket and the decision say those
        _record_event(tx, after, call.ticket_id)
    return after


def extend_lease(tx: Transaction, ids: Collection[str], due_at: float | None) -> None:
    """For calls that are being forwarded or settled. None leaves an unknown call to a person."""
    leased = (State.EXECUTING, State.UNKNOWN) if due_at else (State.UNKNOWN,)
    still = calls.c.id.in_(ids) & calls.c.state.in_(leased) & calls.c.due_at.is_not(None)
    tx.execute(update(calls).where(still).values(due_at=due_at))


def erase(tx: Transaction, ids: Collection[str], settled_before: float) -> set[str]:
    """Drop the text of those that were settled by then. Gives their ids."""
    old = update(calls).where(calls.c.id.in_(ids), calls.c.settled_at < settled_before)
    erased = old.values(sealed_request=None, sealed_outcome=None).returning(calls.c.id)
    return set(tx.execute(erased).scalars())


def find(tx: Transaction, call_id: str) -> Call | None:
    usable = call_id.isascii() and call_id.isprintable()
    return next(iter(find_all(tx, [call_id])), None) if usable else None


def find_all(tx: Transaction, ids: Collection[str]) -> list[Call]:
    return [from_row(tx.vault, row) for row in tx.execute(_BY_IDS, {"ids": list(ids)})]


def standings(tx: Transaction, ids: Collection[str]) -> dict[str, tuple[State, str | None]]:
    """Each call's state and ticket, without opening what is sealed."""
    rows = tx.execute(_STANDING, {"ids": list(ids)})
    return {row.id: (State(row.state), row.ticket_id) for row in rows}


def open_calls(
    tx: Transaction, states: Collection[State], *conditions: ColumnElement[bool]
) -> Iterator[Call]:
    """Oldest first."""
    query = select(calls).where(calls.c.open.is_not(None), calls.c.open.in_(states), *conditions)
    # Sorted here, since an ORDER BY would tempt the database to walk every call.
    rows = sorted(tx.execute(query), key=lambda row: row.seq)
    return (from_row(tx.vault, row) for row in rows)


def from_row(vault: Vault, row: Row[Any]) -> Call:
    values = {name: getattr(row, name) for name in (*_FIXED, *_MOVING)}
    values |= {"state": State(row.state), "code": row.code and Code(row.code)}
    if row.sealed_outcome:
        values["outcome"] = open_outcome(vault, row.id, row.sealed_outcome)
    if row.sealed_request:
        values["request"] = open_request(vault, row.id, row.sealed_request)
    return Call(**values)


def open_request(vault: Vault, call_id: str, sealed: bytes) -> Request:
    kept = vault.decrypt(sealed, call_id)
    kept["facts"] = kept["facts"] and Facts(*kept["facts"])
    kept["checks"] = tuple(Check(n, r, d, c and Code(c)) for n, r, d, c in kept["checks"])
    return Request(**kept)


def open_outcome(vault: Vault, call_id: str, sealed: bytes) -> Outcome:
    return Outcome(*vault.decrypt(sealed, f"{call_id} outcome"))


def _moving(vault: Vault, call: Call) -> Json:
    row = {name: getattr(call, name) for name in _MOVING}
    o = call.outcome
    kept = [o.message, o.field, o.retry_after, o.result]
    return row | {
        "state": call.state.value,
        "code": call.code and call.code.value,
        "open": call.state.value if call.state in OPEN else None,
        "sealed_outcome": vault.encrypt(kept, f"{call.id} outcome") if any(kept) else None,
    }


def _seal_request(vault: Vault, call: Call) -> bytes:
    return vault.encrypt({name: getattr(call.request, name) for name in Request.__slots__}, call.id)


def _record_event(tx: Transaction, call: Call, last_ticket: str | None = None) -> None:
    tx.record(
        "proposal" if call.state is State.PENDING else "outcome",
        call_id=call.id,
        agent_id=call.agent_id,
        tool=call.tool,
        mandate_id=call.mandate_id,
        ticket_id=call.ticket_id or last_ticket,
        state=call.state,
        code=call.code,
    )
