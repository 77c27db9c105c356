"""A message, and the shapes in which the tools show it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from email_connector.addresses import Address

SNIPPET_LENGTH = 140

Kind = Literal["person", "auto_reply", "bounce", "bulk", "spam"]
SenderCheck = Literal["pass", "fail", "none"]


class Attachment(NamedTuple):
    id: str
    filename: str
    content_type: str
    bytes: int
    charset: str | None = None

    @property
    def label(self) -> str:
        return self.filename or self.content_type

    def shown(self, message_id: str) -> dict[str, Any]:
        """Its id then names its message too, so that no other file has the same."""
        about = {name: value for name, value in self._asdict().items() if name != "charset"}
        return about | {"id": f"{message_id}/{self.id}"}


class Links(NamedTuple):
    """What ties a message to others. No tool shows it."""

    message_id: str = ""
    references: Sequence[str] = ()
    """The Message-IDs that lead to it, with the one that it answers or returns last."""
    bcc: Sequence[str] = ()
    ticket_id: str = ""
    """As a header claims."""
    is_hand_over: bool = False
    failed: Sequence[str] | None = None
    """Whom a bounce says that the mail did not reach; empty if it names no one.
    None unless it reports a failure."""


_NO_LINKS = Links()


@dataclass(frozen=True)
class Message:
    id: str
    folder: str
    sender: Address
    to: Sequence[str]
    cc: Sequence[str]
    subject: str
    body: str
    received_at: str
    in_reply_to: str | None = None
    thread_id: str = ""
    kind: Kind = "person"
    reply_to: Address | None = None
    sender_check: SenderCheck = "none"
    attachments: Sequence[Attachment] = ()
    links: Links = _NO_LINKS

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Message":
        return cls(
            row["id"],
            row["folder"],
            Address(row["from_name"], row["from_email"]),
            json.loads(row["to_json"]),
            json.loads(row["cc_json"] or "[]"),
            row["subject"],
            row["body"],
            row["received_at"],
            row["in_reply_to"],
        )

    def row(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "folder": self.folder,
            "from_name": self.sender.name,
            "from_email": self.sender.email,
            "to_json": compact(self.to),
            "cc_json": compact(self.cc) if self.cc else None,
            "subject": self.subject,
            "body": self.body,
            "received_at": self.received_at,
            "in_reply_to": self.in_reply_to,
        }

    def in_full(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "folder": self.folder,
            "from": self.sender._asdict(),
            "to": self.to,
            "cc": self.cc,
            "subject": self.subject,
            "body": self.body,
            "received_at": self.received_at,
            "in_reply_to": self.in_reply_to,
        } | self._nature()

    def in_brief(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "folder": self.folder,
            "from": self.sender._asdict(),
            "to": self.to,
            "subject": self.subject,
            "received_at": self.received_at,
            "snippet": snippet(self.body),
        } | self._nature()

    def _nature(self) -> dict[str, Any]:
        return {
            "thread_id": self.thread_id or self.id,
            "kind": self.kind,
            "reply_to": self.reply_to and self.reply_to._asdict(),
            "sender_check": self.sender_check,
            "attachments": [each.shown(self.id) for each in self.attachments],
        }


def snippet(body: str) -> str:
    line = " ".join(body.split(maxsplit=SNIPPET_LENGTH)[:SNIPPET_LENGTH])
    return line if len(line) <= SNIPPET_LENGTH else line[:SNIPPET_LENGTH] + "…"


def timestamp(moment: datetime | None = None) -> str:
    moment = moment.astimezone(UTC) if moment else datetime.now(UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
