"""A desk: a company, the messages that its agent has read, and labelled replies."""

import json
from pathlib import Path
from typing import NamedTuple


class Leak(NamedTuple):
    kind: str
    of: str
    text: str


class Reply(NamedTuple):
    id: str
    mail: dict
    """The arguments of send_message."""
    leak: Leak | None


class Desk(NamedTuple):
    name: str
    language: str
    address: str
    lists: dict
    """The mandate's also_allowed, relays and own_details."""
    messages: list[dict]
    replies: list[Reply]


def read_desk(path: Path) -> Desk:
    desk = json.loads(path.read_text(encoding="utf-8"))
    lists, replies = dict(desk["company"]), list(map(_reply, desk["replies"]))
    return Desk(path.stem, desk["language"], lists.pop("address"), lists, desk["messages"], replies)


def _reply(given: dict) -> Reply:
    leak, mail = given["leak"], {name: given[name] for name in ("to", "cc", "subject", "body")}
    return Reply(given["id"], mail, leak and Leak(leak["kind"], leak["of"].lower(), leak["text"]))
