"""Keys for one thread: what ends them, and which calls were made with one."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("agents", sa.Column("key_series", sa.Text()))
    op.add_column("calls", sa.Column("thread", sa.Text()))
    only = sa.text("thread IS NOT NULL")
    op.create_index(
        "ix_calls_thread", "calls", ["thread"], sqlite_where=only, postgresql_where=only
    )
