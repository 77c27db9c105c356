"""The tables. The first five are the original connector's, so that its databases open whole."""

import uuid

from email_connector.engines import Sqlite, Transaction

_MESSAGES = """
    id TEXT PRIMARY KEY, folder TEXT NOT NULL CHECK (folder IN ('inbox', 'sent')),
    from_name TEXT NOT NULL, from_email TEXT NOT NULL, to_json TEXT NOT NULL, cc_json TEXT,
    subject TEXT NOT NULL, body TEXT NOT NULL, received_at TEXT NOT NULL,
    in_reply_to TEXT, case_id TEXT, receipt_id TEXT"""
_REFUSALS = """
    id TEXT PRIMARY KEY, at TEXT NOT NULL, tool TEXT NOT NULL, receipt_id TEXT,
    message TEXT NOT NULL"""
_CHANGES = """
    id TEXT PRIMARY KEY, at TEXT NOT NULL, tool TEXT NOT NULL, receipt_id TEXT,
    document_id TEXT, summary TEXT"""

_TABLES = {
    "messages": _MESSAGES,
    "reference_replies": "case_id TEXT PRIMARY KEY, subject TEXT NOT NULL, body TEXT NOT NULL",
    "simulation_load": """
        id TEXT PRIMARY KEY, name TEXT NOT NULL, package_sha256 TEXT NOT NULL,
        cases_loaded INTEGER NOT NULL, loaded_at TEXT NOT NULL, email TEXT""",
    "refusals": _REFUSALS,
    "changes": _CHANGES,
    "case_notes": "case_id TEXT PRIMARY KEY, notes TEXT NOT NULL",
    "clears": "at TEXT NOT NULL, receipt_id TEXT, deleted TEXT NOT NULL",
    "spent_tickets": """
        receipt_id TEXT PRIMARY KEY, at TEXT NOT NULL, mode TEXT NOT NULL, tool TEXT,
        state TEXT NOT NULL CHECK (state IN ('executed', 'void', 'unknown')),
        document_id TEXT, ticket TEXT, result TEXT""",
    "mailbox_identity": "id TEXT PRIMARY KEY",
    "live_messages": _MESSAGES,
    "live_refusals": _REFUSALS,
    "live_changes": _CHANGES,
    "case_details": "case_id TEXT PRIMARY KEY, expect TEXT NOT NULL, reply_to TEXT",
    # index.py says what the columns mean. `mailbox` is empty for the simulator.
    "mail_index": """
        id TEXT NOT NULL, mailbox TEXT NOT NULL, folder TEXT NOT NULL, received_at TEXT NOT NULL,
        place TEXT NOT NULL, thread_id TEXT NOT NULL, party TEXT NOT NULL, role TEXT NOT NULL,
        answers TEXT, kind TEXT NOT NULL, message_id TEXT NOT NULL, parent TEXT,
        recipients TEXT NOT NULL, ticket_id TEXT, location TEXT, flags TEXT NOT NULL,
        flags_due TEXT, mark TEXT NOT NULL, is_listed INTEGER NOT NULL, is_open INTEGER NOT NULL,
        reader TEXT NOT NULL, senders TEXT NOT NULL, words TEXT NOT NULL, details TEXT NOT NULL,
        PRIMARY KEY (id, mailbox)""",
    "mail_texts": """
        id TEXT NOT NULL, mailbox TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (id, mailbox)""",
    "simulated_files": """
        id TEXT NOT NULL, attachment TEXT NOT NULL, base64 TEXT NOT NULL,
        PRIMARY KEY (id, attachment)""",
    # What a sent mail had beside the agent's words: see finishing.py.
    "finishings": """
        id TEXT PRIMARY KEY, signature TEXT NOT NULL, quote TEXT NOT NULL, quoted_at TEXT NOT NULL,
        files TEXT NOT NULL""",
    "filings": """
        id TEXT PRIMARY KEY, at TEXT NOT NULL, mode TEXT NOT NULL, tool TEXT NOT NULL,
        receipt_id TEXT, message_id TEXT NOT NULL, arguments TEXT NOT NULL, reopened_at TEXT""",
    # The sent mails and the filings whose text is gone: see blanking.py.
    "blanked": "id TEXT PRIMARY KEY, at TEXT NOT NULL, cause TEXT NOT NULL, hashes TEXT NOT NULL",
    # Hashes of what was erased, and when: see live/erased.py.
    "erasures": "digest TEXT PRIMARY KEY, at TEXT NOT NULL",
}


