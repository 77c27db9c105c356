"""The record of what the approval service has been asked. The write lock picks one asker."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, delete, insert, select, update

from gateway.errors import Code
from gateway.store.calls import records
from gateway.store.calls.call import Call, State
from gateway.store.database import Transaction
from gateway.store.tables.calls import calls
from gateway.store.tables.calls import webhook_questions as questions

_WAITS = calls.c.open.is_not(None) & (calls.c.open == State.PENDING)
_SAME_ROUND = (questions.c.call_id == calls.c.id) & (questions.c.proposed_at == calls.c.proposed_at)
_STALE = ~select(calls.c.id).where(_SAME_ROUND, _WAITS).exists()


class Question(NamedTuple):
    """One round of a proposal: one that is reopened or comes back is a new question."""

    service: str
    call: Call
    id: str | None
    """The service's. None until it has been asked."""
    failures: int

    @property
    def row(self) -> ColumnElement[bool]:
        return and_(
            questions.c.service == self.service,
            questions.c.call_id == self.call.id,
            questions.c.proposed_at == self.call.proposed_at,
        )

    @property
    def name(self) -> str:
        return f"{self.call.id}-{round((self.call.proposed_at or 0) * 1e6)}"


def due(tx: Transaction, service: str, busy: Collection[str], limit: int) -> list[str]:
    """The calls to ask about or to poll: new ones first, then those that have waited longest."""
    asked = calls.outerjoin(questions, _SAME_ROUND & (questions.c.service == service))
    query = select(calls.c.id, calls.c.seq, questions.c.due_at).select_from(asked)
    rows = tx.execute(
        query.where(
            _WAITS,
            calls.c.expires_at > tx.now,
            calls.c.code != Code.APPROVAL_REQUIRED,  # above a cap, only named approvers decide
            questions.c.call_id.is_(None) | (questions.c.due_at <= tx.now),
        )
    )
    in_turn = sorted(rows, key=lambda row: (row.due_at or 0, row.seq))
    return [row.id for row in in_turn if row.id not in busy][:limit]


def claim(
    tx: Transaction, service: str, busy: Collection[str], limit: int, poll_seconds: float
) -> list[Question]:
    """Committed before the request is made, so that a crash cannot lead to a second one."""
    tx.execute(delete(questions).where(_STALE))
    claimed = []
    for call in records.find_all(tx, due(tx, service, busy, limit), text=False):
        question = Question(service, call, None, 0)
        if row := tx.execute(select(questions).where(question.row)).first():
            id = row.sealed_id and tx.vault.decrypt(row.sealed_id, question.name)
            question = Question(service, call, id, row.failures)
            again = tx.now + poll_seconds if id else None
            tx.execute(update(questions).where(question.row).values(due_at=again))
        else:
            key = {"service": service, "call_id": call.id, "proposed_at": call.proposed_at}
            tx.execute(insert(questions), key | {"failures": 0})
        claimed.append(question)
    return claimed


def asked(tx: Transaction, question: Question, id: str, poll_seconds: float) -> bool:
    """False if the service has given this id before. The older question then loses it."""
    digest = tx.vault.digest("question", question.service, id)
    older = update(questions).where(questions.c.id_digest == digest, ~question.row)
    reused = tx.execute(older.values(sealed_id=None, id_digest=None, due_at=None)).rowcount
    tx.execute(
        update(questions)
        .where(question.row)
        .values(
            sealed_id=tx.vault.encrypt(id, question.name),
            id_digest=digest,
            failures=0,
            due_at=tx.now + poll_seconds,
        )
    )
    return not reused


def hasten(tx: Transaction) -> None:
    """After the clock has gone back."""
    tx.execute(update(questions).where(questions.c.due_at > tx.now).values(due_at=tx.now))


def postpone(tx: Transaction, question: Question, failures: int, seconds: float) -> None:
    has_id = questions.c.sealed_id.is_not(None)
    unchanged = question.row & (~has_id if question.id is None else has_id)
    later = {"failures": failures, "due_at": tx.now + seconds}
    tx.execute(update(questions).where(unchanged).values(later))
