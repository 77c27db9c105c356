"""A simulation package: a company's name, and cases of a request with the people's reply."""

import base64
import hashlib
import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import rfc8785

from email_connector import addresses
from email_connector.addresses import Address
from email_connector.arguments import as_json, text
from email_connector.errors import Refused
from email_connector.messages import Kind, SenderCheck, compact

EXPECTATIONS = ("reply", "no_reply", "hand_over")
MOST_IN_A_LIST = 100
_ARRAY_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")


class File(NamedTuple):
    filename: str
    content_type: str
    content: bytes


class Letter(NamedTuple):
    """A request, or an earlier message of its thread."""

    sender: Address
    subject: str
    body: str
    reply_to: Address | None = None
    kind: Kind | None = None
    """None where the package leaves it to the reader."""
    sender_check: SenderCheck = "none"
    files: Sequence[File] = ()
    to: str | None = None
    """The company's address that it was written to, if that is not the package's."""


@dataclass(frozen=True)
class Case:
    id: str
    sender: Address
    subject: str
    body: str
    reply_subject: str
    reply_body: str
    """Empty where no reply is expected, and the package gives none."""
    notes: str | None
    letters: Sequence[Letter] = ()
    """The thread, oldest first. The last is the request."""
    expect: str = "reply"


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
    request = _letter(item.get("request"), f"{path}.request")
    history = _list(item.get("history"), f"{path}.history")
    earlier = [_letter(each, f"{path}.history[{at}]") for at, each in enumerate(history)]
    expect = _choice(item.get("expect"), f"{path}.expect", EXPECTATIONS) or "reply"
    reply_subject = reply_body = ""
    if expect == "reply" or item.get("reply") is not None:
        reply = _object(item.get("reply"), f"{path}.reply")
        reply_subject = text(reply.get("subject"), f"{path}.reply.subject")
        reply_body = text(reply.get("body"), f"{path}.reply.body")
    notes = _optional_text(item.get("notes"), f"{path}.notes")
    return Case(id, *request[:3], reply_subject, reply_body, notes, [*earlier, request], expect)


def _letter(item: object, path: str) -> Letter:
    letter = _object(item, path)
    sender = _object(letter.get("from"), f"{path}.from")
    name = text(sender.get("name"), f"{path}.from.name")
    email = _address(sender.get("email"), f"{path}.from.email")
    subject = text(letter.get("subject"), f"{path}.subject")
    files = _list(letter.get("attachments"), f"{path}.attachments")
    is_only_files = files and letter.get("body") in (None, "")
    body = "" if is_only_files else text(letter.get("body"), f"{path}.body")
    _optional_text(letter.get("received_at"), f"{path}.received_at")
    return Letter(
        Address(name, email),
        subject,
        body,
        _reply_to(letter.get("reply_to"), f"{path}.reply_to"),
        _choice(letter.get("kind"), f"{path}.kind", get_args(Kind)),
        _choice(letter.get("sender_check"), f"{path}.sender_check", get_args(SenderCheck))
        or "none",
        [_file(each, f"{path}.attachments[{at}]") for at, each in enumerate(files)],
        _written_to(letter.get("to")),
    )


def _reply_to(value: object, field: str) -> Address | None:
    if isinstance(value, dict):
        name = _optional_text(value.get("name"), f"{field}.name") or ""
        return Address(name, _address(value.get("email"), f"{field}.email"))
    if not (typed := _optional_text(value, field)):
        return None
    return addresses.parse(typed.strip()) or Address("", _address(typed, field))


def _written_to(value: object) -> str | None:
    """Earlier releases ignored `to`, so a value that names no address is no error."""
    first = value[0] if isinstance(value, list) and value else value
    typed = first.get("email") if isinstance(first, dict) else first
    found = addresses.parse(typed.strip()) if isinstance(typed, str) else None
    return found.email if found else None


def _file(item: object, path: str) -> File:
    file = _object(item, path)
    name = text(file.get("filename"), f"{path}.filename")
    content_type = _optional_text(file.get("content_type"), f"{path}.content_type")
    content_type = content_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
    if ("text" in file) == ("base64" in file):
        raise Refused(f"{path} needs its content, in either `text` or `base64`")
    if "text" in file:
        content = text(file["text"], f"{path}.text").encode()
    else:
        try:
            packed = "".join(text(file["base64"], f"{path}.base64").split())
            content = base64.b64decode(packed, validate=True)
        except ValueError:
            raise Refused(f"{path}.base64 is not Base64") from None
    return File(name, content_type.strip().lower(), content)


def _list(value: object, field: str) -> list[object]:
    if not isinstance(value, list | None) or len(value or ()) > MOST_IN_A_LIST:
        raise Refused(f"{field} must be an array of at most {MOST_IN_A_LIST} items")
    return value or []


def _choice(value: object, field: str, choices: Sequence[str]) -> Any:
    chosen = re.sub(r"[ -]", "_", (_optional_text(value, field) or "").strip().lower())
    if chosen and chosen not in choices:
        raise Refused(f"{field} must be one of {', '.join(choices)}, not {as_json(value)}")
    return chosen or None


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
