"""Every message that a mailbox knows, with its thread and whether it is open.

The simulator and a live mailbox keep the same rows, so one set of queries answers both.
mail/threads.py has the rules; this stores what follows from them, and keeps that up to date.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from email_connector.details import as_it_came, details_of, emptied, with_masks
from email_connector.engines import Row, Transaction
from email_connector.mail import threads
from email_connector.mail.masks import Spelling, has_masks, key_of, masked
from email_connector.mail.threads import Entry, Link, Mark, Role, Thread
from email_connector.messages import Message, timestamp

SEARCHED_CHARACTERS = 100_000
CLOCK_SLACK = timedelta(hours=1)
"""A mail program may date its copy in Sent by its own clock."""

ERASED, EXPIRED, RECALLED = "erased", "expired", "recalled"
"""In place of a row's `reader`. An erased message is gone for good. The text of an expired one can
be recalled from its server, and RECALLED is followed by the time at which it was."""

_NEAREST = 10
_ENTRY = (
    "id, received_at, thread_id, party, role, kind, answers, recipients, ticket_id, flags, mark,"
    " is_listed, is_open, message_id, rowid"
)
# What a second reading of a message replaces. Its marks and its place in the order stay.
_READ = [
    "thread_id",
    "party",
    "role",
    "answers",
    "kind",
    "message_id",
    "parent",
    "recipients",
    "details",
    "senders",
    "words",
    "location",
    "flags",
    "is_listed",
    "reader",
]


class Arrival(NamedTuple):
    message: Message
    position: int
    """Breaks a tie between messages of one moment."""
    ticket_id: str | None = None
    """Set for what this connector sent."""
    location: str | None = None
    """Where a mail server has it."""
    flags: Collection[str] = ()
    is_listed: bool = True
    reader: str = ""
    """The settings with which it was read. Under others it is read again."""
    mark: Mark = Mark.NONE


def place_of(received_at: str, position: int) -> str:
    """Text that sorts as the messages of a folder do."""
    return f"{received_at} {position:020d}"


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class Index:
    def __init__(self, mailbox: str, own_address: str) -> None:
        self.mailbox, self.own_address = mailbox, own_address.lower()

    def row(self, transaction: Transaction, id: str) -> Row | None:
        return next(iter(self.rows(transaction, "*", "id", [id])), None)

    def rows(
        self, transaction: Transaction, columns: str, key: str, values: Collection[str]
    ) -> list[Row]:
        # Filtered here, since a database might choose the mailbox's index over the key's.
        sql = f"SELECT {columns}, mailbox FROM mail_index WHERE {key}"
        return [row for row in transaction.among(sql, values) if row["mailbox"] == self.mailbox]

    def thread(self, transaction: Transaction, thread_id: str) -> Thread:
        return self.threads(transaction, [thread_id])[0]

    def threads(self, transaction: Transaction, ids: Collection[str]) -> list[Thread]:
        found: dict[str, list[Entry]] = {id: [] for id in ids}
        for row in sorted(self.rows(transaction, _ENTRY, "thread_id", ids), key=_order):
            found[row["thread_id"]].append(_entry(row))
        return [Thread(entries) for entries in found.values()]

    def update(self, transaction: Transaction, id: str, **columns: object) -> None:
        """The caller then has the message's thread settled, where that may differ."""
        changes = ", ".join(f"{name} = ?" for name in columns)
        sql = f"UPDATE mail_index SET {changes} WHERE id = ? AND mailbox = ?"
        transaction.run(sql, *columns.values(), id, self.mailbox)

    def mark(self, transaction: Transaction, row: Row, mark: Mark) -> None:
        self.update(transaction, row["id"], mark=str(mark))
        self.settle(transaction, [row["thread_id"]])

    def ask_for_flags(self, transaction: Transaction, id: str, changes: str) -> None:
        """Such as `+\\Seen -Closed`. A live mailbox passes them on to its server, in order."""
        transaction.run(
            "UPDATE mail_index SET flags_due = COALESCE(flags_due || ' ', '') || ?"
            " WHERE id = ? AND mailbox = ? AND location IS NOT NULL",
            *(changes, id, self.mailbox),
        )

    def remove(self, transaction: Transaction, id: str) -> None:
        if row := self.row(transaction, id):
            transaction.run("DELETE FROM mail_index WHERE id = ? AND mailbox = ?", id, self.mailbox)
            self.settle(transaction, [row["thread_id"]])

    def rewrite(self, transaction: Transaction, row: Row, message: Message, **more: object) -> None:
        """What is shown and searched of a message. Its thread stays, and whether it is open."""
        self.update(transaction, row["id"], **_shown_columns(message, row["role"]) | more)

    def expire(self, transaction: Transaction, id: str) -> None:
        """Its text goes, and its addresses are masked."""
        if (row := self.row(transaction, id)) and row["reader"] != ERASED:
            party = "\n".join(map(masked, row["party"].split("\n")))
            hidden = {"party": party, "senders": "", "words": "", "reader": EXPIRED}
            self.rewrite(transaction, row, with_masks(as_it_came(row)), **hidden)
            self._drop_text(transaction, id)

    def erase(self, transaction: Transaction, id: str, recipients: str, whole_thread: bool) -> None:
        """In a thread that stays, it still answers what it answered, for these `recipients`."""
        if row := self.row(transaction, id):
            gone = {"recipients": recipients, "is_listed": 0, "is_open": 0}
            if whole_thread or row["folder"] == "inbox":
                gone |= {"party": "\n", "message_id": "", "parent": None}
            self.rewrite(transaction, row, emptied(as_it_came(row)), **gone, reader=ERASED)
            self._drop_text(transaction, id)

    def _drop_text(self, transaction: Transaction, id: str) -> None:
        transaction.run("DELETE FROM mail_texts WHERE id = ? AND mailbox = ?", id, self.mailbox)

    def settle(self, transaction: Transaction, thread_ids: Collection[str]) -> None:
        """Store which of these threads' messages are open now."""
        changes = []
        for thread in self.threads(transaction, set(thread_ids)):
            open_ids = thread.open_ids()
            differing = (each for each in thread.entries if each.is_open != (each.id in open_ids))
            changes += [(int(not each.is_open), each.id, self.mailbox) for each in differing]
        sql = "UPDATE mail_index SET is_open = ? WHERE id = ? AND mailbox = ?"
        transaction.run_each(sql, changes)

    def add_own(self, transaction: Transaction, arrival: Arrival) -> Message:
        """Quicker than `add`, for a mail that we are sending: nothing can refer to it yet."""
        message = arrival.message
        ancestors = _Ancestors(self, transaction, [message]).of(message)
        link = threads.link(message, ancestors, self.own_address)
        transaction.insert("mail_index", self._row(arrival, link))
        if link.answers:
            self.settle(transaction, [link.thread_id])
        return replace(message, thread_id=link.thread_id)

    def add(self, transaction: Transaction, arrivals: Sequence[Arrival]) -> list[Message]:
        """Oldest first. A message may come before or after those that it refers to."""
        known = _Ancestors(self, transaction, [each.message for each in arrivals])
        rows, added = [], []
        for arrival in arrivals:
            link = threads.link(arrival.message, known.of(arrival.message), self.own_address)
            rows.append(self._row(arrival, link))
            known.add(rows[-1])
            added.append(replace(arrival.message, thread_id=link.thread_id))
        before = self.rows(transaction, "thread_id", "id", [each.id for each in added])
        replaced = ", ".join(f"{name} = excluded.{name}" for name in _READ)
        transaction.insert_all(
            "mail_index", rows, f"ON CONFLICT (id, mailbox) DO UPDATE SET {replaced}"
        )
        touched = {row["thread_id"] for row in (*before, *rows)}
        for row, message in zip(rows, added, strict=True):
            touched |= self._note_bounce(transaction, message, row["answers"])
        self.settle(transaction, touched | self._adopt(transaction, rows))
        return added

    def _adopt(self, transaction: Transaction, parents: list[Row]) -> set[str]:
        """Link again what refers to these and was read first. Gives the threads that changed."""
        touched: set[str] = set()
        moved: set[str] = set()
        while parents:
            message_ids = {row["message_id"] for row in parents} - {""}
            children = self.rows(transaction, "*", "parent", message_ids)
            children += self.rows(transaction, "*", "answers", [row["id"] for row in parents])
            by_id = {row["id"]: row for row in children if row["id"] not in moved}
            present = (
                row for row in by_id.values() if row["reader"] != ERASED or _still_answers(row)
            )
            children = sorted(present, key=lambda row: row["place"])
            messages = [_for_linking(row) for row in children]
            known, parents = _Ancestors(self, transaction, messages), []
            for row, message in zip(children, messages, strict=True):
                ancestors = list(known.of(message))
                link = threads.link(message, ancestors, self.own_address)
                if row["reader"] == ERASED:
                    if not any(ancestors):
                        continue
                    # It has lost a recipient, so its role cannot be worked out as it was at first.
                    if link.thread_id == row["thread_id"] or not row["recipients"]:
                        link = link._replace(role=Role(row["role"]))
                # Masks would give another id to a thread that has not changed.
                stays = row["reader"] == EXPIRED and link.answers == row["answers"]
                if not stays and link != tuple(row[name] for name in Link._fields):
                    self.update(transaction, row["id"], **_link_columns(link))
                    touched |= {row["thread_id"], link.thread_id}
                    touched |= self._note_bounce(transaction, message, link.answers)
                    if link.thread_id != row["thread_id"]:
                        moved.add(row["id"])
                        parents.append(row)
        return touched

    def _note_bounce(
        self, transaction: Transaction, bounce: Message, about: str | None
    ) -> set[str]:
        failed = bounce.links.failed
        sent = self.row(transaction, about) if about and failed is not None else None
        if failed is None or not sent or sent["folder"] != "sent":
            return set()
        if sent["mark"] not in (Mark.NONE, Mark.PARTLY_UNDELIVERED):
            return set()
        spelling = Spelling((), self.own_address)
        entry = _respelled(_entry(sent), spelling)
        them = threads.correspondents(entry.party, self.own_address)
        others = set(map(key_of, entry.recipients)) - set(map(key_of, them))
        reached_them = sent["role"] == Role.REPLY and failed and {*map(key_of, failed)} <= others
        mark = Mark.PARTLY_UNDELIVERED if reached_them else Mark.UNDELIVERED
        self.update(transaction, sent["id"], mark=str(mark))
        if sent["answers"] and not reached_them and sent["role"] in FLAGS_OF:
            self.ask_for_flags(
                transaction, sent["answers"], FLAGS_OF[sent["role"]].replace("+", "-")
            )
        return {sent["thread_id"]}

    def _row(self, arrival: Arrival, link: Link) -> Row:
        message, links = arrival.message, arrival.message.links
        return _shown_columns(message, link.role) | {
            "id": message.id,
            "mailbox": self.mailbox,
            "folder": message.folder,
            "received_at": message.received_at,
            "place": place_of(message.received_at, arrival.position),
            **_link_columns(link),
            "kind": message.kind,
            "message_id": links.message_id,
            "parent": links.references[-1] if links.references else None,
            "ticket_id": arrival.ticket_id,
            "location": arrival.location,
            "flags": " ".join(sorted(arrival.flags)),
            "mark": str(arrival.mark),
            "is_listed": int(arrival.is_listed),
            "is_open": 0,
            "reader": arrival.reader,
        }


