"""The whole log as JSON Lines, streamed a block at a time, and as rows for a spreadsheet."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from sqlalchemy import select

from gateway.approvals.views import timestamp
from gateway.audit import chain
from gateway.audit.chain import BLOCK, Head
from gateway.audit.sealing import Event, all_events, chained, parsed, seal, sealed_up_to
from gateway.authority import keys
from gateway.hap.canonical import Json
from gateway.mandates.characters import visible
from gateway.mandates.file_format import MandateFile
from gateway.mandates.signed import stored_terms
from gateway.store.calls import records
from gateway.store.calls.call import as_bound
from gateway.store.database import Database, Transaction
from gateway.store.tables.authority import signing_keys
from gateway.store.tables.base import checkpoints

_AT_ONCE = 25
"""A call's arguments can be megabytes."""
COLUMNS = (
    *("entry", "time", "kind", "user", "agent", "tool", "state", "code"),
    *("call_id", "ticket_id", "mandate_id", "details"),
)
_LONGEST_CELL = 32_000
"""Excel spills a longer one into the next row."""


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
            kept, _ = stored_terms(tx, data["mandate_id"])  # if it was altered, `verify` says so
            file = MandateFile.model_validate(kept["file"])
            named = {"name": file.name, "intent": file.intent, "scope": kept["scope"]}
            yield line | named | {"rules": file.gate_contents().get("rules", {})}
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
            line["arguments"] = as_bound(call.request.arguments, call.request.files)
            if call.request.files:
                line["attachments"] = [file.as_json() for file in call.request.files]
            if call.request.original is not None:
                line["original_arguments"] = call.request.original
            yield line


def spreadsheet_rows(lines: Iterable[str]) -> Iterator[list[str]]:
    """For reading: only the export itself is proof. Content has rows of its own."""
    yield list(COLUMNS)
    names: dict[str, str] = {}
    for line in map(parsed, lines):
        if line["kind"] == "content":
            details = {key: value for key, value in line.items() if key not in ("kind", "of")}
            yield _row({"entry": line["of"], "kind": "content"}, details)
        elif "n" in line:
            yield _entry(line, names)


def _entry(entry: Json, names: dict[str, str]) -> list[str]:
    data = dict(entry["data"])
    if entry["kind"] in ("user_added", "agent_added"):
        names[data.get("user_id") or data["agent_id"]] = data.pop("name")
    if entry["kind"] == "team_added":
        names[data["team_id"]] = data.pop("name")
    if team := data.pop("team_id", None) or data.get("team"):
        data["team"] = names.get(team, team)
    if ticket := entry.get("ticket"):
        data |= {"tool": ticket["action"], "mandate_id": ticket["mandateId"]}
        data |= {"user_id": ticket["userId"], "cumulative": ticket["cumulativeState"]}
    if "bounds" in entry:
        data["bounds"] = entry["bounds"]
    user = data.pop("user_id", None) or data.pop("by", None)
    agents = data.pop("agents", None) or [data.pop("agent_id", "")]
    if data.get("by"):
        data["by"] = names.get(data["by"], data["by"])
    cells = {
        "entry": entry["n"],
        "time": timestamp(entry["at"]),
        "kind": entry["kind"],
        "user": names.get(user, user),
        "agent": ", ".join(names.get(agent, agent or "") for agent in agents),
        "state": data.pop("state", None) or data.pop("verdict", None),
    }
    cells |= {key: data.pop(key) for key in COLUMNS if key in data and key not in cells}
    return _row(cells, {key: value for key, value in data.items() if value not in (None, [])})


def _row(cells: Json, details: Json) -> list[str]:
    # Where the list separator is a semicolon, one in a mail would start a cell of its own.
    cells["details"] = details and json.dumps(details, ensure_ascii=False).replace(";", "\\u003b")
    return [_cell(str(cells.get(column) or "")) for column in COLUMNS]


def _cell(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if not (text.isascii() and text.isprintable()):
        text = visible(text)
    if len(text) > _LONGEST_CELL:
        text = f"{text[:_LONGEST_CELL]}… (cut here; the JSON export has all of it)"
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
