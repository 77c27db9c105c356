"""What agents have read, as keyed digests, for the rule other_customers."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "details",
        sa.Column("digest", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("role", sa.SmallInteger(), nullable=False, autoincrement=False),
        sa.Column("person", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("source", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest", "role", "person", name="pk_details"),
        sqlite_with_rowid=False,
    )
    only = sa.text("role = 3")
    op.create_index(
        "ix_details_seen", "details", ["person"], sqlite_where=only, postgresql_where=only
    )
    op.create_table(
        "correspondents",
        sa.Column("id", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("agent_id", sa.Text(), nullable=False),
        sa.Column("connector", sa.Text(), nullable=False),
        sa.Column("person", sa.BigInteger(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_correspondents"),
    )
    for table, column in (
        ("details", "source"),
        ("details", "expires_at"),
        ("correspondents", "person"),
        ("correspondents", "expires_at"),
    ):
        op.create_index(f"ix_{table}_{column}", table, [column])
