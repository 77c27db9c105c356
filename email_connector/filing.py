"""Closing a message, handing it over, and a person's taking either back, in any mailbox."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

from email_connector import arguments as checked
from email_connector.addresses import Address
from email_connector.arguments import Arguments, Draft, HandOver
from email_connector.engines import Row, Transaction
from email_connector.errors import Refused
from email_connector.index import FLAGS_OF, Index
from email_connector.ledger import Effect, Ledger, Permit
from email_connector.mail.reader import NOT_SHOWN
from email_connector.mail.threads import Mark, Role
from email_connector.messages import Links, Message, compact, timestamp

CLOSED = "Closed"
"""The keyword on a closed message. It is also marked as read."""
REOPENING = f"-{CLOSED} -\\Seen"
_DOUBTS = {
    "fail": "The sender failed its check, so this address may be forged.",
    "spam": "This was marked as spam.",
    "bounce": "This is a bounce.",
    "auto_reply": "This is an automatic reply.",
}


def received(transaction: Transaction, index: Index, id: str) -> Row:
    row = index.row(transaction, id)
    if row is None or not row["is_listed"]:
        raise checked.unknown_message(id)
    if row["folder"] != "inbox":
        raise Refused("id names a message that we sent. Give the id of a message in the inbox.")
    return row


def close(
    transaction: Transaction, index: Index, ledger: Ledger, permit: Permit, arguments: Arguments
) -> Effect:
    id, reason = checked.closing(arguments)
    row = received(transaction, index, id)
    if row["mark"] == Mark.REOPENED:
        raise Refused(
            "A person has reopened this message, so it cannot be closed from here again. "
            "Answer it, or hand it over."
        )
    if row["mark"] != Mark.CLOSED:
        index.mark(transaction, row, Mark.CLOSED)
        index.ask_for_flags(transaction, id, f"+\\Seen +{CLOSED}")
    record(transaction, ledger, permit, {"id": id, "reason": reason})
    return Effect(id, reason, {"id": id, "closed": True})


def forward_of(original: Message, asked: HandOver, sender: Address) -> Message:
    """A reply to it goes to the customer, whether a colleague writes it or another agent.

    That is not so for a robot's mail or a possible forgery, which a forward must not make good.
    """
    doubt = _DOUBTS.get(original.sender_check) or _DOUBTS.get(original.kind)
    lines = {
        "Warning": doubt,
        "From": _shown([original.sender]),
        "Reply-To": _shown([original.reply_to] if original.reply_to else []),
        "Date": original.received_at,
        "To": ", ".join(original.to),
        "Cc": ", ".join(original.cc),
        "Subject": original.subject,
    }
    heading = "\n".join(f"{name}: {value}" for name, value in lines.items() if value)
    text = "[Attached:".join(original.body.rsplit(NOT_SHOWN, bool(original.attachments)))
    body = f"{asked.note}\n\n---------- Forwarded message ----------\n{heading}\n\n{text}"
    subject = " ".join(f"Fwd: {original.subject}".split())
    mail = Draft(asked.to, [], subject, body, original.id).sent_by(sender)
    customer = original.reply_to or original.sender
    links = Links(is_hand_over=True)
    return replace(mail, reply_to=customer if customer.email and not doubt else None, links=links)


def _shown(people: Sequence[Address]) -> str:
    return ", ".join(f"{name} <{email}>".strip() for name, email in people if email)


def record(transaction: Transaction, ledger: Ledger, permit: Permit, arguments: Arguments) -> None:
    """The arguments as the ticket binds them, which `audit reconcile` compares."""
    row = {"id": str(uuid.uuid4()), "at": timestamp(), "mode": ledger.mode, "tool": permit.tool}
    row |= {"receipt_id": permit.ticket_id, "message_id": arguments["id"]}
    transaction.insert("filings", row | {"arguments": compact(arguments)})


def take_back(transaction: Transaction, index: Index, ticket_id: str) -> bool:
    """A person says that a ticket's message is open again. Gives whether the ticket has one.

    That undoes a closing or a hand-over, or says that a mail in doubt never went.
    """
    spent = transaction.row("SELECT * FROM spent_tickets WHERE receipt_id = ?", ticket_id)
    filing = transaction.row("SELECT * FROM filings WHERE receipt_id = ?", ticket_id)
    row = index.row(transaction, spent["document_id"] or "") if spent else None
    if not (spent and row and (filing or spent["state"] == "unknown")):
        return False
    original = index.row(transaction, filing["message_id"]) if filing else None
    if spent["state"] == "executed" and not (original and original["is_listed"]):
        return False
    if row["folder"] == "sent":
        index.mark(transaction, row, Mark.TAKEN_BACK)
    if filing and original and spent["state"] == "executed" and not filing["reopened_at"]:
        sql = "UPDATE filings SET reopened_at = ? WHERE id = ?"
        transaction.run(sql, timestamp(), filing["id"])
        index.mark(transaction, original, Mark.REOPENED)
        handed_over = FLAGS_OF[Role.HAND_OVER].replace("+", "-")
        index.ask_for_flags(transaction, original["id"], f"{REOPENING} {handed_over}")
    return True
