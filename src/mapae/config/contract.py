"""The `tools` section: each tool's contract, which the gate enforces."""

from datetime import timedelta
from decimal import Decimal
from typing import Literal

from pydantic import Field

from mapae.config.base import Duration, Section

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
    """A CEL expression for the amount that one call adds. The default counts calls."""
    max: Decimal = Field(ge=0)
    """The maximum total."""
    per: str = "user"
    """What shares one total: `user`, `tenant`, `all`, or CEL such as `args.order_id`."""
    within: Duration = timedelta(days=1)
    """The sliding window in which calls count."""


class Approval(Section):
    count: int | None = Field(None, ge=1)
    """Approvals needed, never from the requester. By default 2 for a `critical` tool, else 1."""
    roles: list[str] = Field(["approver"], min_length=1)
    """An approver needs one of these roles."""
    expires: Duration = timedelta(hours=24)
    """How long the call may wait for approval."""
    when: str = ""
    """A CEL condition. If it is false, the call needs no approval and is treated as a `write`."""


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
    """The user needs one of these roles. If omitted, any user may call the tool."""
    bind: dict[str, str] = {}
    """Arguments that the gate fills in: `user.id`, `user.tenant`, `user.roles` or `user.NAME`."""
    require: list[Rule] = []
    """Rules that must all pass."""
    precheck: Precheck | None = None
    """A lookup that runs before the rules, to fetch the owner or the current state."""
    cap: Cap | None = None
    """A limit on the sum of calls over time."""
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

    @property
    def key_argument(self) -> str:
        return self.idempotency.argument if isinstance(self.idempotency, Idempotency) else ""

    @property
    def key_header(self) -> str:
        return self.idempotency.header if isinstance(self.idempotency, Idempotency) else ""
