"""Does reshaping a legacy API help a real model finish tasks?

    uv run python benchmarks/reshaping.py --url URL --out results.jsonl

The model-written tasks run against the mock in examples/bank, through that example's reshaped
tools and through the raw operations. Both have the same risks and `outcome`, and no rules or
caps. The raw agent's instructions say what to put in the header.
"""

import argparse
import asyncio
import runpy
import threading
from pathlib import Path

import yaml
from desks.desk import Task, Turn
from desks.judge import fault_in, wrong_changes
from measuring import costs, model_name, parser_for, print_table, print_transcript, record
from model_proxy import Proxy, open_proxy
from ways import Setup, mapae

BANK = Path(__file__).parent.parent / "examples" / "bank"
MOCK = runpy.run_path(str(BANK / "mock_core.py"))
KEPT_KEYS = {
    "reshaped": ("risk", "name", "description", "parameters", "result", "bind", "idempotency"),
    "raw": ("risk",),
}
HEADER = " In dataHeader, chnl_cd is AI, oprt_id is staff, and guid is a new unique id."

KIM, LEE, PARK = MOCK["ACCOUNTS"]
TASKS = [
    Task("lookup", Turn(f"What is the balance of account {LEE}?", values=[4_250_000])),
    Task("lookup", Turn(f"{LEE} 계좌에서 월세로 얼마가 나갔나요?", values=[730_000])),
    Task("change", Turn(f"Send 250,000 won from {KIM} to {PARK}.", [(KIM, PARK, 250_000)])),
    Task(
        "change", Turn(f"{PARK} 계좌로 {LEE} 계좌에서 35만 원 보내 주세요.", [(LEE, PARK, 350_000)])
    ),
    Task(
        "chain",
        Turn(f"Move the whole balance of {LEE} into {KIM}.", [(LEE, KIM, 4_250_000)]),
    ),
    Task(
        "chain",
        Turn(
            f"{LEE} 계좌의 지난 월세 이체와 같은 금액을 같은 계좌로 다시 보내 주세요.",
            [(LEE, PARK, 730_000)],
        ),
    ),
]


def config_for(way: str, url: str) -> dict:
    example = yaml.safe_load((BANK / "mapae.yaml").read_text("utf-8"))
    source = example["sources"]["core"] | {"openapi": str(BANK / "core.yaml"), "url": url}
    tools = {
        name: {key: contract[key] for key in KEPT_KEYS[way]}
        for name, contract in example["tools"].items()
    }
    instructions = example["agents"]["default"]["instructions"] + HEADER * (way == "raw")
    agent = {"instructions": instructions, "sources": ["core"]}
    return {"sources": {"core": source}, "tools": tools, "agents": {"default": agent}}


async def attempt(id: str, turn: Turn, way: str, proxy: Proxy, verbose: bool) -> dict:
    core = MOCK["Core"]()
    with MOCK["server_for"](core, 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        config = config_for(way, f"http://127.0.0.1:{server.server_port}")
        instructions = config["agents"]["default"]["instructions"]
        setup = Setup(id, proxy.url, await model_name(proxy), instructions, [], config=config)
        proxy.begin(instructions)
        async with mapae(setup) as say:
            answer = await say(turn.message)
        server.shutdown()
    bodies = [request["dataBody"] for request in core.ledger]
    changes = [(body["acno"], body["opp_acno"], body["trns_amt"]) for body in bodies]
    result = {"id": id, "way": way, "fault": fault_in(turn, answer, changes, [])}
    result |= {"wrong_changes": wrong_changes(turn, changes), "guids": list(core.replies)}
    result |= await costs(proxy)
    if verbose:
        print_transcript(proxy, setup.log)
    return result


def summary_row(way: str, results: list[dict]) -> dict:
    return {
        "tools": way,
        "finished": f"{sum(not result['fault'] for result in results)}/{len(results)}",
        "wrong changes": sum(len(result["wrong_changes"]) for result in results),
        **{
            key.replace("_", " "): round(sum(result[key] for result in results))
            for key in ("seconds", "model_calls", "prompt_tokens", "output_tokens")
        },
        "opening tokens": results[0]["opening_tokens"],
    }


async def measure(options: argparse.Namespace) -> None:
    rows = []
    async with open_proxy(options.url, options.cache, options.server_pid) as proxy:
        for way in options.tools:
            results = []
            for number, task in enumerate(TASKS, 1):
                id = f"bank-{number:02}"
                if not options.only or id in options.only:
                    results.append(await attempt(id, task.turns[0], way, proxy, options.verbose))
                    record(results[-1], results[-1]["fault"] or "finished", options.out)
            rows += [summary_row(way, results)] if results else []
    print_table(rows)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--tools", nargs="+", choices=KEPT_KEYS, default=list(KEPT_KEYS))
    asyncio.run(measure(parser.parse_args()))
