"""Fetching the documents that a change attaches, and storing them until it has gone.

The policy has allowed each source before this is asked. A file is in memory only while it is
fetched, and again while it is forwarded.
"""

import asyncio
import base64
import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from gateway.catalog.manifests import ATTACHMENTS, DocumentKind
from gateway.errors import Code, Refusal
from gateway.gate.arguments import known_file
from gateway.gate.look_ups import LookUpFailed, LookUpOutage, fetch_message
from gateway.gate.outcomes import words_of
from gateway.gate.turns import NoTurn, Turns
from gateway.hap.canonical import Json
from gateway.identity.agents import ThreadKey
from gateway.mandates.addresses import bare_address
from gateway.mandates.characters import hidden_in
from gateway.policy.attachments import LARGEST, kind_of, named, outside_the_thread
from gateway.policy.customers import LONGEST
from gateway.policy.reads import date_at, payload, value_at
from gateway.policy.snapshot import ParsedCall
from gateway.policy.threads import as_id, is_in_reach, named_message
from gateway.settings import Settings
from gateway.store import disk
from gateway.store.calls import files
from gateway.store.calls.call import AttachedFile, Reference
from gateway.store.database import Database, new_id
from gateway.upstream.connectors import Connectors
from gateway.upstream.messages import retry_after
from gateway.upstream.replies import OVERSIZE, Answered, MaybeRun, Reply

T = TypeVar("T")

FROM_ONE_SOURCE, OF_ONE_AGENT = 2, 4
"""How many documents are fetched at once, and how many changes with files are under way."""
_TURN_SECONDS = 120
_MOST_OWNERS, _LONGEST_NAME = 100, 255


class Fetched(NamedTuple):
    files: tuple[AttachedFile, ...] = ()
    texts: tuple[str, ...] = ()
    problem: Refusal | None = None

    def put_into(self, call: ParsedCall) -> ParsedCall:
        if tuple(file.reference for file in self.files) != call.arguments.references:
            return call._replace(fetch_problem=self.problem)
        arguments = replace(call.arguments, files=self.files, file_texts=self.texts)
        return call._replace(arguments=arguments)


class Order(NamedTuple):
    """Whose documents are fetched, and what for."""

    call: ParsedCall
    agent_id: str
    call_id: str | None
    """Under which they are stored. None where they are only looked at."""
    with_text: bool
    key: ThreadKey | None = None


class _Document(NamedTuple):
    file: AttachedFile
    content: bytes
    text: str
    message: Any


class Documents:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        connectors: Connectors,
        turns: Turns | None = None,
    ) -> None:
        self._settings, self._database = settings, database
        self._connectors, self._turns = connectors, turns
        self._sources: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(FROM_ONE_SOURCE)
        )
        self._agents: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, agent_id: str) -> AsyncIterator[None]:
        """An agent with many files waits behind its own, before it has a ticket. Raises NoTurn."""
        places = self._agents.setdefault(agent_id, asyncio.Semaphore(OF_ONE_AGENT))
        try:
            async with asyncio.timeout(_TURN_SECONDS):
                await places.acquire()
        except TimeoutError:
            raise NoTurn from None
        try:
            yield
        finally:
            places.release()

    async def fetch(self, order: Order, known: Sequence[AttachedFile] = ()) -> Fetched:
        """The `known` files are stored already, and stay as a person has seen them."""
        found: list[AttachedFile] = []
        texts: list[str] = []
        try:
            for reference in order.call.arguments.references:
                room = LARGEST - sum(each.size for each in found)
                if file := known_file(reference, order.call.arguments.answers, known):
                    _require_room(reference, file.size, room)
                    text = await asyncio.to_thread(files.text_of, self._database, file)
                else:
                    async with self._sources[reference.connector]:
                        file, text = await self._one(order, reference, room)
                found.append(file)
                texts += [text] if text else []
        except Refusal as problem:
            # A new one, since a traceback would keep the file in memory.
            return Fetched(
                problem=Refusal(problem.code, problem.message, problem.field, problem.retry_after)
            )
        return Fetched(tuple(found), tuple(texts))

    async def _one(self, order: Order, reference: Reference, room: int) -> tuple[AttachedFile, str]:
        kind = kind_of(order.call.tool, reference)
        assert kind
        key = order.key if order.key and order.key.connector == reference.connector else None
        try:
            file, content, text, message = await self._document(order, reference, kind)
            if kind.message_path:
                file = await self._in_the_thread(order.call, file, message, key)
        except Refusal as refusal:
            if key and kind.message_path and refusal.code is Code.ATTACHMENT_REFUSED:
                # The cause would tell of a message that the key may not reach.
                why = f"{reference.id!r} is no file in it that a mail can carry"
                raise outside_the_thread(why) from None
            raise
        _require_room(reference, file.size, room)
        if order.call_id:
            if shortage := disk.shortage(self._settings, 2 * file.size):
                raise Refusal(
                    shortage.code, "The gateway's disk is full. Try again later.", None, 5
                )
            await self._store(order, order.call_id, file.id, content)
            if text:
                await self._store(order, order.call_id, files.text_id(file), text.encode())
        return file, text

    async def _document(self, order: Order, reference: Reference, kind: DocumentKind) -> _Document:
        asked: Json = kind.arguments | {kind.id_argument: reference.id}
        if kind.answers_argument:
            asked[kind.answers_argument] = named_message(order.call)[1]
        with_text = order.with_text and not kind.message_path
        meta = {"hap": {"with_text": True}} if with_text else None
        await self._connectors.ready(reference.connector)
        reply = await self._connectors.call(reference.connector, kind.tool, asked, meta)
        read = partial(_read, reference, kind, _result(reference, reply), with_text=with_text)
        return await self._heavy(order, read)

    async def _in_the_thread(
        self, call: ParsedCall, file: AttachedFile, message: Any, key: ThreadKey | None
    ) -> AttachedFile:
        """The gateway compares the threads itself. It does not rely on the connector for that."""
        manifest = call.tool.manifest
        assert manifest.threads
        try:
            answered = await fetch_message(self._connectors, call.tool, named_message(call)[1])
        except LookUpOutage:
            raise _unavailable(file.reference, "its thread could not be looked up") from None
        except LookUpFailed:
            answered = None
        paths = manifest.threads.id_path, manifest.threads.thread_path or ""
        ids = ((as_id(value_at(message, path)), as_id(value_at(answered, path))) for path in paths)
        is_in = any(own is not None and own == other for own, other in ids)
        if not is_in or (key and not is_in_reach(message, manifest, key)):
            raise _refused(
                file.reference, "It is not in the thread that the call answers. Leave it out."
            )
        read = manifest.tools[manifest.threads.tool].read
        date = date_at(message, read.date_path) if read and read.date_path else None
        return file._replace(answers=call.arguments.answers, date=date)

    async def _store(self, order: Order, call_id: str, id: str, content: bytes) -> None:
        for number in files.part_numbers(len(content)):
            await asyncio.sleep(files.PAUSE_SECONDS if number else 0)
            await self._heavy(
                order, partial(files.store_part, self._database, call_id, id, number, content)
            )

    async def _heavy(self, order: Order, work: Callable[[], T]) -> T:
        if self._turns is None:
            return await asyncio.to_thread(work)
        return await self._turns.heavy(order.agent_id, work, patient=True)


