"""Taking the text out of the record of what was done, so that it can still be reconciled.

A mail or a filing keeps its row and its ticket. In place of its text it gets that text's hash,
which `hap-gateway audit reconcile` compares with the ticket's.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from enum import StrEnum, auto
from typing import Any

from email_connector import finishing
from email_connector.arguments import Arguments
from email_connector.engines import Row, Transaction
from email_connector.errors import Refused
from email_connector.messages import compact, timestamp
from email_connector.tickets import content_hash

ERASED_TEXT = "[erased]"

_EMAIL_FIELDS = ["to", "cc", "subject", "body"]


class Cause(StrEnum):
    ERASURE = auto()
    RETENTION = auto()


def causes(transaction: Transaction, ids: Collection[str]) -> dict[str, Cause]:
    """Of the mails and filings with these ids, those that are blank."""
    rows = transaction.among("SELECT id, cause FROM blanked WHERE id", ids)
    return {row["id"]: Cause(row["cause"]) for row in rows}


def blank_sent(transaction: Transaction, table: str, ids: Collection[str], cause: Cause) -> None:
    """The filing of a hand-over is blanked with its mail."""
    finished = finishing.recorded(transaction, ids)
    for mail in transaction.among(f"SELECT * FROM {table} WHERE id", ids):
        filings = transaction.rows("SELECT * FROM filings WHERE receipt_id = ?", mail["receipt_id"])
        bound = _arguments_of(mail, finished.get(mail["id"], finishing.Finished()))
        for filing in filings:
            if _hands_over(bound, asked := json.loads(filing["arguments"])):
                bound = asked
        _note(transaction, mail, bound, cause)
        blank = "to_json = '[]', cc_json = NULL, subject = '', body = ''"
        transaction.run(f"UPDATE {table} SET {blank} WHERE id = ?", mail["id"])
        transaction.run("DELETE FROM finishings WHERE id = ?", mail["id"])
        blank_filings(transaction, filings, cause)


def blank_filings(transaction: Transaction, filings: Sequence[Row], cause: Cause) -> None:
    for filing in filings:
        _note(transaction, filing, json.loads(filing["arguments"]), cause)
        transaction.run("UPDATE filings SET arguments = '{}' WHERE id = ?", filing["id"])


def _arguments_of(mail: Row, finished: finishing.Finished) -> Arguments:
    cc = mail["cc_json"] and json.loads(mail["cc_json"])
    given = {"to": json.loads(mail["to_json"]), "cc": cc, "in_reply_to": mail["in_reply_to"]}
    files = [{name: file[name] for name in ("filename", "sha256")} for file in finished.files]
    given["attachments"] = files or None
    optional = {name: value for name, value in given.items() if value is not None}
    return optional | {"subject": mail["subject"], "body": mail["body"]}


def _hands_over(mail: Arguments, asked: Arguments) -> bool:
    """Whether the mail is the forward that a hand-over's arguments ask for."""
    envelope = mail["to"], mail.get("cc", []), mail.get("in_reply_to")
    starts_right = mail["body"].startswith(f"{asked.get('note')}\n")
    return bool(starts_right and envelope == (asked.get("to"), [], asked.get("id")))


def _note(transaction: Transaction, row: Row, arguments: Arguments, cause: Cause) -> None:
    """The hashes of the first blanking stay, since a second finds no text."""
    hashes = []
    for binding in _bindings(transaction, row["receipt_id"], arguments):
        with suppress(Refused):
            hashes.append(content_hash(binding, arguments))
    note = {"id": row["id"], "at": timestamp(), "cause": str(cause), "hashes": compact(hashes)}
    again = "UPDATE SET cause = excluded.cause" if cause is Cause.ERASURE else "NOTHING"
    transaction.insert_all("blanked", [note], f"ON CONFLICT (id) DO {again}")


def _bindings(transaction: Transaction, ticket_id: str | None, arguments: Arguments) -> list[Any]:
    """The ticket's own. Where tickets go unchecked none is stored, so those of each profile."""
    spent = transaction.row("SELECT ticket FROM spent_tickets WHERE receipt_id = ?", ticket_id)
    if spent and (binding := json.loads(spent["ticket"] or "{}").get("contentBinding")):
        return [binding]
    with_files = [[*_EMAIL_FIELDS, "attachments"]] if "attachments" in arguments else []
    bound = _EMAIL_FIELDS, list(arguments), *with_files
    return [{"version": "2", "fields": fields} for fields in bound]
