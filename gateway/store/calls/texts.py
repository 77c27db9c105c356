"""The stored format of what a call asked, and of how it ended. What a release wrote stays readable.

Both are encrypted into the call's row. Large arguments, or a large result, get a row of their own
in `large_texts`. So a call can be listed, waited for and moved on without its text.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from sqlalchemy import insert, select

from gateway.errors import Check, Code
from gateway.hap.canonical import Json
from gateway.store.calls.call import (
    AnsweredMessage,
    AttachedFile,
    Call,
    Circumstances,
    LargeText,
    Leak,
    Outcome,
    Reference,
    Request,
    ThreadState,
)
from gateway.store.database import Reader, Transaction, new_id
from gateway.store.tables.calls import large_texts
from gateway.store.vault import Vault

LARGEST_IN_A_ROW = 64 * 1024
"""Characters of JSON, roughly."""
_INSERT = insert(large_texts).inline()


def is_large(value: Any, limit: int = LARGEST_IN_A_ROW) -> bool:
    """It looks at no more of the value than it has to."""
    unseen = [value]
    for each in unseen:
        if type(each) is str:
            limit -= len(each)
        elif type(each) in (dict, list) and (limit := limit - 4 * len(each)) >= 0:
            unseen += [*each, *each.values()] if type(each) is dict else each
        if limit < 0:
            return True
    return False


def request_set_apart(vault: Vault, call_id: str, request: Request) -> Request:
    """With its arguments encrypted, if they are large. Do this before taking a lock."""
    parts = request.arguments, request.original
    if request.text_apart or not is_large(list(parts)):
        return request
    text = _encrypted(vault, call_id, parts)
    some = islice((request.arguments or {}).items(), 20)
    glimpse = {name: value for name, value in some if not is_large([name, value], 1000)}
    text = text._replace(version=request.text_version, edited=request.edited, glimpse=glimpse)
    return replace(request, large=text)


def outcome_set_apart(vault: Vault, call_id: str, outcome: Outcome) -> Outcome:
    """The same, for a result."""
    if outcome.text_apart or not is_large(outcome.result):
        return outcome
    return replace(outcome, large=_encrypted(vault, call_id, (outcome.result,)))


def _encrypted(vault: Vault, call_id: str, parts: tuple[Any, ...]) -> LargeText:
    id = new_id()
    sealed = vault.encrypt(parts, f"{call_id} {id}")
    return LargeText(id, len(sealed), parts, sealed)


def store_request(tx: Transaction, call_id: str, request: Request) -> tuple[Request, bytes]:
    """Stores a large text. Gives the request as it is to be kept, and the bytes for its row."""
    request = request_set_apart(tx.vault, call_id, request)
    if (text := request.text_apart) and text.sealed:
        request = replace(request, large=_stored(tx, call_id, text))
    return request, _encrypt_request(tx.vault, call_id, request)


def store_outcome(tx: Transaction, call_id: str, outcome: Outcome) -> tuple[Outcome, bytes | None]:
    """The same, for an outcome."""
    outcome = outcome_set_apart(tx.vault, call_id, outcome)
    if (text := outcome.text_apart) and text.sealed:
        outcome = replace(outcome, large=_stored(tx, call_id, text))
    return outcome, encrypt_outcome(tx.vault, call_id, outcome)


def _stored(tx: Transaction, call_id: str, text: LargeText) -> LargeText:
    tx.defer(_INSERT, {"id": text.id, "call_id": call_id, "sealed": text.sealed})
    return text._replace(sealed=None)


def with_text(tx: Transaction, call: Call, known: Call | None = None) -> Call:
    """With its large arguments and result. Arguments that `known` has are not read again."""
    request, had = call.request, known.request.text_apart if known else None
    if (text := request.text_apart) and had and had.id == text.id and had.is_loaded:
        request = replace(request, arguments=had.parts[0], original=had.parts[1], large=had)
    request = with_arguments(tx, tx.vault, call.id, request)
    return with_result(tx, call.but(request=request))


def with_arguments(reader: Reader, vault: Vault, call_id: str, request: Request) -> Request:
    if not (text := request.text_apart) or text.is_loaded:
        return request
    text = _loaded(reader, vault, call_id, text)
    return replace(request, arguments=text.parts[0], original=text.parts[1], large=text)


def with_result(tx: Transaction, call: Call) -> Call:
    if not (text := call.outcome.text_apart) or text.is_loaded:
        return call
    text = _loaded(tx, tx.vault, call.id, text)
    return call.but(outcome=replace(call.outcome, result=text.parts[0], large=text))


def _loaded(reader: Reader, vault: Vault, call_id: str, text: LargeText) -> LargeText:
    """As it was, if it has been erased since its call was read."""
    sealed = reader.execute(
        select(large_texts.c.sealed).where(large_texts.c.id == text.id)
    ).scalar()
    if sealed is None:
        return text
    return text._replace(parts=tuple(vault.decrypt(sealed, f"{call_id} {text.id}")))


def _encrypt_request(vault: Vault, call_id: str, request: Request) -> bytes:
    message, text = request.facts, request.text_apart
    stored: Json = {
        "arguments": None if text else request.arguments,
        "original": None if text else request.original,
        "key": request.key,
        "review_reason": request.review_reason,
        "facts": message and [message.sender, message.date, message.problem],
        "checks": [[c.name, c.result, c.detail, c.code] for c in request.checks],
    }
    later_keys = {
        "failed_tries": request.failed_tries,
        "yeses": request.yeses,
        "leaks": request.leaks,
        "files": request.files,
        "original_files": request.original_files,
        "original_asks": request.original_asks,
        "about": message and _if_any(message.about),
        "thread": message and _if_any(message.thread),
        "large": text and [text.id, text.size, text.version, text.edited, text.glimpse],
    }
    return vault.encrypt(stored | {k: v for k, v in later_keys.items() if v}, call_id)


def decrypt_request(vault: Vault, call_id: str, sealed: bytes) -> Request:
    stored = vault.decrypt(sealed, call_id)
    message, text = stored["facts"], stored.get("large")
    return Request(
        arguments=stored["arguments"],
        original=stored["original"],
        key=stored["key"],
        review_reason=stored["review_reason"],
        facts=message and _answered(message, stored),
        checks=tuple(
            Check(name=name, result=result, detail=detail, code=code and Code(code))
            for name, result, detail, code in stored["checks"]
        ),
        failed_tries=stored.get("failed_tries", 0),
        yeses=tuple(stored.get("yeses", ())),
        large=text and LargeText(text[0], text[1], (None, None), None, *text[2:]),
        leaks=tuple(Leak(*each) for each in stored.get("leaks", ())),
        files=_files(stored.get("files", ())),
        original_files=_files(stored.get("original_files", ())),
        original_asks=tuple(stored.get("original_asks", ())),
    )


def stored_subject(vault: Vault, call_id: str, sealed: bytes) -> str:
    """For a search, at a third of the cost of `decrypt_request`."""
    stored = vault.decrypt(sealed, call_id)
    arguments = stored["arguments"] or stored.get("large", [None])[-1] or {}
    return str(arguments.get("subject") or "")


def _files(stored: Sequence[Any]) -> tuple[AttachedFile, ...]:
    return tuple(AttachedFile(Reference(*reference), *rest) for reference, *rest in stored)


def _if_any(values: Sequence[Any]) -> list[Any] | None:
    """They are stored by position, so a new one goes last."""
    return list(values) if any(values) else None


def _answered(message: list[Any], stored: Json) -> AnsweredMessage:
    def values(key: str) -> list[Any]:
        return [tuple(each) if isinstance(each, list) else each for each in stored.get(key, ())]

    sender, date, problem = message
    about, thread = Circumstances(*values("about")), ThreadState(*values("thread"))
    return AnsweredMessage(sender, date, problem).with_details(about, thread)


def encrypt_outcome(vault: Vault, call_id: str, outcome: Outcome) -> bytes | None:
    stored: list[Any] = [outcome.message, outcome.field, outcome.retry_after]
    stored += [None, text.id, text.size] if (text := outcome.text_apart) else [outcome.result]
    return vault.encrypt(stored, f"{call_id} outcome") if any(stored) else None


def decrypt_outcome(vault: Vault, call_id: str, sealed: bytes) -> Outcome:
    message, field, retry_after, result, *text = vault.decrypt(sealed, f"{call_id} outcome")
    large = LargeText(text[0], text[1], (None,)) if text else None
    return Outcome(message, field, retry_after, result, large)
