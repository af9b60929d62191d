"""Checks that the user may make a call: roles, the precheck and the contract's rules."""

import logging
import re
from collections.abc import Mapping
from operator import itemgetter

from mapae.config.contract import Contract, Precheck, Reconcile, Rule
from mapae.control_flow import CallRejected
from mapae.errors import did_you_mean
from mapae.gate.cel.evaluation import ExpressionError, evaluate, evaluate_condition
from mapae.gate.checks.arguments import resolve_arguments, user_values, validate_arguments
from mapae.gate.execution.attempt import ToolAttemptError, read_with_retries
from mapae.gate.proposal import Proposal
from mapae.grounding.known import found_nothing
from mapae.journal.events import Notice, now
from mapae.tools import InputNeeded, Output, Tool
from mapae.users import User
from mapae.values import Json, JsonObject

NAMES_SHOWN = 12


def may_call(user: User, tool: Tool) -> bool:
    return tool.contract.roles is None or user.has_any(tool.contract.roles)


def check_listed(
    name: str, listed: Mapping[str, Tool], every: Mapping[str, Tool], user: User
) -> Tool:
    tool = listed.get(name)
    if tool and may_call(user, tool):
        return tool
    if tool or name in every:
        raise CallRejected(
            "denied", "listed", f"{name} is not available to this user. Do not try again."
        )
    mine = [name for name, tool in listed.items() if may_call(user, tool)]
    hint = did_you_mean(name, mine, max_hints=3)
    if not hint and 0 < len(mine) <= NAMES_SHOWN:
        hint = f" The tools are: {', '.join(mine)}."
    hint += " If no tool fits, answer in plain text."
    raise CallRejected("invalid", "listed", f"There is no tool {name[:100]!r}.{hint}")


log = logging.getLogger("mapae")

RULE_ERROR = (
    "This could not be checked, so it is not allowed. An operator can see why in the record."
)
MAX_NESTED_LOOKUPS = 4
_ARGUMENTS_ONLY, _WHOSE, _WHAT, _HOW_MUCH = range(4)


def cel_variables(proposal: Proposal) -> JsonObject:
    moment = now().astimezone(proposal.scope.config.zone)
    known = {"args": proposal.real, "user": user_values(proposal.scope.user), "now": moment}
    return known if proposal.found is None else known | {"found": proposal.found}


async def check_rules(proposal: Proposal, depth: int = 0) -> None:
    contract = proposal.tool.contract
    if contract.precheck:
        try:
            proposal.found = await look_up(proposal, contract.precheck, {}, depth)
        except ToolAttemptError as failure:
            if failure.passing:
                reason = f"The facts could not be checked now: {contract.precheck.tool} is down."
                raise CallRejected("denied", "allowed", reason) from None
            if failure.fault:
                raise CallRejected("denied", "allowed", RULE_ERROR) from None
    # With nothing found, the rule on whose it is errs and gives its own reason. So a missing order
    # reads just like someone else's.
    for rank, rule in sorted(
        ((_rank(r, contract), r) for r in contract.require), key=itemgetter(0)
    ):
        if rank == _HOW_MUCH and proposal.found is None and contract.precheck:
            break
        if not await _passes(proposal, rule.rule, rank):
            raise CallRejected("denied", "allowed", rule.otherwise or f"Not allowed: {rule.rule}")
    judged = any(_rank(rule, contract) != _ARGUMENTS_ONLY for rule in contract.require)
    if contract.precheck and (proposal.found is None or not (proposal.found or judged)):
        raise CallRejected("denied", "allowed", "No such record was found for this user.")


async def _passes(proposal: Proposal, rule: str, rank: int) -> bool:
    try:
        return evaluate_condition(rule, cel_variables(proposal))
    except ExpressionError as error:
        if rank != _ARGUMENTS_ONLY and found_nothing(proposal.found):
            return False
        await report_rule_error(proposal, "require", error)
        raise CallRejected("denied", "allowed", RULE_ERROR) from None


async def report_rule_error(proposal: Proposal, key: str, error: ExpressionError) -> None:
    """For the operator, in the record and the log. An `ExpressionError` holds no value."""
    call, tool = proposal.call.id, proposal.tool.name
    log.error("Call %s: tools.%s.%s errs: %s", call, tool, key, error)
    details = {"tool": tool, "key": key, "rule": error.expression, "cause": error.cause}
    await proposal.scope.log.append(Notice(kind="rule_error", call=call, details=details))


def _rank(rule: Rule, contract: Contract) -> int:
    """Ownership comes before any rule whose reason would tell something about the record."""
    words = set(re.findall(r"\w+|[<>]", rule.rule))
    if "found" not in words:
        return _ARGUMENTS_ONLY
    if words & {"<", ">"} and "user" not in words:
        return _HOW_MUCH
    return _WHOSE if words & {"user", *contract.bind} else _WHAT


async def look_up(proposal: Proposal, lookup: Precheck, more: JsonObject, depth: int = 0) -> Json:
    """The lookup's real result. The model never reads it; the journal notes that it was made."""
    result: Output | ToolAttemptError
    try:
        known = cel_variables(proposal) | more
        given = {name: evaluate(expression, known) for name, expression in lookup.args.items()}
        result = await read_with_retries(await prepare_lookup(proposal, lookup.tool, given, depth))
    except ToolAttemptError as failure:
        result = failure
    except ExpressionError as error:
        result = ToolAttemptError(str(error), fault=error.cause)
    except CallRejected as refusal:
        is_invalid = refusal.status == "invalid" or str(refusal) == RULE_ERROR
        result = ToolAttemptError(
            str(refusal), fault=f"refused at {refusal.stage}" if is_invalid else ""
        )
    except InputNeeded as error:
        result = ToolAttemptError(str(error))
    details = {
        "tool": lookup.tool,
        "status": "failed" if isinstance(result, ToolAttemptError) else "ok",
    }
    await proposal.scope.log.append(Notice(kind="lookup", call=proposal.call.id, details=details))
    if isinstance(result, ToolAttemptError):
        if result.fault:
            key = "reconcile" if isinstance(lookup, Reconcile) else "precheck"
            await report_rule_error(proposal, key, ExpressionError(lookup.tool, result.fault))
        raise result
    return result.value


async def prepare_lookup(
    proposal: Proposal, name: str, given: JsonObject, depth: int = 0
) -> Proposal:
    """A read on another call's behalf. The contract lists it; stages 1 to 4 still apply."""
    scope = proposal.scope
    tool = check_listed(name, scope.tools, scope.tools, scope.user)
    if tool.changes or tool.contract.approval or tool.contract.cap or depth > MAX_NESTED_LOOKUPS:
        raise CallRejected("denied", "allowed", f"{name} cannot be used as a lookup.")
    given = {name: value for name, value in given.items() if name not in tool.hidden}
    inner = resolve_arguments(scope, proposal.call, tool, scope.vault.mask(given))
    validate_arguments(tool, inner.arguments)
    await check_rules(inner, depth + 1)
    return inner
