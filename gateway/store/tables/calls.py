"""Calls, and the guards that keep one from running twice."""

from sqlalchemy import Column, Double, Index, LargeBinary, Table, Text, text

from gateway.store.tables.base import Serial, metadata


def _sparse_index(*columns: str) -> Index:
    """An index of the rows in which the first column is set: few, however many calls there are."""
    only = text(f"{columns[0]} IS NOT NULL")
    return Index(None, *columns, sqlite_where=only, postgresql_where=only)


# gate/records.py says what the columns mean, and is the only module that writes them.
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
    _sparse_index("open", "agent_id"),
    _sparse_index("answers", "state"),
    _sparse_index("proposed_at"),
    Index(None, "agent_id", "at"),
    # With two columns that never change, so that the console counts days from the index alone.
    Index(None, "at", "decision", "tool"),
)

guards = Table(
    "guards",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("call_id", Text, primary_key=True),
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
