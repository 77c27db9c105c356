"""Saving calls and people's decisions on them, and finding those that are under way."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Unpack

from sqlalchemy import (
    ColumnElement,
    Row,
    Text,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    update,
)

from gateway.errors import Check, Code
from gateway.hap.canonical import Json
from gateway.hap.windows import DAY
from gateway.store.calls.call import (
    MAY_LAPSE,
    OPEN,
    WAITING,
    AnsweredMessage,
    Call,
    Changes,
    Outcome,
    Request,
    State,
    Verdict,
    with_state,
)
from gateway.store.database import Transaction
from gateway.store.statements import Lookup, Need, one_of, padded
from gateway.store.tables.base import notices
from gateway.store.tables.calls import calls, decisions
from gateway.store.vault import Vault


class Summary(NamedTuple):
    """An open call without its text, which is then neither read nor decrypted."""

    id: str
    state: str
    code: str | None
    agent_id: str
    tool: str
    connector: str
    mandate_id: str | None
    ticket_id: str | None
    pin: str | None
    proposed_at: float
    expires_at: float
    due_at: float | None


_FIXED = ("id", "at", "agent_id", "tool", "connector", "kind", "decision", "repeat_of")
_MOVING = (
    *("code", "mandate_id", "ticket_id", "pin", "answers"),
    *("proposed_at", "expires_at", "due_at", "settled_at"),
)
_read_fixed, _read_moving = attrgetter(*_FIXED), attrgetter(*_MOVING)
_AFTER_A_YES = (State.APPROVED, State.EXECUTING, State.DELAYED, State.UNKNOWN)
_DROPPED = "dropped "
_INSERT = insert(calls).inline()
_UPDATE = update(calls).where(calls.c.id == bindparam("call_id"))
_AS_IT_WAS_READ = (calls.c.state == bindparam("was")) & calls.c.ticket_id.is_not_distinct_from(
    bindparam("had", type_=Text)
)
# If another writer was quicker, the state becomes NULL, which the database refuses.
_MOVE = _UPDATE.values(state=case((_AS_IT_WAS_READ, bindparam("becomes", type_=Text))))
_BY_IDS = select(calls).where(calls.c.id.in_(bindparam("ids", expanding=True)))
_STANDINGS = select(calls.c.id, calls.c.state, calls.c.ticket_id).where(
    calls.c.id.in_(bindparam("ids", expanding=True))
)
STANDING = Lookup(
    select(calls.c.state, calls.c.ticket_id).where(calls.c.id == bindparam("id")), "id"
)
_WAITING_OF_AGENT = Lookup(
    select(func.count())
    .where(calls.c.open.is_not(None), one_of(calls.c.open, WAITING))
    .where(calls.c.agent_id == bindparam("agent_id")),
    "agent_id",
)


def add(tx: Transaction, call: Call, sealed_arguments: bytes | None = None) -> Call:
    """`sealed_arguments` is from `encrypt_arguments`."""
    row = dict(zip(_FIXED, _read_fixed(call), strict=True), state=str(call.state), **_moving(call))
    row["sealed_request"] = _encrypt_request(tx.vault, call, sealed_arguments)
    row["sealed_outcome"] = encrypt_outcome(tx.vault, call.id, call.outcome)
    tx.defer(_INSERT, row)
    if call.state is State.PENDING:
        _record_event(tx, call)
    return call


def unwritten(tx: Transaction) -> Sequence[Mapping[str, Any]]:
    """The rows of the calls that were added, and that the last look-up did not see."""
    return tx.deferred(_INSERT)


def save_transition(
    tx: Transaction,
    call: Call,
    state: State,
    sealed_outcome: bytes | None = None,
    **changes: Unpack[Changes],
) -> Call:
    """Store a call's next state. The commit fails unless `call` has the stored state and ticket.

    `sealed_outcome` is the new outcome from `encrypt_outcome`, if that was done before the lock.
    """
    after = with_state(call, state, tx.now, **changes)
    row: Json = {"call_id": call.id, "was": str(call.state), "had": call.ticket_id} | _moving(after)
    row["becomes"] = str(state)
    row["sealed_outcome"] = sealed_outcome or encrypt_outcome(tx.vault, call.id, after.outcome)
    if after.request is call.request:
        tx.defer(_MOVE, row)
    else:
        tx.execute(_MOVE, row | {"sealed_request": _encrypt_request(tx.vault, after)})
    # A new ticket and a person's yes have entries of their own in the log.
    if state is not State.EXECUTING and (call.state, state) != (State.PENDING, State.APPROVED):
        _record_event(tx, after, call.ticket_id)
    if call.proposed_at and call.state in _AFTER_A_YES and state in MAY_LAPSE and state not in OPEN:
        _note_dropped(tx, call)
    return after


def save_request(tx: Transaction, call: Call) -> Call:
    """Store a changed request, where the call's state stays as it is."""
    tx.execute(_UPDATE, {"call_id": call.id, "sealed_request": _encrypt_request(tx.vault, call)})
    return call


