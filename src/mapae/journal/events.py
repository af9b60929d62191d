"""The typed events of a run.

A class lists its `FACTS`, which are stored in the clear. Every other field is content: it is
encrypted, and has a default, which is what remains of it once its key is destroyed.
"""

from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, cast

from pydantic import ConfigDict, Field

from mapae.journal.event_values import Card, Citation, Note, Prompt, Receipt, Status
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
"""The source of the tools that belong to the run itself, such as a handoff."""

TYPES: dict[str, type["Event"]] = {}


def now() -> datetime:
    return datetime.now(UTC)


class Event(Frozen):
    model_config = ConfigDict(defer_build=True)

    FACTS: ClassVar[set[str]] = set()
    PUBLIC: ClassVar[bool] = False
    """Streamed to clients. The other events show in `mapae show` and the audit trail."""
    PRIVATE: ClassVar[set[str]] = set()
    """Fields of a public event that only the runtime needs."""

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
        """The event as the CLI and the server give it out."""
        return self.model_dump(
            mode="json", exclude=self.PRIVATE | (set() if self.path else {"path"})
        )


class Delta(Frozen):
    """A piece of the answer as it arrives. It is not stored."""

    type: Literal["delta"] = "delta"
    run: str
    at: datetime = Field(default_factory=now)
    text: str
    withdrawn: bool = Field(False, exclude_if=lambda withdrawn: not withdrawn)
    """The pieces so far are not the answer after all: drop them."""


# What the owner of a run records.


class RunStarted(Event):
    FACTS = {"conversation", "agent", "user", "tenant", "account"}
    PUBLIC = True
    PRIVATE = {"notes", "earlier", "untrusted", "forgotten", "tools", "pattern", "only_call"}
    PRIVATE |= {"request"}

    type: Literal["run_started"] = "run_started"
    conversation: str
    agent: str
    user: str
    tenant: str = ""
    account: str = ""
    message: str = ""
    notes: list[Note] = []
    earlier: dict[str, str] = {}
    """The runs of its history, each with a status line if it had not ended by then."""
    untrusted: list[str] = []
    """What had already put outside text into the conversation."""
    forgotten: dict[str, datetime] = {}
    """Words to take out of the turns that began before each was forgotten."""
    tools: list[str] | None = None
    pattern: str = ""
    only_call: JsonObject | None = None
    request: str = ""
    """With an idempotency key: a digest of what was asked."""


class Step(Event):
    """Found again on resume by its path and name."""

    name: str = ""


class SystemPromptRecorded(Step):
    type: Literal["briefed"] = "briefed"
    system: str = ""
    tools: list[ToolSpec] = []


class ModelReplied(Step):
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
    FACTS = {"kind"}

    type: Literal["recorded"] = "recorded"
    kind: str = ""
    """Tells front ends what the value is, such as `plan`."""
    value: Json = None


class AgentStarted(Event):
    FACTS = {"agent"}

    type: Literal["agent_started"] = "agent_started"
    agent: str
    task: str = ""


class AgentFinished(Event):
    FACTS = {"agent", "stop_reason"}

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

    def fact_names(self) -> set[str]:
        # A name that the model made up is free text.
        return super().fact_names() | {"call", "source"} | ({"tool"} if self.source else set())


class ToolCalled(ToolEvent):
    FACTS = {"step", "risk", "audited"}
    PUBLIC = True
    PRIVATE = {"name", "model_id", "audited", "problem"}

    type: Literal["tool_call"] = "tool_call"
    step: int
    risk: str = ""
    audited: JsonObject = {}
    arguments: Json = {}
    name: str = ""
    model_id: str = ""
    problem: str = ""


class ChangeEvent(ToolEvent):
    user: str
    tenant: str
    digest: str
    """Of the tool's definition, the final arguments and the requester."""
    same: str = ""
    """Equal for two calls that are one change."""


class ApprovalNeeded(ChangeEvent):
    FACTS = {"user", "tenant", "digest", "same", "needs", "roles", "expires"}
    PUBLIC = True
    PRIVATE = {"same"}

    type: Literal["approval_needed"] = "approval_needed"
    needs: int
    roles: list[str] = []
    """Who may approve. Empty when the requester confirms."""
    expires: datetime
    arguments: Json = {}
    card: Card = Field(default_factory=Card)


