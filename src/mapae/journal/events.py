"""The typed events of a run.

Each class lists its `FACTS`, which are stored unencrypted. Every other field is content. Content is
encrypted, and needs a default, which is the value read back after erasure.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, cast

from pydantic import Field

from mapae.errors import Cause
from mapae.journal.event_values import (
    AttachedFile,
    CallState,
    Card,
    Citation,
    Comment,
    LineStep,
    Note,
    OutputFile,
    Prompt,
    Receipt,
    SentCall,
    Stage,
    Status,
)
from mapae.messages import Image, Message, ToolSpec, Usage
from mapae.values import Frozen, Json, JsonObject

WaitReason = Literal["approval", "unknown", "question", "paused", "config"]
StopReason = Literal[
    "max_steps",
    "token_limit",
    "cost_limit",
    "timeout",
    "error_threshold",
    "loop",
    "cancelled",
    "model_error",
    "blocked",
    "pattern_error",
    "internal_error",
]
Path = tuple[str, ...]

INTERNAL_SOURCE = "agents"
"""The source name of the runtime's own tools, such as handoffs."""

PARTIAL_RESULTS = "Incomplete. Found so far:"
"""The first line of a stopped run's `content`. The results of its tools follow."""

ConfigName = Annotated[str, Field(exclude_if=lambda version: not version)]
"""The version of the config in force, as `mapae policy history` lists it."""

OptionalCause = Annotated[Cause | None, Field(exclude_if=lambda cause: cause is None)]
"""The code and values behind the event's English sentence, if its other fields say too little."""

TYPES: dict[str, type["Event"]] = {}


def now() -> datetime:
    return datetime.now(UTC)


class Event(Frozen):
    FACTS: ClassVar[set[str]] = set()
    PUBLIC: ClassVar[bool] = False
    """Whether clients receive it. Other events appear only in `mapae show` and the audit trail."""
    RESUMES: ClassVar[bool] = False
    """Whether this event ends a run's wait and makes the run due."""
    PRIVATE: ClassVar[set[str]] = set()
    """Fields that are left out when the event is sent to clients."""

    type: str
    run: str = ""
    seq: int = 0
    at: datetime = Field(default_factory=now)
    path: Path = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if isinstance(name := cls.model_fields["type"].default, str):
            TYPES[name] = cls

    def fact_names(self) -> set[str]:
        return {"type", "run", "seq", "at"} | self.FACTS

    def to_json(self) -> JsonObject:
        """Return the event as the CLI and the server output it."""
        return self.model_dump(
            mode="json", exclude=self.PRIVATE | (set() if self.path else {"path"})
        )


class Delta(Frozen):
    """A chunk of the answer, streamed live and never stored."""

    type: Literal["delta"] = "delta"
    run: str
    at: datetime = Field(default_factory=now)
    text: str
    withdrawn: bool = Field(False, exclude_if=lambda withdrawn: not withdrawn)
    """True if the chunks so far are not the answer after all, and should be discarded."""


# Events that only the process that owns the run may append.


class RunStarted(Event):
    """The first event of every run."""

    FACTS = {"conversation", "agent", "user", "tenant", "account", "config"}
    PUBLIC = True
    PRIVATE = {"notes", "earlier", "untrusted", "forgotten", "tools", "pattern", "only_call"}
    PRIVATE |= {"stored", "documents", "request"}
    RESUMES = True

    type: Literal["run_started"] = "run_started"
    conversation: str
    agent: str
    user: str
    tenant: str = ""
    account: str = ""
    config: ConfigName = ""
    message: str = ""
    notes: list[Note] = []
    earlier: dict[str, str] = {}
    """The ids of the runs in its history, each with a status line if it was unfinished."""
    untrusted: list[str] = []
    """The tools and notes that had already brought untrusted text into the conversation."""
    forgotten: dict[str, datetime] = {}
    """Forgotten words, each to be removed from the turns that started before its time."""
    tools: list[str] | None = None
    pattern: str = ""
    only_call: JsonObject | None = None
    request: str = ""
    """A digest of the request, if it had an idempotency key."""
    stored: tuple[str, ...] = ()
    """The tables and files that the request added to the conversation."""
    attachments: list[AttachedFile] = Field([], exclude_if=lambda files: not files)
    documents: tuple[str, ...] = Field((), exclude_if=lambda ids: not ids)
    """The ids of the attached documents that are searched rather than shown to the model."""


