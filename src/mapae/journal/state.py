"""What a run's events add up to."""

from dataclasses import dataclass, field

from mapae.journal import events as ev
from mapae.journal.event_values import Doubt, Receipt
from mapae.messages import ToolCall, Usage


@dataclass
class Call:
    proposed: ev.ToolCalled
    by_model: bool = False
    """A model wrote it, rather than a pattern's code or an outside agent."""
    doubt: Doubt | None = None
    approval: ev.ApprovalNeeded | None = None
    """The latest request. Votes on an earlier one are void."""
    votes: list[ev.Voted] = field(default_factory=list)
    intent: ev.Intent | None = None
    in_flight: bool = False
    """It has an intent and no result: its effect may have happened."""
    begun: bool = False
    """The other side stopped to ask something, and may have done part of the change."""
    resends: int = 0
    result: ev.ToolResult | None = None
    """The latest. Only `unknown`, or a person's "not done", is ever followed by another."""
    resolutions: list[ev.Resolved] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.proposed.call

    @property
    def is_change(self) -> bool:
        """Also where the contract was made stricter after the call was proposed."""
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

    def fold(self, event: ev.Event) -> None:
        match event:
            case ev.ApprovalNeeded():
                self.approval, self.votes = event, []
            case ev.Voted() if self.approval and event.asked == self.approval.seq:
                self.votes.append(event)
            case ev.Intent():
                # A read has an intent only to count toward a cap.
                self.intent, self.in_flight = event, bool(event.key)
            case ev.Resent():
                self.resends += 1
            case ev.Asked():
                self.begun |= event.begun and self.in_flight
                self.in_flight = False
            case ev.ToolResult():
                self.result, self.in_flight = event, False
            case ev.Resolved():
                self.resolutions.append(event)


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
        """By step: the size of the model's context."""
        self.last_step: dict[ev.Path, int] = {}
        self._written: dict[str, ToolCall] = {}
        """The calls in models' replies, by the model's id."""
        self.questions: dict[str, list[Question]] = {}
        self.untrusted: dict[str, int] = {}
        """What brought outside text in, and the seq at which it first did."""
        self.model_usage = Usage()
        self.tool_runs = 0
        self.worked = 0.0
        self.arrivals = 0
        """How many events came from others than the run's owner."""
        self.cancelled: ev.Cancelled | None = None
        self.waiting: list[ev.Waiting] = []
        self.ending: ev.Ending | None = None

    @property
    def usage(self) -> Usage:
        return self.model_usage + Usage(tool_runs=self.tool_runs)

    @property
    def is_idle(self) -> bool:
        return bool(self.ending or self.waiting)

    @property
    def status(self) -> str:
        if self.ending:
            return "answered" if isinstance(self.ending, ev.Answer) else "stopped"
        return "waiting" if self.waiting else "running"

    @property
    def receipts(self) -> list[Receipt]:
        """One for each change that was proposed, but for repeats and calls sent back to mend."""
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

    def fold(self, event: ev.Event) -> None:
        self.events.append(event)
        fields = vars(event)  # a missing attribute costs Pydantic an exception
        if isinstance(event, ev.Waiting):
            self.waiting.append(event)
        elif not isinstance(event, ev.Notice):
            self.waiting = []
        if call := self.calls.get(fields.get("call", "")):
            call.fold(event)
        if name := fields.get("name"):
            self.steps.setdefault((event.path, name), []).append(event)
        self.worked = max(self.worked, fields.get("worked", 0))
        self.arrivals += isinstance(event, ev.UserAction) or fields.get("late", False)
        self._fold_by_type(event)

    def _fold_by_type(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted():
                self.started = event
                notes = [note.source for note in event.notes if not note.trusted]
                self.untrusted = dict.fromkeys([*event.untrusted, *notes], 0)
            case ev.ModelReplied():
                self.model_usage += event.usage
                self.last_step[event.path] = event.step
                self.contexts[event.step] = event.context
                self._written |= {call.id: call for call in event.message.calls}
            case ev.AgentStarted():
                self.begun.add(event.path)
            case ev.AgentFinished():
                self.finished[event.path] = event
            case ev.ToolCalled():
                written = self._written.get(event.model_id)
                by_model = written is not None and written.arguments == event.arguments
                self.calls[event.call] = Call(event, by_model)
            case ev.Recorded(kind="check", value={"call": id, "doubt": doubt}) if id in self.calls:
                self.calls[id].doubt = doubt
            case ev.Intent():
                self.tool_runs += bool(event.key)
            case ev.ToolResult():
                self.tool_runs += event.stage == "read"
                if not event.trusted:
                    self.untrusted.setdefault(event.answered_by or event.tool, event.seq)
            case ev.Asked():
                self.questions.setdefault(event.call, []).append(Question(event))
            case ev.Replied() if question := self.open_question(event.call):
                question.reply = event
            case ev.Cancelled():
                self.cancelled = event
            case ev.Ending():
                self.ending = event
