"""Selects runs and reads their events as rows of the audit trail.

Only facts are read, so no key is needed.
"""

import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from mapae.gate.states import call_state, change_calls
from mapae.journal.indexes import search
from mapae.journal.security.hash_chain import StoredEvent, restore
from mapae.journal.state import RunState
from mapae.journal.stored_runs import events_of
from mapae.journal.tables import events, runs
from mapae.values import Frozen, JsonObject

RUN_BATCH_SIZE = 200
EVENT_BATCH_SIZE = 500
RunWithEvents = tuple[Any, list[StoredEvent]]
"""A row of `runs`, and its events."""


class Query(Frozen):
    since: datetime | None = None
    until: datetime | None = None
    user: str = ""
    """The requester, anyone who acted on the run, anyone for whom a deputy did, or anyone
    affected by an administrator's action."""
    tool: str = ""
    value: str = ""
    """The exact value of any argument of a change, or its result's reference."""
    tenant: str | None = None
    run: str = ""

    def to_json(self) -> JsonObject:
        """Return the filters for the record. The value is withheld, as it may be personal data."""
        withheld = {"value": "[withheld]"} if self.value else {}
        return self.model_dump(mode="json", exclude_defaults=True) | withheld

    def select(self, connection: sa.Connection, digest: search.Digest) -> sa.Select[Any]:
        """Select a superset of the matching runs. `matches` then filters them exactly.

        It looks for names in the facts, so that an export is complete whatever the index says.
        """
        query = sa.select(runs)
        if self.since:
            query = query.where(runs.c.updated >= self.since.timestamp())
        if self.until:
            query = query.where(runs.c.started < self.until.timestamp())
        if self.tenant is not None:
            query = query.where(runs.c.tenant == self.tenant)
        if self.run:
            query = query.where(runs.c.id == self.run.replace("\0", "?"))
        if self.value:
            query = query.where(
                search.matching(connection, digest, self.value, runs.c.id, exact=True)
            )
        for name in filter(None, (self.user, self.tool)):
            has_fact = events.c.facts.contains(
                json.dumps(name, ensure_ascii=False), autoescape=True
            )
            query = query.where(sa.exists().where(events.c.run == runs.c.id, has_fact))
        return query

    def select_by_index(
        self, connection: sa.Connection, digest: search.Digest, *, changes_only: bool = False
    ) -> sa.Select[Any]:
        """Like `select`, but fast. The index has only the tools of changes."""
        rest = self.changed(user="", tool="" if changes_only else self.tool)
        query = rest.select(connection, digest)
        if self.user:
            query = query.where(search.has_name(connection, digest, "person", self.user))
        if changes_only:
            query = query.where(search.has_name(connection, digest, "tool", self.tool))
        return query

    def matches(self, rows: list[StoredEvent]) -> bool:
        if not (self.user or self.tool):
            return True
        try:
            facts = [json.loads(row.facts) for row in rows]
            people = {one.get(name) for one in facts for name in ("user", "on_behalf_of")}
            people.update(*map(search.people_affected, facts))
            tools = {one.get("tool") for one in facts}
        except (ValueError, AttributeError, TypeError):
            return True  # a damaged run is listed, and marked
        return self.user in {"", *people} and self.tool in {"", *tools}


@contextmanager
def matching_runs(
    connection: sa.Connection, query: Query, selection: sa.Select[Any]
) -> Iterator[Iterator[RunWithEvents]]:
    with closing(runs_with_events(connection, selection)) as found:
        yield (run for run in found if query.matches(run[1]))


def runs_with_events(
    connection: sa.Connection, selection: sa.Select[Any]
) -> Generator[RunWithEvents, None, None]:
    """Yield each selected run with its events, loading a bounded batch at a time."""
    with connection.execute(selection.execution_options(yield_per=RUN_BATCH_SIZE)) as found:
        for batch in _batches(found):
            by_run = events_of(connection, [run.id for run in batch])
            for run in batch:
                yield run, by_run[run.id]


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
    subject: str = ""
    """The people affected, such as the holder of a token, or the requester of a revealed run."""


class Trail(Frozen):
    """One run, with a row for each of its events."""

    run: str
    conversation: str
    user: str
    tenant: str
    agent: str
    status: str
    """The run's status, or `damaged`. A damaged run has one entry, which says so."""
    started: datetime
    entries: list[TrailEntry]
    changes: list[str] = []
    """The state of each change, such as `ok` or `declined`."""


RUN_COLUMNS = ("run", "conversation", "user", "tenant", "agent")
_BOOLEAN_LABELS = {"approve": ("denied", "approved"), "done": ("not done", "done")}
_EMPTY: tuple[object, ...] = ("", None, [], {})


def build_trail(run: Any, rows: Sequence[StoredEvent], *, is_damaged: bool) -> Trail:
    tools: dict[str, str] = {}
    started = datetime.fromtimestamp(run.started, UTC)
    facts: list[JsonObject] = [{"at": started, "seq": 0, "type": "damaged", "status": "damaged"}]
    if not is_damaged:
        facts = [json.loads(row.facts) for row in rows]
    return Trail(
        run=run.id,
        **{name: getattr(run, name) for name in RUN_COLUMNS[1:]},
        status="damaged" if is_damaged else run.status,
        started=started,
        entries=[_entry(one, tools, run.user) for one in facts],
    )


def change_states(rows: Sequence[StoredEvent]) -> list[str]:
    state = RunState()
    for row in rows:
        state.apply(restore(row, b"", None))
    return [call_state(state, call) for call in change_calls(state)]


def _entry(facts: JsonObject, tools: dict[str, str], requester: str) -> TrailEntry:
    """Turn an event's facts into a row. `tools` maps call ids to tools, which votes omit."""
    call, user = facts.pop("call", ""), facts.pop("user", "")
    subjects = search.people_affected(facts) if facts.get("account") else []
    if facts.get("kind") in ("revealed", "reveal_refused"):
        subjects = [requester]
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
        subject=", ".join(subjects),
        arguments=json.dumps(arguments, ensure_ascii=False) if arguments else "",
        outcome=next(filter(None, outcomes), ""),
        details=json.dumps(rest, ensure_ascii=False) if rest else "",
    )
