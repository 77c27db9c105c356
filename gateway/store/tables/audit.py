"""The seals over the event log, and what a restore learned of the time after its backup."""

from sqlalchemy import BigInteger, Column, Table, Text

from gateway.store.tables.base import metadata

# Each seals the events after the one before it, up to `last_seq`.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("last_seq", BigInteger, primary_key=True, autoincrement=False),
    Column("signed", Text, nullable=False),
)

# Tickets that were issued after the backup that this database was restored from.
recovered_tickets = Table(
    "recovered_tickets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("content_hash", Text),
)
