"""Times a batch of changes after its approval, then kills one again and again with SIGKILL.

The ledger is a file outside Mapae, and the tool has no idempotency key. The model is scripted.

Usage: uv run python benchmarks/batch.py [ROWS] [KILLS]
"""

import asyncio
import os
import random
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

from kills import append_line, die, lines, processes

from mapae import Runtime, Table, tool
from mapae.testing import ScriptedModel, call


def model(request):
    columns = {"order_id": "order_id", "amount": "fee"}
    steps = [call("list_fees"), call("for_each_row", table="t1", tool="refund", columns=columns)]
    done = sum(message.role == "tool" for message in request.messages)
    return steps[done] if done < 2 else "Done."


def run_in_child(folder, rows, kill_after=None):
    """Continues the batch. `kill_after` is the seconds after this process's first effect."""
    timer = threading.Timer(kill_after or 0, die)

    @tool(risk="read")
    def list_fees() -> Table:
        return Table.from_rows(["order_id", "fee"], [(f"O-{n}", 100 + n) for n in range(rows)])

    @tool(risk="critical", cap={"sum": "args.amount", "max": 10**12})
    async def refund(order_id: str, amount: int) -> str:
        append_line(folder / "ledger", order_id)
        if kill_after is not None and timer.ident is None:
            timer.start()
        return "refunded"

    async def play():
        users = {"kim": {}, "lee": {"roles": ["approver"]}, "park": {"roles": ["approver"]}}
        config = {"users": users, "storage": {"url": f"sqlite:///{folder}/data/mapae.db"}}
        config["limits"] = {"seconds": 3600}
        tools, models = [list_fees, refund], {"default": ScriptedModel(model)}
        async with Runtime.open(config, tools=tools, models=models) as runtime:
            run, _ = await runtime.start("Refund the fees.", user="kim", key="the one request")
            began = time.monotonic(), time.process_time()
            while (outcome := await runtime.wait(run)).status == "waiting":
                pending, *_ = await runtime.approvals()
                person = "park" if pending.signed else "lee"
                began = time.monotonic(), time.process_time()
                if pending.reason == "approval":
                    await runtime.approve(pending.call, person)
                else:
                    done = pending.arguments["order_id"] in lines(folder / "ledger")
                    await runtime.resolve(pending.call, person, done=done)
            seconds = time.monotonic() - began[0], time.process_time() - began[1]
            paid = [r.arguments["order_id"] for r in outcome.receipts if r.status == "ok"]
            (folder / "receipts").write_text("\n".join(paid))
            (folder / "seconds").write_text("{:.1f} {:.1f}".format(*seconds))

    asyncio.run(play())
    os._exit(0)


def trial(rows, kills):
    """Kills the process `kills` times, lets it finish, and compares receipts with the ledger."""
    chance, killed = random.Random(1), 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kill_after in [*(chance.uniform(0, 0.03) for _ in range(kills)), None]:
            process = processes.Process(target=run_in_child, args=(folder, rows, kill_after))
            process.start()
            process.join()
            killed += process.exitcode == -signal.SIGKILL
        ledger = lines(folder / "ledger")
        return {
            "kills": killed,
            "effects": len(ledger),
            "duplicates": len(ledger) - len(set(ledger)),
            "receipts match": lines(folder / "receipts") == ledger,
            "wall and CPU seconds": lines(folder / "seconds"),
        }


if __name__ == "__main__":
    rows, kills = map(int, [*sys.argv[1:], *["1000", "100"][len(sys.argv) - 1 :]])
    print(trial(rows, kills))
