"""OAuth clients and the grants that users gave them. Access tokens are in `credentials`."""

from sqlalchemy import JSON, Column, Double, ForeignKey, Table, Text

from gateway.store.tables.base import metadata

oauth_clients = Table(
    "oauth_clients",
    metadata,
    Column("id", Text, primary_key=True),
    # What the client calls itself. Nobody has checked it.
    Column("name", Text, nullable=False),
    Column("redirect_uris", JSON, nullable=False),
    Column("secret_digest", Text),
    Column("created_at", Double, nullable=False, index=True),
    # Null once a user has given the client a grant.
    Column("expires_at", Double),
)

# A grant begins as an authorization code. Its row is deleted when it ends.
oauth_grants = Table(
    "oauth_grants",
    metadata,
    Column("id", Text, primary_key=True),
    Column("client_id", ForeignKey("oauth_clients.id"), nullable=False, index=True),
    Column("agent_id", ForeignKey("agents.id"), nullable=False),
    Column("user_id", ForeignKey("users.id"), nullable=False),
    Column("code_digest", Text, nullable=False, unique=True),
    Column("code_challenge", Text, nullable=False),
    Column("redirect_uri", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    # When it last got tokens. Null until its code is spent.
    Column("renewed_at", Double),
    Column("expires_at", Double, nullable=False),
)

# Spent ones stay until they expire, so that a second use is noticed.
oauth_refresh_tokens = Table(
    "oauth_refresh_tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column(
        "grant_id", ForeignKey("oauth_grants.id", ondelete="CASCADE"), nullable=False, index=True
    ),
    Column("spent_at", Double),
    Column("expires_at", Double, nullable=False),
)
