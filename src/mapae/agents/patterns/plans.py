"""A plan: asked for, checked, recorded, and shown to a person where the config says so."""

from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from mapae.agents.own import own_tool
from mapae.agents.patterns.work import Work
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.agents.selection import ALL_UP_TO, fitting
from mapae.agents.structured import record, structured
from mapae.config.contract import Approval
from mapae.gate.listed import may_call
from mapae.messages import Json, JsonObject, ToolCall, system, user
from mapae.tools import Context

MAX_STEPS = 12


async def make_plan(run: Run, number: int, so_far: list[Work]) -> JsonObject:
    return dict(await run.step(f"plan {number}", lambda: _ask(run, number, so_far), kind="plan"))


async def _ask(run: Run, number: int, so_far: list[Work]) -> Json:
    tools = [tool for tool in run.tools.values() if may_call(run.user, tool)]
    shown = tools if len(tools) <= ALL_UP_TO else fitting(tools, run.request, ALL_UP_TO)
    messages = [system(prompt("planner", tools=shown, instructions=run.config.instructions))]
    messages += [*run.messages, *([user(prompt("replan", steps=so_far))] if so_far else [])]
    schema, model = _schema([tool.name for tool in shown]), run.config.model_for("planner")
    return await structured(
        run, f"plan {number}, try", messages, schema, model=model, check=_faults
    )


async def approved(run: Run, number: int, plan: JsonObject) -> str:
    """Why the plan may not run, if it may not. Its changes still need their own approvals."""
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
    tool = own_tool("follow_plan", "Follow this plan.", fields, go_ahead, **contract)
    steps = [f"{step['description']} [{', '.join(step['tools_needed'])}]" for step in plan["steps"]]
    call = ToolCall(id="plan", name=tool.name, arguments={"goal": plan["goal"], "steps": steps})
    [result] = await replace(run, tools={tool.name: tool}).call(f"approval {number}", [call])
    return "" if result.status == "ok" else str(result.value)


def _schema(tools: list[str]) -> JsonObject:
    id, text = {"type": ["integer", "string"]}, {"type": "string", "minLength": 1}
    needed = {"items": {"enum": tools}, "maxItems": len(tools)} if tools else {"maxItems": 0}
    step = record(
        step_id=id,
        description=text,
        tools_needed={"type": "array", **needed},
        depends_on={"type": "array", "items": id, "maxItems": MAX_STEPS},
    )
    return record(goal=text, steps={"type": "array", "items": step, "maxItems": MAX_STEPS})


def _faults(plan: JsonObject) -> list[str]:
    """Ids become text here, so that 1 and "1" are one step."""
    for step in plan["steps"]:
        step["step_id"], step["depends_on"] = (
            str(step["step_id"]),
            list(map(str, step["depends_on"])),
        )
    needs = {step["step_id"]: step["depends_on"] for step in plan["steps"]}
    if len(needs) < len(plan["steps"]):
        return ["Two steps have the same step_id."]
    unknown = [
        (id, other) for id, others in needs.items() for other in others if other not in needs
    ]
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return [f"These steps depend on each other in a cycle: {', '.join(error.args[1])}."]
    return [f"Step {id} depends on {other}, which is no step." for id, other in unknown]
