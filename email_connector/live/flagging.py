"""Showing colleagues, in their own mail programs, what was closed, handed over or reopened."""

import logging
from collections.abc import Iterable

from imapclient import DELETED
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError

from email_connector.database import Database
from email_connector.engines import Row, Transaction
from email_connector.filing import CLOSED
from email_connector.index import Index
from email_connector.live import composing
from email_connector.live.failures import quoted
from email_connector.live.imap import Folder, Session

CLOSED_FOLDER = "Closed by agent"
"""Outlook and Gmail show no keyword, so a closed message is copied here. To Gmail it is a label."""

_NOTED = {"\\answered", "\\deleted", "\\draft", "\\seen", CLOSED.lower()}
_MOST_AT_ONCE = 100

log = logging.getLogger(__name__)


def noted(flags: Iterable[object]) -> frozenset[str]:
    """Those that bear on whether a message is listed or open."""
    words = (flag.decode("latin-1").lower() for flag in flags if isinstance(flag, bytes))
    return frozenset(_NOTED.intersection(words))


def pass_on(session: Session, database: Database, index: Index) -> list[str]:
    """Set the flags that are due, and give where. Those that an outage holds up stay due."""
    due = "SELECT id, location, message_id, flags_due FROM mail_index WHERE flags_due IS NOT NULL"
    sql = f"{due} AND mailbox = ? LIMIT {_MOST_AT_ONCE}"
    rows = database.read_now(lambda tx: tx.rows(sql, index.mailbox))
    for row in rows:
        try:
            _apply(session, row)
        except IMAPClientAbortError:
            raise
        except IMAPClientError as refusal:
            log.warning("Message %s could not be flagged: %s", row["id"], quoted(str(refusal)))

        def done(transaction: Transaction, row: Row = row) -> None:
            transaction.run(
                "UPDATE mail_index SET flags_due = NULL"
                " WHERE id = ? AND mailbox = ? AND flags_due = ?",
                *(row["id"], index.mailbox, row["flags_due"]),
            )

        database.write_now(done)
    return [row["location"] for row in rows]


def _apply(session: Session, row: Row) -> None:
    if (place := session.locate(row["location"], writable=True)) is None:
        return
    (folder, uid), client = place, session.client
    wanted = {change[1:]: change[0] == "+" for change in row["flags_due"].split()}
    for is_set, change in ((True, client.add_flags), (False, client.remove_flags)):
        flags = [flag for flag in wanted if wanted[flag] is is_set and folder.takes(flag)]
        if flags:
            change([uid], flags, silent=True)
    if CLOSED in wanted and client.search(["UID", uid]):
        _file_as_closed(session, folder, uid, row["message_id"], is_closed=wanted[CLOSED])


def _file_as_closed(
    session: Session, inbox: Folder, uid: int, message_id: str, *, is_closed: bool
) -> None:
    """A copy is only ever deleted while its original is in the inbox."""
    client = session.client
    personal = client.namespace().personal if client.has_capability("NAMESPACE") else None
    name = (personal[0][0] if personal else "") + CLOSED_FOLDER
    copies: list[int] = []
    if client.folder_exists(name):
        closed = Folder("closed", name, client.select_folder(name)[b"EXISTS"], "")
        if composing.is_message_id(message_id):
            copies = session.with_header(closed, "Message-ID", message_id, closed.count)
    elif is_closed:
        client.create_folder(name)
        client.subscribe_folder(name)
    if is_closed and not copies:
        session.reopen(inbox)
        client.copy([uid], name)
    elif copies and not is_closed:
        client.add_flags(copies[-1:], [DELETED], silent=True)
        if client.has_capability("UIDPLUS"):
            client.uid_expunge(copies[-1:])
