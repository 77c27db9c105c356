"""Find calls by a keyed digest of an address. A background job notes those of the older calls."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "call_subjects",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("call_id", sa.Text(), nullable=False),
        sa.Column("message", sa.Text()),
        sa.PrimaryKeyConstraint("digest", "call_id", name="pk_call_subjects"),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_call_subjects_call_id", "call_subjects", ["call_id"])
    op.add_column("calls", sa.Column("is_searchable", sa.Boolean()))
    only = sa.text("is_searchable IS NULL")
    op.create_index("ix_calls_to_note", "calls", ["seq"], sqlite_where=only, postgresql_where=only)
