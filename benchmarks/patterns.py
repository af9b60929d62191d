"""Every pattern on one task and a real model, and whether independent steps overlap.

Usage: uv run python benchmarks/patterns.py [AGENT ...]
"""

import asyncio
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from mapae import Config, Runtime, tool
from mapae.testing import ScriptedModel, call

TASK, RIGHT = "What were the March sales of Seoul plus Busan?", "2080"
AGENTS = ["default", "plan_execute", "router", "handoff", "sequence", "parallel"]
AGENTS += ["reflect", "decompose", "graph"]


async def four_steps_at_once(folder):
    @tool(risk="read")
    async def wait() -> None:
        await asyncio.sleep(1)

    def model(request):
        step = {"description": "Wait.", "tools_needed": ["wait"], "depends_on": []}
        if request.schema:
            return json.dumps(
                {"goal": "Wait.", "steps": [{"step_id": n, **step} for n in range(4)]}
            )
        return call("wait") if request.tools and request.messages[-1].role == "user" else "Done."

    config = Config(
        models={"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}},
        agents={"default": {"pattern": "plan_execute", "tools": ["wait"]}},
        storage={"url": f"sqlite:///{folder}/data/mapae.db"},
    )
    async with Runtime.open(
        config, tools=[wait], models={"default": ScriptedModel(model)}
    ) as runtime:
        began = time.monotonic()
        runs = (await runtime.run("Wait.")).ending.usage.tool_runs
        print(f"{runs} independent one-second steps: {time.monotonic() - began:.2f} s")


async def every_pattern(folder, agents):
    example = Path(__file__).parent.parent / "examples/sales"
    async with Runtime.open(shutil.copytree(example, folder / "sales") / "mapae.yaml") as runtime:
        print("model:", (await runtime.models.get("default").prepare()).name)
        for agent in agents:
            began = time.monotonic()
            outcome = await runtime.run(TASK, agent=agent)
            ending = outcome.ending
            row = {
                "agent": agent,
                "right": outcome.status == "answered" and RIGHT in ending.content.replace(",", ""),
                "model_calls": ending.steps,
                "seconds": round(time.monotonic() - began),
                "calls": [
                    f"{e.tool}{e.arguments}" for e in outcome.events if e.type == "tool_call"
                ],
                "said": getattr(ending, "message", ending.content),
            }
            print(json.dumps(row, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(four_steps_at_once(Path(name)))
        asyncio.run(every_pattern(Path(name), sys.argv[1:] or AGENTS))
