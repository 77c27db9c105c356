"""Saving calls and people's decisions on them, and finding those that are under way."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Unpack

from sqlalchemy import ColumnElement, Text, bindparam, case, delete, func, insert, select, update

from gateway.errors import Code
from gateway.hap.canonical import Json
from gateway.hap.windows import DAY
from gateway.store.calls import subjects, texts
from gateway.store.calls.call import (
    MAY_LAPSE,
    OPEN,
    WAITING,
    Call,
    Changes,
    State,
    Subjects,
    Verdict,
    with_state,
)
from gateway.store.database import Transaction
from gateway.store.statements import Lookup, Need, Question, one_of, padded
from gateway.store.tables.base import notices
from gateway.store.tables.calls import call_subjects, calls, decisions, file_parts, large_texts
from gateway.store.tables.identity import typed_forms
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


_FIXED = ("id", "at", "agent_id", "tool", "connector", "kind", "decision", "repeat_of", "thread")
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
_COLUMNS = calls.c.keys()
_LONGEST_ID = 100
_BY_ID = Lookup(select(calls).where(calls.c.id == bindparam("id")), "id")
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


def add(tx: Transaction, call: Call) -> Call:
    row = dict(zip(_FIXED, _read_fixed(call), strict=True), state=str(call.state), **_moving(call))
    request, row["sealed_request"] = texts.store_request(tx, call.id, call.request)
    row["sealed_outcome"] = texts.store_outcome(tx, call.id, call.outcome)[1]
    row["is_searchable"] = True
    tx.defer(_INSERT, row)
    subjects.note(tx, call.id, call.subjects or subjects.of_stored(tx.vault, call))
    if call.state is State.PENDING:
        _record_event(tx, call)
    return call if request is call.request else call.but(request=request)


def unwritten(tx: Transaction) -> Sequence[Mapping[str, Any]]:
    """The rows of the calls that were added, and that the last look-up did not see."""
    return tx.deferred(_INSERT)


def save_transition(tx: Transaction, call: Call, state: State, **changes: Unpack[Changes]) -> Call:
    """Store a call's next state. The commit fails unless `call` has the stored state and ticket."""
    after = with_state(call, state, tx.latest, **changes)
    row: Json = {"call_id": call.id, "was": str(call.state), "had": call.ticket_id} | _moving(after)
    row["becomes"] = str(state)
    outcome, row["sealed_outcome"] = texts.store_outcome(tx, call.id, after.outcome)
    if outcome is not after.outcome:
        after = after.but(outcome=outcome)
    if after.request is call.request:
        tx.defer(_MOVE, row)
    else:
        request, sealed = texts.store_request(tx, call.id, after.request)
        tx.execute(_MOVE, row | {"sealed_request": sealed})
        after = after.but(request=request)
        if (request.arguments, request.facts) != (call.request.arguments, call.request.facts):
            subjects.note_more(tx, {call.id: subjects.of_stored(tx.vault, after)})
    if state is State.REJECTED and (named := subjects.of_texts(tx.vault, outcome.message)):
        subjects.note_more(tx, {call.id: Subjects(named)})
    # A new ticket and a person's yes have entries of their own in the log.
    if state is not State.EXECUTING and (call.state, state) != (State.PENDING, State.APPROVED):
        _record_event(tx, after, call.ticket_id)
    had_a_yes = call.state in _AFTER_A_YES or call.request.failed_tries
    if call.proposed_at and had_a_yes and state in MAY_LAPSE and state not in OPEN:
        _note_dropped(tx, call)
    return after


def save_request(tx: Transaction, call: Call) -> Call:
    """Store a changed request, where the call's state stays as it is."""
    request, sealed = texts.store_request(tx, call.id, call.request)
    tx.execute(_UPDATE, {"call_id": call.id, "sealed_request": sealed})
    return call.but(request=request)


def carry_over(tx: Transaction, call: Call) -> None:
    """Store a proposal's new mandate, with what follows from that. Its state stays as it is."""
    tx.execute(_UPDATE, {"call_id": call.id} | _moving(save_request(tx, call)))
    subjects.note_more(tx, {call.id: subjects.with_leaks(tx.vault, Subjects(), call.request.leaks)})
    tx.record("proposal_kept", call_id=call.id, mandate_id=call.mandate_id)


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


