"""How a run ends. What it says was done comes from the journal, not from the model."""

from mapae.gate.flow import Stopped
from mapae.gate.results import verdict
from mapae.gate.unknown import UNKNOWN
from mapae.grounding.answers import AnswerCheck
from mapae.journal import events as ev
from mapae.journal.parts import Status
from mapae.journal.state import RunState
from mapae.knowledge.citations import citations
from mapae.values import JsonObject, to_text, truncate

FINDINGS_SHOWN = 8
FINDING_CHARACTERS = 600


def closing_results(state: RunState) -> list[ev.Event]:
    """Every call gets a result, also one that the end of the run overtook."""
    closed: list[ev.Event] = []
    for call in state.calls.values():
        if call.in_flight or (call.begun and not call.result):
            closed.append(verdict(call, "unknown", "execute", UNKNOWN))
        elif call.result is None:
            waited = call.approval or call.proposed.risk != "read"
            status: Status = "denied" if waited else "failed"
            closed.append(verdict(call, status, "ended", "Not carried out: the run ended first."))
    return closed


def unsupported(state: RunState, check: AnswerCheck, content: str) -> list[str]:
    """Only what a model wrote. A pattern's own code may work out figures of its own."""
    written = [e.message.content for e in state.events if isinstance(e, ev.ModelReplied)]
    found = check.unsupported(content) if written else []
    return [item for item in found if any(item in text for text in written)]


def answer(
    state: RunState, content: str, could_change: bool, has_documents: bool, unsupported: list[str]
) -> ev.Answer:
    cited = citations(state, content) if has_documents else []
    totals = _totals(state, could_change)
    return ev.Answer(content=content, citations=cited, unsupported=unsupported, **totals)


def error(state: RunState, stop: Stopped, message: str, could_change: bool) -> ev.Error:
    totals = _totals(state, could_change)
    return ev.Error(stop_reason=stop.reason, message=message, content=_findings(state), **totals)


def _totals(state: RunState, could_change: bool) -> JsonObject:
    receipts, usage = state.receipts, state.usage
    changed = any(receipt.status in ("ok", "unknown") for receipt in receipts)
    no_changes = (could_change or bool(receipts)) and not changed
    return {
        "steps": usage.model_calls,
        "receipts": receipts,
        "usage": usage,
        "no_changes": no_changes,
    }


def _findings(state: RunState) -> str:
    results = [call.result for call in state.calls.values() if call.result]
    found = [(result.tool, result.result) for result in results if result.status == "ok"]
    found += [
        (path[-1], done.content) for path, done in state.finished.items() if not done.stop_reason
    ]
    lines = [
        f"- {name}: {truncate(to_text(value), FINDING_CHARACTERS)}"
        for name, value in found[-FINDINGS_SHOWN:]
    ]
    return "\n".join(["Incomplete. Found so far:", *lines]) if lines else ""
