"""What a trial's case had besides its request's text, for the export: history, files and kind."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from email_connector import reads
from email_connector.engines import Row, Transaction
from email_connector.errors import Refused
from email_connector.index import EXPIRED, Index
from email_connector.mail import attachments
from email_connector.messages import Attachment, Message

_INDEXED = "SELECT * FROM mail_index WHERE mailbox = '' AND is_listed = 1 AND ticket_id IS NULL"


def case_threads(transaction: Transaction, inbox: list[Row]) -> Iterator[dict[str, Any]]:
    """Only for the cases that have any of that."""
    rows = [row for row in transaction.rows(_INDEXED) if row["reader"] != EXPIRED]
    messages = {each.id: each for each in reads.whole(transaction, Index("", ""), rows)}
    by_message_id = {each.links.message_id: each for each in messages.values()}

    def files(message: Message) -> list[dict[str, Any]]:
        return [_file(transaction, message, each) for each in message.attachments]

    for row in inbox:
        if (request := messages.get(row["id"])) is None:
            continue
        history = list(filter(None, map(by_message_id.get, request.links.references)))
        if history or request.attachments or request.kind != "person":
            yield {
                "case_id": row["case_id"],
                "kind": request.kind,
                "attachments": files(request),
                "history": [each.in_full() | {"attachments": files(each)} for each in history],
            }


def _file(transaction: Transaction, message: Message, attachment: Attachment) -> dict[str, Any]:
    """A text file has its text. Reading each PDF would take a process of its own."""
    about: dict[str, Any] = {"filename": attachment.filename, "bytes": attachment.bytes}
    with suppress(Refused):
        if attachments.require_openable(attachment) == "text":
            sql = "SELECT base64 FROM simulated_files WHERE id = ? AND attachment = ?"
            if stored := transaction.row(sql, message.id, attachment.id):
                about["text"] = attachments.words_in(attachment, base64.b64decode(stored["base64"]))
    return about
