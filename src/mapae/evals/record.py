"""The record of one eval conversation, read from the journal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar, assert_never

from mapae.journal import events as ev
from mapae.journal.event_values import Status
from mapae.messages import Usage
from mapae.privacy.vault import Vault
from mapae.runtime import Outcome, Runtime
from mapae.values import Json, map_text, to_text

E = TypeVar("E", bound=ev.Event)


@dataclass(frozen=True)
class RecordedCall:
    tool: str
    arguments: Json
    """The arguments with placeholders replaced by real values. For comparison only, never shown."""
    status: Status | None


@dataclass
class ConversationRecord:
    vault: Vault
    outcomes: list[Outcome] = field(default_factory=list)
    shown: list[ev.Event] = field(default_factory=list)
    """The events as they are displayed to people."""
    masked: list[ev.Event] = field(default_factory=list)
    """The events as models see them, with placeholders."""
    calls: list[RecordedCall] = field(default_factory=list)
    answer: str = ""
    """The last answer, with real values. For comparison only."""

    @classmethod
    async def read(cls, runtime: Runtime, runs: Sequence[str]) -> Self:
        last = await runtime.snapshot(runs[-1])
        record = cls(last.vault)
        for run in runs:
            await record._add(runtime, run)
        return record

    async def _add(self, runtime: Runtime, run: str) -> None:
        snapshot = await runtime.snapshot(run)

        def unmask(text: str) -> str:
            for placeholder, value in self.vault.placeholders_in(text).items():
                text = text.replace(placeholder, value)
            return text

        self.outcomes.append(await runtime.outcome(run))
        self.shown += await runtime.events(run, everything=True)
        self.masked += snapshot.state.events
        for call in snapshot.state.calls.values():
            status = call.result.status if call.result else None
            self.calls.append(
                RecordedCall(call.proposed.tool, map_text(call.proposed.arguments, unmask), status)
            )
        ending = snapshot.state.ending
        self.answer = unmask(ending.content) if isinstance(ending, ev.Answer) else ""

    def mask_for_display(self, value: Json) -> Json:
        """Partly hide the personal data in a value from the cases file, for use in a report."""
        return self.vault.display(self.vault.mask(value))

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.shown if isinstance(event, kind)]

    @property
    def usage(self) -> Usage:
        return sum((reply.usage for reply in self.all(ev.ModelReplied)), Usage())


def trace(events: list[ev.Event]) -> list[tuple[str, str]]:
    """Summarize the events as (label, text) rows, for reports and for the judge."""
    return [row for event in events if (row := _trace_row(ev.narrow(event)))]


def _trace_row(event: ev.AnyEvent) -> tuple[str, str] | None:
    match event:
        case ev.RunStarted():
            return "request", event.message
        case ev.AgentStarted():
            return "agent", f"{'/'.join(event.path)}: {event.task or event.agent}"
        case ev.Recorded():
            return (event.kind, to_text(event.value)) if event.kind else None
        case ev.ToolCalled():
            return "call", f"{event.tool} {to_text(event.arguments)}"
        case ev.ToolResult():
            return event.status, f"{event.tool}: {event.shown or to_text(event.result)}"
        case ev.Waiting():
            return "waiting", event.text
        case ev.Voted():
            return "approved" if event.approve else "denied", f"by {event.user} {event.reason}"
        case ev.Resolved():
            return "found done" if event.done else "found not done", f"by {event.user}"
        case ev.Replied():
            return "reply", event.text
        case ev.Answer():
            return "answer", event.content
        case ev.Error():
            return "stopped", f"{event.stop_reason}: {event.message}"
        case (
            ev.SystemPromptRecorded()
            | ev.ModelReplied()
            | ev.AgentFinished()
            | ev.ApprovalNeeded()
            | ev.Intent()
            | ev.Resent()
            | ev.Asked()
            | ev.Cancelled()
            | ev.Commented()
            | ev.Resumed()
            | ev.Notice()
        ):
            return None
        case _:
            assert_never(event)
