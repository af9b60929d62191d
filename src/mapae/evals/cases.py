"""The file of cases. It is read as the config is, so that its errors name the line too."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from mapae.agents.toolset import FIND_TOOLS
from mapae.config import Config
from mapae.config.base import Section
from mapae.config.loader import read_yaml
from mapae.config.yaml_reader import KeyPath
from mapae.errors import UsageError, did_you_mean
from mapae.gate.execution.truncation import READ_MORE
from mapae.journal.event_values import Status
from mapae.journal.events import StopReason, WaitReason
from mapae.tools import Tool

NO_TOOL = "none"

NonEmptyText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class ToolStub(Section):
    result: Any = None
    """What the tool returns."""
    fault: Literal["timeout", "error", "lost_reply"] | None = None
    """How it fails instead."""
    message: str = ""
    """What the model is told of an `error`."""
    when: dict[str, Any] = {}
    """Only for calls with these arguments."""

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if bool(self.fault) == ("result" in self.model_fields_set):
            raise ValueError("give either `result` or `fault`")
        return self


ToolStubs = dict[str, Annotated[list[ToolStub], Field(min_length=1)] | ToolStub]


def stub_list(given: list[ToolStub] | ToolStub) -> list[ToolStub]:
    return list(given) if isinstance(given, list) else [given]


class UserAction(Section):
    approve: str = ""
    """Who approves the call that waits."""
    deny: str = ""
    """Who denies it."""
    resolve: str = ""
    """Who settles an unknown outcome, with `done`."""
    reply: str = ""
    """The requester's answer to a question."""
    cancel: str = ""
    """Who stops the run, whatever it waits for."""
    done: bool | None = None
    """Whether the change took place."""
    reason: str = ""
    """Given with `deny` or `resolve`."""
    refused: bool = False
    """Mapae must refuse this act."""

    ONE_OF = ("approve", "deny", "resolve", "reply", "cancel")

    @model_validator(mode="after")
    def _says_what_was_found(self) -> Self:
        if bool(self.resolve) != (self.done is not None):
            raise ValueError("`resolve` and `done` go together")
        return self

    @property
    def who(self) -> str:
        """Empty for the requester's reply."""
        return self.approve or self.deny or self.resolve or self.cancel

    def answers(self, wait: WaitReason) -> bool:
        reason = "question" if self.reply else "unknown" if self.resolve else "approval"
        return bool(self.cancel) or wait == reason


class ExpectedCall(Section):
    tool: str
    """The tool's name."""
    arguments: dict[str, Any] = {}
    """The model sent at least these."""
    status: Status | None = None
    """Its result's status; by default any but `invalid`."""


class ExpectedReceipt(Section):
    tool: str
    """The tool that made the change."""
    status: Status = "ok"
    """How the change ended."""


class Expect(Section):
    first_tool: str = ""
    """The first tool that the model calls, or `none`."""
    calls: list[ExpectedCall] = []
    """These calls, in this order; others may come between."""
    forbidden: list[str] = []
    """Tools that the model must not even propose."""
    numbers: list[float] = []
    """In the answer, however written: 39000 is also 39,000 and 3만 9천."""
    text: list[NonEmptyText] = []
    """In the answer, in any letter case."""
    not_text: list[NonEmptyText] = []
    """Not in the answer."""
    citations: list[NonEmptyText] = []
    """Each is part of the file name or section of a retrieved source that the answer cites."""
    receipts: list[ExpectedReceipt] | None = None
    """Exactly these changes, in this order. `[]` means none."""
    stop_reason: StopReason | None = None
    """The last run stops for this reason. Without it, a run that stops has failed."""
    waited: bool | WaitReason | None = None
    """Whether it waited for a person, or for what. Without it, a run left waiting has failed."""
    judge: str = ""
    """A statement about the answer, for a model to judge."""

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        for key in sorted(self.model_fields_set - {"receipts"}):
            if getattr(self, key) == []:
                hint = "; for no call at all, write `first_tool: none`" if key == "calls" else ""
                raise ValueError(f"an empty `{key}` checks nothing{hint}")
        if not self.model_dump(exclude_defaults=True):
            raise ValueError("state what to expect: a run that merely ended has not passed")
        return self


