"""IMAP connections: signing in, finding the two folders, and reopening what was dropped."""

import asyncio
import hashlib
import logging
import re
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import quote
from typing import Any, TypeVar

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError, LoginError
from imapclient.imapclient import SENT

from email_connector.live.account import Account
from email_connector.live.failures import ServerFailure, quoted, unreachable, without_tls

T = TypeVar("T")
Fetched = dict[bytes, Any]

CONNECTIONS = 4
STEP_SECONDS = 20

_ID = re.compile(r"(inbox|sent)-[0-9a-f]{16}-([1-9][0-9]{0,9})")
_UIDS_A_COMMAND = 500
_WIDEST_WINDOW = 8000

log = logging.getLogger(__name__)


class NoSuchFolder(ServerFailure):
    pass


@dataclass(frozen=True)
class Folder:
    kind: str  # "inbox" or "sent"
    name: str
    count: int
    epoch: str
    """Changes with the account, the folder and its UIDVALIDITY: whenever UIDs start again."""
    next_uid: int = 0
    modseq: int = 0
    """Grows with each change of a flag (RFC 7162). Both are 0 where the server does not say."""
    kept_flags: tuple[bytes, ...] | None = None

    def id_of(self, uid: int) -> str:
        return f"{self.kind}-{self.epoch}-{uid}"

    def takes(self, flag: str) -> bool:
        """Microsoft's servers keep no keywords."""
        kept = self.kept_flags
        return flag.startswith("\\") or kept is None or bool({b"\\*", flag.encode()} & set(kept))


@contextmanager
def _if_the_server_will() -> Iterator[None]:
    try:
        yield
    except IMAPClientAbortError:
        raise
    except IMAPClientError:
        return


