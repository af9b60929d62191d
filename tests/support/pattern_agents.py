"""One agent for each pattern, and a stateless scripted model that plays all their roles."""

import asyncio
import json
import operator
import os
import signal
from pathlib import Path

from pydantic import BaseModel

from mapae import Context, Runtime, tool
from mapae.journal.run_log import RunLog
from mapae.patterns import END, Graph, Parallel
from mapae.testing import ScriptedModel, call
from support import config_for


class Notes(BaseModel):
    notes: list[str] = []


def agent_node(agent):
    async def node(state, run):
        return {"notes": [await run.agent("work", agent=agent)]}

    return node


GRAPH = Graph(
    Notes,
    start="begin",
    nodes={
        "begin": lambda state, run: None,
        "look": agent_node("looker"),
        "pay": agent_node("payer"),
        "sum": agent_node("looker"),
    },
    edges={"begin": Parallel(["look", "pay"], then="sum"), "sum": END},
    merge={"notes": operator.add},
    answer=lambda state: " ".join(state.notes),
)


async def own_pattern(run):
    return " ".join(
        await asyncio.gather(run.agent("a", agent="payer"), run.agent("b", agent="looker"))
    )


PATTERNS = {
    "react": {"tools": ["pay"]},
    "plan_execute": {"pattern": "plan_execute", "tools": ["pay", "look"]},
    "router": {"pattern": "router", "agents": ["middle", "looker"]},
    "handoff": {"handoffs": ["middle"]},
    "delegate": {"delegates": ["middle"]},
    "sequence": {"pattern": "sequence", "agents": ["looker", "middle", "looker"]},
    "parallel": {"pattern": "parallel", "agents": ["looker", "middle", "looker"]},
    "reflect": {"pattern": "reflect", "delegates": ["payer"], "criteria": ["Says revised."]},
    "decompose": {"pattern": "decompose", "tools": ["pay", "look"], "depth": 1},
    "graph": {"graph": GRAPH},
    "own": {"pattern": own_pattern},
}
AGENTS = PATTERNS | {
    "payer": {"tools": ["pay"]},
    "looker": {"tools": ["look"]},
    "middle": {"delegates": ["payer"]},
}


def step(id, tool, *after):
    return {
        "step_id": id,
        "description": f"Just {tool}",
        "tools_needed": [tool],
        "depends_on": after,
    }


def model(request):
    text = " ".join(message.content for message in request.messages)
    if fields := (request.schema or {}).get("properties"):
        replies = {
            "steps": {
                "goal": "Pay",
                "steps": [step(1, "look"), step(2, "pay"), step(3, "look", 2)],
            },
            "agent": {"reason": "Money.", "agent": "middle", "confidence": 0.9},
            "parts": {"parts": ["Just look", "Just pay"]},
            "criterion_1": {"criterion_1": {"why": "See.", "met": "Draft: Revised" in text}},
        }
        return json.dumps(next(replies[name] for name in replies if name in fields))
    if "did not pass review" in text:
        return "Revised."
    if request.messages[-1].role == "tool" or not request.tools:
        return "Done."
    name = "look" if request.messages[-1].content == "Just look" else request.tools[0].name
    return call(name, task="Just pay") if name.startswith("ask_") else call(name)


STEPS = {"model_reply", "tool_result", "waiting", "vote", "intent", "answer", "error"}


def append_line(file, line):
    with Path(file).open("a") as out:
        out.write(line + "\n")


def advance_and_die(folder, pattern):
    """Takes the run one step further, and then kills this process with SIGKILL."""
    folder, commit = Path(folder), RunLog._commit

    async def commit_and_die(*arguments):
        done = await commit(*arguments)
        if done and arguments[1][0].type in STEPS:
            os.kill(os.getpid(), signal.SIGKILL)
        return done

    @tool(risk="sensitive", idempotency=True)
    async def pay(ctx: Context) -> str:
        append_line(folder / "ledger", ctx.key)
        return "paid"

    @tool(risk="read")
    async def look() -> str:
        return "seen"

    async def main():
        config = config_for({"url": f"sqlite:///{folder}/data/mapae.db"}, agents=AGENTS)
        models = {"default": ScriptedModel(model)}
        async with Runtime.open(config, tools=[pay, look], models=models) as runtime:
            RunLog._commit = commit_and_die
            for pending in await runtime.approvals():
                if not pending.signed and pending.reason == "approval":
                    await runtime.approve(pending.call)
            await runtime.run("Pay the bill", agent=pattern, key="the one request")

    asyncio.run(main())
