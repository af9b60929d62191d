"""Lays a plan out as a picture: each step stands to the right of all that it needs."""

from collections import Counter
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from mapae.journal.events import AgentFinished, AgentStarted, Recorded
from mapae.messages import JsonObject


class Box(NamedTuple):
    step: JsonObject
    column: int
    row: int
    status: str


class Plan(NamedTuple):
    goal: str
    boxes: dict[str, Box]


def draw(plan: Recorded, agents: Sequence[AgentStarted | AgentFinished]) -> Plan:
    steps = {step["step_id"]: step for step in plan.value["steps"]}
    latest = {(event.path[:-1], event.path[-1].removesuffix(" again")): event for event in agents}
    boxes: dict[str, Box] = {}
    heights: Counter[int] = Counter()
    for id in TopologicalSorter({id: s["depends_on"] for id, s in steps.items()}).static_order():
        column = max((boxes[other].column + 1 for other in steps[id]["depends_on"]), default=0)
        last = latest.get((plan.path, f"step {plan.name.removeprefix('plan ')}.{id}"))
        boxes[id] = Box(steps[id], column, heights[column], _status(last))
        heights[column] += 1
    return Plan(plan.value["goal"], boxes)


def _status(last: AgentStarted | AgentFinished | None) -> str:
    if isinstance(last, AgentFinished):
        return "stopped" if last.stop_reason else "ended"
    return "begun" if last else "planned"
