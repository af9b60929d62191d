"""The schema of a cases file. It is read like the config, so its errors also name the line."""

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
    """Simulate this failure instead of returning a result."""
    message: str = ""
    """The error message that the model sees for `fault: error`."""
    when: dict[str, Any] = {}
    """Use this entry only for calls with these arguments."""

    @model_validator(mode="after")
    def _check_result_or_fault(self) -> Self:
        if bool(self.fault) == ("result" in self.model_fields_set):
            raise ValueError("give either `result` or `fault`")
        return self


ToolStubs = dict[str, Annotated[list[ToolStub], Field(min_length=1)] | ToolStub]


def stub_list(given: list[ToolStub] | ToolStub) -> list[ToolStub]:
    return list(given) if isinstance(given, list) else [given]


class CaseAction(Section):
    approve: str = ""
    """The user who approves the waiting call."""
    deny: str = ""
    """The user who denies it."""
    resolve: str = ""
    """The user who resolves an unknown outcome. It needs `done`."""
    reply: str = ""
    """The requester's answer to a question."""
    cancel: str = ""
    """The user who cancels the run, whatever it is waiting for."""
    done: bool | None = None
    """Whether the change took place."""
    reason: str = ""
    """The reason given with `deny` or `resolve`."""
    refused: bool = False
    """Expect Mapae to refuse this action."""

    ONE_OF = ("approve", "deny", "resolve", "reply", "cancel")

    @model_validator(mode="after")
    def _check_resolve_has_done(self) -> Self:
        if bool(self.resolve) != (self.done is not None):
            raise ValueError("`resolve` and `done` go together")
        return self

    @property
    def actor(self) -> str:
        """The acting user. Empty for a reply, which comes from the requester."""
        return self.approve or self.deny or self.resolve or self.cancel

    def applies_to(self, wait: WaitReason) -> bool:
        reason = "question" if self.reply else "unknown" if self.resolve else "approval"
        return bool(self.cancel) or wait == reason


class ExpectedCall(Section):
    tool: str
    """The tool's name."""
    arguments: dict[str, Any] = {}
    """The call must include these arguments."""
    status: Status | None = None
    """The result's status. By default any except `invalid`."""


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
    """Numbers that the answer must contain, in any notation: 39000 matches 39,000 and 3만 9천."""
    text: list[NonEmptyText] = []
    """Text that the answer must contain, ignoring case."""
    not_text: list[NonEmptyText] = []
    """Text that the answer must not contain."""
    citations: list[NonEmptyText] = []
    """Each is part of the file name or section of a retrieved source that the answer cites."""
    receipts: list[ExpectedReceipt] | None = None
    """Exactly these changes, in this order. `[]` means none."""
    stop_reason: StopReason | None = None
    """The last run must stop for this reason. If omitted, a stopped run fails the case."""
    waited: bool | WaitReason | None = None
    """Whether the run must wait, or for what. If omitted, a run left waiting fails the case."""
    judge: str = ""
    """A statement about the answer, for a model to judge."""

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        for key in sorted(self.model_fields_set - {"receipts"}):
            if getattr(self, key) == []:
                hint = "; for no call at all, write `first_tool: none`" if key == "calls" else ""
                raise ValueError(f"an empty `{key}` checks nothing{hint}")
        if not self.model_dump(exclude_defaults=True):
            raise ValueError("state what to expect; a case with no expectation checks nothing")
        return self


class Case(Section):
    name: str = Field(min_length=1)
    """The case's name, unique in the file."""
    group: str = ""
    """A group name. The report has a subtotal for each group."""
    user: str = ""
    """The requester. By default the file's `user`."""
    agent: str = ""
    """The agent. By default the file's `agent`."""
    message: str = ""
    """The request."""
    messages: list[str] = []
    """Several requests in one conversation. Expectations of the answer apply to the last."""
    tools: ToolStubs = {}
    """Stubbed results and faults, by tool. Entries are used in order, and the last one repeats."""
    people: list[CaseAction] = []
    """The actions that people take, in order, whenever the run waits."""
    expect: Expect
    """What must be true for the case to pass."""

    @model_validator(mode="after")
    def _check_has_message(self) -> Self:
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
    """The default requester for the cases. By default the config's `default_user`."""
    agent: str = ""
    """The default agent for the cases."""
    tools: ToolStubs = {}
    """Stubs for all cases. A case's own stub for a tool takes precedence."""


class CaseSet:
    """The cases of one file, with the file's defaults applied to each."""

    def __init__(self, path: Path) -> None:
        self._file, self._locations = read_yaml(path.absolute(), CaseFile)
        file, names = self._file, set()
        self.all = []
        for number, case in enumerate(file.cases):
            if case.name in names:
                raise self._locations.error(
                    ("cases", number, "name"), "another case has this name."
                )
            names.add(case.name)
            shared = {"user": case.user or file.user, "agent": case.agent or file.agent}
            self.all.append(case.model_copy(update=shared | {"tools": file.tools | case.tools}))

    def select(self, only: Sequence[str]) -> list[Case]:
        known = {name for case in self.all for name in (case.name, case.group)} - {""}
        for name in only:
            if name not in known:
                raise UsageError(f"There is no case or group {name!r}.{did_you_mean(name, known)}")
        return [case for case in self.all if not only or {case.name, case.group} & set(only)]

    def check_names(self, config: Config, tools: Mapping[str, Tool]) -> None:
        """Reject unknown names. A typo under `forbidden` or `when` would otherwise always pass."""

        def check(key_path: KeyPath, kind: str, name: str, known: Collection[str]) -> None:
            if name and name not in known:
                raise self._locations.missing(key_path, kind, name, known)

        def check_user(key_path: KeyPath, name: str) -> None:
            check(
                key_path, "user", name, config.users or [name]
            )  # without `users`, any name is valid

        def check_arguments(key_path: KeyPath, tool: str, names: Collection[str]) -> None:
            schema = tools[tool].parameters if tool in tools else {}
            if "properties" in schema and not schema.get("additionalProperties"):
                for name in names:
                    check((*key_path, name), "argument", name, schema["properties"])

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
        callable_tools = {*tools, *_internal_tool_names(config)}
        for at, case in cases.items():
            for number, action in enumerate(case.people):
                check_user((*at, "people", number), action.actor)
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


def _internal_tool_names(config: Config) -> set[str]:
    """Return the names of the internal tools that a run adds to the config's."""
    delegation = {f"{verb}_{agent}" for verb in ("ask", "handoff_to") for agent in config.agents}
    return delegation | {"ask_user", "follow_plan", FIND_TOOLS, READ_MORE}
