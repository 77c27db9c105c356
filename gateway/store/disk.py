"""Room on SQLite's disk: calls stop before it is full, and some is kept back for operators.

Postgres's disk is out of the gateway's sight, so there these functions do nothing.
"""

import os
import shutil
from contextlib import suppress

from gateway.errors import Code, Refusal
from gateway.settings import MEGABYTE, Settings

LEAST_FOR_CALLS = 4 * MEGABYTE
"""What is left is for the outcomes of the calls in flight, and for people."""
RESERVE_FILE = "reserve"
_RESERVE, _PORTION = 4 * MEGABYTE, MEGABYTE


def shortage(settings: Settings, more: int = 0) -> Refusal | None:
    """Why no call that is to store `more` bytes can be taken."""
    if (free := _free(settings)) is None or free >= LEAST_FOR_CALLS + more:
        return None
    message = f"The disk of HAP_DATA_DIR has {free // 1024:,} kB left. Make room on it."
    return Refusal(Code.GATEWAY_UNAVAILABLE, message, "HAP_DATA_DIR", 5)


def keep_reserve(settings: Settings) -> None:
    """Fill the reserve, if calls have room to spare. Random bytes, since a disk may compress."""
    file = settings.data_dir / RESERVE_FILE
    missing = _RESERVE - (file.stat().st_size if file.exists() else 0)
    if missing > 0 and (_free(settings) or 0) >= 2 * LEAST_FOR_CALLS + missing:
        with file.open("ab") as reserve:
            for _ in range(0, missing, _PORTION // 16):
                reserve.write(os.urandom(_PORTION // 16))


def make_room(settings: Settings) -> None:
    """Before a person's change: on a full disk, give up a part of the reserve for it.

    Calls cannot take that room, since it is less than they need.
    """
    if (free := _free(settings)) is not None and free < _PORTION // 2:
        file = settings.data_dir / RESERVE_FILE
        with suppress(OSError):  # the change itself then says what is wrong
            os.truncate(file, max(file.stat().st_size - _PORTION, 0))


def _free(settings: Settings) -> int | None:
    if settings.database_url:
        return None
    try:
        usage = shutil.disk_usage(settings.data_dir)
    except OSError:
        return None
    return usage.free if usage.total else None  # some network file systems give no size