def hasten(tx: Transaction, due_at: float) -> None:
    """After the clock has gone back: no call that is under way waits for longer than this."""
    late = calls.c.open.is_not(None), calls.c.open != State.PENDING, calls.c.due_at > due_at
    tx.execute(update(calls).where(*late).values(due_at=due_at))


def erase(tx: Transaction, ids: Collection[str], settled_before: float) -> set[str]:
    """Drop the text of those that were settled by then. Gives their ids."""
    return drop_text(tx, ids, calls.c.settled_at < settled_before)


def drop_text(tx: Transaction, ids: Collection[str], *conditions: ColumnElement[bool]) -> set[str]:
    """With the digests by which the calls were found. Gives their ids."""
    blank = update(calls).values(sealed_request=None, sealed_outcome=None, is_searchable=True)
    erased = blank.where(calls.c.id.in_(ids), *conditions).returning(calls.c.id)
    gone = set(tx.execute(erased).scalars())
    for table in (large_texts, file_parts, call_subjects, typed_forms):
        tx.execute(delete(table).where(table.c.call_id.in_(gone)))
    return gone


def find(tx: Transaction, call_id: str, *, text: bool = True) -> Call | None:
    """Without `text`, large arguments and results are left out, and a quick transaction can ask."""
    rows = [row for need in needs_of_finding(call_id) for row in tx.look_up(need)]
    return next(_calls(tx, rows, text), None)


def needs_of_finding(call_id: str) -> list[Question]:
    usable = call_id.isascii() and call_id.isprintable() and len(call_id) <= _LONGEST_ID
    return [_BY_ID(call_id)] if usable else []


def find_all(tx: Transaction, ids: Collection[str], *, text: bool = True) -> list[Call]:
    return list(_calls(tx, tx.execute(_BY_IDS, {"ids": list(ids)}), text))


def _calls(tx: Transaction, rows: Iterable[Sequence[Any]], text: bool) -> Iterator[Call]:
    found = (from_row(tx.vault, row) for row in rows)
    return (texts.with_text(tx, call) for call in found) if text else found


def standings(tx: Transaction, ids: Collection[str]) -> dict[str, tuple[State, str | None]]:
    """Each call's state and ticket, without its text."""
    rows = tx.execute(_STANDINGS, {"ids": padded(ids)})
    return {row.id: (State(row.state), row.ticket_id) for row in rows}


def open_calls(
    tx: Transaction, states: Collection[State], *conditions: ColumnElement[bool], text: bool = True
) -> Iterator[Call]:
    """Oldest first."""
    return _calls(tx, _open_rows(tx, calls.c, states, *conditions), text)


def waiting_of_agent(tx: Transaction, agent_id: str) -> Iterator[Call]:
    return open_calls(tx, WAITING, calls.c.agent_id == agent_id, text=False)


def waiting_under_mandate(tx: Transaction, mandate_id: str) -> Iterator[Call]:
    return open_calls(tx, WAITING, calls.c.mandate_id == mandate_id, text=False)


def proposals_in_thread(
    tx: Transaction, agent_id: str, thread: str, answers: str | None, most: int
) -> list[Call]:
    """The agent's latest that were made with a key of the thread, or answer its one message."""
    c = calls.c
    found = {
        row.seq: row
        for about in (c.thread == thread, c.answers == (answers or ""))
        for row in tx.execute(select(calls).where(about, c.proposed_at + 0 > 0))
        if row.agent_id == agent_id
    }
    return list(_calls(tx, (found[seq] for seq in sorted(found)[-most:]), text=False))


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


def from_row(vault: Vault, row: Sequence[Any]) -> Call:
    """`row` has the table's columns, in their order. The call has no large text."""
    stored = dict(zip(_COLUMNS, row, strict=True))
    values = {name: stored[name] for name in (*_FIXED, *_MOVING)}
    values |= {"state": State(stored["state"]), "code": stored["code"] and Code(stored["code"])}
    if sealed := stored["sealed_outcome"]:
        values["outcome"] = texts.decrypt_outcome(vault, stored["id"], sealed)
    if sealed := stored["sealed_request"]:
        values["request"] = texts.decrypt_request(vault, stored["id"], sealed)
    return Call(**values)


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
