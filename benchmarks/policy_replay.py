"""How fast `mapae policy replay` is, on a journal of runs with one transfer each.

One run for each clerk is real. The rest are copies of those, under new ids.

Usage: uv run python benchmarks/policy_replay.py [CALLS]
"""

import asyncio
import resource
import subprocess
import sys
import tempfile
from contextlib import aclosing
from itertools import cycle, islice
from pathlib import Path

from mapae import Runtime, User
from mapae.config.loader import load
from mapae.journal.journal import Journal
from mapae.testing import ScriptedModel, call

CLERKS = 100
TOOLS = '''
from mapae import tool

@tool(risk="read", trusted=True)
async def get_account(account: str) -> dict:
    """Look up an account."""
    return {"balance": 90_000_000, "state": "open"}

@tool(risk="write", trusted=True)
async def transfer(account: str, amount: int) -> str:
    """Send money."""
    return "sent"
'''
CONFIG = """
models: {default: {url: "http://127.0.0.1:9/v1", name: scripted}}
sources: {core: {python: tools.py}}
tools:
  transfer:
    roles: [clerk]
    precheck: {tool: get_account, args: {account: args.account}}
    require: [{rule: "found.state == 'open'"}, {rule: args.amount <= found.balance}]
    cap:
      - {sum: args.amount, max: 500000000, per: user, within: day}
      - {max: 1000, per: args.account, within: 1d}
    approval:
      line:
        - {manager: 1, when: args.amount > 1900000}
        - {roles: [head], when: args.amount > 9900000}
users:
  lee: {}
  park: {roles: [head]}
""" + "".join(f"  clerk{n}: {{roles: [clerk], manager: lee}}\n" for n in range(CLERKS))


def script(request):
    if request.messages[-1].role == "tool":
        return "Done."
    _, account, amount = request.messages[-1].content.split()
    return call("transfer", account=account, amount=int(amount))


async def record(folder, calls):
    (folder / "tools.py").write_text(TOOLS)
    (folder / "mapae.yaml").write_text(CONFIG)
    (folder / "new.yaml").write_text(CONFIG.replace("1900000", "1800000"))
    models = {"default": ScriptedModel(script)}
    async with Runtime.open(folder / "mapae.yaml", models=models) as runtime:
        for n in range(CLERKS):
            message = f"Transfer 110-123-{n:06} {(n + 1) * 20_000}"
            outcome = await runtime.run(message, user=f"clerk{n}")
            if outcome.waiting:
                await runtime.approve(outcome.waiting[0].call, "lee")
                await runtime.wait(outcome.run)
        runs = [row.id for row in await runtime.runs(limit=CLERKS)]
    async with aclosing(await Journal.open(load(folder / "mapae.yaml"))) as journal:
        originals = [await journal.load(run) for run in runs]
        for original in islice(cycle(originals), calls - CLERKS):
            await copy_run(journal, original)


async def copy_run(journal, original):
    log = await journal.new_run(User(id=original.state.started.user), None)
    log.pii_values.update(original.pii_values)
    texts = [event.model_dump_json() for event in original.state.events]
    events = [
        type(event).model_validate_json(
            text.replace(original.id, log.id).replace(original.conversation, log.conversation)
        )
        for event, text in zip(original.state.events, texts, strict=True)
    ]
    await log.append_if_current(lambda: events, as_owner=False)


def replay(folder):
    command = [sys.executable, "-m", "mapae", "policy", "replay", "new.yaml"]
    printed = subprocess.check_output(command, cwd=folder, text=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(printed.splitlines()[-1])
    print(f"{used.ru_utime + used.ru_stime:.1f} s of CPU for the whole command")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(record(Path(name), int(sys.argv[1]) if sys.argv[1:] else 10_000))
        replay(Path(name))
