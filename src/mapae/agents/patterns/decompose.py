"""Split a task into parts, within a depth and a width. Solve the leaves, and merge upward."""

from functools import partial

from mapae.agents.patterns.work import conclude, work
from mapae.agents.prompts import prompt
from mapae.agents.run import Run
from mapae.agents.structured import record, structured
from mapae.gate.flow import Failed
from mapae.messages import system


async def decompose(run: Run, depth: int = 0) -> str:
    may_split = depth < run.config.depth
    parts = await run.step("parts", partial(_split, run), kind="parts") if may_split else []
    if len(parts) < 2:
        return await run.agent("solve", model=run.config.model_for("worker"), final=True)
    deeper = partial(decompose, depth=depth + 1)
    branches = (
        work(run, f"part {n}", part, part, pattern=deeper) for n, part in enumerate(parts, 1)
    )
    return await conclude(run, await run.gather(*branches))


async def _split(run: Run) -> list[str]:
    width, model = run.config.width, run.config.model_for("planner")
    schema = record(
        parts={"type": "array", "items": {"type": "string", "minLength": 1}, "maxItems": width}
    )
    messages = [system(prompt("split", width=width)), *run.messages]
    try:
        split = await structured(run, "split", messages, schema, model=model, show_schema=False)
    except Failed:
        return []  # what cannot be split is solved whole
    return list(dict.fromkeys(split["parts"]))
