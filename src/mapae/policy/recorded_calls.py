"""Reads past calls from the journal, each with what the gate knew and what it decided."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from mapae.audit.database import begin_snapshot
from mapae.audit.query import Query, runs_with_events
from mapae.errors import Tampered
from mapae.gate.dry_run import UnknownLookup, Verdict
from mapae.journal import events as ev
from mapae.journal.event_values import LineStep
from mapae.journal.indexes.projections import MAY_HAVE_RUN
from mapae.journal.journal import ADMINISTRATION, Journal
from mapae.journal.security import hash_chain
from mapae.journal.security.keys import Cipher, conversation_key
from mapae.journal.tables import runs
from mapae.values import Json, JsonObject

_TYPE = re.compile(r'\{"type":"(\w+)"')
_WITH_CONTENT = {"run_started", "agent_started", "tool_call", "notice", "approval_needed"}
_FACTS_ONLY = {"intent", "tool_result"}
"""Decoding only these events, and not the results' content, makes a replay several times faster."""
_POLICY_STAGES = ("listed", "complete", "valid", "allowed", "cap", "approval")


@dataclass(frozen=True, slots=True)
class PastRun:
    user: str
    is_local_account: bool
    """Whether the requester was the OS account, which need not be a configured user."""
    conversation: str
    only_tools: list[str] | None
    pii_values: dict[str, str] | None
    """None if the content is erased."""


@dataclass(slots=True)
class PastDecision:
    """One pass through the gate. A call that waited for people has a second when they signed."""

    call: "PastCall"
    at: datetime
    verdict: Verdict | None
    """None if something other than the policy stopped the call."""
    lookups: list[ev.Notice]
    line: list[LineStep] = field(default_factory=list)
    rule: str = ""

    def look_up(self, tool: str, arguments: JsonObject) -> Json:
        for notice in reversed(self.lookups):
            if notice.details["tool"] == tool and (notice.data or {}).get("given") == arguments:
                return notice.data["found"]
        raise UnknownLookup


@dataclass(slots=True)
class PastCall:
    run: PastRun
    proposed: ev.ToolCalled
    agent: str
    is_doubtful: bool
    """Whether the conversation would have made the requester confirm any change."""
    decisions: list[PastDecision] = field(default_factory=list)
    was_allowed: bool = False
    may_have_run: bool = False


@dataclass
class PastCalls:
    calls: list[PastCall] = field(default_factory=list)
    damaged_runs: list[str] = field(default_factory=list)


def read_calls(connection: sa.Connection, journal: Journal, query: Query) -> PastCalls:
    begin_snapshot(connection)
    found = PastCalls()
    conversations: dict[str, tuple[Cipher | None, dict[str, str] | None]] = {}
    selection = query.select().where(runs.c.conversation != ADMINISTRATION)
    for run, rows in runs_with_events(connection, selection):
        if not any(row.facts.startswith('{"type":"tool_call"') for row in rows):
            continue
        try:
            if run.conversation not in conversations:
                key = journal.keys.get(connection, conversation_key(run.conversation))
                values = journal.pii_values(connection, run.conversation, key) if key else None
                conversations[run.conversation] = Cipher(key) if key else None, values
            cipher, values = conversations[run.conversation]
            found.calls += _calls_of(_decode(rows, cipher), values)
        except (Tampered, KeyError, ValueError):
            found.damaged_runs.append(run.id)
    return found


def _decode(rows: Sequence[hash_chain.StoredEvent], cipher: Cipher | None) -> Iterator[ev.Event]:
    previous = hash_chain.START
    for row in rows:
        kind = match[1] if (match := _TYPE.match(row.facts)) else ""
        if hash_chain.link(previous, row.facts, row.content_hash) != row.hash:
            raise Tampered(f"Event {row.seq} of run {row.run} was changed after it was written.")
        if kind in _WITH_CONTENT or kind in _FACTS_ONLY:
            yield hash_chain.restore(row, previous, cipher if kind in _WITH_CONTENT else None)
        previous = row.hash


def _calls_of(events: Iterator[ev.Event], values: dict[str, str] | None) -> list[PastCall]:
    started = next(events)
    if not isinstance(started, ev.RunStarted):
        raise Tampered(f"The first event of run {started.run} was removed.")
    is_local = started.user == started.account
    run = PastRun(started.user, is_local, started.conversation, started.tools, values)
    agents: dict[ev.Path, str] = {(): started.agent}
    is_untrusted = bool(started.untrusted) or not all(note.trusted for note in started.notes)
    calls: dict[str, PastCall] = {}
    lookups: dict[str, list[ev.Notice]] = {}
    for event in events:
        if isinstance(event, ev.AgentStarted):
            agents[event.path] = event.agent
        elif isinstance(event, ev.ToolCalled):
            agent = agents.get(event.path, started.agent)
            calls[event.call] = PastCall(run, event, agent, is_untrusted)
        elif isinstance(event, ev.Notice) and event.kind == "lookup":
            lookups.setdefault(event.call, []).append(event)
        elif isinstance(event, ev.ToolEvent):
            _apply(calls[event.call], event, list(lookups.get(event.call, ())))
            is_untrusted |= isinstance(event, ev.ToolResult) and not event.trusted
    return [call for call in calls.values() if call.proposed.source != ev.INTERNAL_SOURCE]


def _apply(call: PastCall, event: ev.ToolEvent, lookups: list[ev.Notice]) -> None:
    """Note the decision that an approval request, an intent or a result stands for, if any."""
    first = call.decisions[0] if call.decisions else None
    decision = PastDecision(call, event.at, None, lookups)
    if isinstance(event, ev.ApprovalNeeded):
        if not first:
            card, needs_approvers = event.card, bool(event.roles)
            call.is_doubtful |= card.why != "risk" or bool(card.earlier or card.doubt)
            call.is_doubtful |= any(value.guess for value in card.values)
            decision.verdict = "approval" if needs_approvers else "confirm"
            decision.line = event.steps if needs_approvers else []
            call.decisions.append(decision)
    elif isinstance(event, ev.Intent):
        if not call.was_allowed:
            decision.verdict, decision.line = (first.verdict, first.line) if first else ("runs", [])
            call.decisions.append(decision)
        call.was_allowed = call.may_have_run = True
    elif isinstance(event, ev.ToolResult):
        if call.was_allowed:
            call.may_have_run = event.status in MAY_HAVE_RUN
        elif event.stage == "read":
            call.was_allowed, call.may_have_run = True, event.status in MAY_HAVE_RUN
            if not first:
                decision.at, decision.verdict = call.proposed.at, "runs"
                call.decisions.append(decision)
        elif _is_policy_rejection(call, event):
            decision.verdict = "invalid" if event.status == "invalid" else "denied"
            decision.rule = event.rule
            call.decisions.append(decision)
        elif not first:
            call.decisions.append(decision)


def _is_policy_rejection(call: PastCall, result: ev.ToolResult) -> bool:
    """Leave out unreadable calls, people's denials, and requests that expired."""
    if call.proposed.problem or result.status not in ("denied", "invalid"):
        return False
    return result.stage in (("allowed", "cap") if call.decisions else _POLICY_STAGES)
