"""The schema of a file of policy cases. It is read like the config, so errors name the line."""

import re
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from mapae.config.base import Section
from mapae.config.users import UserConfig
from mapae.gate.approvals.line import PERSON
from mapae.gate.dry_run import Verdict
from mapae.journal.event_values import LineStep


def _parse_time(value: object) -> datetime:
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    except ValueError:
        moment = datetime.min
    if not 1971 <= moment.year <= 9000:
        raise ValueError("write a time such as 2027-01-04T10:00 or 2027-01-04T10:00:00+09:00")
    return moment


Time = Annotated[datetime, BeforeValidator(_parse_time)]


class ExpectedStep(Section):
    roles: list[str] = []
    """Exactly the roles that may sign the step."""
    manager: int | None = None
    """The step is the manager's at this level."""
    user: str = ""
    """The step is a manager's, and that is this user."""
    count: int | None = None
    """How many people must sign."""

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.roles or self.manager or self.user):
            raise ValueError("give `roles`, `manager` or `user`")
        return self


class EarlierCall(Section):
    arguments: dict[str, Any] = {}
    """The call's arguments."""
    tool: str = ""
    """By default the case's tool."""
    user: str = ""
    """By default the case's user."""
    at: Time | None = None
    """By default just before the case."""
    found: Any = None
    """What its precheck returned, if a cap reads that. By default the case's `found`."""
    same_conversation: bool = False
    """It is in the case's conversation, so it also adds up toward an approval's `when`."""


class PolicyCase(Section):
    name: str = ""
    """Shown in the report. By default the case's number."""
    user: str = ""
    """The requester. By default `default_user`."""
    at: Time | None = None
    """The time of the call, in `timezone` unless it has an offset. By default now."""
    agent: str = ""
    """The agent that makes the call. By default any agent that lists the tool."""
    tool: str
    """The tool, by the name that the model sees."""
    arguments: dict[str, Any] = {}
    """The arguments that the model writes, with real values."""
    found: Any = None
    """What the precheck returns. If omitted, it finds nothing."""
    earlier: list[EarlierCall] = []
    """Calls that were already made. They count toward caps."""
    untrusted: bool = False
    """The model has read untrusted text, so the requester must confirm a `write`."""
    expect: Verdict
    """The gate's decision."""
    line: list[str | ExpectedStep] | None = None
    """With `approval`: the steps in order. A text is a role, the manager's id, or `manager`."""
    rule: str = ""
    """With `denied`: the key that must deny it, such as `roles`, `require.0` or `cap.1`."""

    @model_validator(mode="after")
    def _check_expectation(self) -> Self:
        if self.line and self.expect != "approval":
            raise ValueError("`line` goes with `expect: approval`")
        if self.rule and self.expect != "denied":
            raise ValueError("`rule` goes with `expect: denied`")
        return self


class PolicyCaseFile(Section):
    cases: list[PolicyCase] = Field(min_length=1)
    """The cases. Each is judged on its own."""
    users: dict[str, UserConfig] = {}
    """Users to add to the config's, such as those who come from single sign-on."""


def matches(expected: str | ExpectedStep, step: LineStep) -> bool:
    if isinstance(expected, ExpectedStep):
        return (
            (not expected.roles or set(expected.roles) == set(step.roles))
            and (not expected.user or step.roles == [PERSON + expected.user])
            and expected.manager in (None, step.manager)
            and expected.count in (None, step.needs)
        )
    if step.manager and (level := re.fullmatch(r"manager\W*(\d*)", expected)):
        return level[1] in ("", str(step.manager))
    return expected in step.roles or PERSON + expected in step.roles


def step_name(step: LineStep) -> str:
    """Name a step as `lee`, `dept_head` or `2 × compliance or legal`."""
    who = " or ".join(role.removeprefix(PERSON) for role in step.roles)
    return f"{step.needs} × {who}" if step.needs > 1 else who
