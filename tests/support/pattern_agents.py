"""One agent for each pattern, and one model that plays all their roles from the request alone."""

import asyncio
import json
import operator
import os
import signal
from pathlib import Path

from pydantic import BaseModel
from support import config_for

from mapae import Context, Runtime, tool
from mapae.journal.run_log import RunLog
from mapae.patterns import END, Graph, Parallel
from mapae.testing import ScriptedModel, call


class Notes(BaseModel):
    notes: list[str] = []


def by(agent):
    async def node(state, run):
        return {"notes": [await run.agent("work", agent=agent)]}

    return node


GRAPH = Graph(
    Notes,
    start="begin",
    nodes={
        "begin": lambda state, run: None,
        "look": by("looker"),
        "pay": by("payer"),
        "sum": by("looker"),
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


def note(file, line):
    with Path(file).open("a") as out:
        out.write(line + "\n")


def life(folder, pattern):
    """Take the run one step further, and then `kill -9` this process."""
    folder, commit = Path(folder), RunLog._commit

    async def last_commit(*arguments):
        done = await commit(*arguments)
        if done and arguments[1][0].type in STEPS:
            os.kill(os.getpid(), signal.SIGKILL)
        return done

    @tool(risk="sensitive", idempotency=True)
    async def pay(ctx: Context) -> str:
        note(folder / "ledger", ctx.key)
        return "paid"

    @tool(risk="read")
    async def look() -> str:
        return "seen"

    async def play():
        config = config_for({"url": f"sqlite:///{folder}/data/mapae.db"}, agents=AGENTS)
        models = {"default": ScriptedModel(model)}
        async with Runtime.open(config, tools=[pay, look], models=models) as runtime:
            RunLog._commit = last_commit
            for pending in await runtime.approvals():
                if not pending.signed and pending.reason == "approval":
                    await runtime.approve(pending.call)
            await runtime.run("Pay the bill", agent=pattern, key="the one request")

    asyncio.run(play())
