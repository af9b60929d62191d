"""`Tool`, the `Context` that it is called with, and the exceptions that it may raise."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic

from typing_extensions import TypeVar

from mapae.config.contract import Contract, Risk
from mapae.idempotency_keys import KeyFormat, accepted_format
from mapae.json_paths import Steps, value_at, with_value
from mapae.messages import Image, ToolSpec
from mapae.schemas import has_enum_default
from mapae.users import User
from mapae.values import Json, JsonObject

DepsT = TypeVar("DepsT", default=Any, covariant=True)

SIGN_IN = "sign-in"
"""The `state` of an `InputNeeded` that asks the requester to sign in."""


class ToolError(Exception):
    """The tool failed and changed nothing. The model reads the message."""


class Unreachable(ToolError):
    """A failure that is safe to retry: no connection was made, or the service answered 429."""


class NoReply(Exception):
    """The request may have taken effect: its reply was lost, timed out, or was a 408 or 5xx."""


class RemoteError(Exception):
    """An error reply. Unless `errors: definite` is set, the request may have taken effect."""


class NeedsReassessment(Exception):
    """A call that `assess` classed as a read would make a change, so it must be checked again."""


class NoProgress(Exception):
    """Raised by `assess` when the run's calls no longer have any effect."""


class InputNeeded(Exception):
    """Asks the requester a question. The tool runs again with the answer.

    Set `begun` if the tool may already have changed something. The outcome is then `unknown` if
    nobody answers.
    """

    def __init__(self, question: str, state: Json = None, *, begun: bool = False) -> None:
        super().__init__(question)
        self.state = state
        self.begun = begun


@dataclass(frozen=True)
class UserAnswer:
    """The requester's reply to an `InputNeeded`, with that exception's `state`."""

    text: str
    state: Json


@dataclass(frozen=True)
class Context(Generic[DepsT]):
    """Information for a tool about its call. None of it comes from the model.

    A function gets it through a parameter of type `Context`, or `Context[Deps]` to use `deps`.
    """

    user: User
    """The requester."""
    key: str = ""
    """The idempotency key: unique to this change, and the same on every attempt at it."""
    run: str = ""
    """The id of the run."""
    call: str = ""
    """The id of the call."""
    conversation: str = ""
    """The id of the conversation."""
    deps: DepsT = None  # type: ignore[assignment]
    """The object given to `Runtime.open(deps=...)`, such as a database client."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """For an HTTP request: the key under the name in the contract's `idempotency.header`."""
    answers: tuple[UserAnswer, ...] = ()
    mask: Callable[[Json], Json] = lambda value: value
    """Masks a value as it would be for the model. Used to redact personal data in images."""
    found: Callable[[str], dict[str, str]] = lambda text: {}
    """Returns the values in a text that this conversation masks, each with its kind."""
    learn: Callable[[Mapping[str, str]], None] = lambda kinds: None
    """Makes this conversation mask the values that `found` returned in another one."""


@dataclass(frozen=True)
class Output:
    """A tool's result with images or a reference. A plain result needs no wrapper."""

    value: Json
    images: tuple[Image, ...] = ()
    reference: str = ""
    """The remote system's id for the change, such as an A2A task. The receipt shows it."""
    summaries: Mapping[tuple[str, ...], Json] = field(default_factory=dict)
    """Set by the gate: the masked summary of each table in the result, by its path."""
    stored: tuple[str, ...] = ()
    """Set by the gate: the names of the tables that it stored."""


@dataclass(frozen=True)
class Assessment:
    """The risk of one call, for a tool whose risk depends on its target, such as a click."""

    risk: Risk
    state: Json = None
    """Shown on the card and included in the digest, so an approval is void if it changes."""
    image: Image | None = None


Executor = Callable[[JsonObject, Context], Awaitable[Json]]


