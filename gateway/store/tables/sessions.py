"""Users' sign-in links and console sessions. Only hashes of their secrets are stored."""

from sqlalchemy import Column, Double, ForeignKey, Table, Text

from gateway.store.tables.base import metadata

sign_in_links = Table(
    "sign_in_links",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("user_id", ForeignKey("users.id"), nullable=False),
    Column("expires_at", Double, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("user_id", ForeignKey("users.id"), nullable=False),
    # link or openid.
    Column("method", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)
