"""Checks that the user may make a call: roles, the precheck and the contract's rules."""

import logging
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from mapae.config import Config
from mapae.config.contract import Contract, Precheck, Reconcile, Rule
from mapae.control_flow import CallRejected
from mapae.errors import Cause, did_you_mean
from mapae.gate.cel.evaluation import ExpressionError, evaluate, evaluate_condition
from mapae.gate.checks.arguments import (
    InvalidPayload,
    resolve_arguments,
    to_jsonable,
    validate_arguments,
)
from mapae.gate.execution.attempt import ToolAttemptError, read_with_retries
from mapae.gate.proposal import Proposal
from mapae.grounding.known_values import found_nothing
from mapae.journal.event_values import Stage
from mapae.journal.events import Notice, now
from mapae.tools import InputNeeded, Output, Tool
from mapae.users import User, user_values
from mapae.values import Json, JsonObject, literal

MAX_NAMES_SHOWN = 12


def may_call(user: User, tool: Tool) -> bool:
    return tool.contract.roles is None or user.has_any(tool.contract.roles)


def check_listed(
    name: str, listed: Mapping[str, Tool], all_tools: Mapping[str, Tool], user: User
) -> Tool:
    """Return the tool, if the agent lists it and the user has one of its roles."""
    tool = listed.get(name)
    if tool and may_call(user, tool):
        return tool
    if tool or name in all_tools:
        raise CallRejected(
            "denied",
            "listed",
            f"{name} is not available to this user. Do not try again.",
            "roles",
            cause=Cause.of("tool_forbidden", tool=name),
        )
    allowed = [name for name, tool in listed.items() if may_call(user, tool)]
    hint = did_you_mean(name, allowed, max_hints=3)
    if not hint and 0 < len(allowed) <= MAX_NAMES_SHOWN:
        hint = f" The tools are: {', '.join(allowed)}."
    hint += " If no tool fits, answer in plain text."
    raise CallRejected("invalid", "listed", f"There is no tool {name[:100]!r}.{hint}")


log = logging.getLogger("mapae")

RULE_ERROR = (
    "This could not be checked, so it is not allowed. An operator can see why in the record."
)
MAX_NESTED_LOOKUPS = 4
MAX_RECORDED_CHARACTERS = 64_000
_ARGUMENTS_ONLY, _OWNERSHIP, _STATE, _AMOUNT = range(4)


class RuleFailed(CallRejected):
    """An expression in the contract could not be evaluated, so the call is denied."""

    def __init__(self, stage: Stage, reason: str, rule: str, error: ExpressionError) -> None:
        super().__init__("denied", stage, reason, rule, cause=Cause.of("unchecked"))
        self.error = error


def rule_variables(
    config: Config, user: User, arguments: JsonObject, found: Json, at: datetime
) -> JsonObject:
    """Return the variables that a contract's expressions can use."""
    moment = at.astimezone(config.zone)
    known = {"args": arguments, "user": user_values(user), "now": moment}
    if config.calendar:
        known["business_day"] = config.calendar.is_business_day(moment.date())
    return known if found is None else known | {"found": found}


def cel_variables(proposal: Proposal, found: Json = None) -> JsonObject:
    context = proposal.context
    return rule_variables(context.config, context.user, proposal.real, found, now())


async def check_rules(proposal: Proposal, depth: int = 0) -> Json:
    """Run the precheck and evaluate the `require` rules. Returns the precheck's result."""
    contract = proposal.tool.contract
    found = await _precheck(proposal, contract.precheck, depth) if contract.precheck else None
    if contract.require or contract.precheck:
        async with reporting_rule_errors(proposal):
            evaluate_rules(contract, cel_variables(proposal, found))
    return found


def evaluate_rules(
    contract: Contract, variables: JsonObject, on_rule: Callable[[str], None] = lambda key: None
) -> None:
    """Raise `CallRejected` unless every `require` rule passes. `on_rule` gets each key tried."""
    found = variables.get("found")
    ranked = sorted((_rank(rule, contract), n) for n, rule in enumerate(contract.require))
    # If no record is found, the ownership rule fails, so missing and forbidden look the same.
    for rank, position in ranked:
        if rank == _AMOUNT and found is None and contract.precheck:
            break
        rule, key = contract.require[position], f"require.{position}"
        on_rule(key)
        try:
            passes = evaluate_condition(rule.rule, variables)
        except ExpressionError as error:
            if rank == _ARGUMENTS_ONLY or not found_nothing(found):
                raise RuleFailed("allowed", RULE_ERROR, key, error) from None
            passes = False
        if not passes:
            reason = rule.otherwise or f"Not allowed: {rule.rule}"
            cause = None if rule.otherwise else Cause.of("rule", rule=rule.rule)
            raise CallRejected("denied", "allowed", reason, key, cause=cause)
    rules_use_found = any(rank != _ARGUMENTS_ONLY for rank, _ in ranked)
    if contract.precheck and (found is None or not (found or rules_use_found)):
        reason = "No such record was found for this user."
        raise CallRejected("denied", "allowed", reason, "precheck", cause=Cause.of("no_record"))


