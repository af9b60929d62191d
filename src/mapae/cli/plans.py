"""A plan, and beside each of its steps what really ran."""

from collections.abc import Sequence

from mapae.cli.output import Output
from mapae.journal import events as e
from mapae.values import JsonObject


def print_plans(out: Output, events: Sequence[e.Event]) -> None:
    for plan in events:
        if not (isinstance(plan, e.Recorded) and plan.kind == "plan" and is_plan(plan.value)):
            continue
        number = plan.name.removeprefix("plan ")
        out.line((f"\nPlan {number}: {plan.value['goal']}", "bold"))
        rows = [
            [
                step["step_id"],
                ", ".join(step["depends_on"]),
                step["description"],
                ", ".join(step["tools_needed"]),
                _ran(events, plan.path, f"step {number}.{step['step_id']}"),
            ]
            for step in plan.value["steps"]
        ]
        out.table(["STEP", "AFTER", "PLANNED", "TOOLS", "WHAT RAN"], rows)


def is_plan(value: object) -> bool:
    """Not an erased one, nor what a user's own pattern has recorded under that kind."""
    fields = {"step_id", "description", "tools_needed", "depends_on"}
    match value:
        case {"goal": str(), "steps": list(steps)}:
            return all(isinstance(step, dict) and step.keys() == fields for step in steps)
    return False


def outline(plan: JsonObject) -> str:
    steps = [f"{step['step_id']}. {step['description']}" for step in plan["steps"]]
    return "\n".join([plan["goal"], *steps])


def _ran(events: Sequence[e.Event], path: e.Path, step: str) -> str:
    tries = (_try(events, (*path, name)) for name in (step, f"{step} again"))
    return "; again: ".join(filter(None, tries)) or "not started"


def _try(events: Sequence[e.Event], path: e.Path) -> str:
    inside = [event for event in events if event.path[: len(path)] == path]
    if not inside:
        return ""
    statuses = {event.call: event.status for event in events if isinstance(event, e.ToolResult)}
    calls = [
        f"{event.tool} {statuses.get(event.call, 'waiting')}"
        for event in inside
        if isinstance(event, e.ToolCalled)
    ]
    end = next((x for x in inside if isinstance(x, e.AgentFinished) and x.path == path), None)
    state = "not finished" if end is None else end.stop_reason and f"stopped ({end.stop_reason})"
    return ", ".join(filter(None, [*(calls or ["no call"]), state]))
