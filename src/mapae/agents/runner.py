"""Advances a run until it ends or waits. Engines call `advance` and nothing else."""

import asyncio
import logging
import sysconfig
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from mapae.agents.guardrails import end_guarded, stop_if_blocked
from mapae.agents.history import Transcript
from mapae.agents.loop import react
from mapae.agents.patterns import FOR_ANY_AGENT
from mapae.agents.run import Run
from mapae.agents.tree import Tree
from mapae.config.agents import Agent
from mapae.control_flow import Failed, RunAborted, RunSuspended, is_task_cancelled
from mapae.errors import MapaeError, StorageError
from mapae.gate.execution.recovery import UNKNOWN
from mapae.gate.execution.results import gate_result
from mapae.gate.execution.truncation import first_page
from mapae.gate.pipeline import most_severe
from mapae.grounding.answers import AnswerCheck
from mapae.grounding.known import KnownValues
from mapae.journal import events as ev
from mapae.journal.event_values import Status
from mapae.journal.run_log import RunLog, Superseded
from mapae.journal.state import RunState
from mapae.knowledge.citations import citations
from mapae.messages import ToolCall
from mapae.models.base import ModelError
from mapae.privacy.vault import Vault
from mapae.run_context import Budget, RunContext, Services
from mapae.tools import Tool
from mapae.values import JsonObject, to_text, truncate

WATCH_SECONDS = 0.3
"""How soon a cancel from elsewhere is noticed in the middle of a step."""
GRACE_SECONDS = 1
"""How long a run that stops waits for a change in flight, before it calls it unknown."""

