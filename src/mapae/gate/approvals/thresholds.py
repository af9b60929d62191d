"""Evaluates `approval.when` on a call and on the conversation's total, so that parts add up."""

import re
from decimal import Decimal
from functools import partial, reduce

from sqlalchemy import Connection

from mapae.control_flow import CallRejected
from mapae.gate.cel.evaluation import ExpressionError, evaluate, evaluate_condition
from mapae.gate.checks.rules import cel_variables, report_rule_error
from mapae.gate.proposal import Proposal, earlier_arguments
from mapae.grounding import kinds
from mapae.grounding.arguments import as_number
from mapae.journal.indexes import changes
from mapae.values import Json

_NAME = r"""(\w+)['"\]) ]*"""
_CONVERTED = re.compile(rf"\b(?:u?int|double)\([^()]*?{_NAME}\)")
_CODE = re.compile(rf"{_NAME}(?=[=!]=|\bin\b)|[=!]= *args[^ )&|]*?{_NAME}(?:$|[&|?])")


async def needs_approvers(
    proposal: Proposal, when: str, found: Json, parts: list[changes.Change]
) -> bool:
    """Return whether `when` holds for the call alone, or for its total with the earlier `parts`."""
    known = cel_variables(proposal, found)
    try:
        alone = evaluate_condition(when, known)
    except ExpressionError as error:
        await report_rule_error(proposal, "approval.when", error)
        reason = f"It is unclear who must approve: {when} errs."
        raise CallRejected("denied", "approval", reason) from None
    if alone or not parts:
        return alone
    earlier = await earlier_arguments(proposal, parts)
    try:
        total = reduce(partial(_add, when), earlier, proposal.real)
        return evaluate(when, known | {"args": total}) is not False
    except ExpressionError:
        return True


def unapproved_parts(proposal: Proposal, connection: Connection) -> list[changes.Change]:
    """Return the tool's other changes in this conversation that no approver signed."""
    conversation, tool = proposal.context.log.conversation, proposal.tool.name
    found = changes.without_approvers(connection, conversation, tool)
    return [change for change in found if change.call != proposal.call.id]


def _add(when: str, mine: Json, theirs: Json, name: str = "") -> Json:
    """Add numbers and join lists. Identifiers, codes and other values stay those of `mine`."""
    if isinstance(mine, dict) and isinstance(theirs, dict):
        return {key: _add(when, value, theirs.get(key), key) for key, value in mine.items()}
    if isinstance(mine, list) and isinstance(theirs, list):
        return mine + theirs
    a, b = as_number(mine), as_number(theirs)
    is_setting = kinds.is_setting(name) and not name.endswith("s")  # `days` add up; a `day` not
    is_code = not kinds.is_amount(name) and any(name in found for found in _CODE.findall(when))
    if a is None or b is None or kinds.is_identifier(name) or is_setting or is_code:
        return mine
    total: Decimal = a + max(b, Decimal(0))
    if isinstance(mine, str):
        return str(total) if kinds.is_amount(name) or name in _CONVERTED.findall(when) else mine
    return int(total) if type(mine) is type(theirs) is int else float(total)
