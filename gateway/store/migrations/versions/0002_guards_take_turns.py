"""Number the guards of each digest, so that two writers cannot both be the next to claim it."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "numbered_guards",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("call_id", sa.Text(), nullable=False),
        # With no default, so that a process of the release before can admit no change.
        sa.Column("turn", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest", "turn", name="pk_numbered_guards"),
        sqlite_with_rowid=False,
    )
    op.execute(
        "INSERT INTO numbered_guards (digest, call_id, turn) SELECT digest, call_id,"
        " row_number() OVER (PARTITION BY digest ORDER BY calls.seq)"
        " FROM guards LEFT JOIN calls ON calls.id = guards.call_id"
    )
    op.drop_table("guards")
    op.rename_table("numbered_guards", "guards")
    if op.get_bind().dialect.name == "postgresql":
        op.execute("ALTER TABLE guards RENAME CONSTRAINT pk_numbered_guards TO pk_guards")