def _note_dropped(tx: Transaction, call: Call) -> None:
    """No index finds a call that has ended, so the chat is left a note of it, for a day."""
    key = f"{_DROPPED}{call.id}"
    tx.execute(delete(notices).where((notices.c.key == key) | (notices.c.until <= tx.now)))
    tx.execute(insert(notices), {"key": key, "until": tx.now + DAY})


def dropped(tx: Transaction) -> dict[str, float]:
    """The calls that were approved and then ended unsent, in the last day, and when they did."""
    noted = select(notices).where(notices.c.key.startswith(_DROPPED), notices.c.until > tx.now)
    return {row.key.removeprefix(_DROPPED): row.until - DAY for row in tx.execute(noted)}


def has_had_a_yes(tx: Transaction, call_id: str) -> bool:
    """Also if the call has come back to its approver since."""
    return any(each.verdict == "approve" for each in stored_verdicts(tx, call_id))


def extend_lease(tx: Transaction, ids: Collection[str], due_at: float | None) -> None:
    """For calls that are being forwarded or settled. None leaves an unknown call to a person."""
    leased = (State.EXECUTING, State.UNKNOWN) if due_at else (State.UNKNOWN,)
    still = calls.c.id.in_(ids) & calls.c.state.in_(leased) & calls.c.due_at.is_not(None)
    # One that another writer is moving needs no lease, and waiting for it could be a deadlock.
    free = select(calls.c.seq).where(still).with_for_update(skip_locked=True)
    tx.execute(update(calls).where(calls.c.seq.in_(free)).values(due_at=due_at))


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
    """Each call's state and ticket, without its text."""
    rows = tx.execute(_STANDINGS, {"ids": padded(ids)})
    return {row.id: (State(row.state), row.ticket_id) for row in rows}


def open_calls(
    tx: Transaction, states: Collection[State], *conditions: ColumnElement[bool]
) -> Iterator[Call]:
    """Oldest first."""
    return (from_row(tx.vault, row) for row in _open_rows(tx, calls.c, states, *conditions))


def waiting_of_agent(tx: Transaction, agent_id: str) -> Iterator[Call]:
    return open_calls(tx, WAITING, calls.c.agent_id == agent_id)


def waiting_under_mandate(tx: Transaction, mandate_id: str) -> Iterator[Call]:
    return open_calls(tx, WAITING, calls.c.mandate_id == mandate_id)


def lock_of_agent(agent_id: str) -> str:
    """It covers the agent's guards, and the number of its proposals."""
    return f"agent {agent_id}"


def needs_of_counting_proposals(agent_id: str) -> Need:
    return _WAITING_OF_AGENT(agent_id)


def count_waiting(tx: Transaction, agent_id: str) -> int:
    stored: int = tx.look_up(_WAITING_OF_AGENT(agent_id))[0][0]
    new = (row["agent_id"] == agent_id and row["open"] in WAITING for row in unwritten(tx))
    return stored + sum(new)


def summaries(
    tx: Transaction, states: Collection[State] = OPEN, *, due: bool = False
) -> list[Summary]:
    """Oldest first. With `due`, only those that the worker has to look at now."""
    columns = [calls.c[name] for name in (*Summary._fields, "seq")]
    rows = _open_rows(tx, columns, states, *([calls.c.due_at <= tx.now] if due else []))
    return [Summary(*row[:-1]) for row in rows]


