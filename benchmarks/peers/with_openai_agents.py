# /// script
# requires-python = ">=3.11"
# dependencies = ["openai==3.77.0", "openai-agents==0.30.0"]
# ///
"""The OpenAI Agents SDK with a SQLite session. A paused run is a saved `RunState`."""

from contextlib import asynccontextmanager, closing

import task
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    RunState,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

set_tracing_disabled(True)


@asynccontextmanager
async def opened(job):
    @function_tool
    async def read_record(number: int) -> str:
        """Read one record."""
        return task.record(number)

    @function_tool(needs_approval=job.needs_approval)
    def transfer(amount: int) -> str:
        """Send money."""
        return job.transfer(amount)

    async def run(name, given):
        with closing(SQLiteSession(name, job.folder / "sessions.db")) as session:
            result = await Runner.run(agent, given, session=session, max_turns=2000)
        if not result.interruptions:
            return result.final_output
        (job.folder / f"{name}.json").write_text(result.to_state().to_string())
        return "waiting: approval"

    async def resume(name):
        """The SDK has no crash recovery, so this runs the agent again on its session."""
        return await run(name, [])

    async def approve(name):
        state = await RunState.from_string(agent, (job.folder / f"{name}.json").read_text())
        for interruption in state.get_interruptions():
            state.approve(interruption)
        return await run(name, state)

    async with AsyncOpenAI(base_url=job.url, api_key="none") as client:
        agent = Agent(
            name="desk",
            instructions=task.INSTRUCTIONS,
            model=OpenAIChatCompletionsModel("instant", client),
            tools=[read_record, transfer],
        )
        yield task.Actions(run, resume, approve)
