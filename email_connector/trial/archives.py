"""Where old mail is kept: mbox files, Maildirs and .eml files, read one message at a time."""

import codecs
import mailbox
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from email_connector.trial.errors import TrialError

_FIRST_HEADER = re.compile(rb"[A-Za-z][\w.-]*:[ \t]")
_ESCAPED_FROM = re.compile(rb"\n>(>*From )")
_JUNK = re.compile(
    r"(?:.*\.)?(?:spam|junk(?:[ -]?e?-?mail)?|spamverdacht)(?:\.mbox)?", re.IGNORECASE
)
_SEPARATOR = re.compile(rb"From \S* +\w{3} \w{3} +\d+ \d\d:\d\d")


class Archive:
    """Every message under some paths, by number. Nothing is written or locked."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._readers: list[Callable[[Any, int], bytes]] = []
        self._keys: list[Hashable] = []
        self._junk: list[range] = []
        self._mboxes: list[mailbox.mbox] = []
        try:
            for path in paths:
                self._add(path)
        except OSError as error:
            self.close()
            raise TrialError(f"Cannot read {error.filename}: {error.strerror}.") from None
        except TrialError:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self._keys)

    def read(self, number: int, limit: int) -> bytes:
        """At most the first `limit` bytes of a message, so that no attachment fills the memory."""
        return self._readers[number](self._keys[number], limit)

    def is_junk(self, number: int) -> bool:
        """Whether its file or folder has a name that mail programs give to spam."""
        return any(number in each for each in self._junk)

    def close(self) -> None:
        for box in self._mboxes:
            box.close()

    def _add(self, path: Path) -> None:
        known = len(self)
        if path.is_dir():
            self._add_folder(path)
        elif not path.is_file():
            path.stat()  # says why, if it is missing
            raise TrialError(f"{path} is read twice, so it cannot be a pipe. Save it to a file.")
        elif _start(path).startswith(b"From "):
            self._add_mbox(path)
        elif _FIRST_HEADER.match(_start(path)):
            self._extend(_read_file, [str(path)])
        self._note_junk(path, known)
        if len(self) == known and (path.is_dir() or _start(path)):
            raise TrialError(
                f"{path} holds no mail that can be read. Give an mbox file, a Maildir or a folder "
                "of .eml files. Unpack a .zip or .gz first; convert Outlook's .pst with readpst; "
                "save UTF-16 text as UTF-8."
            )

    def _add_folder(self, folder: Path) -> None:
        is_maildir = (folder / "cur").is_dir() and (folder / "new").is_dir()
        if is_maildir:
            box = mailbox.Maildir(folder, create=False)
            self._extend(partial(_read_maildir, box), sorted(box.keys()))
        for path in sorted(folder.iterdir()):
            known = len(self)
            if path.is_dir():
                if not path.is_symlink() and not (
                    is_maildir and path.name in ("cur", "new", "tmp")
                ):
                    self._add_folder(path)
            elif not path.is_file() or path.name.startswith("._"):  # macOS's side files
                continue
            elif path.suffix.lower() == ".eml" or folder.name in ("cur", "new"):
                self._extend(_read_file, [str(path)])  # a zip drops a Maildir's empty folders
            elif _start(path).startswith(b"From "):
                self._add_mbox(path)
            self._note_junk(path, known)

    def _note_junk(self, path: Path, first: int) -> None:
        if _JUNK.fullmatch(path.name):
            self._junk.append(range(first, len(self)))

    def _add_mbox(self, path: Path) -> None:
        if b"\r" in _start(path) and b"\n" not in _start(path):
            raise TrialError(f"{path} ends its lines with CR alone. Save it with LF or CRLF.")
        box = mailbox.mbox(path, create=False)
        self._mboxes.append(box)
        if _start(path, b"").startswith(codecs.BOM_UTF8 + b"From "):
            self._extend(_read_first_message, [str(path)])  # `mailbox` misses one behind a BOM
        self._extend(partial(_read_mbox, box), _messages(box))

    def _extend(self, reader: Callable[[Any, int], bytes], keys: Sequence[Hashable]) -> None:
        self._readers += [reader] * len(keys)
        self._keys += keys


def _start(path: Path, ignored: bytes = codecs.BOM_UTF8 + b" \t\r\n") -> bytes:
    return _read_file(str(path), 1024).lstrip(ignored)


def _read_file(path: str, limit: int) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(limit)


def _read_maildir(box: mailbox.Maildir, key: str, limit: int) -> bytes:
    with closing(box.get_file(key)) as file:
        return file.read(limit)


def _messages(box: mailbox.mbox) -> list[range]:
    """The keys that make up each message: `mailbox` also splits at a sentence starting "From "."""
    messages: list[range] = []
    key: Any
    for key in box.iterkeys():
        with closing(box.get_file(key, from_=True)) as file:
            first, second = file.readline(1000), file.readline(1000)
        if _SEPARATOR.match(first) or _FIRST_HEADER.match(second) or not messages:
            messages.append(range(key, key + 1))
        else:
            messages[-1] = range(messages[-1].start, key + 1)
    return messages


def _read_mbox(box: mailbox.mbox, keys: Iterable[Any], limit: int) -> bytes:
    pieces: list[bytes] = []
    for key in keys:
        with closing(box.get_file(key, from_=bool(pieces))) as file:
            pieces.append(file.read(limit))
        limit -= len(pieces[-1])
        if limit <= 0:
            break
    return _ESCAPED_FROM.sub(rb"\n\1", b"\n".join(pieces))


def _read_first_message(path: str, limit: int) -> bytes:
    raw = _read_file(path, limit).partition(b"\n")[2].partition(b"\nFrom ")[0]
    return _ESCAPED_FROM.sub(rb"\n\1", raw)
