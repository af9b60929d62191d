"""The current state of a run, computed by applying its events in order."""

from dataclasses import dataclass, field
from typing import assert_never

from mapae.journal import events as ev
from mapae.journal.event_values import Doubt, Receipt
from mapae.messages import ToolCall, Usage


@dataclass
class Call:
    """The state of one tool call."""

    proposed: ev.ToolCalled
    by_model: bool = False
    """True if a model wrote it, rather than a pattern's code or an outside agent."""
    doubt: Doubt | None = None
    approval: ev.ApprovalNeeded | None = None
    """The latest approval request. Unless it `continues`, earlier votes no longer count."""
    votes: list[ev.Voted] = field(default_factory=list)
    struck_rows: dict[int, str] = field(default_factory=dict)
    """The rows of a batch that were struck out, and by whom. They stay so if the line restarts."""
    comments: list[ev.Commented] = field(default_factory=list)
    intent: ev.Intent | None = None
    in_flight: bool = False
    """True if it has an intent and no result, so it may have taken effect."""
    begun: bool = False
    """True if the service paused to ask a question, and may have done part of the change."""
    resends: int = 0
    result: ev.ToolResult | None = None
    """The latest result. Only `unknown`, or a person's "not done", can be replaced."""
    resolutions: list[ev.Resolved] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.proposed.call

    @property
    def is_change(self) -> bool:
        """Also true if the contract made it a change after it was proposed."""
        return self.proposed.risk not in ("", "read") or bool(self.intent and self.intent.key)

    @property
    def settled(self) -> bool:
        return self.result is not None and self.result.status != "unknown"

    @property
    def unknown(self) -> bool:
        return self.in_flight or (self.result is not None and not self.settled)

    @property
    def denial(self) -> ev.Voted | None:
        return next((vote for vote in self.votes if not vote.approve), None)


@dataclass
class Question:
    asked: ev.Asked
    reply: ev.Replied | None = None


