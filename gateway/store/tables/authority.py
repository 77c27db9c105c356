"""Signing keys, mandates, and the tickets issued under them."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    LargeBinary,
    Table,
    Text,
    true,
)

from gateway.store.tables.base import Serial, metadata

signing_keys = Table(
    "signing_keys",
    metadata,
    Column("did", Text, primary_key=True),
    Column("sealed_seed", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("retired_at", Double),
    # The previous key's signature over this one, so that trust in an old key carries forward.
    Column("handover", Text),
)

# The profiles that mandates were signed under. An id names the same bytes for ever.
profiles = Table(
    "profiles",
    metadata,
    Column("id", Text, primary_key=True),
    Column("document", JSON, nullable=False),
)

mandates = Table(
    "mandates",
    metadata,
    Column("id", Text, primary_key=True),
    Column("user_id", ForeignKey("users.id"), nullable=False, index=True),
    Column("profile_id", ForeignKey("profiles.id"), nullable=False),
    Column("signed", JSON, nullable=False),
    Column("bounds", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Column("revoked_at", Double),
    # HAP's group: the team whose counts the mandate shares.
    Column("team_id", Text),
)

# The gatekeeper's side of a mandate, which the authority never reads.
mandate_terms = Table(
    "mandate_terms",
    metadata,
    Column("mandate_id", ForeignKey("mandates.id"), primary_key=True),
    Column("name", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("replaced_by", Text),
    # True until its connectors are known. See admin/ties.py.
    Column("untied", Boolean, nullable=False, server_default=true()),
)

mandate_agents = Table(
    "mandate_agents",
    metadata,
    Column("agent_id", ForeignKey("agents.id"), primary_key=True),
    Column("mandate_id", ForeignKey("mandates.id"), primary_key=True),
)

# `count` and `sums` are the bucket's running totals, this row included. `at` is the ticket's time
# unless a clock has stepped: within a bucket it never goes back.
tickets = Table(
    "tickets",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("call_id", Text, nullable=False),
    Column("bucket", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("count", BigInteger, nullable=False),
    Column("sums", Text),
    Column("signed", Text, nullable=False),
    Index(None, "bucket", "at", "count", unique=True),
)

# Reads get no ticket, but are counted in the same way.
reads = Table(
    "reads",
    metadata,
    Column("bucket", Text, primary_key=True),
    Column("at", BigInteger, primary_key=True),
    Column("count", BigInteger, primary_key=True),
    Column("sums", Text),
    sqlite_with_rowid=False,
)
