"""A thread's key at the gate: making one, and learning whether a call stays in its thread."""

from collections.abc import Sequence
from typing import Any

from gateway.gate.look_ups import LookUpFailed, LookUpOutage, fetch_message
from gateway.identity.agents import Agent, ThreadKey
from gateway.mandates.addresses import is_among
from gateway.mandates.signed import Mandate
from gateway.policy.reads import value_at
from gateway.policy.snapshot import ParsedCall
from gateway.policy.threads import as_id, is_in_reach, named_message
from gateway.policy.tools import Tool
from gateway.store.calls.subjects import whole_address
from gateway.store.vault import Vault
from gateway.upstream.connectors import Connectors

_LONGEST_ID = 1000


def key_for(
    agent: Agent, mandates: Sequence[Mandate], tool: Tool, message: Any, expires_at: float
) -> ThreadKey | None:
    """For a message as a `tool` of its connector gave it. None if it has no usable id."""
    threads = tool.manifest.threads
    assert threads
    paths = threads.id_path, threads.thread_path or ""
    message_id, thread_id = (as_id(value_at(message, path)) for path in paths)
    if not message_id or len(message_id) + len(thread_id or "") > _LONGEST_ID:
        return None
    if _may_be_anyones(message, tool, mandates):
        thread_id = None
    reach = tool.connector, tool.listing.target, message_id, thread_id
    return ThreadKey(*reach, expires_at, agent.key_series)


def _may_be_anyones(message: Any, tool: Tool, mandates: Sequence[Mandate]) -> bool:
    """With no Reply-To, all of a relay's mail looks like one person's, and so can be joined."""
    for answers in (rule.answers for rule in tool.manifest.tools.values()):
        if answers and answers.effect == "reply":
            sender = whole_address(value_at(message, answers.sender_path)) or ""
            writer = whole_address(value_at(message, answers.thread.reply_to_path or ""))
            is_relayed = any(is_among(sender, m.terms.file.rules.relays) for m in mandates)
            if is_relayed and writer in (None, sender):
                return True
    return False


def thread_mark(vault: Vault, key: ThreadKey) -> str:
    """What a call records of its key: the connector, and a digest of the thread."""
    thread = key.thread_id or key.message_id
    return f"{key.connector}:{vault.digest('thread', key.connector, key.target, thread)}"


async def is_in_thread(connectors: Connectors, call: ParsedCall, key: ThreadKey) -> bool | None:
    """Of the message that the call names. None in an outage."""
    threads, named = call.tool.manifest.threads, named_message(call)[1]
    if call.tool.connector != key.connector or threads is None or as_id(named) is None:
        return False
    if as_id(named) == key.message_id:
        return True
    try:
        message = await fetch_message(connectors, call.tool, named)
    except LookUpOutage:
        return None
    except LookUpFailed:
        return False
    return is_in_reach(message, threads, key)
