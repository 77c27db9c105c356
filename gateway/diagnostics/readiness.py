"""Whether a call would get through now. /readyz and the doctor find out by taking a call's path."""

import asyncio
from collections.abc import Sequence

from sqlalchemy import bindparam, update
from sqlalchemy.exc import SQLAlchemyError

from gateway.errors import Code, Refusal
from gateway.settings import Settings
from gateway.store import disk
from gateway.store.batches import GroupCommit
from gateway.store.database import Database, Transaction
from gateway.store.engines import describe_failure
from gateway.store.tables.base import state

PROBE_SECONDS = 5
_MARK = update(state).where(state.c.id == bindparam("row"))


async def probe(settings: Settings, database: Database, commits: GroupCommit) -> bool:
    """Through each kind of connection that a call uses. Gives whether changes are held.

    Raises Refusal, with the cause, where a call would fail.
    """
    if shortage := disk.shortage(settings):
        raise shortage
    try:
        await commits.submit(_look, None, writes=False, needs=())  # as a look-up does
        await commits.submit(_write, None, needs=["probe"])  # as a ticket does
        await commits.submit(_write, None, needs=())  # as an outcome does
        return await database.read_async(lambda tx: tx.held)
    except SQLAlchemyError as error:
        message = f"{describe_failure(error)}. Check the database, and the space on its disk."
        raise Refusal(Code.GATEWAY_UNAVAILABLE, message) from None


async def in_time(probing: asyncio.Future[bool]) -> bool:
    """A probe that is late goes on, so that it finds a dead connection and has it replaced."""
    probing.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    if not (await asyncio.wait([probing], timeout=PROBE_SECONDS))[0]:
        message = f"The database took no write within {PROBE_SECONDS} s. Check it, and its locks."
        raise Refusal(Code.GATEWAY_UNAVAILABLE, message)
    return probing.result()


def _look(_: Transaction, probes: Sequence[None]) -> Sequence[None]:
    return probes


def _write(tx: Transaction, probes: Sequence[None]) -> Sequence[None]:
    tx.defer(_MARK, {"row": 1, "probed_at": tx.now})
    return probes
