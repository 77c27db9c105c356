"""A thread's key at the gate: making one, and learning whether a call stays in its thread."""

from collections.abc import Sequence
from typing import Any

from gateway.catalog.manifests import Answers
from gateway.gate.look_ups import LookUpFailed, LookUpOutage, fetch_message
from gateway.hap.bounds import is_amount
from gateway.hap.canonical import Json
from gateway.identity.agents import Agent, ThreadKey
from gateway.mandates.addresses import bare_address, is_among
from gateway.mandates.signed import Mandate
from gateway.policy.reads import value_at
from gateway.policy.snapshot import ParsedCall
from gateway.policy.threads import as_id, is_in_reach, named_message, recipients_in, reply_mapping
from gateway.policy.tools import Tool
from gateway.store.vault import Vault
from gateway.upstream.connectors import Connectors

_LONGEST_ID = 1000
_LONGEST_LIST = 2000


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
    answers = reply_mapping(tool.manifest)
    correspondent = _correspondent(message, answers, mandates) if answers else None
    reach = tool.connector, tool.listing.target, message_id, thread_id
    if answers and correspondent is None:
        reach = *reach[:3], None
    return ThreadKey(*reach, expires_at, agent.key_series, correspondent)


def _correspondent(message: Any, answers: Answers, mandates: Sequence[Mandate]) -> str | None:
    """None where it could be anyone's, who may have joined someone else's thread with it."""
    paths = answers.thread
    if any(str(value_at(message, path)) in words for path, words in paths.ask_if.items()):
        return None  # as when its sender is forged
    sender = bare_address(value_at(message, answers.sender_path))
    relays = {each for mandate in mandates for each in mandate.terms.file.rules.relays}
    if sender is None or not is_among(sender, relays):
        return sender
    writer = bare_address(value_at(message, paths.reply_to_path or ""))
    return None if writer in (sender, *relays, *recipients_in(message, answers)) else writer


def whole_list(call: ParsedCall) -> tuple[Json, slice]:
    """For a connector that cannot be told the thread: what to ask for, and the page to keep.

    Otherwise its page would be filled from other threads, and show the key nothing of its own.
    """
    tool, values = call.tool, call.arguments.values
    answers, read = reply_mapping(tool.manifest), tool.rule.read
    is_told = tool.listing.target and answers and tool.listing.tool(answers.thread.tool or "")
    if is_told or not (read and read.messages and "limit" in tool.declared):
        return {}, slice(None)
    limit, offset = (
        int(v) if is_amount(v := values.get(name)) else 0 for name in ("limit", "offset")
    )
    most = value_at(tool.declared, "limit.maximum")
    asked = {"limit": min(most, _LONGEST_LIST) if is_amount(most) else _LONGEST_LIST}
    return asked | ({"offset": 0} if offset else {}), slice(
        offset, offset + limit if limit else None
    )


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
    return is_in_reach(message, call.tool.manifest, key)
