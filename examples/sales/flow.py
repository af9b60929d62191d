"""The classic: an agent, its tools, a handler after three errors, a summary after ten calls."""

import operator

from pydantic import BaseModel

from mapae.messages import Message, system, user
from mapae.patterns import END, Choose, Graph, Run


class State(BaseModel):
    messages: list[Message] = []
    calls: int = 0
    errors: int = 0
    answer: str = ""


def so_far(state: State, run: Run) -> list[Message]:
    return [system(run.config.instructions), *run.messages, *state.messages]


async def agent(state: State, run: Run) -> dict:
    reply = await run.ask("think", so_far(state, run), tools=[t.spec for t in run.tools.values()])
    return {"messages": [reply], "answer": reply.content}


async def tools(state: State, run: Run) -> dict:
    results = await run.call("act", state.messages[-1].calls)
    failed = sum(result.status != "ok" for result in results)
    return {"messages": [r.message for r in results], "calls": len(results), "errors": failed}


def give_up(state: State, run: Run) -> dict:
    return {"answer": f"I gave up after {state.errors} errors. {state.messages[-1].content}"}


async def summarise(state: State, run: Run) -> dict:
    reply = await run.ask("sum up", [*so_far(state, run), user("Sum up what you have found.")])
    return {"answer": reply.content}


def after_agent(state: State) -> str:
    return "tools" if state.messages[-1].calls else END


def after_tools(state: State) -> str:
    return "give up" if state.errors >= 3 else "summarise" if state.calls >= 10 else "agent"


classic = Graph(
    State,
    start="agent",
    nodes={"agent": agent, "tools": tools, "give up": give_up, "summarise": summarise},
    edges={
        "agent": Choose(after_agent, ["tools", END]),
        "tools": Choose(after_tools, ["agent", "give up", "summarise"]),
        "give up": END,
        "summarise": END,
    },
    merge=dict.fromkeys(["messages", "calls", "errors"], operator.add),
    answer=lambda state: state.answer,
)
