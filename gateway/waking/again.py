"""What a person's decision does to a wake-up. It is stored with the decision, and so not lost."""

from gateway.gate.snapshots import message_id_of
from gateway.identity.wake_addresses import all_addresses
from gateway.store import wake_ups
from gateway.store.calls.call import Call
from gateway.store.database import Transaction
from gateway.waking.open_messages import message_digest


def after_rejection(tx: Transaction, call: Call, *, wakes: bool) -> None:
    """A rejection that wakes no one also ends the retries of an earlier wake-up."""
    if call.agent_id not in all_addresses(tx):
        return
    if (row := wake_ups.of_call(tx, call.agent_id, _message(tx, call), call.thread)) is not None:
        (wake_ups.announce_anew if wakes else wake_ups.call_off)(tx, row)


def after_reopening(tx: Transaction, call: Call) -> None:
    """The message is open work again for every agent that had it, whoever put it away."""
    for agent_id in all_addresses(tx):
        if (row := wake_ups.of_call(tx, agent_id, _message(tx, call), call.thread)) is not None:
            wake_ups.announce_anew(tx, row)


def _message(tx: Transaction, call: Call) -> str | None:
    id, mode = message_id_of(tx.vault, call), (call.pin or "").rpartition(":")[0] or None
    return id and message_digest(tx.vault, call.connector, mode, id)
