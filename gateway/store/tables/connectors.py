"""What is known of each connector, the OAuth tokens for some, and the added mailboxes."""

from sqlalchemy import Boolean, Column, Double, LargeBinary, String, Table, Text

from gateway.store.tables.base import metadata

connector_listings = Table(
    "connector_listings",
    metadata,
    Column("id", String, primary_key=True),
    Column("up", Boolean, nullable=False),
    Column("problem", Text),
    Column("needs_sign_in", Boolean, nullable=False),
    Column("address", String, nullable=False),
    # JSON as ASCII text: a connector may send NUL, which Postgres refuses.
    Column("offer", Text, nullable=False),
)

connector_grants = Table(
    "connector_grants",
    metadata,
    Column("id", String, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    # Random, and new with every write, so that a late writer can tell that it was overtaken.
    Column("version", String, nullable=False),
    # Set while a process presents the refresh token: when that process must have finished.
    Column("refreshing_until", Double),
    # Why a person must sign in again.
    Column("ended", Text),
)

# The description and schema behind each pin that a command wrote, to show later what drifted.
pinned_tools = Table(
    "pinned_tools",
    metadata,
    Column("pin", String, primary_key=True),
    Column("definition", Text, nullable=False),
)

# The mailboxes that `mailbox add` made. A removed one stays, so that its records can be found.
mailboxes = Table(
    "mailboxes",
    metadata,
    Column("instance", String, primary_key=True),
    Column("added_at", Double, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
)
