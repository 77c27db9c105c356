"""The bytes of the documents that a call attaches.

They are stored before the call is, in parts, each encrypted before its own short transaction. So
what a person opens is what is sent, and no call waits for the whole of another's file.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator

from sqlalchemy import ColumnElement, delete, insert, select

from gateway.errors import Code, Refusal
from gateway.store.calls.call import OPEN, AttachedFile, State
from gateway.store.database import Database, Reader, Transaction
from gateway.store.tables.calls import calls, file_parts

PART = 3 * 256 * 1024
"""Bytes. It is a multiple of three, so that the parts' base64 can be joined."""
PAUSE_SECONDS = 0.02
"""Between parts. SQLite's other writers get the lock only while it is free."""
_ORPHANED_SECONDS = 3600
"""No call takes so long from storing its files to being stored itself."""
# As `Call.keeps_its_files` has it.
_KEEPS = calls.c.state.in_((*OPEN, State.ERRORED)) | calls.c.proposed_at.is_not(None)
_IS_UNNEEDED = ~select(calls.c.id).where(calls.c.id == file_parts.c.call_id, _KEEPS).exists()


def part_numbers(size: int) -> range:
    """An empty file has one part, and so is not taken for one that is gone."""
    return range(max(1, -(-size // PART)))


def are_large(attached: Collection[AttachedFile]) -> bool:
    return sum(file.size for file in attached) > PART


def store_part(database: Database, call_id: str, id: str, number: int, content: bytes) -> None:
    plain = memoryview(content)[number * PART : (number + 1) * PART]
    sealed = database.vault.encrypt_bytes(plain, _place(id, number))
    with database.write(()) as tx:
        row = {"file_id": id, "number": number, "call_id": call_id, "at": tx.now, "sealed": sealed}
        tx.execute(insert(file_parts), row)


def parts_of(database: Database, file: AttachedFile) -> Iterator[bytes]:
    """Raises Refusal if the file is no longer kept."""
    for number in part_numbers(file.size):
        if (part := _part(database, file.id, number)) is None:
            message = (
                "The file is no longer kept. If its mail has gone, the mailbox has it among the "
                "sent mail."
            )
            raise Refusal(Code.NOT_FOUND, message, "attachments")
        yield part


def text_id(file: AttachedFile) -> str:
    """Under which the file's words are stored, for the rule other_customers."""
    return f"{file.id} text"


def text_of(database: Database, file: AttachedFile) -> str:
    """Empty if none was stored."""
    parts: list[bytes] = []
    while part := _part(database, text_id(file), len(parts)):
        parts.append(part)
    return b"".join(parts).decode()


def _part(database: Database, id: str, number: int) -> bytes | None:
    with database.read() as connection:
        query = select(file_parts.c.sealed).filter_by(file_id=id, number=number)
        sealed = connection.execute(query).scalar()
    return None if sealed is None else database.vault.decrypt_bytes(sealed, _place(id, number))


def _place(id: str, number: int) -> str:
    return f"file {id} {number}"


def calls_with_files(reader: Reader, ids: Collection[str]) -> set[str]:
    held = select(file_parts.c.call_id).where(file_parts.c.call_id.in_(ids))
    return set(reader.execute(held).scalars())


async def drop(database: Database, unused: Collection[AttachedFile]) -> None:
    """For files that were stored, and that no call has come to name."""
    if ids := [id for file in unused for id in (file.id, text_id(file))]:
        await _drop(database, lambda _: file_parts.c.file_id.in_(ids))


async def drop_if_unneeded(database: Database, call_id: str) -> None:
    """For a call that has been decided."""
    await _drop(database, lambda _: _IS_UNNEEDED & (file_parts.c.call_id == call_id))


async def drop_unneeded(database: Database) -> None:
    """What a crash has left, and the files of calls that ended with no agent waiting."""
    await _drop(database, lambda tx: _IS_UNNEEDED & (file_parts.c.at < tx.ago(_ORPHANED_SECONDS)))


async def _drop(database: Database, which: Callable[[Transaction], ColumnElement[bool]]) -> None:
    parts = select(file_parts.c.file_id, file_parts.c.number)
    rows = await database.read_async(lambda tx: tx.execute(parts.where(which(tx))).all())
    for done, row in enumerate(rows):
        await asyncio.sleep(PAUSE_SECONDS if done else 0)
        one = delete(file_parts).filter_by(file_id=row.file_id, number=row.number)
        await database.write_async(lambda tx: tx.execute(one).rowcount, locks=())  # noqa: B023
