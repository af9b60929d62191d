"""The database schema. `runs` and the `RUN_INDEXES` are indexes of `events`."""

import sqlalchemy as sa

REVISION = "0002"

metadata = sa.MetaData()

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("master", sa.Text, nullable=False),
    sa.Column("wrapped", sa.LargeBinary, nullable=False),
)

conversations = sa.Table(
    "conversations",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("user", sa.Text, nullable=False, index=True),
    sa.Column("tenant", sa.Text, nullable=False),
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("conversation", sa.Text, nullable=False, index=True),
    sa.Column("user", sa.Text, nullable=False),
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("agent", sa.Text, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("started", sa.Double, nullable=False, index=True),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("wake_at", sa.Double, index=True),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("seq", sa.Integer, nullable=False),
    sa.Column("hash", sa.LargeBinary, nullable=False),
    sa.Column("unsealed", sa.Boolean, nullable=False, index=True),
    # The run's model usage so far, and the hour since 1970 of its last model reply.
    sa.Column("model_calls", sa.Integer, nullable=False, server_default="0"),
    sa.Column("input_tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("output_tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("cost", sa.Double, nullable=False, server_default="0"),
    sa.Column("usage_hour", sa.Integer),
    sa.Index(
        "ix_runs_usage",
        "tenant",
        "usage_hour",
        sqlite_where=sa.text("usage_hour IS NOT NULL"),
    ),
    sa.Index("ix_runs_user", "user", "started"),
    sa.Index("ix_runs_status", "status", "reason"),
    sa.Index("ix_runs_agent", "agent", "started"),
    sa.Index("ix_runs_newest", "status", "started"),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("facts", sa.Text, nullable=False),
    sa.Column("content_hash", sa.LargeBinary, nullable=False),
    sa.Column("hash", sa.LargeBinary, nullable=False),
    sa.Column("content", sa.LargeBinary),
)

hidden = sa.Table(
    "hidden",
    metadata,
    sa.Column("conversation", sa.Text, primary_key=True),
    sa.Column("placeholder", sa.Text, primary_key=True),
    sa.Column("run", sa.Text, nullable=False),
    sa.Column("seq", sa.Integer, nullable=False),
    sa.Column("value", sa.LargeBinary, nullable=False),
    sa.Index("ix_hidden_run", "run", "seq"),
)

changes = sa.Table(
    "changes",
    metadata,
    sa.Column("call", sa.Text, primary_key=True),
    sa.Column("run", sa.Text, nullable=False, index=True),
    sa.Column("tool", sa.Text, nullable=False),
    sa.Column("user", sa.Text, nullable=False),
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("same", sa.Text, nullable=False, index=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("expires", sa.Double),
    sa.Column("settled", sa.Double),
    sa.Column("needs", sa.Integer, nullable=False),
    sa.Column("roles", sa.Text, nullable=False),
    sa.Column("started", sa.Double, nullable=False, server_default="0"),  # its run's start
    sa.Index("ix_changes_status", "status", "at"),
)

IS_OPEN = sa.text("status IN ('pending', 'unknown')")
"""A query must repeat this condition literally to use the index below."""
_FOR_INBOX = ("tenant", "started", "run", "call", "user", "roles", "status", "at", "expires")
sa.Index(
    "ix_changes_inbox",
    *(changes.c[name] for name in _FOR_INBOX),
    sqlite_where=IS_OPEN,
)

cap_usage = sa.Table(
    "cap_usage",
    metadata,
    sa.Column("call", sa.Text, primary_key=True),
    sa.Column("cap", sa.Text, primary_key=True),
    sa.Column("run", sa.Text, nullable=False, index=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("amount", sa.Text, nullable=False),
    sa.Index("ix_cap_usage_total", "cap", "at"),
)

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("call", sa.Text, primary_key=True),
    sa.Column("user", sa.Text, primary_key=True),
    sa.Column("run", sa.Text, nullable=False, index=True),
    sa.Column("on_behalf_of", sa.Text, nullable=False),
    sa.Column("verdict", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("is_open", sa.Boolean, nullable=False),
    sa.Index("ix_decisions_open", "is_open", "call"),
    sa.Index("ix_decisions_user", "user", "at"),
)

search_terms = sa.Table(
    "search_terms",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("call", sa.Text, primary_key=True),
    sa.Column("term", sa.BigInteger, primary_key=True, autoincrement=False, index=True),
    sa.Column("is_value", sa.Boolean, nullable=False),
    sqlite_with_rowid=False,
)

RUN_INDEXES = (changes, cap_usage, decisions, search_terms)
"""The tables besides `runs` that are computed from a run's events."""

records = sa.Table(
    "records",
    metadata,
    sa.Column("space", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("value", sa.LargeBinary, nullable=False),
)

settings = sa.Table(
    "settings",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)


ADMINISTRATION = "administration"
"""The conversation and agent name of the runs that record administrators' actions."""
CONFIG_AGENT = "config"
"""The agent name of the runs in that conversation that record a config taking effect."""
IS_CONFIG_RECORD = (runs.c.agent == CONFIG_AGENT) & (runs.c.conversation == ADMINISTRATION)


def copy_conditions_for_postgresql() -> None:
    """Give each partial index its condition there too. Naming the dialect imports it, slowly."""
    for index in (index for table in metadata.tables.values() for index in table.indexes):
        index.dialect_options["postgresql"]["where"] = index.dialect_options["sqlite"]["where"]


def has_runs(connection: sa.Connection) -> bool:
    """Return whether the journal has been used. Any command may have recorded the config."""
    return connection.scalar(sa.select(runs.c.id).where(~IS_CONFIG_RECORD).limit(1)) is not None
