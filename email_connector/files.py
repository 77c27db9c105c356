"""The files that go with a mail: as a call brings them, and as EMAIL_DOCUMENTS_DIR holds them."""

import base64
import hashlib
import mimetypes
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from email_connector.errors import Refused, SetupError, TryLater

LARGEST = 20_000_000
"""Bytes, of all the files of one mail."""
UNKNOWN_TYPE = "application/octet-stream"

_LONGEST_NAME = 255
_CONTENT_TYPE = re.compile(
    r"((?!multipart/|message/)[a-z]{1,20}/[a-z0-9.+_-]{1,120})(?:; ?charset=([a-z0-9_-]{1,40}))?"
)
# With the characters that turn the text around, by which invoice.exe can look like a PDF.
_NOT_ON_ONE_LINE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FROM_THE_LIST = "Give a name from list_documents."


class File(NamedTuple):
    filename: str
    content_type: str
    base64: str
    bytes: int
    sha256: str
    charset: str | None = None

    @property
    def bound(self) -> dict[str, str]:
        """What a ticket's content hash has of it."""
        return {"filename": self.filename, "sha256": self.sha256}


def flaw_in(name: str) -> str | None:
    """Why it is no name for a file. It completes "The name …"."""
    if _NOT_ON_ONE_LINE.search(name):
        return "has a line break, or another control character"
    if ".." in name or "/" in name or "\\" in name:
        return "has .. or a slash, and so could be a path"
    if "=?" in name:  # a mail program would decode it, and show another name
        return "has =?, which starts an encoded word"
    if not name.strip() or len(name) > _LONGEST_NAME:
        return f"is blank, or has over {_LONGEST_NAME} characters"
    return None


def read_files(given: object) -> list[File]:
    """The `attachments` of a call. This blocks, for as long as hashing them takes."""
    shape = (
        "attachments must be a list of {filename, contentType, contentBase64}. An agent names "
        "documents to the gateway, which fetches them."
    )
    if not isinstance(given, list):
        raise Refused(shape)
    files: list[File] = []
    for each in given:
        match each:
            case {"filename": str(name), "contentBase64": str(text)}:
                files.append(_file(name, str(each.get("contentType")).lower(), text))
            case _:
                raise Refused(shape)
        require_room(sum(file.bytes for file in files))
    return files


def _file(name: str, content_type: str, text: str) -> File:
    if flaw := flaw_in(name):
        raise Refused(f"The name of an attachment {flaw}. Rename the file.")
    try:
        content = base64.b64decode(text, validate=True)
    except ValueError:
        raise Refused("The contentBase64 of an attachment is not base64.") from None
    # The parts of a multipart or a message would be encoded anew, and so be other bytes.
    typed = _CONTENT_TYPE.fullmatch(content_type)
    content_type, charset = typed.groups() if typed else (UNKNOWN_TYPE, None)
    return File(
        name, content_type, text, len(content), hashlib.sha256(content).hexdigest(), charset
    )


def require_room(size: int) -> None:
    if size > LARGEST:
        raise Refused(
            f"That is {size:,} bytes, and a mail's files may have {LARGEST // 10**6} MB in all. "
            "Attach less, or leave the message to a person."
        )


class Documents:
    """The files that lie directly in one folder. Its methods block."""

    def __init__(self, setting: str = "") -> None:
        self._folder = path_in(setting) if setting else None
        if self._folder and not self._folder.is_dir():
            raise SetupError(
                f"EMAIL_DOCUMENTS_DIR is {self._folder}, which is no folder. Correct or unset it."
            )

    def listed(self) -> list[dict[str, Any]]:
        """Those that could be attached."""
        found = []
        for name, path in sorted(self._entries()):
            with suppress(OSError, Refused):
                status = self._inside(path).stat()
                if stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST and not flaw_in(name):
                    about = {"content_type": type_of(name), "bytes": status.st_size}
                    found.append({"kind": "document", "id": name} | about)
        return found

    def read(self, wanted: str) -> tuple[str, bytes]:
        """The file's name, and its content."""
        if flaw := flaw_in(wanted):
            raise Refused(f"The name {flaw}. {_FROM_THE_LIST}")
        name = unicodedata.normalize("NFC", wanted).strip(" ")
        if (path := dict(self._entries()).get(name)) is None:
            raise Refused(f"There is no such document. {_FROM_THE_LIST}")
        try:
            # It may have become a link or a pipe since it was looked at.
            descriptor = os.open(self._inside(path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                    raise Refused(f"That is no plain file. {_FROM_THE_LIST}")
                require_room(status.st_size)
                with open(descriptor, "rb", closefd=False) as file:
                    content = file.read(LARGEST + 1)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise Refused(
                f"The file cannot be read: {error.strerror}. Tell the operator."
            ) from None
        require_room(len(content))
        return name, content

    def _entries(self) -> Iterator[tuple[str, Path]]:
        """A Mac saves an umlaut as two characters, and an agent types it as one."""
        try:
            paths = list(self._folder.iterdir()) if self._folder else []
        except OSError as error:
            message = f"EMAIL_DOCUMENTS_DIR cannot be read: {error.strerror}. Tell the operator."
            raise TryLater(message) from None
        shown = (path for path in paths if not path.name.startswith("."))
        return ((unicodedata.normalize("NFC", path.name).strip(" "), path) for path in shown)

    def _inside(self, path: Path) -> Path:
        real = Path(os.path.realpath(path))
        if not (self._folder and real.is_relative_to(os.path.realpath(self._folder))):
            raise Refused(f"That is a link out of the folder of documents. {_FROM_THE_LIST}")
        return real


def path_in(setting: str) -> Path:
    """Unlike pathlib's, this `expanduser` does not fail on a user who does not exist."""
    return Path(os.path.expanduser(setting.strip())).absolute()  # noqa: PTH111


def type_of(name: str) -> str:
    content_type, compression = mimetypes.guess_type(f"file{Path(name).suffix}")
    return content_type if content_type and not compression else UNKNOWN_TYPE
