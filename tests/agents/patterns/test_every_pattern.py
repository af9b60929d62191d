import asyncio
import itertools
from dataclasses import replace

import kills
import pytest
from support import approve, config_for, pattern_agents

from mapae import Context, Runtime, tool
from mapae.config.contract import Contract
from mapae.sources.python.functions import as_tool

pytestmark = pytest.mark.parametrize("pattern", pattern_agents.PATTERNS)


@pytest.fixture
def tools():
    @tool(risk="sensitive", idempotency=True)
    async def pay(ctx: Context) -> str:
        return "paid"

    @tool(risk="read")
    async def look() -> str:
        return "seen"

    return pay, look


def run_one_step(*arguments):
    process = kills.processes.Process(target=pattern_agents.advance_and_die, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def model_steps(events):
    return sorted((event.path, event.name) for event in events if event.type == "model_reply")


async def test_a_deep_approval_resumes_in_other_processes_killed_at_each_step(
    open_runtime, tools, tmp_path, pattern
):
    unbroken = await open_runtime(pattern_agents.model, *tools, agents=pattern_agents.AGENTS)
    waiting = await unbroken.run("Pay the bill", agent=pattern)
    assert [wait.reason for wait in waiting.waiting] == ["approval"]
    expected = await approve(unbroken, waiting, "kim")
    steps = model_steps(await unbroken.events(expected.run, everything=True))
    assert (expected.status, len(unbroken.model.requests)) == ("answered", len(steps))

    folder = tmp_path / "killed"
    config = config_for({"url": f"sqlite:///{folder}/data/mapae.db"})
    async with Runtime.open(config) as watcher:
        # Every process dies as soon as it has recorded one step.
        for attempt in itertools.count(1):
            assert await asyncio.to_thread(run_one_step, folder, pattern) == -9
            [row] = await watcher.runs()
            if row.status not in ("running", "waiting"):
                break
            assert attempt < 80
        outcome = await watcher.outcome(row.id)
        events = await watcher.events(row.id, everything=True)
    assert outcome.content == expected.content
    assert [receipt.status for receipt in outcome.receipts] == ["ok"]
    assert len(set(kills.lines(folder / "ledger"))) == 1
    assert len(model_steps(events)) == len(steps)


async def test_the_budget_is_shared_by_all_branches(open_runtime, tools, pattern):
    contract = {"pay": {"risk": "read"}}
    runtime = await open_runtime(
        pattern_agents.model, *tools, agents=pattern_agents.AGENTS, tools=contract
    )
    needed = (await runtime.run("Pay", agent=pattern)).ending.steps
    limits = {"steps": needed - 1}
    short = await open_runtime(
        pattern_agents.model, *tools, agents=pattern_agents.AGENTS, tools=contract, limits=limits
    )
    assert (await short.run("Pay", agent=pattern)).ending.stop_reason == "max_steps"
    assert len(short.model.requests) == needed - 1


async def test_cancel_stops_all_branches(open_runtime, pattern):
    working, stopped = asyncio.Event(), []

    async def hang() -> None:
        working.set()
        stopped.append(False)
        try:
            await asyncio.sleep(600)
        finally:
            stopped[stopped.index(False)] = True

    tools = [
        replace(as_tool(hang), name=name, contract=Contract(risk="read"))
        for name in ("pay", "look")
    ]
    runtime = await open_runtime(pattern_agents.model, *tools, agents=pattern_agents.AGENTS)
    run, _ = await runtime.start("Pay", agent=pattern)
    await working.wait()
    await runtime.cancel(run)
    assert (await runtime.wait(run)).ending.stop_reason == "cancelled"
    assert stopped and all(stopped)
