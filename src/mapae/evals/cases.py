"""The file of cases. It is read as the config is, so that its errors name the line too."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from mapae.config import Config
from mapae.config.base import Section
from mapae.config.load import read_yaml
from mapae.config.places import Place
from mapae.errors import UsageError, nearest
from mapae.journal.events import Status, StopReason, WaitReason

NO_TOOL = "none"


class StandIn(Section):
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


StandIns = dict[str, Annotated[list[StandIn], Field(min_length=1)] | StandIn]


class Act(Section):
    approve: str = ""
    """Who approves the call that waits."""
    deny: str = ""
    """Who denies it."""
    resolve: str = ""
    """Who settles an unknown outcome, with `done`."""
    reply: str = ""
    """The requester's answer to a question."""
    done: bool | None = None
    """Whether the change took place."""
    reason: str = ""
    """Given with `deny` or `resolve`."""
    refused: bool = False
    """Mapae must refuse this act."""

    @model_validator(mode="after")
    def _one_act(self) -> Self:
        if sum(map(bool, (self.approve, self.deny, self.resolve, self.reply))) != 1:
            raise ValueError("give one of `approve`, `deny`, `resolve` and `reply`")
        if bool(self.resolve) != (self.done is not None):
            raise ValueError("`resolve` and `done` go together")
        return self

    @property
    def answers(self) -> WaitReason:
        return "question" if self.reply else "unknown" if self.resolve else "approval"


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
    text: list[Annotated[str, Field(min_length=1)]] = []
    """In the answer, in any letter case."""
    not_text: list[Annotated[str, Field(min_length=1)]] = []
    """Not in the answer."""
    citations: list[Annotated[str, Field(min_length=1)]] = []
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
    tools: StandIns = {}
    """Results and faults, by tool. Entries are used in order, and the last one repeats."""
    people: list[Act] = []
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
    tools: StandIns = {}
    """For every case that does not give that tool itself."""


class Cases:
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
                raise UsageError(f"There is no case or group {name!r}.{nearest(name, known)}")
        return [case for case in self.all if not only or {case.name, case.group} & set(only)]

    def check_names(self, config: Config, tools: set[str], own_tools: set[str]) -> None:
        """A misspelt name under `forbidden` would otherwise pass for ever."""
        known = {
            "tool": tools,
            "called tool": tools | own_tools,
            "agent": set(config.agent_configs()),
            "user": set(config.users),
        }
        for place, kind, name in self._names():
            # Without `users`, the config takes any name.
            if name and name not in known[kind] and (kind != "user" or config.users):
                raise self._places.missing(place, kind.split()[-1], name, known[kind])

    def _names(self) -> Iterator[tuple[Place, str, str]]:
        cases = [(("cases", number), case) for number, case in enumerate(self._file.cases)]
        holders: list[tuple[Place, Case | CaseFile]] = [((), self._file), *cases]
        for at, holder in holders:
            yield (*at, "user"), "user", holder.user
            yield (*at, "agent"), "agent", holder.agent
            yield from (((*at, "tools", name), "tool", name) for name in holder.tools)
        for at, case in cases:
            for number, act in enumerate(case.people):
                yield (*at, "people", number), "user", act.approve or act.deny or act.resolve
            expect = case.expect
            called = {
                "first_tool": [expect.first_tool] if expect.first_tool != NO_TOOL else [],
                "calls": [call.tool for call in expect.calls],
                "forbidden": expect.forbidden,
                "receipts": [receipt.tool for receipt in expect.receipts or ()],
            }
            for key, names in called.items():
                yield from (((*at, "expect", key), "called tool", name) for name in names)