class RunState:
    started: ev.RunStarted

    def __init__(self) -> None:
        self.events: list[ev.Event] = []
        self.steps: dict[tuple[ev.Path, str], list[ev.Event]] = {}
        self.calls: dict[str, Call] = {}
        self.begun: set[ev.Path] = set()
        self.finished: dict[ev.Path, ev.AgentFinished] = {}
        self.contexts: dict[int, int | None] = {}
        """The model's context size at each step."""
        self.last_step: dict[ev.Path, int] = {}
        self._model_calls: dict[str, ToolCall] = {}
        """The calls in models' replies, by the model's id."""
        self.questions: dict[str, list[Question]] = {}
        self.untrusted: dict[str, int] = {}
        """The tools and notes that brought in untrusted text, each with the seq of its first use.
        """
        self.first_table = 0
        """The seq of the event that brought in the run's first table, or 0."""
        self.model_usage = Usage()
        self.replied_at = 0.0
        """The timestamp of the latest model reply."""
        self.tool_runs = 0
        self.sent: list[Call] = []
        """The changes, in the order of their intents."""
        self.worked = 0.0
        self.external_events = 0
        """Counts the events from outside the run's owner: people's actions and late results."""
        self.cancelled: ev.Cancelled | None = None
        self.waiting: list[ev.Waiting] = []
        self.ending: ev.Ending | None = None

    @property
    def usage(self) -> Usage:
        return self.model_usage + Usage(tool_runs=self.tool_runs)

    @property
    def is_idle(self) -> bool:
        """True if the run has ended or is waiting."""
        return bool(self.ending or self.waiting)

    @property
    def status(self) -> str:
        if self.ending:
            return "answered" if isinstance(self.ending, ev.Answer) else "stopped"
        return "waiting" if self.waiting else "running"

    @property
    def receipts(self) -> list[Receipt]:
        """One receipt per proposed change, except replayed duplicates and invalid calls."""
        return [
            Receipt(
                call=call.id,
                tool=call.proposed.tool,
                status=result.status,
                reference=result.reference,
            )
            for call in self.calls.values()
            if (result := call.result) and call.is_change
            if result.source != ev.INTERNAL_SOURCE
            if not result.repeat_of and result.status != "invalid" and result.stage != "read"
        ]

    def open_question(self, call: str) -> Question | None:
        return next((q for q in self.questions.get(call, ()) if q.reply is None), None)

    def apply(self, event: ev.Event) -> None:
        self.events.append(event)
        if event.RESUMES:
            self.waiting = []
        self.external_events += event.RESUMES and isinstance(event, ev.UserAction)
        match event := ev.narrow(event):
            case ev.RunStarted():
                self.started = event
                self._note_tables(event)
                notes = [note.source for note in event.notes if not note.trusted]
                self.untrusted = dict.fromkeys([*event.untrusted, *notes], 0)
            case ev.SystemPromptRecorded():
                self._add_step(event)
            case ev.ModelReplied():
                self._add_step(event)
                self.worked = max(self.worked, event.worked)
                self.model_usage += event.usage
                self.replied_at = event.at.timestamp()
                self.last_step[event.path] = event.step
                self.contexts[event.step] = event.context
                self._model_calls |= {call.id: call for call in event.message.calls}
            case ev.Recorded():
                self._add_step(event)
                match event:
                    case ev.Recorded(kind="check", value={"call": id, "doubt": doubt}) if (
                        id in self.calls
                    ):
                        self.calls[id].doubt = doubt
            case ev.AgentStarted():
                self.begun.add(event.path)
            case ev.AgentFinished():
                self.finished[event.path] = event
            case ev.ToolCalled():
                self._add_step(event)
                written = self._model_calls.get(event.model_id)
                by_model = written is not None and written.arguments == event.arguments
                self.calls[event.call] = Call(event, by_model)
            case ev.ApprovalNeeded():
                call = self.calls[event.call]
                call.approval, call.votes = event, call.votes if event.continues else []
            case ev.Voted():
                call = self.calls[event.call]
                if call.approval and event.asked == call.approval.seq:
                    call.votes.append(event)
                    call.struck_rows |= dict.fromkeys(event.without, event.user)
            case ev.Commented():
                self.calls[event.call].comments.append(event)
            case ev.Intent():
                # A read has an intent, without a key, only so that it counts toward a cap.
                call = self.calls[event.call]
                call.intent, call.in_flight = event, bool(event.key)
                self.tool_runs += bool(event.key)
                if event.key:
                    self.sent.append(call)
            case ev.Resent():
                self.calls[event.call].resends += 1
            case ev.ToolResult():
                call = self.calls[event.call]
                call.result, call.in_flight = event, False
                self.worked = max(self.worked, event.worked)
                self.external_events += event.late
                self._note_tables(event)
                self.tool_runs += event.stage == "read"
                if not event.trusted:
                    self.untrusted.setdefault(event.answered_by or event.tool, event.seq)
            case ev.Resolved():
                self.calls[event.call].resolutions.append(event)
            case ev.Asked():
                self._add_step(event)
                self.questions.setdefault(event.call, []).append(Question(event))
                if asking := self.calls.get(event.call):  # a pattern's question has no call
                    asking.begun |= event.begun and asking.in_flight
                    asking.in_flight = False
            case ev.Replied():
                if question := self.open_question(event.call):
                    question.reply = event
            case ev.Waiting():
                self.waiting.append(event)
                self.worked = max(self.worked, event.worked)
            case ev.Cancelled():
                self.cancelled = event
            case ev.Answer():
                self.ending = event
            case ev.Error():
                self.ending, self.worked = event, max(self.worked, event.worked)
            case ev.Resumed() | ev.Notice():
                pass
            case _:
                assert_never(event)

    def _note_tables(self, event: ev.RunStarted | ev.ToolResult) -> None:
        if event.stored and not self.first_table and any(n[0] == "t" for n in event.stored):
            self.first_table = event.seq

    def _add_step(self, event: ev.Step | ev.ToolCalled | ev.Asked) -> None:
        if event.name:
            self.steps.setdefault((event.path, event.name), []).append(event)
