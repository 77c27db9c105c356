"""Masks stand for the addresses of a message whose text has expired. No I/O.

A mask is a hash. It hides an address from a reader, and can still be compared with a given one.
So a thread stays whole although its old messages name no one.
"""

import hashlib
from collections.abc import Iterable

_START = "\x1f"
"""Reading a header turns this into a space, so no sender can pose as a mask."""


def has_masks(text: str) -> bool:
    return _START in text


def masked(address: str) -> str:
    """The part before the @ stands for the whole address, and the rest for its domain."""
    if not address or has_masks(address):
        return address
    return f"{_START}{_hashed(address)}@{_hashed(address.rpartition('@')[2])}"


def key_of(address: str) -> str:
    """The same for an address and for each of its masks."""
    return masked(address).partition("@")[0]


class Spelling:
    """Writes addresses as one message does, whether that has them in clear or masked."""

    def __init__(self, addresses: Iterable[str], own_address: str) -> None:
        self._known = {key_of(each): each for each in (own_address, *addresses)}
        self._own_domain = own_address.rpartition("@")[2]

    def of(self, address: str) -> str:
        key = key_of(address)
        if key in self._known:
            return self._known[key]
        # The rules of threads ask whether an address is one of our own company's.
        is_ours = has_masks(address) and address.endswith(f"@{_hashed(self._own_domain)}")
        return f"{key}@{self._own_domain}" if is_ours else address


def _hashed(text: str) -> str:
    return hashlib.sha256(text.lower().encode(errors="replace")).hexdigest()[:24]
