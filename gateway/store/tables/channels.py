"""What the approval webhook and the chat have been told."""

from sqlalchemy import Column, Double, Integer, LargeBinary, Table, Text

from gateway.store.tables.base import metadata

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

# What the chat has been told, so that no replica tells it again.
notices = Table(
    "notices",
    metadata,
    Column("key", Text, primary_key=True),
    # When to forget it. None for never.
    Column("until", Double),
)
