"""Users, agents and the agents' credentials."""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Table, Text

from gateway.store.tables.base import metadata

users = Table(
    "users",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    # The name in lower case, while the user exists; a removed user's name is free again.
    Column("handle", Text, unique=True),
    # The address by which the company's OpenID provider knows the user.
    Column("email", Text),
    Column("admin", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
)

agents = Table(
    "agents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    # As for users. A new agent of an old name inherits no mandate.
    Column("handle", Text, unique=True),
    Column("status", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

# What an agent presents as a bearer: its key, or an OAuth access token.
credentials = Table(
    "credentials",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("agent_id", ForeignKey("agents.id"), nullable=False, index=True),
    Column("grant_id", Text, index=True),
    Column("expires_at", Double),
)

# The account at an OpenID provider with which a user first signed in.
openid_accounts = Table(
    "openid_accounts",
    metadata,
    Column("user_id", ForeignKey("users.id"), primary_key=True),
    Column("issuer", Text, primary_key=True),
    # A keyed hash of the provider's `sub`, which may be an address.
    Column("subject", Text, nullable=False),
)
