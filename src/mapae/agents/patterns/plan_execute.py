"""Plan, run the steps as their dependencies allow, plan again for what failed, then answer."""

import asyncio
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

from mapae.agents.patterns.structured_output import object_schema, structured
from mapae.agents.patterns.subtasks import Subtask, conclude, last_changes, run_subtask
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.agents.steering.lookups import Lookups
from mapae.agents.toolset import SELECTION_THRESHOLD, search_tools
from mapae.config.contract import Approval
from mapae.control_flow import Failed
from mapae.gate.checks.rules import may_call
from mapae.gate.internal_tool import internal_tool
from mapae.grounding.known_values import CALCULATE
from mapae.grounding.tool_kinds import tool_kinds
from mapae.messages import ToolCall, system, user
from mapae.tools import Context
from mapae.values import Json, JsonObject, truncate

MAX_STEPS = 12
MAX_ID_LOOKUPS = 3
MAX_GOAL_LENGTH = 600


async def plan_execute(run: Run) -> str:
    done: list[Subtask] = []
    missing: list[Subtask] = []
    for number in range(1, run.config.replans + 2):
        try:
            ask = partial(_plan, run, number, done + missing)
            plan = await run.step(f"plan {number}", ask, kind="plan")
        except Failed:
            if number == 1:
                raise
            break
        if number > 1 and not plan["steps"]:
            break
        if refusal := await _plan_rejection(run, number, plan):
            missing.append(Subtask(plan["goal"], "denied", refusal))
            break
        steps = await _execute(run, number, plan, done)
        done += [step for step in steps if step.status == "done"]
        missing = [step for step in steps if step.status != "done"]
        # Do not plan a way around what a person or a rule has denied.
        if not missing or any(step.status == "denied" for step in missing):
            break
    return await conclude(run, done + missing)


async def _plan(run: Run, number: int, so_far: list[Subtask]) -> Json:
    tools = [tool for tool in run.tools.values() if may_call(run.user, tool)]
    shown = (
        tools
        if len(tools) <= SELECTION_THRESHOLD
        else search_tools(tools, run.request, SELECTION_THRESHOLD)
    )
    listed = [tool for tool in shown if tool.name != CALCULATE]  # the writer does the arithmetic
    messages = [system(prompt("planner", tools=listed, instructions=run.config.instructions))]
    messages += [*run.messages, *([user(prompt("replan", steps=so_far))] if so_far else [])]
    names = [tool.name for tool in shown]
    plan = await structured(
        run,
        f"plan {number}, try",
        messages,
        _schema(names, id={"type": ["integer", "string"]}),
        # Where it may write text, a small model puts a record's id into depends_on.
        ask_for=_schema(names, id={"type": "integer"}),
        model=run.config.model_for("planner"),
        check=_plan_errors,
        show_schema=False,
    )
    return {"goal": truncate(run.request, MAX_GOAL_LENGTH)} | plan


async def _plan_rejection(run: Run, number: int, plan: JsonObject) -> str:
    """Get the plan approved if required, and return the reason if it is denied.

    Approving a plan does not approve the changes in it.
    """
    terms = run.config.approve_plan
    if not terms or not plan["steps"]:
        return ""

    async def go_ahead(arguments: JsonObject, context: Context) -> str:
        return "The plan is approved."

    fields: JsonObject = {"properties": {"goal": {}, "steps": {}}}
    approval = terms if isinstance(terms, Approval) else None
    contract: JsonObject = {
        "risk": "sensitive",
        "approval": approval,
        "same_if": False,
        "card": "{goal}",
    }
    tool = internal_tool("follow_plan", "Follow this plan.", fields, go_ahead, **contract)
    steps = [f"{step['description']} [{', '.join(step['tools_needed'])}]" for step in plan["steps"]]
    call = ToolCall(id="plan", name=tool.name, arguments={"goal": plan["goal"], "steps": steps})
    [result] = await replace(run, tools={tool.name: tool}).call(f"approval {number}", [call])
    return "" if result.status == "ok" else str(result.value)


def _schema(tools: list[str], id: JsonObject) -> JsonObject:
    text = {"type": "string", "minLength": 1}
    needed = {"items": {"enum": tools}, "maxItems": len(tools)} if tools else {"maxItems": 0}
    step = object_schema(
        step_id=id,
        description=text,
        tools_needed={"type": "array", **needed},
        depends_on={"type": "array", "items": id, "maxItems": MAX_STEPS},
    )
    steps = {"type": "array", "items": step, "maxItems": MAX_STEPS}
    return object_schema(goal=text, steps=steps) | {"required": ["steps"]}


