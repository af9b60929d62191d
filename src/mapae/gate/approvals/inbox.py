"""Lists the calls that wait for a decision, and those that a person has decided."""

import logging
from collections.abc import Callable
from typing import TypedDict, Unpack, get_args

from sqlalchemy import Connection

from mapae.errors import UsageError, did_you_mean
from mapae.gate.approvals.line import is_approver_of
from mapae.gate.approvals.pending import CardReader, Pending, is_waiting
from mapae.journal.indexes import inbox as index
from mapae.journal.indexes.inbox import InboxQuery, View
from mapae.journal.journal import Journal, run_of
from mapae.journal.run_log import RunLog
from mapae.journal.user_directory import Signer
from mapae.values import JsonObject

MAX_SKIPPED = 100
"""Someone who has lost a role may have many past decisions that they can no longer see."""


class InboxOptions(TypedDict, total=False):
    """The keywords of `Runtime.approvals`."""

    view: View
    """`open` (the default) is `turn`, for the user to decide now, plus `others`. Or `decided`."""
    search: str
    """A value or words on the card, however they are spelt, or the id of a call or run."""
    tool: str
    """Only calls of this tool."""
    requester: str
    """Only this user's requests."""
    newest_first: bool
    """By default the oldest come first."""
    after: str
    """The last call of the previous page. It may have been decided since."""
    offset: int
    """How many to skip. Unlike `after`, this misses calls if earlier ones have been decided."""
    limit: int
    """The most to return. By default 200."""


async def inbox(
    journal: Journal,
    reader: CardReader,
    on_damaged: Callable[[str], None] | None = None,
    **options: Unpack[InboxOptions],
) -> list[Pending]:
    """List the calls in the reader's inbox. Without a user, list all that are open."""
    query, signer = _query(reader.signer, options), reader.signer
    found: list[Pending] = []
    skipped = 0

    def read(connection: Connection) -> list[tuple[str, RunLog | None]]:
        rows = index.page(connection, journal.digest, signer, query)
        logs = journal.read_runs(connection, {row.run for row in rows})
        return [(row.call, logs.get(row.run)) for row in rows]

    while query.limit > 0:
        rows = await journal.database.read(read)
        # A damaged run is skipped, so that the others can still be decided.
        for run in {run_of(call) for call, log in rows if not log}:
            logging.getLogger("mapae").error("The inbox leaves out run %s, which is damaged.", run)
            if on_damaged:
                on_damaged(run)
        kept = [
            await reader.describe(log, log.state.calls[call])
            for call, log in rows
            if log and _is_listed(signer, query.view, log, call)
        ]
        found += kept
        skipped += len(rows) - len(kept)
        if len(rows) < query.limit or (query.view == "decided" and skipped > MAX_SKIPPED):
            break
        query = query.changed(after=rows[-1][0], offset=0, limit=query.limit - len(kept))
    return found


async def inbox_version(journal: Journal, signer: Signer, **options: Unpack[InboxOptions]) -> str:
    query = _query(signer, options)
    rows = await journal.database.read(lambda c: index.page(c, journal.digest, signer, query))
    return journal.digest("inbox", rows, [absent.id for absent in signer.deputy_for])


async def count_turns(journal: Journal, signer: Signer) -> int:
    return await journal.database.read(lambda connection: index.count_turns(connection, signer))


def _query(signer: Signer | None, options: InboxOptions) -> InboxQuery:
    known, view = InboxOptions.__annotations__, options.get("view", "open")
    for name in options.keys() - known:
        raise TypeError(f"The inbox has no option {name!r}.{did_you_mean(name, known)}")
    if view not in get_args(View):
        raise UsageError(f"There is no view {view!r}. The views are {', '.join(get_args(View))}.")
    if view != "open" and not signer:
        raise UsageError(f"The view `{view}` needs a user.")
    fields: JsonObject = {**options}
    return InboxQuery(**fields)


def _is_listed(signer: Signer | None, view: View, log: RunLog, id: str) -> bool:
    """Check the index's answer against the run's events."""
    call, started = log.state.calls.get(id), log.state.started
    if not call or not (call.approval or call.intent):
        return False
    if view != "decided" and not is_waiting(log.state, call):
        return False
    if not signer or (signer.user.id, signer.user.tenant) == (started.user, started.tenant):
        return True
    return is_approver_of(signer, started, call)
