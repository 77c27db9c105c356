"""What `up --example` makes on its first start."""

from typing import NamedTuple

from gateway.catalog.catalog import SHIPPED
from gateway.catalog.documents import read_document
from gateway.gate.gate import Gate, ToolCall
from gateway.identity.agents import add_agent, all_agents
from gateway.identity.credentials import Caller, new_key
from gateway.identity.users import add_user, current_users
from gateway.mandates.drafts import read_draft
from gateway.operate.administration import apply_mandate
from gateway.store.transactions import Transaction

USER, AGENT, SETUP_AGENT = "admin", "helpdesk", "setup"


class Example(NamedTuple):
    key: str
    inbox_problem: str | None


async def make_example(gate: Gate) -> Example | None:
    """None, and no change, where there are agents already."""
    drafts = [
        read_draft(SHIPPED / f"{name}.mandate.json", gate.catalog.current)
        for name in ("example", "setup")
    ]

    def make(tx: Transaction) -> tuple[str, Caller] | None:
        if all_agents(tx):
            return None
        owner = next(iter(current_users(tx)), None) or add_user(tx, USER)
        key = new_key(tx, add_agent(tx, AGENT))
        # Loading has an agent of its own, so that the helpdesk sees no sign of a simulation.
        loader = Caller(add_agent(tx, SETUP_AGENT).id)
        for draft in drafts:
            apply_mandate(tx, draft, owner)
        return key, loader

    if (made := await gate.database.write_async(make)) is None:
        return None
    key, loader = made
    package = read_document(SHIPPED / "example.package.json")
    result = await gate.call(ToolCall(loader, "load_simulation", {"package": package}))
    return Example(key, result["content"][0]["text"] if result.get("isError") else None)
