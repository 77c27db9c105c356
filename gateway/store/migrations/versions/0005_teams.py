"""Add teams, and mark the mandates that have yet to be tied to their connectors."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "teams",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("handle", sa.Text()),
        sa.Column("sealed_chat", sa.LargeBinary()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_teams"),
        sa.UniqueConstraint("handle", name="uq_teams_handle"),
    )
    op.create_table(
        "team_members",
        sa.Column("team_id", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("team_id", "user_id", name="pk_team_members"),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="fk_team_members_team_id"),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name="fk_team_members_user_id"),
    )
    op.create_table(
        "team_holdings",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("team_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "id", name="pk_team_holdings"),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name="fk_team_holdings_team_id"),
    )
    op.add_column("state", sa.Column("all_paused", sa.Boolean()))
    op.add_column("agents", sa.Column("paused_with", sa.Text()))
    op.add_column("mandates", sa.Column("team_id", sa.Text()))
    op.add_column(
        "mandate_terms", sa.Column("untied", sa.Boolean(), nullable=False, server_default=sa.true())
    )
