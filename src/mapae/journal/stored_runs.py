"""Reads the rows of many runs at once, since a query for each makes a list slow on PostgreSQL."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import sqlalchemy as sa

from mapae.journal.pii_values import count_of
from mapae.journal.security.hash_chain import StoredEvent
from mapae.journal.security.keys import conversation_key
from mapae.journal.tables import events, keys, runs

BATCH_SIZE = 100

_IDS = sa.bindparam("ids", type_=sa.Text, expanding=True)
_HEADS = (
    sa.select(runs, keys.c.master, keys.c.wrapped, count_of(runs.c.conversation).label("pii_count"))
    .outerjoin(keys, keys.c.name == sa.literal(conversation_key("")).concat(runs.c.conversation))
    .where(runs.c.id.in_(_IDS))
)
_EVENTS = sa.select(events).where(events.c.run.in_(_IDS)).order_by(events.c.run, events.c.seq)


def stored_runs(
    connection: sa.Connection, ids: Iterable[str]
) -> Iterator[tuple[Any, list[StoredEvent]]]:
    """Yield each run's row, with its wrapped key and count of masked values, and its events."""
    left = iter(ids)
    while batch := list(islice(left, BATCH_SIZE)):
        heads = connection.execute(_HEADS, {"ids": batch}).all()
        found = events_of(connection, batch)
        for run in heads:  # events that were added since may use values that the count lacks
            yield run, found[run.id][: run.seq]


def events_of(connection: sa.Connection, ids: list[str]) -> dict[str, list[StoredEvent]]:
    found = defaultdict(list)
    for row in connection.execute(_EVENTS, {"ids": ids}).all():
        found[row[0]].append(StoredEvent._make(row))
    return found
