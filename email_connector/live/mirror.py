"""Keeping the index level with an IMAP server, at a cost that follows what has changed.

Each message is downloaded once, the newest first, and only as far back as someone has asked.
A look at a mailbox in which nothing has changed costs two short answers from the server.
"""

import logging
import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from time import monotonic
from typing import NamedTuple

from email_connector.database import Database
from email_connector.index import CLOCK_SLACK, Arrival, Index, place_of
from email_connector.live import copies, downloads, flagging
from email_connector.live.downloads import Listed
from email_connector.live.imap import Folder, NoSuchFolder, Session
from email_connector.mail import reader
from email_connector.messages import timestamp

NEWEST_FLAGS, ALL_FLAGS_SECONDS = 100, 600
"""A server without CONDSTORE cannot say whose flags have changed. So those of the newest messages
are read at each look, and all of them now and then."""
RETRY_SECONDS = 60
"""After this long, a message that the server would not give is asked for again."""

_FIRST_BATCH, _LARGEST_BATCH, _BATCH_BYTES = 100, 1000, 8_000_000

log = logging.getLogger(__name__)


class _Due(NamedTuple):
    """A message that is still to be copied."""

    place: str
    kind: str
    listed: Listed


@dataclass
class _Seen:
    """A folder, as it was at the last look."""

    folder: Folder
    since: date
    flags: dict[int, frozenset[str]]
    """By UID, of every message that is copied or due."""
    all_flags_at: float = field(default_factory=monotonic)


