"""Advances a run until it ends or waits. Engines call `advance` and nothing else."""

import asyncio
import logging
import sysconfig
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mapae.agents.guardrails import end_guarded, stop_if_blocked
from mapae.agents.history import Transcript
from mapae.agents.patterns import FOR_ANY_AGENT
from mapae.agents.run import Run, StepTracker
from mapae.agents.table_tools import output_files
from mapae.control_flow import Failed, RunAborted, RunSuspended, is_task_cancelled
from mapae.errors import MapaeError, StorageError
from mapae.gate.execution.recovery import UNKNOWN
from mapae.gate.execution.results import gate_result
from mapae.gate.pipeline import most_severe
from mapae.grounding.answer_check import AnswerCheck
from mapae.journal import events as ev
from mapae.journal.event_values import Status
from mapae.journal.run_log import RunLog, Superseded
from mapae.journal.state import RunState
from mapae.knowledge.citations import citations
from mapae.messages import ToolCall
from mapae.models.base import ModelError
from mapae.run_context import RunContext, Services
from mapae.threads import offload
from mapae.tools import Tool
from mapae.values import Json, JsonObject, to_text, truncate

WATCH_SECONDS = 0.3
"""How often a running step checks for a cancellation by another process."""
GRACE_SECONDS = 1
"""How long an ending run waits for a change in flight before recording it as unknown."""

_Result = str | RunSuspended | RunAborted
_PACKAGE = Path(__file__).parents[1]
_LIBRARY_PATHS = [_PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))]


async def advance(services: Services, check: Callable[[RunLog], Awaitable[None]], run: str) -> bool:
    """Return whether the run has ended. `check` raises if sealed events are missing."""
    log = await services.journal.claim(run)
    try:
        await check(log)
        while not log.state.is_idle or _is_overdue(log):
            if await _run_pattern_once(services, log):
                break
        if log.state.ending:
            await services.catalog.run_ended(run)
    except Superseded:
        pass
    except asyncio.CancelledError:
        await services.in_flight.finish(run)  # shutting down: let changes in flight finish
        raise
    finally:
        log.epoch = None
    return log.state.ending is not None


def _is_overdue(log: RunLog) -> bool:
    waits = [] if log.state.ending else log.state.waiting
    return any(wait.reason == "paused" or (wait.until and wait.until <= ev.now()) for wait in waits)


async def read_transcript(services: Services, log: RunLog) -> Transcript:
    earlier = await services.journal.states(log.conversation, list(log.state.started.earlier))
    return Transcript(log.state, earlier)


async def _run_pattern_once(services: Services, log: RunLog) -> bool:
    """Return False if a vote or another outside event arrived meanwhile, so it must run again."""
    await services.catalog.refresh()
    transcript = await read_transcript(services, log)
    user = await services.people.get(log.state.started.user)
    context, steps = RunContext(services, log, user, transcript.earlier), StepTracker(log.state)
    await context.vault.index()
    seen = log.state.external_events
    result = await _supervise(context, _run_pattern(context, transcript, steps))
    if isinstance(result, RunSuspended):
        waits = steps.waits | {(wait.call, wait.reason): wait for wait in result.waits}
        return await _suspend(context, list(waits.values()), seen)
    await _end(context, result)
    return True


async def _suspend(context: RunContext, waits: list[ev.Waiting], seen: int) -> bool:
    """Suspend the run, unless a vote or a reply arrived while its pattern ran."""
    waits_for_config = any(wait.reason == "config" for wait in waits)
    if waits_for_config and await context.services.config_state() == "replaced":
        return True  # the run stays due, and continues under the new config
    until = min((wait.until for wait in waits if wait.until), default=None)
    # The index keeps only the last wait's reason, and `unpause` finds its runs by that.
    ordered = sorted(waits, key=lambda wait: wait.reason in ("paused", "config"))
    update = {"until": until, "worked": context.budget.elapsed_seconds(), "at": ev.now()}
    events = [wait.model_copy(update=update) for wait in ordered]
    log = context.log
    return bool(
        await log.append_if_current(lambda: events if log.state.external_events == seen else [])
    )


