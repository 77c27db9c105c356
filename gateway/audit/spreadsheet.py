"""An export as rows for a spreadsheet. They are for reading: only the export itself is proof."""

import json
from collections.abc import Iterable, Iterator

from gateway.approvals.views import timestamp
from gateway.audit.entries import parsed
from gateway.hap.canonical import Json
from gateway.mandates.characters import visible

COLUMNS = (
    *("entry", "time", "kind", "user", "agent", "tool", "state", "code"),
    *("call_id", "ticket_id", "mandate_id", "details"),
)
_LONGEST_CELL = 32_000
"""Excel spills a longer one into the next row."""


def rows(lines: Iterable[str]) -> Iterator[list[str]]:
    """The header first. Content has rows of its own, with the number of their entry."""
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
