"""Lays a plan out as a picture: each step stands to the right of all that it needs."""

from collections import Counter
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from mapae.agents.patterns.work import setbacks
from mapae.journal.events import AgentFinished, Event, Recorded, ToolCalled, ToolResult
from mapae.values import JsonObject


class Box(NamedTuple):
    step: JsonObject
    column: int
    row: int
    status: str


class Plan(NamedTuple):
    goal: str
    boxes: dict[str, Box]


def draw(plan: Recorded, events: Sequence[Event]) -> Plan:
    steps = {step["step_id"]: step for step in plan.value["steps"]}
    inside = [e for e in events if e.path and e.path[:-1] == plan.path]
    boxes: dict[str, Box] = {}
    heights: Counter[int] = Counter()
    for id in TopologicalSorter({id: s["depends_on"] for id, s in steps.items()}).static_order():
        column = max((boxes[other].column + 1 for other in steps[id]["depends_on"]), default=0)
        name = f"step {plan.name.removeprefix('plan ')}.{id}"
        tries = [[e for e in inside if e.path[-1] == one] for one in (f"{name} again", name)]
        boxes[id] = Box(steps[id], column, heights[column], _status(tries[0] or tries[1]))
        heights[column] += 1
    return Plan(plan.value["goal"], boxes)


def _status(events: list[Event]) -> str:
    """As the pattern judges a step: by its calls, whatever its agent said."""
    finished = [event for event in events if isinstance(event, AgentFinished)]
    if not finished:
        return "begun" if events else "planned"
    if finished[0].stop_reason:
        return "stopped"
    results = {event.call: event.status for event in events if isinstance(event, ToolResult)}
    calls = [
        {"tool": event.tool, "status": results[event.call], "changes": event.risk != "read"}
        for event in events
        if isinstance(event, ToolCalled) and event.call in results
    ]
    return next(iter(setbacks(calls)), "ok")
