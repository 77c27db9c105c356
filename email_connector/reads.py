"""What the reading tools give, from the index."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from email_connector.arguments import Query, Span
from email_connector.details import message_in
from email_connector.engines import Row, Sqlite, Transaction
from email_connector.errors import TextExpired
from email_connector.index import EXPIRED, Index, folded
from email_connector.mail.masks import has_masks, key_of
from email_connector.mail.quotes import letters, without_history
from email_connector.mail.subjects import is_forward
from email_connector.mail.threads import Entry, Mark, Thread, bare
from email_connector.messages import Message

Json = dict[str, Any]

THREAD_BYTES = 45_000
"""A model's 25,000 tokens hold this much JSON in any language, with room to spare."""
MOST_SIBLINGS = 20

_LEAST_BODY_BYTES = 1500
_MOST_IN_A_THREAD = 100
_MOST_OF_A_LIST = 20
_MOST_RECALLED = 200
_MOST_LEFT_OUT = 30_000  # SQLite takes 32,766 values in a statement
_LONGEST_COMPARED = 200_000
_QUOTES_OTHER_MAIL = "It quotes mail that is not in this thread. Read that with get_message."
_CUT = "Only the start is shown. Read all of it with get_message."


class Page(NamedTuple):
    messages: list[Json]
    reaches: str
    """It is right if the index lacks no message from this place on."""


def page(transaction: Transaction, index: Index, query: Query) -> Page:
    holds = "instr" if isinstance(transaction.engine, Sqlite) else "strpos"
    start = max(query.since, query.oldest)
    conditions: list[tuple[str, Sequence[object]]] = [
        ("mailbox = ? AND place >= ?", (index.mailbox, start)),
        ("is_open = 1", ())
        if query.unanswered
        else ("folder = ? AND is_listed = 1", (query.folder,)),
    ]
    if query.only:
        conditions.append(("(thread_id = ? OR id = ?)", query.only))
    searched = [
        *((f"{holds}(senders, ?) > 0", (word,)) for word in folded(query.sender).split()),
        *((f"{holds}(words, ?) > 0", (word,)) for word in folded(query.words).split()),
    ]
    if taken := _left_out(transaction, index, query.leave_out) if query.unanswered else ():
        conditions.append((f"id NOT IN ({', '.join('?' * len(taken))})", taken))

    def newest(more: Sequence[tuple[str, Sequence[object]]], limit: int, offset: int) -> list[Row]:
        return transaction.rows(
            f"SELECT * FROM mail_index WHERE {' AND '.join(sql for sql, _ in (*conditions, *more))}"
            " ORDER BY place DESC LIMIT ? OFFSET ?",
            *(value for _, values in (*conditions, *more) for value in values),
            *(limit, offset),
        )

    rows = newest(searched, query.limit, query.offset)
    reaches = rows[-1]["place"] if len(rows) == query.limit else start
    require_text(rows)
    if searched and index.mailbox:  # a message that has expired may hold the words too
        require_text(newest([("reader = ? AND place >= ?", (EXPIRED, reaches))], _MOST_RECALLED, 0))
    notices = _notices(transaction, index, rows)
    messages = [message_in(row).in_brief() | notices.get(row["id"], {}) for row in rows]
    return Page(messages, reaches)


def require_text(rows: Sequence[Row]) -> None:
    if expired := [row["id"] for row in rows if row["reader"] == EXPIRED and row["is_listed"]]:
        raise TextExpired(expired)


def _left_out(transaction: Transaction, index: Index, ids: Collection[str]) -> list[str]:
    thread_ids = {row["thread_id"] for row in index.rows(transaction, "thread_id", "id", ids)}
    threads = index.threads(transaction, thread_ids)
    taken = (each for thread in threads for each in thread.up_to(ids) if each.is_open)
    return [each.id for each in taken][:_MOST_LEFT_OUT]


def _notices(transaction: Transaction, index: Index, rows: Sequence[Row]) -> dict[str, Json]:
    """Why a message is open again, so that an agent does not just do the same once more."""
    open_ids = [row["id"] for row in rows if row["is_open"]]
    ours = index.rows(transaction, "answers, mark", "answers", open_ids)
    reopened = "A person has reopened this message. Answer it, or leave it to them."
    returned = "Our mail about this message came back undelivered. A person has to take it."
    notices = {
        row["id"]: reopened for row in rows if row["is_open"] and row["mark"] == Mark.REOPENED
    }
    notices |= {row["answers"]: returned for row in ours if row["mark"] == Mark.UNDELIVERED}
    return {id: {"notice": notice} for id, notice in notices.items()}


def whole(transaction: Transaction, index: Index, rows: Sequence[Row]) -> list[Message]:
    """With their text. What a ticket or a package put there is not stored a second time."""
    require_text(rows)
    ids = {row["id"] for row in rows}
    copied = transaction.among("SELECT id, mailbox, body FROM mail_texts WHERE id", ids)
    bodies = {row["id"]: row["body"] for row in copied if row["mailbox"] == index.mailbox}
    table = "live_messages" if index.mailbox else "messages"
    own = transaction.among(f"SELECT id, body FROM {table} WHERE id", ids - bodies.keys())
    bodies |= {row["id"]: row["body"] for row in own}
    return [replace(message_in(row), body=bodies.get(row["id"], "")) for row in rows]


def in_full(transaction: Transaction, index: Index, row: Row) -> Json:
    notice = _notices(transaction, index, [row]).get(row["id"], {})
    return whole(transaction, index, [row])[0].in_full() | notice


