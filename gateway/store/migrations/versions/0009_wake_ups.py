"""Keep where agents are woken, and which messages were announced to them."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "wake_addresses",
        sa.Column("agent_id", sa.Text(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("set_at", sa.Double(), nullable=False),
        sa.Column("set_by", sa.Text()),
        sa.Column("is_suspended", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("agent_id", name="pk_wake_addresses"),
        sa.ForeignKeyConstraint(["agent_id"], ["agents.id"], name="fk_wake_addresses_agent_id"),
    )
    op.create_table(
        "wake_ups",
        sa.Column("agent_id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("connector", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("thread", sa.Text()),
        sa.Column("arrived_at", sa.Double(), nullable=False),
        sa.Column("closed_at", sa.Double()),
        sa.Column("webhook_id", sa.Text()),
        sa.Column("due_at", sa.Double()),
        sa.Column("is_sending", sa.Boolean(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("problem", sa.Text()),
        sa.Column("key_expires_at", sa.Double()),
        sa.PrimaryKeyConstraint("agent_id", "digest", name="pk_wake_ups"),
    )
    op.create_index("ix_wake_ups_agent_id_closed_at", "wake_ups", ["agent_id", "closed_at"])
    op.create_index("ix_wake_ups_message", "wake_ups", ["message"])
    op.create_index("ix_wake_ups_thread", "wake_ups", ["thread"])
    op.create_table(
        "wake_outages",
        sa.Column("agent_id", sa.Text(), nullable=False),
        sa.Column("connector", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("agent_id", "connector", name="pk_wake_outages"),
    )
