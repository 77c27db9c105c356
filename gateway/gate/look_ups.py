"""Fetching the message that a call answers, and its thread. The agent's word on it never counts."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from gateway.catalog.manifests import ThreadFacts, Words
from gateway.hap.canonical import Json
from gateway.hap.windows import DAY
from gateway.mandates.addresses import bare_address
from gateway.mandates.signed import Mandate
from gateway.policy.mandates import governing
from gateway.policy.reads import date_at, oldest_readable, payload, value_at
from gateway.policy.rules import minds_the_thread
from gateway.policy.tools import Tool
from gateway.store.calls.call import AnsweredMessage, Call, Circumstances, ThreadState
from gateway.upstream.connectors import Connectors
from gateway.upstream.messages import INVALID_PARAMS, retry_after
from gateway.upstream.replies import Answered, Reply, TurnedDown

_MOST_ADDRESSES, _MOST_IDS = 100, 50
_USUAL_WINDOW = 30 * DAY


class LookUpFailed(Exception):
    """Its text completes the sentence "The message …"."""


class LookUpOutage(LookUpFailed):
    """The failure says nothing about the message."""


def window_meta(oldest: float | None) -> Json:
    """A connector that is told where the read window starts need not read further back."""
    if oldest is None or oldest <= 0:
        return {}
    start = datetime.fromtimestamp(oldest, UTC) if math.isfinite(oldest) else datetime.max
    return {"oldest": start.replace(microsecond=0, tzinfo=UTC).isoformat()}


def start_of_window(mandates: Sequence[Mandate], tool: Tool, now: float) -> float:
    """Of the widest window in which the message that a call answers can be read."""
    assert tool.rule.answers
    read = tool.manifest.tools[tool.rule.answers.tool].read
    starts = (oldest_readable(mandate, read, now) or 0 for mandate in governing(mandates, tool))
    return min((start for start in starts if start < now), default=now - _USUAL_WINDOW)


async def fetch_answered(
    connectors: Connectors, tool: Tool, values: Json, hap: Json | None = None, reader: str = ""
) -> Any:
    """What the manifest's read tool, or another `reader`, gives for the id that a call names."""
    answers = tool.rule.answers
    assert answers
    wanted = {answers.id_argument: values[answers.argument]}
    meta = {"hap": hap} if hap and tool.follows_threads else None
    return _found(await connectors.call(tool.connector, reader or answers.tool, wanted, meta))


async def fetch_message(connectors: Connectors, tool: Tool, id: Any) -> Any:
    """One message of the tool's connector, as its manifest's `threads` says how to get it."""
    threads = tool.manifest.threads
    assert threads
    read = tool.manifest.tools[threads.tool].read
    assert read
    return _found(await connectors.call(tool.connector, threads.tool, {str(read.id_argument): id}))


def _found(reply: Reply) -> Any:
    if not isinstance(reply, Answered):
        if not (isinstance(reply, TurnedDown) and reply.error_code == INVALID_PARAMS):
            raise LookUpOutage(f"could not be looked up: {reply.reason}. Try again later.")
    elif not reply.result.get("isError"):
        with suppress(ValueError):
            return payload(reply.result)
    elif retry_after(reply.result) is not None:
        raise LookUpOutage("could not be looked up: its server is down. Try again later.")
    raise LookUpFailed("was not found. Give the id of a message in the inbox.")


async def look_up(
    connectors: Connectors, tool: Tool, values: Json, oldest: float | None = None
) -> AnsweredMessage | None:
    """The message that a call answers, or None in an outage."""
    try:
        hap = {"look_up": True} | window_meta(oldest)
        return read_answered(tool, await fetch_answered(connectors, tool, values, hap))
    except LookUpOutage:
        return None
    except LookUpFailed as error:
        return AnsweredMessage(problem=str(error))


async def thread_now(
    connectors: Connectors, tool: Tool, call: Call, mandate: Mandate
) -> ThreadState | None:
    """For a call that has waited. None if its mandate does not ask. Raises LookUpOutage."""
    values, answers = call.request.glimpse or {}, tool.rule.answers
    if not (answers and answers.argument in values):
        return None
    if not minds_the_thread(mandate.terms.file.rules, tool):
        return None
    message = await look_up(connectors, tool, values, start_of_window([mandate], tool, call.at))
    if message is None:
        raise LookUpOutage("could not be looked up.")
    return message.thread if any(message.thread) or not message.problem else None


def read_answered(tool: Tool, fetched: Any) -> AnsweredMessage:
    """What counts of the message that the gateway fetched."""
    answers = tool.rule.answers
    assert answers
    thread = _thread_state(answers.thread, fetched)
    for path, wanted in answers.require.items():
        if value_at(fetched, path) != wanted:
            problem = f"cannot be answered: its {path} is not {wanted}. Choose another."
            return AnsweredMessage(problem=problem).with_details(thread=thread)
    read = tool.manifest.tools[answers.tool].read
    date = date_at(fetched, read.date_path) if read and read.date_path else None
    sender = bare_address(value_at(fetched, answers.sender_path))
    if sender is None and answers.effect == "reply":
        problem = "has no readable sender. Leave it to a person."
        return AnsweredMessage(problem=problem).with_details(thread=thread)
    return AnsweredMessage(sender, date).with_details(
        _circumstances(answers.thread, fetched), thread
    )


def _circumstances(paths: ThreadFacts, fetched: Any) -> Circumstances:
    def addresses(*where: str | None) -> list[str]:
        listed = (each for path in where for each in _list_at(fetched, path)[:_MOST_ADDRESSES])
        return list(dict.fromkeys(filter(None, map(bare_address, listed))))

    own = bare_address(_at(fetched, paths.own_address_path))
    others = tuple(each for each in addresses(*paths.others_paths) if each != own)
    written_to = set(addresses(paths.written_to_path)) if others else set()
    return Circumstances(
        _words_for(paths.refuse_if, fetched),
        _words_for(paths.ask_if, fetched),
        bare_address(_at(fetched, paths.reply_to_path)),
        own,
        others,
        bool(paths.verified) and all(_at(fetched, k) == v for k, v in paths.verified.items()),
        tuple(each for each in others if each in written_to),
    )


def _thread_state(paths: ThreadFacts, fetched: Any) -> ThreadState:
    def ids(path: str | None) -> tuple[str, ...]:
        return tuple(map(str, _list_at(fetched, path)[-_MOST_IDS:]))

    colleagues = ids(paths.colleagues_path)
    is_answered = bool(colleagues or _at(fetched, paths.answered_path))
    return ThreadState(is_answered, colleagues, ids(paths.siblings_path))


def _words_for(cases: Words, fetched: Any) -> str | None:
    found = (words.get(str(value_at(fetched, path))) for path, words in cases.items())
    return next(filter(None, found), None)


def _at(fetched: Any, path: str | None) -> Any:
    return value_at(fetched, path) if path else None


def _list_at(fetched: Any, path: str | None) -> list[Any]:
    return value if isinstance(value := _at(fetched, path), list) else []
