"""The whole record as one JSON value. It is a local command, and the only way to the replies."""

import json
from contextlib import closing
from typing import Any

from email_connector import finishing
from email_connector.case_threads import case_threads
from email_connector.database import Database
from email_connector.engines import Row, Transaction
from email_connector.ledger import Ledger
from email_connector.messages import timestamp
from email_connector.settings import Mode, Settings

_INBOX = "id, from_name, from_email, to_json, subject, body, received_at, case_id"
_SENT = (
    "id, from_name, from_email, to_json, cc_json, subject, body, received_at, in_reply_to,"
    " receipt_id"
)
_FILED = "id, at, tool, receipt_id, message_id, arguments, reopened_at"


def export(settings: Settings) -> dict[str, Any]:
    with closing(Database.open(settings, create=False)) as database:
        return database.read_now(lambda transaction: _record(transaction, settings.mode))


def _record(transaction: Transaction, mode: Mode) -> dict[str, Any]:
    ledger = Ledger(mode)

    def rows(sql: str) -> list[Row]:
        return [_published(row) for row in transaction.rows(sql)]

    def trial_rows(sql: str) -> list[Row]:
        return rows(sql) if mode == "simulation" else []

    def by_case(table: str) -> list[Row]:
        return sorted(trial_rows(f"SELECT * FROM {table}"), key=lambda row: row["case_id"])

    blanked = {row["id"]: row for row in transaction.rows("SELECT * FROM blanked")}

    def marked(row: Row, id: str) -> Row:
        """A row whose text is gone says so, and has the hashes of that text."""
        if note := blanked.get(id):
            hashes = json.loads(note["hashes"])
            row["erased"] = {"at": note["at"], "cause": note["cause"], "content_hashes": hashes}
        return row

    by_date = "ORDER BY received_at, rowid"
    sent = rows(
        f"SELECT {_SENT} FROM {ledger.messages} message WHERE folder = 'sent' AND NOT EXISTS"
        " (SELECT 1 FROM spent_tickets spent"
        f"  WHERE spent.receipt_id = message.receipt_id AND state = 'unknown') {by_date}"
    )
    finished = finishing.recorded(transaction, [row["id"] for row in sent])
    for row in sent:
        if more := finished.get(row["id"]):
            row |= {"ending": more.ending.text, "attachments": more.files}
    filings = rows(f"SELECT {_FILED} FROM filings WHERE mode = '{mode}' ORDER BY at, rowid")
    inbox = trial_rows(f"SELECT {_INBOX} FROM messages WHERE folder = 'inbox' {by_date}")
    return {
        "mode": mode,
        "exported_at": timestamp(),
        "simulation_load": next(iter(trial_rows("SELECT * FROM simulation_load")), None),
        "inbox": inbox,
        "sent": [marked(row, row["id"]) for row in sent],
        "changes": rows(f"SELECT * FROM {ledger.changes} ORDER BY at, rowid"),
        "refusals": rows(f"SELECT * FROM {ledger.refusals} ORDER BY at, rowid"),
        "reference_replies": by_case("reference_replies"),
        "case_notes": by_case("case_notes"),
        "case_details": by_case("case_details"),
        "case_threads": list(case_threads(transaction, inbox)) if inbox else [],
        "filings": [marked(row, row.pop("id")) for row in filings],
        "clears": trial_rows("SELECT * FROM clears ORDER BY rowid"),
        "spent_tickets": rows(
            "SELECT receipt_id, at, mode, tool, state, document_id, ticket FROM spent_tickets"
            " ORDER BY rowid"
        ),
    }


def _published(row: Row) -> Row:
    row.pop("rowid", None)
    if "receipt_id" in row:
        row["ticket_id"] = row["receipt_id"]
    for column in ("ticket", "deleted", "arguments"):
        if row.get(column):
            row[column] = json.loads(row[column])
    return row
