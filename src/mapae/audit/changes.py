"""Lists changes for auditors: when, who asked, the values, who signed, and the outcome."""

from collections.abc import Generator
from contextlib import closing
from datetime import UTC, datetime, tzinfo
from typing import Any

import sqlalchemy as sa

from mapae.audit.damage import DamageCheck
from mapae.audit.query import Query
from mapae.errors import UsageError
from mapae.gate.display import display_value
from mapae.gate.states import call_state, change_calls
from mapae.journal import pauses
from mapae.journal.event_values import Signature
from mapae.journal.indexes import search
from mapae.journal.journal import Journal, call_id
from mapae.journal.run_log import RunLog
from mapae.journal.state import Call
from mapae.journal.tables import runs, search_terms
from mapae.knowledge.memory.forgotten_display import forgotten_words_for, hide_forgotten
from mapae.privacy.vault import Policy, Vault
from mapae.values import Frozen, Json


class ChangeRecord(Frozen):
    """One proposed change, or a damaged run whose changes cannot be trusted."""

    call: str
    run: str
    at: datetime
    """When it was asked for."""
    user: str
    tenant: str
    status: str
    """The result's status, or `pending`, `running` or `damaged`."""
    state: str
    """Says more than `status`, such as `withdrawn` or `expired` for `denied`."""
    tool: str = ""
    arguments: Json = None
    """With personal data partly hidden. After erasure, only those that are readable facts."""
    approvers: list[str] = []
    signatures: list[Signature] = []
    """The approvers, with the people for whom deputies signed."""
    denied_by: Signature | None = None
    reference: str = ""
    ended: datetime | None = None
    erased: bool = False


class ChangeReader:
    def __init__(self, connection: sa.Connection, journal: Journal, zone: tzinfo | None) -> None:
        self._connection = connection
        self._journal = journal
        self._zone = zone
        self._pauses = pauses.spans(connection)

    def find(
        self, query: Query, after: str, batch_size: int
    ) -> Generator[tuple[ChangeRecord, RunLog | None]]:
        """Yield the matching changes that come after that call, newest run first.

        Each comes with its run, unless that is damaged. `with_arguments` completes it.
        """
        connection, digest = self._connection, self._journal.digest
        selection = query.select_by_index(connection, digest, changes_only=True)
        last_run = after.rpartition("-")[0]
        if after:
            find_start = sa.select(runs.c.started).filter_by(id=last_run.replace("\0", "?"))
            if (started := connection.scalar(find_start)) is None:
                raise UsageError(f"There is no call {after} to continue after.")
            selection = selection.where(
                runs.c.started <= started, (runs.c.started < started) | (runs.c.id <= last_run)
            )
        terms, with_value = search_terms.alias(), None
        if query.value:
            has = search.matching(
                connection, digest, query.value, terms.c.run, terms.c.call, exact=True
            )
            with_value = sa.select(terms.c.call).where(terms.c.run == sa.bindparam("this"), has)

        selection = selection.order_by(runs.c.started.desc(), runs.c.id.desc())
        with closing(self._read(selection, batch_size)) as found:
            for run, log in found:
                if not log:
                    yield from [] if run.id == last_run else [(self._damaged(run), None)]
                    continue
                calls = change_calls(log.state)[::-1]
                if run.id == last_run:
                    ids = [call.id for call in calls]
                    calls = calls[ids.index(after) + 1 :] if after in ids else []
                if with_value is not None:
                    wanted = set(connection.scalars(with_value, {"this": run.id}))
                    calls = [call for call in calls if call.id in wanted]
                for call in calls:
                    if _matches(query, run.user, call):
                        yield self._describe(log, call), log

    def _read(
        self, selection: sa.Select[Any], batch_size: int
    ) -> Generator[tuple[Any, RunLog | None]]:
        """Yield each selected run's row, with its log unless it is damaged."""
        check = DamageCheck(self._connection, self._journal.keys)
        with self._connection.execute(selection.execution_options(yield_per=batch_size)) as found:
            for batch in found.partitions():
                logs = self._journal.read_runs(self._connection, [run.id for run in batch])
                for run in batch:
                    log = logs.get(run.id)
                    yield run, None if log and check.differs(run, vars(log.state.started)) else log

    def _damaged(self, run: Any) -> ChangeRecord:
        return ChangeRecord(
            call=call_id(run.id, 0),
            run=run.id,
            at=datetime.fromtimestamp(run.started, UTC).astimezone(self._zone),
            user=run.user,
            tenant=run.tenant,
            status="damaged",
            state="damaged",
        )

    def _describe(self, log: RunLog, call: Call) -> ChangeRecord:
        asked, intent, result = call.approval, call.intent, call.result
        votes = {vote.user: vote for vote in call.votes if vote.approve}
        counted = [votes[name] for name in votes if not intent or name in intent.approvers]
        expires = pauses.extended(asked.expires, asked.at, self._pauses) if asked else None
        state = call_state(log.state, call, None if intent else expires)
        return ChangeRecord(
            call=call.id,
            run=log.id,
            at=call.proposed.at.astimezone(self._zone),
            user=log.state.started.user,
            tenant=log.state.started.tenant,
            status=result.status if result else "running" if state == "running" else "pending",
            state=state,
            tool=call.proposed.tool,
            approvers=[vote.user for vote in counted],
            signatures=[Signature(**vars(vote)) for vote in counted],
            denied_by=Signature(**vars(call.denial)) if call.denial else None,
            reference=result.reference if result else "",
            ended=result.at.astimezone(self._zone) if result else None,
            erased=log.erased,
        )


async def with_arguments(
    journal: Journal, policy: Policy, change: ChangeRecord, log: RunLog
) -> ChangeRecord:
    """Add the arguments as people may see them, without anything that the user had forgotten."""
    call = log.state.calls[change.call]
    if log.erased:
        facts = (call.intent or call.proposed).audited
        arguments: Json = {name: fact for name, fact in facts.items() if not _is_digest(fact)}
    else:
        event = (
            call.intent if call.intent and call.intent.arguments else call.approval or call.proposed
        )
        arguments = hide_forgotten(event, await forgotten_words_for(journal, policy, log)).arguments
    return change.changed(arguments=display_value(Vault(policy, log.pii_values), arguments))


def _is_digest(fact: Json) -> bool:
    return isinstance(fact, dict) and list(fact) == ["digest"]


def _matches(query: Query, requester: str, call: Call) -> bool:
    acts = [*call.votes, *call.comments, *call.resolutions]
    people = {requester, *(vars(act)[name] for act in acts for name in ("user", "on_behalf_of"))}
    at = call.proposed.at.timestamp()
    return (
        query.tool in ("", call.proposed.tool)
        and (not query.user or query.user in people)
        and (not query.since or at >= query.since.timestamp())
        and (not query.until or at < query.until.timestamp())
    )
