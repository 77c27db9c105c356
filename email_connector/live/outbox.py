"""What this connector has sent for real, and each send's state: unknown, then executed or void."""

import json
from collections.abc import Mapping, Sequence

from email_connector.engines import Row, Transaction
from email_connector.errors import Refused
from email_connector.ledger import Effect, Ledger, Permit
from email_connector.messages import Message

LEDGER = Ledger("live")

_WITH_STATE = "live_messages JOIN spent_tickets USING (receipt_id)"
_VALUES_A_STATEMENT = 500


def commit_to(transaction: Transaction, permit: Permit, message: Message) -> Exception | None:
    """Spend the ticket. From here on, a crash leaves the send unknown, and never repeats it."""
    if spent := LEDGER.refuse_if_spent(transaction, permit):
        return spent
    LEDGER.spend(transaction, permit, "unknown", _effect(message))
    transaction.insert("live_messages", message.row() | {"receipt_id": permit.ticket_id})
    return None


def confirm(transaction: Transaction, ticket_id: str, message: Message) -> None:
    if _leave_doubt(transaction, ticket_id, "executed"):
        LEDGER.note_change(transaction, Permit("send_message", ticket_id), _effect(message))


def withdraw(transaction: Transaction, permit: Permit, message: Message, why: Refused) -> None:
    if _leave_doubt(transaction, permit.ticket_id, "void"):
        transaction.run("DELETE FROM live_messages WHERE id = ?", message.id)
        LEDGER.note_refusal(transaction, permit, why)


def sent(transaction: Transaction, id: str) -> Row | None:
    return transaction.row(f"SELECT * FROM {_WITH_STATE} WHERE id = ? AND state = 'executed'", id)


def under_ticket(transaction: Transaction, ticket_id: str) -> Row | None:
    return transaction.row(f"SELECT * FROM {_WITH_STATE} WHERE receipt_id = ?", ticket_id)


def by_ticket(transaction: Transaction, ticket_ids: Sequence[str]) -> dict[str, Message]:
    sql = f"SELECT * FROM {_WITH_STATE} WHERE state = 'executed' AND receipt_id"
    return {
        row["receipt_id"]: Message.from_row(row) for row in _among(transaction, sql, ticket_ids)
    }


def answered(transaction: Transaction, ids: Sequence[str]) -> set[str]:
    """An answer in doubt counts, so that no one is invited to send it again."""
    sql = "SELECT in_reply_to FROM live_messages WHERE in_reply_to"
    return {row["in_reply_to"] for row in _among(transaction, sql, ids)}


def without_thread(transaction: Transaction, ids: Sequence[str]) -> set[str]:
    known = _among(transaction, "SELECT id FROM live_threads WHERE id", ids)
    return set(ids) - {row["id"] for row in known}


def keep_threads(transaction: Transaction, threads: Mapping[str, Sequence[str]]) -> None:
    """What a reply needs of a message, for when a colleague has moved that out of its folder."""
    for id, message_ids in threads.items():
        sql = "INSERT INTO live_threads (id, message_ids) VALUES (?, ?) ON CONFLICT DO NOTHING"
        transaction.run(sql, id, json.dumps(message_ids))


def kept_thread(transaction: Transaction, id: str) -> list[str] | None:
    row = transaction.row("SELECT message_ids FROM live_threads WHERE id = ?", id)
    return list(json.loads(row["message_ids"])) if row else None


def _among(transaction: Transaction, sql: str, values: Sequence[str]) -> list[Row]:
    rows = []
    for start in range(0, len(values), _VALUES_A_STATEMENT):
        some = values[start : start + _VALUES_A_STATEMENT]
        rows += transaction.rows(f"{sql} IN ({', '.join('?' * len(some))})", *some)
    return rows


def _leave_doubt(transaction: Transaction, ticket_id: str | None, state: str) -> bool:
    sql = "UPDATE spent_tickets SET state = ? WHERE receipt_id = ? AND state = 'unknown'"
    return transaction.run(sql, state, ticket_id) == 1


def _effect(message: Message) -> Effect:
    return Effect(message.id, message.subject, message.in_full())
