"""Runs subtasks in sub-agents, and combines their results into one answer."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from mapae.agents.internal_tools import evidence
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.agents.steering.calculation import over_held_numbers
from mapae.control_flow import Failed
from mapae.grounding.answer_check import AnswerCheck
from mapae.grounding.known_values import CALCULATE
from mapae.values import Json, JsonObject


@dataclass(frozen=True)
class Subtask:
    description: str
    status: Literal["done", "failed", "denied", "skipped"]
    result: str
    evidence: list[JsonObject] = field(default_factory=list)


async def run_subtask(
    run: Run, name: str, description: str, task: str | None, **options: Json
) -> Subtask:
    """Run a sub-agent. Its status comes from the journal, not from what it says."""
    try:
        result, stopped = await run.agent(name, task, **options), False
    except Failed as stop:
        result, stopped = str(stop), True
    calls = evidence(run, name)
    statuses = failed_statuses(calls)
    if "denied" in statuses:
        return Subtask(description, "denied", result, calls)
    return Subtask(description, "failed" if stopped or statuses else "done", result, calls)


def failed_statuses(calls: list[JsonObject]) -> list[str]:
    """Return the failures that count: the last call, and the last call to each write tool."""
    decisive = [*last_changes(calls).values(), *(call["status"] for call in calls[-1:])]
    return [status for status in decisive if status != "ok"]


def last_changes(calls: list[JsonObject]) -> dict[str, str]:
    """Return the status of the last call to each write tool."""
    return {call["tool"]: call["status"] for call in calls if call["changes"]}


async def conclude(run: Run, steps: list[Subtask]) -> str:
    """Write the final answer. Unfinished subtasks are appended, whatever the model says."""
    note, known = prompt("conclude", steps=steps), run.context.known
    alone: JsonObject = {"handoffs": [], "delegates": [], "ask_user": False}
    writer = run.config.model_for("writer")

    async def write(name: str, tools: list[str]) -> str:
        return await run.agent(name, notes=[note], final=True, model=writer, tools=tools, **alone)

    used = {call["tool"] for step in steps for call in step.evidence if call["status"] == "ok"}
    may_calculate = CALCULATE in run.tools and bool(used)
    # A small model adds wrongly in its head, but also uses a calculator whenever it has one.
    if may_calculate and CALCULATE not in used and over_held_numbers(known, run.request):
        return with_unfinished(await write("answer", tools=[CALCULATE]), steps)
    answer = await write("answer", tools=[])
    if may_calculate:
        unsupported = partial(AnswerCheck(known, []).figures, answer)
        if await run.step("unsupported figures", unsupported, kind="figures"):
            answer = await write("answer again", tools=[CALCULATE])
    return with_unfinished(answer, steps)


def with_unfinished(answer: str, steps: list[Subtask]) -> str:
    missing = [f"{step.description} ({step.status})" for step in steps if step.status != "done"]
    return f"{answer}\n\nNot done: {'; '.join(missing)}." if missing else answer