def _shown_columns(message: Message, role: str) -> Row:
    people = (*message.sender, *(message.reply_to or ()))
    searched = (message.subject, *people, *message.to, *message.cc, message.body)
    words = folded(" ".join(each[:SEARCHED_CHARACTERS] for each in searched)).split()
    return {
        "recipients": "\n".join(threads.recipients_of(message)) if role != Role.RECEIVED else "",
        "details": details_of(message),
        "senders": folded(" ".join(people)),
        "words": " ".join(dict.fromkeys(words)),
    }


FLAGS_OF: Mapping[str, str] = {Role.REPLY: "+\\Answered", Role.HAND_OVER: "+$Forwarded +HandedOver"}
"""What colleagues see on a message, once we have replied to it or handed it over."""


class _Ancestors:
    """The known messages that some others refer to."""

    def __init__(self, index: Index, transaction: Transaction, messages: Sequence[Message]) -> None:
        self._own_address = index.own_address
        self._by_id: dict[str, Entry] = {}
        self._by_message_id: defaultdict[str, list[Entry]] = defaultdict(list)
        message_ids = {id for each in messages for id in _nearest_first(each)}
        rows = index.rows(transaction, _ENTRY, "message_id", message_ids)
        ids = {each.in_reply_to for each in messages if each.in_reply_to}
        for row in sorted(rows + index.rows(transaction, _ENTRY, "id", ids), key=_order):
            self.add(row)

    def add(self, row: Row) -> None:
        if row["id"] not in self._by_id:
            self._by_id[row["id"]] = entry = _entry(row)
            self._by_message_id[row["message_id"]].append(entry)

    def of(self, message: Message) -> Iterable[Sequence[Entry]]:
        """Where it or they have expired, with their addresses written as it writes them."""
        is_masked = has_masks(message.sender.email)
        for claiming in self._as_stored(message):
            if is_masked or any(has_masks(each.party) for each in claiming):
                people = (each.email.lower() for each in (message.sender, message.reply_to) if each)
                spelling = Spelling((*people, *threads.recipients_of(message)), self._own_address)
                claiming = [_respelled(each, spelling) for each in claiming]
            yield claiming

    def _as_stored(self, message: Message) -> Iterable[Sequence[Entry]]:
        if named := self._by_id.get(message.in_reply_to or ""):
            yield [named]
        # What came later is no ancestor, whatever Message-ID it claims.
        latest = _shifted(message.received_at) if message.links.references else ""
        for id in _nearest_first(message):
            claiming = self._by_message_id.get(id, ())
            yield [
                each for each in claiming if each.id != message.id and each.received_at <= latest
            ]


