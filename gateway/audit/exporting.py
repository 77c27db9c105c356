"""The whole log as JSON Lines, streamed a block at a time."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

from sqlalchemy import select

from gateway.audit import chain
from gateway.audit.chain import BLOCK, Head
from gateway.audit.entries import Event, all_events, chained
from gateway.audit.sealing import seal, sealed_up_to
from gateway.authority import keys
from gateway.hap.canonical import Json
from gateway.mandates.signed import mandate_by_id
from gateway.store.calls import records
from gateway.store.database import Database
from gateway.store.tables.authority import signing_keys
from gateway.store.tables.base import checkpoints
from gateway.store.transactions import Transaction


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


_AT_ONCE = 25
"""A call's arguments can be megabytes."""


def content_lines(database: Database, lines: Sequence[str]) -> Iterator[Json]:
    """The text and addresses behind these entries, in their order, as far as they are kept."""
    kinds = ("mandate_signed", "proposal", "ticket")
    entries = [entry for entry in map(json.loads, lines) if entry["kind"] in kinds]
    for start in range(0, len(entries), _AT_ONCE):
        with database.view() as tx:
            found = list(_contents(tx, entries[start : start + _AT_ONCE]))
        yield from found


def _contents(tx: Transaction, entries: Sequence[Json]) -> Iterator[Json]:
    ids = {entry["data"]["call_id"] for entry in entries if "call_id" in entry["data"]}
    calls = {call.id: call for call in records.find_all(tx, ids)}
    for entry in entries:
        line, data = {"kind": "content", "of": entry["n"]}, entry["data"]
        if entry["kind"] == "mandate_signed":
            mandate = mandate_by_id(tx, data["mandate_id"])
            terms = mandate.terms
            yield line | {"name": mandate.name, "intent": terms.file.intent, "scope": terms.scope}
            continue
        call = calls.get(data["call_id"])
        if call is None or call.request.arguments is None:
            continue
        # Only the last version is kept, and an earlier ticket or proposal may have had another.
        if entry["kind"] == "ticket":
            current = call.ticket_id == data["ticket_id"]
        else:
            current = call.proposed_at == entry["at"]
        if current:
            line["arguments"] = call.request.arguments
            if call.request.original is not None:
                line["original_arguments"] = call.request.original
            yield line
