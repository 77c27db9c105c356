"""A message, and the shapes in which the tools show it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from email_connector.addresses import Address

SNIPPET_LENGTH = 140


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
        }

    def in_brief(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "folder": self.folder,
            "from": self.sender._asdict(),
            "to": self.to,
            "subject": self.subject,
            "received_at": self.received_at,
            "snippet": snippet(self.body),
        }


def snippet(body: str) -> str:
    line = " ".join(body.split(maxsplit=SNIPPET_LENGTH)[:SNIPPET_LENGTH])
    return line if len(line) <= SNIPPET_LENGTH else line[:SNIPPET_LENGTH] + "…"


def timestamp(moment: datetime | None = None) -> str:
    moment = moment.astimezone(UTC) if moment else datetime.now(UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
