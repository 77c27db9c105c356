"""Reviewing what was closed, handed over, left to a person or came back, and reopening it."""

import math
from dataclasses import replace

from gateway.admin.permissions import call_in_sight, calls_in_sight, may_settle, require_may_settle
from gateway.approvals.views import CallView, view_call
from gateway.authority.tickets import stored_ticket
from gateway.errors import Code, Refusal
from gateway.gate.forwarding import ticket_meta
from gateway.gate.toolbox import LiveTools, Toolbox
from gateway.hap.windows import DAY
from gateway.identity.users import User
from gateway.policy.tools import Tool
from gateway.store.calls import remarks
from gateway.store.calls.call import State
from gateway.store.calls.remarks import Remark
from gateway.store.database import Database, Transaction
from gateway.upstream.connectors import Connectors
from gateway.upstream.messages import METHOD_NOT_FOUND
from gateway.upstream.replies import Answered, NotRun
from gateway.waking.again import after_reopening

TAKE_BACK = "hap/take_back"
REVIEWED_DAYS = 30
REOPENED = "Reopened. The message is open work again, unless it was dealt with in another way."
_PUTTING_AWAY = ("forward", "file")


def put_away(
    tx: Transaction,
    toolbox: Toolbox,
    user: User | None,
    limit: int,
    before: float = math.inf,
    agent_id: str | None = None,
) -> list[CallView]:
    """Newest first. With no `user`, as for whoever can run commands, everyone's."""
    tools = {
        name
        for tool in toolbox.tools.values()
        if tool.rule.effect in _PUTTING_AWAY
        for name in (tool.name, tool.manifest.action(tool.upstream_name))  # before a renaming
    }
    theirs = replace(calls_in_sight(tx, user), agent_id=agent_id, joined=None)
    span = tx.now - REVIEWED_DAYS * DAY, min(before, tx.latest + DAY)
    ids = remarks.put_away(tx, tools, theirs, span, limit)
    return [view_call(tx, id, text=False) for id in ids]


def undelivered(
    tx: Transaction, user: User | None, limit: int, agent_id: str | None = None
) -> list[CallView]:
    """The mail that came back, and that no one has noted yet. Newest first."""
    found: list[CallView] = []
    for id in remarks.standing(tx, Remark.UNDELIVERED, 0):
        seen = view_call(tx, id, text=False)
        is_in_sight = user is None or may_settle(tx, user, seen.call)
        if is_in_sight and agent_id in (None, seen.call.agent_id):
            found.append(seen)
        if len(found) == limit:
            break
    return found


def note_undelivered(tx: Transaction, call_id: str, user: User) -> CallView:
    seen = _in_charge(tx, user, call_id)
    if not seen.has(Remark.UNDELIVERED):
        raise Refusal(Code.INVALID_INPUT, "That call's mail has not come back.", "id")
    remarks.add(tx, seen.call.id, Remark.NOTED, user.id)
    return view_call(tx, seen.call.id)


def _in_charge(tx: Transaction, user: User, call_id: str) -> CallView:
    seen = call_in_sight(tx, user, call_id)
    require_may_settle(tx, user, seen.call)
    return seen


def can_be_reopened(seen: CallView, tool: Tool | None) -> bool:
    """Whether a call's page offers it. If the call's text is gone, its message may be gone too."""
    has_text = seen.call.request.arguments is not None
    return _is_put_away(seen, tool) and (has_text or not seen.call.ticket_id)


def _is_put_away(seen: CallView, tool: Tool | None) -> bool:
    went = seen.call.state is State.EXECUTED and tool and tool.rule.effect in _PUTTING_AWAY
    return bool(went or seen.has(Remark.LEFT)) and not seen.has(Remark.REOPENED)


class Closings:
    def __init__(self, database: Database, tools: LiveTools) -> None:
        self._database, self._tools = database, tools

    async def reopen(self, call_id: str, user: User) -> CallView:
        """The call's message is open work again. This sends nothing, and needs no mandate."""
        seen = await self._database.read_async(lambda tx: _in_charge(tx, user, call_id))
        call, connectors = seen.call, self._tools.connectors
        if seen.has(Remark.REOPENED):
            raise Refusal(Code.ALREADY_DECIDED, "Its message was reopened already.", "id")
        if call.ticket_id:
            await connectors.ready(call.connector or "")
        tool = self._tools.current.tools.get(call.tool)
        if not _is_put_away(seen, tool):
            message = (
                "The call did not close a message, hand one over or leave one to a person. For a "
                "proposal that ended unsent, use `hap-gateway approvals reopen`."
            )
            raise Refusal(Code.INVALID_INPUT, message, "id")
        if (
            tool
            and call.ticket_id
            and not await take_back(self._database, connectors, tool, call.ticket_id)
        ):
            message = (
                "The connector no longer has that message, as after an erasure, or cannot reopen "
                "one. Do it there."
            )
            raise Refusal(Code.NOT_FOUND, message, "id")

        def record(tx: Transaction) -> CallView:
            remarks.add(tx, call.id, Remark.REOPENED, user.id)
            if call.ticket_id:
                remarks.free_guards(tx, call.id)
            after_reopening(tx, call)
            return view_call(tx, call.id)

        return await self._database.write_async(record)


async def take_back(database: Database, connectors: Connectors, tool: Tool, ticket_id: str) -> bool:
    """Tell a connector that a ticket's message is open again. Gives whether it has that one."""
    ticket = await database.read_async(lambda tx: stored_ticket(tx, ticket_id))
    reply = await connectors.request(tool.connector, TAKE_BACK, ticket_meta(tool, ticket))
    if isinstance(reply, Answered):
        return reply.result.get("found") is True
    if isinstance(reply, NotRun) and reply.error_code == METHOD_NOT_FOUND:
        return False
    message = f"The message could not be opened again, since {reply.reason}. Try again later."
    raise Refusal(Code.CONNECTOR_UNAVAILABLE, message, "id")