class Step(Event):
    """A recorded step of a pattern. On resume it is looked up by its path and name."""

    name: str = ""


class SystemPromptRecorded(Step):
    """The system prompt and tool list of one tool loop."""

    RESUMES = True

    type: Literal["briefed"] = "briefed"
    system: str = ""
    tools: list[ToolSpec] = []


class ModelReplied(Step):
    """One model call, with its prompt and reply."""

    FACTS = {
        "step",
        "model",
        "usage",
        "seconds",
        "worked",
        "repairs",
        "cut_off",
        "style",
        "rewrites",
        "context",
    }
    RESUMES = True

    type: Literal["model_reply"] = "model_reply"
    step: int
    model: str
    usage: Usage
    seconds: float = 0
    worked: float = 0
    """The run's working time so far."""
    repairs: tuple[str, ...] = ()
    cut_off: bool = False
    style: Literal["native", "prompted"] = "native"
    rewrites: tuple[str, ...] = ()
    """How the history was changed to suit the model's chat template."""
    context: int | None = None
    prompt: Prompt = Field(default_factory=Prompt)
    message: Message = Message(role="assistant")


class Recorded(Step):
    """The result of `Run.step`."""

    FACTS = {"kind"}
    RESUMES = True

    type: Literal["recorded"] = "recorded"
    kind: str = ""
    """Tells front ends what the value is, such as `plan`."""
    value: Json = None


class AgentStarted(Event):
    FACTS = {"agent"}
    RESUMES = True

    type: Literal["agent_started"] = "agent_started"
    agent: str
    task: str = ""


class AgentFinished(Event):
    FACTS = {"agent", "stop_reason"}
    RESUMES = True

    type: Literal["agent_finished"] = "agent_finished"
    agent: str
    stop_reason: StopReason | None = None
    content: str = ""


class CallEvent(Event):
    call: str


class ToolEvent(CallEvent):
    tool: str = ""
    source: str = ""
    """Empty when there is no such tool."""
    config: ConfigName = ""
    """Set on the gate's decisions. A read has it only if it differs from the run's."""

    def fact_names(self) -> set[str]:
        # A name that the model made up is free text.
        return (
            super().fact_names()
            | {"call", "source", "config"}
            | ({"tool"} if self.source else set())
        )


class ToolCalled(ToolEvent):
    """A call was proposed. It has not passed the gate yet."""

    FACTS = {"step", "risk", "audited", "batch", "row"}
    PUBLIC = True
    PRIVATE = {"name", "model_id", "audited", "problem"}
    RESUMES = True

    type: Literal["tool_call"] = "tool_call"
    step: int
    risk: str = ""
    audited: JsonObject = {}
    arguments: Json = {}
    name: str = ""
    batch: str = Field("", exclude_if=lambda batch: not batch)
    """For a row of a batch: the call whose card approves it."""
    row: int = Field(0, exclude_if=lambda row: not row)
    model_id: str = ""
    problem: str = ""


class ChangeEvent(ToolEvent):
    user: str
    tenant: str
    digest: str
    """A keyed digest of the tool's definition, the final arguments and the requester."""
    same: str = ""
    """The dedup key, which is equal for two calls that are the same change."""


class ApprovalNeeded(ChangeEvent):
    """A call waits for approvers, or for the requester to confirm it."""

    FACTS = {"user", "tenant", "digest", "same", "needs", "roles", "expires"}
    FACTS |= {"line", "turn", "continues", "sent_back"}
    PUBLIC = True
    PRIVATE = {"same", "continues"}
    RESUMES = True

    type: Literal["approval_needed"] = "approval_needed"
    needs: int
    roles: list[str] = []
    """Who may approve. Empty when the requester confirms."""
    expires: datetime
    arguments: Json = {}
    card: Card = Field(default_factory=Card)
    line: list[LineStep] = []
    """The approval line, with its signatures so far. Each step gets an event of its own."""
    turn: int = 0
    """The position in `line` of the step that `needs` and `roles` describe."""
    continues: bool = False
    """True if the votes on the previous request still count."""
    sent_back: bool = False
    """True if an approver returned the request. It restarts when the requester confirms."""

    @property
    def steps(self) -> list[LineStep]:
        """The line, or the single step of a request that has none."""
        return self.line or [LineStep(roles=self.roles, needs=self.needs)]