def spanned(value: Json, key: str, span: Span) -> Json:
    """With a part of its text, and the way to the next."""
    text = value[key]
    end = len(text) if span.max_characters is None else span.offset + span.max_characters
    if span.offset == 0 and end >= len(text):
        return value
    following = {"total_characters": len(text), "next_offset": end if end < len(text) else None}
    return value | {key: text[span.offset : end]} | following


def for_the_gateway(transaction: Transaction, index: Index, row: Row) -> Json:
    """What a mandate's rules need to know of a message, also of one that has been archived."""
    thread = index.thread(transaction, row["thread_id"])
    require_text([row])
    answers, message = thread.answers_since(row["id"]), message_in(row).in_full()
    waiting = [each.id for each in thread.untouched() if each.id != row["id"]]
    written_to = thread.written_to()
    if masks := {key_of(each) for each in written_to if has_masks(each)}:
        listed = map(bare, (*message["to"], *message["cc"]))
        written_to |= {each for each in listed if key_of(each) in masks}
    return message | {
        "folder": row["folder"] if row["is_listed"] else "archived",
        "mailbox": index.own_address,
        "thread": {
            "answered": bool(answers),
            "answered_by_colleagues": [each.id for each in answers if not each.has_ticket],
            "also_unanswered": waiting[-MOST_SIBLINGS:],
            "needs_a_person": thread.why_it_needs_a_person(row["id"]),
            "written_to": sorted(each for each in written_to if not has_masks(each)),
        },
    }


def thread_of(
    transaction: Transaction, index: Index, row: Row, oldest: str, before: str | None
) -> list[Json]:
    """The newest messages that fit, oldest first. The first says how to get the earlier ones."""
    entries = _readable(index.thread(transaction, row["thread_id"]), oldest, before)
    ids = [each.id for each in entries[-_MOST_IN_A_THREAD:]]
    rows = {each["id"]: each for each in index.rows(transaction, "*", "id", ids)}
    ordered = [rows[id] for id in ids]
    notices = _notices(transaction, index, ordered)
    shown: list[Json] = []
    said = ""
    for message in whole(transaction, index, ordered):
        shown.append(_in_a_thread(message, said, shown) | notices.get(message.id, {}))
        said = (said + message.body[:_LONGEST_COMPARED])[-_LONGEST_COMPARED:]
    shown = _fitted(shown)
    if earlier := len(entries) - len(shown):
        way = f'Call get_thread with before set to "{shown[0]["id"]}".'
        shown[0]["earlier"] = f"{earlier} earlier messages are not shown. {way}"
    return shown


def _readable(thread: Thread, oldest: str, before: str | None) -> list[Entry]:
    ids = [each.id for each in thread.entries]
    entries = thread.entries[: ids.index(before)] if before in ids else thread.entries
    return [each for each in entries if each.is_listed and each.received_at >= oldest]


def _in_a_thread(message: Message, said: str, earlier: Sequence[Json]) -> Json:
    """`said` is all the text of the `earlier` messages."""
    body, links = message.body[: 2 * THREAD_BYTES], message.links
    is_a_reply = (links.references or message.in_reply_to) and not links.ticket_id
    is_their_forward = message.folder == "inbox" and is_forward(message.subject)
    has_a_history = links.is_hand_over or (is_a_reply and not is_their_forward)
    own_words = (without_history(body, said) if has_a_history else "") or body
    shown = message.in_full() | {"body": own_words, "subject": message.subject[:300]}
    shown |= {key: shown[key][:_MOST_OF_A_LIST] for key in ("to", "cc", "attachments")}
    if len(body) < len(message.body) and body.rstrip().endswith(own_words[-100:]):
        return shown | {"cut": _CUT}
    all_of_it, kept = letters(body), letters(own_words)
    quotes_the_thread = any(letters(each["body"][:200])[:40] in all_of_it for each in earlier)
    return shown | ({} if quotes_the_thread or kept == all_of_it else {"cut": _QUOTES_OTHER_MAIL})


def _fitted(messages: list[Json]) -> list[Json]:
    """Each keeps its start. Short ones stay whole, and the long ones share what is left."""
    room = THREAD_BYTES
    kept: list[tuple[Json, int]] = []
    for message in reversed(messages):
        frame = _size([message | {"body": "", "cut": _QUOTES_OTHER_MAIL}])
        size = _size(message["body"])
        if kept and frame + min(size, _LEAST_BODY_BYTES) > room:
            break
        room -= frame + min(size, _LEAST_BODY_BYTES)
        kept.insert(0, (message, size))
    long = sorted((each for each in kept if each[1] > _LEAST_BODY_BYTES), key=lambda each: each[1])
    for done, (message, size) in enumerate(long):
        extra = min(size - _LEAST_BODY_BYTES, max(room, 0) // (len(long) - done))
        room -= extra
        while (size := _size(body := message["body"])) > _LEAST_BODY_BYTES + extra:
            message |= {
                "body": body[: len(body) * (_LEAST_BODY_BYTES + extra) // size],
                "cut": _CUT,
            }
    return [message for message, _ in kept]


def _size(value: object) -> int:
    return len(to_json(value, indent=2))


def undelivered(transaction: Transaction, index: Index, since: str) -> list[str]:
    """The tickets of the mail that came back."""
    rows = transaction.rows(
        "SELECT ticket_id FROM mail_index WHERE mark != '' AND mailbox = ? AND place >= ?"
        " AND ticket_id IS NOT NULL AND mark IN (?, ?)",
        *(index.mailbox, since, str(Mark.UNDELIVERED), str(Mark.PARTLY_UNDELIVERED)),
    )
    return [row["ticket_id"] for row in rows]
