"""How an agent's wake-ups are doing, in words for the console, the chat and the commands."""

import shlex
from typing import Literal, NamedTuple

from gateway.identity.agents import Agent, Status, agent_by_id
from gateway.identity.wake_addresses import WakeAddress, all_addresses
from gateway.mandates.signed import mandates_of
from gateway.policy.threads import standing_key_refusal
from gateway.store import wake_ups
from gateway.store.database import Transaction
from gateway.store.wake_ups import Counts

Kind = Literal["needed", "suspended", "failing", "unlisted", "unanswered", "idle"]
_OPTIONS = {"needed": "--url URL", "suspended": "--url URL", "unanswered": "--again"}


class Trouble(NamedTuple):
    kind: Kind
    what: str
    way_out: str

    def at_a_terminal(self, agent: Agent) -> str:
        """With the command that mends it, if there is one."""
        option = _OPTIONS.get(self.kind)
        command = f" `hap-gateway agent wake {shlex.quote(agent.name)} {option}` does that."
        return f"{self.what} {self.way_out}{command if option else ''}"


class WakeState(NamedTuple):
    agent: Agent
    address: WakeAddress | None
    counts: Counts
    troubles: list[Trouble]

    @property
    def word(self) -> str:
        """off, on, failing or suspended."""
        kinds = {each.kind for each in self.troubles}
        if self.address is None or self.address.is_suspended:
            return "suspended" if self.address else "off"
        return "failing" if kinds & {"failing", "unlisted"} else "on"


def state_of(tx: Transaction, agent: Agent) -> WakeState:
    name, troubles = agent.name, []
    if (address := all_addresses(tx).get(agent.id)) is None:
        held = () if agent.status is Status.REVOKED else mandates_of(tx, agent.id)
        if standing_key_refusal(agent.id, held, tx.latest):
            what = f"{name} does nothing: it is held to one thread, and has no wake-up address."
            troubles.append(Trouble("needed", what, "Set one."))
        return WakeState(agent, None, Counts(), troubles)
    counts = wake_ups.counts(tx, agent.id)
    if address.is_suspended:
        what = f"{name} is not woken: the user who set its address no longer has that right."
        return WakeState(agent, address, counts, [Trouble("suspended", what, "Set it again.")])
    if counts.failing:
        what = f"The wake-ups of {name} keep failing: its receiver {counts.problem}."
        way_out = (
            f"{_messages(counts.waiting)} waiting. Check that it runs at that address, with the "
            "newest secret. They go by themselves once it is back."
        )
        troubles.append(Trouble("failing", what, way_out))
    if unlisted := wake_ups.outages(tx, agent.id):
        what = f"{name} is not woken, since {', '.join(unlisted)} does not list its open messages."
        troubles.append(Trouble("unlisted", what, "Ask the operator to look at the gateway's log."))
    if counts.unanswered:
        what = f"{_messages(counts.unanswered)} still open, though {name} was woken and had time."
        way_out = "Answer by hand, or have the agent woken again."
        troubles.append(Trouble("unanswered", what, way_out))
    return WakeState(agent, address, counts, troubles)


def states_with_an_address(tx: Transaction) -> list[WakeState]:
    return [state_of(tx, agent_by_id(tx, id)) for id in all_addresses(tx)]


def _messages(count: int) -> str:
    return "1 message is" if count == 1 else f"{count:,} messages are"
