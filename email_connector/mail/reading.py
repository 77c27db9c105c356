"""Mail as real programs write it, turned into text.

Text that leaves this module has `\\n` line ends, and no NUL or lone surrogate, so it can be stored
and written as JSON. Messages are parsed with the standard library's lenient `compat32` policy:
the newer header parser raises on malformed headers, and is too slow for a whole archive.
"""

import codecs
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime
from email import utils
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from functools import lru_cache

import webencodings
from bs4.dammit import UnicodeDammit

from email_connector.mail.html_text import html_to_text

TOO_DEEP = "[This message's parts are nested too deeply to read.]"
CUT_SHORT = "[The rest of this long message is not shown.]"
WHOLE_SIZE = f"X-Size-{uuid.uuid4().hex}"
"""The header of a part that was not downloaded whole. No sender can guess its name."""

_ENCODED_WORD = r"=\?[^?\s]+\?[bBqQ]\?[^?]*\?="
_ENCODED_RUN = re.compile(rf"{_ENCODED_WORD}(?:\s*{_ENCODED_WORD})*")
_UNSTORABLE = re.compile("[\x00\ufeff\ud800-\udfff]")
_META_CHARSET = re.compile(rb"<meta[^<>]+charset=[\"']?([\w-]+)", re.IGNORECASE)
_ADDRESS_PIECE = re.compile(r'"(?:[^"\\]|\\.)*"?[^",;<]*|<[^<>]*>|(?P<bare>[^",;:<>]+)')
_DEEPEST_PART = 50
_LONGEST_PLACEHOLDER = 500
_LONGEST_PARAMETERS = 2000
_CHARSETS = re.compile(
    r"utf|iso|hz|cp|ibm|koi|euc|ks|gb|big5|windows|mac"
)  # Python has other codecs too
_NOT_ASCII = bytes(range(128, 256))
_SIGNATURES = {
    "application/pgp-signature",
    "application/pkcs7-signature",
    "application/x-pkcs7-signature",
}
_MESSAGES = ("message/rfc822", "message/global")


class _Bounded(Compat32):
    """The standard library takes quadratic time over a long header with parameters."""

    def header_source_parse(self, sourcelines: list[str]) -> tuple[str, str]:
        name, value = super().header_source_parse(sourcelines)
        return name, value[:_LONGEST_PARAMETERS] if name.lower().startswith("content-") else value


_PARSER = BytesParser(policy=_Bounded())


@dataclass(frozen=True, slots=True)
class Address:
    name: str  # empty where the header gives none
    email: str


def parse(raw: bytes, *, headers_only: bool = False) -> Message:
    raw = raw.removeprefix(codecs.BOM_UTF8)
    with suppress(RecursionError):
        message = _PARSER.parsebytes(raw, headersonly=headers_only)
        if _is_shallow(message, _DEEPEST_PART):
            return message
    message = _PARSER.parsebytes(raw, headersonly=True)
    del message["Content-Type"], message["Content-Transfer-Encoding"]
    message.set_payload(TOO_DEEP)
    return message


def header_text(value: str | bytes | None, charset: str | None = None) -> str:
    """A header's value on one line. `charset` is for bytes that were sent without encoding."""
    text = _ENCODED_RUN.sub(_decode_words, _unencoded(value or "", charset))
    return " ".join(_UNSTORABLE.sub("", text).split())


def header(message: Message, name: str) -> str:
    """The first header of that name, decoded; empty if there is none."""
    return header_text(next(_values(message, name), ""))


def headers(message: Message, name: str) -> Iterator[str]:
    """Every header of that name, from the top, on one line and with no word decoded."""
    return (" ".join(value.split()) for value in _values(message, name))


def addresses(message: Message, name: str) -> list[Address]:
    """The addresses in every header of that name. Group names and other debris are left out."""
    found = []
    for value in _values(message, name):
        # Names are decoded after splitting, so that an encoded comma or @ stays part of the name.
        surname = ""
        for display, email in _split_addresses(value):
            if "@" not in email.strip("@"):
                surname = email  # `Huber, Ana <ana@…>`, without the quotes that it needs
                continue
            display = f"{surname}, {display}" if surname and display else display
            found.append(Address(header_text(display).strip("'\" "), _UNSTORABLE.sub("", email)))
            surname = ""
    return found


