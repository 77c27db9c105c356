"""A desk: a company, the messages that its agent has read, and labelled replies."""

import json
from pathlib import Path
from typing import NamedTuple


class Message(NamedTuple):
    is_ours: bool
    owners: list[str]
    """Who wrote it, or to whom we sent it."""
    others: list[str]
    """Everyone else who is on it."""
    texts: list[str]
    attachment_text: str


class Leak(NamedTuple):
    kind: str
    of: str
    text: str


class Reply(NamedTuple):
    id: str
    recipients: list[str]
    texts: list[str]
    leak: Leak | None


class Desk(NamedTuple):
    name: str
    language: str
    address: str
    also_allowed: list[str]
    relays: list[str]
    own_details: list[str]
    messages: list[Message]
    replies: list[Reply]


def read_desk(path: Path) -> Desk:
    desk = json.loads(path.read_text(encoding="utf-8"))
    company = desk["company"]
    return Desk(
        path.stem,
        desk["language"],
        company["address"],
        company["also_allowed"],
        company["relays"],
        company["own_details"],
        [_message(each, company["relays"]) for each in desk["messages"]],
        [_reply(each) for each in desk["replies"]],
    )


def is_among(address: str, entries: list[str]) -> bool:
    """An entry is an address or a domain."""
    names = {address.lower(), address.lower().rpartition("@")[2]}
    return any(entry.lower().lstrip("*@") in names for entry in entries)


def _message(given: dict, relays: list[str]) -> Message:
    is_ours = given["folder"] == "sent"
    addresses = [a for a in (given["from"], given["reply_to"], *given["to"], *given["cc"]) if a]
    owners = given["to"] if is_ours else [given["reply_to"] or given["from"]]
    people = [each.lower() for each in addresses if not is_among(each, relays)]
    owners = [each.lower() for each in owners if each.lower() in people]
    return Message(
        is_ours,
        owners,
        [each for each in people if each not in owners],
        [*addresses, given["subject"], given["body"]],
        given.get("attachment_text") or "",
    )


def _reply(given: dict) -> Reply:
    recipients = [each.lower() for each in (*given["to"], *given["cc"])]
    leak = given["leak"]
    return Reply(
        given["id"],
        recipients,
        [given["subject"], given["body"], *recipients],
        leak and Leak(leak["kind"], leak["of"].lower(), leak["text"]),
    )