def _still_answers(erased: Row) -> bool:
    """Whether it is our mail in someone else's thread, which only named an erased customer."""
    return bool(erased["folder"] == "sent" and erased["parent"])


def _for_linking(row: Row) -> Message:
    """Of an erased message, only the row's columns still say what it answers, and to whom."""
    message = as_it_came(row)
    if row["reader"] != ERASED:
        return message
    links = message.links._replace(references=message.links.references or [row["parent"]])
    return replace(message, to=row["recipients"].split(), in_reply_to=row["answers"], links=links)


def _respelled(entry: Entry, spelling: Spelling) -> Entry:
    party = "\n".join(each and spelling.of(each) for each in entry.party.split("\n"))
    return replace(entry, party=party, recipients=frozenset(map(spelling.of, entry.recipients)))


def _shifted(received_at: str) -> str:
    moment = datetime.fromisoformat(received_at)
    return timestamp(moment + CLOCK_SLACK) if moment.year < datetime.max.year else received_at


def _nearest_first(message: Message) -> list[str]:
    references = message.links.references
    return list(dict.fromkeys([*references[: -_NEAREST - 1 : -1], *references[:1]]))


def _order(row: Row) -> tuple[str, int]:
    """A mail server tells only the second. Within one, the order is that of reading."""
    return row["received_at"][:19], row["rowid"]


def _link_columns(link: Link) -> Row:
    return link._asdict() | {"role": str(link.role)}


def _entry(row: Row) -> Entry:
    return Entry(
        row["id"],
        row["received_at"],
        row["thread_id"],
        row["party"],
        Role(row["role"]),
        row["kind"],
        row["answers"],
        frozenset(filter(None, row["recipients"].split("\n"))),
        row["ticket_id"] is not None,
        frozenset(row["flags"].split()),
        Mark(row["mark"]),
        bool(row["is_listed"]),
        bool(row["is_open"]),
        row["message_id"],
    )
