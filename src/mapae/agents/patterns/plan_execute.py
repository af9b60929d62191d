"""Plan, run the steps as their dependencies allow, plan again for what failed, then answer."""

import asyncio
from dataclasses import replace
from graphlib import TopologicalSorter

from mapae.agents.patterns.plans import approved, make_plan
from mapae.agents.patterns.work import Work, conclude, work
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.gate.flow import Failed
from mapae.messages import JsonObject


async def plan_execute(run: Run) -> str:
    done: list[Work] = []
    missing: list[Work] = []
    for number in range(1, run.config.replans + 2):
        try:
            plan = await make_plan(run, number, done + missing)
        except Failed:
            if number == 1:
                raise
            break
        if number > 1 and not plan["steps"]:
            break
        if refusal := await approved(run, number, plan):
            missing.append(Work(plan["goal"], "denied", refusal))
            break
        steps = await _execute(run, number, plan, list(done))
        done += [step for step in steps if step.status == "done"]
        missing = [step for step in steps if step.status != "done"]
        # What a person or a rule has refused is not tried in another way.
        if not missing or any(step.status == "denied" for step in missing):
            break
    return await conclude(run, done + missing)


async def _execute(run: Run, number: int, plan: JsonObject, known: list[Work]) -> list[Work]:
    steps = {step["step_id"]: step for step in plan["steps"]}
    tasks: dict[int | str, asyncio.Future[Work]] = {}

    async def when_ready(step: JsonObject) -> Work:
        needed = [await tasks[other] for other in step["depends_on"]]
        if any(other.status != "done" for other in needed):
            return Work(step["description"], "skipped", "A step that it needs was not done.")
        return await _step(
            run, f"step {number}.{step['step_id']}", plan["goal"], step, known + needed
        )

    for id in TopologicalSorter(
        {id: step["depends_on"] for id, step in steps.items()}
    ).static_order():
        tasks[id] = asyncio.ensure_future(when_ready(steps[id]))
    return await run.gather(*(tasks[id] for id in steps))


async def _step(run: Run, name: str, goal: str, step: JsonObject, known: list[Work]) -> Work:
    """A retry is shown what the first try did, and is not given the changes that it made."""

    async def attempt(name: str, known: list[Work], tools: list[str]) -> Work:
        note, model = prompt("step", goal=goal, steps=known), run.config.model_for("worker")
        task = step["description"]
        return await work(
            run, name, task, task, notes=[note], tools=tools, model=model, handoffs=[]
        )

    def judged(done: Work) -> Work:
        """A step that was to change something is not done on the model's word."""
        should = any(run.tools[tool].changes for tool in step["tools_needed"] if tool in run.tools)
        did = any(call["changes"] and call["status"] == "ok" for call in done.evidence)
        if done.status == "done" and should and not did:
            return replace(done, status="failed", result="No change was made.")
        return done

    first = judged(await attempt(name, known, step["tools_needed"]))
    if first.status != "failed":
        return first
    last = {call["tool"]: call["status"] for call in first.evidence if call["changes"]}
    left = [tool for tool in step["tools_needed"] if last.get(tool) != "ok"]
    second = await attempt(f"{name} again", [*known, first], left)
    return judged(replace(second, evidence=first.evidence + second.evidence))
