"""What a connector can tell the person who decides: the thread that a call is about, as it is now,
and what will be put under the call's text."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from gateway.approvals.views import CallView
from gateway.catalog.manifests import ATTACHMENTS
from gateway.gate.look_ups import (
    LookUpOutage,
    fetch_answered,
    start_of_window,
    thread_now,
    window_meta,
)
from gateway.hap.canonical import Json
from gateway.policy.reads import date_at, value_at
from gateway.policy.tools import Tool
from gateway.store.calls.call import State
from gateway.upstream.connectors import Connectors
from gateway.upstream.messages import METHOD_NOT_FOUND
from gateway.upstream.replies import Answered, NotRun

PREVIEW = "hap/preview"


class Item(NamedTuple):
    thing: Any
    """As the connector gives it."""
    date: float | None
    is_the_answered: bool
    is_ours: bool
    is_new: bool
    """Whether it was sent or received since the call was made."""


class Thread(NamedTuple):
    items: Sequence[Item] = ()
    """Oldest first."""
    colleagues_replies: Sequence[str] = ()
    """Their ids. A yes that names them is given in the knowledge of them."""

    @property
    def news(self) -> str:
        new = [item for item in self.items if item.is_new]
        sent = sum(item.is_ours for item in new)
        said = ["A colleague has answered this thread."] if self.colleagues_replies else []
        if new:
            said.append(f"Since the proposal: {sent} sent, {len(new) - sent} received.")
        return " ".join(said)


async def thread_of(connectors: Connectors, tool: Tool | None, seen: CallView) -> Thread:
    """Empty where the connector tells of none. Raises LookUpFailed."""
    call, values, mandate = seen.call, seen.call.request.glimpse or {}, seen.mandate
    answers = tool.rule.answers if tool and tool.follows_threads else None
    if not (tool and answers and mandate and answers.argument in values and tool.pin == call.pin):
        return Thread()
    reader, hap = str(answers.thread.tool), window_meta(start_of_window([mandate], tool, call.at))
    fetching = fetch_answered(connectors, tool, values, hap, reader)
    if call.state is State.PENDING:
        things, state = await asyncio.gather(fetching, thread_now(connectors, tool, call, mandate))
    else:
        things, state = await fetching, None
    read, items = tool.manifest.tools[reader].read, []
    known = call.request.facts.thread if call.request.facts else None
    is_after = False
    for thing in things if isinstance(things, list) else ():
        date = date_at(thing, read.date_path) if read and read.date_path else None
        id = value_at(thing, answers.id_argument)
        is_ours = any(value_at(thing, path) != wanted for path, wanted in answers.require.items())
        # A mail server tells only the second. In the call's own, what the look-up missed is new.
        was_known = known is not None and id in (*known.siblings, *known.by_colleagues)
        is_new = (date or 0) > call.at or (date == int(call.at) and is_after and not was_known)
        items.append(Item(thing, date, id == values[answers.argument], is_ours, is_new))
        is_after = is_after or items[-1].is_the_answered
    return Thread(items, state.by_colleagues if state else ())


async def ending_of(connectors: Connectors, tool: Tool | None, seen: CallView) -> str:
    """What a proposal would get under its text, such as a signature. Raises LookUpOutage."""
    call, values = seen.call, seen.call.request.arguments
    if not (tool and values and tool.pin == call.pin and call.state is State.PENDING):
        return ""
    return await ending_for(connectors, tool, values)


async def ending_for(connectors: Connectors, tool: Tool, values: Json) -> str:
    """Only a connector that names its target is asked."""
    if not (tool.listing.target and tool.address_arguments):
        return ""
    arguments = {name: value for name, value in values.items() if name != ATTACHMENTS}
    asked = {"name": tool.upstream_name, "arguments": arguments}
    reply = await connectors.request(tool.connector, PREVIEW, asked)
    if isinstance(reply, Answered) and isinstance(ending := reply.result.get("ending"), str):
        return ending
    if isinstance(reply, NotRun) and reply.error_code == METHOD_NOT_FOUND:
        return ""
    raise LookUpOutage("could not be finished.")
