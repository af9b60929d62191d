"""How fast `audit verify` is, and that its memory does not grow with the journal.

Usage: uv run python benchmarks/audit.py [RUNS]
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mapae import Runtime, tool
from mapae.audit import Audit
from mapae.config.loader import load
from mapae.testing import ScriptedModel, call

CONFIG = """
models: {default: {url: "http://127.0.0.1:9/v1", name: scripted}}
users: {kim: {}, lee: {roles: [approver]}, park: {roles: [approver]}}
"""
COPIES_AT_ONCE = 50


@tool(risk="critical")
def refund(order_id: str, amount: int) -> str:
    """Pay money back."""
    return "paid"


async def write_runs(config, runs):
    """Makes one real refund with two approvals, then copies its events as further runs."""
    model = ScriptedModel([call("refund", order_id="O-17", amount=39000), "Refunded."])
    async with Runtime.open(config, tools=[refund], models={"default": model}) as runtime:
        outcome = await runtime.run("Refund 39,000 on O-17.", user="kim")
        for approver in ("lee", "park"):
            await runtime.approve(outcome.waiting[0].call, approver)
            await runtime.wait(outcome.run)
        events = (await runtime._journal.load(outcome.run)).state.events
        kim = await runtime.users.get("kim")

        async def copy():
            log = await runtime._journal.new_run(kim, None)
            new = {"conversation": log.conversation, "call": f"{log.id}-1"}
            copies = [
                e.model_copy(update={k: new[k] for k in new if hasattr(e, k)}) for e in events
            ]
            last = next(at for at, event in enumerate(copies) if event.type == "tool_result")
            for part in (copies[:last], copies[last:]):
                await log.append_if_current(lambda part=part: part, as_owner=False)

        for _ in range(runs // COPIES_AT_ONCE):
            await asyncio.gather(*(copy() for _ in range(COPIES_AT_ONCE)))


async def measure(config):
    async with Audit.open(load(config)) as audit:
        began = time.process_time()
        report = await audit.verify()
        return report, time.process_time() - began


def peak_megabytes(config):
    """Returns the command's peak memory. A small parent starts it, so it inherits no peak."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "mapae", "audit", "verify", "-c", os.fspath(config)]
    kilobytes = subprocess.check_output([sys.executable, "-c", script, *command]).split()[-1]
    return int(kilobytes) / 1024


def main(runs):
    for size in (runs // 10, runs):
        with tempfile.TemporaryDirectory() as folder:
            config = Path(folder, "mapae.yaml")
            config.write_text(CONFIG)
            asyncio.run(write_runs(config, size))
            report, seconds = asyncio.run(measure(config))
            assert report.ok, report.fault
            print(
                f"{report.events:>9,} events: {report.events / seconds:,.0f} a second of CPU, "
                f"peak {peak_megabytes(config):.0f} MB"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20_000)