class Mirror:
    """Its methods block. Each may be run again after it broke off."""

    def __init__(self, database: Database, index: Index, authserv_id: str) -> None:
        self._database, self._index, self._authserv_id = database, index, authserv_id
        self._reader = f"1 {authserv_id}"
        self._lock = threading.Lock()
        self._seen: dict[str, _Seen] = {}
        self._due: list[_Due] = []
        """Oldest first."""
        self._withheld: dict[tuple[str, int], tuple[float, _Due]] = {}
        self._batch = _FIRST_BATCH
        self.lacks_sent: NoSuchFolder | None = None
        self.frontier = ""
        """The index lacks no message that is later than this place."""

    @property
    def left(self) -> int:
        return len(self._due)

    def reaches(self, since: str) -> bool:
        """Whether the last look went that far back."""
        return "inbox" in self._seen and self._seen["inbox"].since <= _day_before(since)

    def look(self, session: Session, since: str) -> None:
        """Learn what has come, gone or changed. Copying what has come is left to `copy_more`."""
        with self._lock:
            if not self._seen:
                self._database.write_now(lambda tx: copies.add_older_sends(tx, self._index))
            flagged = flagging.pass_on(session, self._database, self._index)
            self._look_at(session, "inbox", _day_before(since))
            self._read_flags(
                session, self._seen["inbox"], [int(at.rpartition("-")[2]) for at in flagged]
            )
            try:
                self._look_at(session, "sent", _day_before(since))
                self.lacks_sent = None
            except NoSuchFolder as missing:
                self.lacks_sent = missing
            again = [k for k, (at, _) in self._withheld.items() if monotonic() > at + RETRY_SECONDS]
            self._set_due([*self._due, *(self._withheld.pop(key)[1] for key in again)])

    def copy_more(self, session: Session) -> None:
        """The newest of the messages that are due."""
        with self._lock:
            batch, room = [], _BATCH_BYTES
            for due in reversed(self._due[-self._batch :]):
                batch.append(due)
                if (room := room - min(due.listed.size, downloads.LONGEST_TEXT)) < 0:
                    break
            arrivals, withheld = [], []
            for kind in {due.kind for due in batch}:
                seen, wanted = self._seen[kind], [due for due in batch if due.kind == kind]
                session.reopen(seen.folder)
                listed = [due.listed for due in wanted]
                found = self._read(session, seen.folder, listed, seen.flags)
                withheld += [
                    due for due, each in zip(wanted, found, strict=True) if not each.reader
                ]
                arrivals += found
            self._store(arrivals)
            self._withheld |= {(due.kind, due.listed.uid): (monotonic(), due) for due in withheld}
            self._set_due(self._due[: len(self._due) - len(batch)])
            self._batch = min(2 * self._batch, _LARGEST_BATCH)

    def copy_one(self, session: Session, id: str) -> None:
        """A message that is asked for by its id, however old it is."""
        with self._lock:
            if (place := session.locate(id)) and session.client.search(["UID", place[1]]):
                folder, (listed,) = place[0], downloads.listed(session, [place[1]])
                flags = {listed.uid: flagging.noted(listed.flags)}
                self._store(self._read(session, folder, [listed], flags))
                if (seen := self._seen.get(folder.kind)) and seen.folder.epoch == folder.epoch:
                    seen.flags |= flags

    def recall(self, session: Session, ids: Collection[str]) -> None:
        """The text of messages that have expired."""
        with self._lock:
            rows = self._database.read_now(lambda tx: self._index.rows(tx, "*", "id", ids))
            located = [row for row in rows if row["location"]]
            found: list[Arrival] = []
            for kind in {row["folder"] for row in located}:
                folder = session.open(kind)
                named = ((int(row["location"].rpartition("-")[2]), row) for row in located)
                uids = sorted(uid for uid, row in named if folder.id_of(uid) == row["location"])
                listed = downloads.listed(session, uids)
                found += self._read(session, folder, listed, dict.fromkeys(uids, frozenset()))
            self._database.write_now(lambda tx: copies.recall(tx, self._index, ids, found))

    def _store(self, arrivals: list[Arrival]) -> None:
        """One that the database will not take is stored as unreadable, and holds up no other."""
        try:
            if arrivals:
                self._database.write_now(lambda tx: copies.add(tx, self._index, arrivals))
        except Exception:
            first, half = arrivals[0], len(arrivals) // 2
            if half:
                self._store(arrivals[:half])
                self._store(arrivals[half:])
            elif first.message.body != reader.UNREADABLE:
                message = reader.unreadable(
                    first.message.id, first.message.folder, first.message.received_at
                )
                self._store([first._replace(message=message, reader="")])
            else:
                raise

    def _read(
        self,
        session: Session,
        folder: Folder,
        wanted: Sequence[Listed],
        flags: dict[int, frozenset[str]],
    ) -> list[Arrival]:
        """One that the server will not give is still listed, as unreadable."""
        downloaded, arrivals = downloads.download(session, wanted), []
        for uid, arrived, *_ in wanted:
            about = folder.id_of(uid), folder.kind, timestamp(arrived)
            if (parsed := downloaded.pop(uid, None)) is None:
                log.warning("The mail server did not give message %s.", about[0])
                message, read_with = reader.unreadable(*about), ""
            else:
                message = reader.read_message(parsed, *about, self._authserv_id)
                read_with = self._reader
            arrivals.append(copies.arrival(message, uid, flags[uid], read_with))
        return arrivals

    def _look_at(self, session: Session, kind: str, since: date) -> None:
        folder, seen = session.open(kind), self._seen.get(kind)
        if seen is None or seen.folder.epoch != folder.epoch:
            self._seen[kind] = self._first_look(session, folder, since)
            return
        before, new = seen.folder, []
        if folder.count and (folder.next_uid != before.next_uid or not folder.next_uid):
            newest = before.next_uid or max(seen.flags, default=0) + 1
            new = [uid for uid in _from(session, folder, newest) if uid >= newest]
        # Another process may have copied one that has come and gone since our last look.
        self._forget(seen, {*range(before.next_uid, folder.next_uid)[-_LARGEST_BATCH:]} - {*new})
        if seen.flags and folder.count != before.count + len(new):
            present = _from(session, folder, min(seen.flags)) if folder.count else []
            self._forget(seen, seen.flags.keys() - set(present))
        self._read_flags(session, seen, self._with_other_flags(session, seen, folder))
        older = _since(session, folder, since) if since < seen.since else []
        self._note(session, seen, [*new, *older])
        seen.folder, seen.since = folder, min(since, seen.since)

    def _first_look(self, session: Session, folder: Folder, since: date) -> _Seen:
        self._set_due(due for due in self._due if due.kind != folder.kind)
        self._withheld = {
            key: each for key, each in self._withheld.items() if key[0] != folder.kind
        }
        flags, outdated = self._database.write_now(
            lambda tx: copies.of_folder(tx, self._index, folder, self._reader)
        )
        seen = _Seen(folder, since, flags)
        present = _from(session, folder, min(flags)) if flags and folder.count else []
        self._forget(seen, flags.keys() - set(present))
        self._read_flags(session, seen, seen.flags)
        again = [uid for uid in outdated if seen.flags.pop(uid, None) is not None]
        self._note(session, seen, [*again, *_since(session, folder, since)])
        return seen

    def _with_other_flags(self, session: Session, seen: _Seen, now: Folder) -> Collection[int]:
        """The messages whose flags may have changed."""
        if not seen.flags or now.modseq == seen.folder.modseq != 0:
            return ()
        if now.modseq and seen.folder.modseq:
            changed = _search(session, now, ["MODSEQ", seen.folder.modseq + 1])
            return [uid for uid in changed if uid in seen.flags or uid >= seen.folder.next_uid]
        if monotonic() > seen.all_flags_at + ALL_FLAGS_SECONDS:
            seen.all_flags_at = monotonic()
            return seen.flags
        return sorted(seen.flags)[-NEWEST_FLAGS:] if now.kind == "inbox" else ()

    def _read_flags(self, session: Session, seen: _Seen, uids: Collection[int]) -> None:
        said = session.fetch(sorted(uids), "FLAGS")
        now = {uid: flagging.noted(each[b"FLAGS"]) for uid, each in said if b"FLAGS" in each}
        at = {seen.folder.id_of(uid): flags for uid, flags in now.items()}
        if at and (
            changed := self._database.read_now(
                lambda tx: copies.with_other_flags(tx, self._index, at)
            )
        ):
            self._database.write_now(lambda tx: copies.set_flags(tx, self._index, changed))
        seen.flags |= {uid: flags for uid, flags in now.items() if uid in seen.flags}

    def _forget(self, seen: _Seen, gone: Collection[int]) -> None:
        if gone:
            locations, kind = [seen.folder.id_of(uid) for uid in gone], seen.folder.kind
            self._database.write_now(lambda tx: copies.forget(tx, self._index, locations))
            self._set_due(d for d in self._due if d.kind != kind or d.listed.uid not in gone)
            for uid in gone:
                seen.flags.pop(uid, None)
                self._withheld.pop((kind, uid), None)

    def _note(self, session: Session, seen: _Seen, uids: Iterable[int]) -> None:
        found = downloads.listed(session, sorted(set(uids) - seen.flags.keys()))
        kind = seen.folder.kind
        self._set_due([*self._due, *(_Due(_place(kind, each), kind, each) for each in found)])
        seen.flags |= {each.uid: flagging.noted(each.flags) for each in found}

    def _set_due(self, due: Iterable[_Due]) -> None:
        self._due = sorted(due, key=lambda each: each.place)
        self.frontier = self._due[-1].place if self._due else ""


def _place(kind: str, listed: Listed) -> str:
    """A copy in Sent is due a little before its time, in case its clock was slow."""
    is_early = kind == "sent" and listed.arrived.year < datetime.max.year
    return place_of(timestamp(listed.arrived + is_early * CLOCK_SLACK), listed.uid)


def _day_before(since: str) -> date:
    """A server's search knows only days, in a zone of its own."""
    day = date.fromisoformat(since[:10]) if since else date.min
    return day - timedelta(2) if day.year > 1970 else date.min


def _from(session: Session, folder: Folder, uid: int) -> list[int]:
    return _search(session, folder, ["UID", f"{uid}:*"])


def _since(session: Session, folder: Folder, since: date) -> list[int]:
    if not folder.count:
        return []
    return _search(session, folder, ["ALL"] if since == date.min else ["SINCE", since])


def _search(session: Session, folder: Folder, criteria: list[object]) -> list[int]:
    """What has come since the folder was opened is left for the next look."""
    found: list[int] = session.client.search(criteria)
    return [uid for uid in found if not folder.next_uid or uid < folder.next_uid]
