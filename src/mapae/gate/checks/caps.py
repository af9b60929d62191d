"""Enforces `cap`: limits on the sum of calls over time."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from mapae.config.base import period_start
from mapae.config.contract import Cap
from mapae.control_flow import CallRejected
from mapae.errors import Cause
from mapae.gate.cel.evaluation import CAP_GROUPS, ExpressionError, evaluate
from mapae.gate.checks.duplicates import normalize
from mapae.gate.checks.rules import RuleFailed, cel_variables, reporting_rule_errors, rule_variables
from mapae.gate.proposal import CapUsage, Proposal, earlier_calls
from mapae.journal.events import Intent, now
from mapae.journal.indexes import changes
from mapae.run_context import RunContext
from mapae.tools import Tool
from mapae.values import Json, JsonObject

_OVERLAP_SECONDS = 300
"""How far each recount looks back: another process may still use the old config or clock."""


@dataclass(frozen=True)
class _Revalued:
    """A change that ran under another cap or none, valued by the current one."""

    change: changes.Change
    group: str | None
    """None if it cannot be worked out."""
    former_keys: list[str]
    amount: Decimal


@dataclass
class _Recount:
    searched_until: float = 0
    by_call: dict[str, _Revalued] = field(default_factory=dict)


_RECOUNTS: WeakKeyDictionary[Tool, dict[Cap, _Recount]] = WeakKeyDictionary()


async def check_caps(proposal: Proposal, found: Json) -> list[CapUsage]:
    """Return what the call adds to each cap, or reject it if that is too much."""
    context, tool = proposal.context, proposal.tool
    if not tool.contract.cap:
        return []
    async with reporting_rule_errors(proposal):
        usages = compute_usage(tool, cel_variables(proposal, found))
    # A batch's rows are checked together before their review, and each when its intent commits.
    is_row = bool(proposal.call.proposed.batch)
    for usage in usages:
        for member, cap in sharing(context.tools.values(), tool, usage.cap):
            await _recount(context, member, cap, max_age=1 if is_row else -math.inf)
    if not is_row:
        await context.journal.database.lookup(lambda c: check_room(proposal, usages, c))
    return usages


def compute_usage(tool: Tool, variables: JsonObject) -> list[CapUsage]:
    return [usage_of(position, cap, variables) for position, cap in enumerate(tool.contract.caps)]


def usage_of(position: int, cap: Cap, variables: JsonObject) -> CapUsage:
    try:
        return CapUsage(position, cap, _group(cap, variables), _amount(cap, variables))
    except ExpressionError as error:
        reason = f"The cap cannot be worked out: {error}."
        raise RuleFailed("cap", reason, f"cap.{position}", error) from None


def check_total(usage: CapUsage, spent: Decimal) -> None:
    if usage.amount > (left := usage.cap.max - spent):
        left = max(left, Decimal(0))
        reason = f"That would pass the cap of {usage.cap.max:,} for this period; {left:,} is left."
        raise CallRejected(
            "denied",
            "cap",
            reason,
            f"cap.{usage.position}",
            cause=Cause.of("over_cap", cap=f"{usage.cap.max:,}", left=f"{left:,}"),
        )


def sharing(tools: Iterable[Tool], tool: Tool, cap: Cap) -> list[tuple[Tool, Cap]]:
    """Return every tool's cap that adds to the same totals as this one, including itself."""
    if not cap.shared:
        return [(tool, cap)]
    return [(t, other) for t in tools for other in t.contract.caps if other.shared == cap.shared]


def check_room(proposal: Proposal, usages: list[CapUsage], connection: Connection) -> None:
    """Reject the call if it would exceed a cap. This runs again when the intent commits."""
    context, call = proposal.context, proposal.call.id
    for usage in usages:
        since = period_start(usage.cap.within, now().astimezone(context.config.zone))
        members = sharing(context.tools.values(), proposal.tool, usage.cap)
        keys = frozenset(index_key(context, tool, cap, usage.group) for tool, cap in members)
        digests = tuple(key.partition(":")[2] for key in keys)
        revalued = {
            id: earlier.amount
            for tool, cap in members
            for id, earlier in list(_RECOUNTS[tool][cap].by_call.items())
            if earlier.change.at >= since and id != call
            if _counts_toward(earlier, usage.group, digests, context.user.id)
        }
        totals = context.journal.cap_totals
        at_most = totals.at_most(connection, keys, since)
        if at_most is not None and at_most + sum(revalued.values()) + usage.amount <= usage.cap.max:
            continue
        spent = totals.spent(connection, keys, since, excluding=call)
        spent += sum(revalued[id] for id in changes.may_have_run(connection, revalued))
        check_total(usage, spent)


def index_key(context: RunContext, tool: Tool, cap: Cap, group: str) -> str:
    """Return the key of a total in the index: the cap's definition, then whose total it is."""
    digest = context.journal.digest("cap", tool.name, cap.per, group)
    return f"{_definition(context, cap)}:{digest}"


def _counts_toward(earlier: _Revalued, group: str, digests: tuple[str, ...], user: str) -> bool:
    """A change whose group is unknown counts toward its former total and its requester's."""
    if earlier.group is not None:
        return earlier.group == group
    return earlier.change.user == user or any(k.endswith(digests) for k in earlier.former_keys)


def _amount(cap: Cap, variables: JsonObject) -> Decimal:
    value = evaluate(cap.sum, variables)
    terms = value if isinstance(value, list) else [value]
    if not all(type(term) in (int, float) and 0 <= term < math.inf for term in terms):
        raise ExpressionError(cap.sum, "it must be a number, and not negative")
    return sum((Decimal(str(term)) for term in terms), Decimal(0))


def _group(cap: Cap, variables: JsonObject) -> str:
    group = evaluate(CAP_GROUPS.get(cap.per, cap.per), variables)
    return str(group if cap.per in CAP_GROUPS else normalize(group))


def _definition(context: RunContext, cap: Cap) -> str:
    return context.journal.digest("cap", cap.sum, cap.per)[:12]


async def _recount(context: RunContext, tool: Tool, cap: Cap, max_age: float) -> None:
    """Value earlier changes by the current cap, so that editing a cap does not reset it."""
    recount, started = _RECOUNTS.setdefault(tool, {}).setdefault(cap, _Recount()), time.time()
    if started - recount.searched_until < max_age:
        return
    since = period_start(cap.within, now().astimezone(context.config.zone))
    since = max(since, recount.searched_until - _OVERLAP_SECONDS)
    found = await context.journal.database.lookup(
        lambda c: changes.counted_otherwise(c, tool.name, _definition(context, cap), since)
    )
    new = [change for change in found if change.call not in recount.by_call]
    for change, (call, arguments) in zip(new, await earlier_calls(context, tool, new), strict=True):
        user = (await context.users.get(change.user)).model_copy(update={"tenant": change.tenant})
        variables = rule_variables(context.config, user, arguments or {}, None, now())
        recount.by_call[change.call] = _revalue(cap, change, call.intent, variables)
    recount.searched_until = started


def _revalue(
    cap: Cap, change: changes.Change, intent: Intent | None, variables: JsonObject
) -> _Revalued:
    """Fall back to what it counted as before, if its content is erased or the cap reads `found`."""
    former = intent.cap_usage if intent else {}
    try:
        amount = _amount(cap, variables)
    except ExpressionError:
        return _Revalued(change, None, [*former], max(map(Decimal, ["0", *former.values()])))
    try:
        return _Revalued(change, _group(cap, variables), [*former], amount)
    except ExpressionError:
        return _Revalued(change, None, [*former], amount)
