"""Finding calls: by an address, through the digests that `subjects.py` notes, or by a subject."""

import asyncio
import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from time import monotonic

from cryptography.exceptions import InvalidTag
from sqlalchemy import func, select, update

from gateway.store.calls import history, records, subjects, texts
from gateway.store.calls.call import Call
from gateway.store.calls.history import CallFilter
from gateway.store.calls.subjects import Part, address_digest
from gateway.store.database import Database, Transaction
from gateway.store.details import person_digest
from gateway.store.tables.authority import tickets
from gateway.store.tables.calls import call_subjects, calls

CHUNK = 500
SUBJECTS_AT_ONCE = 2500
_NOT_NOTED = calls.c.is_searchable.is_(None)


def chunks(values: Iterable[str]) -> Iterator[list[str]]:
    """Few enough for one statement, and for one turn at the write lock."""
    remaining = iter(values)
    while chunk := list(islice(remaining, CHUNK)):
        yield chunk


def calls_about(
    tx: Transaction, address: str, wanted: CallFilter, before: str, limit: int
) -> list[Call]:
    """As `history.find_calls`, for the calls to an address or about its messages."""
    found: list[Call] = []
    for ids in chunks(_ids_about(tx, address, before)):
        found += history.among(tx, ids, wanted, limit - len(found))
        if len(found) == limit:
            break
    return found


def calls_with_subject(
    tx: Transaction, words: Callable[[str], bool], wanted: CallFilter, before: str, limit: int
) -> tuple[list[Call], str | None]:
    """Looks through the next `SUBJECTS_AT_ONCE` changes. If older ones are left, it also gives the
    id of the last that it saw."""
    ids, count, last = [], 0, None
    for last, subject in history.subjects_of_changes(tx, wanted, before, SUBJECTS_AT_ONCE):
        count += 1
        ids += [last] * words(subject)
        if len(ids) == limit:
            break
    is_cut_short = count == SUBJECTS_AT_ONCE and len(ids) < limit
    return history.among(tx, ids, wanted, limit), last if is_cut_short else None


def _ids_about(tx: Transaction, address: str, before: str = "") -> Iterator[str]:
    """Newest first, since an id starts with its time."""
    c = call_subjects.c
    as_sender = c.digest == address_digest(tx.vault, Part.SENDER, address)
    rows = tx.execute(select(c.call_id, c.message).where(as_sender)).all()
    ids = {row.call_id for row in rows} | _holding(tx, {row.message for row in rows} - {None})
    older = sorted((id for id in ids if not before or id < before), reverse=True)
    named = _newest_holding(tx, address_digest(tx.vault, Part.NAMED, address), before)
    return (id for id, _ in groupby(heapq.merge(older, named, reverse=True)))


def _newest_holding(tx: Transaction, digest: str, before: str) -> Iterator[str]:
    """Page by page, since a colleague's address may be in most calls."""
    c = call_subjects.c
    page = select(c.call_id).where(c.digest == digest).order_by(c.call_id.desc()).limit(CHUNK)
    while ids := tx.execute(page.where(c.call_id < before) if before else page).scalars().all():
        yield from ids
        before = ids[-1]


def _holding(tx: Transaction, digests: Collection[str]) -> set[str]:
    c = call_subjects.c
    found = (tx.execute(select(c.call_id).where(c.digest.in_(some))) for some in chunks(digests))
    return {id for rows in found for id in rows.scalars()}


def ids_naming(
    tx: Transaction, address: str, messages: Collection[str], ticket_ids: Collection[str]
) -> set[str]:
    """Also the calls whose text mentions it or holds its details, or that are about these messages
    or tickets."""
    mentioned = address_digest(tx.vault, Part.MENTIONED, address)
    leaked = subjects.leak_digest(tx.vault, person_digest(tx.vault, address))
    ids = {*_ids_about(tx, address), *_holding(tx, {mentioned, leaked, *messages})}
    for some in chunks(ticket_ids):
        ids.update(tx.execute(select(tickets.c.call_id).where(tickets.c.id.in_(some))).scalars())
    for id in _holding(tx, [subjects.many_mentions_digest(tx.vault)]) - ids:
        if call := records.find(tx, id):
            request = call.request
            said = request.arguments, request.original, request.review_reason, request.facts
            about = request.facts and request.facts.about
            if address in subjects.addresses_within([*said, about, call.outcome.message]):
                ids.add(id)
    return ids


def count_unsearchable(tx: Transaction) -> int:
    """The calls that an earlier release stored, and that no search finds yet."""
    return int(tx.execute(select(func.count()).where(_NOT_NOTED)).scalar_one())


def make_searchable(database: Database, seconds: float | None = None) -> bool:
    """Note the subjects of such calls, for at most so long. Gives whether none is left.

    Each step commits, so any process can go on where another stopped.
    """
    began = monotonic()
    while _note_some(database):
        if seconds is not None and monotonic() - began > seconds:
            return False
    return True


async def make_searchable_gently(database: Database) -> None:
    """For a server, whose calls must not wait for it."""
    while await asyncio.to_thread(_note_some, database):
        await asyncio.sleep(0.1)


def _note_some(database: Database) -> bool:
    """The newest first. Gives whether there were any."""
    with database.view() as tx:
        newest = select(calls.c.id).where(_NOT_NOTED).order_by(calls.c.seq.desc()).limit(CHUNK)
        if not (ids := tx.execute(newest).scalars().all()):
            return False
        found = {}
        for row in tx.execute(select(calls).where(calls.c.id.in_(ids))):
            # One that cannot be decrypted has no text to find, and must hold up no other.
            with suppress(InvalidTag):
                call = records.from_row(tx.vault, row)
                request = texts.with_arguments(tx, tx.vault, call.id, call.request)
                found[call.id] = subjects.of_stored(tx.vault, call.but(request=request))
    with database.write() as tx:
        # An erasure or the retention may have come between, and then has set the column.
        noted = update(calls).where(calls.c.id.in_(ids), _NOT_NOTED).values(is_searchable=True)
        still = set(tx.execute(noted.returning(calls.c.id)).scalars())
        subjects.note_more(tx, {id: each for id, each in found.items() if id in still})
    return True