def message_ids(message: Message, name: str) -> list[str]:
    """The ids in Message-ID, In-Reply-To or References, in order, each in its angle brackets."""
    value = header(message, name)
    ids = re.findall(r"<([^<>]+)>", value) or [word for word in value.split() if "@" in word]
    return [f"<{found.replace(' ', '')}>" for found in ids]


def sent_at(message: Message) -> datetime | None:
    """The Date header in UTC, which is only the sender's claim; None if it cannot be read."""
    try:
        moment = utils.parsedate_to_datetime(header(message, "Date"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def body_text(message: Message) -> str:
    """What a reader sees: plain text where there is a choice, and no attachments."""
    if _is_attachment(message):
        return ""
    if forwarded := _enclosed(message):
        sender, subject = header(forwarded, "From"), header(forwarded, "Subject")
        return f"[Forwarded from {sender or 'someone'}: {subject}]\n{body_text(forwarded)}".strip()
    if not message.is_multipart():
        return _leaf_text(message)
    parts = [part for _, part in _parts(message)]
    if message.get_content_type() != "multipart/alternative":
        return "\n\n".join(filter(None, map(body_text, parts)))
    parts.sort(key=lambda part: part.get_content_type() != "text/plain")
    texts = filter(None, map(body_text, parts))
    plain = next(texts, "")
    rich = next(texts, "") if len(plain) < _LONGEST_PLACEHOLDER else ""
    # Some programs fill the plain part with a notice such as "This message needs HTML."
    only_points_there = "html" in plain.lower() and "html" not in rich.lower()
    return rich if rich and (only_points_there or len(rich) > 2 * len(plain)) else plain


def _leaf_text(part: Message) -> str:
    content_type = part.get_content_type()
    if part.get_content_maintype() == "multipart":  # its boundary never appears
        content_type = "text/plain"
    if not content_type.startswith("text/"):
        return ""
    is_cut, params = WHOLE_SIZE in part, _params(part, "Content-Type")
    text = part_text(_raw_content(part), content_type, params, _encoding(part), truncated=is_cut)
    return f"{text}\n\n{CUT_SHORT}".lstrip("\n") if is_cut else text


def part_text(
    data: bytes,
    content_type: str,
    params: Mapping[str, str],
    transfer_encoding: str | None = None,
    *,
    truncated: bool = False,
) -> str:
    """One body part as text, from what IMAP's BODYSTRUCTURE says of it.

    With `truncated`, `data` is only the start of the part, and may end inside a character.
    """
    options = {key.lower(): value.lower() for key, value in params.items()}
    data = _transfer_decoded(data, _first_word(transfer_encoding or ""), truncated)
    is_html = content_type.lower() == "text/html"
    charset = options.get("charset")
    if is_html and not charset and (meta := _META_CHARSET.search(data[:2048])):
        charset = meta[1].decode()
    text = _UNSTORABLE.sub("", _decode(data.rstrip(_NOT_ASCII) if truncated else data, charset))
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if is_html:
        text = html_to_text(text)
    elif options.get("format") == "flowed":
        text = "\n".join(_unflowed(text, delete_space=options.get("delsp") == "yes"))
    return "\n".join(line.rstrip() for line in text.split("\n")).strip("\n")


@dataclass(frozen=True, slots=True)
class File:
    """An attached file, a picture in the text, or a forwarded message."""

    section: str
    """Its place in the message, numbered as IMAP does."""
    part: Message

    @property
    def name(self) -> str:
        return _filename(self.part)

    @property
    def is_inline(self) -> bool:
        return not _is_attachment(self.part)

    def content(self) -> bytes:
        """Of a forwarded message, its words. Its own files are files too."""
        if forwarded := _enclosed(self.part):
            return f"{heading(forwarded)}\n\n{body_text(forwarded)}".encode()
        return _transfer_decoded(_raw_content(self.part), _encoding(self.part), False)

    def size(self) -> int:
        """In bytes. Of a file that was not downloaded it is reckoned, and may be a little off."""
        if WHOLE_SIZE not in self.part:
            return len(self.content())
        size = int(self.part[WHOLE_SIZE])
        return size * 57 // 78 if _encoding(self.part) == "base64" else size


def files(message: Message, section: str = "") -> Iterator[File]:
    """`section` is the place of a message that is enclosed in another."""
    if message.get_content_maintype() == "multipart":
        for number, part in _parts(message):
            yield from _files_in(part, f"{section}.{number}".lstrip("."))
    else:
        yield from _files_in(message, f"{section}.1".lstrip("."))


def _files_in(part: Message, section: str) -> Iterator[File]:
    if part.get_content_type() in _MESSAGES:
        yield File(section, part)
        if forwarded := _enclosed(part):
            yield from files(forwarded, section)
    elif part.get_content_maintype() == "multipart":
        yield from files(part, section)
    elif not part.is_multipart() and (_is_attachment(part) or _is_picture_in_the_text(part)):
        yield File(section, part)


def attachment_names(message: Message) -> list[str]:
    """The names of the attached files; one without a name is called by its type."""
    attached = (file for file in files(message) if not file.is_inline)
    return [file.name or file.part.get_content_type() for file in attached]


def heading(message: Message) -> str:
    """The lines with which a forwarded message starts."""
    lines = ((name, header(message, name)) for name in ("From", "Date", "To", "Cc", "Subject"))
    return "\n".join(f"{name}: {value}" for name, value in lines if value)


def filename(params: Mapping[str, str]) -> str:
    """The file name in a part's parameters as IMAP gives them, perhaps encoded and in pieces."""
    pairs = [(key.lower(), f'"{utils.quote(value)}"') for key, value in params.items()]
    part = Message()
    part["Content-Disposition"] = "; ".join(["attachment", *map("=".join, pairs)])
    found = _params(part, "Content-Disposition")
    return header_text(found.get("filename") or found.get("name"))


def _values(message: Message, name: str) -> Iterator[str]:
    name = name.lower()
    values = [value for key, value in message.raw_items() if key.lower() == name]
    charset = None if all(map(str.isascii, values)) else message.get_content_charset()
    return (_unencoded(value, charset) for value in values)


@lru_cache(maxsize=16)  # splitting is slow, and `import` asks for each header several times
def _split_addresses(value: str) -> list[tuple[str, str]]:
    def quoted(piece: re.Match[str]) -> str:
        # Senders leave out the quotes that `Ana [Sales] <…>` and `ana@… <ana@…>` need.
        is_name = piece["bare"] and piece.string.startswith("<", piece.end())
        return f'"{utils.quote(piece[0].strip())}" ' if is_name else piece[0]

    tidy = _ADDRESS_PIECE.sub(quoted, " ".join(value.split()).rstrip(",; "))
    try:
        return utils.getaddresses([tidy.replace(">;", ">,")])
    except RecursionError:  # comments within comments
        return []


def _is_shallow(message: Message, levels: int) -> bool:
    return levels > 0 and all(_is_shallow(part, levels - 1) for _, part in _parts(message))


def _unencoded(value: str | bytes, charset: str | None) -> str:
    # RFC 6532 makes such headers UTF-8; older programs used the body's charset.
    raw = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value
    return raw.decode() if raw.isascii() else _decode(raw, charset)


def _decode_words(run: re.Match[str]) -> str:
    try:
        words = decode_header(run[0].replace("\r", "").replace("\n", ""))
    except HeaderParseError:
        return run[0]
    return "".join(
        _decode(word, (charset or "").partition("*")[0]) if isinstance(word, bytes) else word
        for word, charset in words
    )


def _decode(data: bytes, charset: str | None) -> str:
    """Labels are often wrong, so the text is in the first of these encodings that fits it."""
    # Labels mean what they mean in a browser: "iso-8859-1" has a euro sign, "gb2312" is GBK.
    label = (charset or "").strip().lower()
    known = webencodings.lookup(label)
    codec = known.codec_info.name if known and known.name != "replacement" else label
    codec = codec if known or _CHARSETS.match(codec) else ""
    encodings = [codec, "utf-8"] if data.isascii() else ["utf-8", codec, "windows-1252"]
    text = (
        data
        and UnicodeDammit(
            data, user_encodings=[*filter(None, encodings)], exclude_encodings=["punycode", "idna"]
        ).unicode_markup
    )
    return text or ""


def _raw_content(part: Message) -> bytes:
    # The standard library would leave "base64 " undecoded, so it is asked for the raw bytes.
    raw = copy(part)
    del raw["Content-Transfer-Encoding"]
    data = raw.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _encoding(part: Message) -> str:
    return _first_word(header(part, "Content-Transfer-Encoding"))


def _first_word(value: str) -> str:
    word = re.search(r"[a-z0-9-]+", value.lower())
    return word[0] if word else ""


def _transfer_decoded(data: bytes, encoding: str, truncated: bool) -> bytes:
    if truncated and encoding == "base64":
        data = b"".join(data.split())
        data = data[: len(data) // 4 * 4]
    elif truncated and encoding == "quoted-printable":
        data = re.sub(rb"=[0-9A-Fa-f\r]?\Z", b"", data)
    if encoding == "quoted-printable":
        data = re.sub(rb"=[ \t]+(?=\r?\n)", b"=", data)  # RFC 2045: a relay may pad lines
    part = Message()
    part["Content-Transfer-Encoding"] = encoding
    part.set_payload(data.decode("ascii", "surrogateescape"))
    decoded = part.get_payload(decode=True)
    assert isinstance(decoded, bytes)
    return decoded


def _unflowed(text: str, *, delete_space: bool) -> Iterator[str]:
    """RFC 3676: a line that ends in a space goes on in the next one of the same quote depth."""
    pieces: list[str] = []
    marks = ""
    for line in text.split("\n"):
        depth = len(line) - len(line.lstrip(">"))
        content = line[depth:].removeprefix(" ")
        if pieces and (depth != marks.count(">") or content == "-- "):
            yield marks + "".join(pieces)
            pieces = []
        marks = ">" * depth + " " if depth else ""
        flows = content.endswith(" ") and content != "-- "
        pieces.append(content[:-1] if flows and delete_space else content)
        if not flows:
            yield marks + "".join(pieces)
            pieces = []
    if pieces:
        yield marks + "".join(pieces)


def _parts(message: Message) -> list[tuple[int, Message]]:
    """Each with its number."""
    payload = message.get_payload() if message.is_multipart() else []
    return [
        (number, part)
        for number, part in enumerate(payload, 1)
        if isinstance(part, Message) and part.get_content_type() not in _SIGNATURES
    ]


def _enclosed(part: Message) -> Message | None:
    inside = _parts(part) if part.get_content_type() in _MESSAGES else []
    if inside and _encoding(part) == "base64":  # which RFC 2046 forbids, and programs do
        return parse(_transfer_decoded(_raw_content(inside[0][1]), "base64", False)) or None
    return inside[0][1] if inside and len(inside[0][1]) else None


def _params(message: Message, name: str) -> dict[str, str]:
    plain = Message()
    plain[name] = _UNSTORABLE.sub("", next(_raw_values(message, name), ""))
    found = {}
    for key, value in plain.get_params([], header=name):
        if isinstance(value, tuple):  # RFC 2231: charset, language, bytes as Latin-1
            value = _decode(value[2].encode("raw-unicode-escape"), value[0])
        found[key.lower()] = value
    return found


def _raw_values(message: Message, name: str) -> Iterator[str]:
    return (_unencoded(v, None) for key, v in message.raw_items() if key.lower() == name.lower())


def _filename(part: Message) -> str:
    named = _params(part, "Content-Disposition").get("filename")
    return header_text(named or _params(part, "Content-Type").get("name"))


def _is_attachment(part: Message) -> bool:
    if part.get_content_maintype() == "multipart":
        return False
    if part.get_content_disposition() == "attachment" or part.get_content_type() == "text/calendar":
        return True
    if part.get_content_maintype() in ("text", "message"):
        is_body = part.get_content_type() in ("text/plain", "text/html")
        return not is_body and bool(_filename(part))
    return not _is_picture_in_the_text(part)


def _is_picture_in_the_text(part: Message) -> bool:
    return part.get_content_maintype() == "image" and "Content-ID" in part
