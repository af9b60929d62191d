"""The `agents` and `limits` sections."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self

from pydantic import Field, GetPydanticSchema, WrapValidator, model_validator
from pydantic_core import core_schema
from typing_extensions import TypeVar

from mapae.config.base import Section
from mapae.config.contract import Approval
from mapae.config.sources import McpContext

ModelRole = Literal["planner", "worker", "writer", "router", "reviewer"]

OutputT = TypeVar("OutputT", default=Any, covariant=True)
# Not validated here: it is checked when the patterns are loaded, with better messages.
OutputSpec = Annotated[
    type[OutputT] | dict[str, Any] | str | None,
    GetPydanticSchema(lambda *_: core_schema.any_schema()),
]

# A tool's name. In Python it may also be a function, which `Runtime.open` replaces with its name.
if TYPE_CHECKING:
    ToolName = Any
else:
    ToolName = Annotated[
        str, WrapValidator(lambda tool, validate: tool if callable(tool) else validate(tool))
    ]

_REQUIRED_KEY_BY_PATTERN = {
    "router": "agents",
    "sequence": "agents",
    "parallel": "agents",
    "reflect": "criteria",
}


class Limits(Section):
    steps: int = Field(25, ge=1)
    """Model calls in one run, sub-agents included."""
    tokens: int = Field(500_000, ge=1)
    """Input and output tokens in one run."""
    cost: float | None = Field(None, gt=0)
    """The cost of one run, in the unit of the models' `price`."""
    seconds: float = Field(600, gt=0)
    """Working time. Waiting for a person and loading a model do not count."""
    errors: int = Field(3, ge=1)
    """Consecutive steps in which no call succeeded."""
    tool_seconds: float = Field(30, gt=0)
    """The timeout for one attempt at a tool call."""
    repairs: int = Field(2, ge=0)
    """Retries after a reply with no valid call and no answer."""


class CodeCriterion(Section):
    json_schema: Any = Field(None, alias="schema")
    """The answer is JSON that fits this JSON Schema, or this Pydantic model (`FILE:NAME`)."""
    rule: str = ""
    """A CEL condition over `answer` and `evidence`."""
    function: str = ""
    """`FILE:NAME` of a function of the answer and the evidence. It returns a problem or None."""
    otherwise: str = Field("", alias="else")
    """The feedback for the writer when the criterion fails."""

    ONE_OF = ("json_schema", "rule", "function")


class Agent(Section, Generic[OutputT]):
    """One entry of `agents:`. In Python, `tools` may hold functions, and `output` a class."""

    description: str = ""
    """What the agent is for. Routers and other agents use this to choose it."""
    instructions: str = ""
    """Added to the default system prompt."""
    tools: list[ToolName] = []
    """The tools that the agent may call."""
    sources: list[str] = []
    """The agent may call every tool of these sources."""
    model: str = "default"
    """A name under `models`."""
    models: dict[ModelRole, str] = {}
    """Another model for a role: `planner`, `worker`, `writer`, `router` or `reviewer`."""
    context: list[McpContext] = []
    """MCP resources and prompts that the model reads before the request."""
    limits: Limits = Limits()
    """Overrides the top-level `limits` for runs that start with this agent."""
    # `strict` makes Pydantic's mypy plugin type this keyword, and so infer `OutputT` from it.
    output: OutputSpec[OutputT] = Field(None, strict=True)
    """The answer is JSON that fits this JSON Schema, or this Pydantic model (`FILE:NAME`)."""
    pattern: str | Callable[..., Any] = "react"
    """A built-in pattern, or `FILE:NAME` of your own."""
    graph: Any = None
    """`FILE:NAME` of a `Graph`, in place of a pattern."""
    handoffs: list[str] = []
    """Agents to which this one may hand off the whole request."""
    delegates: list[str] = []
    """Agents that this one may call as tools."""
    ask_user: bool = False
    """Give the agent a tool for asking the user a question."""
    agents: list[str] = []
    """`router`: the specialists. `sequence` and `parallel`: the steps."""
    general: str = ""
    """`router`: the agent that answers when no specialist fits. By default the router itself."""
    confidence: float = Field(0.6, ge=0, le=1)
    """`router`: the minimum confidence for choosing a specialist."""
    approve_plan: bool | Approval = False
    """`plan_execute`: the requester confirms each plan, or these approvers do."""
    replans: int = Field(1, ge=0, le=10)
    """`plan_execute`: how many times to replan after a step has failed twice."""
    criteria: list[str | CodeCriterion] = []
    """`reflect`: the criteria for the answer. The reviewing model judges those given as text."""
    revisions: int = Field(2, ge=0, le=10)
    """`reflect`: how many times the draft may be revised."""
    depth: int = Field(2, ge=1, le=5)
    """`decompose`: how many levels deep a task may be split."""
    width: int = Field(4, ge=2, le=12)
    """`decompose`: the maximum number of parts in one split."""

    @model_validator(mode="before")
    @classmethod
    def _graph_as_pattern(cls, given: Any) -> Any:
        """Accept `pattern: {graph: FILE:NAME}` as another spelling of `graph: FILE:NAME`."""
        pattern = given.get("pattern") if isinstance(given, dict) else None
        if isinstance(pattern, dict) and list(pattern) == ["graph"]:
            return {key: value for key, value in given.items() if key != "pattern"} | pattern
        return given

    @model_validator(mode="after")
    def _check_pattern_keys(self) -> Self:
        key = _REQUIRED_KEY_BY_PATTERN.get(self.pattern) if isinstance(self.pattern, str) else None
        if key and not getattr(self, key):
            raise ValueError(f"the pattern {self.pattern} needs `{key}`")
        return self

    def model_for(self, role: ModelRole) -> str:
        return self.models.get(role, self.model)
