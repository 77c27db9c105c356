"""Keep large texts apart from their calls, and note clock steps and who registers a client."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "large_texts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("call_id", sa.Text(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_large_texts"),
    )
    op.create_index("ix_large_texts_call_id", "large_texts", ["call_id"])
    op.add_column("state", sa.Column("clock_step", sa.Text()))
    op.add_column("oauth_clients", sa.Column("registered_from", sa.Text()))
