"""Stage 4, and again inside the intent's transaction: a limit on the sum of calls over time."""

import math
import time
from decimal import Decimal

from sqlalchemy import Connection

from mapae.gate.allowed import variables
from mapae.gate.expressions import CAP_GROUPS, ExpressionError, evaluate
from mapae.gate.flow import Refusal
from mapae.gate.repeats import unspelled
from mapae.gate.scope import Proposal
from mapae.journal import changes


def measure(proposal: Proposal) -> None:
    """Work out what the call adds, and to which sum."""
    if (cap := proposal.tool.contract.cap) is None:
        return
    try:
        amount = evaluate(cap.sum, variables(proposal))
        group = evaluate(CAP_GROUPS.get(cap.per, cap.per), variables(proposal))
    except ExpressionError as error:
        raise Refusal("denied", "cap", f"The cap cannot be worked out: {error}.") from None
    if type(amount) not in (int, float) or not 0 <= amount < math.inf:
        raise Refusal("denied", "cap", f"{cap.sum} must be a number, and not negative.")
    proposal.amount = Decimal(str(amount))
    group = str(group if cap.per in CAP_GROUPS else unspelled(group))
    proposal.cap = proposal.scope.journal.digest("cap", proposal.tool.name, cap.per, group)


def check_cap(proposal: Proposal, connection: Connection) -> None:
    if (cap := proposal.tool.contract.cap) is None:
        return
    since = time.time() - cap.within.total_seconds()
    left = cap.max - changes.spent(connection, proposal.cap, since, but=proposal.call.id)
    if proposal.amount > left:
        left = max(left, Decimal(0))
        reason = f"That would pass the cap of {cap.max:,} for this period; {left:,} is left."
        raise Refusal("denied", "cap", reason)
