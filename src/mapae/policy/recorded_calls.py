"""Reads past calls from the journal, each with what the gate knew and what it decided.

Events are read as plain fields, and results are not decrypted. Loading whole runs would make a
replay several times slower.
"""

import re
from collections import defaultdict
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
    lookups: list[JsonObject]
    """The prechecks so far, each with `tool`, `given` and `found`."""
    line: list[LineStep] = field(default_factory=list)
    rule: str = ""

    def look_up(self, tool: str, arguments: JsonObject) -> Json:
        for lookup in reversed(self.lookups):
            if lookup["tool"] == tool:
                if lookup.get("given") == arguments:
                    return lookup["found"]
                if "given" not in lookup:  # it was down, so an older answer would be wrong
                    break
        raise UnknownLookup


@dataclass(slots=True)
class PastCall:
    run: PastRun
    id: str
    at: datetime
    tool: str
    source: str
    arguments: JsonObject
    audited: JsonObject
    is_unreadable: bool
    agent: str
    is_doubtful: bool
    """Whether the conversation would have made the requester confirm any change."""
    is_batch_row: bool = False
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
    selection = query.select(connection, journal.digest).where(
        runs.c.conversation != ADMINISTRATION
    )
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


def _decode(rows: Sequence[hash_chain.StoredEvent], cipher: Cipher | None) -> Iterator[JsonObject]:
    previous = hash_chain.START
    for row in rows:
        kind = match[1] if (match := _TYPE.match(row.facts)) else ""
        if cipher and kind in _WITH_CONTENT:  # decrypting also authenticates the facts
            yield hash_chain.read_fields(row, previous, cipher)
        elif kind in _WITH_CONTENT or kind in _FACTS_ONLY:
            if hash_chain.link(previous, row.facts, row.content_hash) != row.hash:
                raise Tampered(f"Event {row.seq} of run {row.run} was changed.")
            yield hash_chain.read_fields(row, previous, None)
        previous = row.hash


def _calls_of(events: Iterator[JsonObject], values: dict[str, str] | None) -> list[PastCall]:
    started = next(events, {})
    is_local = started["user"] == started["account"]
    run = PastRun(started["user"], is_local, started["conversation"], started.get("tools"), values)
    agents: dict[ev.Path, str] = {}
    is_untrusted = "untrusted" in started
    is_untrusted |= not all(note.get("trusted") for note in started.get("notes", ()))
    calls: dict[str, PastCall] = {}
    lookups: dict[str, list[JsonObject]] = defaultdict(list)
    for event in events:
        if event["type"] == "agent_started":
            agents[tuple(event.get("path", ()))] = event["agent"]
        elif event["type"] == "tool_call":
            calls[event["call"]] = PastCall(
                run,
                id=event["call"],
                at=datetime.fromisoformat(event["at"]),
                tool=event.get("tool", ""),
                source=event["source"],
                arguments=event.get("arguments", {}),
                audited=event["audited"],
                is_unreadable="problem" in event,
                agent=agents.get(tuple(event.get("path", ()))) or started["agent"],
                is_doubtful=is_untrusted,
                is_batch_row="batch" in event,
            )
        elif event["type"] != "notice":
            _apply(calls[event["call"]], event, list(lookups[event["call"]]))
            is_untrusted |= not event.get("trusted", True)
        elif event["kind"] == "lookup":
            lookups[event["call"]].append(event["details"] | event.get("data", {}))
    return [call for call in calls.values() if call.source != ev.INTERNAL_SOURCE]


def _apply(call: PastCall, event: JsonObject, lookups: list[JsonObject]) -> None:
    """Note the decision that an approval request, an intent or a result stands for, if any."""
    first = call.decisions[0] if call.decisions else None
    decision = PastDecision(call, datetime.fromisoformat(event["at"]), None, lookups)
    if event["type"] == "approval_needed":
        if not first:
            request = ev.ApprovalNeeded.model_validate(event)
            card = request.card
            call.is_doubtful |= card.why != "risk" or bool(card.earlier or card.doubt)
            call.is_doubtful |= any(value.guess for value in card.values)
            decision.verdict = "approval" if request.roles else "confirm"
            decision.line = request.steps if request.roles else []
            call.decisions.append(decision)
    elif event["type"] == "intent":
        if not call.was_allowed:
            decision.verdict, decision.line = (first.verdict, first.line) if first else ("runs", [])
            call.decisions.append(decision)
        call.was_allowed = call.may_have_run = True
    elif call.was_allowed or event["stage"] == "read":
        if not first:
            decision.at, decision.verdict = call.at, "runs"
            call.decisions.append(decision)
        call.was_allowed, call.may_have_run = True, event["status"] in MAY_HAVE_RUN
    elif _is_policy_rejection(call, event):
        decision.verdict, decision.rule = event["status"], event.get("rule", "")
        call.decisions.append(decision)
    elif not first:
        call.decisions.append(decision)


def _is_policy_rejection(call: PastCall, result: JsonObject) -> bool:
    """Leave out unreadable calls, people's denials, and requests that expired."""
    if call.is_unreadable or result["status"] not in ("denied", "invalid"):
        return False
    return result["stage"] in (("allowed", "cap") if call.decisions else _POLICY_STAGES)
