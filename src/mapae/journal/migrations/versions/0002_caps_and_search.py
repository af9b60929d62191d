"""Moves cap usage to its own table, so that a change can count toward several caps.

Also adds each run's model usage to the index of runs, for budgets, and the indexes of the inbox
and of search.
"""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _move_cap_usage()
    _add_model_usage()
    _add_inbox_indexes()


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


def _add_model_usage() -> None:
    kinds: dict[str, sa.types.TypeEngine[Any]] = {
        "model_calls": sa.Integer(),
        "input_tokens": sa.BigInteger(),
        "output_tokens": sa.BigInteger(),
        "cost": sa.Double(),
    }
    for name, kind in kinds.items():
        op.add_column("runs", sa.Column(name, kind, nullable=False, server_default="0"))
    op.add_column("runs", sa.Column("usage_hour", sa.Integer()))
    connection = op.get_bind()
    runs = sa.table("runs", *map(sa.column, ("id", "usage_hour", *kinds)))
    events = sa.table("events", *map(sa.column, ("run", "seq", "facts")))
    replies = sa.select(events.c.run, events.c.facts).order_by(events.c.run, events.c.seq)
    replies = replies.where(events.c.facts.startswith('{"type":"model_reply"', autoescape=True))
    ids = connection.scalars(sa.select(runs.c.id)).all()
    for start in range(0, len(ids), 500):
        rows: dict[str, dict[str, Any]] = {}
        batch = replies.where(events.c.run.in_(ids[start : start + 500]))
        for run, text in connection.execute(batch).all():
            # An edited event must not keep the journal from opening. `audit verify` reports it.
            with suppress(ValueError, KeyError, TypeError):
                facts, before = json.loads(text), rows.get(run, dict.fromkeys(kinds, 0))
                hour = int(datetime.fromisoformat(facts["at"]).timestamp() // 3600)
                totals = {name: before[name] + facts["usage"][name] for name in kinds}
                rows[run] = totals | {"usage_hour": hour, "this": run}
        if rows:
            connection.execute(
                runs.update().where(runs.c.id == sa.bindparam("this")), [*rows.values()]
            )
    used = sa.text("usage_hour IS NOT NULL")
    op.create_index(
        "ix_runs_usage", "runs", ["tenant", "usage_hour"], sqlite_where=used, postgresql_where=used
    )


def _add_inbox_indexes() -> None:
    op.add_column("changes", sa.Column("started", sa.Double(), nullable=False, server_default="0"))
    op.execute(
        "UPDATE changes SET started = COALESCE((SELECT started FROM runs WHERE id = run), at)"
    )
    columns = ["tenant", "started", "run", "call", "user", "roles", "status", "at", "expires"]
    is_open = sa.text("status IN ('pending', 'unknown')")
    op.create_index(
        "ix_changes_inbox", "changes", columns, sqlite_where=is_open, postgresql_where=is_open
    )
    op.create_table(
        "decisions",
        sa.Column("call", sa.Text(), primary_key=True),
        sa.Column("user", sa.Text(), primary_key=True),
        sa.Column("run", sa.Text(), nullable=False, index=True),
        sa.Column("on_behalf_of", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("is_open", sa.Boolean(), nullable=False),
    )
    op.create_index("ix_decisions_open", "decisions", ["is_open", "call"])
    op.create_index("ix_decisions_user", "decisions", ["user", "at"])
    op.create_table(
        "search_terms",
        sa.Column("run", sa.Text(), primary_key=True),
        sa.Column("call", sa.Text(), primary_key=True),
        sa.Column("term", sa.BigInteger(), primary_key=True, autoincrement=False, index=True),
        sa.Column("is_value", sa.Boolean(), nullable=False),
        sqlite_with_rowid=False,
    )
    # Filling them takes the keys, so the next runtime that opens does it.
    op.execute("INSERT INTO settings (name, value) VALUES ('backfilled_up_to', '')")
