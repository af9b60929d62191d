# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "dbos==3.9.0",
#     "openai==3.77.0",
#     "pydantic-ai-slim[dbos,openai]==2.85.0",
#     "sqlalchemy==2.1.10",
# ]
# ///
"""Pydantic AI in a DBOS workflow on SQLite. With the option, approvers share a workflow id."""

from contextlib import asynccontextmanager, nullcontext

import task
from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


@asynccontextmanager
async def opened(job):
    DBOS(
        config={
            "name": "desk",
            "system_database_url": f"sqlite:///{job.folder}/dbos.db",
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )

    @DBOS.step()
    async def read_record(number: int) -> str:
        """Read one record."""
        return task.record(number)

    @DBOS.step()
    async def transfer(amount: int) -> str:
        """Send money."""
        return job.transfer(amount)

    agent = Agent(
        OpenAIChatModel("instant", provider=OpenAIProvider(base_url=job.url, api_key="none")),
        name="desk",
        instructions=task.INSTRUCTIONS,
        tools=[read_record, Tool(transfer, requires_approval=job.needs_approval)],
        output_type=[str, DeferredToolRequests] if job.needs_approval else str,
        capabilities=[DBOSDurability()],
    )

    @DBOS.workflow()
    async def converse(request, history=None, approvals=None):
        result = await agent.run(
            request,
            message_history=history,
            deferred_tool_results=approvals,
            usage_limits=UsageLimits(request_limit=2000),
        )
        paused = isinstance(result.output, DeferredToolRequests)
        return result.output, result.all_messages() if paused else None

    async def result_of(name):
        return await (await DBOS.retrieve_workflow_async(name)).get_result()

    async def start(name, request):
        with SetWorkflowID(name):
            output, history = await converse(request)
        return "waiting: approval" if history else output

    async def resume(name):
        """`DBOS.launch` has already begun to recover it."""
        return (await result_of(name))[0]

    async def approve(name):
        paused, history = await result_of(name)
        approvals = DeferredToolResults(approvals={c.tool_call_id: True for c in paused.approvals})
        with SetWorkflowID(f"{name}-approved") if job.option else nullcontext():
            return (await converse(None, history, approvals))[0]

    DBOS.launch()
    try:
        yield task.Actions(start, resume, approve)
    finally:
        DBOS.destroy()
