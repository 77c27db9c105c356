"""What the database keeps of the messages on a mail server. mirror.py says when it changes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from email_connector import blanking
from email_connector.blanking import Cause
from email_connector.details import as_it_came, without_text
from email_connector.engines import Row, Transaction
from email_connector.filing import CLOSED, REOPENING
from email_connector.index import ERASED, EXPIRED, RECALLED, Arrival, Index
from email_connector.live import composing, erased, outbox
from email_connector.live.imap import Folder
from email_connector.mail.reader import UNREADABLE
from email_connector.mail.threads import Mark
from email_connector.messages import Links, Message, timestamp

_HIDING = {"\\deleted", "\\draft"}
_CLOSED, _SEEN = CLOSED.lower(), "\\seen"


def arrival(message: Message, uid: int, flags: frozenset[str], reader: str) -> Arrival:
    mark = Mark.NONE
    if _CLOSED in flags and message.folder == "inbox":
        mark = Mark.CLOSED if _SEEN in flags else Mark.REOPENED
    return Arrival(message, uid, None, message.id, flags, not flags & _HIDING, reader, mark)


def add(transaction: Transaction, index: Index, arrivals: Sequence[Arrival]) -> None:
    """Mail that this connector sent keeps the id that it was given, and gains its copy's place."""
    claims = {_claimed_ticket(each.message) for each in arrivals} - {""}
    own = outbox.under_tickets(transaction, claims)
    blank = blanking.causes(transaction, [row["id"] for row in own.values()])
    merged = [
        _of_own(row, each, row["id"] in blank)
        if (row := own.get(_claimed_ticket(each.message)))
        else each
        for each in arrivals
    ]
    # An unreadable copy may have stood for one of ours until now.
    for each in merged:
        if each.location and each.location != each.message.id:
            index.remove(transaction, each.location)
    rows = index.rows(transaction, "id, reader", "id", [each.message.id for each in merged])
    gone = {row["id"] for row in rows if row["reader"] == ERASED}
    for each in merged:
        if each.message.id in gone:
            index.update(transaction, each.message.id, location=each.location)
    gone |= {id for id, cause in blank.items() if cause is Cause.ERASURE}
    merged = erased.as_erased(transaction, [e for e in merged if e.message.id not in gone])
    apart = (e.message for e in merged if e.ticket_id is None or e.message.id in blank)
    _store_texts(transaction, index, apart)
    index.add(transaction, sorted(merged, key=_oldest_first))


def recall(
    transaction: Transaction, index: Index, ids: Collection[str], found: Sequence[Arrival]
) -> None:
    """Expired messages get their text back for a while. One that was not `found` is unreadable."""
    copies = {each.location: each for each in erased.as_erased(transaction, found)}
    for row in index.rows(transaction, "*", "id", ids):
        copy = copies.get(row["location"])
        if copy and copy.reader == ERASED:
            index.erase(transaction, row["id"], "", whole_thread=False)
        elif row["reader"] == EXPIRED:
            stored, now = as_it_came(row), f"{RECALLED} {timestamp()}"
            if copy and copy.reader:
                message = replace(copy.message, id=stored.id, in_reply_to=stored.in_reply_to)
                index.rewrite(transaction, row, message, reader=now)
            else:
                message = replace(stored, body=UNREADABLE)
                index.update(transaction, row["id"], reader=now)
            _store_texts(transaction, index, [message])


def _store_texts(transaction: Transaction, index: Index, messages: Iterable[Message]) -> None:
    texts = [{"id": each.id, "mailbox": index.mailbox, "body": each.body} for each in messages]
    replacing = "ON CONFLICT (id, mailbox) DO UPDATE SET body = excluded.body"
    transaction.insert_all("mail_texts", texts, replacing)


def _claimed_ticket(message: Message) -> str:
    """Some servers replace the Message-ID, and some drop other headers."""
    links = message.links
    return (
        links.ticket_id or links.message_id[1:].partition("@")[0]
        if message.folder == "sent"
        else ""
    )


def _of_own(row: Row, copy: Arrival, is_blank: bool) -> Arrival:
    links = copy.message.links._replace(is_hand_over=row["tool"] == "hand_over")
    message = replace(Message.from_row(row), reply_to=copy.message.reply_to, links=links)
    if not links.is_hand_over:  # whose files are read at the original
        message = replace(message, attachments=copy.message.attachments)
    if is_blank:
        read = copy.message
        message = replace(message, to=read.to, cc=read.cc, subject=read.subject, body=read.body)
    return copy._replace(message=message, ticket_id=row["receipt_id"])