def _plan_errors(plan: JsonObject) -> list[str]:
    """Check the dependencies. This also converts ids to text, so that 1 and "1" are one step."""
    for step in plan["steps"]:
        step["step_id"] = str(step["step_id"])
        step["tools_needed"] = list(dict.fromkeys(step["tools_needed"]))
        others = dict.fromkeys(map(str, step["depends_on"]))
        step["depends_on"] = [other for other in others if other != step["step_id"]]
    needs = {step["step_id"]: step["depends_on"] for step in plan["steps"]}
    if len(needs) < len(plan["steps"]):
        return ["Two steps have the same step_id."]
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return [f"These steps depend on each other in a cycle: {', '.join(error.args[1])}."]
    return [
        f"Step {id} depends on {other}, which is no step."
        for id, others in needs.items()
        for other in others
        if other not in needs
    ]


async def _execute(run: Run, number: int, plan: JsonObject, known: list[Subtask]) -> list[Subtask]:
    steps = {step["step_id"]: step for step in plan["steps"]}
    tasks: dict[str, asyncio.Future[Subtask]] = {}

    async def when_ready(id: str) -> Subtask:
        needed = [await tasks[other] for other in steps[id]["depends_on"]]
        name, step = f"step {number}.{id}", steps[id]
        if any(other.status != "done" for other in needed):
            result = Subtask(step["description"], "skipped", "A step that it needs was not done.")
        else:
            result = await _step(run, name, plan["goal"], step, known + needed)
        await run.step(f"{name} verdict", lambda: result.status, kind="verdict")
        return result

    order = TopologicalSorter({id: step["depends_on"] for id, step in steps.items()})
    for id in order.static_order():
        tasks[id] = asyncio.ensure_future(when_ready(id))
    return await run.gather(*(tasks[id] for id in steps))


async def _step(run: Run, name: str, goal: str, step: JsonObject, known: list[Subtask]) -> Subtask:
    """Run a step, with one retry that sees the first attempt and cannot repeat its changes."""
    must_change = any(run.tools[tool].changes for tool in step["tools_needed"] if tool in run.tools)
    lookups: list[str] = []
    if not (step["depends_on"] or run.config.approve_plan):
        find = partial(_id_lookups, run, step["tools_needed"])
        lookups = await run.step(f"{name} lookups", find, kind="lookups")

    async def attempt(name: str, known: list[Subtask], tools: list[str]) -> Subtask:
        note, model = prompt("step", goal=goal, steps=known), run.config.model_for("worker")
        task = step["description"]
        # The amount of a change may follow from what other steps found.
        tools = [*tools, *lookups, *([CALCULATE] if must_change and step["depends_on"] else [])]
        return await run_subtask(
            run, name, task, task, notes=[note], tools=tools, model=model, handoffs=[]
        )

    def verified(done: Subtask) -> Subtask:
        """Fail a step that was given a write tool and made no change."""
        has_changed = any(call["changes"] and call["status"] == "ok" for call in done.evidence)
        if done.status == "done" and must_change and not has_changed:
            return replace(done, status="failed", result="No change was made.")
        used = {call["tool"] for call in done.evidence if call["status"] == "ok"}
        if done.status == "done" and used and used.issubset(lookups):
            return replace(done, status="failed")  # only a lookup of ids succeeded
        return done

    first = verified(await attempt(name, known, step["tools_needed"]))
    if first.status != "failed":
        return first
    left = [tool for tool in step["tools_needed"] if last_changes(first.evidence).get(tool) != "ok"]
    second = await attempt(f"{name} again", [*known, first], left)
    return verified(replace(second, evidence=first.evidence + second.evidence))


def _id_lookups(run: Run, names: list[str]) -> list[str]:
    """Return reads that give the ids these tools need. Weak models omit them from plans."""
    taken = tool_kinds(run.tools.values()).taken_by(run.tools[n] for n in names if n in run.tools)
    found = Lookups(run.context.known, list(run.tools.values())).giving(taken)
    reads = dict.fromkeys(x.tool.name for x in found if x.is_sure and x.arguments)
    return [name for name in reads if name not in names][:MAX_ID_LOOKUPS]
