"""What this connector has sent for real, and each send's state: unknown, then executed or void."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from email_connector import blanking, reads
from email_connector.engines import Row, Transaction
from email_connector.errors import Refused
from email_connector.index import ERASED, EXPIRED, FLAGS_OF, Index
from email_connector.ledger import Effect, Ledger, Permit
from email_connector.mail.threads import Mark, Role
from email_connector.messages import Message

LEDGER = Ledger("live")

_WITH_STATE = "live_messages JOIN spent_tickets USING (receipt_id)"


def commit_to(transaction: Transaction, permit: Permit, message: Message) -> Exception | None:
    """Spend the ticket. From here on, a crash leaves the send unknown, and never repeats it."""
    if spent := LEDGER.refuse_if_spent(transaction, permit):
        return spent
    LEDGER.spend(transaction, permit, "unknown", _effect(message))
    transaction.insert("live_messages", message.row() | {"receipt_id": permit.ticket_id})
    return None


def confirm(
    transaction: Transaction, ticket_id: str, message: Message, index: Index | None = None
) -> None:
    if not _leave_doubt(transaction, ticket_id, "executed"):
        return
    (spent,) = transaction.rows("SELECT tool FROM spent_tickets WHERE receipt_id = ?", ticket_id)
    LEDGER.note_change(transaction, Permit(spent["tool"], ticket_id), _effect(message))
    if index and (row := index.row(transaction, message.id)) and row["reader"] != ERASED:
        index.update(transaction, message.id, is_listed=1)
        if row["mark"] == Mark.TAKEN_BACK:  # a person was wrong that it never went
            index.mark(transaction, row, Mark.NONE)
        if row["role"] == Role.HAND_OVER:
            index.ask_for_flags(transaction, row["answers"], FLAGS_OF[Role.HAND_OVER])


def withdraw(
    transaction: Transaction,
    permit: Permit,
    message: Message,
    why: Refused,
    index: Index | None = None,
) -> None:
    if _leave_doubt(transaction, permit.ticket_id, "void"):
        for table in ("live_messages", "finishings"):
            transaction.run(f"DELETE FROM {table} WHERE id = ?", message.id)
        transaction.run("DELETE FROM filings WHERE receipt_id = ?", permit.ticket_id)
        LEDGER.note_refusal(transaction, permit, why)
        if index:
            index.remove(transaction, message.id)


def sent(transaction: Transaction, id: str) -> Row | None:
    return transaction.row(f"SELECT * FROM {_WITH_STATE} WHERE id = ? AND state = 'executed'", id)


def sent_message(transaction: Transaction, index: Index, id: str) -> Message | None:
    own, row = sent(transaction, id), index.row(transaction, id)
    if own is None or blanking.causes(transaction, [id]) or (row and row["reader"] == EXPIRED):
        return None
    indexed = reads.whole(transaction, index, [row])[0] if row else Message.from_row(own)
    return replace(indexed, subject=own["subject"])  # the index forgets it with the copy


def first_sent(transaction: Transaction, index: Index, since: str) -> str | None:
    """When the first mail under a ticket went, from that time on."""
    row = transaction.row(
        "SELECT received_at FROM mail_index WHERE mailbox = ? AND folder = 'sent' AND place >= ?"
        " AND ticket_id IS NOT NULL ORDER BY place LIMIT 1",
        *(index.mailbox, since),
    )
    return str(row["received_at"]) if row else None


def under_ticket(transaction: Transaction, ticket_id: str) -> Row | None:
    return under_tickets(transaction, [ticket_id]).get(ticket_id)


def under_tickets(transaction: Transaction, ticket_ids: Collection[str]) -> dict[str, Row]:
    rows = transaction.among(f"SELECT * FROM {_WITH_STATE} WHERE receipt_id", ticket_ids)
    return {row["receipt_id"]: row for row in rows}


def by_ticket(transaction: Transaction, ticket_ids: Sequence[str]) -> dict[str, Message]:
    rows = under_tickets(transaction, ticket_ids).items()
    return {id: Message.from_row(row) for id, row in rows if row["state"] == "executed"}


def answered(transaction: Transaction, ids: Sequence[str]) -> set[str]:
    """Those that this connector has written about, or may have."""
    sql = "SELECT in_reply_to FROM live_messages WHERE in_reply_to"
    return {row["in_reply_to"] for row in transaction.among(sql, ids)}


def _leave_doubt(transaction: Transaction, ticket_id: str | None, state: str) -> bool:
    sql = "UPDATE spent_tickets SET state = ? WHERE receipt_id = ? AND state = 'unknown'"
    return transaction.run(sql, state, ticket_id) == 1


def _effect(message: Message) -> Effect:
    return Effect(message.id, message.subject, message.in_full())
