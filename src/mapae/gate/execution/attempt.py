"""Calls a tool, and classifies its errors as definite, retryable or neither."""

import asyncio
import copy
import logging
import sys
from dataclasses import replace

from mapae.control_flow import is_task_cancelled
from mapae.gate.checks.arguments import InvalidPayload, to_jsonable
from mapae.gate.execution.result_status import sign_of_failure, stated_outcome
from mapae.gate.execution.table_results import keeps_tables, store_tables
from mapae.gate.proposal import Proposal
from mapae.tables.extraction import find_rows, with_records
from mapae.tables.table import TableError
from mapae.threads import offload
from mapae.tools import (
    InputNeeded,
    NeedsReassessment,
    NoReply,
    Output,
    RemoteError,
    ToolError,
    Unreachable,
)
from mapae.values import Json

READ_RETRY_DELAYS = (0.5, 1.0)


class ToolAttemptError(Exception):
    def __init__(
        self,
        message: str,
        *,
        definite: bool = False,
        retryable: bool = False,
        fault: str = "",
        reply: Output | None = None,
    ) -> None:
        super().__init__(message)
        self.fault = fault
        """The cause for an operator, such as an exception's type. It holds no user data."""
        self.reply = reply
        """The tool's result, if the result itself reported the failure."""
        self.definite = definite
        """True if the tool certainly changed nothing."""
        self.retryable = retryable
        """True if another attempt may succeed."""


async def call_once(proposal: Proposal) -> Output:
    """Call the tool. Pass what it returns to `as_result` or `as_json`."""
    tool = proposal.tool
    try:
        # Copy the arguments, so that a tool that mutates them cannot affect a retry.
        arguments = await offload(proposal.arguments, copy.deepcopy, proposal.arguments)
        result = await tool.execute(arguments, proposal.tool_context)
    except (InputNeeded, NeedsReassessment):
        raise
    except ToolError as error:
        raise ToolAttemptError(
            str(error), definite=True, retryable=isinstance(error, Unreachable)
        ) from error
    except RemoteError as error:
        raise ToolAttemptError(str(error), definite=tool.contract.errors == "definite") from error
    except NoReply as error:
        raise ToolAttemptError(str(error), retryable=True) from error
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and is_task_cancelled():
            raise
        kind = type(error).__name__
        raise ToolAttemptError(
            f"{kind}: {error}", retryable=_is_network_error(error), fault=kind
        ) from error
    return result if isinstance(result, Output) else Output(result)


async def as_result(proposal: Proposal, output: Output) -> Output:
    """Prepare a tool's output to be recorded: check it, and store its tables."""
    keeps = keeps_tables(proposal)
    if not await offload(output.value, any, find_rows(output.value, lists=keeps)):
        return await as_json(proposal, output)
    try:
        if keeps:  # the limit on a result's size does not apply to its stored rows
            if proposal.tool.contract.outcome:
                whole = replace(output, value=await asyncio.to_thread(with_records, output.value))
                await asyncio.to_thread(_check_outcome, proposal, whole)
        elif isinstance((plain := await asyncio.to_thread(_as_json, proposal, output)).value, str):
            return plain  # a change's result that is too large to keep
        stored = await store_tables(proposal, output)
        return replace(stored, value=await offload(stored.value, to_jsonable, stored.value))
    except TableError as error:
        raise ToolAttemptError(str(error)) from None
    except InvalidPayload as error:
        raise ToolAttemptError(f"The result {error}.") from None


async def as_json(proposal: Proposal, output: Output) -> Output:
    """Convert a tool's output to plain JSON, and raise if it reports a failure."""
    return await offload(output.value, _as_json, proposal, output)


def _as_json(proposal: Proposal, output: Output) -> Output:
    tool = proposal.tool
    try:
        output = replace(output, value=to_jsonable(with_records(output.value)))
    except InvalidPayload as error:
        if proposal.risk == "read":
            raise ToolAttemptError(f"The result {error}.") from None
        if tool.contract.outcome or _failure_sign(proposal, output.value):
            raise ToolAttemptError(f"The result could not be judged: it {error}.") from None
        return Output(f"Done. The result was not kept: it {error}.")
    _check_outcome(proposal, output)
    return output


def _check_outcome(proposal: Proposal, output: Output) -> None:
    tool, key = proposal.tool, f"tools.{proposal.tool.name}.outcome"
    if tool.contract.outcome:
        status = stated_outcome(tool.contract.outcome, output.value)
        if status == "failed":
            raise ToolAttemptError("The service refused it.", definite=True, reply=output)
        if status == "ok" or proposal.risk == "read":
            return
        problem = f"Its result is not plainly `ok` or `failed` by {key}."
    elif sign := _failure_sign(proposal, output.value):
        field = sign if sign.isidentifier() else "a field"
        problem = f"Its result suggests a failure, in `{field}`. An operator can set {key}."
    else:
        return
    logging.getLogger("mapae").warning("Call %s is unknown. %s", proposal.call.id, problem)
    raise ToolAttemptError(problem, reply=output)


def _failure_sign(proposal: Proposal, result: Json) -> str:
    if proposal.risk == "read" or proposal.tool.assess:
        return ""
    return sign_of_failure(proposal.tool, proposal.real, result)


async def read_with_retries(proposal: Proposal, *, is_result: bool = False) -> Output:
    """Try a read up to three times on retryable errors, each under the timeout.

    `is_result` is false for a lookup, whose output only the gate reads.
    """
    seconds = proposal.context.limits.tool_seconds
    delays = list(READ_RETRY_DELAYS)
    if proposal.tool.prepare:
        await proposal.tool.prepare(proposal.tool_context)
    while True:
        try:
            async with asyncio.timeout(seconds):
                output = await call_once(proposal)
            return await (as_result if is_result else as_json)(proposal, output)
        except TimeoutError:
            failure = timeout_error(proposal)
        except ToolAttemptError as error:
            failure = error
        if not (failure.retryable and delays):
            raise failure
        await asyncio.sleep(delays.pop(0))


def timeout_error(proposal: Proposal) -> ToolAttemptError:
    seconds = proposal.context.limits.tool_seconds
    return ToolAttemptError(f"{proposal.tool.name} timed out after {seconds:g} s.", retryable=True)


def _is_network_error(error: BaseException) -> bool:
    """Also recognises httpx errors, since a Python tool may use that client itself."""
    clients = [sys.modules[name] for name in ("httpx2", "httpx") if name in sys.modules]
    return isinstance(error, (ConnectionError, TimeoutError, *(c.TransportError for c in clients)))