async def _end(context: RunContext, result: str | RunAborted) -> None:
    services, log = context.services, context.log
    has_in_flight = any(call.in_flight for call in log.state.calls.values())
    await services.in_flight.finish(log.id, GRACE_SECONDS if has_in_flight else 0)
    await log.append_if_current(lambda: closing_results(log.state))
    text, changes = await context.vault.amask(str(result)), _change_tools(context)
    could_change = bool(changes)
    end: Callable[[], ev.Ending]
    if isinstance(result, RunAborted):
        end = partial(
            error_event,
            log.state,
            result,
            text,
            could_change,
            worked=context.budget.elapsed_seconds(),
            draft=context.interrupted_answer,
        )
    else:
        has_documents = bool(context.config.knowledge) and not log.state.started.only_call
        check = AnswerCheck(context.known, changes)
        unsupported = await offload(text, _unsupported_claims, log.state, check, text)
        end = partial(_answer_event, log.state, text, could_change, has_documents, unsupported)
    await end_guarded(services.guardrails, context.vault, log, end)


async def _supervise(context: RunContext, pattern: Coroutine[Any, Any, _Result]) -> _Result:
    """Run the pattern, and interrupt it if time runs out or the run is cancelled."""
    task = asyncio.create_task(pattern)
    try:
        while True:
            seconds = max(0.01, min(WATCH_SECONDS, context.budget.seconds_left))
            await asyncio.wait([task], timeout=seconds)
            if task.done():
                return task.result()
            await context.log.refresh()
            if context.log.epoch is None:
                raise Superseded
            context.raise_if_cancelled()
            context.budget.check_time()
    except RunAborted as stop:
        return stop
    finally:
        if task.cancel():
            await asyncio.wait([task])


async def _run_pattern(context: RunContext, transcript: Transcript, steps: StepTracker) -> _Result:
    """Return the pattern's answer, or the exception that suspends or ends the run."""
    try:
        context.raise_if_cancelled()
        stop_if_blocked(context.state)
        return to_text(await _run_top_agent(context, transcript, steps))
    except (
        Exception,
        BaseExceptionGroup,
        RunSuspended,
        RunAborted,
        asyncio.CancelledError,
    ) as raised:
        if isinstance(raised, asyncio.CancelledError) and is_task_cancelled():
            raise
        error: BaseException = raised
    while isinstance(error, BaseExceptionGroup):
        error = most_severe(error.exceptions)
    if isinstance(error, StorageError | Superseded):
        raise error
    if isinstance(error, RunSuspended):
        await steps.wait_until_idle()
    if isinstance(error, RunSuspended | RunAborted):
        return error
    if isinstance(error, ModelError):
        return Failed("model_error", str(error))
    return _unexpected_error(context.log.id, error)


def _unexpected_error(run: str, error: BaseException) -> RunAborted:
    """Log the traceback without the message, which may hold personal data."""
    frames, kind = traceback.extract_tb(error.__traceback__), type(error).__name__
    files = [Path(frame.filename) for frame in frames]
    own_files = [file.relative_to(_PACKAGE) for file in files if file.is_relative_to(_PACKAGE)]
    user_files = [file for file in files if not any(map(file.is_relative_to, _LIBRARY_PATHS))]
    # Blame the user's pattern for an error in `agents/`, and Mapae for a deeper one.
    is_ours = not isinstance(error, MapaeError) and (
        not user_files or own_files[-1].parts[0] != "agents"
    )
    is_ours &= not (user_files and files[-1] in user_files) and own_files[-1].name != "graph.py"
    where = "".join(traceback.format_list(frames))
    logging.getLogger("mapae").error("Run %s stopped on %s:\n%s", run, kind, where)
    return RunAborted("internal_error" if is_ours else "pattern_error", f"{kind}: {error}")


