"""Whom and what a call is about, as keyed digests, so that one customer's calls can be found.

An address has a digest for each part that it can play in a call. A call about a message whose
sender it did not learn holds the message's digest. Another call then links the two.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import StrEnum, auto
from itertools import islice
from typing import Any

import idna
from sqlalchemy import insert, select

from gateway.errors import Code
from gateway.store.calls.call import AnsweredMessage, AttachedFile, Call, Leak, Subjects
from gateway.store.database import Transaction
from gateway.store.tables.calls import call_subjects
from gateway.store.vault import Vault

MOST_MENTIONS = 50
"""A text with more addresses gets one digest for them all, and an erasure reads it."""
_MOST_STORED_RECIPIENTS = 10_000
_LONGEST_ADDRESS = _LONGEST_ID = 1000
_PIECE = 65_536
_DOMAIN = r"[\w-]{1,63}(?:\.[\w-]{1,63}){1,20}"
_WHOLE = re.compile(rf"(?:[^<>@]*<)?\s*([^\s<>@,;:\"()]{{1,64}})@({_DOMAIN})\s*>?\s*")
_FROM_THE_AT = re.compile(f"@({_DOMAIN})")
_BEFORE_THE_AT_REVERSED = re.compile(r"[\w+-]+(?:[.'][\w+-]+)*")
_INSERT = insert(call_subjects)


class Part(StrEnum):
    """That an address plays in a call. The values go into the digests, so they are a format."""

    NAMED = auto()
    """An argument is this address, as a recipient is."""
    SENDER = auto()
    """Of the message that the call reads, answers, closes or hands over."""
    MENTIONED = auto()
    """Somewhere in a text."""


def address_digest(vault: Vault, part: Part, address: str) -> str:
    return vault.digest("subject", part, address)


def leak_digest(vault: Vault, person: int) -> str:
    """For a call that holds one of a person's details, so that it is erased with her."""
    return vault.digest("subject", "leak", str(person))


def with_leaks(vault: Vault, known: Subjects, leaks: Iterable[Leak]) -> Subjects:
    whose = (leak_digest(vault, leak.person) for leak in leaks)
    return known._replace(digests={*known.digests, *whose})


def with_files(vault: Vault, known: Subjects, files: Iterable[AttachedFile]) -> Subjects:
    """So that a call which holds someone's document is erased with them, whoever it went to."""
    owners = {owner for file in files if file.answers is None for owner in file.owners or ()}
    whose = (address_digest(vault, Part.NAMED, owner) for owner in owners)
    return known._replace(digests={*known.digests, *whose})


def many_mentions_digest(vault: Vault) -> str:
    return vault.digest("subject", "many")


def message_digest(vault: Vault, connector: str | None, mode: str | None, id: object) -> str | None:
    """The same as a reply's `Call.answers`."""
    is_an_id = type(id) in (str, int) and 0 < len(str(id)) <= _LONGEST_ID
    return vault.digest("answers", connector, mode, str(id)) if is_an_id else None


def whole_address(value: Any) -> str | None:
    """If the value is one address, with or without a name: that, as it is digested.

    It is lenient, so that a call which was refused for its address is found by it all the same.
    """
    value = value.get("email") if isinstance(value, dict) else value
    if not (isinstance(value, str) and len(value) <= _LONGEST_ADDRESS and "@" in value):
        return None
    return _tidied(*found.groups()) if (found := _WHOLE.fullmatch(value.strip())) else None


def addresses_within(value: Any) -> Iterator[str]:
    """Each that a JSON value holds anywhere. An @ with a domain and no more gives an empty one."""
    unseen = [value]
    for each in unseen:
        if isinstance(each, str):
            for at in _ats_with_a_domain(each) if "@" in each else ():
                before = each[max(at.start() - 64, 0) : at.start()]
                local = _BEFORE_THE_AT_REVERSED.match(before[::-1])
                yield _tidied(local[0][::-1], at[1]) if local else ""
        elif isinstance(each, dict | list | tuple):
            unseen += each.values() if isinstance(each, dict) else each


