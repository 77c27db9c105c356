"""What agents have read, for the rule other_customers. store/details.py owns these."""

from sqlalchemy import BigInteger, Column, Index, LargeBinary, SmallInteger, Table, Text, text

from gateway.store.tables.base import metadata

_ONLY_SEEN = text("role = 3")

# Who holds a detail that an agent has read. All but the role and the time are keyed digests.
details = Table(
    "details",
    metadata,
    # Of the agent and the detail.
    Column("digest", BigInteger, primary_key=True, autoincrement=False),
    # A `Role` of policy/details.
    Column("role", SmallInteger, primary_key=True, autoincrement=False),
    # Of the holder's address. The company's own details are held by those whom they were sent to.
    Column("person", BigInteger, primary_key=True, autoincrement=False),
    # The row of `correspondents` in whose mail or record it was last read.
    Column("source", BigInteger, nullable=False, index=True),
    Column("expires_at", BigInteger, nullable=False, index=True),
    Index("ix_details_seen", "person", sqlite_where=_ONLY_SEEN, postgresql_where=_ONLY_SEEN),
    sqlite_with_rowid=False,
)

# One row for each person of whom an agent has read something at a connector.
correspondents = Table(
    "correspondents",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("agent_id", Text, nullable=False),
    Column("connector", Text, nullable=False),
    Column("person", BigInteger, nullable=False, index=True),
    # The address, so that an approver can be told whose a detail is.
    Column("sealed", LargeBinary, nullable=False),
    Column("expires_at", BigInteger, nullable=False, index=True),
)
