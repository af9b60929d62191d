"""Takes a call through the gate's decisions at any time, with no run, no journal and no tool.

The decisions are the gate's own functions, in the order of `pipeline.py`. Only their inputs differ:
the caller supplies the precheck's result and the earlier calls.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Literal

from mapae.config import Config
from mapae.config.base import period_start
from mapae.control_flow import CallRejected
from mapae.gate.approvals.line import EarlierPart, build_line, check_fillable
from mapae.gate.approvals.requests import always_needs_confirming, approval_of
from mapae.gate.cel.evaluation import ExpressionError, evaluate
from mapae.gate.checks.arguments import final_arguments, validate_arguments
from mapae.gate.checks.caps import check_total, compute_usage, sharing, usage_of
from mapae.gate.checks.rules import (
    RuleFailed,
    check_listed,
    evaluate_rules,
    lookup_tool,
    rule_variables,
)
from mapae.gate.proposal import CapUsage, with_key
from mapae.journal.event_values import LineStep
from mapae.journal.user_directory import UserDirectory
from mapae.privacy.vault import Vault
from mapae.tools import Tool
from mapae.users import User
from mapae.values import Json, JsonObject

Verdict = Literal["runs", "confirm", "approval", "denied", "invalid"]


class UnknownLookup(Exception):
    """The caller cannot say what a precheck returns."""


@dataclass(frozen=True)
class DryCall:
    user: User
    at: datetime
    tool: str
    arguments: JsonObject
    """As the model wrote them, with the placeholders of `vault`."""
    vault: Vault
    listed: Mapping[str, Tool]
    """The tools that the agent lists."""
    look_up: Callable[[str, JsonObject], Json]
    """Given a precheck's tool and arguments, returns its result or raises `UnknownLookup`."""
    is_recorded: bool = False
    """True if `look_up` answers from the record. Otherwise it knows only the outermost precheck."""
    conversation: str = ""
    """Calls with the same conversation add up toward an approval's `when`. Empty for none."""
    is_doubtful: bool = False
    """Whether the conversation makes the requester confirm any change, as untrusted text does."""


@dataclass
class DryResult:
    verdict: Verdict = "runs"
    line: list[LineStep] = field(default_factory=list)
    rule: str = ""
    """The key in the contract that rejected the call."""
    reason: str = ""
    reached: set[tuple[str, str]] = field(default_factory=set)
    """Each rule that was evaluated and each step that applied, as a tool and a key."""
    variables: JsonObject = field(default_factory=dict)
    usages: list[CapUsage] = field(default_factory=list)

    @property
    def is_rejected(self) -> bool:
        return self.verdict in ("denied", "invalid")