async def _run_top_agent(context: RunContext, transcript: Transcript, steps: StepTracker) -> str:
    started, agents = context.state.started, context.config.agent_configs()
    if started.agent not in agents:
        raise RunAborted("pattern_error", f"The config no longer has the agent {started.agent}.")
    tools = context.tools_of(started.agent)
    run = Run(
        context,
        transcript,
        steps,
        (started.agent,),
        agents[started.agent],
        tools,
        transcript.opening,
    )
    if any("answer" in rail.checks for rail in context.config.privacy.guardrails.values()):
        run = replace(run, streams=False)
    if started.only_call:
        [result] = await run.call("call", [ToolCall(**started.only_call)])
        return result.message.content
    return await FOR_ANY_AGENT.get(started.pattern, context.services.patterns[started.agent])(run)


def _change_tools(context: RunContext) -> list[Tool]:
    state, agents = context.state, context.config.agent_configs()
    used = {state.started.agent, *(done.agent for done in state.finished.values())}
    tools = [tool for name in used if name in agents for tool in context.tools_of(name).values()]
    return [tool for tool in tools if tool.changes]


MAX_PARTIAL_RESULTS = 8
MAX_RESULT_CHARACTERS = 600


def closing_results(state: RunState) -> list[ev.Event]:
    """Give a result to each call that has none when the run ends."""
    closed: list[ev.Event] = []
    for call in state.calls.values():
        if call.in_flight or (call.begun and not call.result):
            closed.append(gate_result(call, "unknown", "execute", UNKNOWN))
        elif call.result is None:
            waited = call.approval or call.proposed.risk != "read"
            status: Status = "denied" if waited else "failed"
            closed.append(
                gate_result(call, status, "ended", "Not carried out: the run ended first.")
            )
    return closed


def _unsupported_claims(state: RunState, check: AnswerCheck, content: str) -> list[str]:
    """Report only figures that a model wrote. A pattern's code may compute its own."""
    written = [e.message.content for e in state.events if isinstance(e, ev.ModelReplied)]
    found = check.unsupported(content) if written else []
    return [item for item in found if any(item in text for text in written)]


def _answer_event(
    state: RunState, content: str, could_change: bool, has_documents: bool, unsupported: list[str]
) -> ev.Answer:
    cited = citations(state, content) if has_documents else []
    totals = _totals(state, could_change)
    return ev.Answer(
        content=content,
        citations=cited,
        files=output_files(state),
        unsupported=unsupported,
        **totals,
    )


def error_event(
    state: RunState, stop: RunAborted, message: str, could_change: bool, **more: Json
) -> ev.Error:
    totals = _totals(state, could_change) | more
    return ev.Error(
        stop_reason=stop.reason,
        message=message,
        cause=stop.cause,
        content=_partial_results(state),
        **totals,
    )


def _totals(state: RunState, could_change: bool) -> JsonObject:
    """Take the receipts and usage from the journal, never from what the model says."""
    receipts, usage = state.receipts, state.usage
    changed = any(receipt.status in ("ok", "unknown") for receipt in receipts)
    no_changes = (could_change or bool(receipts)) and not changed
    return {
        "steps": usage.model_calls,
        "receipts": receipts,
        "usage": usage,
        "no_changes": no_changes,
    }


def _partial_results(state: RunState) -> str:
    results = [call.result for call in state.calls.values() if call.result]
    found = [(result.tool, result.result) for result in results if result.status == "ok"]
    found += [
        (path[-1], done.content) for path, done in state.finished.items() if not done.stop_reason
    ]
    lines = [
        f"- {name}: {truncate(to_text(value), MAX_RESULT_CHARACTERS)}"
        for name, value in found[-MAX_PARTIAL_RESULTS:]
    ]
    return "\n".join([ev.PARTIAL_RESULTS, *lines]) if lines else ""