async def _precheck(proposal: Proposal, precheck: Precheck, depth: int) -> Json:
    try:
        return await look_up(proposal, precheck, {}, depth)
    except ToolAttemptError as error:
        if error.retryable:
            reason = f"The facts could not be checked now: {precheck.tool} is down."
            raise CallRejected(
                "denied",
                "allowed",
                reason,
                "precheck",
                cause=Cause.of("lookup_down", tool=precheck.tool),
            ) from None
        if error.fault:
            raise CallRejected(
                "denied", "allowed", RULE_ERROR, "precheck", cause=Cause.of("unchecked")
            ) from None
        return None


@asynccontextmanager
async def reporting_rule_errors(proposal: Proposal) -> AsyncIterator[None]:
    try:
        yield
    except RuleFailed as failure:
        await report_rule_error(proposal, re.sub(r"\.\d+", "", failure.rule), failure.error)
        raise


async def report_rule_error(proposal: Proposal, key: str, error: ExpressionError) -> None:
    """Log and record a rule's error for the operator. The error holds no user data."""
    call, tool = proposal.call.id, proposal.tool.name
    log.error("Call %s: tools.%s.%s failed: %s", call, tool, key, error)
    details = {"tool": tool, "key": key, "rule": error.expression, "cause": error.cause}
    await proposal.context.log.append(Notice(kind="rule_error", call=call, details=details))


def _rank(rule: Rule, contract: Contract) -> int:
    """Order the rules so that ownership is checked before any that reveals the record's state."""
    words = set(re.findall(r"\w+|[<>]", rule.rule))
    if "found" not in words:
        return _ARGUMENTS_ONLY
    if words & {"<", ">"} and "user" not in words:
        return _AMOUNT
    return _OWNERSHIP if words & {"user", *contract.bind} else _STATE


async def look_up(proposal: Proposal, lookup: Precheck, more: JsonObject, depth: int = 0) -> Json:
    """Run a precheck or reconcile lookup, and return its unmasked result.

    The model never sees the result. A precheck's is recorded, for `mapae policy replay`.
    """
    result: Output | ToolAttemptError
    was_sent = False
    try:
        known = cel_variables(proposal) | more
        given = {name: evaluate(expression, known) for name, expression in lookup.args.items()}
        inner = await prepare_lookup(proposal, lookup.tool, given, depth)
        was_sent = True
        result = await read_with_retries(inner)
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
    data = _for_replay(given, result) if was_sent and not isinstance(lookup, Reconcile) else None
    notice = Notice(kind="lookup", call=proposal.call.id, details=details, data=data)
    await proposal.context.log.append(notice)
    if isinstance(result, ToolAttemptError):
        if result.fault:
            key = "reconcile" if isinstance(lookup, Reconcile) else "precheck"
            await report_rule_error(proposal, key, ExpressionError(lookup.tool, result.fault))
        raise result
    return result.value


async def prepare_lookup(
    proposal: Proposal, name: str, given: JsonObject, depth: int = 0
) -> Proposal:
    """Prepare a read that a contract names. Its roles, schema and rules still apply."""
    context = proposal.context
    tool = lookup_tool(name, context.tools, context.user, depth)
    given = {name: value for name, value in given.items() if name not in tool.hidden}
    inner = resolve_arguments(context, proposal.call, tool, context.vault.mask(given))
    validate_arguments(tool, inner.arguments)
    await check_rules(inner, depth + 1)
    return inner


def lookup_tool(name: str, tools: Mapping[str, Tool], user: User, depth: int) -> Tool:
    tool = check_listed(name, tools, tools, user)
    if tool.changes or tool.contract.approval or tool.contract.cap or depth > MAX_NESTED_LOOKUPS:
        raise CallRejected("denied", "allowed", f"{name} cannot be used as a lookup.")
    return tool


def _for_replay(given: JsonObject, result: Output | ToolAttemptError) -> Json:
    """Return what a precheck was asked and what it found, or None if it gave no real answer."""
    if isinstance(result, ToolAttemptError) and (result.retryable or result.fault):
        return None
    found = None if isinstance(result, ToolAttemptError) else result.value
    with suppress(InvalidPayload):
        answer = to_jsonable({"given": given, "found": found})
        return answer if len(literal(answer)) <= MAX_RECORDED_CHARACTERS else None
    return None