def _open_rows(
    tx: Transaction, columns: Iterable[Any], states: Collection[State], *conditions: Any
) -> list[Any]:
    query = select(*columns).where(calls.c.open.is_not(None), calls.c.open.in_(states), *conditions)
    # Sorted here, since an ORDER BY would tempt the database to walk every call.
    return sorted(tx.execute(query), key=lambda row: row.seq)


def add_verdict(
    tx: Transaction, call: Call, verdict: str, user_id: str | None, channel: str
) -> None:
    said = {
        "call_id": call.id,
        "verdict": verdict,
        "user_id": user_id,
        "channel": channel,
        # Keyed, since a plain hash of a short mail could be guessed after its text is erased.
        "version": tx.vault.digest(call.request.version),
    }
    tx.execute(insert(decisions), said | {"at": tx.now})
    tx.record("decision", **said, edited=call.request.edited)


def stored_verdicts(tx: Transaction, call_id: str) -> list[Verdict]:
    """Oldest first. Their `by` is a user's id."""
    rows = tx.execute(select(decisions).where(decisions.c.call_id == call_id).order_by("seq"))
    return [Verdict(row.at, row.verdict, row.user_id, row.channel) for row in rows]


def from_row(vault: Vault, row: Row[Any]) -> Call:
    values = {name: getattr(row, name) for name in (*_FIXED, *_MOVING)}
    values |= {"state": State(row.state), "code": row.code and Code(row.code)}
    if row.sealed_outcome:
        values["outcome"] = decrypt_outcome(vault, row.id, row.sealed_outcome)
    if row.sealed_request:
        values["request"] = decrypt_request(vault, row.id, row.sealed_request)
    return Call(**values)


# The next five functions are the stored format. What a release wrote with them must stay readable.


def encrypt_arguments(vault: Vault, call: Call) -> bytes:
    """The part of a request that may be large, and that is known before its checks are."""
    return vault.begin({"arguments": call.request.arguments}, call.id)


def _encrypt_request(vault: Vault, call: Call, sealed_arguments: bytes | None = None) -> bytes:
    request, message = call.request, call.request.facts
    stored: Json = {
        "arguments": request.arguments,
        "original": request.original,
        "key": request.key,
        "review_reason": request.review_reason,
        "facts": message and [message.sender, message.date, message.problem],
        "checks": [[c.name, c.result, c.detail, c.code] for c in request.checks],
    }
    later_keys = {"failed_tries": request.failed_tries, "yeses": request.yeses}
    stored |= {key: value for key, value in later_keys.items() if value}
    if sealed_arguments is None:
        return vault.encrypt(stored, call.id)
    del stored["arguments"]
    return vault.complete(sealed_arguments, stored, call.id)


def decrypt_request(vault: Vault, call_id: str, sealed: bytes) -> Request:
    stored = vault.decrypt(sealed, call_id)
    message = stored["facts"]
    return Request(
        arguments=stored["arguments"],
        original=stored["original"],
        key=stored["key"],
        review_reason=stored["review_reason"],
        facts=message and AnsweredMessage(sender=message[0], date=message[1], problem=message[2]),
        checks=tuple(
            Check(name=name, result=result, detail=detail, code=code and Code(code))
            for name, result, detail, code in stored["checks"]
        ),
        failed_tries=stored.get("failed_tries", 0),
        yeses=tuple(stored.get("yeses", ())),
    )


def encrypt_outcome(vault: Vault, call_id: str, outcome: Outcome) -> bytes | None:
    stored = [outcome.message, outcome.field, outcome.retry_after, outcome.result]
    return vault.encrypt(stored, f"{call_id} outcome") if any(stored) else None


def decrypt_outcome(vault: Vault, call_id: str, sealed: bytes) -> Outcome:
    message, field, retry_after, result = vault.decrypt(sealed, f"{call_id} outcome")
    return Outcome(message=message, field=field, retry_after=retry_after, result=result)


def _moving(call: Call) -> Json:
    """The columns that change with the call's state, but for itself and what is encrypted."""
    return dict(zip(_MOVING, _read_moving(call), strict=True)) | {
        "code": call.code and str(call.code),
        "open": str(call.state) if call.state in OPEN else None,
    }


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
