"""Moves cap usage to its own table, so that a change can count toward several caps."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _move_cap_usage()


def _move_cap_usage() -> None:
    op.create_table(
        "cap_usage",
        sa.Column("call", sa.Text(), primary_key=True),
        sa.Column("cap", sa.Text(), primary_key=True),
        sa.Column("run", sa.Text(), nullable=False, index=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("amount", sa.Text(), nullable=False),
    )
    op.create_index("ix_cap_usage_total", "cap_usage", ["cap", "at"])
    op.execute(
        "INSERT INTO cap_usage (call, cap, run, at, amount) "
        "SELECT call, cap, run, at, amount FROM changes WHERE cap != ''"
    )
    op.drop_index("ix_changes_cap", "changes")
    with op.batch_alter_table("changes") as changes:
        changes.drop_column("cap")
        changes.drop_column("amount")
