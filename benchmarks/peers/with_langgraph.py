# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "langchain==1.7.1",
#     "langchain-core==1.9.8",
#     "langchain-openai==1.8.11",
#     "langgraph==1.3.6",
#     "langgraph-checkpoint==4.4.2",
#     "langgraph-checkpoint-sqlite==3.2.0",
#     "openai==3.77.0",
# ]
# ///
"""LangGraph's standard agent, with its SQLite checkpointer. The option is `durability`."""

from contextlib import asynccontextmanager

import task
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command


@asynccontextmanager
async def opened(job):
    def read_record(number: int) -> str:
        """Read one record."""
        return task.record(number)

    def transfer(amount: int) -> str:
        """Send money."""
        return job.transfer(amount)

    def invoke(name, given):
        thread = {"configurable": {"thread_id": name}}
        state = agent.invoke(given, thread, durability=job.option or None)
        return "waiting: approval" if "__interrupt__" in state else state["messages"][-1].content

    async def start(name, request):
        return invoke(name, {"messages": [{"role": "user", "content": request}]})

    async def resume(name):
        return invoke(name, None)

    async def approve(name):
        return invoke(name, Command(resume={"decisions": [{"type": "approve"}]}))

    with SqliteSaver.from_conn_string(str(job.folder / "langgraph.db")) as saver:
        agent = create_agent(
            ChatOpenAI(model="instant", base_url=job.url, api_key="none"),
            [read_record, transfer],
            system_prompt=task.INSTRUCTIONS,
            middleware=[HumanInTheLoopMiddleware({"transfer": True})] if job.needs_approval else [],
            checkpointer=saver,
        )
        yield task.Actions(start, resume, approve)
