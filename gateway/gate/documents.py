"""Fetching the documents that a change attaches, and storing them until it has gone.

The policy has allowed each source before this is asked. A file is in memory only while it is
fetched, and again while it is forwarded.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from gateway.catalog.manifests import DocumentKind
from gateway.errors import Code, Refusal
from gateway.gate.arguments import known_file
from gateway.gate.look_ups import LookUpFailed, LookUpOutage, fetch_message
from gateway.gate.sources import Document, document_in, refused, unavailable
from gateway.gate.turns import NoTurn, Turns
from gateway.hap.canonical import Json
from gateway.identity.agents import ThreadKey
from gateway.policy.attachments import LARGEST, kind_of, outside_the_thread
from gateway.policy.customers import LONGEST
from gateway.policy.reads import date_at, value_at
from gateway.policy.snapshot import ParsedCall
from gateway.policy.threads import as_id, is_in_reach, named_message
from gateway.settings import Settings
from gateway.store import disk
from gateway.store.calls import files
from gateway.store.calls.call import AttachedFile, Reference
from gateway.store.database import Database
from gateway.upstream.connectors import Connectors

T = TypeVar("T")

FROM_ONE_SOURCE, OF_ONE_AGENT = 2, 4
"""How many documents are fetched at once, and how many changes with files are under way."""
_TURN_SECONDS = 120
_SEARCHED_CHARACTERS = LONGEST * 9 // 10
"""Of all the files of one change, by `other_customers`. The rest is for its own text."""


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
            await files.drop(self._database, [each for each in found if each not in known])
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

    async def _document(self, order: Order, reference: Reference, kind: DocumentKind) -> Document:
        asked: Json = kind.arguments | {kind.id_argument: reference.id}
        if kind.answers_argument:
            asked[kind.answers_argument] = named_message(order.call)[1]
        with_text = order.with_text and not kind.message_path
        meta = {"hap": {"with_text": True}} if with_text else None
        await self._connectors.ready(reference.connector)
        reply = await self._connectors.call(reference.connector, kind.tool, asked, meta)
        characters = _SEARCHED_CHARACTERS // len(order.call.arguments.references) * with_text
        return await self._heavy(order, partial(document_in, reply, reference, kind, characters))

    async def _in_the_thread(
        self, call: ParsedCall, file: AttachedFile, message: Any, key: ThreadKey | None
    ) -> AttachedFile:
        """The gateway compares the threads itself. It does not rely on the connector for that."""
        manifest = call.tool.manifest
        assert manifest.threads
        try:
            answered = await fetch_message(self._connectors, call.tool, named_message(call)[1])
        except LookUpOutage:
            raise unavailable(file.reference, "its thread could not be looked up") from None
        except LookUpFailed:
            answered = None
        paths = manifest.threads.id_path, manifest.threads.thread_path or ""
        ids = ((as_id(value_at(message, path)), as_id(value_at(answered, path))) for path in paths)
        is_in = any(own is not None and own == other for own, other in ids)
        if not is_in or (key and not is_in_reach(message, manifest, key)):
            raise refused(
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


def _require_room(reference: Reference, size: int, room: int) -> None:
    if size > room:
        total = f"{LARGEST - room + size:,} bytes, and the limit is {LARGEST // 10**6} MB"
        raise refused(reference, f"With it the files have {total}. Attach less.")
