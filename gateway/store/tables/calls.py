"""Calls, their duplicate guards, and what people were asked about them. store/calls/ owns them."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    text,
)

from gateway.store.tables.base import Serial, metadata

_NOT_NOTED = text("is_searchable IS NULL")
_PROPOSED = text("proposed_at IS NOT NULL")


def _sparse_index(*columns: str) -> Index:
    """An index of the rows in which the first column is set: few, however many calls there are."""
    only = text(f"{columns[0]} IS NOT NULL")
    return Index(None, *columns, sqlite_where=only, postgresql_where=only)


# `Call`, in store/calls/call.py, says what the columns mean.
calls = Table(
    "calls",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("at", Double, nullable=False),
    Column("agent_id", Text, nullable=False),
    Column("connector", Text),
    Column("tool", Text, nullable=False),
    Column("kind", Text),
    Column("decision", Text),
    Column("state", Text, nullable=False),
    Column("code", Text),
    Column("mandate_id", Text),
    Column("ticket_id", Text),
    Column("repeat_of", Text),
    Column("pin", Text),
    Column("answers", Text),
    Column("proposed_at", Double),
    Column("expires_at", Double),
    Column("due_at", Double),
    Column("settled_at", Double),
    Column("sealed_request", LargeBinary),
    Column("sealed_outcome", LargeBinary),
    # The state again, while the call is not settled.
    Column("open", Text),
    # Null until its rows in `call_subjects` are written, as for a call of an earlier release.
    Column("is_searchable", Boolean),
    Column("thread", Text),
    _sparse_index("thread"),
    Index("ix_calls_to_note", "seq", sqlite_where=_NOT_NOTED, postgresql_where=_NOT_NOTED),
    _sparse_index("open", "agent_id"),
    _sparse_index("answers", "state"),
    _sparse_index("proposed_at"),
    Index(
        "ix_calls_proposals_by_end",
        "settled_at",
        "at",
        sqlite_where=_PROPOSED,
        postgresql_where=_PROPOSED,
    ),
    Index(None, "agent_id", "at"),
    # With two columns that never change, so that the console counts days from the index alone.
    Index(None, "at", "decision", "tool"),
)

# Arguments and results that are too large for their call's row, which names them. A row here is
# never changed. store/calls/texts.py has the format.
large_texts = Table(
    "large_texts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("call_id", Text, nullable=False, index=True),
    Column("sealed", LargeBinary, nullable=False),
)

# The documents that a call attaches, encrypted, in parts. See store/calls/files.py.
file_parts = Table(
    "file_parts",
    metadata,
    Column("file_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("call_id", Text, nullable=False, index=True),
    Column("at", Double, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)

# Keyed digests of whom a call is about, which go with its text. See store/calls/subjects.py.
call_subjects = Table(
    "call_subjects",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("call_id", Text, primary_key=True, index=True),
    # For a sender's digest, that of the message which they sent.
    Column("message", Text),
    sqlite_with_rowid=False,
)

# A call claims each of its digests, and that of the message that it answers.
guards = Table(
    "guards",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("call_id", Text, nullable=False),
    # One more than the last that the writer saw. Of two who saw the same, the second is refused.
    # The default is Python's, for programs that were written before turns. The database has none.
    Column("turn", BigInteger, primary_key=True, autoincrement=False, default=1),
    sqlite_with_rowid=False,
)

# What people decided about a call: approve, reject, reopen, or how an unknown one ended.
decisions = Table(
    "decisions",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("call_id", Text, nullable=False, index=True),
    Column("at", Double, nullable=False),
    Column("verdict", Text, nullable=False),
    # None where the approval webhook decided, which names no one.
    Column("user_id", Text),
    Column("channel", Text, nullable=False),
    Column("version", Text),
)

# What became of a call's message after the call had ended. store/calls/remarks.py has the kinds.
remarks = Table(
    "remarks",
    metadata,
    Column("call_id", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("at", Double, nullable=False),
    # None for what a connector reported.
    Column("user_id", Text),
    # The message's id, which has to outlast the call's text.
    Column("sealed", LargeBinary),
    Index(None, "kind", "at"),
)

# One row for each time that a proposal is put to the approval service, while it waits.
webhook_questions = Table(
    "webhook_questions",
    metadata,
    # A digest of APPROVAL_URL: one service's ids mean nothing to another.
    Column("service", Text, primary_key=True),
    Column("call_id", Text, primary_key=True),
    Column("proposed_at", Double, primary_key=True),
    # The service's id for the question, and a digest to find it by. None until it has given one.
    Column("sealed_id", LargeBinary),
    Column("id_digest", Text),
    Column("failures", Integer, nullable=False),
    # When to ask or poll next. None while it is being asked, and for good if that ends in doubt.
    Column("due_at", Double),
)