def _ats_with_a_domain(text: str) -> Iterator[re.Match[str]]:
    """In pieces, which lets other threads run during a long text."""
    for start in range(0, len(text), _PIECE):
        found = _FROM_THE_AT.finditer(text, start, start + _PIECE + _LONGEST_ADDRESS)
        yield from (each for each in found if each.start() < start + _PIECE)


def _tidied(local: str, domain: str) -> str:
    if not domain.isascii():
        with suppress(UnicodeError):
            domain = idna.encode(domain, uts46=True).decode()
    return f"{local}@{domain}".lower()


def of_arguments(
    vault: Vault,
    arguments: Mapping[str, Any],
    address_arguments: Collection[str] = (),
    most_named: int = _MOST_STORED_RECIPIENTS,
    *,
    with_mentions: bool = True,
) -> set[str]:
    """The digests of arguments, which need not be valid."""
    named: set[str] = set()
    texts: list[Any] = []
    for name, value in arguments.items():
        items = value if isinstance(value, list) else [value]
        for item in items[:most_named]:
            if len(named) >= most_named:
                texts.append(item)
            elif address := whole_address(item):
                named.add(address)
                texts += [item] if isinstance(item, dict) else []  # it may hold much more
            elif name in address_arguments:
                named.update(islice(addresses_within(item), most_named - len(named)))
            else:
                texts.append(item)
        texts.append(items[most_named:])
    digests = {address_digest(vault, Part.NAMED, each) for each in named - {""}}
    return digests | of_texts(vault, texts, named) if with_mentions else digests


def of_texts(vault: Vault, texts: Any, besides: Collection[str] = ()) -> set[str]:
    found = list(islice(addresses_within(texts), MOST_MENTIONS + 1))
    if len(found) > MOST_MENTIONS:
        return {many_mentions_digest(vault)}
    return {address_digest(vault, Part.MENTIONED, a) for a in found if a and a not in besides}


def with_senders(vault: Vault, known: Subjects, senders: Iterable[Any]) -> Subjects:
    addresses = filter(None, map(whole_address, senders))
    return known._replace(senders={address_digest(vault, Part.SENDER, a) for a in addresses})


def with_answered(vault: Vault, known: Subjects, message: AnsweredMessage | None) -> Subjects:
    if message is None:
        return known
    known = known._replace(digests={*known.digests, *of_texts(vault, message.about.others)})
    return with_senders(vault, known, (message.sender, message.about.reply_to))


def of_stored(vault: Vault, call: Call) -> Subjects:
    """From the record alone. The call must have its large text."""
    request, said = call.request, call.outcome.message
    digests = of_texts(vault, [request.review_reason, said])
    for version in filter(None, (request.arguments, request.original)):
        digests |= of_arguments(vault, version)
    if call.code is Code.INVALID_ADDRESS:  # its arguments were not kept, but its refusal quotes one
        digests |= of_arguments(vault, {"quoted": said.partition(" is not one")[0]}, ["quoted"])
    message = call.answers
    if call.kind == "read":  # by the name that manifests give the argument unless they say another
        mode = (call.pin or "").rpartition(":")[0] or None
        message = message_digest(vault, call.connector, mode, (request.arguments or {}).get("id"))
    known = with_leaks(vault, Subjects(digests, message), request.leaks)
    return with_answered(vault, with_files(vault, known, request.files), request.facts)


def note(tx: Transaction, call_id: str, subjects: Subjects, known: Collection[str] = ()) -> None:
    """It adds no round trip to a quick transaction. The call must not have a digest already."""
    digests, message, senders = subjects
    rows: dict[str, str | None] = dict.fromkeys(digests) | dict.fromkeys(senders, message)
    if message and not senders:
        rows[message] = None
    for digest, sent in rows.items():
        if digest not in known:
            tx.defer(_INSERT, {"digest": digest, "call_id": call_id, "message": sent})


def note_more(tx: Transaction, by_call: Mapping[str, Subjects]) -> None:
    """For calls that may have some already. They keep those, so each version of one is found."""
    c = call_subjects.c
    known: dict[str, set[str]] = {id: set() for id in by_call}
    for row in tx.execute(select(c.call_id, c.digest).where(c.call_id.in_(by_call))):
        known[row.call_id].add(row.digest)
    for id, subjects in by_call.items():
        note(tx, id, subjects, known[id])
