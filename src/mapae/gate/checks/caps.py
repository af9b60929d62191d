"""Enforces `cap`: a limit on the sum of a tool's calls over time."""

import math
import time
from dataclasses import dataclass, field
from decimal import Decimal
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from mapae.config.contract import Cap
from mapae.control_flow import CallRejected
from mapae.gate.cel.evaluation import CAP_GROUPS, ExpressionError, evaluate
from mapae.gate.checks.arguments import user_values
from mapae.gate.checks.duplicates import normalize
from mapae.gate.checks.rules import cel_variables, report_rule_error
from mapae.gate.proposal import CapUsage, Proposal, earlier_arguments
from mapae.journal.indexes import changes
from mapae.tools import Tool
from mapae.values import Json, JsonObject

_OVERLAP_SECONDS = 300
"""How far each recount looks back: another process may still use the old config or clock."""


@dataclass
class _Recount:
    """A tool's changes that ran under another cap or none, valued by the current cap."""

    searched_until: float = 0
    values: dict[str, tuple[changes.Change, str | None, Decimal]] = field(default_factory=dict)
    """By call: the change, the total that it adds to (None if unknown), and its amount."""


_RECOUNTS: WeakKeyDictionary[Tool, _Recount] = WeakKeyDictionary()


async def check_cap(proposal: Proposal, found: Json) -> CapUsage:
    """Return what the call adds to its cap, or reject it if that is too much."""
    if (cap := proposal.tool.contract.cap) is None:
        return CapUsage()
    try:
        usage = CapUsage(*_compute_usage(proposal, cap, cel_variables(proposal, found)))
    except ExpressionError as error:
        await report_rule_error(proposal, "cap", error)
        raise CallRejected("denied", "cap", f"The cap cannot be worked out: {error}.") from None
    await _recount(proposal, cap)
    await proposal.context.journal.database.read(lambda c: check_room(proposal, usage, c))
    return usage


def check_room(proposal: Proposal, usage: CapUsage, connection: Connection) -> None:
    """Reject the call if it would exceed the cap. This runs again when the intent commits."""
    if (cap := proposal.tool.contract.cap) is None:
        return
    since, group = time.time() - cap.within.total_seconds(), usage.key.rpartition(":")[2]
    recounted = {
        call: amount
        for call, (change, key, amount) in list(_RECOUNTS[proposal.tool].values.items())
        if change.at >= since and call != proposal.call.id
        # If its total is unknown, it counts toward its former total and its requester's.
        if key == usage.key
        or (key is None and (change.cap.endswith(group) or change.user == proposal.context.user.id))
    }
    spent = changes.spent(connection, usage.key, since, excluding=proposal.call.id)
    spent += sum(recounted[call] for call in changes.may_have_run(connection, recounted))
    if usage.amount > (left := cap.max - spent):
        left = max(left, Decimal(0))
        reason = f"That would pass the cap of {cap.max:,} for this period; {left:,} is left."
        raise CallRejected("denied", "cap", reason)


def _compute_usage(proposal: Proposal, cap: Cap, known: JsonObject) -> tuple[str, Decimal]:
    amount = evaluate(cap.sum, known)
    if type(amount) not in (int, float) or not 0 <= amount < math.inf:
        raise ExpressionError(cap.sum, "it must be a number, and not negative")
    group = evaluate(CAP_GROUPS.get(cap.per, cap.per), known)
    group = str(group if cap.per in CAP_GROUPS else normalize(group))
    digest = proposal.context.journal.digest("cap", proposal.tool.name, cap.per, group)
    return f"{_definition(proposal, cap)}:{digest}", Decimal(str(amount))


def _definition(proposal: Proposal, cap: Cap) -> str:
    return proposal.context.journal.digest("cap", cap.sum, cap.per)[:12]


async def _recount(proposal: Proposal, cap: Cap) -> None:
    """Value earlier changes by the current cap, so that editing a cap does not reset it."""
    context, tool, now = proposal.context, proposal.tool, time.time()
    recount = _RECOUNTS.setdefault(tool, _Recount())
    since = max(now - cap.within.total_seconds(), recount.searched_until - _OVERLAP_SECONDS)
    found = await context.journal.database.read(
        lambda c: changes.counted_otherwise(c, tool.name, _definition(proposal, cap), since)
    )
    new = [change for change in found if change.call not in recount.values]
    for change, arguments in zip(new, await earlier_arguments(proposal, new), strict=True):
        user = user_values(await context.users.get(change.user)) | {"tenant": change.tenant}
        known = {"args": arguments or {}, "user": user, "now": cel_variables(proposal)["now"]}
        try:
            recount.values[change.call] = (change, *_compute_usage(proposal, cap, known))
        except ExpressionError:  # its content is erased, or the cap reads `found`
            recount.values[change.call] = (change, None, _amount(proposal, cap, change, known))
    recount.searched_until = now


def _amount(proposal: Proposal, cap: Cap, change: changes.Change, known: JsonObject) -> Decimal:
    try:
        return _compute_usage(proposal, cap.model_copy(update={"per": "all"}), known)[1]
    except ExpressionError:
        return Decimal(change.amount or 0)