class Intent(ChangeEvent):
    """A change passed every check and is about to be sent."""

    FACTS = {"user", "tenant", "digest", "same", "key", "needs", "roles", "approvers"}
    FACTS |= {"cap", "amount", "audited"}
    FACTS |= {"source_tool", "other_caps"}
    RESUMES = True

    type: Literal["intent"] = "intent"
    key: str
    needs: int = 1
    roles: list[str] = []
    """With `needs`, who may settle an unknown outcome. Empty for the requester."""
    approvers: list[str] = []
    cap: str = ""
    amount: str = ""
    other_caps: dict[str, str] = Field({}, exclude_if=lambda caps: not caps)
    """The totals that it adds to besides `cap`, each with its amount."""
    audited: JsonObject = {}
    arguments: Json = None
    """The final arguments, including defaults and bound values."""
    sent: SentCall | None = Field(None, exclude_if=lambda sent: sent is None)
    """For a reshaped tool, the call as its source receives it."""
    source_tool: str = Field("", exclude_if=lambda name: not name)
    """For a renamed tool, the source's name for it."""

    @property
    def cap_usage(self) -> dict[str, str]:
        return {self.cap: self.amount, **self.other_caps} if self.cap else {}


class Resent(CallEvent):
    """Another attempt at a change whose outcome is unknown, under the same key."""

    FACTS = {"call"}
    RESUMES = True

    type: Literal["resent"] = "resent"


class ToolResult(ToolEvent):
    """A call's result. An `unknown` one is followed by another when it is settled."""

    FACTS = {"step", "status", "stage", "trusted", "seconds", "worked", "late"}
    FACTS |= {"repeat_of", "answered_by", "reference", "rule"}
    PUBLIC = True
    PRIVATE = {"shown", "worked", "images", "stored"}
    RESUMES = True

    type: Literal["tool_result"] = "tool_result"
    step: int
    status: Status
    stage: Stage = ""
    rule: str = Field("", exclude_if=lambda rule: not rule)
    """The key in the tool's contract that rejected the call, such as `require.0`."""
    trusted: bool = True
    seconds: float = 0
    worked: float = 0
    late: bool = False
    repeat_of: str = ""
    answered_by: str = ""
    """The fallback tool that gave the result."""
    reference: str = ""
    result: Json = None
    cause: OptionalCause = None
    shown: str = ""
    """The page that the model was shown, if the result was too long."""
    images: tuple[Image, ...] = ()
    state: CallState | None = Field(None, exclude_if=lambda state: not state)
    """Never stored. It is set for display, where it says more than `status`."""
    denial: Comment | None = Field(None, exclude_if=lambda denial: not denial)
    """Never stored. Who denied or withdrew the call, and why."""
    stored: tuple[str, ...] = ()
    """The tables that this result added to the conversation."""

    def to_json(self) -> JsonObject:
        # The result is JSON already. Pydantic would copy it, and let no other thread run meanwhile.
        return Event.to_json(self.model_copy(update={"result": None})) | {"result": self.result}


class Asked(CallEvent):
    """A tool or a pattern asked the user a question."""

    FACTS = {"call", "begun"}
    RESUMES = True

    type: Literal["question"] = "question"
    begun: bool = False
    name: str = ""
    text: str = ""
    state: Json = None


class Waiting(CallEvent):
    """The run is suspended. There is one event for each thing that it waits for."""

    FACTS = {"call", "reason", "until", "worked"}
    PUBLIC = True
    PRIVATE = {"worked"}

    type: Literal["waiting"] = "waiting"
    reason: WaitReason
    until: datetime | None = None
    worked: float = 0
    text: str = ""
    cause: OptionalCause = None


