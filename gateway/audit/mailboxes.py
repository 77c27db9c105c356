"""Reconciling several mailboxes at once: each record is set beside its own mailbox's tickets."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gateway.audit.reconciling import Discrepancy, Kind, Reconciliation, Record
from gateway.catalog.mailboxes import FIRST
from gateway.catalog.manifests import Manifest
from gateway.hap.canonical import Json

_TOOLS_OF_A_MAILBOX = {"list_messages", "get_message", "send_message"}


class Origin(NamedTuple):
    """A connector. Two mailboxes that had one name differ in their instance."""

    name: str
    instance: str = ""


class Reconciled(NamedTuple):
    mailbox: str
    findings: list[Discrepancy]
    tally: Mapping[str, int]


def origin_of(record: Record, manifests: Mapping[str, Manifest]) -> Origin:
    """An added mailbox names itself. One that was set up by hand is known by its tickets."""
    if record.mailbox:
        return Origin(record.mailbox.name, record.mailbox.instance)
    spent = (each for each in record.spent_tickets if each.ticket and each.state != "void")
    actions = {str(each.ticket and each.ticket.get("action")) for each in spent}
    fitting = (id for id, each in manifests.items() if actions <= set(map(each.action, each.tools)))
    return Origin(next(fitting, FIRST) if actions else FIRST)


class MailboxAudit:
    """`manifests` are those of the files. The log itself says which mailboxes were added."""

    def __init__(
        self,
        records: Sequence[tuple[Origin, Record]],
        manifests: Mapping[str, Manifest],
        entries: Iterable[Json],
    ) -> None:
        self._manifests = manifests
        self._in_files = {m.action(tool): id for id, m in manifests.items() for tool in m.tools}
        # After a restore, the log may not know of a mailbox that was added later than the backup.
        self._latest = {origin.name: origin for origin, _ in records if origin.instance}
        self._present = set(self._latest.values())
        self._issued: Counter[Origin] = Counter()
        self._issued_for: dict[str | None, Origin | None] = {
            id: None for _, record in records for id in _ticket_ids(record)
        }
        # The log is read once. The first record follows it, and the others' entries are kept.
        (first, record), *others = records
        kept: dict[Origin, list[Json]] = {origin: [] for origin, _ in others}
        own = self._entries_of(first, entries, kept)
        done = [(first, Reconciliation(record, self._tools(first), own))]
        done += [(o, Reconciliation(each, self._tools(o), kept[o])) for o, each in others]
        self.results = [
            Reconciled(self._label(origin), list(self._findings(origin, each)), each.tally)
            for origin, each in done
        ]
        given = {origin for origin, _ in records}
        self.without_record = {
            self._label(origin): count
            for origin, count in self._issued.items()
            if origin not in given and self._is_mailbox(origin)
        }
        """How many tickets each mailbox has whose record was not given."""
        matched = {each.mailbox for each in self.results if each.tally["matched"]}
        self.unmatched = {
            name: count
            for name, _, tally in self.results
            if name not in matched and (count := tally["after_the_record"] + tally["other_mode"])
        }
        """The same where the record is too old, or of the other mode, to match any ticket."""

    def _entries_of(
        self, wanted: Origin, entries: Iterable[Json], kept: Mapping[Origin, list[Json]]
    ) -> Iterator[Json]:
        origins: dict[str, Origin] = {}
        for entry in entries:
            kind, data, origin = entry["kind"], entry["data"], None
            if kind == "mailbox_added":
                added = Origin(data["connector"], data["instance"])
                self._latest[added.name] = added
                self._present.add(added)
            elif kind == "mailbox_removed":
                self._present.discard(Origin(data["connector"], data["instance"]))
            elif kind in ("outcome", "proposal"):
                origin = origins.get(data["ticket_id"])
            elif kind in ("ticket", "ticket_recovered"):
                ticket = entry["ticket"] if kind == "ticket" else data["ticket"]
                if ticket and (origin := self._origin(ticket["action"])):
                    self._issued[origin] += 1
                    if ticket["id"] in self._issued_for:
                        self._issued_for[ticket["id"]] = origin
                    if origin == wanted or origin in kept:
                        origins[ticket["id"]] = origin
            if origin and origin in kept:
                kept[origin].append(entry)
            if origin == wanted:
                yield entry

    def _origin(self, action: str) -> Origin | None:
        """The connector that had this tool at this point of the log."""
        added = self._latest.get(action.partition("__")[0])
        if added not in self._present and action in self._in_files:
            return Origin(self._in_files[action])
        return added

    def _tools(self, origin: Origin) -> dict[str, str]:
        if origin.instance:
            manifest = self._manifests[FIRST].model_copy(update={"id": origin.name, "prefix": None})
        else:
            manifest = self._manifests[origin.name]
        return {manifest.action(tool): tool for tool in manifest.tools}

    def _is_mailbox(self, origin: Origin) -> bool:
        return bool(origin.instance) or set(self._tools(origin).values()) >= _TOOLS_OF_A_MAILBOX

    def _label(self, origin: Origin) -> str:
        """As `email-mcp export --mailbox` takes it."""
        has_the_name = origin in self._present and origin == self._latest.get(origin.name)
        return origin.name if has_the_name or not origin.instance else ".".join(origin)

    def _findings(self, origin: Origin, result: Reconciliation) -> Iterator[Discrepancy]:
        for finding in result.findings:
            meant = self._issued_for.get(finding.ticket_id)
            if finding.kind is Kind.NO_TICKET and meant:
                detail = f"A ticket for {self._label(meant)} was spent at {self._label(origin)}."
                yield Discrepancy(Kind.WRONG_MAILBOX, finding.ticket_id, detail)
            else:
                yield finding


def _ticket_ids(record: Record) -> Iterator[str | None]:
    for rows in (record.sent, record.changes, record.spent_tickets):
        yield from (row.ticket_id for row in rows)
