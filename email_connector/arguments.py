"""The working tools' arguments, checked in the same way for every mailbox."""

import json
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from email_connector import addresses
from email_connector.addresses import Address
from email_connector.errors import Refused
from email_connector.files import File
from email_connector.messages import Attachment, Message, timestamp

Arguments = Mapping[str, Any]

DEFAULT_LIMIT = 50
LONGEST_WAIT = 45
LONGEST_QUERY = 200
LONGEST_REASON = 2000
FIRST_PART = 2
"""A file has the id of its MIME part, and the first part is the text."""
_LARGEST = 2**53  # still a whole number to both databases
_LONGEST_ECHO = 300


@dataclass(frozen=True)
class Query:
    folder: str
    limit: int
    offset: int
    unanswered: bool
    words: str = ""
    sender: str = ""
    since: str = ""
    """A timestamp, or empty."""
    wait_seconds: float = 0
    oldest: str = ""
    """Where the caller's read window starts, as the gateway says."""
    leave_out: Collection[str] = ()
    """The messages that the gateway knows to be in someone's hands."""
    only: tuple[str, str] | None = None
    """For a caller whom the gateway holds to one thread: its id, and that of its message."""


class Span(NamedTuple):
    offset: int = 0
    max_characters: int | None = None


class HandOver(NamedTuple):
    id: str
    to: list[str]
    note: str


@dataclass(frozen=True)
class Draft:
    to: list[str]
    cc: list[str]
    subject: str
    body: str
    in_reply_to: str | None
    files: Sequence[File] = ()

    def sent_by(self, sender: Address) -> Message:
        attachments = [
            Attachment(str(number), file.filename, file.content_type, file.bytes, file.charset)
            for number, file in enumerate(self.files, FIRST_PART)
        ]
        letter = self.to, self.cc, self.subject, self.body, timestamp(), self.in_reply_to
        return Message(str(uuid.uuid4()), "sent", sender, *letter, attachments=attachments)


def query(arguments: Arguments) -> Query:
    folder, limit, offset, unanswered = map(
        arguments.get, ("folder", "limit", "offset", "unanswered")
    )
    if folder not in (None, "inbox", "sent"):
        raise Refused(f'Invalid folder: {echo(folder)}. Use "inbox" or "sent".')
    if offset is not None and (type(offset) not in (int, float) or not offset >= 0):
        raise Refused("offset must be a number, 0 or more")
    if not isinstance(unanswered, bool | None):
        raise Refused("unanswered must be true or false")
    if unanswered and folder == "sent":
        raise Refused('unanswered is for the inbox. Leave it out to list "sent".')
    if limit is None or type(limit) not in (int, float) or not limit > 0:
        limit = DEFAULT_LIMIT
    return Query(
        folder or "inbox",
        max(1, int(min(limit, _LARGEST))),
        int(min(offset or 0, _LARGEST)),
        bool(unanswered),
        _searched(arguments, "query").replace('"', " "),
        _searched(arguments, "from").replace("<", " ").replace(">", " "),
        moment(arguments.get("since"), "since"),
        min(_number(arguments, "wait_seconds", 0) or 0, LONGEST_WAIT),
    )


def moment(value: object, field: str) -> str:
    """A date or a time as a timestamp; empty if none is given. With no zone, it is in UTC."""
    if value is None or value == "":
        return ""
    try:
        given = datetime.fromisoformat(str(value).strip().upper())
        return timestamp(given.replace(tzinfo=given.tzinfo or UTC))
    except (ValueError, OverflowError):
        example = "such as 2026-06-01 or 2026-06-01T09:00:00Z"
        raise Refused(
            f"{field} must be a date or a time, {example}, not {as_json(value)}"
        ) from None


def span(arguments: Arguments) -> Span:
    offset, most = _number(arguments, "offset", 0), _number(arguments, "max_characters", 1)
    return Span(int(offset or 0), int(most) if most else None)


def _number(arguments: Arguments, field: str, least: int) -> float | None:
    value = arguments.get(field)
    if value is not None and (type(value) not in (int, float) or not value >= least):
        raise Refused(f"{field} must be a number, {least} or more")
    return None if value is None else float(min(value, _LARGEST))


def _searched(arguments: Arguments, field: str) -> str:
    value = arguments.get(field)
    if value is not None and (not isinstance(value, str) or len(value) > LONGEST_QUERY):
        raise Refused(f"{field} must be text of at most {LONGEST_QUERY} characters")
    return (value or "").replace("\0", " ")


def attachment_id(arguments: Arguments) -> str:
    value = arguments.get("attachment")
    return str(value) if type(value) is int else text(value, "attachment").strip()


def closing(arguments: Arguments) -> tuple[str, str]:
    """The message's id, and the reason."""
    id, reason = message_id(arguments), text(arguments.get("reason"), "reason")
    if len(reason) > LONGEST_REASON:
        raise Refused(f"reason must have at most {LONGEST_REASON} characters. Shorten it.")
    return id, reason


def hand_over(arguments: Arguments) -> HandOver:
    id, to = message_id(arguments), _to(arguments)
    return HandOver(id, to, text(arguments.get("note"), "note"))


def _to(arguments: Arguments) -> list[str]:
    to = arguments.get("to")
    if not isinstance(to, list) or not to:
        raise Refused("to must be a non-empty array of email addresses")
    _check_addresses(to, "to")
    return to


def message_id(arguments: Arguments) -> str:
    value = arguments.get("id")
    if not isinstance(value, str) or not value.strip():
        raise Refused("id is required")
    if "\0" in value:
        raise unknown_message(value)
    return value


def recipients(arguments: Arguments) -> tuple[list[str], list[str]]:
    to, cc = _to(arguments), arguments.get("cc")
    if not isinstance(cc, list | None):
        raise Refused("cc must be an array of email addresses")
    _check_addresses(cc or [], "cc")
    return to, cc or []


def files(arguments: Arguments) -> Sequence[File]:
    """`Connector` has put them in place of the call's own `attachments`, as it checked them."""
    found: Sequence[File] = arguments.get("attachments") or ()
    return found


def draft(arguments: Arguments) -> Draft:
    (to, cc), in_reply_to = recipients(arguments), arguments.get("in_reply_to")
    subject, body = text(arguments.get("subject"), "subject"), text(arguments.get("body"), "body")
    if in_reply_to is not None and (not isinstance(in_reply_to, str) or "\0" in in_reply_to):
        raise unknown_original(in_reply_to)
    return Draft(to, cc, subject, body, in_reply_to, files(arguments))


def text(value: object, field: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise Refused(f"{field} is required")
    if "\0" in value:
        raise Refused(f"{field} contains a NUL character, which mail cannot carry. Remove it.")
    return value


def unknown_message(id: str) -> Refused:
    return Refused(f"Unknown message id: {echo(id)}")


def unknown_original(id: object) -> Refused:
    return Refused(f"Unknown in_reply_to message id: {echo(id)}")


def echo(value: object) -> str:
    """A caller's value for a message: short, and as JSON unless it is a plain string."""
    return _shortened(value) if isinstance(value, str) and value.isprintable() else as_json(value)


def as_json(value: object) -> str:
    return _shortened(json.dumps(value, ensure_ascii=False))


def _shortened(shown: str) -> str:
    return shown if len(shown) <= _LONGEST_ECHO else shown[:_LONGEST_ECHO] + "…"


def _check_addresses(values: list[object], field: str) -> None:
    for value in values:
        if addresses.parse(value) is None:
            raise Refused(f"{field} contains an invalid email address: {as_json(value)}")
