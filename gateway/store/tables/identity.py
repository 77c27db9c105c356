"""Users, agents, OAuth clients, and how each signs in. Only hashes of secrets are stored."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    LargeBinary,
    Table,
    Text,
)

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
    # Set while it is paused together with others: "all", or the id of its team.
    Column("paused_with", Text),
    # Each of its thread keys names this. A new one ends them all.
    Column("key_series", Text),
)

teams = Table(
    "teams",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    # As for users.
    Column("handle", Text, unique=True),
    Column("sealed_chat", LargeBinary),
    Column("created_at", Double, nullable=False),
)

team_members = Table(
    "team_members",
    metadata,
    Column("team_id", ForeignKey("teams.id"), primary_key=True),
    Column("user_id", ForeignKey("users.id"), primary_key=True),
    # lead, member or left.
    Column("role", Text, nullable=False),
)

# The agents and the connectors that belong to a team.
team_holdings = Table(
    "team_holdings",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("team_id", ForeignKey("teams.id"), nullable=False),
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


# The clients that have registered. Their access tokens are in `credentials`.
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
    # A keyed digest of the network that the registration came from.
    Column("registered_from", Text),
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

# Spent refresh tokens stay until they expire, so that a second use is noticed.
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
    # link, passkey or openid.
    Column("method", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
    # Such as "Firefox on Windows", by what the browser said of itself.
    Column("device", Text),
)

passkeys = Table(
    "passkeys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("user_id", ForeignKey("users.id"), nullable=False),
    # The authenticator's own id for it, in base64url.
    Column("credential_id", Text, nullable=False, unique=True),
    Column("public_key", LargeBinary, nullable=False),
    Column("sign_count", BigInteger, nullable=False),
    # That on which it was added.
    Column("device", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    # When the last challenge that it answered was made. No older one is taken after that.
    Column("used_at", Double),
)

# What a user has typed into a form of the console, until it has been signed or sent.
typed_forms = Table(
    "typed_forms",
    metadata,
    Column("user_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    # Set if it is about a call. It is then erased with that call's text.
    Column("call_id", Text),
    Column("sealed", LargeBinary, nullable=False),
    Column("expires_at", Double, nullable=False),
)
