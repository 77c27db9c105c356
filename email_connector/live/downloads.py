"""Messages from the open IMAP folder, parsed. They are always peeked at, so no flag changes.

A small message is downloaded whole. A large one is put together again from its structure, with its
text and without its files. The one reader in mail/ then reads either.
"""

import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from email.message import Message as Parsed
from email.utils import quote
from itertools import takewhile
from typing import Any, NamedTuple

from imapclient.exceptions import IMAPClientAbortError

from email_connector.live.imap import Fetched, Session
from email_connector.mail import reading

SMALL = 256 * 1024
LONGEST_TEXT = 1_000_000
MOST_TEXT_PARTS = 20
UNKNOWN_SIZE = 2**31

_MOST_SECTIONS = 100


class Listed(NamedTuple):
    """What a server tells of a message without its being downloaded."""

    uid: int
    arrived: datetime
    size: int
    flags: Sequence[bytes]


def listed(session: Session, uids: Sequence[int]) -> list[Listed]:
    """One that the server says nothing of is taken as new and large, and so is still tried."""
    said = dict(session.fetch(uids, "INTERNALDATE", "RFC822.SIZE", "FLAGS"))
    return [_listed(uid, said.get(uid)) for uid in uids]


def _listed(uid: int, said: Fetched | None) -> Listed:
    if not said:
        return Listed(uid, datetime.now(UTC), UNKNOWN_SIZE, ())
    # A message without a time is taken as old, which no read window admits.
    arrived = said.get(b"INTERNALDATE") or datetime.fromtimestamp(0, UTC)
    return Listed(uid, arrived, said.get(b"RFC822.SIZE") or UNKNOWN_SIZE, said.get(b"FLAGS") or ())


def download(session: Session, wanted: Sequence[Listed]) -> dict[int, Parsed]:
    """By UID. One that the server will not give is left out, and fails no other."""
    found: dict[int, Parsed] = {}
    with _unless_the_connection_fails():
        for uid, said in session.fetch([w.uid for w in wanted if w.size <= SMALL], "BODY.PEEK[]"):
            if raw := _section(said, ""):
                found[uid] = reading.parse(raw)
    for each in wanted:
        if each.uid not in found and (parsed := one(session, each)) is not None:
            found[each.uid] = parsed
    return found


def one(session: Session, wanted: Listed, sections: Collection[str] = ()) -> Parsed | None:
    """With the content of the files at these `sections`."""
    if wanted.size > SMALL:
        with _unless_the_connection_fails():
            rebuilt = _rebuilt(session, wanted.uid, sections)
            # Where a boundary is broken the server finds no parts, and the text is still there.
            if any(reading.files(rebuilt)) or reading.body_text(rebuilt):
                return rebuilt
    with _unless_the_connection_fails():
        if raw := _fetch(session, wanted.uid, {"": SMALL})[""]:
            cut = f"{reading.WHOLE_SIZE}: {wanted.size}\r\n" if len(raw) >= SMALL else ""
            return reading.parse(cut.encode() + raw)
    return None


def whole(session: Session, uid: int) -> Parsed | None:
    raw = _fetch(session, uid, {"": UNKNOWN_SIZE})[""]
    return reading.parse(raw) if raw else None


@contextmanager
def _unless_the_connection_fails() -> Iterator[None]:
    """Servers refuse single messages, and describe odd ones in ways that break any parser."""
    try:
        yield
    except (OSError, IMAPClientAbortError):
        raise
    except Exception:
        return


def _fetch(session: Session, uid: int, limits: Mapping[str, int]) -> dict[str, bytes]:
    items = [f"BODY.PEEK[{section}]<0.{limit}>" for section, limit in limits.items()]
    said = dict(session.fetch([uid], *items)).get(uid, {})
    return {section: _section(said, section) for section in limits}


def _section(said: Fetched, section: str) -> bytes:
    prefix = f"BODY[{section}]".encode()
    return next((data or b"" for key, data in said.items() if key.startswith(prefix)), b"")


