"""The format of the evidence, which docs/reference/audit.md describes. It touches no database.

An entry is hashed as the bytes of its line, so sealing never parses or canonicalises one.
"""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gateway.hap.canonical import Json
from gateway.hap.signatures import Signer

FORMAT = "hap-gateway-audit/1"
BLOCK = 1000
"""The most entries under one checkpoint."""
MARK_BYTES = 4


class Head(NamedTuple):
    """The end of a chain."""

    n: int = 0
    hash: str = "sha256:" + "0" * 64

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> "Head":
        return cls(checkpoint["last"], checkpoint["hash"])


def line_hash(line: str) -> str:
    return "sha256:" + hashlib.sha256(line.encode()).hexdigest()


def mark(hash: str) -> bytes:
    """The start of a hash. Marks only locate a change; the whole last hash is the proof."""
    return bytes.fromhex(hash.removeprefix("sha256:")[: 2 * MARK_BYTES])


def checkpoint(before: Head, hashes: list[str]) -> Json:
    """What is signed about the entries after `before`."""
    return {
        "kind": "checkpoint",
        "first": before.n + 1,
        "last": before.n + len(hashes),
        "hash": hashes[-1],
        "marks": base64.b64encode(b"".join(map(mark, hashes))).decode(),
    }


def marks_of(checkpoint: Mapping[str, Any]) -> list[bytes]:
    marks = base64.b64decode(checkpoint["marks"])
    return [marks[at : at + MARK_BYTES] for at in range(0, len(marks), MARK_BYTES)]


def signed(statement: Json, signer: Signer, now: float) -> Json:
    """Its `kind` keeps it from passing for a ticket or a mandate, which the same key signs."""
    statement = statement | {"at": now, "issuer": signer.did}
    return statement | {"signature": signer.sign(statement)}


class Digest:
    """Of all the lines of an export. Content is outside the chain, since it is erased one day."""

    def __init__(self) -> None:
        self._state = hashlib.sha256()

    def add(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._state.update(f"{line}\n".encode())

    def __str__(self) -> str:
        return "sha256:" + self._state.hexdigest()
