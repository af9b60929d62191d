"""Adds the runs from before a migration to the `decisions` and `search_terms` indexes.

The migration cannot do this itself, because it has no keys.
"""

import logging

import sqlalchemy as sa

from mapae.errors import Tampered
from mapae.journal.indexes import decisions, search
from mapae.journal.journal import Journal
from mapae.journal.tables import runs, settings

BATCH_SIZE = 100

_IS_PROGRESS = settings.c.name == "backfilled_up_to"
_PROGRESS = sa.select(settings.c.value).where(_IS_PROGRESS)


def is_due(connection: sa.Connection) -> bool:
    return connection.scalar(_PROGRESS) is not None


async def backfill(journal: Journal) -> None:
    """Index the remaining runs. Progress is stored, and several processes may share the work."""

    def index_batch(connection: sa.Connection) -> None:
        if (last := connection.scalar(_PROGRESS)) is None:
            return
        batch = sa.select(runs.c.id).where(runs.c.id > last).order_by(runs.c.id).limit(BATCH_SIZE)
        ids = connection.scalars(batch.with_for_update()).all()
        for run in ids:
            _index_run(journal, connection, run)
        progress = settings.update().values(value=ids[-1]) if ids else settings.delete()
        connection.execute(progress.where(_IS_PROGRESS))

    while await journal.database.read(is_due):
        await journal.database.write(index_batch, serial=True)


def _index_run(journal: Journal, connection: sa.Connection, run: str) -> None:
    try:
        log = journal.read_run(connection, run)
    except Tampered as error:
        logging.getLogger("mapae").error("Search will not find run %s: %s", run, error)
        return
    for event in log.state.events:
        decisions.index(connection, event)
        if log.erased:
            search.add(connection, search.rows_for_erased(journal.digest, event))
        else:
            search.add(connection, search.rows_for(journal.digest, event, log.pii_values))
