"""The record of what was done under which ticket: changes, refusals, and spent tickets."""

import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from email_connector.blanking import causes
from email_connector.details import message_in
from email_connector.engines import Transaction
from email_connector.errors import Refused, Uncertain
from email_connector.messages import Message, compact, timestamp
from email_connector.settings import Mode
from email_connector.tickets import Ticket

State = Literal["executed", "void", "unknown"]
SENDING_TOOLS = ("send_message", "hand_over")


@dataclass(frozen=True)
class Permit:
    """The ticket of one change. Where tickets go unchecked there is at most an id."""

    tool: str | None
    ticket_id: str | None
    ticket: Ticket | None = None


@dataclass(frozen=True)
class Effect:
    document_id: str | None
    summary: str
    result: dict[str, Any]


class Ledger:
    """Live mail has tables of its own. Spent tickets are shared, and no clear removes them."""

    def __init__(self, mode: Mode) -> None:
        self.mode = mode
        prefix = "live_" if mode == "live" else ""
        self.messages = f"{prefix}messages"
        self.changes = f"{prefix}changes"
        self.refusals = f"{prefix}refusals"

    def state(self, transaction: Transaction, ticket_id: str | None) -> State | None:
        if ticket_id is None:
            return None
        row = transaction.row("SELECT state FROM spent_tickets WHERE receipt_id = ?", ticket_id)
        return row["state"] if row else None

    def refuse_if_spent(self, transaction: Transaction, permit: Permit) -> Exception | None:
        state = self.state(transaction, permit.ticket_id)
        if state is None:
            return None
        # A plain refusal would tell the gateway that nothing ever ran under this ticket.
        error = (
            Refused("This ticket is void: it can never be spent. Make the call again.")
            if state == "void"
            else Uncertain("This ticket was already spent. Nothing was done a second time.")
        )
        self.note_refusal(transaction, permit, error)
        return error

    def refuse(self, transaction: Transaction, permit: Permit, error: Refused) -> Exception:
        """Record a refusal, and void a valid ticket, so that the call cannot run later."""
        if spent := self.refuse_if_spent(transaction, permit):
            return spent
        self.note_refusal(transaction, permit, error)
        if permit.ticket is not None:
            self.spend(transaction, permit, "void")
        return error

    def act(
        self, transaction: Transaction, permit: Permit, change: Callable[[], Effect]
    ) -> Effect | Exception:
        """For a change that is all in the database. It refuses before its first write."""
        if spent := self.refuse_if_spent(transaction, permit):
            return spent
        try:
            effect = change()
        except Refused as refusal:
            return self.refuse(transaction, permit, refusal)
        self.spend(transaction, permit, "executed", effect)
        self.note_change(transaction, permit, effect)
        return effect

    def spend(
        self, transaction: Transaction, permit: Permit, state: State, effect: Effect | None = None
    ) -> None:
        if permit.ticket_id is None:
            return
        # A message's text is not copied here, where it would outlive a clear.
        result = effect and effect.result
        if result and permit.tool in SENDING_TOOLS:
            result = {"id": result["id"], "folder": "sent"}
        row = {
            "receipt_id": permit.ticket_id,
            "at": timestamp(),
            "mode": self.mode,
            "tool": permit.tool,
            "state": state,
            "document_id": effect and effect.document_id,
            "ticket": permit.ticket and compact(permit.ticket),
            "result": result and compact(result),
        }
        transaction.insert("spent_tickets", row)

    def result(self, transaction: Transaction, ticket_id: str) -> dict[str, Any]:
        """What the change under an executed ticket answered."""
        (spent,) = transaction.rows("SELECT * FROM spent_tickets WHERE receipt_id = ?", ticket_id)
        table = Ledger(spent["mode"]).messages
        sent = transaction.row(f"SELECT * FROM {table} WHERE id = ?", spent["document_id"])
        if not sent or spent["tool"] not in SENDING_TOOLS or causes(transaction, [sent["id"]]):
            return dict(json.loads(spent["result"]))
        indexed = transaction.row("SELECT * FROM mail_index WHERE id = ?", sent["id"])
        message = replace(message_in(indexed), body=sent["body"]) if indexed else None
        return (message or Message.from_row(sent)).in_full()

    def note_change(self, transaction: Transaction, permit: Permit, effect: Effect) -> None:
        row = _entry(permit) | {"document_id": effect.document_id, "summary": effect.summary}
        transaction.insert(self.changes, row)

    def note_refusal(self, transaction: Transaction, permit: Permit, error: Exception) -> None:
        transaction.insert(self.refusals, _entry(permit) | {"message": str(error)})


def _entry(permit: Permit) -> dict[str, Any]:
    return {
        "id": str(uuid.uuid4()),
        "at": timestamp(),
        "tool": permit.tool,
        "receipt_id": permit.ticket_id,
    }
