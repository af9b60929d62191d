# /// script
# requires-python = ">=3.11"
# dependencies = ["agno[sqlite]==3.1.10", "openai==3.77.0", "sqlalchemy[asyncio]==2.1.10"]
# ///
"""Agno with SQLite. The option is `checkpoint`; by default it saves when a run ends or pauses."""

from contextlib import asynccontextmanager

import task
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai.like import OpenAILike
from agno.tools import tool


@asynccontextmanager
async def opened(job):
    def read_record(number: int) -> str:
        """Read one record."""
        return task.record(number)

    @tool(requires_confirmation=job.needs_approval)
    def transfer(amount: int) -> str:
        """Send money."""
        return job.transfer(amount)

    def ending(run):
        return "waiting: approval" if run.is_paused else run.content

    async def start(name, request):
        return ending(agent.run(request, session_id=name, run_id=name))

    async def resume(name):
        if agent.get_run_output(name, session_id=name) is None:
            return await start(name, task.PAY)  # nothing was saved, so the user asks again
        return ending(agent.continue_run(run_id=name, session_id=name))

    async def approve(name):
        run = agent.get_run_output(name, session_id=name)
        for requirement in run.active_requirements:
            requirement.confirm()
        confirmed = run.requirements
        return ending(agent.continue_run(run_id=name, session_id=name, requirements=confirmed))

    agent = Agent(
        id="desk",
        model=OpenAILike(id="instant", base_url=job.url, api_key="none"),
        instructions=task.INSTRUCTIONS,
        tools=[read_record, transfer],
        db=SqliteDb(db_file=str(job.folder / "agno.db")),
        checkpoint=job.option or None,
        telemetry=False,
    )
    yield task.Actions(start, resume, approve)
