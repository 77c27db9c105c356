"""The whole log as JSON Lines, streamed a block at a time."""

import json
from collections.abc import Iterator
from itertools import islice

from sqlalchemy import select

from gateway.audit import chain
from gateway.audit.chain import BLOCK, Head, Json
from gateway.audit.contents import content_lines
from gateway.audit.entries import Event, all_events, chained
from gateway.audit.sealing import seal, sealed_up_to
from gateway.authority import keys
from gateway.store.database import Database
from gateway.store.tables.authority import signing_keys
from gateway.store.tables.base import checkpoints


class Export:
    """Seals what is left, and holds the log as it was at that moment."""

    def __init__(self, database: Database, *, with_content: bool = False) -> None:
        self._database, self._with_content = database, with_content
        seal(database)
        with database.write() as tx:  # so that no rotation falls between these
            self._last_seq, self.head = sealed_up_to(tx)
            self._signer, self._now = keys.signer(tx), tx.now
            rows = tx.execute(select(signing_keys).order_by(signing_keys.c.created_at)).all()
        self._keys = [
            {
                "issuer": row.did,
                "started_at": row.created_at,
                "retired_at": row.retired_at,
                "handover": row.handover,
            }
            for row in rows
        ]
        self.written = 0
        """How many entries `lines` has given."""
        self.damaged: int | None = None
        """The first entry of the first block that is no longer as it was sealed."""

    def lines(self) -> Iterator[str]:
        digest = chain.Digest()
        for line in self._before_the_end():
            digest.add([line])
            yield line
        end = {"kind": "end", "last": self.head.n, "hash": self.head.hash, "digest": str(digest)}
        yield self._signed(end)

    def _before_the_end(self) -> Iterator[str]:
        header = {"kind": "header", "format": chain.FORMAT, "entries": self.head.n}
        yield self._signed(header | {"with_content": self._with_content, "keys": self._keys})
        head, events = Head(), all_events(self._database)
        ahead: list[Event] = []
        for last_seq, signed in self._checkpoints():
            checkpoint = json.loads(signed)
            ahead += islice(events, max(0, checkpoint["last"] - head.n + 1 - len(ahead)))
            block = [event for event in ahead if event[0] <= last_seq]
            del ahead[: len(block)]
            lines, hashes = chained(head, block)
            intact = hashes[-1:] == [checkpoint["hash"]]
            if not intact and self.damaged is None:
                self.damaged = head.n + 1
            yield from lines
            yield signed
            if self._with_content and intact:
                yield from map(json.dumps, content_lines(self._database, lines))
            head = Head.of(checkpoint)
            self.written = head.n

    def _checkpoints(self) -> Iterator[tuple[int, str]]:
        seq, after = checkpoints.c.last_seq, 0
        page = select(checkpoints).where(seq <= self._last_seq).order_by(seq).limit(BLOCK // 10)
        while True:
            with self._database.read() as connection:
                rows = connection.execute(page.where(seq > after)).all()
            if not rows:
                return
            yield from ((row.last_seq, row.signed) for row in rows)
            after = rows[-1].last_seq

    def _signed(self, statement: Json) -> str:
        return json.dumps(chain.signed(statement, self._signer, self._now))
