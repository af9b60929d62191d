"""The state of a call as people see it. Every front end takes it from here."""

from collections.abc import Sequence
from datetime import datetime

from mapae.journal import events as ev
from mapae.journal.event_values import SENT_BACK, CallState, Comment, Verdict
from mapae.journal.state import Call, RunState

AWAITS_VOTE: tuple[CallState, ...] = ("approval", "confirmation", "returned")
AWAITS_VERDICT: tuple[CallState, ...] = ("unknown", "disputed")
CLEARED: tuple[CallState, ...] = ("approved", "held", "config", "running")
"""Nobody has to decide anything, and the call has no result yet."""


def call_state(run: RunState, call: Call, expires: datetime | None = None) -> CallState:
    """Return the call's state. It needs only facts, so it also works after erasure.

    With `expires`, a request counts as expired even before the run has recorded that.
    """
    wait = next((wait.reason for wait in run.waiting if wait.call == call.id), None)
    if call.in_flight:
        return "running"
    if call.result:
        is_disputed = len({verdict.done for verdict in verdicts(call.resolutions)}) > 1
        return "disputed" if is_disputed and not call.settled else result_state(call, call.result)
    if call.denial:
        return _denial_state(call, call.denial)
    if run.cancelled:
        return "cancelled"
    if wait == "question":
        return "question"
    if not (asked := call.approval):
        if wait == "paused":
            return "paused"
        return "config" if wait == "config" else "waiting" if run.waiting else "running"
    if expires and expires <= ev.now():
        return "expired"
    votes = sum(vote.step == len(asked.steps) - 1 for vote in call.votes)
    if wait == "approval" or votes < asked.steps[-1].needs:
        return state_when_asked(asked)
    return "held" if wait == "paused" else "config" if wait == "config" else "approved"


def change_calls(state: RunState) -> list[Call]:
    """Return the calls to tools that write, whether or not they were carried out."""
    calls = state.calls.values()
    return [call for call in calls if call.is_change and call.proposed.source != ev.INTERNAL_SOURCE]


def state_when_asked(asked: ev.ApprovalNeeded) -> CallState:
    return "returned" if asked.sent_back else "approval" if asked.roles else "confirmation"


def result_state(call: Call, result: ev.ToolResult) -> CallState:
    """Return the result's status, or a state that tells its different causes apart."""
    if result.repeat_of:
        return "repeat"
    if result.status == "invalid" and result.stage in SENT_BACK:
        return "sent_back"
    if result.status == "failed" and result.stage == "person":
        return "not_done"
    if result.status != "denied":
        return result.status
    if call.denial:
        return _denial_state(call, call.denial)
    if result.stage == "ended":
        return "cancelled"
    is_overdue = call.approval and call.approval.expires <= result.at
    return "expired" if result.stage == "approval" and not result.rule and is_overdue else "refused"


def denial_of(call: Call) -> Comment | None:
    """Return who denied or withdrew the call, and their reason."""
    vote = call.denial
    return Comment(**vars(vote), text=vote.reason) if vote else None


def verdicts(resolutions: Sequence[ev.Resolved]) -> list[Verdict]:
    """Return each person's latest verdict on an unknown outcome."""
    return [Verdict(**vars(one)) for one in {one.user: one for one in resolutions}.values()]


def _denial_state(call: Call, vote: ev.Voted) -> CallState:
    return "withdrawn" if call.approval and vote.user == call.approval.user else "declined"
