"""Choose runs, and read them one after another as they are stored. No key is needed."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from mapae.journal.chain import Stored
from mapae.journal.tables import events, runs
from mapae.values import Frozen, JsonObject

RUNS_AT_ONCE = 200
EVENTS_AT_ONCE = 500

WholeRun = tuple[Any, list[Stored]]
"""A row of `runs`, and its events."""


class Query(Frozen):
    since: datetime | None = None
    until: datetime | None = None
    user: str = ""
    """The requester, or anyone who acted on the run."""
    tool: str = ""
    tenant: str | None = None
    run: str = ""

    def to_json(self) -> JsonObject:
        return self.model_dump(mode="json", exclude_defaults=True)

    def select(self) -> sa.Select[Any]:
        """The runs that may match. `matches` has the last word."""
        query = sa.select(runs)
        if self.since:
            query = query.where(runs.c.updated >= self.since.timestamp())
        if self.until:
            query = query.where(runs.c.started < self.until.timestamp())
        if self.tenant is not None:
            query = query.where(runs.c.tenant == self.tenant)
        if self.run:
            query = query.where(runs.c.id == self.run.replace("\0", "?"))
        for name, value in self._facts().items():
            text = f'"{name}":{json.dumps(value, ensure_ascii=False)}'
            has = events.c.facts.contains(text, autoescape=True)
            query = query.where(sa.exists().where(events.c.run == runs.c.id, has))
        return query

    def matches(self, rows: list[Stored]) -> bool:
        return all(
            any(json.loads(row.facts).get(name) == value for row in rows)
            for name, value in self._facts().items()
        )

    def _facts(self) -> dict[str, str]:
        return {name: value for name in ("user", "tool") if (value := getattr(self, name))}


@contextmanager
def matching(
    connection: sa.Connection, query: Query, *, newest_first: bool = False
) -> Iterator[Iterator[WholeRun]]:
    order = runs.c.started.desc() if newest_first else runs.c.started
    with closing(whole_runs(connection, query.select().order_by(order))) as found:
        yield (run for run in found if query.matches(run[1]))


def whole_runs(
    connection: sa.Connection, chosen: sa.Select[Any]
) -> Generator[WholeRun, None, None]:
    """In `chosen`'s order. It holds the events of a few small runs, or of one large one."""
    with connection.execute(chosen.execution_options(yield_per=RUNS_AT_ONCE)) as found:
        for batch in _batches(found):
            query = sa.select(events).where(events.c.run.in_([run.id for run in batch]))
            rows = map(Stored._make, connection.execute(query.order_by("run", "seq")).all())
            by_run = {run: list(its) for run, its in groupby(rows, lambda row: row.run)}
            for run in batch:
                yield run, by_run.get(run.id, [])


def _batches(found: sa.Result[Any]) -> Iterator[list[Any]]:
    batch, size = [], 0
    for run in found:
        batch.append(run)
        size += max(run.seq, 1)
        if size >= EVENTS_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
