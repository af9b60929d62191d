"""`kill -9` a real process during a two-person transfer, resume, and check a ledger outside it.

Usage: uv run python benchmarks/kills.py [KILLS]
"""

import asyncio
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from mapae import Config, Context, Runtime, tool
from mapae.journal.database import Database
from mapae.testing import ScriptedModel, call

CONTRACTS = {
    "key": {"idempotency": True},
    "lookup": {
        "reconcile": {"tool": "find_transfer", "args": {"key": "call.key"}, "done": "found"}
    },
    "neither": {},
    "line": {
        "approval": {"line": [{"manager": 1}, {"roles": ["approver"]}]},
        "cap": [{"sum": "args.amount", "max": 5, "within": "month"}, {"max": 1, "per": "all"}],
    },
}
APPROVERS = ("lee", "park")

# Children fork from a process that has done the imports, so that each starts in milliseconds.
processes = multiprocessing.get_context("forkserver")
PRELOADED = [
    "mapae.runtime",
    "mapae.testing",
    "cel",
    "jsonschema",
    "pytest",
    "sqlalchemy.dialects.sqlite",
]
processes.set_forkserver_preload(PRELOADED)


def lines(file):
    return file.read_text().split() if file.exists() else []


def append_line(file, line):
    with file.open("a") as out:
        out.write(line + "\n")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def run_in_child(folder, kind, boundary=None, seconds=None):
    """Resumes and finishes the run, unless it is killed at `boundary` or after `seconds`."""
    passed = itertools.count(1)
    write = Database._write

    def at_boundary():
        if next(passed) == boundary:
            die()

    def watched_write(*arguments):
        at_boundary()
        result = write(*arguments)
        at_boundary()
        return result

    @tool(risk="critical", **CONTRACTS[kind])
    def transfer(amount: int, ctx: Context) -> str:
        at_boundary()
        if kind != "key" or ctx.key not in lines(folder / "ledger"):
            append_line(folder / "ledger", ctx.key)
        at_boundary()
        return "sent"

    @tool(risk="read")
    def find_transfer(key: str) -> bool:
        return key in lines(folder / "ledger")

    def model(request):
        last = request.messages[-1]
        return "Sent." if last.role == "tool" and not last.is_error else call("transfer", amount=5)

    async def play():
        config = Config(
            models={"default": {"url": "http://127.0.0.1:9/v1", "name": "scripted"}},
            users={
                "kim": {"manager": "lee"},
                **{name: {"roles": ["approver"]} for name in APPROVERS},
            },
            storage={"url": (folder / "url").read_text(), "folder": f"{folder}/data"},
        )
        tools, models = [transfer, find_transfer], {"default": ScriptedModel(model)}
        async with Runtime.open(config, tools=tools, models=models) as runtime:
            Database._write = watched_write
            if seconds is not None:
                threading.Timer(seconds, die).start()
            began = time.monotonic()
            await finish(runtime, folder)
            (folder / "seconds").write_text(str(time.monotonic() - began))

    asyncio.run(play())
    os._exit(0)


async def finish(runtime, folder):
    """Plays the approvers, who approve every card and resolve unknown outcomes by the ledger."""
    run, _ = await runtime.start("Send 5.", user="kim", key="the one request")
    while (outcome := await runtime.wait(run)).status == "waiting":
        [pending] = await runtime.approvals()
        signed = [signature.user for step in pending.line for signature in step.signed]
        person = next(name for name in APPROVERS if name not in signed)
        if pending.reason == "unknown":
            await runtime.resolve(pending.call, person, done=bool(lines(folder / "ledger")))
            append_line(folder / "resolved", person)
        else:
            await runtime.approve(pending.call, person)
            append_line(folder / "votes", f"{pending.call}:{person}")
    done = sum(receipt.status == "ok" for receipt in outcome.receipts)
    (folder / "end").write_text(f"{outcome.status} {done}")


def was_killed(*arguments, **kill):
    """Runs `run_in_child` in a new process, and returns whether it was killed."""
    process = processes.Process(target=run_in_child, args=arguments, kwargs=kill)
    process.start()
    process.join(60)
    process.kill()
    return process.exitcode == -signal.SIGKILL


def faults(folder):
    effects, votes = lines(folder / "ledger"), lines(folder / "votes")
    checks = {
        "duplicate effect": len(effects) > 1,
        "no effect": not effects,
        "lost approval": len(votes) != len(set(votes)),
        "stuck, or a wrong receipt": lines(folder / "end") != ["answered", "1"],
    }
    return [name for name, failed in checks.items() if failed]


def trial(kind, *kills, url=""):
    """Kill a process at each of `kills` in turn, then let one finish. Returns what happened."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "url").write_text(url or f"sqlite:///{folder}/data/mapae.db")
        killed = sum(was_killed(folder, kind, **kill) for kill in kills)
        was_killed(folder, kind)
        seen = Counter(faults(folder), kills=killed, runs=1)
        seen["needed a person"] += bool(lines(folder / "resolved"))
        return seen


def main(wanted):
    every_boundary = Counter()
    for kind in CONTRACTS:
        for boundary in itertools.count(1):
            seen = trial(kind, {"boundary": boundary})
            if not seen["kills"]:
                break
            every_boundary += seen
    print("at every boundary:", dict(every_boundary))

    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "url").write_text(f"sqlite:///{name}/data/mapae.db")
        was_killed(Path(name), "key")
        whole = float((Path(name) / "seconds").read_text())
    chance, at_random = random.Random(1), Counter()
    while at_random["kills"] < wanted:
        kills = [{"seconds": chance.uniform(0, whole) / n} for n in (1, 2, 3)]
        at_random += trial(chance.choice(list(CONTRACTS)), *kills)
    print("at random moments:", dict(at_random))
    return bool(set(every_boundary + at_random) - {"kills", "runs", "needed a person"})


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000))
