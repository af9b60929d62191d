"""How many conversations of BFCL's multi_turn_base does a real model get through?

    uv pip install --no-deps --target bfcl bfcl-eval==2026.3.23
    PYTHONPATH=bfcl uv run python benchmarks/multi_turn.py --url URL --way mapae bare

The cases, backend and checker are those of `bfcl-eval` (Berkeley, Apache-2.0). It takes the 20
cases that involve only TradingBot, which share one list of tools, and ends a case at its first
failed turn. So its figures do not compare with BFCL's leaderboard.
"""

import argparse
import asyncio
import json
from importlib.resources import files

from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker
from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_utils import execute_multi_turn_func_call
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
from tool_cases import json_schema, read_rows
from ways import WAYS, Setup

from mapae.config.contract import Contract
from mapae.tools import Tool

DATA = files("bfcl_eval") / "data"
CASES = "BFCL_v4_multi_turn_base.json"
INSTRUCTIONS = "You help a customer with their stock trading account."
WRITES = {
    "add_to_watchlist",
    "cancel_order",
    "fund_account",
    "place_order",
    "remove_stock_from_watchlist",
    "trading_login",
    "trading_logout",
    "withdraw_funds",
}


class Backend:
    """One case's trading system, and the calls that have reached it, by turn."""

    def __init__(self, case: dict, way: str) -> None:
        self._case, self._way = case, way
        self.turns: list[list[list[str]]] = []

    def tools(self) -> list[Tool]:
        specs = read_rows(DATA / "multi_turn_func_doc" / "trading_bot.json")
        return [self._tool(spec) for spec in specs]

    def _tool(self, spec: dict) -> Tool:
        name, case = spec["name"], self._case

        async def execute(arguments, _):
            # BFCL evaluates this as Python, so all that the model wrote stays inside a literal.
            call = f"{name}(**{arguments!r})"
            self.turns[-1].append([call])
            [result], _ = execute_multi_turn_func_call(
                [call], case["initial_config"], case["involved_classes"], self._way, case["id"]
            )
            return json.loads(result) if result.startswith('{"') else result

        contract = Contract(risk="write" if name in WRITES else "read")
        parameters = json_schema(spec["parameters"])
        return Tool(name, spec["description"], parameters, execute, contract=contract)

    def fault(self, truth: list[list[str]]) -> str:
        """BFCL's verdict on the turns so far. It keeps state by name, so each check has its own."""
        count = len(self.turns)
        name = f"{self._way}_{count}"
        verdict = multi_turn_checker(self.turns, truth[:count], self._case, "multi_turn_base", name)
        return verdict.get("error_type", "").removeprefix("multi_turn:")


def load() -> list[tuple[dict, list[list[str]]]]:
    truths = {row["id"]: row["ground_truth"] for row in read_rows(DATA / "possible_answer" / CASES)}
    cases = [case for case in read_rows(DATA / CASES) if case["involved_classes"] == ["TradingBot"]]
    return [(case, truths[case["id"]]) for case in cases]


async def run_case(
    case: dict, truth: list[list[str]], way: str, proxy: Proxy, options: argparse.Namespace
) -> dict:
    backend, model = Backend(case, way), await model_name(proxy)
    setup = Setup(case["id"], proxy.url, model, INSTRUCTIONS, backend.tools(), calculator=False)
    setup.forge_python = options.forge_python
    proxy.begin(INSTRUCTIONS)
    async with WAYS[way](setup) as say:
        for [message] in case["question"]:
            backend.turns.append([])
            await say(message["content"])
            if fault := backend.fault(truth):
                break
    passed = len(backend.turns) - bool(fault)
    result = {"id": case["id"], "way": way, "model": model, "fault": fault}
    result |= {"turns": len(truth), "turns_passed": passed} | await costs(proxy)
    verdict = f"FAILED, {fault}" if fault else "passed"
    record(result, f"{verdict}, {passed}/{len(truth)} turns", options.out)
    if options.verbose:
        print_transcript(proxy, setup.log)
    return result


def summary_row(way: str, results: list[dict]) -> dict:
    def total(key: str) -> float:
        return sum(result[key] for result in results)

    return {
        "way": way,
        "cases passed": f"{sum(not result['fault'] for result in results)}/{len(results)}",
        "turns passed": f"{total('turns_passed')}/{total('turns')}",
        "model s": round(total("seconds")),
        "calls": total("model_calls"),
        "opening tokens": results[-1]["opening_tokens"],
        "opening s": round(results[-1]["opening_seconds"]),
    }


async def measure(options: argparse.Namespace) -> list[dict]:
    cases = [pair for pair in load() if not options.only or pair[0]["id"] in options.only]
    async with open_proxy(options.url, options.cache, options.server_pid) as proxy:
        return [await run_case(*pair, way, proxy, options) for way in options.way for pair in cases]


def main() -> None:
    parser = parser_for(__doc__)
    options = parser.parse_args()
    results = read_results(options.summary) if options.summary else asyncio.run(measure(options))
    if not results:
        parser.error("no case matches; an id looks like multi_turn_base_100")
    by_way = {way: [result for result in results if result["way"] == way] for way in WAYS}
    print_table([summary_row(way, own) for way, own in by_way.items() if own])


if __name__ == "__main__":
    main()