def _rebuilt(session: Session, uid: int, sections: Collection[str]) -> Parsed:
    structure = dict(session.fetch([uid], "BODYSTRUCTURE"))[uid][b"BODYSTRUCTURE"]
    limits: dict[str, int] = {}

    texts: list[int] = []

    def note(section: str, size: int) -> bytes:
        room = 2 * LONGEST_TEXT - sum(texts)  # for both of two alternatives
        is_asked_for = any(section.startswith(f"{each}.") for each in sections)
        if section in sections or ("HEADER" in section and len(limits) < _MOST_SECTIONS):
            limits[section] = size
        elif size and (is_asked_for or (room > 0 and len(texts) < MOST_TEXT_PARTS)):
            limits[section] = min(size, LONGEST_TEXT if is_asked_for else room, LONGEST_TEXT)
            texts.append(limits[section])
        return b""

    _Rebuilder(note, sections).message(structure, "")
    fetched = _fetch(session, uid, limits)
    rebuilder = _Rebuilder(lambda section, _: fetched.get(section, b""), sections)
    return reading.parse(rebuilder.message(structure, ""))


class _Rebuilder:
    """Writes the message that a BODYSTRUCTURE describes (RFC 3501, section 7.4.2)."""

    def __init__(self, content_of: Callable[[str, int], bytes], sections: Collection[str]) -> None:
        self._content_of, self._sections = content_of, sections

    def message(self, structure: Any, section: str) -> bytes:
        own = self._content_of(f"{section}.HEADER".lstrip("."), SMALL // 8 if section else SMALL)
        is_multipart = isinstance(structure[0], list | tuple)
        first = section if is_multipart else f"{section}.1".lstrip(".")
        head, _, content = self._part(structure, first).partition(b"\r\n\r\n")
        # Of two headers of one name the first counts, so ours stand above the message's own.
        return b"\r\n".join(filter(None, [head, own.rstrip(b"\r\n")])) + b"\r\n\r\n" + content

    def _part(self, structure: Any, section: str) -> bytes:
        if isinstance(structure[0], list | tuple):
            return self._multipart(structure, section)
        if len(structure) < 7 or isinstance(structure[1], tuple):  # Gmail's empty multipart
            return b"Content-Type: text/plain\r\n\r\n"
        main, sub, params, content_id, _, encoding, size, *more = structure
        content_type = (main + b"/" + sub).lower() if main and sub else b"text/plain"
        disposition, options = next(filter(_is_disposition, more), (b"inline", None))
        head = [
            _header(b"Content-Type", content_type, params),
            _header(b"Content-Disposition", disposition, options),
            *([_header(b"Content-ID", content_id)] if content_id else []),
        ]
        is_plain = (encoding or b"").lower() != b"base64"
        if (
            content_type == b"message/rfc822"
            and is_plain
            and more[1:]
            and isinstance(more[1], tuple)
        ):
            return b"\r\n".join([*head, b"", self.message(more[1], section)])
        is_text = content_type.startswith((b"text/", b"message/"))
        is_shown = is_text and disposition.lower() != b"attachment"
        size = size or 0
        content = self._content_of(section, size) if is_shown or section in self._sections else b""
        head.append(_header(b"Content-Transfer-Encoding", encoding or b"7bit"))
        if len(content) < size and section not in self._sections:
            head.append(f"{reading.WHOLE_SIZE}: {size}".encode())
        return b"\r\n".join([*head, b"", content])

    def _multipart(self, structure: Any, section: str) -> bytes:
        if isinstance(structure[0], list):  # IMAPClient has gathered the parts
            parts, (subtype, *more) = structure[0], structure[1:]
        else:
            parts = list(takewhile(lambda each: isinstance(each, tuple), structure))
            subtype, *more = structure[len(parts) :]
        boundary = uuid.uuid4().hex.encode()
        params = (b"boundary", boundary, *(more[0] if more and isinstance(more[0], tuple) else ()))
        lines = [_header(b"Content-Type", b"multipart/" + subtype, params), b""]
        for number, part in enumerate(parts, 1):
            lines += [b"--" + boundary, self._part(part, f"{section}.{number}".lstrip("."))]
        return b"\r\n".join([*lines, b"--" + boundary + b"--"])


def _is_disposition(value: object) -> bool:
    """Its place depends on the type. No other extension is a pair of a word and a list."""
    match value:
        case (bytes(), tuple() | None):
            return True
    return False


def _header(name: bytes, value: bytes, params: Any = None) -> bytes:
    words = [w.decode("latin-1") if isinstance(w, bytes) else str(w or "") for w in params or ()]
    pairs = (f'; {key}="{quote(text)}"' for key, text in zip(words[::2], words[1::2], strict=False))
    return b" ".join((name + b": " + value + "".join(pairs).encode("latin-1")).splitlines())
