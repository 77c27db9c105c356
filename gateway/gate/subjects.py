"""Learning whom a call is about, outside any lock. The manifest says where to look."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gateway.catalog.manifests import Answers
from gateway.hap.canonical import Json
from gateway.policy.reads import payload, value_at
from gateway.policy.tools import Tool
from gateway.store.calls import subjects
from gateway.store.calls.call import Call, Subjects
from gateway.store.vault import Vault

_MOST_OF_A_READ = 20


def of_request(vault: Vault, tool: Tool, given: Any, most: int, *, is_kept: bool) -> Subjects:
    """Also for arguments that are refused. Unless they are kept, their texts are not searched."""
    if not isinstance(given, dict):
        return Subjects()
    digests = subjects.of_arguments(
        vault, given, tool.address_arguments, most, with_mentions=is_kept
    )
    answers = tool.rule.answers
    ids = [answers.argument] if answers else (each.id_argument for each in _mappings(tool))
    id = next((given[name] for name in ids if name in given), None)
    return Subjects(digests, subjects.message_digest(vault, tool.connector, tool.listing.mode, id))


def with_result(vault: Vault, call: Call, tool: Tool, result: Json | None) -> Call:
    """A read of one message, or of its thread, tells whose that is."""
    if not (result and call.subjects and call.subjects.message) or result.get("isError"):
        return call
    for answers in _mappings(tool):
        if tool.upstream_name in (answers.tool, answers.thread.tool):
            with suppress(ValueError):
                found = payload(result)
                items = found[-_MOST_OF_A_READ:] if isinstance(found, list) else [found]
                people = [each for item in items for each in _correspondents(answers, item)]
                return call.but(subjects=subjects.with_senders(vault, call.subjects, people))
    return call


def _mappings(tool: Tool) -> Iterator[Answers]:
    """How the changes of the tool's connector name what they answer."""
    if not tool.rule.is_change:
        yield from filter(None, (rule.answers for rule in tool.manifest.tools.values()))


def _correspondents(answers: Answers, item: Any) -> Iterator[Any]:
    """Who wrote it. If it cannot be answered, as our own mail cannot, those to whom it went."""
    paths = answers.thread
    if all(value_at(item, path) == wanted for path, wanted in answers.require.items()):
        yield from (value_at(item, at) for at in (answers.sender_path, paths.reply_to_path) if at)
        return
    for listed in (value_at(item, path) for path in paths.others_paths):
        yield from listed[:_MOST_OF_A_READ] if isinstance(listed, list) else ()
