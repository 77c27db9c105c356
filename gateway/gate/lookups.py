"""Fetching the thing that a call answers. Nothing that the agent says of it is trusted."""

from typing import Any

from gateway.gate.reads import date_at, payload, value_at
from gateway.gate.records import Facts, Json
from gateway.gate.tools import Tool
from gateway.mandates.addresses import read_address
from gateway.upstream.connectors import Connectors
from gateway.upstream.replies import Answered


class LookUpFailed(Exception):
    """Its text completes the sentence "The message …"."""


async def fetch_answered(connectors: Connectors, tool: Tool, values: Json) -> Any:
    """What the manifest's read tool gives for the id in a call's arguments."""
    answers = tool.rule.answers
    assert answers
    wanted = {answers.id_argument: values[answers.argument]}
    reply = await connectors.call(tool.connector, answers.tool, wanted)
    if not isinstance(reply, Answered):
        raise LookUpFailed(f"could not be looked up: {reply.reason}. Try again later.")
    try:
        if not reply.result.get("isError"):
            return payload(reply.result)
    except ValueError:
        pass
    raise LookUpFailed("was not found. Give the id of a message in the inbox.")


async def look_up(connectors: Connectors, tool: Tool, values: Json) -> Facts:
    answers = tool.rule.answers
    assert answers
    try:
        thing = await fetch_answered(connectors, tool, values)
    except LookUpFailed as error:
        return Facts(problem=str(error))
    for path, wanted in answers.require.items():
        if value_at(thing, path) != wanted:
            return Facts(problem=f"cannot be answered: its {path} is not {wanted}. Choose another.")
    read = tool.manifest.tools[answers.tool].read
    date = date_at(thing, read.date_path) if read and read.date_path else None
    try:
        sender = value_at(thing, answers.sender_path)
        return Facts(read_address(sender if isinstance(sender, str) else "").bare, date)
    except ValueError:
        return Facts(problem="has no readable sender. Leave it to a person.")