@dataclass(frozen=True)
class Original:
    """A reshaped tool as its source offers it, and how to build the arguments that it takes."""

    tool: "Tool"
    moved: Mapping[Steps, str] = field(default_factory=dict)
    """The top-level argument that holds each renamed field."""
    constants: Mapping[Steps, Json] = field(default_factory=dict)
    shown_constants: Mapping[Steps, Json] = field(default_factory=dict)
    """The constants for people to read, without those that may be secrets."""
    objects: Sequence[Steps] = ()
    """The objects that must be sent even if they are empty."""

    def arguments(
        self, given: JsonObject, constants: Mapping[Steps, Json] | None = None
    ) -> JsonObject:
        """Return the source's arguments for those of the reshaped tool."""
        values = {steps: given[name] for steps, name in self.moved.items() if name in given}
        values |= self.constants if constants is None else constants
        sent = {name: value for name, value in given.items() if name not in self.moved.values()}
        for steps in sorted({*values, *self.objects}, key=lambda steps: (len(steps), steps)):
            value = values[steps] if steps in values else value_at(sent, ".".join(steps)) or {}
            sent = with_value(sent, steps, value)
        return sent


@dataclass(frozen=True, eq=False)
class Tool:
    """A tool from any source: its schema, its contract and the function that runs it."""

    name: str
    description: str
    parameters: JsonObject
    """The full JSON Schema, which the gate checks. Any `$ref` is local."""
    execute: Executor
    source: str = "python"
    contract: Contract = field(default_factory=Contract)
    brief_parameters: JsonObject | None = None
    """A shorter schema to offer the model, where the full one is too long."""
    assess: Callable[[JsonObject, Context], Awaitable[Assessment]] | None = None
    prepare: Callable[[Context], Awaitable[None]] | None = None
    """Slow setup that must precede a read, such as indexing. The timeout starts after it."""
    internal: bool = False
    """A tool of the runtime itself, such as a handoff. It gets placeholders, and has no intent."""
    card_fields: Mapping[str, Any] = field(default_factory=dict)
    """For an internal tool: replaces fields of its approval card."""
    remote: bool = False
    """The server may be another Mapae, whose results contain placeholders of its own."""
    result_fields: Callable[[], Iterable[str]] = tuple
    """Returns the dotted paths of the result's declared fields."""
    original: Original | None = None
    """Set if the contract has reshaped the tool."""

    @property
    def risk(self) -> Risk:
        return self.contract.risk or "sensitive"

    @property
    def source_name(self) -> str:
        """Its name before the contract renamed it, which is its key under `tools:`."""
        return self.original.tool.name if self.original else self.name

    @property
    def changes(self) -> bool:
        return self.risk != "read"

    @cached_property
    def described_parameters(self) -> JsonObject:
        """The schema with the tool's description, which may say how a date is written."""
        return self.parameters | {"description": self.description}

    @cached_property
    def hidden(self) -> frozenset[str]:
        """The arguments that the gate fills in. The model neither sees nor sets them."""
        key_argument = self.contract.key_argument
        return frozenset([*self.contract.bind, *([key_argument] if key_argument else [])])

    @cached_property
    def key_format(self) -> KeyFormat | None:
        """The form of the idempotency key that its argument accepts, or None if there is none."""
        schema = self.parameters.get("properties", {}).get(self.contract.key_argument)
        return accepted_format(schema, self.parameters)

    @cached_property
    def choices(self) -> frozenset[str]:
        """The enum arguments of a change that the model must give although they have a default."""
        fields = self.parameters.get("properties", {}) if self.changes else {}
        return frozenset(
            name
            for name, schema in fields.items()
            if name not in self.hidden and has_enum_default(schema, self.parameters)
        )

    @cached_property
    def spec(self) -> ToolSpec:
        """The definition that the model is shown."""
        schema = self.brief_parameters or self.parameters
        properties = {
            name: {k: v for k, v in field.items() if k != "default"}
            if name in self.choices
            else field
            for name, field in schema.get("properties", {}).items()
            if name not in self.hidden
        }
        required = [n for n in properties if n in schema.get("required", ()) or n in self.choices]
        parameters = {**schema, "type": "object", "properties": properties, "required": required}
        return ToolSpec(name=self.name, description=self.description, parameters=parameters)