class _Total:
    """A running total that can be read from any start. Amounts are added in time order."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._sums = [Decimal(0)]

    def add(self, at: datetime, amount: Decimal) -> None:
        self._times.append(at.timestamp())
        self._sums.append(self._sums[-1] + amount)

    def since(self, start: float) -> Decimal:
        return self._sums[-1] - self._sums[bisect_left(self._times, start)]


class DryRun:
    """Decides calls in time order, and remembers those that the caller says took place."""

    def __init__(self, config: Config, tools: Mapping[str, Tool], users: UserDirectory) -> None:
        self._config = config
        self._tools = tools
        self._users = users
        self._everyone: list[User] | None = None
        self._managers: dict[tuple[str, int], list[str]] = {}
        self._filled: set[tuple[object, ...]] = set()
        self._totals: dict[tuple[str, str, str, str], _Total] = defaultdict(_Total)
        """By tool, `sum`, `per` and group, as in the journal's index."""
        self._parts: dict[tuple[str, str], list[EarlierPart]] = defaultdict(list)

    async def decide(self, call: DryCall) -> DryResult:
        """Raises `UnknownLookup` if the decision depends on a precheck's unknown result."""
        result = DryResult()
        try:
            if call.tool in self._tools:
                result.reached.add((call.tool, "roles"))
            tool = check_listed(call.tool, call.listed, self._tools, call.user)
            result.variables = self._check_rules(call, tool, call.arguments, result, 0)
            self._check_caps(tool, result)
            result.line = await self._line(call, tool, result)
        except CallRejected as rejection:
            result.verdict = "invalid" if rejection.status == "invalid" else "denied"
            result.rule, result.reason = rejection.rule, str(rejection)
            if isinstance(rejection, RuleFailed):
                result.reason = f"The rule could not be evaluated: {rejection.error}."
            return result
        if result.line:
            result.verdict = "approval"
        elif always_needs_confirming(tool.contract, tool.risk) or (
            call.is_doubtful and tool.changes
        ):
            result.verdict = "confirm"
        return result

    def remember(
        self,
        tool: Tool,
        variables: JsonObject,
        conversation: str,
        signed: Sequence[LineStep] = (),
        usages: Sequence[CapUsage] = (),
    ) -> None:
        """Count a call as made. Without `usages`, it counts toward each cap that can value it."""
        known = list(usages)
        for position, cap in enumerate([] if usages else tool.contract.caps):
            with suppress(RuleFailed):
                known.append(usage_of(position, cap, variables))
        amounts = {(tool.name, u.cap.sum, u.cap.per, u.group): u.amount for u in known}
        for key, amount in amounts.items():
            self._totals[key].add(variables["now"], amount)
        if conversation and tool.changes:
            part = EarlierPart(variables["args"], [step.number for step in signed])
            self._parts[conversation, tool.name].append(part)

    def _check_rules(
        self, call: DryCall, tool: Tool, given: JsonObject, result: DryResult, depth: int
    ) -> JsonObject:
        """Check the arguments and the rules, and return the variables that the rules saw."""
        _, real = final_arguments(call.vault, call.user, tool, given)
        validate_arguments(tool, with_key(tool, real))
        variables = rule_variables(self._config, call.user, real, None, call.at)
        if tool.contract.precheck:
            if depth and not call.is_recorded:
                return variables
            result.reached.add((tool.name, "precheck"))
            if (found := self._precheck(call, tool, variables, result, depth)) is not None:
                variables["found"] = found
        evaluate_rules(tool.contract, variables, lambda key: result.reached.add((tool.name, key)))
        return variables

    def _precheck(
        self, call: DryCall, tool: Tool, variables: JsonObject, result: DryResult, depth: int
    ) -> Json:
        """Return None, which denies the call, if the lookup is refused or finds nothing."""
        precheck = tool.contract.precheck
        assert precheck
        try:
            given = {name: evaluate(code, variables) for name, code in precheck.args.items()}
        except ExpressionError as error:
            raise RuleFailed("allowed", "", "precheck", error) from None
        try:
            result.reached.add((precheck.tool, "roles"))
            inner = lookup_tool(precheck.tool, self._tools, call.user, depth)
            contract = inner.contract
            has_rules = contract.require or contract.precheck or contract.bind or contract.external
            if has_rules or not call.is_recorded:  # a recorded answer shows that it was valid
                visible = {name: given[name] for name in given if name not in inner.hidden}
                visible = call.vault.mask(visible) if contract.external else visible
                self._check_rules(call, inner, visible, result, depth + 1)
        except CallRejected:
            return None
        return call.look_up(precheck.tool, given)

    def _check_caps(self, tool: Tool, result: DryResult) -> None:
        result.usages = compute_usage(tool, result.variables)
        for usage in result.usages:
            result.reached.add((tool.name, f"cap.{usage.position}"))
            start = period_start(usage.cap.within, result.variables["now"])
            members = {
                (member.name, cap.sum, cap.per, usage.group)
                for member, cap in sharing(self._tools.values(), tool, usage.cap)
            }
            totals = (self._totals[key].since(start) for key in members)
            check_total(usage, sum(totals, Decimal(0)))

    async def _line(self, call: DryCall, tool: Tool, result: DryResult) -> list[LineStep]:
        if not (approval := approval_of(tool.contract, tool.risk)):
            return []
        user, levels = call.user, max(step.manager or 0 for step in approval.steps(tool.risk))
        if (user.id, levels) not in self._managers:
            self._managers[user.id, levels] = await self._users.managers(user, levels)
        parts = self._parts.get((call.conversation, tool.name), [])
        line = build_line(
            approval, tool.risk, result.variables, self._managers[user.id, levels], parts
        )
        keys = [f"approval.line.{step.number}" if approval.line else "approval" for step in line]
        result.reached |= {(tool.name, key) for key in keys}
        if line and (key := (user.id, tool.name, *keys)) not in self._filled:
            self._everyone = self._everyone or await self._users.everyone()
            check_fillable(line, user, self._everyone, is_line=bool(approval.line))
            self._filled.add(key)
        return line
