"""Setting an agent's wake-up address, which is for admins and the leads of its team.

Where `by` is None, an operator acts at a terminal.
"""

from gateway.admin.permissions import leads, may_grant
from gateway.catalog.catalog import Catalog
from gateway.errors import Code, Refusal
from gateway.gate.toolbox import Toolbox
from gateway.identity import wake_addresses
from gateway.identity.agents import Agent, Status, agent_by_id
from gateway.identity.teams import all_teams
from gateway.identity.users import User, all_users
from gateway.identity.wake_addresses import all_addresses
from gateway.mandates.signed import all_mandates, mandates_of
from gateway.policy.threads import reply_mapping
from gateway.store import wake_ups
from gateway.store.database import Transaction
from gateway.waking.destinations import checked_url
from gateway.waking.open_messages import window_start
from gateway.waking.states import Trouble, WakeState, state_of


def is_in_charge(tx: Transaction, user: User | None, agent: Agent) -> bool:
    """Whether the user may see the agent's wake-ups, turn them off, and have them sent again."""
    return user is None or user.admin or leads(user, all_teams(tx).of_agent.get(agent.id))


def may_set(tx: Transaction, user: User | None, agent: Agent) -> bool:
    """The address gets keys to all of the agent's mandates, as a client that signs in does."""
    return user is None or (
        not user.removed and is_in_charge(tx, user, agent) and may_grant(tx, user, agent.id)
    )


def _require_in_charge(tx: Transaction, user: User | None, agent: Agent) -> None:
    if not is_in_charge(tx, user, agent):
        message = "Only an admin, or a lead of the agent's team, manages its wake-ups. Ask one."
        raise Refusal(Code.NOT_PERMITTED, message, "user")


def set_address(tx: Transaction, agent: Agent, url: str, by: User | None = None) -> str:
    """Gives the secret that signs its wake-ups."""
    _require_in_charge(tx, by, agent)
    if not may_set(tx, by, agent):
        message = (
            f"{agent.name} holds a mandate over what another team has, and the address would get "
            "keys to that. Ask an admin, or someone who leads both teams."
        )
        raise Refusal(Code.NOT_PERMITTED, message, "user")
    if agent.status is Status.REVOKED:
        raise Refusal(Code.INVALID_INPUT, f"{agent.name} was revoked. Add a new agent.", "agent")
    return wake_addresses.set_address(tx, agent, checked_url(url), by)


def remove_address(tx: Transaction, agent: Agent, by: User | None = None) -> None:
    _require_in_charge(tx, by, agent)
    wake_addresses.remove_address(tx, agent, by)


def suspend_addresses_beyond_reach(tx: Transaction, by: User | None) -> None:
    """After a change of rights: those that their user could not set today."""
    for agent_id, address in all_addresses(tx).items():
        agent, user = agent_by_id(tx, agent_id), all_users(tx).get(address.set_by or "")
        if not (address.is_suspended or may_set(tx, user, agent)):
            wake_addresses.suspend_address(tx, agent, by)


def send_again(tx: Transaction, agent: Agent, by: User | None = None) -> int:
    """Those that have failed, and those that are still open after their key ran out."""
    _require_in_charge(tx, by, agent)
    if (address := all_addresses(tx).get(agent.id)) is None or address.is_suspended:
        message = f"{agent.name} has no wake-up address in force. Set one first."
        raise Refusal(Code.INVALID_INPUT, message, "url")
    if count := wake_ups.retry_now(tx, agent.id) + wake_ups.announce_unanswered(tx, agent.id):
        tx.record("agent_woken_again", agent_id=agent.id, messages=count, by=by and by.id)
    return count


def state_for(tx: Transaction, agent: Agent, user: User | None, catalog: Catalog) -> WakeState:
    """It also says if no mandate gives the agent anything to be woken for."""
    _require_in_charge(tx, user, agent)
    state = state_of(tx, agent)
    if state.address and (trouble := _never_woken(tx, agent, catalog)):
        state.troubles.append(trouble)
    return state


def _never_woken(tx: Transaction, agent: Agent, catalog: Catalog) -> Trouble | None:
    active = [m for m in mandates_of(tx, agent.id) if m.status(tx.latest) == "active"]
    covered = {each.id: each for m in active for each in m.terms.manifests(catalog)}
    mailboxes, tools = (
        [each for each in covered.values() if reply_mapping(each)],
        Toolbox(catalog, {}).tools,
    )
    if silent := ", ".join(each.id for each in mailboxes if not each.lister):
        what = f"{agent.name} is not woken for {silent}, whose manifest has no `threads`."
        return Trouble("idle", what, "Ask the operator to add that, as in the shipped manifest.")
    listers = (tools[each.exposed(each.lister)] for each in covered.values() if each.lister)
    if all(window_start(active, lister, tx.latest) is None for lister in listers):
        what = f"{agent.name} is not woken: it has no active mandate that lets it read a mailbox."
        return Trouble("idle", what, "Give it one.")
    return None


def states_in_charge(tx: Transaction, user: User) -> list[WakeState]:
    """Of the agents that have an address, or need one."""

    def concerned() -> list[Agent]:
        strict = (m for m in all_mandates(tx) if m.terms.file.rules.one_thread)
        ids = dict.fromkeys([*all_addresses(tx), *(id for m in strict for id in m.parties.agents)])
        return [agent_by_id(tx, id) for id in ids]

    agents = tx.cached("agents that are woken, or need to be", concerned)
    return [state_of(tx, agent) for agent in agents if is_in_charge(tx, user, agent)]
