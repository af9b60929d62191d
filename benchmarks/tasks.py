"""How many call-centre tasks does a real model finish, and at what cost in model time?

    uv run python benchmarks/tasks.py --url URL --desk cards --way mapae bare --out results.jsonl
    uv run python benchmarks/tasks.py --summary results.jsonl

The tasks are model-written. Report `savings` and `parcel`, and tune on the others. Replies are
cached by request with what they cost, so a rerun waits only for what changed. Mapae's requests hold
the date, so they are sent anew each day. `forge` needs Python 3.12:

    uv venv --python 3.12 forge && uv pip install --python forge forge-guardrails==0.10.0

and then `--forge-python forge/bin/python`.
"""

import argparse
import asyncio
from importlib import import_module

from desks.desk import Desk, Task
from desks.judge import fault_in, has_hangul, is_korean, wrong_changes
from measuring import (
    costs,
    model_name,
    parser_for,
    print_table,
    print_transcript,
    read_results,
    record,
)
from model_proxy import Proxy, open_proxy
from ways import WAYS, Setup

TUNING = (
    *("cards", "claims", "shop", "hotel", "office", "utility", "telecom", "lending"),
    *("airline", "pension", "brokerage", "leasing"),
)
HELD_OUT = ("savings", "parcel")
DESKS = TUNING + HELD_OUT


async def attempt(task: Task, desk: Desk, way: str, setup: Setup) -> dict:
    faults, wrong, korean, answers = [], [], [], []
    async with WAYS[way](setup) as say:
        for turn in task.turns:
            before = len(desk.ledger)
            answers.append(await say(turn.message))
            changes = desk.ledger[before:]
            wrong += wrong_changes(turn, changes)
            faults.append(fault_in(turn, answers[-1], changes, desk.reads))
            if has_hangul(turn.message):
                korean.append(is_korean(answers[-1]))
    fault = next(filter(None, faults), "")
    return {"fault": fault, "wrong_changes": wrong, "korean": korean, "answers": answers}


async def run_desk(name: str, way: str, proxy: Proxy, options: argparse.Namespace) -> list[dict]:
    module, model, results = import_module(f"desks.{name}"), await model_name(proxy), []
    for number, task in list(enumerate(module.TASKS, 1))[:: options.every]:
        id, desk = f"{name}-{number:02}", module.DESK()
        if options.only and id not in options.only:
            continue
        setup = Setup(id, proxy.url, model, desk.instructions, desk.tools())
        setup.forge_python = options.forge_python
        proxy.begin(desk.instructions)
        result = {"id": id, "desk": name, "way": way, "kind": task.kind, "model": model}
        result |= await attempt(task, desk, way, setup) | await costs(proxy)
        verdict = f"FAILED, {result['fault']}" if result["fault"] else "finished"
        verdict += "" if all(result["korean"]) else ", not in Korean"
        record(result, f"[{task.kind}] {verdict}", options.out)
        if options.verbose:
            print_transcript(proxy, setup.log)
            print(f"    answers {result['answers']}\n    ledger {desk.ledger}\n", flush=True)
        results.append(result)
    return results


def summary_row(desk: str, way: str, results: list[dict]) -> dict:
    finished = sum(not result["fault"] for result in results)
    seconds = sum(result["seconds"] for result in results)
    korean = [answer for result in results for answer in result["korean"]]
    openings = {(r["desk"], r["opening_tokens"], r["opening_seconds"]) for r in results}
    return {
        "desk": desk,
        "way": way,
        "finished": f"{finished}/{len(results)}",
        "wrong changes": sum(len(result["wrong_changes"]) for result in results),
        "in Korean": f"{sum(korean)}/{len(korean)}",
        "s a task": f"{seconds / len(results):.1f}",
        "s a finished task": f"{seconds / finished:.1f}" if finished else "-",
        "calls a task": f"{sum(result['model_calls'] for result in results) / len(results):.1f}",
        "prompt tokens": sum(result["prompt_tokens"] for result in results),
        "output tokens": sum(result["output_tokens"] for result in results),
        "opening tokens": sum(tokens for _, tokens, _ in openings),
        "opening s": f"{sum(seconds for *_, seconds in openings):.0f}",
    }


def summarise(results: list[dict]) -> None:
    rows = []
    for desk in DESKS:
        for way in WAYS:
            if own := [r for r in results if (r["desk"], r["way"]) == (desk, way)]:
                rows.append(summary_row(desk, way, own))
    print_table(rows)


async def measure(options: argparse.Namespace) -> list[dict]:
    results = []
    async with open_proxy(options.url, options.cache, options.server_pid) as proxy:
        # One desk and way at a time, so that the server's prefix cache holds their opening.
        for way in options.way:
            for desk in options.desk:
                results += await run_desk(desk, way, proxy, options)
    return results


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--desk", nargs="+", choices=DESKS, default=["cards"])
    parser.add_argument("--every", type=int, default=1, help="take every Nth task")
    options = parser.parse_args()
    if "forge" in options.way and not options.forge_python:
        parser.error("--way forge needs --forge-python")
    results = read_results(options.summary) if options.summary else asyncio.run(measure(options))
    results = [r for r in results if (int(r["id"][-2:]) - 1) % options.every == 0]
    if not results:
        parser.error("no task matches; an id looks like cards-01, and its desk goes in --desk")
    summarise(results)


if __name__ == "__main__":
    main()
