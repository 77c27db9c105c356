"""What a thread's key reaches, and what a standing key does under `one_thread`.

The gateway holds a key to its thread itself. It does not rely on the connector for that.
"""

from collections.abc import Sequence
from typing import Any

from gateway.catalog.manifests import Answers, Manifest
from gateway.errors import Code, Refusal
from gateway.hap.canonical import Json
from gateway.identity.agents import ThreadKey
from gateway.mandates.addresses import bare_address
from gateway.mandates.signed import Mandate
from gateway.policy.reads import value_at, with_items
from gateway.policy.snapshot import ParsedCall, Snapshot
from gateway.policy.tools import Tool


def in_force(mandates: Sequence[Mandate], now: float) -> list[Mandate]:
    """A suspended mandate allows nothing, but what it forbids still holds."""
    return [m for m in mandates if m.revoked_at is None and now < m.grant.expires_at]


def standing_key_refusal(agent_id: str, mandates: Sequence[Mandate], now: float) -> Refusal | None:
    """An owner who calls by hand is none of the mandate's agents, and so is not held to it."""
    strict = [m for m in mandates if m.terms.file.rules.one_thread and agent_id in m.parties.agents]
    if not (strict and in_force(strict, now)):
        return None
    message = (
        "A mandate of yours has the rule one_thread, so this key or token reads and sends nothing. "
        "Use the key that a wake-up brings. A person sets those up with `hap-gateway agent wake`."
    )
    return Refusal(Code.THREAD_KEY_REQUIRED, message, "Authorization")


def key_refusal(
    tool: Tool, agent_id: str, key: ThreadKey | None, mandates: Sequence[Mandate], now: float
) -> Refusal | None:
    """Why no call of the tool can be made with the caller's key, whatever its arguments."""
    if key is None:
        return standing_key_refusal(agent_id, mandates, now)
    if tool.connector != key.connector:
        if is_opened_to(key, tool.connector, mandates, now):
            return None
        why = f"{tool.name} is another connector's, which thread_key_connectors does not name"
    elif tool.listing.up and tool.listing.target != key.target:
        why = "its mailbox has been replaced"
    elif not _keeps_to_a_thread(tool):
        why = f"{tool.name} is about no thread"
    else:
        return None
    message = f"This key reaches only the thread of its wake-up, and {why}. Do without it."
    return Refusal(Code.OUTSIDE_THREAD, message, "name")


def is_opened_to(key: ThreadKey, connector: str, mandates: Sequence[Mandate], now: float) -> bool:
    """Only a mandate over the key's own connector can open another, and none overrules one that
    has `one_thread`."""
    own = [m for m in in_force(mandates, now) if key.connector in (m.terms.connectors or ())]
    opening = [
        m
        for m in own
        if connector in m.terms.file.rules.thread_key_connectors and m.status(now) == "active"
    ]
    return bool(opening) and all(m in opening for m in own if m.terms.file.rules.one_thread)


def _keeps_to_a_thread(tool: Tool) -> bool:
    rule, read = tool.rule, tool.rule.read
    if tool.manifest.threads is None:
        return False
    if _lists_documents(tool):
        return True
    return bool(rule.answers if rule.is_change else read and (read.id_argument or read.messages))


def _lists_documents(tool: Tool) -> bool:
    """Such a list has only those that are for anyone."""
    return any(kind.list_tool == tool.upstream_name for kind in tool.manifest.documents.values())


def named_message(call: ParsedCall) -> tuple[str, Any]:
    """The argument that names the message which the call is about, and its value or None."""
    rule = call.tool.rule
    name = rule.answers.argument if rule.answers else (rule.read and rule.read.id_argument) or ""
    return name, call.arguments.values.get(name)


def message_refusal(call: ParsedCall, snapshot: Snapshot) -> Refusal | None:
    """A message that does not exist is refused like one of another thread."""
    key, read = snapshot.thread_key, call.tool.rule.read
    if key is None or key.connector != call.tool.connector or snapshot.is_in_thread:
        return None
    argument, named = named_message(call)
    if named is None and (_lists_documents(call.tool) or (read and read.messages)):
        return None
    # The first call's answer may be another thread's, so a repeat does not get it.
    repeat = " It repeats an earlier call, so do not reword it." * bool(snapshot.duplicate_of)
    if named is not None and snapshot.is_in_thread is None:
        message = f"The message in {argument} could not be looked up just now.{repeat} Try again."
        return Refusal(Code.CONNECTOR_UNAVAILABLE, message, None, 5)
    message = (
        f"This key reaches only the thread of its wake-up. Set {argument} to the id of a message "
        f"in that thread.{repeat}"
    )
    return Refusal(Code.OUTSIDE_THREAD, message, argument)


def as_id(value: Any) -> str | None:
    return str(value) if type(value) in (int, str) else None


def reply_mapping(manifest: Manifest) -> Answers | None:
    """How the connector's replies name a message, which also says who is on one."""
    mappings = (rule.answers for rule in manifest.tools.values())
    return next((each for each in mappings if each and each.effect == "reply"), None)


def recipients_in(message: Any, answers: Answers) -> set[str]:
    lists = (value_at(message, path) for path in answers.thread.others_paths)
    listed = (each for value in lists if isinstance(value, list) for each in value)
    return set(filter(None, map(bare_address, listed)))


def is_in_reach(message: Any, manifest: Manifest, key: ThreadKey) -> bool:
    """Of our own mail, only what the correspondent was sent.

    A colleague's note may be about anyone, and a copied Message-ID can draw it into a thread.
    """
    threads, answers = manifest.threads, reply_mapping(manifest)
    assert threads
    if as_id(value_at(message, threads.id_path)) == key.message_id:
        return True
    thread_id = as_id(value_at(message, threads.thread_path or ""))
    if thread_id is None or thread_id != key.thread_id:
        return False
    if answers is None or all(value_at(message, k) == v for k, v in answers.require.items()):
        return True
    return key.correspondent in recipients_in(message, answers)


def within_thread(result: Json, tool: Tool, key: ThreadKey, page: slice | None = None) -> Json:
    """A list loses the messages of other threads. One such message alone is refused."""
    threads, read = tool.manifest.threads, tool.rule.read
    if tool.connector != key.connector or not (threads and read and read.messages):
        return result
    refusal = Refusal(
        Code.OUTSIDE_THREAD,
        "The result is not of this key's thread, or does not show its thread. Ask for another.",
        read.id_argument,
    )

    def own(messages: list[Any]) -> list[Any]:
        kept = [each for each in messages if is_in_reach(each, tool.manifest, key)]
        known = {None, key.message_id, *(as_id(value_at(m, threads.id_path)) for m in kept)}
        parent = threads.parent_key or ""
        shown = (m if as_id(m.get(parent)) in known else m | {parent: None} for m in kept)
        return list(shown)[page or slice(None)]

    try:
        return with_items(result, read, own, refusal)
    except ValueError:
        raise refusal from None
