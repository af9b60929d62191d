"""Selects runs and reads their events as rows of the audit trail.

Only facts are read, so no key is needed.
"""

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from mapae.journal.security.hash_chain import StoredEvent
from mapae.journal.tables import events, runs
from mapae.values import Frozen, JsonObject

RUN_BATCH_SIZE = 200
EVENT_BATCH_SIZE = 500
_FACTS = {"user": ("user", "on_behalf_of"), "tool": ("tool",)}
"""The facts in which each filter looks."""

RunWithEvents = tuple[Any, list[StoredEvent]]
"""A row of `runs`, and its events."""


class Query(Frozen):
    since: datetime | None = None
    until: datetime | None = None
    user: str = ""
    """The requester, anyone who acted on the run, or anyone for whom a deputy did."""
    tool: str = ""
    tenant: str | None = None
    run: str = ""

    def to_json(self) -> JsonObject:
        return self.model_dump(mode="json", exclude_defaults=True)

    def select(self) -> sa.Select[Any]:
        """Select a superset of the matching runs. `matches` then filters them exactly."""
        query = sa.select(runs)
        if self.since:
            query = query.where(runs.c.updated >= self.since.timestamp())
        if self.until:
            query = query.where(runs.c.started < self.until.timestamp())
        if self.tenant is not None:
            query = query.where(runs.c.tenant == self.tenant)
        if self.run:
            query = query.where(runs.c.id == self.run.replace("\0", "?"))
        for name, value in self._required_facts().items():
            texts = [f'"{key}":{json.dumps(value, ensure_ascii=False)}' for key in _FACTS[name]]
            has_fact = sa.or_(*(events.c.facts.contains(text, autoescape=True) for text in texts))
            query = query.where(sa.exists().where(events.c.run == runs.c.id, has_fact))
        return query

    def matches(self, rows: list[StoredEvent]) -> bool:
        return all(
            any(value in map(json.loads(row.facts).get, _FACTS[name]) for row in rows)
            for name, value in self._required_facts().items()
        )

    def _required_facts(self) -> dict[str, str]:
        return {name: value for name in _FACTS if (value := getattr(self, name))}


@contextmanager
def matching_runs(
    connection: sa.Connection, query: Query, *, newest_first: bool = False
) -> Iterator[Iterator[RunWithEvents]]:
    order = runs.c.started.desc() if newest_first else runs.c.started
    with closing(runs_with_events(connection, query.select().order_by(order))) as found:
        yield (run for run in found if query.matches(run[1]))


def runs_with_events(
    connection: sa.Connection, selection: sa.Select[Any]
) -> Generator[RunWithEvents, None, None]:
    """Yield each selected run with its events, loading a bounded batch at a time."""
    with connection.execute(selection.execution_options(yield_per=RUN_BATCH_SIZE)) as found:
        for batch in _batches(found):
            query = sa.select(events).where(events.c.run.in_([run.id for run in batch]))
            rows = map(StoredEvent._make, connection.execute(query.order_by("run", "seq")).all())
            by_run = {run: list(run_rows) for run, run_rows in groupby(rows, lambda row: row.run)}
            for run in batch:
                yield run, by_run.get(run.id, [])


def _batches(found: sa.Result[Any]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for run in found:
        batch.append(run)
        size += max(run.seq, 1)
        if size >= EVENT_BATCH_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class TrailEntry(Frozen):
    """One event, as a row of the audit trail."""

    at: datetime
    seq: int
    type: str
    actor: str
    """The person who did this. Empty for what the model and the gate did."""
    model: str
    tool: str
    call: str
    arguments: str
    outcome: str
    details: str
    on_behalf_of: str
    """The absent person, if `actor` acted as their deputy."""


class Trail(Frozen):
    """One run, with a row for each of its events."""

    run: str
    conversation: str
    user: str
    tenant: str
    agent: str
    status: str
    started: datetime
    entries: list[TrailEntry]


RUN_COLUMNS = ("run", "conversation", "user", "tenant", "agent")
_BOOLEAN_LABELS = {"approve": ("denied", "approved"), "done": ("not done", "done")}
_EMPTY: tuple[object, ...] = ("", None, [], {})


def build_trail(run: Any, rows: Sequence[StoredEvent]) -> Trail:
    tools: dict[str, str] = {}
    return Trail(
        run=run.id,
        **{name: getattr(run, name) for name in (*RUN_COLUMNS[1:], "status")},
        started=datetime.fromtimestamp(run.started, UTC),
        entries=[_entry(json.loads(row.facts), tools) for row in rows],
    )


def _entry(facts: JsonObject, tools: dict[str, str]) -> TrailEntry:
    """Turn an event's facts into a row. `tools` maps call ids to tools, which votes omit."""
    call, user = facts.pop("call", ""), facts.pop("user", "")
    if call and "tool" in facts:
        tools[call] = facts.pop("tool")
    outcomes = [
        labels[facts.pop(name)] for name, labels in _BOOLEAN_LABELS.items() if name in facts
    ]
    if facts["type"] == "comment":
        outcomes.append("sent back" if facts.pop("sent_back") else "reason given")
    outcomes += [facts.pop(name, "") for name in ("status", "stop_reason", "reason", "kind")]
    fields = {name: facts.pop(name, "") for name in ("at", "seq", "type", "model", "on_behalf_of")}
    arguments = facts.pop("audited", None)
    rest = {name: v for name, v in facts.items() if name not in RUN_COLUMNS[:2] and v not in _EMPTY}
    return TrailEntry(
        **fields,
        actor=user if "account" in facts else "",
        tool=tools.get(call, ""),
        call=call,
        arguments=json.dumps(arguments, ensure_ascii=False) if arguments else "",
        outcome=next(filter(None, outcomes), ""),
        details=json.dumps(rest, ensure_ascii=False) if rest else "",
    )