def _oldest_first(each: Arrival) -> tuple[str, int, str, int]:
    """Within one second, a message comes after those that it refers to."""
    message = each.message
    return message.received_at[:19], len(message.links.references), message.folder, each.position


def add_older_sends(transaction: Transaction, index: Index) -> None:
    """Those of an earlier release. Each counts as an answer, and is listed with its copy."""
    indexed = "SELECT 1 FROM mail_index WHERE mail_index.id = live_messages.id"
    older = f"SELECT * FROM live_messages WHERE NOT EXISTS ({indexed}) ORDER BY received_at"
    arrivals = []
    for row in transaction.rows(older):
        message = Message.from_row(row)
        links = Links(composing.message_id(row["receipt_id"], message.sender))
        arrivals.append(
            Arrival(replace(message, links=links), 0, row["receipt_id"], is_listed=False)
        )
    index.add(transaction, arrivals)


def of_folder(
    transaction: Transaction, index: Index, folder: Folder, reader: str
) -> tuple[dict[int, frozenset[str]], list[int]]:
    """The flags of what is copied, by UID, and the UIDs that have to be read again.

    What was copied before the server renumbered the folder is forgotten.
    """
    sql = "SELECT location, flags, reader FROM mail_index WHERE mailbox = ? AND folder = ?"
    rows = transaction.rows(f"{sql} AND location IS NOT NULL", index.mailbox, folder.kind)
    by_uid, renumbered = {}, []
    for row in rows:
        uid = int(row["location"].rpartition("-")[2])
        if folder.id_of(uid) == row["location"]:
            by_uid[uid] = row
        else:
            renumbered.append(row["location"])
    forget(transaction, index, renumbered)
    sql = "DELETE FROM mail_index WHERE id = ? AND mailbox = ?"  # their ids name nothing now
    transaction.run_each(sql, [(id, index.mailbox) for id in renumbered])
    flags = {uid: frozenset(row["flags"].split()) for uid, row in by_uid.items()}
    current = (reader, ERASED, EXPIRED)
    return flags, [uid for uid, row in by_uid.items() if row["reader"] not in current]


def forget(transaction: Transaction, index: Index, locations: Collection[str]) -> None:
    """A colleague has moved or deleted these. Their text goes, and their threads stay whole."""
    rows = index.rows(transaction, "id, thread_id, details", "location", locations)
    for row in rows:
        gone = {"location": None, "is_listed": 0, "flags_due": None, "words": ""}
        index.update(transaction, row["id"], **gone, details=without_text(row["details"]))
    sql = "DELETE FROM mail_texts WHERE id = ? AND mailbox = ?"
    transaction.run_each(sql, [(row["id"], index.mailbox) for row in rows])
    index.settle(transaction, [row["thread_id"] for row in rows])


def with_other_flags(
    transaction: Transaction, index: Index, at: Mapping[str, frozenset[str]]
) -> dict[str, frozenset[str]]:
    """Those that are stored otherwise. Another process may have stored them."""
    rows = index.rows(transaction, "location, flags", "location", at)
    stored = {row["location"]: set(row["flags"].split()) for row in rows}
    return {location: at[location] for location in stored if stored[location] != at[location]}


def set_flags(transaction: Transaction, index: Index, at: Mapping[str, frozenset[str]]) -> None:
    """A colleague reopens a closed message by marking it as unread, or by taking its tag away."""
    columns = "id, folder, thread_id, location, flags, mark, reader"
    rows = index.rows(transaction, columns, "location", at)
    for row in rows:
        before, flags, mark = set(row["flags"].split()), at[row["location"]], row["mark"]
        if mark == Mark.CLOSED and (before - flags) & {_CLOSED, _SEEN}:
            mark = Mark.REOPENED
            index.ask_for_flags(transaction, row["id"], REOPENING)
        elif _CLOSED in flags - before and row["folder"] == "inbox":
            mark = Mark.CLOSED
        listed = int(not flags & _HIDING and row["reader"] != ERASED)
        changes = {"flags": " ".join(sorted(flags)), "mark": str(mark), "is_listed": listed}
        index.update(transaction, row["id"], **changes)
    index.settle(transaction, [row["thread_id"] for row in rows])
