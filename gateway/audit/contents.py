"""The text and addresses behind a block of entries, as far as they are still kept."""

import json
from collections.abc import Iterator, Sequence

from gateway.audit.chain import Json
from gateway.gate import records
from gateway.mandates.signed import mandate_by_id
from gateway.store.database import Database
from gateway.store.transactions import Transaction

_AT_ONCE = 25
"""A call's arguments can be megabytes."""


def content_lines(database: Database, lines: Sequence[str]) -> Iterator[Json]:
    """In the order of their entries."""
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
