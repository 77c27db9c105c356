"""What a source of attachments answers: a document, or why it gives none."""

import base64
import hashlib
import re
import unicodedata
from contextlib import suppress
from typing import Any, NamedTuple

from gateway.catalog.manifests import ATTACHMENTS, DocumentKind
from gateway.errors import Code, Refusal
from gateway.gate.outcomes import words_of
from gateway.hap.canonical import Json
from gateway.mandates.addresses import bare_address
from gateway.policy.attachments import LARGEST, named
from gateway.policy.reads import payload, value_at
from gateway.store.calls.call import AttachedFile, Reference
from gateway.store.database import new_id
from gateway.upstream.messages import retry_after
from gateway.upstream.replies import OVERSIZE, Answered, MaybeRun, Reply

_MOST_OWNERS, _LONGEST_NAME = 100, 255
_UNKNOWN_TYPE = "application/octet-stream"
_CONTENT_TYPE = re.compile(r"[a-z]{1,20}/[a-z0-9.+_-]{1,120}(?:; ?charset=[a-z0-9_-]{1,40})?")
_MAY_BE_TEXT = ("text/", "application/json", "application/xml", _UNKNOWN_TYPE)
_FLAWS = {
    r"\.\.|[/\\]": "has .. or a slash, and so could be a path",
    # With the characters that turn the text around, by which invoice.exe can look like a PDF.
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]": (
        "has a line break, or another control character"
    ),
    r"=\?": "has =?, which a mail program would decode",
    rf"(?s).{{{_LONGEST_NAME + 1}}}": f"has over {_LONGEST_NAME} characters",
}


class Document(NamedTuple):
    file: AttachedFile
    content: bytes
    text: str
    message: Any
    """The one that it is a part of, if it is."""


def document_in(
    reply: Reply, reference: Reference, kind: DocumentKind, characters: int
) -> Document:
    """With so many `characters` of its text. Raises Refusal. This blocks."""
    result, about = _result(reference, reply), None
    with suppress(ValueError):
        about = payload(result)
    resources = (value_at(block, "resource") for block in result.get("content", ()))
    resource = next((each for each in resources if value_at(each, "blob") is not None), None)
    packed = value_at(resource, "blob") if resource else value_at(about, kind.content_path)
    name = value_at(about, kind.filename_path)
    if not (isinstance(packed, str) and isinstance(name, str) and name.strip()):
        lacking = f"no name at {kind.filename_path}, or no content at {kind.content_path}"
        raise refused(reference, f"Its connector gave {lacking}. Tell the operator.")
    name = _usable_name(reference, name)
    try:
        content = base64.b64decode(packed.encode().translate(None, b" \t\r\n"), validate=True)
    except ValueError:
        raise refused(reference, "Its connector gave no base64. Tell the operator.") from None
    declared = value_at(about, kind.content_type_path) or value_at(resource, "mimeType")
    typed = _CONTENT_TYPE.match(str(declared).strip().lower())
    content_type = typed[0] if typed else _UNKNOWN_TYPE
    text = value_at(about, kind.text_path or "")
    if not isinstance(text, str):
        is_text = content_type.startswith(_MAY_BE_TEXT) and b"\0" not in content[:4096]
        text = content[: 4 * characters].decode(errors="replace") if is_text else ""
    facts = name, content_type, len(content), hashlib.sha256(content).hexdigest()
    file = AttachedFile(reference, new_id(), *facts, _owners(kind, about))
    text = text[:characters].encode(errors="replace").decode()
    return Document(file, content, text, value_at(about, kind.message_path or ""))


def _result(reference: Reference, reply: Reply) -> Json:
    if isinstance(reply, Answered):
        if not reply.result.get("isError"):
            return reply.result
        words = words_of(reply.result)
        if retry_after(reply.result) is not None:
            raise unavailable(reference, f"its connector says “{words}”")
        raise refused(reference, f"Its connector says: “{words}”")
    if reply.reason == OVERSIZE:
        why = (
            f"Its connector's answer is over HAP_MAX_RESULT_BYTES: the file has over "
            f"{LARGEST // 10**6} MB, or is in that answer twice. Leave it out."
        )
        raise refused(reference, why)
    if isinstance(reply, MaybeRun) and reply.words:
        raise refused(reference, f"Its connector says: “{reply.words}”")
    raise unavailable(reference, reply.reason)


def _usable_name(reference: Reference, given: str) -> str:
    name = unicodedata.normalize("NFC", given[: 4 * _LONGEST_NAME])
    # A Mac puts a narrow space in the name of each screenshot.
    name = "".join(" " if unicodedata.category(each) == "Zs" else each for each in name).strip(" ")
    for pattern, flaw in _FLAWS.items():
        if re.search(pattern, name):
            raise refused(reference, f"Its name {flaw}. Leave it out, or have a person rename it.")
    return name


def _owners(kind: DocumentKind, about: Any) -> tuple[str, ...] | None:
    """Empty where none is named. Such a document goes by itself to no one."""
    if kind.for_anyone:
        return None
    values = (value_at(about, path) for path in kind.owner_paths)
    listed = (each for v in values for each in (v[:_MOST_OWNERS] if isinstance(v, list) else [v]))
    return tuple(dict.fromkeys(filter(None, map(bare_address, listed))))


def refused(reference: Reference, why: str) -> Refusal:
    message = f"{named(reference)} cannot be attached. {why}"
    return Refusal(Code.ATTACHMENT_REFUSED, message, ATTACHMENTS)


def unavailable(reference: Reference, why: str) -> Refusal:
    message = f"{named(reference)} could not be fetched: {why}. Try again later."
    return Refusal(Code.CONNECTOR_UNAVAILABLE, message, ATTACHMENTS, 5)
