"""What every source yields: a `Tool`, and the ways in which running one can end."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from mapae.config.contract import Contract, Risk
from mapae.messages import Image, ToolSpec
from mapae.schemas import has_enum_default
from mapae.users import User
from mapae.values import Json, JsonObject

SIGN_IN = "sign-in"
"""The state of an `InputNeeded` that the requester answers by signing in."""


class ToolError(Exception):
    """A definite failure: nothing was changed. The model reads the message."""


class Unreachable(ToolError):
    """A definite failure that may pass: no connection was made, or the service said 429."""


class NoReply(Exception):
    """The request may have had its effect: a lost reply, a timeout, a 408 or a 5xx."""


class RemoteError(Exception):
    """An error reply that may have come after the effect, unless `errors: definite` is set."""


class NeedsReassessment(Exception):
    """A call that `assess` took for a read is about to change something, and is holding it back."""


class NoProgress(Exception):
    """From `assess`: the run's calls have stopped having any effect."""


class InputNeeded(Exception):
    """The tool is run again once the requester has answered.

    It has changed nothing yet, unless it has `begun`: then leaving it unanswered is `unknown`.
    """

    def __init__(self, question: str, state: Json = None, *, begun: bool = False) -> None:
        super().__init__(question)
        self.state = state
        self.begun = begun


@dataclass(frozen=True)
class UserAnswer:
    """The requester's reply to an `InputNeeded`, with the state that it carried."""

    text: str
    state: Json


@dataclass(frozen=True)
class Context:
    """What a tool knows beside its arguments. None of it comes from the model."""

    user: User
    key: str = ""
    """The same on every attempt at one change, and never the same for another."""
    run: str = ""
    call: str = ""
    conversation: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    """For a tool that speaks HTTP: the key, under the contract's `idempotency.header`."""
    answers: tuple[UserAnswer, ...] = ()
    mask: Callable[[Json], Json] = lambda value: value
    """A value as the model would read it, for a tool that covers personal data in a picture."""
    found: Callable[[str], dict[str, str]] = lambda text: {}
    """The kind of each value in a text that this conversation masks."""
    learn: Callable[[Mapping[str, str]], None] = lambda kinds: None
    """Have this conversation mask what another one had `found`."""


@dataclass(frozen=True)
class Output:
    """A result with pictures or a reference. Any other result is just returned."""

    value: Json
    images: tuple[Image, ...] = ()
    reference: str = ""
    """The other side's id for the change, such as an A2A task. It goes on the receipt."""


@dataclass(frozen=True)
class Assessment:
    """What one call would do, from a tool whose risk depends on what it is aimed at."""

    risk: Risk
    state: Json = None
    """Shown on the card and part of the digest: when it changes, the approval is void."""
    image: Image | None = None


Executor = Callable[[JsonObject, Context], Awaitable[Json]]


@dataclass(frozen=True, eq=False)
class Tool:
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
    """Slow work that a read needs first, such as indexing. Its timeout starts afterwards."""
    internal: bool = False
    """Belongs to `agents/`: passes stages 1 to 4, keeps placeholders and needs no intent."""
    remote: bool = False
    """Its server may be another Mapae, whose results hold that one's placeholders."""
    result_fields: Callable[[], Iterable[str]] = tuple
    """The dotted paths in its result, where it declares them. Only steering asks."""

    @property
    def risk(self) -> Risk:
        return self.contract.risk or "sensitive"

    @property
    def changes(self) -> bool:
        return self.risk != "read"

    @cached_property
    def hidden(self) -> frozenset[str]:
        """The arguments that the gate fills in and the model may not."""
        key_argument = self.contract.key_argument
        return frozenset([*self.contract.bind, *([key_argument] if key_argument else [])])

    @cached_property
    def choices(self) -> frozenset[str]:
        """Enums whose default would choose an action, so that the model must state them."""
        fields = self.parameters.get("properties", {}) if self.changes else {}
        return frozenset(
            name
            for name, schema in fields.items()
            if name not in self.hidden and has_enum_default(schema, self.parameters)
        )

    @cached_property
    def spec(self) -> ToolSpec:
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
