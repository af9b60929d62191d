"""Tools that the runtime provides itself: handoffs, delegation, `ask_user` and `read_more`."""

from collections.abc import Sequence
from functools import partial

from mapae.agents.prompts import prompt
from mapae.agents.run import Result, Run
from mapae.control_flow import Failed
from mapae.gate.execution.truncation import READ_MORE, render_page, split_pages
from mapae.gate.internal_tool import internal_tool
from mapae.journal.events import INTERNAL_SOURCE, Path
from mapae.journal.state import RunState
from mapae.messages import ToolCall
from mapae.tools import Context, Tool, ToolError
from mapae.values import Json, JsonObject, to_text


def text_parameter(name: str) -> JsonObject:
    return {"properties": {name: {"type": "string", "minLength": 1}}, "required": [name]}


MAX_CHAIN = 5
"""The maximum number of agents in a chain of handoffs and delegations."""


def delegation_tools(run: Run) -> list[Tool]:
    if run.context.state.started.tools == []:  # the request asked for no tools at all
        return []
    agents, tools = run.context.config.agents, []
    for name in run.config.handoffs:
        description = f"Hand the whole request over to {name}. {agents[name].description}".strip()
        tools.append(
            internal_tool(
                _handoff_tool_name(name),
                description,
                {"properties": {}},
                partial(_hand_off, run, name),
            )
        )
    for name in run.config.delegates:
        description = f"Give {name} one task and get its answer. {agents[name].description}".strip()
        tools.append(
            internal_tool(
                f"ask_{name}", description, text_parameter("task"), partial(_delegate, run, name)
            )
        )
    if run.config.ask_user:
        description = "Ask the user for something that only they know, and wait for the reply."
        tools.append(
            internal_tool(
                "ask_user", description, text_parameter("question"), partial(_ask_user, run)
            )
        )
    return tools


def handoff_rejections(run: Run, calls: Sequence[ToolCall]) -> dict[str, str]:
    """Reject a handoff that comes with other calls, since their results would be lost."""
    handoffs = set(map(_handoff_tool_name, run.config.handoffs)) if len(calls) > 1 else set()
    return {c.id: "Hand over with no other call beside it." for c in calls if c.name in handoffs}


def handoff_answer(run: Run, results: Sequence[Result]) -> str | None:
    """Return the receiving agent's answer if the results are those of a handoff."""
    [result, *_] = results
    is_handoff = result.stage == "internal" and result.tool in map(
        _handoff_tool_name, run.config.handoffs
    )
    return str(result.value) if is_handoff and result.status == "ok" else None


def _handoff_tool_name(agent: str) -> str:
    return f"handoff_to_{agent}"


async def _hand_off(run: Run, agent: str, arguments: JsonObject, context: Context) -> str:
    note = prompt("handoff", sender=run.agent_name, evidence=evidence(run))
    return await _sub_agent(run, agent, context, None, notes=[note], final=True)


async def _delegate(run: Run, agent: str, arguments: JsonObject, context: Context) -> Json:
    answer = await _sub_agent(run, agent, context, arguments["task"])
    done = [call for call in evidence(run, _step_name(agent, context)) if call["changes"]]
    receipts = [{key: call[key] for key in ("call", "tool", "status")} for call in done]
    return {"answer": answer, "receipts": receipts} if receipts else answer


async def _ask_user(run: Run, arguments: JsonObject, context: Context) -> str:
    return await run.question(_step_name("question", context), arguments["question"])


async def _sub_agent(
    run: Run, agent: str, context: Context, task: str | None, **options: Json
) -> str:
    if agent in run.chain or len(run.chain) >= MAX_CHAIN:
        raise ToolError(
            f"This has already passed through {', '.join(run.chain)}. Answer it yourself."
        )
    try:
        return await run.agent(_step_name(agent, context), task, agent=agent, **options)
    except Failed as stop:
        done = [call for call in evidence(run, _step_name(agent, context)) if call["changes"]]
        changes = "".join(f" Its {call['tool']} was {call['status']}." for call in done)
        raise ToolError(f"{agent} failed: {stop}{changes}") from None


def _step_name(what: str, context: Context) -> str:
    return f"{what} {context.call.rpartition('-')[2]}"


MAX_RESULT_CHARACTERS = 1500


def evidence(run: Run, *names: str) -> list[JsonObject]:
    """List what an agent and its sub-agents really called, from the journal.

    With `names`, list only the calls of those sub-agents.
    """
    paths: list[Path] = [(*run.path, name) for name in names] or [run.path]
    return [
        {
            "call": call.id,
            "tool": result.tool,
            "arguments": call.proposed.arguments,
            "status": result.status,
            "changes": call.proposed.risk != "read",
            "result": result.result
            if len(text) <= MAX_RESULT_CHARACTERS
            else text[:MAX_RESULT_CHARACTERS] + "…",
        }
        for call in run.context.state.calls.values()
        if any(call.proposed.path[: len(path)] == path for path in paths)
        if (result := call.result) and (result.source != INTERNAL_SOURCE or result.stored)
        if result.status != "invalid" and result.stage != "loop"
        for text in [to_text(result.result)]
    ]


def read_more(state: RunState) -> Tool:
    async def execute(arguments: JsonObject, context: Context) -> str:
        call = state.calls.get(f"{context.run}-{arguments['result']}")
        # Its own path only, so that a sub-agent cannot read what its siblings were given.
        if (
            not call
            or not call.result
            or call.proposed.path != state.calls[context.call].proposed.path
        ):
            raise ToolError("There is no such result.")
        pages = split_pages(state, call.id, call.result.result)
        if arguments["page"] > len(pages):
            raise ToolError(f"That result has {len(pages)} pages.")
        return render_page(call.id, pages, arguments["page"])

    number = {"type": "integer", "minimum": 1}
    parameters = {"properties": {"result": number, "page": number}, "required": ["result", "page"]}
    return internal_tool(READ_MORE, "Read one page of a result that was cut.", parameters, execute)