_PACKAGE = Path(__file__).parents[1]
_NOT_THE_USERS = [_PACKAGE, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib"))]


async def advance(services: Services, check: Callable[[RunLog], Awaitable[None]], run: str) -> bool:
    """True if it has ended. `check` raises if the run is behind its seal."""
    log = await services.journal.claim(run)
    try:
        await check(log)
        while not log.state.is_idle or _is_overdue(log):
            if await _pass(services, await _new_tree(services, log)):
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


async def _new_tree(services: Services, log: RunLog) -> Tree:
    config, started = services.config, log.state.started
    agent = config.agent_configs().get(started.agent, Agent())
    budget = Budget(config.limits.overridden_by(agent.limits), log.state)
    await services.catalog.refresh()
    transcript = await read_transcript(services, log)
    scope = RunContext(
        config=config,
        config_state=services.config_state,
        journal=services.journal,
        people=services.people,
        log=log,
        vault=Vault(services.policy, log.pii_values),
        known=KnownValues(log, transcript.earlier, services.catalog.tools),
        user=await services.people.get(started.user),
        tools=services.catalog.tools,
        limits=budget.limits,
        in_flight=services.in_flight,
        worked=budget.worked,
        shorten=partial(first_page, log.state),
    )
    patterns = {"": react, **services.patterns}
    return Tree(config, services.models, services.catalog, patterns, scope, budget, transcript)


async def _pass(services: Services, tree: Tree) -> bool:
    """Call the pattern once. False if something arrived meanwhile, so that it must go again."""
    scope, log = tree.scope, tree.scope.log
    arrivals = log.state.arrivals
    result = await _watched(tree)
    if isinstance(result, RunSuspended):
        waits = (tree.waits | {(wait.call, wait.reason): wait for wait in result.waits}).values()
        is_held = any(wait.reason == "config" for wait in waits)
        if is_held and await services.config_state() == "replaced":
            return True  # the run stays due, and goes on under the new config
        until = min((wait.until for wait in waits if wait.until), default=None)
        # The index keeps the last wait's reason, and an unpause looks for its own there.
        ordered = sorted(waits, key=lambda wait: wait.reason in ("paused", "config"))
        update = {"until": until, "worked": scope.worked(), "at": ev.now()}
        parking = [wait.model_copy(update=update) for wait in ordered]
        return bool(
            await log.append_if_current(lambda: parking if log.state.arrivals == arrivals else [])
        )
    await scope.in_flight.finish(
        log.id, GRACE_SECONDS if any(c.in_flight for c in log.state.calls.values()) else 0
    )
    await log.append_if_current(lambda: _closing_results(log.state))
    text, changes = scope.vault.mask(str(result)), _change_tools(tree)
    could_change = bool(changes)
    if isinstance(result, RunAborted):
        end: Callable[[], ev.Ending] = partial(_error_event, log.state, result, text, could_change)
    else:
        has_documents = bool(tree.config.knowledge) and not log.state.started.only_call
        unsupported = _unsupported_claims(log.state, AnswerCheck(scope.known, changes), text)
        end = partial(_answer_event, log.state, text, could_change, has_documents, unsupported)
    await end_guarded(services.guardrails, scope.vault, log, end)
    return True


async def _watched(tree: Tree) -> str | RunSuspended | RunAborted:
    """Run the pattern, and stop it in the middle of a step when time is up or it is cancelled."""
    scope = tree.scope
    task = asyncio.create_task(_outcome(tree))
    try:
        while True:
            await asyncio.wait(
                [task], timeout=max(0.01, min(WATCH_SECONDS, tree.budget.seconds_left))
            )
            if task.done():
                return task.result()
            await scope.log.refresh()
            if scope.log.epoch is None:
                raise Superseded
            scope.stop_if_cancelled()
            tree.budget.check_time()
    except RunAborted as stop:
        return stop
    finally:
        if task.cancel():
            await asyncio.wait([task])


async def _outcome(tree: Tree) -> str | RunSuspended | RunAborted:
    try:
        tree.scope.stop_if_cancelled()
        stop_if_blocked(tree.scope.state)
        return to_text(await _top_agent(tree))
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
        await tree.settle()
    if isinstance(error, RunSuspended | RunAborted):
        return error
    if isinstance(error, ModelError):
        return Failed("model_error", str(error))
    return _unexpected(tree.scope.log.id, error)


def _unexpected(run: str, error: BaseException) -> RunAborted:
    """The log gets the traceback without the message, which may hold personal data."""
    frames, kind = traceback.extract_tb(error.__traceback__), type(error).__name__
    files = [Path(frame.filename) for frame in frames]
    ours = [file.relative_to(_PACKAGE) for file in files if file.is_relative_to(_PACKAGE)]
    theirs = [file for file in files if not any(map(file.is_relative_to, _NOT_THE_USERS))]
    # A pattern that misuses `Run` fails inside `agents`; nothing that it does should fail below.
    is_ours = not isinstance(error, MapaeError) and (not theirs or ours[-1].parts[0] != "agents")
    is_ours &= not (theirs and files[-1] in theirs) and ours[-1].name != "graph.py"
    where = "".join(traceback.format_list(frames))
    logging.getLogger("mapae").error("Run %s stopped on %s:\n%s", run, kind, where)
    return RunAborted("internal_error" if is_ours else "pattern_error", f"{kind}: {error}")


async def _top_agent(tree: Tree) -> str:
    started, agents = tree.scope.state.started, tree.config.agent_configs()
    if started.agent not in agents:
        raise RunAborted("pattern_error", f"The config no longer has the agent {started.agent}.")
    tools = tree.tools_of(started.agent)
    run = Run(tree, (started.agent,), agents[started.agent], tools, tree.transcript.opening)
    if any("answer" in rail.checks for rail in tree.config.privacy.guardrails.values()):
        run = replace(run, streams=False)
    if started.only_call:
        [result] = await run.call("call", [ToolCall(**started.only_call)])
        return result.message.content
    return await FOR_ANY_AGENT.get(started.pattern, tree.patterns[started.agent])(run)


def _change_tools(tree: Tree) -> list[Tool]:
    state, agents = tree.scope.state, tree.config.agent_configs()
    used = {state.started.agent, *(done.agent for done in state.finished.values())}
    tools = [tool for name in used if name in agents for tool in tree.tools_of(name).values()]
    return [tool for tool in tools if tool.changes]


FINDINGS_SHOWN = 8
FINDING_CHARACTERS = 600


def _closing_results(state: RunState) -> list[ev.Event]:
    """Every call gets a result, also one that the end of the run overtook."""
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
    """Only what a model wrote. A pattern's own code may work out figures of its own."""
    written = [e.message.content for e in state.events if isinstance(e, ev.ModelReplied)]
    found = check.unsupported(content) if written else []
    return [item for item in found if any(item in text for text in written)]


def _answer_event(
    state: RunState, content: str, could_change: bool, has_documents: bool, unsupported: list[str]
) -> ev.Answer:
    cited = citations(state, content) if has_documents else []
    totals = _totals(state, could_change)
    return ev.Answer(content=content, citations=cited, unsupported=unsupported, **totals)


def _error_event(state: RunState, stop: RunAborted, message: str, could_change: bool) -> ev.Error:
    totals = _totals(state, could_change)
    return ev.Error(stop_reason=stop.reason, message=message, content=_findings(state), **totals)


def _totals(state: RunState, could_change: bool) -> JsonObject:
    receipts, usage = state.receipts, state.usage
    changed = any(receipt.status in ("ok", "unknown") for receipt in receipts)
    no_changes = (could_change or bool(receipts)) and not changed
    return {
        "steps": usage.model_calls,
        "receipts": receipts,
        "usage": usage,
        "no_changes": no_changes,
    }


def _findings(state: RunState) -> str:
    results = [call.result for call in state.calls.values() if call.result]
    found = [(result.tool, result.result) for result in results if result.status == "ok"]
    found += [
        (path[-1], done.content) for path, done in state.finished.items() if not done.stop_reason
    ]
    lines = [
        f"- {name}: {truncate(to_text(value), FINDING_CHARACTERS)}"
        for name, value in found[-FINDINGS_SHOWN:]
    ]
    return "\n".join(["Incomplete. Found so far:", *lines]) if lines else ""