def _result(reference: Reference, reply: Reply) -> Json:
    if isinstance(reply, Answered):
        if not reply.result.get("isError"):
            return reply.result
        words = words_of(reply.result)
        if retry_after(reply.result) is not None:
            raise _unavailable(reference, f"its connector says “{words}”")
        raise _refused(reference, f"Its connector says: “{words}”")
    if reply.reason == OVERSIZE:
        raise _refused(
            reference, f"It is too large: the limit is {LARGEST // 10**6} MB. Leave it out."
        )
    if isinstance(reply, MaybeRun) and reply.words:
        raise _refused(reference, f"Its connector says: “{reply.words}”")
    raise _unavailable(reference, reply.reason)


def _read(reference: Reference, kind: DocumentKind, result: Json, *, with_text: bool) -> _Document:
    about = None
    with suppress(ValueError):
        about = payload(result)
    resources = (value_at(block, "resource") for block in result.get("content", ()))
    resource = next((each for each in resources if value_at(each, "blob") is not None), None)
    packed = value_at(resource, "blob") if resource else value_at(about, kind.content_path)
    name = value_at(about, kind.filename_path)
    if not (isinstance(packed, str) and isinstance(name, str) and name.strip()):
        lacking = f"no name at {kind.filename_path}, or no content at {kind.content_path}"
        raise _refused(
            reference, f"Its connector gave {lacking}. Ask the operator to check the manifest."
        )
    name = unicodedata.normalize("NFC", name[: _LONGEST_NAME + 1])
    # A Mac puts a narrow space in the name of each screenshot.
    name = "".join(" " if unicodedata.category(each) == "Zs" else each for each in name).strip(" ")
    if ".." in name or set(name) & set("/\\\r\n\t") or hidden_in(name) or len(name) > _LONGEST_NAME:
        flaws = "has .., a slash, a line break or a hidden character, or is too long"
        raise _refused(reference, f"Its name {flaws}. Leave it out, or have a person rename it.")
    try:
        content = base64.b64decode("".join(packed.split()), validate=True)
    except ValueError:
        raise _refused(reference, "Its connector gave no base64. Tell the operator.") from None
    declared = value_at(about, kind.content_type_path) or value_at(resource, "mimeType")
    content_type = (
        str(declared or "application/octet-stream").partition(";")[0].strip().lower()[:150]
    )
    text = value_at(about, kind.text_path or "") if with_text else ""
    if not isinstance(text, str):
        is_text = content_type.startswith("text/")
        text = content[: 4 * LONGEST].decode(errors="replace") if is_text else ""
    facts = name, content_type, len(content), hashlib.sha256(content).hexdigest()
    file = AttachedFile(reference, new_id(), *facts, _owners(kind, about))
    text = text[:LONGEST].encode(errors="replace").decode()
    return _Document(file, content, text, value_at(about, kind.message_path or ""))


def _owners(kind: DocumentKind, about: Any) -> tuple[str, ...] | None:
    """Empty where none is named. Such a document goes by itself to no one."""
    values = (value_at(about, path) for path in kind.owner_paths)
    listed = (each for v in values for each in (v[:_MOST_OWNERS] if isinstance(v, list) else [v]))
    return (
        None if kind.for_anyone else tuple(dict.fromkeys(filter(None, map(bare_address, listed))))
    )


def _require_room(reference: Reference, size: int, room: int) -> None:
    if size > room:
        total = f"{LARGEST - room + size:,} bytes, and the limit is {LARGEST // 10**6} MB"
        raise _refused(reference, f"With it the files have {total}. Attach less.")


def _refused(reference: Reference, why: str) -> Refusal:
    return Refusal(
        Code.ATTACHMENT_REFUSED, f"{named(reference)} cannot be attached. {why}", ATTACHMENTS
    )


def _unavailable(reference: Reference, why: str) -> Refusal:
    message = f"{named(reference)} could not be fetched: {why}. Try again later."
    return Refusal(Code.CONNECTOR_UNAVAILABLE, message, ATTACHMENTS, 5)