def prepare(transaction: Transaction) -> str:
    """Add whatever is missing. Returns the random name that this database was given."""
    is_sqlite = isinstance(transaction.engine, Sqlite)
    for table, columns in _TABLES.items():
        transaction.run(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        # The order of insertion breaks ties. SQLite keeps it by itself, under this name.
        if not is_sqlite and not _has_column(transaction, table, "rowid"):
            transaction.run(f"ALTER TABLE {table} ADD rowid BIGINT GENERATED ALWAYS AS IDENTITY")
    if not _has_column(transaction, "simulation_load", "email"):
        transaction.run("ALTER TABLE simulation_load ADD email TEXT")
    indexes = {
        "messages_by_date": f"messages (folder, received_at{'' if is_sqlite else ', rowid'})",
        "messages_by_original": "messages (in_reply_to) WHERE in_reply_to IS NOT NULL",
        "live_messages_by_original": "live_messages (in_reply_to)",
        "live_messages_by_ticket": "live_messages (receipt_id)",
        "mail_by_place": "mail_index (mailbox, folder, place)",
        "mail_that_is_open": "mail_index (mailbox, place) WHERE is_open = 1",
        "mail_with_a_mark": "mail_index (mailbox, place) WHERE mark != ''",
        "mail_with_flags_due": "mail_index (mailbox) WHERE flags_due IS NOT NULL",
        "mail_by_thread": "mail_index (thread_id)",
        "mail_by_message_id": "mail_index (message_id)",
        "mail_by_parent": "mail_index (parent) WHERE parent IS NOT NULL",
        "mail_by_original": "mail_index (answers) WHERE answers IS NOT NULL",
        "mail_by_location": "mail_index (location) WHERE location IS NOT NULL",
        "filings_by_ticket": "filings (receipt_id)",
        "erasures_by_time": "erasures (at)",
    }
    for name, definition in indexes.items():
        transaction.run(f"CREATE INDEX IF NOT EXISTS {name} ON {definition}")
    _follow_dates(transaction)
    identity = transaction.row("SELECT id FROM mailbox_identity")
    if identity is None:
        identity = {"id": uuid.uuid4().hex}
        transaction.insert("mailbox_identity", identity)
        # The original connector kept no list of spent tickets, but its changes name them.
        transaction.run(
            "INSERT INTO spent_tickets (receipt_id, at, mode, tool, state, document_id, result)"
            " SELECT receipt_id, at, 'simulation', tool, 'executed', document_id, '{}' FROM changes"
            " WHERE receipt_id IS NOT NULL ON CONFLICT DO NOTHING"
        )
    return str(identity["id"])


def _follow_dates(transaction: Transaction) -> None:
    """To try a read window, an operator ages a simulated message with an UPDATE of `messages`."""
    redate = (
        "UPDATE mail_index SET received_at = NEW.received_at,"
        " place = NEW.received_at || substr(place, length(received_at) + 1)"
        " WHERE id = NEW.id AND mailbox = '';"
    )
    when = "messages_redated AFTER UPDATE OF received_at ON messages FOR EACH ROW"
    if isinstance(transaction.engine, Sqlite):
        transaction.run(f"CREATE TRIGGER IF NOT EXISTS {when} BEGIN {redate} END")
    elif not transaction.row("SELECT 1 FROM pg_trigger WHERE tgrelid = to_regclass('messages')"):
        function = "FUNCTION redate_message() RETURNS trigger LANGUAGE plpgsql"
        transaction.run(f"CREATE OR REPLACE {function} AS $$ BEGIN {redate} RETURN NEW; END $$")
        transaction.run(f"CREATE TRIGGER {when} EXECUTE FUNCTION redate_message()")


def _has_column(transaction: Transaction, table: str, column: str) -> bool:
    if isinstance(transaction.engine, Sqlite):
        sql = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
    else:
        sql = "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass(?) AND attname = ?"
    return transaction.row(sql, table, column) is not None
