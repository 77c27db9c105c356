"""What surrounds every page: how much waits, and what everyone should know."""

from dataclasses import dataclass

from gateway.approvals.views import open_proposals
from gateway.gate.gate import Gate
from gateway.identity.users import User
from gateway.store.transactions import Transaction


@dataclass(frozen=True)
class Frame:
    now: float
    waiting: int
    held: bool
    live: list[str]


def frame(tx: Transaction, gate: Gate, user: User) -> Frame:
    waiting = sum(seen.concerns(user) for seen in open_proposals(tx))
    live = [id for id, listing in gate.connectors.listings.items() if listing.mode == "live"]
    return Frame(tx.now, waiting, tx.held, live)
