"""`tools:` says what each tool may do, and on whose word."""

from datetime import timedelta
from decimal import Decimal
from typing import Literal

from pydantic import Field

from mapae.config.base import Duration, Section

Risk = Literal["read", "write", "sensitive", "critical"]
FieldRule = Literal["show", "mask", "drop", "range"]


class Rule(Section):
    rule: str
    """CEL over `args`, `user`, `now` and `found`. Only `true` passes."""
    otherwise: str = Field("", alias="else")
    """What the model is told when the rule does not pass."""


class Precheck(Section):
    tool: str
    """A `read` tool. Its result is `found`."""
    args: dict[str, str] = {}
    """Its arguments, each in CEL."""


class Reconcile(Precheck):
    done: str
    """CEL over `found`: true when the change took place."""


class Cap(Section):
    sum: str = "1"
    """CEL for what one call adds. The default counts calls."""
    max: Decimal = Field(ge=0)
    """The most that the sum may reach."""
    per: str = "user"
    """`user`, `tenant`, `all`, or CEL such as `args.order_id`."""
    within: Duration = timedelta(days=1)
    """How far back calls count."""


class Approval(Section):
    count: int | None = Field(None, ge=1)
    """How many people, never the requester. Two for a `critical` tool, otherwise one."""
    roles: list[str] = Field(["approver"], min_length=1)
    """An approver needs one of these."""
    expires: Duration = timedelta(hours=24)
    """How long the call may wait."""
    when: str = ""
    """CEL. Where it is false, nobody is asked and the call is treated as a `write`."""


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


class Contract(Section):
    risk: Risk | None = None
    """`read`, `write`, `sensitive` or `critical`. A tool that nobody classified is `sensitive`."""
    roles: list[str] | None = None
    """The user needs one of these. Without it, any user may call the tool."""
    bind: dict[str, str] = {}
    """Arguments that the gate fills in: `user.id`, `user.tenant`, `user.roles` or `user.NAME`."""
    require: list[Rule] = []
    """Rules that must all pass."""
    precheck: Precheck | None = None
    """A lookup made before the rules, for ownership and current facts."""
    cap: Cap | None = None
    """A limit on the sum of calls over time."""
    approval: Approval | None = None
    """Who must approve."""
    outcome: OutcomeRules | None = None
    """How to read a result. A change that is neither `ok` nor `failed` is `unknown`."""
    idempotency: Idempotency | bool = False
    """Where the service takes a key, so that a change can be sent again. `true`: `ctx.key`."""
    reconcile: Reconcile | None = None
    """A lookup that tells whether a change with a lost result took place."""
    same_if: list[str] | Literal[False] | None = None
    """The arguments that make two calls one change; by default all but free text. `false`: none."""
    trusted: bool = False
    """The result cannot hold text that an outsider wrote."""
    external: bool | list[str] = False
    """The tool sends data outside. A list names the kinds of personal data that it may have."""
    errors: Literal["definite", "indefinite"] = "indefinite"
    """`definite`: an MCP or A2A error reply means that nothing was changed."""
    fallback: list[str] = []
    """`read` tools to try in order when this one fails."""
    fields: dict[str, FieldRule] = {}
    """By field of the result: `show`, `mask`, `drop` or `range`."""
    free: list[str] = []
    """Arguments that the model may make up, although they look like identifiers or amounts."""
    audit: list[str] = []
    """Arguments to keep readable for the whole audit period."""
    card: str = ""
    """One line for approvers, such as `Refund {amount} won; cannot be undone`."""

    @property
    def key_argument(self) -> str:
        return self.idempotency.argument if isinstance(self.idempotency, Idempotency) else ""

    @property
    def key_header(self) -> str:
        return self.idempotency.header if isinstance(self.idempotency, Idempotency) else ""
