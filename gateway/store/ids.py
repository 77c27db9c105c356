"""Ids for rows."""

import secrets
import time


def new_id() -> str:
    """A version 7 UUID. It starts with the time, so an index of millions grows at one end."""
    digits = f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(9)}"
    variant = "89ab"[secrets.randbits(2)]
    return f"{digits[:8]}-{digits[8:12]}-7{digits[12:15]}-{variant}{digits[15:18]}-{digits[18:]}"
