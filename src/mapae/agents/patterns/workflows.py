"""The `sequence`, `parallel` and `decompose` patterns."""

import re
from functools import partial

from mapae.agents.patterns.structured_output import object_schema, structured
from mapae.agents.patterns.subtasks import Subtask, conclude, run_subtask, with_unfinished
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.control_flow import Failed
from mapae.grounding import actions
from mapae.grounding.text_values import months_in
from mapae.messages import system

_A_SPAN = re.compile(r"(?i)\b(?:to|through|until|since|between|last|previous)\b|~|까지|부터|지난")


async def sequence(run: Run) -> str:
    """Run the agents in order. Each sees the earlier results, and the last one answers."""
    steps: list[Subtask] = []
    for position, agent in enumerate(run.config.agents, 1):
        if steps and steps[-1].status != "done":
            steps.append(Subtask(agent, "skipped", ""))
            continue
        notes = [prompt("step", goal="the request below", steps=steps)] if steps else []
        name, is_last = f"{position} {agent}", position == len(run.config.agents)
        steps.append(
            await run_subtask(run, name, agent, None, agent=agent, notes=notes, final=is_last)
        )
    return with_unfinished([step for step in steps if step.status != "skipped"][-1].result, steps)


async def parallel(run: Run) -> str:
    """Run the agents concurrently, then combine their results."""
    agents = enumerate(run.config.agents, 1)
    branches = (run_subtask(run, f"{n} {agent}", agent, None, agent=agent) for n, agent in agents)
    return await conclude(run, await run.gather(*branches))


async def decompose(run: Run, depth: int = 0) -> str:
    """Split a task into parts, up to `depth` and `width`, then solve and combine them."""
    may_split = depth < run.config.depth
    parts = await run.step("parts", partial(_split, run), kind="parts") if may_split else []
    if len(parts) < 2:
        return await run.agent("solve", model=run.config.model_for("worker"), final=True)
    deeper = partial(decompose, depth=depth + 1)
    branches = (
        run_subtask(run, f"part {n}", part, part, pattern=deeper) for n, part in enumerate(parts, 1)
    )
    return await conclude(run, await run.gather(*branches))


async def _split(run: Run) -> list[str]:
    width, model = run.config.width, run.config.model_for("planner")
    schema = object_schema(
        parts={"type": "array", "items": {"type": "string", "minLength": 1}, "maxItems": width}
    )
    messages = [system(prompt("split", width=width)), *run.messages]
    try:
        split = await structured(run, "split", messages, schema, model=model, show_schema=False)
    except Failed:
        return []  # what cannot be split is solved whole
    parts = list(dict.fromkeys(split["parts"]))
    return parts if _is_faithful(run.request, parts) else []


def _is_faithful(task: str, parts: list[str]) -> bool:
    """A small model splits March's sales into January's and February's, or drops a change."""
    months = {month for _, month in months_in(task)}
    others = {month for part in parts for _, month in months_in(part)} - months
    if task in parts or (months and others and not _A_SPAN.search(task)):
        return False
    return actions.asked_for(task) <= set[str]().union(*map(actions.asked_for, parts))
