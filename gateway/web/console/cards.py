"""A call with all that a person needs to judge it."""

import asyncio
from dataclasses import dataclass, replace

from gateway.app import App
from gateway.approvals.decisions import may_decide
from gateway.approvals.views import CallView
from gateway.gate.toolbox import LookUpFailed, Toolbox, fetch_answered
from gateway.identity.users import User
from gateway.mandates.signed import Allowance, allowances
from gateway.policy.tools import Tool
from gateway.store.calls.call import Call
from gateway.store.transactions import Transaction
from gateway.web.console.letters import Letter, answered_letter, as_text, gist, letter

# A slow mailbox must not hold up the list. A call's own page waits for longer.
SECONDS_IN_A_LIST, SECONDS_ALONE = 2, 15
_LONGEST_IN_A_LIST = 50_000


@dataclass(frozen=True)
class Card:
    seen: CallView
    tool: Tool | None
    letter: Letter | None
    """None if the arguments were unreadable, or were erased."""
    allowances: list[Allowance]
    mine: bool
    """Whether the user is one who decides on it."""
    waits: bool
    lapsed: bool
    answered: Letter | None = None
    answered_problem: str | None = None

    @property
    def call(self) -> Call:
        return self.seen.call

    @property
    def long(self) -> bool:
        """Too long for a list, where it is then not decided: nobody approves what was cut off."""
        return len(as_text(self.call.request.arguments)) > _LONGEST_IN_A_LIST

    @property
    def gist(self) -> str:
        return gist(self.call.request.arguments, self.tool)

    @property
    def sender(self) -> str | None:
        senders = self.answered.parties.get("from") if self.answered else None
        return senders[0].address if senders else None


def card(tx: Transaction, toolbox: Toolbox, user: User, seen: CallView) -> Card:
    call, tool = seen.call, toolbox.tools.get(seen.call.tool)
    arguments = call.request.arguments
    waits = call.waits(tx.now)
    limits = allowances(tx, seen.mandate) if seen.mandate and waits else ()
    return Card(
        seen,
        tool,
        None if arguments is None else letter(arguments, tool),
        [each for each in limits if tool and each.action_type == tool.rule.action_type],
        may_decide(seen, user),
        waits,
        call.lapsed(tx.now),
    )


async def with_answered_message(app: App, shown: Card, seconds: float) -> Card:
    """Adds the message that the call answers, as its connector has it now."""
    tool, arguments = shown.tool, shown.call.request.arguments or {}
    if not (tool and tool.rule.answers and tool.rule.answers.argument in arguments):
        return shown
    if tool.listing.up and tool.pin != shown.call.pin:
        problem = "cannot be shown, since the connector has changed."
    else:
        try:
            async with asyncio.timeout(seconds):
                thing = await fetch_answered(app.connectors, tool, arguments)
            return replace(shown, answered=answered_letter(thing, tool))
        except LookUpFailed as error:
            problem = f"{str(error).partition('. ')[0]}."  # the advice that follows is for agents
        except TimeoutError:
            problem = "did not come in time. Open the proposal to wait longer."
    return replace(shown, answered_problem=f"The message {problem}")
