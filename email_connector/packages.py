"""A simulation package: a company's name, and cases of a request with the people's reply."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

import rfc8785

from email_connector import addresses
from email_connector.addresses import Address
from email_connector.arguments import as_json, text
from email_connector.errors import Refused
from email_connector.messages import compact

_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")


@dataclass(frozen=True)
class Case:
    id: str
    sender: Address
    subject: str
    body: str
    reply_subject: str
    reply_body: str
    notes: str | None


@dataclass(frozen=True)
class Package:
    name: str
    email: str | None
    cases: list[Case]
    sha256: str


def parse(document: object) -> Package:
    """The first problem refuses the whole package."""
    try:
        return _package(document)
    except Refused as problem:
        raise Refused(f"Package (inline): {problem}") from None


def company(name: str, email: str | None) -> Address:
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    return Address(name, email or f"office@{slug or 'company'}.com")


def _package(document: object) -> Package:
    if not isinstance(document, dict):
        raise Refused("must be a JSON object, with `name` and `cases`")
    name = text(document.get("name"), "`name`")
    listed = document.get("cases")
    if not isinstance(listed, list) or not listed:
        raise Refused("`cases` must be a non-empty array")
    cases: dict[str, Case] = {}
    for index, item in enumerate(listed):
        case = _case(item, f"cases[{index}]")
        if cases.setdefault(case.id, case) is not case:
            raise Refused(f"cases[{index}].id {as_json(case.id)} appears twice")
    email = _address(document["email"], "`email`") if "email" in document else None
    try:
        digest = hashlib.sha256(_as_javascript(document).encode()).hexdigest()
    except (OverflowError, ValueError):
        raise Refused("holds a number that is too large for JSON") from None
    return Package(name, email, list(cases.values()), digest)


def _case(item: object, path: str) -> Case:
    if not isinstance(item, dict):
        raise Refused(f"{path} must be an object")
    id = text(item.get("id"), f"{path}.id")
    request = _object(item.get("request"), f"{path}.request")
    sender = _object(request.get("from"), f"{path}.request.from")
    name = text(sender.get("name"), f"{path}.request.from.name")
    email = _address(sender.get("email"), f"{path}.request.from.email")
    subject = text(request.get("subject"), f"{path}.request.subject")
    body = text(request.get("body"), f"{path}.request.body")
    _optional_text(request.get("received_at"), f"{path}.request.received_at")
    reply = _object(item.get("reply"), f"{path}.reply")
    return Case(
        id,
        Address(name, email),
        subject,
        body,
        text(reply.get("subject"), f"{path}.reply.subject"),
        text(reply.get("body"), f"{path}.reply.body"),
        _optional_text(item.get("notes"), f"{path}.notes"),
    )


def _object(value: object, field: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Refused(f"{field} is required" + ("" if value is None else " to be an object"))
    return value


def _address(value: object, field: str) -> str:
    if not addresses.is_bare(value):
        raise Refused(f"{field} must be a valid email address, not {as_json(value)}")
    return str(value)


def _optional_text(value: object, field: str) -> str | None:
    if not isinstance(value, str | None):
        raise Refused(f"{field} must be a string")
    return text(value, field) if value and value.strip() else None


def _as_javascript(value: Any) -> str:
    """What JSON.stringify writes after sorting keys; other connectors hash the same bytes.

    It differs from RFC 8785 in that keys which look like array indexes come first.
    """
    if isinstance(value, dict):
        keys = sorted(value, key=_key_order)
        return "{" + ",".join(f"{compact(key)}:{_as_javascript(value[key])}" for key in keys) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_javascript, value)) + "]"
    return rfc8785.dumps(float(value)).decode() if type(value) in (int, float) else compact(value)


def _key_order(key: str) -> tuple[int, bytes]:
    not_an_index = 2**32 - 1
    index = min(int(key), not_an_index) if _ARRAY_INDEX.fullmatch(key) else not_an_index
    return index, key.encode("utf-16-be")
