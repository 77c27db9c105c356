"""Messages from the open IMAP folder. Only headers and text are fetched, and always by peeking."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.message import Message as Headers

from email_connector._released import structure
from email_connector._released.structure import Part
from email_connector.addresses import Address
from email_connector.live.imap import Fetched, Folder, Session
from email_connector.mail import reading
from email_connector.mail.reader import TICKET_HEADER
from email_connector.messages import Message, timestamp

LONGEST_TEXT = 1_000_000
MOST_TEXT_PARTS = 20

_PREVIEW_BYTES = {"text/plain": 4096, "text/html": 65_536}  # HTML opens with its styles
_SHOWN = ("From", "To", "Cc", "Subject", "Content-Type", TICKET_HEADER)
_THREAD = ("Message-ID", "In-Reply-To", "References")


@dataclass(frozen=True)
class Stored:
    message: Message
    ticket_id: str  # as its header claims; empty if it has none
    answers: str | None  # a Message-ID


def header_item(*names: str) -> str:
    return f"BODY.PEEK[HEADER.FIELDS ({' '.join(names)})]"


def headers(fetched: Fetched) -> Headers:
    return reading.parse(_section(fetched, "HEADER"), headers_only=True)


def arrival(fetched: Fetched) -> datetime:
    """The server's time. A message without one is taken as old, which no read window admits."""
    return fetched.get(b"INTERNALDATE") or datetime.fromtimestamp(0, UTC)


def answered_id(header: Headers) -> str | None:
    ids = (
        reading.message_ids(header, "In-Reply-To") or reading.message_ids(header, "References")[-1:]
    )
    return ids[0] if ids else None


def thread(session: Session, uid: int) -> list[str] | None:
    """The Message-IDs that lead to a message, then its own or a blank. None if it is gone."""
    for _, fetched in session.fetch([uid], header_item(*_THREAD)):
        header = headers(fetched)
        earlier = reading.message_ids(header, "References")
        own = reading.message_ids(header, "Message-ID")[:1] or [""]
        return (earlier or reading.message_ids(header, "In-Reply-To")[:1]) + own
    return None


def messages(session: Session, folder: Folder, uids: Sequence[int], *, whole: bool) -> list[Stored]:
    """In the order given. Unless `whole`, a body is only the start of the text."""
    items = ("INTERNALDATE", "BODYSTRUCTURE", header_item(*_SHOWN, *_THREAD))
    found = {uid: data for uid, data in session.fetch(uids, *items) if b"BODYSTRUCTURE" in data}
    layouts = {uid: structure.parse(data[b"BODYSTRUCTURE"]) for uid, data in found.items()}
    texts = _texts(session, layouts, "text/plain", whole)
    # Some programs leave the plain alternative blank.
    blank = {uid: layout for uid, layout in layouts.items() if not texts[uid] and layout.children}
    texts |= _texts(session, blank, "text/html", whole)
    stored = []
    for uid in filter(found.__contains__, uids):
        header = headers(found[uid])
        message = _message(folder, uid, header, texts[uid], arrival(found[uid]))
        if names := list(structure.attachments(layouts[uid])):
            note = f"[Attachments, not shown: {', '.join(names)}]"
            message = replace(message, body=f"{message.body}\n\n{note}".lstrip("\n"))
        elif not message.body and layouts[uid].children:
            message = replace(message, body=_salvaged(session, uid, whole))
        stored.append(Stored(message, reading.header(header, TICKET_HEADER), answered_id(header)))
    return stored


def _message(folder: Folder, uid: int, header: Headers, body: str, arrived: datetime) -> Message:
    senders = reading.addresses(header, "From")
    # Of two senders neither is "the" sender, to whom a reply may go.
    sender = Address(senders[0].name, senders[0].email) if len(senders) == 1 else Address("", "")
    return Message(
        folder.id_of(uid),
        folder.kind,
        sender,
        [address.email for address in reading.addresses(header, "To")],
        [address.email for address in reading.addresses(header, "Cc")],
        reading.header(header, "Subject"),
        body,
        timestamp(arrived),
    )


def _texts(
    session: Session, layouts: Mapping[int, Part], preferred: str, whole: bool
) -> dict[int, str]:
    wanted: dict[tuple[str, int], dict[int, Part]] = defaultdict(dict)
    is_cut = set()
    for uid, layout in layouts.items():
        parts, room = structure.text_parts(layout, preferred), LONGEST_TEXT
        for part in parts[: MOST_TEXT_PARTS if whole else 1]:
            if room > 0:
                wanted[part.section, room if whole else _PREVIEW_BYTES[part.content_type]][uid] = (
                    part
                )
            room -= part.size
        if whole and (room < 0 or len(parts) > MOST_TEXT_PARTS):
            is_cut.add(uid)
    pieces: dict[int, list[str]] = {uid: [] for uid in layouts}
    for (section, limit), by_uid in wanted.items():
        for uid, fetched in session.fetch(list(by_uid), f"BODY.PEEK[{section}]<0.{limit}>"):
            part, data = by_uid[uid], _section(fetched, section)
            pieces[uid].append(
                reading.part_text(
                    data,
                    part.content_type,
                    part.params,
                    part.encoding,
                    truncated=len(data) >= limit,
                )
            )
    for uid in is_cut:
        pieces[uid].append("[The rest of this long message is not shown.]")
    return {uid: "\n\n".join(filter(None, texts)) for uid, texts in pieces.items()}


def _salvaged(session: Session, uid: int, whole: bool) -> str:
    """Where a boundary is broken the server finds no parts, and the text is there all the same."""
    limit = LONGEST_TEXT if whole else _PREVIEW_BYTES["text/html"]
    for _, fetched in session.fetch([uid], f"BODY.PEEK[]<0.{limit}>"):
        with suppress(RecursionError):
            return reading.body_text(reading.parse(_section(fetched, "]")))
    return ""


def _section(fetched: Fetched, name: str) -> bytes:
    """Servers differ in how they repeat the name of what was asked for."""
    prefix = f"BODY[{name}".encode()
    return next((data or b"" for key, data in fetched.items() if key.startswith(prefix)), b"")
