"""Which parts of a message are its text and which are attachments, from IMAP's BODYSTRUCTURE."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from email_connector.mail import reading

_BODY_TYPES = ("text/plain", "text/html")
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature")


@dataclass(frozen=True)
class Part:
    section: str
    content_type: str
    params: dict[str, str]
    encoding: str = ""
    size: int = 0
    attachment: str | None = None  # its name, if it is one
    children: tuple["Part", ...] = ()


def parse(structure: Any, section: str = "") -> Part:
    """RFC 3501, section 7.4.2."""
    if isinstance(structure[0], list):
        children = tuple(
            parse(child, f"{section}.{number}".lstrip("."))
            for number, child in enumerate(structure[0], 1)
        )
        return Part(section, f"multipart/{_text(structure[1]).lower()}", {}, children=children)
    main, sub, listed, content_id, _, encoding, size, *extensions = structure
    content_type, params = f"{_text(main)}/{_text(sub)}".lower(), _params(listed)
    if not main or not sub:  # RFC 2045: what has no valid type is text
        content_type = "text/plain"
    # Its place depends on the type. No other extension is a pair of a word and a list.
    disposition, options = next(filter(_is_disposition, extensions), (b"", None))
    name = reading.filename(_params(options)) or reading.filename(params)
    is_shown = content_type in _BODY_TYPES or (content_type.startswith("image/") and content_id)
    is_attached = _text(disposition).lower() == "attachment" or not is_shown
    attachment = (name or content_type) if is_attached and content_type not in _SIGNATURES else None
    return Part(section or "1", content_type, params, _text(encoding), size or 0, attachment)


def text_parts(part: Part, preferred: str = "text/plain") -> list[Part]:
    if not part.children:
        return [part] if part.content_type in _BODY_TYPES and not part.attachment else []
    found = [parts for child in part.children if (parts := text_parts(child, preferred))]
    if part.content_type == "multipart/alternative" and found:
        return min(found, key=lambda parts: parts[0].content_type != preferred)
    return [leaf for parts in found for leaf in parts]


def attachments(part: Part) -> Iterator[str]:
    if part.attachment:
        yield part.attachment
    for child in part.children:
        yield from attachments(child)


def _is_disposition(value: object) -> bool:
    match value:
        case (bytes(), tuple() | None):
            return True
    return False


def _params(listed: Sequence[Any] | None) -> dict[str, str]:
    words = list(map(_text, listed)) if isinstance(listed, tuple) else []
    return {name.lower(): value for name, value in zip(words[::2], words[1::2], strict=False)}


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")
