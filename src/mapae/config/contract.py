"""The `tools` section: each tool's contract, which the gate enforces."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mapae.config.base import Duration, Period, Section

MAX_MANAGER_LEVELS = 10

Risk = Literal["read", "write", "sensitive", "critical"]
FieldRule = Literal["show", "mask", "drop", "range"]


class Rule(Section):
    rule: str
    """A CEL condition over `args`, `user`, `now` and `found`. Only `true` passes."""
    otherwise: str = Field("", alias="else")
    """What the model is told when the rule does not pass."""


class Precheck(Section):
    tool: str
    """The `read` tool to call. Rules see its result as `found`."""
    args: dict[str, str] = {}
    """The tool's arguments, each a CEL expression."""


class Reconcile(Precheck):
    done: str
    """CEL over `found`: true when the change took place."""


class Cap(Section):
    sum: str = "1"
    """CEL for what one call adds: a number, or a list of them. The default counts calls."""
    max: Decimal = Field(ge=0)
    """The highest total allowed."""
    per: str = "user"
    """Whose total it is: `user`, `tenant`, `all`, or CEL such as `args.order_id`."""
    within: Period = timedelta(days=1)
    """The calendar's `day` or `month` in `timezone`, or a rolling span such as `1d`."""
    shared: str = ""
    """A name. Caps of several tools that have the same name share one total."""


class ApprovalStep(Section):
    roles: list[str] = []
    """A signer needs one of these."""
    manager: int | None = Field(None, ge=1, le=MAX_MANAGER_LEVELS)
    """1 is the requester's manager, and 2 is that person's manager."""
    count: int = Field(1, ge=1, le=20)
    """How many people with the roles must sign."""
    when: str = ""
    """CEL. The step is skipped if it is false."""

    ONE_OF = ("roles", "manager")

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        if self.manager and self.count > 1:
            raise ValueError("a `manager` step is one person, so it takes no `count`")
        return self


class Approval(Section):
    count: int | None = Field(None, ge=1)
    """Approvals needed, never from the requester. By default 2 for a `critical` tool, else 1."""
    roles: list[str] = Field(["approver"], min_length=1)
    """An approver needs one of these roles."""
    expires: Duration = timedelta(hours=24)
    """How long the call may wait for approval."""
    when: str = ""
    """A CEL condition. If it is false, the call needs no approval and is treated as a `write`."""
    line: list[ApprovalStep] = Field([], max_length=20)
    """Steps that sign in order, in place of `count` and `roles`."""

    @model_validator(mode="after")
    def _check_line(self) -> Self:
        if "line" in self.model_fields_set and not self.line:
            raise ValueError("`line` needs at least one step")
        if self.line and {"count", "roles"} & self.model_fields_set:
            raise ValueError("with `line`, put `count` and `roles` in its steps")
        return self

    def steps(self, risk: Risk) -> list[ApprovalStep]:
        count = self.count or (2 if risk == "critical" else 1)
        return self.line or [ApprovalStep.model_construct(roles=self.roles, count=count)]


class Idempotency(Section):
    header: str = ""
    """The HTTP header that carries the key."""
    argument: str = ""
    """The argument that carries the key. The model does not see it."""

    ONE_OF = ("header", "argument")


class OutcomeRules(Section):
    ok: str
    """CEL over `result`: true when the call succeeded."""
    failed: str = ""
    """CEL over `result`: true when it was refused and nothing was changed."""


class Parameter(Section):
    name: str = ""
    """A new name. A nested field that is named becomes a top-level parameter."""
    description: str = ""
    """What the model is told about it."""
    value: Any = None
    """A constant that is always sent. The model does not see the field."""
    hide: bool = False
    """Never send this optional field. The model does not see it."""

    @property
    def is_constant(self) -> bool:
        return "value" in self.model_fields_set

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.name and not self.name.isidentifier():
            raise ValueError("a name may have only letters, digits and underscores")
        if bool(self.name or self.description) + self.is_constant + self.hide != 1:
            raise ValueError("give a `name` or `description`, or a `value`, or `hide: true`")
        return self


class Contract(Section):
    name: str = ""
    """A new name for the tool, which the model and the rest of the config use."""
    description: str = ""
    """A new description for the model."""
    parameters: dict[str, Parameter] = {}
    """Changes to its parameters, by path in the source's schema, such as `body.amount`."""
    result: list[str] | None = Field(None, min_length=1)
    """The paths of the result's fields that the model reads. By default all of them."""
    risk: Risk | None = None
    """`read`, `write`, `sensitive` or `critical`. A tool that nobody classified is `sensitive`."""
    roles: list[str] | None = None
    """The user needs one of these roles. If omitted, any user may call the tool."""
    bind: dict[str, str] = {}
    """Arguments that the gate fills in: `user.id`, `user.tenant`, `user.roles` or `user.NAME`."""
    require: list[Rule] = []
    """Rules that must all pass."""
    precheck: Precheck | None = None
    """A lookup that runs before the rules, to fetch the owner or the current state."""
    cap: Cap | list[Cap] | None = None
    """A limit on the sum of calls over time, or a list of limits that all apply."""
    approval: Approval | None = None
    """Who must approve."""
    outcome: OutcomeRules | None = None
    """How to classify a result. A change that is neither `ok` nor `failed` is `unknown`."""
    idempotency: Idempotency | bool = False
    """Where to send an idempotency key, so that a change can be resent. `true`: `ctx.key`."""
    reconcile: Reconcile | None = None
    """A lookup that finds out whether a change took place after its reply was lost."""
    same_if: list[str] | Literal[False] | None = None
    """Arguments that identify a duplicate. By default all but free text. `false`: no check."""
    trusted: bool = False
    """Declares that the result never contains text written by an outsider."""
    external: bool | list[str] = False
    """The tool sends data outside. A list names the kinds of personal data that it may receive."""
    errors: Literal["definite", "indefinite"] = "indefinite"
    """`definite`: an MCP or A2A error reply means that nothing was changed."""
    fallback: list[str] = []
    """`read` tools to try in order when this one fails."""
    fields: dict[str, FieldRule] = {}
    """What the model sees of each result field: `show`, `mask`, `drop` or `range`."""
    free: list[str] = []
    """Arguments that the model may invent, even if they look like identifiers or amounts."""
    audit: list[str] = []
    """Arguments to keep readable for the whole audit period."""
    card: str = ""
    """One line for approvers, such as `Refund {amount} won; cannot be undone`."""

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-]{0,64}", name):
            raise ValueError("model servers accept up to 64 of A-Z, a-z, 0-9, _ and - in a name")
        return name

    @property
    def caps(self) -> list[Cap]:
        return [self.cap] if isinstance(self.cap, Cap) else self.cap or []

    @property
    def key_argument(self) -> str:
        return self.idempotency.argument if isinstance(self.idempotency, Idempotency) else ""

    @property
    def key_header(self) -> str:
        return self.idempotency.header if isinstance(self.idempotency, Idempotency) else ""
