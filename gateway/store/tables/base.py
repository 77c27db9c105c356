"""The gateway's state, and its log. Times are Unix seconds; a `sealed` column is encrypted."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, MetaData, Table, Text

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite numbers rows itself only in a column that is spelled INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")

# One row, which every transaction reads first.
state = Table(
    "state",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    # Raised by each change of who may do what, so that every process drops what it remembers.
    Column("epoch", BigInteger, nullable=False),
    # True from a restore until an operator resumes: no change is forwarded.
    Column("held", Boolean, nullable=False),
    Column("key_fingerprint", Text, nullable=False),
    # The address that the last server was reached at, for the links that commands print.
    Column("url", Text),
    # Written by /readyz and the doctor, since only a write shows that the disk has room.
    Column("probed_at", Double),
    # The clock's last `Step` as a JSON list, for processes that did not see it.
    Column("clock_step", Text),
    # True from `agent pause --all` until `agent resume --all`.
    Column("all_paused", Boolean),
)

# Append-only. An event comes after all that it depends on. On Postgres, those of writers that
# share no lock may be committed out of their order, and `seq` may have gaps.
events = Table(
    "events",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("kind", Text, nullable=False),
    # A JSON object. Never a message's text, an address or a secret.
    Column("body", Text, nullable=False),
)


# A checkpoint signs the events since the checkpoint before it, up to `last_seq`.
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


# What the chat has been told, so that no replica tells it again. `records.dropped` also keeps
# here what it has yet to be told.
notices = Table(
    "notices",
    metadata,
    Column("key", Text, primary_key=True),
    # When to forget it. None for never.
    Column("until", Double),
)
