"""Fixed workflows: the listed agents one after another, or all at once."""

from mapae.agents.patterns.work import Work, conclude, with_shortfall, work
from mapae.agents.prompts import prompt
from mapae.agents.run import Run


async def sequence(run: Run) -> str:
    """Each agent sees the request and what those before it found. The last one answers."""
    steps: list[Work] = []
    for position, agent in enumerate(run.config.agents, 1):
        if steps and steps[-1].status != "done":
            steps.append(Work(agent, "skipped", ""))
            continue
        notes = [prompt("step", goal="the request below", steps=steps)] if steps else []
        name, is_last = f"{position} {agent}", position == len(run.config.agents)
        steps.append(await work(run, name, agent, None, agent=agent, notes=notes, final=is_last))
    return with_shortfall([step for step in steps if step.status != "skipped"][-1].result, steps)


async def parallel(run: Run) -> str:
    agents = enumerate(run.config.agents, 1)
    branches = (work(run, f"{n} {agent}", agent, None, agent=agent) for n, agent in agents)
    return await conclude(run, await run.gather(*branches))
