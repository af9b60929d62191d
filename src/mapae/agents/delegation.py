"""An agent's tools for reaching others: handoffs, agents as tools, and questions to the user."""

from collections.abc import Sequence
from functools import partial

from mapae.agents.evidence import evidence
from mapae.agents.own import one_text, own_tool
from mapae.agents.prompts import prompt
from mapae.agents.run import Result, Run
from mapae.gate.flow import Failed
from mapae.messages import ToolCall
from mapae.tools import Context, Tool, ToolError
from mapae.values import Json, JsonObject

MAX_CHAIN = 5
"""Agents in a row, each having handed off or delegated to the next."""


def delegation_tools(run: Run) -> list[Tool]:
    if run.tree.scope.state.started.tools == []:  # the request asked for no tools at all
        return []
    agents, tools = run.tree.config.agents, []
    for name in run.config.handoffs:
        about = f"Hand the whole request over to {name}. {agents[name].description}".strip()
        tools.append(
            own_tool(_handoff(name), about, {"properties": {}}, partial(_hand_off, run, name))
        )
    for name in run.config.delegates:
        about = f"Give {name} one task and get its answer. {agents[name].description}".strip()
        tools.append(
            own_tool(f"ask_{name}", about, one_text("task"), partial(_delegate, run, name))
        )
    if run.config.ask_user:
        about = "Ask the user for something that only they know, and wait for the reply."
        tools.append(own_tool("ask_user", about, one_text("question"), partial(_ask_user, run)))
    return tools


def crowded_handoffs(run: Run, calls: Sequence[ToolCall]) -> dict[str, str]:
    """A handoff beside other calls would leave without their results."""
    handoffs = set(map(_handoff, run.config.handoffs)) if len(calls) > 1 else set()
    return {c.id: "Hand over with no other call beside it." for c in calls if c.name in handoffs}


def handed_over(run: Run, results: Sequence[Result]) -> str | None:
    """The receiver's answer, once a handoff has been carried out."""
    [result, *_] = results
    is_handoff = result.stage == "internal" and result.tool in map(_handoff, run.config.handoffs)
    return str(result.value) if is_handoff and result.status == "ok" else None


def _handoff(agent: str) -> str:
    return f"handoff_to_{agent}"


async def _hand_off(run: Run, agent: str, arguments: JsonObject, context: Context) -> str:
    note = prompt("handoff", sender=run.agent_name, evidence=evidence(run))
    return await _sub_agent(run, agent, context, None, notes=[note], final=True)


async def _delegate(run: Run, agent: str, arguments: JsonObject, context: Context) -> Json:
    answer = await _sub_agent(run, agent, context, arguments["task"])
    done = [call for call in evidence(run, _name(agent, context)) if call["changes"]]
    receipts = [{key: call[key] for key in ("call", "tool", "status")} for call in done]
    return {"answer": answer, "receipts": receipts} if receipts else answer


async def _ask_user(run: Run, arguments: JsonObject, context: Context) -> str:
    return await run.question(_name("question", context), arguments["question"])


async def _sub_agent(
    run: Run, agent: str, context: Context, task: str | None, **options: Json
) -> str:
    if agent in run.chain or len(run.chain) >= MAX_CHAIN:
        raise ToolError(
            f"This has already passed through {', '.join(run.chain)}. Answer it yourself."
        )
    try:
        return await run.agent(_name(agent, context), task, agent=agent, **options)
    except Failed as stop:
        done = [call for call in evidence(run, _name(agent, context)) if call["changes"]]
        changes = "".join(f" Its {call['tool']} was {call['status']}." for call in done)
        raise ToolError(f"{agent} failed: {stop}{changes}") from None


def _name(what: str, context: Context) -> str:
    return f"{what} {context.call.rpartition('-')[2]}"