class Ending(Event):
    PUBLIC = True

    steps: int = 0
    receipts: list[Receipt] = []
    usage: Usage = Usage()
    no_changes: bool = False
    """True if the agent had tools that write and changed nothing, whatever its answer says."""
    content: str = ""


class Answer(Ending):
    """The run ended with an answer."""

    FACTS = {"steps", "receipts", "usage", "no_changes"}
    RESUMES = True

    type: Literal["answer"] = "answer"
    citations: list[Citation] = []
    files: list[OutputFile] = []
    """The exports and charts that the run made."""
    unsupported: list[str] = []
    """The figures and claims in it that no message, result or calculation backs."""


class Error(Ending):
    """The run ended without an answer."""

    FACTS = {"steps", "receipts", "usage", "no_changes", "stop_reason", "worked"}
    PRIVATE = {"worked"}
    RESUMES = True

    type: Literal["error"] = "error"
    stop_reason: StopReason
    message: str = ""
    cause: OptionalCause = None
    worked: float = 0
    draft: str = Field("", exclude_if=lambda draft: not draft)
    """The part of an answer that had been streamed when the run stopped."""


class UserAction(Event):
    """Something that a person did. Any process may append it, without owning the run."""

    FACTS = {"user", "account"}

    user: str
    account: str = ""


class Voted(UserAction):
    FACTS = UserAction.FACTS | {"call", "approve", "asked", "step", "on_behalf_of", "without"}
    RESUMES = True

    type: Literal["vote"] = "vote"
    call: str
    approve: bool
    asked: int
    """The seq of the approval request that this vote is for."""
    step: int = 0
    """The position in the request's line."""
    without: list[int] = Field([], exclude_if=lambda rows: not rows)
    """The rows of a batch that the voter struck out."""
    on_behalf_of: str = ""
    """The absent person, if the voter is their deputy."""
    reason: str = ""


class Commented(UserAction):
    """An approver sent a request back, or its requester added a reason."""

    FACTS = UserAction.FACTS | {"call", "sent_back", "on_behalf_of"}
    RESUMES = True

    type: Literal["comment"] = "comment"
    call: str
    sent_back: bool = False
    on_behalf_of: str = ""
    text: str = ""


class Resolved(UserAction):
    """A person's verdict on an unknown outcome."""

    FACTS = UserAction.FACTS | {"call", "done", "on_behalf_of"}
    RESUMES = True

    type: Literal["resolution"] = "resolution"
    call: str
    done: bool
    on_behalf_of: str = ""
    reason: str = ""


class Replied(UserAction):
    FACTS = UserAction.FACTS | {"call"}
    RESUMES = True

    type: Literal["reply"] = "reply"
    call: str
    text: str = ""


class Cancelled(UserAction):
    RESUMES = True

    type: Literal["cancel"] = "cancel"


class Resumed(UserAction):
    RESUMES = True

    type: Literal["resume"] = "resume"


class Notice(Event):
    """An audit entry that does not affect the run, such as a refused vote or a revealed value."""

    FACTS = {"kind", "call", "user", "account", "details"}
    PRIVATE = {"data"}

    type: Literal["notice"] = "notice"
    kind: str
    call: str = ""
    user: str = ""
    account: str = ""
    details: JsonObject = {}
    """Stored unencrypted, so it must never hold free text."""
    text: str = ""
    data: Json = None
    """A precheck's result or a config, for `mapae policy`. It is never shown with the event."""


AnyEvent = (
    RunStarted
    | SystemPromptRecorded
    | ModelReplied
    | Recorded
    | AgentStarted
    | AgentFinished
    | ToolCalled
    | ApprovalNeeded
    | Intent
    | Resent
    | ToolResult
    | Asked
    | Waiting
    | Answer
    | Error
    | Voted
    | Commented
    | Resolved
    | Replied
    | Cancelled
    | Resumed
    | Notice
)
"""Every stored event type. Match on `narrow(event)` and end with `assert_never`."""


def narrow(event: Event) -> AnyEvent:
    """Lets mypy check that a `match` handles every event type."""
    return cast("AnyEvent", event)