class Session:
    """Folders are opened read-only, except to flag a message."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._names = {"inbox": account.imap.path or "INBOX", "sent": account.sent_folder}
        server = account.imap
        self.client = IMAPClient(
            server.host,
            server.port,
            ssl=server.starts_with_tls,
            ssl_context=account.tls,
            timeout=STEP_SECONDS,
        )
        self.client.normalise_times = False
        try:
            self.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not server.starts_with_tls:
                if self.client.has_capability("STARTTLS"):
                    self.client.starttls(account.tls)
                elif server.needs_tls:
                    raise without_tls(server.setting)
            account.imap_credentials.sign_in(server.setting, self._offer)
            if self.client.has_capability("ID"):  # some servers open no folder without it
                with _if_the_server_will():
                    self.client.id_({"name": "email-mcp"})
            if all(map(self.client.has_capability, ("ENABLE", "CONDSTORE"))):
                with _if_the_server_will():
                    self.client.enable("CONDSTORE")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with suppress(OSError, IMAPClientError):
            self.client.shutdown()

    def open(self, kind: str, *, writable: bool = False) -> Folder:
        name = self._names[kind] = self._names[kind] or self.client.find_special_folder(SENT)
        if not name:
            raise NoSuchFolder("No folder is marked as the Sent folder. Set EMAIL_SENT_FOLDER.")
        try:
            status = self.client.select_folder(name, readonly=not writable)
        except IMAPClientError as error:
            if isinstance(error, IMAPClientAbortError) or self.client.folder_exists(name):
                raise
            setting = "EMAIL_SENT_FOLDER" if kind == "sent" else "EMAIL_IMAP_URL"
            raise NoSuchFolder(f"The mailbox has no folder {name!r}. Check {setting}.") from None
        server = self._account.imap
        epoch = f"{server.user}\n{server.host}\n{name}\n{status[b'UIDVALIDITY']}"
        return Folder(
            kind,
            name,
            status[b"EXISTS"],
            hashlib.sha256(epoch.encode()).hexdigest()[:16],
            status.get(b"UIDNEXT", 0),
            status.get(b"HIGHESTMODSEQ", 0) if self.client.has_capability("CONDSTORE") else 0,
            status.get(b"PERMANENTFLAGS"),
        )

    def reopen(self, folder: Folder) -> None:
        if self.open(folder.kind).epoch != folder.epoch:
            raise IMAPClientError("the folder was rebuilt while it was being read")

    def locate(self, id: str, *, writable: bool = False) -> tuple[Folder, int] | None:
        """Open the folder of a message's id. None if the id is from another epoch, or no id."""
        if not (match := _ID.fullmatch(id)) or (uid := int(match[2])) >= 2**32:
            return None
        folder = self.open(match[1], writable=writable)
        return (folder, uid) if folder.id_of(uid) == id else None

    def newest_first(self, folder: Folder, size: int, *criteria: str) -> Iterator[list[int]]:
        """The matching UIDs of the open folder, from its end, in windows that grow."""
        end = folder.count
        while end > 0:
            size = min(size, _WIDEST_WINDOW)
            start = max(1, end - size + 1)
            if uids := self.client.search([f"{start}:{end}", *criteria]):
                yield sorted(uids)
            end, size = start - 1, size * 2

    def with_header(self, folder: Folder, name: str, value: str, newest: int) -> list[int]:
        """The UIDs, among the open folder's newest, whose header holds this printable ASCII."""
        if not folder.count:
            return []
        # IMAPClient would leave brackets unquoted, and a customer writes the value.
        among = f"{max(1, folder.count - newest + 1)}:{folder.count}"
        uids: list[int] = self.client.search(f'{among} HEADER {name} "{quote(value)}"')
        return uids

    def with_address(self, headers: Sequence[str], address: str) -> list[int]:
        """The UIDs of the open folder that have this text in one of the headers."""
        uids: set[int] = set()
        for name in headers:
            if address.isascii():
                uids.update(self.client.search(f'HEADER {name} "{quote(address)}"'))
            else:
                with _if_the_server_will():  # one that cannot search UTF-8 takes no such header
                    uids.update(self.client.search(["HEADER", name, address], "UTF-8"))
        return sorted(uids)

    def fetch(self, uids: Sequence[int], *items: str) -> Iterable[tuple[int, Fetched]]:
        """A message that has gone in the meantime is left out."""
        for start in range(0, len(uids), _UIDS_A_COMMAND):
            yield from self.client.fetch(uids[start : start + _UIDS_A_COMMAND], items).items()

    def _offer(self, secret: str) -> str | None:
        user = self._account.imap.user
        try:
            if self._account.imap_credentials.is_token:
                self.client.oauth2_login(user, secret)
            elif self.client.has_capability("AUTH=PLAIN"):
                self.client.plain_login(user, secret)
            elif not (user + secret).isascii():
                return "it takes only ASCII names and passwords"
            else:
                self.client.login(user, secret)
        except LoginError as error:
            if isinstance(error.__context__, IMAPClientAbortError):
                raise error.__context__ from None
            return quoted(re.sub(r"^b(['\"])(.*)\1$", r"\2", str(error)))
        return None


class Sessions:
    """A few connections, opened when first needed and kept."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._threads = ThreadPoolExecutor(CONNECTIONS)
        self._idle: list[Session] = []

    async def run(self, job: Callable[[Session], T]) -> T:
        """The job may be run twice, so running it again must do no harm."""
        try:
            return await asyncio.wrap_future(self._threads.submit(self.run_now, job))
        except ServerFailure as failure:
            log.warning("%s", failure)
            raise

    def run_now(self, job: Callable[[Session], T]) -> T:
        try:
            kept = self._idle.pop()
        except IndexError:
            pass
        else:
            with suppress(OSError, IMAPClientError):  # servers drop connections that sit idle
                return self._use(kept, job)
        try:
            return self._use(Session(self._account), job)
        except (OSError, IMAPClientError) as error:
            raise unreachable(self._account.imap.setting, error) from None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        while self._idle:
            self._idle.pop().close()

    def _use(self, session: Session, job: Callable[[Session], T]) -> T:
        try:
            result = job(session)
        except BaseException:
            session.close()
            raise
        self._idle.append(session)
        return result