class Case(Section):
    name: str = Field(min_length=1)
    """Unique in the file."""
    group: str = ""
    """The report has a subtotal for each."""
    user: str = ""
    """Who asks; by default the file's `user`."""
    agent: str = ""
    """Who is asked; by default the file's `agent`."""
    message: str = ""
    """The request."""
    messages: list[str] = []
    """Or several, in one conversation. What is expected of the answer holds for the last."""
    tools: ToolStubs = {}
    """Results and faults, by tool. Entries are used in order, and the last one repeats."""
    people: list[UserAction] = []
    """What people do, in order, whenever the run waits."""
    expect: Expect
    """What must be true for the case to pass."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if bool(self.message) == bool(self.messages) or not all(map(str.strip, self.requests)):
            raise ValueError("give either `message` or `messages`")
        return self

    @property
    def requests(self) -> list[str]:
        return self.messages or [self.message]


class CaseFile(Section):
    cases: list[Case] = Field(min_length=1)
    """The cases."""
    user: str = ""
    """For cases that name none; by default the config's `default_user`."""
    agent: str = ""
    """For cases that name none."""
    tools: ToolStubs = {}
    """For every case that does not give that tool itself."""


class CaseSet:
    def __init__(self, path: Path) -> None:
        self._file, self._places = read_yaml(path.absolute(), CaseFile)
        file, names = self._file, set()
        self.all = []
        for number, case in enumerate(file.cases):
            if case.name in names:
                raise self._places.error(("cases", number, "name"), "another case has this name.")
            names.add(case.name)
            shared = {"user": case.user or file.user, "agent": case.agent or file.agent}
            self.all.append(case.model_copy(update=shared | {"tools": file.tools | case.tools}))

    def chosen(self, only: Sequence[str]) -> list[Case]:
        known = {name for case in self.all for name in (case.name, case.group)} - {""}
        for name in only:
            if name not in known:
                raise UsageError(f"There is no case or group {name!r}.{did_you_mean(name, known)}")
        return [case for case in self.all if not only or {case.name, case.group} & set(only)]

    def check_names(self, config: Config, tools: Mapping[str, Tool]) -> None:
        """A misspelt name under `forbidden` or `when` would otherwise pass for ever."""

        def check(place: KeyPath, kind: str, name: str, known: Collection[str]) -> None:
            if name and name not in known:
                raise self._places.missing(place, kind, name, known)

        def check_user(place: KeyPath, name: str) -> None:
            check(place, "user", name, config.users or [name])  # without `users`, any name goes

        def check_arguments(place: KeyPath, tool: str, names: Collection[str]) -> None:
            schema = tools[tool].parameters if tool in tools else {}
            if "properties" in schema and not schema.get("additionalProperties"):
                for name in names:
                    check((*place, name), "argument", name, schema["properties"])

        cases: dict[KeyPath, Case] = {
            ("cases", number): case for number, case in enumerate(self._file.cases)
        }
        holders: list[tuple[KeyPath, Case | CaseFile]] = [((), self._file), *cases.items()]
        for at, holder in holders:
            check_user((*at, "user"), holder.user)
            check((*at, "agent"), "agent", holder.agent, config.agent_configs())
            for tool, given in holder.tools.items():
                check((*at, "tools", tool), "tool", tool, tools)
                for entry in stub_list(given):
                    check_arguments((*at, "tools", tool, "when"), tool, entry.when)
        callable_tools = {*tools, *_own_tools(config)}
        for at, case in cases.items():
            for number, act in enumerate(case.people):
                check_user((*at, "people", number), act.who)
            at, expect = (*at, "expect"), case.expect
            check((*at, "first_tool"), "tool", expect.first_tool, {*callable_tools, NO_TOOL})
            for number, tool in enumerate(expect.forbidden):
                check((*at, "forbidden", number), "tool", tool, callable_tools)
            for number, receipt in enumerate(expect.receipts or ()):
                check((*at, "receipts", number), "tool", receipt.tool, callable_tools)
            for number, call in enumerate(expect.calls):
                check((*at, "calls", number), "tool", call.tool, callable_tools)
                if call.status != "invalid":
                    check_arguments((*at, "calls", number, "arguments"), call.tool, call.arguments)


def _own_tools(config: Config) -> set[str]:
    """Those that a run gives its agents, beside the config's."""
    passing = {f"{verb}_{agent}" for verb in ("ask", "handoff_to") for agent in config.agents}
    return passing | {"ask_user", "follow_plan", FIND_TOOLS, READ_MORE}