class Intent(ChangeEvent):
    FACTS = {"user", "tenant", "digest", "same", "key", "needs", "roles", "approvers"}
    FACTS |= {"cap", "amount", "audited"}

    type: Literal["intent"] = "intent"
    key: str
    needs: int = 1
    roles: list[str] = []
    """With `needs`, who may settle an unknown outcome. Empty for the requester."""
    approvers: list[str] = []
    cap: str = ""
    amount: str = ""
    audited: JsonObject = {}
    arguments: Json = None
    """With defaults and bound values, for the receipt."""


class Resent(CallEvent):
    """Another attempt at a change whose outcome is unknown, under the same key."""

    FACTS = {"call"}

    type: Literal["resent"] = "resent"


class ToolResult(ToolEvent):
    FACTS = {"step", "status", "stage", "trusted", "seconds", "worked", "late"}
    FACTS |= {"repeat_of", "answered_by", "reference"}
    PUBLIC = True
    PRIVATE = {"shown", "worked", "images"}

    type: Literal["tool_result"] = "tool_result"
    step: int
    status: Status
    stage: str = ""
    """What decided the status: a check of the gate, `execute`, `reconcile` or `person`."""
    trusted: bool = True
    seconds: float = 0
    worked: float = 0
    late: bool = False
    repeat_of: str = ""
    answered_by: str = ""
    """The fallback tool that gave the result."""
    reference: str = ""
    result: Json = None
    shown: str = ""
    """What the model read, where the result was too long to read whole."""
    images: tuple[Image, ...] = ()


class Asked(CallEvent):
    FACTS = {"call", "begun"}

    type: Literal["question"] = "question"
    begun: bool = False
    name: str = ""
    text: str = ""
    state: Json = None


class Waiting(CallEvent):
    FACTS = {"call", "reason", "until", "worked"}
    PUBLIC = True
    PRIVATE = {"worked"}

    type: Literal["waiting"] = "waiting"
    reason: WaitReason
    until: datetime | None = None
    worked: float = 0
    text: str = ""


class Ending(Event):
    PUBLIC = True

    steps: int = 0
    receipts: list[Receipt] = []
    usage: Usage = Usage()
    no_changes: bool = False
    """The agent could have changed something and did not, whatever its words say."""
    content: str = ""


class Answer(Ending):
    FACTS = {"steps", "receipts", "usage", "no_changes"}

    type: Literal["answer"] = "answer"
    citations: list[Citation] = []
    unsupported: list[str] = []
    """The figures and claims in it that no message, result or calculation backs."""


class Error(Ending):
    FACTS = {"steps", "receipts", "usage", "no_changes", "stop_reason"}

    type: Literal["error"] = "error"
    stop_reason: StopReason
    message: str = ""


# What people record. None of it needs the run's epoch, and each wakes the run.


class UserAction(Event):
    FACTS = {"user", "account"}

    user: str
    account: str = ""


class Voted(UserAction):
    FACTS = UserAction.FACTS | {"call", "approve", "asked"}

    type: Literal["vote"] = "vote"
    call: str
    approve: bool
    asked: int
    """The seq of the request that the vote answers."""
    reason: str = ""


class Resolved(UserAction):
    FACTS = UserAction.FACTS | {"call", "done"}

    type: Literal["resolution"] = "resolution"
    call: str
    done: bool
    reason: str = ""


class Replied(UserAction):
    FACTS = UserAction.FACTS | {"call"}

    type: Literal["reply"] = "reply"
    call: str
    text: str = ""


class Cancelled(UserAction):
    type: Literal["cancel"] = "cancel"


class Resumed(UserAction):
    type: Literal["resume"] = "resume"


# What is only put on record.


class Notice(Event):
    """Such as a refused vote, a guardrail's finding, a revealed value or a late success."""

    FACTS = {"kind", "call", "user", "account", "details"}

    type: Literal["notice"] = "notice"
    kind: str
    call: str = ""
    user: str = ""
    account: str = ""
    details: JsonObject = {}
    """Stored in the clear: never free text."""
    text: str = ""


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
