"""What `--example` makes: an admin, an agent with a mandate, and an inbox."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gateway.admin.mandates import apply_mandate
from gateway.app import App
from gateway.catalog.catalog import SHIPPED
from gateway.catalog.documents import read_document
from gateway.catalog.mailboxes import FIRST
from gateway.diagnostics.leftovers import EXAMPLE_AGENT, EXAMPLE_LOADER
from gateway.gate.pipeline import ToolCall
from gateway.hap.canonical import Json
from gateway.identity.agents import Agent, Caller, Status, add_agent, all_agents, has_key, new_key
from gateway.identity.users import add_user, current_users
from gateway.mandates.drafts import parse_draft
from gateway.store.calls import history
from gateway.store.calls.call import TICKETED
from gateway.store.database import Transaction

USER, AGENT, SETUP_AGENT = "admin", EXAMPLE_AGENT, EXAMPLE_LOADER


class MadeExample(NamedTuple):
    key: str
    inbox_problem: str | None


def example_inbox() -> Json:
    """The example package's plain letters, and then a thread, a form, a robot and a photo."""
    package = read_document(SHIPPED / "example.package.json")
    more = read_document(Path(__file__).with_name("example_cases.json"))
    return dict(package, cases=[*package["cases"], *more["cases"]])


async def make_example(
    app: App, show: Callable[[Transaction, MadeExample], None] | None = None
) -> MadeExample | None:
    """On the first start. None, and no change, if there are other agents, or it is finished.

    The key is made last, and is kept only once `show` has returned. So a start that was cut short
    has left an agent with no key, and the next one goes on from there.
    """
    # Only over the first mailbox: one that was added before the first start may be real.
    files = (read_document(SHIPPED / f"{name}.mandate.json") for name in ("desk", "setup"))
    drafts = [parse_draft(file | {"connectors": [FIRST]}, app.catalog.current) for file in files]

    def begin(tx: Transaction) -> dict[str, Agent] | None:
        if not all_agents(tx):
            owner = next(iter(current_users(tx)), None) or add_user(tx, USER)
            add_agent(tx, AGENT)
            add_agent(tx, SETUP_AGENT)  # so that the helpdesk sees no sign of a simulation
            for draft in drafts:
                apply_mandate(tx, draft, owner)
        return _unfinished(tx)

    if (agents := await app.database.write_async(begin)) is None:
        return None
    loader, package = Caller(agents[SETUP_AGENT].id), example_inbox()
    result = await app.gate.call(ToolCall(loader, "load_simulation", {"package": package}))

    def finish(tx: Transaction) -> MadeExample | None:
        if _unfinished(tx) is None:
            return None  # another worker was quicker
        # A mailbox that an earlier start has loaded refuses this load.
        loaded = any(call.state in TICKETED for call in history.latest(tx, 100, loader.agent_id))
        problem = None if loaded or not result.get("isError") else result["content"][0]["text"]
        made = MadeExample(new_key(tx, agents[AGENT]), problem)
        if show:
            show(tx, made)
        return made

    return await app.database.write_async(finish)


def _unfinished(tx: Transaction) -> dict[str, Agent] | None:
    agents = all_agents(tx)
    by_name = {agent.name: agent for agent in agents if agent.status is Status.ACTIVE}
    only_ours = len(agents) == 2 and by_name.keys() == {AGENT, SETUP_AGENT}
    return by_name if only_ours and not has_key(tx, by_name[AGENT]) else None
