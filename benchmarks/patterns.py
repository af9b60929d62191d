"""How many tasks does a real model get right under `router`, `plan_execute` and `decompose`?

    uv run python benchmarks/patterns.py --url URL --pattern router --out results.jsonl
    uv run python benchmarks/patterns.py --summary results.jsonl

The tasks are model-written. Tune with `--tuning`, which runs two other tasks for each pattern.
"""

import argparse
import asyncio
import json

from desks.desk import Task
from desks.warehouse import TASKS, Warehouse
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
from tasks import attempt
from ways import Setup

TUNING = 2
TOOLS = ["get_order", "cancel_order", "get_product", "get_sales", "calculate"]
SPECIALISTS = {
    "orders": {"description": "Orders and cancellations.", "tools": TOOLS[:2]},
    "products": {"description": "Prices and stock of products.", "tools": ["get_product"]},
    "sales": {"description": "Sales figures by city and month.", "tools": ["get_sales"]},
}
AGENTS = {
    "router": {"default": {"pattern": "router", "agents": list(SPECIALISTS)}} | SPECIALISTS,
    "plan_execute": {"default": {"pattern": "plan_execute", "tools": TOOLS}},
    "decompose": {"default": {"pattern": "decompose", "tools": TOOLS}},
}


def routed_to(setup: Setup) -> str:
    prefix = "recorded route route "
    routes = (line.removeprefix(prefix) for _, line in setup.log if line.startswith(prefix))
    return json.loads(next(routes, "{}")).get("agent") or "general"


async def run_task(
    id: str, pattern: str, task: Task, proxy: Proxy, options: argparse.Namespace
) -> dict:
    desk, model = Warehouse(), await model_name(proxy)
    setup = Setup(id, proxy.url, model, "", desk.tools(), config={"agents": AGENTS[pattern]})
    proxy.begin("")
    result = {"id": id, "way": pattern, "kind": task.kind, "model": model}
    result |= await attempt(task, desk, "mapae", setup) | await costs(proxy)
    if pattern == "router" and routed_to(setup) != task.kind:
        result["fault"] = f"routed to {routed_to(setup)}"
    if "\n\nNot done: " in result["answers"][-1]:
        result["fault"] = result["fault"] or "marked as not done"
    verdict = f"FAILED, {result['fault']}" if result["fault"] else "right"
    record(result, f"[{task.kind}] {verdict}", options.out)
    if options.verbose:
        print_transcript(proxy, setup.log)
        print(f"    answers {result['answers']}\n    ledger {desk.ledger}\n", flush=True)
    return result


async def measure(options: argparse.Namespace) -> list[dict]:
    results = []
    async with open_proxy(options.url, options.cache, options.server_pid) as proxy:
        for pattern in options.pattern:
            tasks = TASKS[pattern][:TUNING] if options.tuning else TASKS[pattern][TUNING:]
            for number, task in enumerate(tasks, 1):
                id = f"{pattern}-{'tuning-' * options.tuning}{number:02}"
                if not options.only or id in options.only:
                    results.append(await run_task(id, pattern, task, proxy, options))
    return results


def summary_row(pattern: str, results: list[dict]) -> dict:
    korean = [answer for result in results for answer in result["korean"]]
    return {
        "pattern": pattern,
        "right": f"{sum(not result['fault'] for result in results)}/{len(results)}",
        "wrong changes": sum(len(result["wrong_changes"]) for result in results),
        "in Korean": f"{sum(korean)}/{len(korean)}",
        "calls a task": f"{sum(result['model_calls'] for result in results) / len(results):.1f}",
        "s a task": f"{sum(result['seconds'] for result in results) / len(results):.0f}",
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--pattern", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--tuning", action="store_true", help="run the tuning tasks")
    options = parser.parse_args()
    results = read_results(options.summary) if options.summary else asyncio.run(measure(options))
    groups = {pattern: [r for r in results if r["way"] == pattern] for pattern in TASKS}
    print_table([summary_row(pattern, own) for pattern, own in groups.items() if own])


if __name__ == "__main__":
    main()
